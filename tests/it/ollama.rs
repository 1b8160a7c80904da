//! Ollama, which is found out before the first call and asked for a window through its own API.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::routing::{get, post};

use crate::support::*;

struct Ollama {
    site: Site,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Ollama {
    /// It has no OpenAI-compatible route, so a call that went there would fail.
    fn start(trained: u64, loaded: u64) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let running = json!({"models": [{"name": "m:latest", "context_length": loaded}]}).to_string();
        let info = json!({"general.architecture": "llama", "llama.context_length": trained});
        let shown = json!({"model_info": info, "capabilities": ["tools", "vision"]}).to_string();
        let seen = requests.clone();
        let chat = move |body: Bytes| async move {
            let mut seen = seen.lock().unwrap();
            seen.push(serde_json::from_slice(&body).unwrap());
            let call = json!({"function": {"name": "system_exec", "arguments": {"command": "echo hi"}}});
            let messages = match seen.len() % 2 {
                1 => [json!({"thinking": "Run it."}), json!({"tool_calls": [call]})],
                _ => [json!({"content": "DO"}), json!({"content": "NE"})],
            };
            let [first, second] = messages.map(|message| json!({"message": message, "done": false}));
            let last = json!({"done": true, "done_reason": "stop", "prompt_eval_count": 70, "eval_count": 3});
            format!("{first}\n{second}\n{last}\n")
        };
        let routes = Router::new()
            .route("/api/ps", get(|| async { running }))
            .route("/api/show", post(|| async { shown }))
            .route("/api/chat", post(chat));
        Self { site: Site::start(routes), requests }
    }

    fn rig(&self, mut settings: Value) -> Rig {
        settings["base_url"] = format!("{}/v1", self.site.origin).into();
        Rig::new(steps([])).configured(settings)
    }

    fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

#[test]
fn every_request_asks_for_a_window_that_is_large_enough_and_that_the_model_has() {
    let cases = [
        (131_072, 4_096, json!({}), 32_768),
        (131_072, 65_536, json!({}), 65_536),
        (16_384, 4_096, json!({}), 16_384),
        (131_072, 4_096, json!({"context_tokens": 100_000}), 100_000),
        (131_072, 4_096, json!({"extra_body": {"options": {"num_ctx": 9_000}}}), 9_000),
    ];
    for (trained, loaded, settings, window) in cases {
        let ollama = Ollama::start(trained, loaded);
        assert_eq!(ollama.rig(settings).run(&["run", "go"]).out, "DONE\n");
        for request in ollama.requests() {
            assert_eq!(
                (&request["options"]["num_ctx"], &request["truncate"]),
                (&json!(window), &json!(false))
            );
        }
    }
}

#[test]
fn calls_thinking_images_and_settings_are_put_in_ollamas_terms() {
    let ollama = Ollama::start(131_072, 4_096);
    let rig =
        ollama.rig(json!({"thinking_level": "off", "extra_body": {"temperature": 0, "keep_alive": "1h"}}));
    rig.write("dot.png", crate::images::picture(2, 2, image::ImageFormat::Png));
    has(&rig.run(&["run", "go", "--attach", "dot.png"]).err, &["140 tokens in"]);
    let last = ollama.requests().pop().unwrap();
    assert_eq!(
        [&last["think"], &last["options"]["temperature"], &last["keep_alive"]],
        [&json!(false), &json!(0), &json!("1h")]
    );
    let [prompt, reply, result] = [1, 2, 3].map(|at| &last["messages"][at]);
    assert!(prompt["images"][0].as_str().unwrap().starts_with("iVBOR"));
    assert_eq!(
        [&reply["thinking"], &reply["tool_calls"][0]["function"]["arguments"]["command"]],
        ["Run it.", "echo hi"]
    );
    assert_eq!([&result["tool_name"], &result["content"]], ["system_exec", "hi\n[exit code 0]"]);
}

#[test]
fn a_request_that_does_not_fit_is_never_sent() {
    let ollama = Ollama::start(2_048, 2_048);
    has(&ollama.rig(json!({})).start(&["run", "go"]).finish(3).err, &["2048 tokens"]);
    assert!(ollama.requests().is_empty());
}

#[test]
fn a_server_that_is_too_busy_to_say_what_it_is_gets_its_calls_and_is_asked_again() {
    let rig = Rig::new(steps([exec("true")]));
    rig.serve("/api/ps", http(503, "busy"));
    rig.results();
    assert!(rig.visits().iter().filter(|path| *path == "/api/ps").count() > 1);
}
