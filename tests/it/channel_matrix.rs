//! Holds a conversation through Synapse, the reference homeserver of Matrix.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use reqwest::Method;

use crate::support::*;

struct Homeserver {
    url: String,
    runtime: tokio::runtime::Runtime,
    _process: Running,
}

impl Homeserver {
    fn start(folder: &Path) -> Self {
        let installed =
            install("synapse", "python3 -m venv . && bin/pip install --quiet matrix-synapse==1.163.2");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let generous = json!({"per_second": 1000, "burst_count": 1000});
        let settings = json!({
            "server_name": "localhost", "report_stats": false, "trusted_key_servers": [], "federation_domain_whitelist": [],
            "listeners": [{"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "signing_key": format!("ed25519 a_test {}", "A".repeat(43)), "macaroon_secret_key": "made-up",
            "enable_registration": true, "enable_registration_without_verification": true, "bcrypt_rounds": 4,
            "rc_registration": generous, "rc_message": generous,
        });
        std::fs::write(folder.join("synapse.yaml"), settings.to_string()).unwrap();
        let process = Running::start(
            Command::new(installed.join("bin/synapse_homeserver"))
                .args(["-c", "synapse.yaml"])
                .current_dir(folder),
        );
        wait_for("Synapse", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { url: format!("http://127.0.0.1:{port}"), runtime, _process: process }
    }

    #[track_caller]
    fn call(&self, token: &str, method: Method, path: &str, body: Value) -> Value {
        #[expect(deprecated, reason = "the product uses ring too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut request = client
            .request(method, format!("{}/_matrix/{path}", self.url))
            .header("content-type", "application/json");
        if !token.is_empty() {
            request = request.bearer_auth(token);
        }
        let text = self
            .runtime
            .block_on(async { request.body(body.to_string()).send().await?.text().await })
            .unwrap();
        let answer: Value = serde_json::from_str(&text).unwrap();
        assert!(answer["errcode"].is_null(), "{path}: {answer}");
        answer
    }

    /// Returns the new user's token.
    fn register(&self, name: &str) -> String {
        let user = json!({"username": name, "password": "made-up", "auth": {"type": "m.login.dummy"}});
        self.call("", Method::POST, "client/v3/register", user)["access_token"].as_str().unwrap().to_owned()
    }
}

/// A user, in their room with the bot.
struct Chat<'a> {
    server: &'a Homeserver,
    token: String,
    room: String,
}

impl<'a> Chat<'a> {
    fn open(server: &'a Homeserver, name: &str) -> Self {
        let token = server.register(name);
        let room = server.call(
            &token,
            Method::POST,
            "client/v3/createRoom",
            json!({"is_direct": true, "invite": ["@bot:localhost"]}),
        );
        Self { server, token, room: format!("client/v3/rooms/{}", room["room_id"].as_str().unwrap()) }
    }

    fn send(&self, kind: &str, content: Value) {
        self.server.call(
            &self.token,
            Method::PUT,
            &format!("{}/send/{kind}/{}", self.room, fastrand::u64(..)),
            content,
        );
    }

    fn write(&self, text: &str) {
        self.send("m.room.message", json!({"msgtype": "m.text", "body": text}));
    }

    fn sent_by_bot(&self, text: &str) -> Vec<Value> {
        let page = self.server.call(
            &self.token,
            Method::GET,
            &format!("{}/messages?dir=f&limit=1000", self.room),
            json!({}),
        );
        let events = page["chunk"].as_array().unwrap().iter();
        events
            .filter(|event| {
                event["sender"] == "@bot:localhost" && event["content"].to_string().contains(text)
            })
            .cloned()
            .collect()
    }

    #[track_caller]
    fn expect(&self, text: &str) -> Value {
        wait_for(text, || !self.sent_by_bot(text).is_empty());
        self.sent_by_bot(text).remove(0)
    }
}

#[test]
#[ignore = "installs Synapse"]
fn a_whole_conversation_runs_through_synapse() {
    let write = call("write_file", json!({"path": "file", "content": "new text"}));
    let rig = Rig::new(steps([write, say("**Written**, @room <b>x</b> ![chart](outputs/chart.png)")]))
        .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    rig.write("outputs/chart.png", png(4, 4));
    let server = Homeserver::start(&rig.root);
    let token = server.register("bot");
    let daemon = rig.daemon();
    has(
        &rig.sh(&format!("echo {token} | $0 channel add matrix --api-url {}", server.url)),
        &["@bot:localhost"],
    );

    let chat = Chat::open(&server, "owner");
    chat.write("hello");
    let offer = chat.expect("channel pair");
    rig.run(&["channel", "pair", offer["content"]["body"].as_str().unwrap().split('`').nth(1).unwrap()]);
    chat.expect("You are paired");

    let upload = server.call(&chat.token, Method::POST, "media/v3/upload", json!([1, 2]));
    chat.send("m.room.message", json!({"msgtype": "m.file", "body": "use this", "filename": "data.json", "url": upload["content_uri"]}));
    let request = chat.expect("new text");
    chat.expect("m.annotation");
    daemon.kill();
    // More is said meanwhile than one answer to a sync holds.
    chat.send(
        "m.reaction",
        json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": request["event_id"], "key": "✅"}}),
    );
    (0..60).for_each(|_| chat.send("m.room.message", json!({"msgtype": "m.notice", "body": "noise"})));
    let _daemon = rig.daemon();

    let answer = chat.expect("Written");
    has(answer["content"]["formatted_body"].as_str().unwrap(), &["<strong>Written</strong>"]);
    assert!(
        answer["content"]["m.mentions"] == json!({})
            && !answer["content"]["formatted_body"].to_string().contains("<b>")
    );
    assert_eq!(chat.expect("m.image")["content"]["body"], "chart.png");
    assert_eq!(chat.expect("m.replace")["content"]["m.relates_to"]["event_id"], request["event_id"]);
    assert_eq!(rig.sh("cat uploads/*data.json file"), "[1,2]new text");
    chat.write("thanks");
    chat.expect("DONE");
    assert_eq!((rig.request_count(), chat.sent_by_bot("Written").len()), (3, 1));

    let stranger = Chat::open(&server, "stranger");
    stranger.write("!status");
    stranger.expect("I do not know you");
    server.call(&token, Method::POST, "client/v3/logout", json!({}));
    chat.write("anybody there?");
    wait_for("the report", || rig.run(&["channel", "list"]).out.contains("token is refused"));
    assert_eq!(rig.request_count(), 3);
}
