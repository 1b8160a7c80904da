//! A stand-in for Telegram's Bot API. It keeps each update until a request has confirmed it, as Telegram does.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};

use super::{Rig, Site, Value, json, wait_for};

type Shared = Arc<Mutex<Bot>>;

pub struct Telegram {
    site: Site,
    pub bot: Shared,
}

#[derive(Default)]
pub struct Bot {
    pub token: String,
    /// The next messages that are sent fail with these bodies.
    pub failures: VecDeque<Value>,
    /// What has been sent, each with its `method` and its `id`. An upload has its whole form as `text`.
    pub sent: Vec<Value>,
    updates: Vec<Value>,
    files: HashMap<String, Vec<u8>>,
    last_id: i64,
}

impl Telegram {
    pub const TOKEN: &str = "123456:made-up-telegram-token";
    pub const OWNER: i64 = 7_000_000_001;

    pub fn start() -> Self {
        let bot = Arc::new(Mutex::new(Bot { token: Self::TOKEN.to_owned(), ..Bot::default() }));
        let download = async |State(bot): State<Shared>, Path((_, name)): Path<(String, String)>| {
            bot.lock().unwrap().files[&name].clone()
        };
        let routes =
            Router::new().route("/file/{bot}/{name}", get(download)).route("/{bot}/{method}", post(call));
        Self { site: Site::start(routes.with_state(bot.clone())), bot }
    }

    pub fn url(&self) -> &str {
        &self.site.origin
    }

    /// The channel's entry in the settings.
    pub fn settings(&self, rig: &Rig) -> Value {
        json!({"token": Self::TOKEN, "api_url": self.url(), "allow": [Self::OWNER], "workspace": rig.work})
    }

    /// Makes this the rig's channel, beside these other settings.
    pub fn serving(rig: &Rig, mut settings: Value) -> Self {
        let telegram = Self::start();
        settings["channels"]["telegram"] = telegram.settings(rig);
        rig.configure(settings);
        telegram
    }

    fn push(&self, kind: &str, mut content: Value) {
        let mut bot = self.bot.lock().unwrap();
        bot.last_id += 1;
        content["message_id"] = bot.last_id.into();
        let update = json!({"update_id": bot.last_id, kind: content});
        bot.updates.push(update);
    }

    /// Sends a message with these fields. Its chat is the sender's own, unless they name another.
    pub fn message(&self, user: i64, mut fields: Value) {
        fields["from"] = json!({"id": user, "first_name": "Test"});
        if fields["chat"].is_null() {
            fields["chat"] = json!({"id": user, "type": "private"});
        }
        self.push("message", fields);
    }

    pub fn write(&self, text: &str) {
        self.message(Self::OWNER, json!({"text": text}));
    }

    /// Sends a file in a message with these further fields.
    pub fn upload(&self, name: &str, bytes: &[u8], mut fields: Value) {
        let id = format!("file{}", fastrand::u32(..));
        self.bot.lock().unwrap().files.insert(id.clone(), bytes.to_vec());
        fields["document"] = json!({"file_id": id, "file_name": name});
        self.message(Self::OWNER, fields);
    }

    pub fn press(&self, user: i64, message: &Value, label: &str) {
        let rows = message["reply_markup"]["inline_keyboard"].as_array().unwrap();
        let button = rows.iter().map(|row| &row[0]).find(|button| button["text"] == label).unwrap();
        assert!(button["callback_data"].as_str().unwrap().len() <= 64);
        let message =
            json!({"message_id": message["id"], "chat": {"id": message["chat_id"], "type": "private"}});
        self.push(
            "callback_query",
            json!({"id": "press", "from": {"id": user}, "message": message, "data": button["callback_data"]}),
        );
    }

    pub fn sent(&self) -> Vec<Value> {
        self.bot.lock().unwrap().sent.clone()
    }

    pub fn sent_with(&self, text: &str) -> Vec<Value> {
        self.sent().into_iter().filter(|sent| sent["text"].as_str().unwrap().contains(text)).collect()
    }

    /// Waits for a message that holds this text, and returns the first.
    #[track_caller]
    pub fn expect(&self, text: &str) -> Value {
        let found = catch_unwind(AssertUnwindSafe(|| wait_for(text, || !self.sent_with(text).is_empty())));
        assert!(found.is_ok(), "only these were sent: {:?}", self.sent());
        self.sent_with(text).remove(0)
    }

    pub fn wait_until_confirmed(&self) {
        wait_for("every update to be confirmed", || self.bot.lock().unwrap().updates.is_empty());
    }
}

async fn call(
    State(bot): State<Shared>,
    Path((path, method)): Path<(String, String)>,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let mut fields =
        serde_json::from_slice(&body).unwrap_or_else(|_| json!({"text": String::from_utf8_lossy(&body)}));
    if method == "getUpdates" {
        let offset = fields["offset"].as_i64();
        bot.lock().unwrap().updates.retain(|update| update["update_id"].as_i64() >= offset);
        for _ in 0..fields["timeout"].as_u64().unwrap().min(1) * 100 {
            if bot.lock().unwrap().updates.is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
    let fail = |mut failure: Value| {
        failure["ok"] = false.into();
        (StatusCode::from_u16(failure["error_code"].as_u64().unwrap() as u16).unwrap(), Json(failure))
    };
    let mut bot = bot.lock().unwrap();
    if path != format!("bot{}", bot.token) {
        return fail(json!({"error_code": 401, "description": "Unauthorized"}));
    }
    let result = match method.as_str() {
        "getMe" => json!({"username": "test_bot"}),
        "getUpdates" => json!(bot.updates),
        "getFile" => json!({"file_path": fields["file_id"]}),
        "sendChatAction" | "answerCallbackQuery" => json!(true),
        "sendMessage" if fields["text"].as_str().unwrap().encode_utf16().count() > 4096 => {
            return fail(json!({"error_code": 400, "description": "Bad Request: message is too long"}));
        }
        _ => {
            if let Some(failure) = bot.failures.pop_front() {
                return fail(failure);
            }
            bot.last_id += 1;
            fields["id"] = bot.last_id.into();
            fields["method"] = method.into();
            bot.sent.push(fields);
            json!({"message_id": bot.last_id})
        }
    };
    (StatusCode::OK, Json(json!({"ok": true, "result": result})))
}
