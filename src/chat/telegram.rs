//! Telegram's Bot API, by long polling.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::multipart::{self, Form};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::api::{self, Api, LONG_POLL, list_of, text_of};
use super::{Channel, ChatError, Outgoing, Part, Result, Store};
use crate::config::{ChannelConfig, Network};
use crate::messages::{ChannelKind, ChatAddress, ChatButtons, ChatContent, ChatEvent, ChatFile};
use crate::report::to_telegram;

/// After a week without updates, Telegram numbers them afresh, and an old offset would then discard new ones.
const OFFSET_LIFETIME: Duration = Duration::from_secs(86_400);
/// A server that answers at once is not asked more often than this.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
const ALBUM_DELAY: Duration = Duration::from_secs(1);
const FILE_KINDS: [&str; 6] = ["document", "voice", "audio", "video", "video_note", "animation"];

pub struct Telegram {
    api: Api,
    token: SecretString,
}

impl Telegram {
    pub fn new(config: &ChannelConfig, network: &Network) -> Self {
        Self { api: Api::new(config, network), token: config.token.clone() }
    }

    fn request(&self, method: &str) -> Result<RequestBuilder> {
        self.api.request(Method::POST, &[&format!("bot{}", self.token.expose_secret()), method])
    }

    async fn call(&self, method: &str, mut body: Value) -> Result<Value> {
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        result_of(api::with_json(self.request(method)?, &body)).await
    }

    /// An update stays with Telegram until a later request names a higher offset.
    async fn poll(&self, store: Store<'_>) -> Result<Infallible> {
        let bot = self.token.expose_secret().split_once(':').map_or("", |(bot, _)| bot);
        let mut confirmed: Option<(i64, Instant)> = None;
        // The first request is answered at once, which shows that the channel works.
        let mut timeout = 0;
        let mut count_before = 0;
        loop {
            let began = tokio::time::Instant::now();
            let offset =
                confirmed.filter(|(_, since)| since.elapsed() < OFFSET_LIFETIME).map(|(last, _)| last + 1);
            let wanted = json!({"offset": offset, "timeout": timeout, "allowed_updates": ["message", "callback_query"]});
            let updates = self.call("getUpdates", wanted).await?;
            // The files of an album come one by one, so it is asked for again until it has stopped growing.
            let seen = std::mem::replace(&mut count_before, list_of(&updates).len());
            if seen != count_before && list_of(&updates).last().is_some_and(|last| album_of(last).is_some()) {
                tokio::time::sleep(ALBUM_DELAY).await;
                continue;
            }
            count_before = 0;
            store(events_of(bot, list_of(&updates)), None)?;
            let last = list_of(&updates).iter().filter_map(|update| update["update_id"].as_i64()).max();
            confirmed = last.map(|last| (last, Instant::now())).or(confirmed);
            timeout = LONG_POLL.as_secs();
            tokio::time::sleep_until(began + MIN_POLL_INTERVAL).await;
        }
    }

    /// Sends or edits a text. If Telegram cannot read its markup, it gets the Markdown as it is.
    async fn write(&self, method: &str, markdown: &str, mut body: Value) -> Result<Value> {
        // A preview would have Telegram fetch an address that a page may have dictated.
        body["link_preview_options"] = json!({"is_disabled": true});
        let mut marked_up = body.clone();
        marked_up["text"] = to_telegram(markdown).into();
        marked_up["parse_mode"] = "HTML".into();
        match self.call(method, marked_up).await {
            Err(ChatError::Refused(_)) => {
                // The invisible joiner keeps a name from being a mention.
                body["text"] = markdown.replace('@', "@\u{2060}").into();
                self.call(method, body).await
            }
            sent => sent,
        }
    }

    async fn send_part(&self, Outgoing { chat, thread, part, .. }: Outgoing<'_>) -> Result<Value> {
        match part {
            Part::Text(text, buttons) => {
                let row = |buttons: &ChatButtons, (choice, label): &(_, String)| json!([{"text": label, "callback_data": buttons.data(*choice)}]);
                let rows = buttons
                    .map(|buttons| Vec::from_iter(buttons.choices.iter().map(|choice| row(buttons, choice))));
                let markup =
                    rows.filter(|rows| !rows.is_empty()).map(|rows| json!({"inline_keyboard": rows}));
                let body = json!({"chat_id": number(chat), "message_thread_id": thread.map(number), "reply_markup": markup});
                self.write("sendMessage", text, body).await
            }
            Part::Edit { message, text } => {
                self.write(
                    "editMessageText",
                    text,
                    json!({"chat_id": number(chat), "message_id": number(message)}),
                )
                .await
            }
            Part::File { name, media_type, bytes } => {
                let upload = async |method: &str, field: &'static str| {
                    let file = multipart::Part::bytes(bytes.to_vec()).file_name(name.to_owned());
                    let form = Form::new().text("chat_id", chat.to_owned()).part(field, file);
                    let form = thread
                        .into_iter()
                        .fold(form, |form, thread| form.text("message_thread_id", thread.to_owned()));
                    result_of(self.request(method)?.multipart(form)).await
                };
                if ["image/png", "image/jpeg"].contains(&media_type) {
                    // A photo has limits on its size and its shape, and a document has none.
                    match upload("sendPhoto", "photo").await {
                        Err(ChatError::Refused(_)) => {}
                        sent => return sent,
                    }
                }
                upload("sendDocument", "document").await
            }
        }
    }
}

