//! A stand-in for Slack's Web API and Socket Mode. Like Slack, it drops the events that come while nothing is connected.
//!
//! `slack_client.mjs` checks it with Slack's own client.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::mpsc;

use super::{Rig, Site, Value, json, wait_for};

const CHAT: &str = "D0001";

type Shared = Arc<Mutex<Workspace>>;

pub struct Slack {
    site: Site,
    pub workspace: Shared,
}

#[derive(Default)]
pub struct Workspace {
    /// The calls that have posted, changed or shared something, each with its `method` and its `ts`.
    pub sent: Vec<Value>,
    pub unacknowledged: Vec<String>,
    pub connections: usize,
    messages: Vec<Value>,
    socket: Option<mpsc::UnboundedSender<Value>>,
}

impl Slack {
    pub const TOKEN: &str = "xoxb-made-up-token";
    pub const APP_TOKEN: &str = "xapp-made-up-token";
    pub const OWNER: &str = "U0001";

    pub fn start() -> Self {
        let workspace = Shared::default();
        let connect = async |State(workspace): State<Shared>, upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(|socket| serve_socket(workspace, socket))
        };
        let download = async |headers: HeaderMap| {
            if has_token(&headers, Self::TOKEN) { Ok("a,b\n1,2\n") } else { Err(StatusCode::FORBIDDEN) }
        };
        let routes = Router::new()
            .route("/api/{method}", post(call))
            .route("/link", get(connect))
            .route("/file", get(download).post(async |_: axum::body::Bytes| "OK"));
        Self { site: Site::start(routes.with_state(workspace.clone())), workspace }
    }

    pub fn url(&self) -> String {
        format!("{}/api", self.site.origin)
    }

    /// Makes this the rig's channel, beside these other settings.
    pub fn serving(rig: &Rig, mut settings: Value) -> Self {
        let slack = Self::start();
        settings["channels"]["slack"] = json!({"token": Self::TOKEN, "app_token": Self::APP_TOKEN, "api_url": slack.url(), "allow": [Self::OWNER], "workspace": rig.work});
        rig.configure(settings);
        slack
    }

    pub fn wait_for_connections(&self, count: usize) {
        wait_for("a connection", || self.workspace.lock().unwrap().connections >= count);
    }

    pub fn push(&self, frame: Value) {
        let mut workspace = self.workspace.lock().unwrap();
        let id = frame["envelope_id"].as_str().map(str::to_owned);
        if workspace.socket.as_ref().is_some_and(|socket| socket.send(frame).is_ok()) {
            workspace.unacknowledged.extend(id);
        }
    }

    /// Sends the owner's message with these fields, and returns it.
    pub fn message(&self, mut message: Value) -> Value {
        let more = json!({"type": "message", "user": Self::OWNER, "channel": CHAT, "channel_type": "im", "ts": now()});
        message.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let mut workspace = self.workspace.lock().unwrap();
        if let Some(root) = workspace.messages.iter_mut().find(|root| root["ts"] == message["thread_ts"]) {
            root["latest_reply"] = message["ts"].clone();
        }
        workspace.messages.push(message.clone());
        drop(workspace);
        self.deliver(&message);
        message
    }

    /// Slack does this again if an acknowledgement is late.
    pub fn deliver(&self, message: &Value) {
        let payload =
            json!({"type": "event_callback", "event_id": format!("Ev{}", message["ts"]), "event": message});
        self.push(json!({"type": "events_api", "envelope_id": now(), "payload": payload, "accepts_response_payload": false}));
    }

    pub fn file(&self) -> Value {
        json!({"name": "table.csv", "url_private_download": format!("{}/file", self.site.origin)})
    }

    pub fn press(&self, message: &Value, label: &str) {
        let blocks: Value = serde_json::from_str(message["blocks"].as_str().unwrap()).unwrap();
        let mut action = blocks[1]["elements"]
            .as_array()
            .unwrap()
            .iter()
            .find(|button| button["text"]["text"] == label)
            .unwrap()
            .clone();
        action["action_ts"] = now().into();
        let payload = json!({"type": "block_actions", "user": {"id": Self::OWNER}, "channel": {"id": CHAT}, "actions": [action],
            "container": {"message_ts": message["ts"]}, "message": {"thread_ts": message["thread_ts"]}});
        self.push(json!({"type": "interactive", "envelope_id": now(), "payload": payload, "accepts_response_payload": false}));
    }

    /// Waits for a call that holds this text, and returns the first.
    #[track_caller]
    pub fn expect(&self, text: &str) -> Value {
        let find = || {
            self.workspace.lock().unwrap().sent.iter().find(|sent| sent.to_string().contains(text)).cloned()
        };
        wait_for(&format!("a message with {text:?}"), || find().is_some());
        find().unwrap()
    }
}

