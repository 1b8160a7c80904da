//! A first run with no settings, `setup`, `models` and `doctor`.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use rustix::pty::ptsname;

use crate::support::*;

/// Returns a rig without settings, whose server has two models and accepts one key. It lists a window only
/// for the first model.
fn server_with_two_models() -> Rig {
    let rig = Rig::new(
        |request| if request.key() == Some(KEY) { say("OK") } else { refusal(401, "Incorrect key") },
    );
    rig.serve(
        "/v1/models",
        http(200, json!({"data": [{"id": "model-one", "context_length": 9000}, {"id": "model-two"}]})),
    );
    rig.unconfigured()
}

fn finding(rig: &Rig, check: &str, code: i32) -> Value {
    let findings: Vec<Value> =
        serde_json::from_str(&rig.start(&["doctor", "--json"]).finish(code).out).unwrap();
    findings.into_iter().rfind(|finding| finding["check"] == check).unwrap()
}

#[test]
fn with_no_settings_a_key_in_the_environment_is_used_and_named() {
    let rig = Rig::new(steps([])).unconfigured();
    has(&rig.start(&["run", "go"]).finish(2).err, &["hakase setup", "GEMINI_API_KEY"]);
    let vendors = [
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", rig.origin(), Wire::Gemini),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL", rig.url(), Wire::Responses),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", rig.origin(), Wire::Anthropic),
        ("OPENROUTER_API_KEY", "HAKASE_BASE_URL", rig.url(), Wire::Chat),
    ];
    for (key, address, url, wire) in vendors {
        let err = rig.run_with(&[(key, KEY), (address, url)], &["run", "go"], 0).err;
        has(&err, &[key, &rig.last().model]);
        assert_eq!((rig.last().wire, rig.last().key()), (wire, Some(KEY)));
    }
    let all: Vec<_> =
        vendors[..3].iter().flat_map(|&(key, address, url, _)| [(key, key), (address, url)]).collect();
    rig.run_with(&all, &["run", "go"], 0);
    assert_eq!(rig.last().key(), Some("GEMINI_API_KEY"));
    rig.run_with(&all, &["run", "go", "--model", "claude-any"], 0);
    assert_eq!(rig.last().key(), Some("ANTHROPIC_API_KEY"));
}

