//! Matrix's client API, in rooms that are not encrypted. Matrix has no buttons, so reactions stand in for them.

use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::api::{self, Api, LONG_POLL, list_of, text_of};
use super::{Channel, ChatError, Outgoing, Part, Result, Store};
use crate::config::{ChannelConfig, Network};
use crate::messages::{ButtonChoice, ChannelKind, ChatAddress, ChatContent, ChatEvent, ChatFile};
use crate::report;

const EVENT_TYPES: [&str; 3] = ["m.room.message", "m.reaction", "m.room.encrypted"];
const ENCRYPTED: &str = "I cannot read encrypted messages. Write to me in the room that I have made for us, which is not encrypted.";
const KEYCAP: &str = "\u{fe0f}\u{20e3}";

pub struct Matrix {
    api: Api,
    token: SecretString,
    own_id: OnceCell<String>,
}

impl Matrix {
    pub fn new(config: &ChannelConfig, network: &Network) -> Self {
        Self { api: Api::new(config, network), token: config.token.clone(), own_id: OnceCell::new() }
    }

    fn request(&self, method: Method, api: [&str; 2], path: &[&str]) -> Result<RequestBuilder> {
        Ok(self
            .api
            .request(method, &[&["_matrix"], &api[..], path].concat())?
            .bearer_auth(self.token.expose_secret()))
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        api::json(self.request(Method::GET, ["client", "v3"], path)?.query(query)).await
    }

    async fn submit(&self, method: Method, path: &[&str], body: Value) -> Result<Value> {
        api::json(api::with_json(self.request(method, ["client", "v3"], path)?, &body)).await
    }

    async fn own_id(&self) -> Result<&String> {
        let ask = async || {
            Ok(text_of(&self.get(&["account", "whoami"], &[]).await?["user_id"]).unwrap_or_default())
        };
        self.own_id.get_or_try_init(ask).await
    }

    async fn sync(&self, mut cursor: Option<String>, store: Store<'_>) -> Result<Infallible> {
        let nothing = json!({"types": []});
        let room = json!({"timeline": {"types": EVENT_TYPES, "limit": 50}, "state": nothing, "ephemeral": nothing, "account_data": nothing});
        let filter = json!({"room": room, "presence": nothing, "account_data": nothing}).to_string();
        // The first request is answered at once, which shows that the channel works.
        let mut timeout = "0".to_owned();
        loop {
            let mut query = vec![("filter", filter.as_str()), ("timeout", &timeout)];
            query.extend(cursor.as_deref().map(|since| ("since", since)));
            let news = self.get(&["sync"], &query).await?;
            let rooms = |kind: &str| news["rooms"][kind].as_object().into_iter().flatten();
            let mut events = Vec::new();
            // A new channel begins now, and does not work through what was said before.
            if let Some(since) = &cursor {
                for (room, news) in rooms("join") {
                    events.extend(self.events_in(room, &news["timeline"], since).await?);
                }
            }
            for (room, _) in rooms("invite") {
                unless_refused(self.submit(Method::POST, &["join", room], json!({})).await)?;
            }
            cursor = text_of(&news["next_batch"]).or(cursor);
            store(events, cursor.clone())?;
            timeout = LONG_POLL.as_millis().to_string();
        }
    }

    /// Returns a room's new events, with those that the server has left out because they were too many.
    async fn events_in(&self, room: &str, timeline: &Value, since: &str) -> Result<Vec<ChatEvent>> {
        let mut found = list_of(&timeline["events"]).to_vec();
        let mut gap = text_of(&timeline["prev_batch"]).filter(|_| timeline["limited"] == true);
        while let Some(from) = gap {
            let page = self
                .get(
                    &["rooms", room, "messages"],
                    &[("dir", "b"), ("from", &from), ("to", since), ("limit", "100")],
                )
                .await;
            let page = unless_refused(page)?;
            found.splice(..0, list_of(&page["chunk"]).iter().rev().cloned());
            gap = text_of(&page["end"]).filter(|_| !list_of(&page["chunk"]).is_empty());
        }
        let own_id = self.own_id().await?;
        found.retain(|event| event["sender"] != **own_id);
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let others = self.others_in(room).await?;
        Ok(found.iter().filter_map(|event| event_of(room, event, &others)).collect())
    }

