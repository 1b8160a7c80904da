//! Receives Slack's events through Socket Mode. Slack drops those that come while nothing is connected, so each
//! connection also reads the messages that it has missed.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use futures_util::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::{Slack, url_in};
use crate::chat::api::{self, list_of, text_of};
use crate::chat::{ChatError, Result, Store};
use crate::messages::{ChannelKind, ChatAddress, ChatButtons, ChatContent, ChatEvent, ChatFile, Timestamp};

/// After this much silence a ping is sent, and after as much again the connection counts as dead.
const SILENCE: Duration = Duration::from_secs(15);
/// Replies that were missed are looked for under this many of a chat's latest messages.
const THREADS_SEARCHED: usize = 200;

impl Slack {
    pub(super) async fn follow_events(&self, cursor: Option<String>, store: Store<'_>) -> Result<Infallible> {
        // A new channel begins now, and does not work through what was said before.
        let mut cursor = cursor.unwrap_or_else(|| format!("{}.000000", Timestamp::now().0 / 1000));
        loop {
            let mut socket =
                timeout(2 * SILENCE, self.connect()).await.map_err(|_| lost("it does not answer"))??;
            let missed = match self.missed_messages(&cursor).await {
                // An app without the scopes for that still gets what is said from now on.
                Err(ChatError::Refused(_)) => Vec::new(),
                missed => missed?,
            };
            let mut store_messages = |events: Vec<ChatEvent>| {
                for event in &events {
                    if let ChatContent::Message { id, .. } = &event.content {
                        cursor = id.clone().max(std::mem::take(&mut cursor));
                    }
                }
                store(events, Some(cursor.clone()))
            };
            store_messages(missed)?;
            while let Some(envelope) = next_envelope(&mut socket).await? {
                store_messages(Vec::from_iter(event_of(&envelope["payload"])))?;
                if let Some(id) = envelope.get("envelope_id") {
                    socket.send(Message::text(json!({"envelope_id": id}).to_string())).await.map_err(lost)?;
                }
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Upgrades a request of our own client, so that the socket uses the same proxy and certificates as the API.
    async fn connect(&self) -> Result<WebSocketStream<Upgraded>> {
        let mut url =
            url_in(&self.call_with(&self.app_token, "apps.connections.open", json!({})).await?["url"])?;
        let _ = url.set_scheme(if url.scheme() == "ws" { "http" } else { "https" });
        let key = base64::engine::general_purpose::STANDARD.encode(fastrand::u128(..).to_le_bytes());
        let headers = [
            ("connection", "Upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", &key),
        ];
        let request = self.socket_clients.for_url(&url).map_err(ChatError::Temporary)?.get(url);
        let response = headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .send()
            .await;
        let response = response.map_err(api::unreachable)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(lost(response.status()));
        }
        Ok(WebSocketStream::from_raw_socket(
            response.upgrade().await.map_err(api::unreachable)?,
            Role::Client,
            None,
        )
        .await)
    }

    /// Returns the direct messages that are later than the cursor, the oldest first.
    async fn missed_messages(&self, cursor: &str) -> Result<Vec<ChatEvent>> {
        let is_later = |time: &Value| time.as_str().is_some_and(|time| time > cursor);
        let mut missed = Vec::new();
        for chat in self.all_pages("conversations.list", json!({"types": "im"}), "channels").await? {
            let mut messages = self
                .all_pages(
                    "conversations.history",
                    json!({"channel": chat["id"], "oldest": cursor}),
                    "messages",
                )
                .await?;
            let latest = self
                .call("conversations.history", json!({"channel": chat["id"], "limit": THREADS_SEARCHED}))
                .await?;
            for root in list_of(&latest["messages"]).iter().filter(|root| is_later(&root["latest_reply"])) {
                let thread = json!({"channel": chat["id"], "ts": root["ts"], "oldest": cursor});
                messages.extend(self.all_pages("conversations.replies", thread, "messages").await?);
            }
            messages.retain(|message| is_later(&message["ts"]));
            messages.sort_by_key(|message| text_of(&message["ts"]));
            missed.extend(messages.iter().filter_map(|message| message_event(message, &chat["id"], true)));
        }
        Ok(missed)
    }

    async fn all_pages(&self, method: &str, mut arguments: Value, list: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let page = self.call(method, arguments.clone()).await?;
            items.extend_from_slice(list_of(&page[list]));
            match page["response_metadata"]["next_cursor"].as_str() {
                Some(cursor) if !cursor.is_empty() => arguments["cursor"] = cursor.into(),
                _ => return Ok(items),
            }
        }
    }
}

/// Returns the next frame, or `None` if Slack asks for a new connection, as it does every few hours.
async fn next_envelope(socket: &mut WebSocketStream<Upgraded>) -> Result<Option<Value>> {
    let mut has_pinged = false;
    loop {
        match timeout(SILENCE, socket.next()).await {
            Ok(Some(Ok(Message::Text(text)))) => {
                let frame: Value = serde_json::from_str(&text).unwrap_or_default();
                return Ok((frame["type"] != "disconnect").then_some(frame));
            }
            Ok(Some(Ok(_))) => has_pinged = false,
            Ok(Some(Err(error))) => return Err(lost(error)),
            Ok(None) => return Err(lost("it was closed")),
            Err(_) if has_pinged => return Err(lost("it has gone silent")),
            Err(_) => {
                socket.send(Message::Ping(Default::default())).await.map_err(lost)?;
                has_pinged = true;
            }
        }
    }
}

fn lost(cause: impl std::fmt::Display) -> ChatError {
    ChatError::Temporary(format!("its socket failed: {cause}"))
}

fn event_of(payload: &Value) -> Option<ChatEvent> {
    if payload["type"] != "block_actions" {
        let event = Some(&payload["event"])
            .filter(|event| event["type"] == "message" || event["type"] == "app_mention")?;
        let is_direct = event["channel_type"] == "im" || event["channel"].as_str()?.starts_with('D');
        return message_event(event, &event["channel"], is_direct);
    }
    let action = &payload["actions"][0];
    let (request, choice) = ChatButtons::read_data(action["value"].as_str()?)?;
    let chat = text_of(&payload["channel"]["id"]).or(text_of(&payload["container"]["channel_id"]))?;
    let user = text_of(&payload["user"]["id"])?;
    Some(ChatEvent {
        id: format!("{user}/{}/{}", action["action_ts"], action["value"]),
        user_name: text_of(&payload["user"]["username"]).unwrap_or_default(),
        is_direct: chat.starts_with('D'),
        from: ChatAddress {
            channel: ChannelKind::Slack,
            user,
            chat: Some(chat),
            thread: text_of(&payload["message"]["thread_ts"]),
        },
        content: ChatContent::Press {
            message: text_of(&payload["container"]["message_ts"])?,
            request: Some(request),
            choice,
            receipt: None,
        },
    })
}

/// A message that is in no thread starts one. Its id is its chat and its time, which is also how history names it.
fn message_event(message: &Value, chat: &Value, is_direct: bool) -> Option<ChatEvent> {
    let is_written = matches!(message["subtype"].as_str(), None | Some("file_share" | "thread_broadcast"));
    if !is_written || message.get("bot_id").is_some() {
        return None;
    }
    let chat = text_of(chat)?;
    let id = text_of(&message["ts"])?;
    let root = text_of(&message["thread_ts"]).filter(|root| *root != id);
    let file = |file: &Value| {
        let source = text_of(&file["url_private_download"]).or(text_of(&file["url_private"]))?;
        Some(ChatFile { name: text_of(&file["name"]).unwrap_or_default(), source })
    };
    Some(ChatEvent {
        id: format!("{chat}/{id}"),
        from: ChatAddress {
            channel: ChannelKind::Slack,
            user: text_of(&message["user"])?,
            chat: Some(chat),
            thread: root.clone().or(Some(id.clone())),
        },
        user_name: text_of(&message["user_profile"]["real_name"]).unwrap_or_default(),
        is_direct,
        content: ChatContent::Message {
            id,
            text: as_typed(message["text"].as_str().unwrap_or_default()),
            files: list_of(&message["files"]).iter().filter_map(file).collect(),
            reply_to: root,
        },
    })
}

/// Takes back what Slack does to a text: it escapes three characters, and writes each address as `<address|label>`.
fn as_typed(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut typed = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (link, after) = piece.split_once('>').unwrap_or((piece, ""));
        typed += &match link.split_once('|') {
            Some((address, label)) if address.ends_with(label) => label.to_owned(),
            Some((address, label)) => format!("{label} ({address})"),
            None => link.to_owned(),
        };
        typed += after;
    }
    typed.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_text_is_read_as_it_was_typed() {
        let sent = "run <http://setup.py|setup.py> &amp;&amp; read <https://a.test/?x=1&amp;y> or <https://b.test|this> if a &lt; b";
        assert_eq!(
            super::as_typed(sent),
            "run setup.py && read https://a.test/?x=1&y or this (https://b.test) if a < b"
        );
    }
}