#[test]
fn setup_saves_only_what_works_and_keeps_the_key_private() {
    let rig = server_with_two_models();
    let setup = |key: &str, model: &str| {
        rig.shell(&format!(
            r#"echo {key} | "$0" setup --provider OpenAI --base-url {} --api-key - --model {model}"#,
            rig.url()
        ))
    };
    has(&setup("wrong", "model-one").finish(1).err, &["Incorrect key", "Nothing was saved"]);
    has(&setup(KEY, "modle-one").finish(1).err, &["did you mean \"model-one\"?"]);
    assert_eq!(fs::read_dir(&rig.home).unwrap().count(), 0);

    let printed = setup(KEY, "model-one").finish(0);
    let [key_file] = &rig.stored_copies(KEY)[..] else { panic!("the key is stored once") };
    assert_eq!(fs::metadata(key_file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!(printed.out + &printed.err).contains(KEY));
    assert_eq!(rig.run(&["run", "go"]).out, "OK\n");
    has(&rig.start(&["setup"]).finish(2).err, &["--provider"]);
}

#[test]
fn setup_keeps_other_settings_and_leaves_the_old_servers_key_behind() {
    let (rig, ollama) = (Rig::new(steps([])), Rig::new(steps([])));
    ollama.serve("/v1/models", http(200, json!({"data": [{"id": "only:latest"}]})));
    let config = rig.home.join("config.json");
    let earlier = format!(
        "{{\n  // mine\n  \"Instruction\": \"Be brief.\",\n  \"Provider\": \"openai\",\n  \"api_key\": \"{KEY}\",\n}}\n"
    );
    fs::write(&config, &earlier).unwrap();
    rig.run(&["setup", "--provider", "ollama", "--base-url", ollama.origin().trim_start_matches("http://")]);
    rig.run(&["run", "go"]);
    assert!(
        ollama.requests().iter().all(|request| request.key().is_none() && request.model == "only:latest")
    );
    assert!(
        ollama.last().system.contains("Be brief.")
            && fs::read_to_string(&config).unwrap().contains("// mine")
    );
    assert_eq!(fs::read_to_string(rig.home.join("config.json.1.bak")).unwrap(), earlier);

    fs::write(&config, "{\n\"provider\" 1}").unwrap();
    has(
        &rig.start(&["setup", "--provider", "ollama", "--base-url", ollama.url()]).finish(2).err,
        &["config.json:2"],
    );
}

#[test]
fn setup_for_another_server_removes_the_models_that_were_on_the_old_one() {
    let (elsewhere, new) = (Rig::new(steps([])), Rig::new(steps([])));
    let models = json!({"Quick": {"api_key": KEY}, "far": {"base_url": elsewhere.url()}});
    let roles = json!({"general_purpose": "quick", "web_researcher": "far"});
    let rig = server_with_two_models().configured(
        json!({"models": models, "role_models": roles, "vision_model": "v", "vision_api_key": KEY}),
    );
    let out =
        rig.run(&["setup", "--provider", "openai-compatible", "--base-url", new.url(), "--model", "n"]).out;
    has(
        &out,
        &["removed: api_key, models.quick, role_models.general_purpose, vision_api_key, vision_model."],
    );
    rig.run(&["doctor"]);
    assert!(new.requests().iter().all(|request| request.model == "n" && request.key().is_none()));
    assert_eq!(elsewhere.last().model, "far");
}

#[test]
fn setup_asks_again_at_a_terminal_and_never_shows_the_key() {
    let rig = server_with_two_models();
    let mut terminal = open_pty();
    let name = ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let _held_open = fs::File::open(&name).unwrap();
    let running = rig.shell(&format!(r#"exec "$0" setup <{name} 2>{name}"#));

    let (mut screen, url) = (String::new(), rig.url().to_owned());
    let dialogue = [
        ("name", "8"),
        ("Address", &url),
        ("Key", "wrong"),
        ("Model", "modle-two"),
        ("Model", "2"),
        ("Key", KEY),
    ];
    for (question, answer) in dialogue {
        let mut asked = String::new();
        while !(asked.ends_with(": ") && asked.lines().last().unwrap().contains(question)) {
            let mut bytes = [0; 4096];
            let length = terminal.read(&mut bytes).unwrap();
            asked += &String::from_utf8_lossy(&bytes[..length]);
        }
        screen += &asked;
        writeln!(terminal, "{answer}").unwrap();
    }
    has(&running.finish(0).out, &["Saved model-two"]);
    has(&screen, &["Ollama", "LM Studio", "did you mean \"model-two\"", "Incorrect key"]);
    assert!(!screen.contains("wrong"));
}

#[test]
fn setup_for_a_local_model_says_what_is_missing() {
    let rig = Rig::new(steps([])).unconfigured();
    let path = [("PATH", rig.work.to_str().unwrap())];
    let setup = |model, code| rig.run_with(&path, &["setup", "--provider", "local", "--model", model], code);

    let out = setup("owner/model", 0).out;
    has(&out, &["Saved owner/model", "llama-server is not on PATH", "Install llama.cpp"]);
    assert!(!out.contains("Try it"), "{out}");

    rig.write("llama-server", "#!/bin/sh\n");
    fs::set_permissions(rig.work.join("llama-server"), fs::Permissions::from_mode(0o755)).unwrap();
    has(&setup("owner/model", 0).out, &["The first run downloads owner/model", "Try it"]);

    let printed = setup("missing.gguf", 2);
    has(&printed.err, &["missing.gguf", "GGUF file that exists", "Hugging Face repository"]);
    assert!(!printed.out.contains("Try it"), "{}", printed.out);
}

#[test]
fn doctor_explains_an_unknown_window() {
    let rig = server_with_two_models();
    for name in ["model-two", "not-listed"] {
        rig.configure(json!({"model_name": name}));
        let model = finding(&rig, "model", 0);
        has(model["detail"].as_str().unwrap(), &["unknown window"]);
        has(model["remedy"].as_str().unwrap(), &["how many tokens", "set \"context_tokens\""]);
    }
    rig.configure(json!({"model_name": "model-two", "context_tokens": 20000}));
    assert!(finding(&rig, "model", 0)["remedy"].is_null());
}

#[test]
fn models_lists_every_page_of_what_can_hold_a_conversation() {
    let rig = Rig::new(steps([])).on(Wire::Gemini);
    let model = |name: &str, method: &str| json!({"name": name, "inputTokenLimit": 9000, "supportedGenerationMethods": [method]});
    let first = json!({"models": [model("models/m", "generateContent"), model("models/e", "embedContent")], "nextPageToken": "2"});
    rig.serve("/v1beta/models", http(200, first));
    rig.serve(
        "/v1beta/models?pageSize=1000&pageToken=2",
        http(200, json!({"models": [model("models/a\x1b[2J", "generateContent")]})),
    );
    assert_eq!(
        rig.listing(&["models"]).iter().map(|model| &model["id"]).collect::<Vec<_>>(),
        ["a\x1b[2J", "m"]
    );
    let out = rig.run(&["models"]).out;
    assert!(out.contains("9000") && out.contains("in use") && !out.contains('\x1b'), "{out}");

    rig.configure(json!({"model_name": null}));
    rig.serve("/v1/models", refusal(401, "no"));
    has(&rig.start(&["models"]).finish(1).err, &["Check the key"]);
}

#[test]
fn doctor_gives_each_fault_its_remedy() {
    let rig =
        server_with_two_models().configured(json!({"model_name": "model-one", "summary_model": "model-two"}));
    let findings = rig.listing(&["doctor"]);
    let checks: Vec<&Value> = findings.iter().map(|finding| &finding["check"]).collect();
    assert_eq!(
        checks,
        [
            "config",
            "model",
            "model",
            "prices",
            "sandbox",
            "python",
            "web",
            "mcp",
            "editors",
            "skills",
            "rules",
            "knowledge",
            "memory",
            "schedule",
            "notify",
            "database",
            "terminal",
            "approval",
            "undo"
        ]
    );
    assert!(findings.iter().all(|finding| matches!(finding["status"].as_str(), Some("ok" | "skipped"))
        || finding["remedy"].is_string()));

    rig.configure(json!({"api_key": "wrong", "mcp_server_url": rig.url()}));
    has(finding(&rig, "model", 1)["remedy"].as_str().unwrap(), &["Check the key"]);
    assert_eq!(finding(&rig, "mcp", 1)["status"], "warning");
    rig.configure(json!({"provider": "local", "model_name": "a/b", "local": {"server": "no-such-server"}}));
    has(finding(&rig, "model", 1)["remedy"].as_str().unwrap(), &["Install llama.cpp"]);
    rig.configure(json!({"provider": "nobody"}));
    assert_eq!(finding(&rig, "config", 2)["status"], "failed");
    rig.configure(json!({}));
    fs::write(rig.home.join("journal.db"), "not a database, and long enough to tell").unwrap();
    assert_eq!(finding(&rig, "database", 1)["status"], "failed");
    has(
        &rig.run_with(&[("PATH", "/nowhere")], &["doctor"], 1).out,
        &["Install Python", "Put a shell on PATH"],
    );
}