    /// Returns who else is in a room, or has been invited to it.
    async fn others_in(&self, room: &str) -> Result<Vec<String>> {
        let members = unless_refused(self.get(&["rooms", room, "members"], &[]).await)?;
        let own_id = self.own_id().await?;
        let present = list_of(&members["chunk"])
            .iter()
            .filter(|member| matches!(member["content"]["membership"].as_str(), Some("join" | "invite")));
        Ok(present.filter_map(|member| text_of(&member["state_key"])).filter(|user| user != own_id).collect())
    }

    /// Returns the address's room if it is still private, or else another room with that person, which may be a new one.
    async fn private_room(&self, address: &ChatAddress) -> Result<String> {
        let is_private =
            async |room: &str| Ok::<_, ChatError>(self.others_in(room).await? == [address.user.as_str()]);
        if let Some(room) = &address.chat
            && is_private(room).await?
        {
            return Ok(room.clone());
        }
        let mut rooms: Vec<String> = list_of(&self.get(&["joined_rooms"], &[]).await?["joined_rooms"])
            .iter()
            .filter_map(text_of)
            .collect();
        rooms.sort();
        for room in rooms {
            if is_private(&room).await?
                && unless_refused(self.get(&["rooms", &room, "state", "m.room.encryption"], &[]).await)?
                    .is_null()
            {
                return Ok(room);
            }
        }
        let wanted =
            json!({"is_direct": true, "preset": "private_chat", "name": "hakase", "invite": [address.user]});
        let made = self.submit(Method::POST, &["createRoom"], wanted).await?;
        text_of(&made["room_id"]).ok_or(ChatError::Temporary("it has named no room".to_owned()))
    }

    async fn send_part(&self, Outgoing { chat, thread, key, part }: Outgoing<'_>) -> Result<Option<String>> {
        let mut content = match part {
            Part::Text(text, None) => text_content(text),
            Part::Text(text, Some(buttons)) => {
                let legend = buttons
                    .choices
                    .iter()
                    .map(|(choice, label)| format!("\n\n{} {label}", reaction_for(*choice)));
                text_content(&format!("{text}{}", legend.collect::<String>()))
            }
            Part::Edit { message, text } => {
                let mut content = text_content(text);
                content["m.new_content"] = content.clone();
                content["m.relates_to"] = json!({"rel_type": "m.replace", "event_id": message});
                content
            }
            Part::File { name, media_type, bytes } => {
                let upload =
                    self.request(Method::POST, ["media", "v3"], &["upload"])?.query(&[("filename", name)]);
                let stored =
                    api::json(upload.header("content-type", media_type).body(bytes.to_vec())).await?;
                let kind = if media_type.starts_with("image/") && !media_type.contains("svg") {
                    "m.image"
                } else {
                    "m.file"
                };
                json!({"msgtype": kind, "body": name, "url": stored["content_uri"], "info": {"mimetype": media_type, "size": bytes.len()}, "m.mentions": {}})
            }
        };
        if let Some(root) = thread.filter(|_| !matches!(part, Part::Edit { .. })) {
            content["m.relates_to"] = json!({"rel_type": "m.thread", "event_id": root});
        }
        let sent = self.submit(Method::PUT, &["rooms", chat, "send", "m.room.message", key], content).await?;
        if let Part::Text(_, Some(buttons)) = part {
            // These make a reaction one tap. The user can add their own without them, so a failure is no error.
            for (number, (choice, _)) in buttons.choices.iter().enumerate() {
                let relation = json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": sent["event_id"], "key": reaction_for(*choice)}});
                let _ = self
                    .submit(
                        Method::PUT,
                        &["rooms", chat, "send", "m.reaction", &format!("{key}.{number}")],
                        relation,
                    )
                    .await;
            }
        }
        Ok(text_of(&sent["event_id"]))
    }
}

