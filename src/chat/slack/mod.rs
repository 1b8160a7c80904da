//! Slack's Web API. Events come through Socket Mode, in `events`.

mod events;

use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::{Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::api::{self, Api, text_of};
use super::{Channel, ChatError, Outgoing, Part, Result, Store};
use crate::config::{ChannelConfig, Network};
use crate::messages::text::clip;
use crate::messages::{ChatAddress, ChatButtons, ChatContent, ChatEvent, ChatFile};
use crate::report::to_slack;
use crate::web::Clients;

const TOKEN_ERRORS: [&str; 6] = [
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "not_allowed_token_type",
];
const TEMPORARY_ERRORS: [&str; 5] =
    ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];
const MAX_BUTTON_CHARS: usize = 70;

pub struct Slack {
    api: Api,
    socket_clients: Clients,
    token: SecretString,
    app_token: SecretString,
}

impl Slack {
    pub fn new(config: &ChannelConfig, network: &Network) -> Self {
        Self {
            api: Api::new(config, network),
            socket_clients: Clients::for_upgrade(network),
            token: config.token.clone(),
            app_token: config.app_token.clone().unwrap_or_default(),
        }
    }

    async fn call(&self, method: &str, arguments: Value) -> Result<Value> {
        self.call_with(&self.token, method, arguments).await
    }

    /// Sends the arguments as a form, which every method takes. An error comes with the status 200.
    async fn call_with(&self, token: &SecretString, method: &str, arguments: Value) -> Result<Value> {
        let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let form: Vec<_> =
            given.map(|(name, value)| (name, text_of(value).unwrap_or_else(|| value.to_string()))).collect();
        let answer = api::json(
            self.api.request(Method::POST, &[method])?.bearer_auth(token.expose_secret()).form(&form),
        )
        .await?;
        match answer["error"].as_str().unwrap_or("an error") {
            _ if answer["ok"] == true => Ok(answer),
            error if TOKEN_ERRORS.contains(&error) => Err(ChatError::Unauthorized(error.to_owned())),
            error if TEMPORARY_ERRORS.contains(&error) => Err(ChatError::Temporary(error.to_owned())),
            "missing_scope" => {
                Err(ChatError::Refused(format!("the app lacks the scope {}", answer["needed"])))
            }
            error => Err(ChatError::Refused(clip(error, 100).into_owned())),
        }
    }

    async fn send_part(&self, Outgoing { chat, thread, part, .. }: Outgoing<'_>) -> Result<Option<String>> {
        let (method, mut arguments) = match part {
            Part::Text(text, buttons) => {
                ("chat.postMessage", message_of(text, buttons, json!({"thread_ts": thread})))
            }
            Part::Edit { message, text } => ("chat.update", message_of(text, None, json!({"ts": message}))),
            Part::File { name, bytes, .. } => {
                let place = self
                    .call("files.getUploadURLExternal", json!({"filename": name, "length": bytes.len()}))
                    .await?;
                api::bytes(
                    self.api.request_to(Method::POST, url_in(&place["upload_url"])?)?.body(bytes.to_vec()),
                )
                .await?;
                let files = json!([{"id": place["file_id"], "title": name}]);
                let shared = json!({"files": files, "channel_id": chat, "thread_ts": thread});
                return self.call("files.completeUploadExternal", shared).await.map(|_| None);
            }
        };
        arguments["channel"] = chat.into();
        Ok(text_of(&self.call(method, arguments).await?["ts"]))
    }
}

impl Channel for Slack {
    fn identify(&self) -> BoxFuture<'_, Result<String>> {
        async {
            let bot = self.call("auth.test", json!({})).await?;
            self.call_with(&self.app_token, "apps.connections.open", json!({})).await?;
            Ok(format!("@{}", bot["user"].as_str().unwrap_or_default()))
        }
        .boxed()
    }

    fn listen<'a>(&'a self, cursor: Option<String>, store: Store<'a>) -> BoxFuture<'a, Result<Infallible>> {
        self.follow_events(cursor, store).boxed()
    }

    fn mark_seen<'a>(&'a self, event: &'a ChatEvent) -> BoxFuture<'a, Result<()>> {
        async move {
            if let ChatContent::Message { id, .. } = &event.content {
                self.call(
                    "reactions.add",
                    json!({"channel": event.from.chat, "timestamp": id, "name": "eyes"}),
                )
                .await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn download<'a>(&'a self, file: &'a ChatFile) -> BoxFuture<'a, Result<Vec<u8>>> {
        async move {
            let url = url_in(&file.source.as_str().into())?;
            // A shared file may lie on another service, which must not get the token.
            let own_domain = self.api.base().domain().map(|domain| format!(".{domain}"));
            let is_below = url.scheme() == "https"
                && own_domain.is_some_and(|own| url.domain().is_some_and(|domain| domain.ends_with(&own)));
            if !is_below && url.origin() != self.api.base().origin() {
                return Err(ChatError::Refused("it is not stored in Slack".to_owned()));
            }
            api::bytes(self.api.request_to(Method::GET, url)?.bearer_auth(self.token.expose_secret())).await
        }
        .boxed()
    }

    fn chat_for<'a>(&'a self, address: &'a ChatAddress) -> BoxFuture<'a, Result<String>> {
        async move {
            if let Some(chat) = &address.chat {
                return Ok(chat.clone());
            }
            let opened = self.call("conversations.open", json!({"users": address.user})).await?;
            text_of(&opened["channel"]["id"]).ok_or(ChatError::Temporary("it has named no chat".to_owned()))
        }
        .boxed()
    }

    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<Option<String>>> {
        self.send_part(message).boxed()
    }
}

/// Adds a text and its buttons to the arguments. Slack is to find no mention in it, and to fetch none of its links.
fn message_of(markdown: &str, buttons: Option<&ChatButtons>, mut arguments: Value) -> Value {
    let text = to_slack(markdown);
    let mut blocks =
        vec![json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}})];
    if let Some(buttons) = buttons.filter(|buttons| !buttons.choices.is_empty()) {
        let button = |(choice, label): &(_, String)| {
            let data = buttons.data(*choice);
            json!({"type": "button", "text": {"type": "plain_text", "text": clip(label, MAX_BUTTON_CHARS)}, "action_id": data, "value": data})
        };
        blocks
            .push(json!({"type": "actions", "elements": Vec::from_iter(buttons.choices.iter().map(button))}));
    }
    arguments["text"] = text.into();
    arguments["blocks"] = blocks.into();
    arguments["unfurl_links"] = false.into();
    arguments["unfurl_media"] = false.into();
    arguments
}

fn url_in(value: &Value) -> Result<Url> {
    value
        .as_str()
        .and_then(|url| Url::parse(url).ok())
        .ok_or(ChatError::Refused("it has named no address".to_owned()))
}