impl Channel for Telegram {
    fn identify(&self) -> BoxFuture<'_, Result<String>> {
        async {
            Ok(format!("@{}", self.call("getMe", json!({})).await?["username"].as_str().unwrap_or_default()))
        }
        .boxed()
    }

    fn listen<'a>(&'a self, _: Option<String>, store: Store<'a>) -> BoxFuture<'a, Result<Infallible>> {
        self.poll(store).boxed()
    }

    fn mark_seen<'a>(&'a self, event: &'a ChatEvent) -> BoxFuture<'a, Result<()>> {
        let (method, body) = match &event.content {
            ChatContent::Press { receipt, .. } => {
                ("answerCallbackQuery", json!({"callback_query_id": receipt}))
            }
            _ => (
                "sendChatAction",
                json!({"chat_id": event.from.chat.as_deref().map(number), "action": "typing"}),
            ),
        };
        self.call(method, body).map(|answer| answer.map(drop)).boxed()
    }

    fn download<'a>(&'a self, file: &'a ChatFile) -> BoxFuture<'a, Result<Vec<u8>>> {
        async move {
            let found = self.call("getFile", json!({"file_id": file.source})).await?;
            let bot = format!("bot{}", self.token.expose_secret());
            let segments: Vec<&str> = ["file", &bot]
                .into_iter()
                .chain(found["file_path"].as_str().unwrap_or_default().split('/'))
                .collect();
            api::bytes(self.api.request(Method::GET, &segments)?).await
        }
        .boxed()
    }

    /// A person's direct chat has their own id.
    fn chat_for<'a>(&'a self, address: &'a ChatAddress) -> BoxFuture<'a, Result<String>> {
        async { Ok(address.user.clone()) }.boxed()
    }

    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<Option<String>>> {
        async move { Ok(text_of(&self.send_part(message).await?["message_id"])) }.boxed()
    }
}

async fn result_of(request: RequestBuilder) -> Result<Value> {
    let mut answer = api::json(request).await?;
    if answer["ok"] != true {
        let status = answer["error_code"].as_u64().and_then(|code| StatusCode::from_u16(code as u16).ok());
        return Err(api::failure(status.unwrap_or(StatusCode::BAD_GATEWAY), &answer, None));
    }
    Ok(answer["result"].take())
}

fn number(id: &str) -> Value {
    id.parse::<i64>().map_or_else(|_| id.into(), Value::from)
}

fn album_of(update: &Value) -> Option<&Value> {
    update["message"].get("media_group_id")
}

/// An album becomes one message, with all its files and captions.
fn events_of(bot: &str, updates: &[Value]) -> Vec<ChatEvent> {
    let join = |mut first: ChatEvent, next: ChatEvent| {
        if let (
            ChatContent::Message { text, files, .. },
            ChatContent::Message { text: caption, files: more, .. },
        ) = (&mut first.content, next.content)
        {
            *text = format!("{text}\n{caption}").trim().to_owned();
            files.extend(more);
        }
        first
    };
    let albums = updates.chunk_by(|one, next| album_of(one).is_some() && album_of(one) == album_of(next));
    albums.filter_map(|album| album.iter().filter_map(|update| event_of(bot, update)).reduce(join)).collect()
}

fn event_of(bot: &str, update: &Value) -> Option<ChatEvent> {
    let (message, sender, content) = match update.get("callback_query") {
        Some(press) => {
            let (request, choice) = ChatButtons::read_data(press["data"].as_str()?)?;
            let message = text_of(&press["message"]["message_id"])?;
            let content = ChatContent::Press {
                message,
                request: Some(request),
                choice,
                receipt: text_of(&press["id"]),
            };
            (&press["message"], &press["from"], content)
        }
        None => (&update["message"], &update["message"]["from"], content_of(&update["message"])?),
    };
    let user_name =
        sender["username"].as_str().map(|name| format!("@{name}")).or(text_of(&sender["first_name"]));
    Some(ChatEvent {
        id: format!("{bot}/{}", update["update_id"]),
        from: ChatAddress {
            channel: ChannelKind::Telegram,
            user: text_of(&sender["id"])?,
            chat: Some(text_of(&message["chat"]["id"])?),
            thread: text_of(&message["message_thread_id"]),
        },
        user_name: user_name.unwrap_or_default(),
        is_direct: message["chat"]["type"] == "private",
        content,
    })
}

fn content_of(message: &Value) -> Option<ChatContent> {
    // A photo comes in several sizes, of which the last is the largest.
    let photo = list_of(&message["photo"]).last().map(|photo| (photo, "photo.jpg"));
    let other = FILE_KINDS.iter().find_map(|kind| Some((message.get(kind)?, *kind)));
    let file = photo.or(other).and_then(|(file, kind)| {
        Some(ChatFile {
            name: file["file_name"].as_str().unwrap_or(kind).to_owned(),
            source: text_of(&file["file_id"])?,
        })
    });
    let mut text = message["text"].as_str().or(message["caption"].as_str()).unwrap_or_default().to_owned();
    if text.is_empty() && file.is_none() {
        let is_other =
            ["sticker", "location", "contact", "poll"].iter().any(|kind| message.get(kind).is_some());
        return is_other
            .then(|| ChatContent::Unreadable("I can read only text, photos and files.".to_owned()));
    }
    // Somebody else has written a forwarded text, so it must be neither a command nor an approval.
    if message.get("forward_origin").is_some() {
        text = format!("I am forwarding this to you. It is somebody else's text:\n\n{text}");
    }
    Some(ChatContent::Message {
        id: text_of(&message["message_id"])?,
        text,
        files: Vec::from_iter(file),
        reply_to: text_of(&message["reply_to_message"]["message_id"]),
    })
}