impl Channel for Matrix {
    fn identify(&self) -> BoxFuture<'_, Result<String>> {
        async { self.own_id().await.cloned() }.boxed()
    }

    fn listen<'a>(&'a self, cursor: Option<String>, store: Store<'a>) -> BoxFuture<'a, Result<Infallible>> {
        self.sync(cursor, store).boxed()
    }

    fn mark_seen<'a>(&'a self, event: &'a ChatEvent) -> BoxFuture<'a, Result<()>> {
        let room = event.from.chat.as_deref().unwrap_or_default();
        async move {
            self.submit(Method::POST, &["rooms", room, "receipt", "m.read", &event.id], json!({}))
                .await
                .map(drop)
        }
        .boxed()
    }

    fn download<'a>(&'a self, file: &'a ChatFile) -> BoxFuture<'a, Result<Vec<u8>>> {
        async move {
            let place = file.source.strip_prefix("mxc://").and_then(|place| place.split_once('/'));
            let (server, id) = place.ok_or(ChatError::Refused("it is not stored in Matrix".to_owned()))?;
            api::bytes(self.request(Method::GET, ["client", "v1"], &["media", "download", server, id])?).await
        }
        .boxed()
    }

    fn chat_for<'a>(&'a self, address: &'a ChatAddress) -> BoxFuture<'a, Result<String>> {
        self.private_room(address).boxed()
    }

    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<Option<String>>> {
        self.send_part(message).boxed()
    }
}

/// Takes a refusal, as for a room that is gone, to mean that there is nothing.
fn unless_refused(answer: Result<Value>) -> Result<Value> {
    if let Err(ChatError::Refused(_)) = answer { Ok(Value::Null) } else { answer }
}

/// With an empty list of mentions, no name and no `@room` in the text notifies anybody.
fn text_content(markdown: &str) -> Value {
    let html = report::to_html(markdown, |_| None);
    json!({"msgtype": "m.text", "body": markdown, "format": "org.matrix.custom.html", "formatted_body": html, "m.mentions": {}})
}

fn reaction_for(choice: ButtonChoice) -> String {
    match choice {
        ButtonChoice::Approve => "✅".to_owned(),
        ButtonChoice::Always => "🔓".to_owned(),
        ButtonChoice::Deny => "❌".to_owned(),
        ButtonChoice::Pick(number) => format!("{number}{KEYCAP}"),
    }
}

fn choice_for(reaction: &str) -> Option<ButtonChoice> {
    // What follows the first character only varies its look.
    match reaction.chars().next()? {
        '✅' | '👍' => Some(ButtonChoice::Approve),
        '🔓' => Some(ButtonChoice::Always),
        '❌' | '👎' => Some(ButtonChoice::Deny),
        digit => digit.to_digit(10).map(|number| ButtonChoice::Pick(number as usize)),
    }
}

fn event_of(room: &str, event: &Value, others: &[String]) -> Option<ChatEvent> {
    let id = text_of(&event["event_id"])?;
    let user = text_of(&event["sender"])?;
    let fields = &event["content"];
    let relation = &fields["m.relates_to"];
    let thread = text_of(&relation["event_id"]).filter(|_| relation["rel_type"] == "m.thread");
    let content = match event["type"].as_str()? {
        "m.room.encrypted" => ChatContent::Unreadable(ENCRYPTED.to_owned()),
        "m.reaction" => ChatContent::Press {
            message: text_of(&relation["event_id"])?,
            request: None,
            choice: choice_for(relation["key"].as_str()?)?,
            receipt: None,
        },
        // An edit must not start its task again, and a notice comes from another bot.
        "m.room.message" if relation["rel_type"] != "m.replace" && fields["msgtype"] != "m.notice" => {
            let body = fields["body"].as_str()?;
            let replied_to = text_of(&relation["m.in_reply_to"]["event_id"])
                .filter(|_| relation["is_falling_back"] != true);
            // A file's body is its name, unless that stands beside it and the body is a caption.
            let name = fields["filename"].as_str().unwrap_or(body);
            let file = text_of(&fields["url"]).map(|source| ChatFile { name: name.to_owned(), source });
            // Older clients quote the message that is replied to.
            let own_lines = body
                .lines()
                .skip_while(|line| replied_to.is_some() && (line.starts_with('>') || line.is_empty()));
            let text = if file.is_some() && body == name {
                String::new()
            } else {
                own_lines.collect::<Vec<_>>().join("\n")
            };
            ChatContent::Message {
                id: id.clone(),
                text,
                files: Vec::from_iter(file),
                reply_to: replied_to.or(thread.clone()),
            }
        }
        _ => return None,
    };
    let is_direct = others == [user.as_str()];
    Some(ChatEvent {
        id,
        user_name: user.clone(),
        is_direct,
        from: ChatAddress { channel: ChannelKind::Matrix, user, chat: Some(room.to_owned()), thread },
        content,
    })
}