fn now() -> String {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    format!("{}.{:06}", time.as_secs(), time.subsec_micros())
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    headers.get("authorization").is_some_and(|value| *value == format!("Bearer {token}"))
}

async fn serve_socket(workspace: Shared, mut socket: WebSocket) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    sender.send(json!({"type": "hello", "num_connections": 1})).unwrap();
    workspace.lock().unwrap().socket = Some(sender);
    workspace.lock().unwrap().connections += 1;
    loop {
        tokio::select! {
            Some(frame) = frames.recv() => drop(socket.send(Message::text(frame.to_string())).await),
            received = socket.recv() => match received {
                Some(Ok(Message::Text(text))) => {
                    let acknowledgement: Value = serde_json::from_str(&text).unwrap();
                    workspace.lock().unwrap().unacknowledged.retain(|id| acknowledgement["envelope_id"] != *id);
                }
                Some(Ok(_)) => {}
                _ => return,
            },
        }
    }
}

async fn call(
    State(workspace): State<Shared>,
    Path(method): Path<String>,
    headers: HeaderMap,
    form: String,
) -> Json<Value> {
    let mut arguments = json!(
        reqwest::Url::parse(&format!("form:?{form}")).unwrap().query_pairs().collect::<HashMap<_, _>>()
    );
    if !has_token(&headers, if method == "apps.connections.open" { Slack::APP_TOKEN } else { Slack::TOKEN }) {
        return Json(json!({"ok": false, "error": "invalid_auth"}));
    }
    let host = headers["host"].to_str().unwrap();
    let mut workspace = workspace.lock().unwrap();
    let in_thread = |root: &Value| {
        let is_wanted = |message: &&Value| {
            message["thread_ts"] == *root && message["ts"].as_str() > arguments["oldest"].as_str()
        };
        json!({"messages": Vec::from_iter(workspace.messages.iter().filter(is_wanted).rev())})
    };
    let mut answer = match method.as_str() {
        "apps.connections.open" => json!({"url": format!("ws://{host}/link?ticket=1")}),
        "auth.test" => json!({"user": "hakase"}),
        "conversations.open" => json!({"channel": {"id": CHAT}}),
        "conversations.list" => json!({"channels": [{"id": CHAT}]}),
        "conversations.history" => in_thread(&Value::Null),
        "conversations.replies" => in_thread(&arguments["ts"]),
        "reactions.add" => json!({}),
        "files.getUploadURLExternal" => {
            json!({"upload_url": format!("http://{host}/file"), "file_id": "F0001"})
        }
        "chat.postMessage" | "chat.update" | "files.completeUploadExternal" => {
            let ts = arguments["ts"].as_str().map_or_else(now, str::to_owned);
            arguments["ts"] = json!(ts);
            arguments["method"] = json!(method);
            workspace.sent.push(arguments);
            json!({"channel": CHAT, "ts": ts})
        }
        _ => return Json(json!({"ok": false, "error": "unknown_method"})),
    };
    answer["ok"] = true.into();
    Json(answer)
}
