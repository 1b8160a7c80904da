//! Settings, as people really save them.

use crate::support::*;

#[test]
fn later_layers_win() {
    let rig = Rig::new(steps([]));
    let model = |mut command: std::process::Command| {
        Running::start(&mut command).finish(0);
        rig.last().body["model"].clone()
    };
    let with_variable = |args| {
        let mut command = rig.command(args);
        command.env("HAKASE_MODEL", "variable");
        command
    };
    rig.write("config.json", "\u{feff}{\r\n// ours\r\n\"Model_Name\": \"project\",\r\n}");
    rig.write("other.json", r#"{"model_name": "named"}"#);
    assert_eq!(model(rig.command(&["run", "go"])), "project");
    assert_eq!(model(rig.command(&["run", "go", "--config", "other.json"])), "named");
    assert_eq!(model(with_variable(&["run", "go", "--config", "other.json"])), "variable");
    assert_eq!(model(with_variable(&["--model", "flag", "run", "go"])), "flag");
}

#[test]
fn mistakes_are_named_with_their_line() {
    let rig = Rig::new(steps([]));
    rig.write("config.json", "{\"model_name\": \"m\",\n \"instruction\" \"x\"}");
    has(&rig.start(&["run", "go"]).finish(2).err, &["config.json:2"]);
    rig.write("config.json", "{\"sandbox\":\n {\"mode\": \"pathz\"}}");
    has(&rig.start(&["run", "go"]).finish(2).err, &["config.json:2", "did you mean \"paths\"?"]);
    rig.write("config.json", r#"{"instructon": "x", "chat_buffer_size": 5}"#);
    has(
        &rig.run(&["run", "go"]).err,
        &["did you mean \"instruction\"?", "\"chat_buffer_size\" is a setting of the Go"],
    );
}

#[test]
fn another_programs_config_is_ignored() {
    let rig = Rig::new(steps([]));
    for content in [
        r#"{"hidden_size": 768}"#,
        r#"{"models": [1], "proxy": true, "web": {"port": 1}, "tokens": 1}"#,
        "[1, 2]",
        "not json",
    ] {
        rig.write("config.json", content);
        assert!(!rig.run(&["run", "go"]).err.contains("config.json"), "{content}");
    }
    rig.write("config.json", r#"{"web": {"allow_hosts": 1}}"#);
    has(&rig.start(&["run", "go"]).finish(2).err, &["web.allow_hosts"]);
}

#[test]
fn the_example_is_valid() {
    let rig = Rig::new(steps([]));
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/config.example.json");
    let mut command = rig.command(&["run", "go", "--config", example]);
    let printed = Running::start(command.env("HAKASE_BASE_URL", rig.url())).finish(0);
    assert!(!printed.err.contains("warning"), "{}", printed.err);

    let text = std::fs::read_to_string(example).unwrap();
    let suggestions =
        text.lines().filter_map(|line| line.trim().strip_prefix("// ")).filter(|line| line.starts_with('"'));
    let suggestions: Vec<&str> = suggestions.collect();
    assert!(suggestions.len() > 10);
    for suggestion in suggestions {
        rig.write("one.json", format!("{{{suggestion}}}"));
        let printed = rig.run(&["rules", "list", "--config", "one.json"]);
        assert!(!printed.err.contains("warning"), "{suggestion}: {}", printed.err);
    }
}

#[test]
fn a_config_that_is_not_unicode_is_refused_and_never_rewritten() {
    let rig = Rig::new(steps([]));
    let (file, bytes) = (rig.home.join("config.json"), b"{\n\"sandbox\": {\"deny_roots\": [\"priv\xe9\"]}}");
    std::fs::write(&file, bytes).unwrap();
    let setup = ["setup", "--provider", "openai-compatible", "--base-url", rig.url(), "--model", "n"];
    for args in [&["run", "go"][..], &["mcp", "add", "t", "--", "cat"], &setup] {
        has(
            &rig.start(args).finish(2).err,
            &["config.json", "not UTF-8 (line 2 has the byte 0xE9)", "iconv"],
        );
    }
    assert_eq!(std::fs::read(file).unwrap(), bytes);
}

#[test]
fn a_workspaces_config_that_is_not_unicode_is_refused_only_if_it_is_ours() {
    let rig = Rig::new(steps([]));
    rig.write("config.json", b"{\"title\": \"\xe9t\xe9\"}");
    assert!(!rig.run(&["run", "go"]).err.contains("config.json"));
    rig.write("config.json", b"{\"instruction\": \"\xe9t\xe9\"}");
    has(&rig.start(&["run", "go"]).finish(2).err, &["not UTF-8"]);
}

#[test]
fn edits_keep_a_configs_mark_encoding_and_line_ends() {
    let utf8 = |text: &str| text.as_bytes().to_vec();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for encode in [utf8, utf16] {
        let rig = Rig::new(steps([]));
        let file = rig.home.join("config.json");
        let original = encode("\u{feff}{\r\n  // été\r\n  \"instruction\": \"£\"\r\n}\r\n");
        std::fs::write(&file, &original).unwrap();
        rig.run(&["setup", "--provider", "openai-compatible", "--base-url", rig.url(), "--model", "n"]);
        rig.run(&["mcp", "add", "t", "--", "cat"]);

        let edited = std::fs::read(&file).unwrap();
        let text = encoding_rs::UTF_8.decode(&edited).0;
        assert!(
            edited.starts_with(&encode("\u{feff}{\r\n  // été\r\n  \"instruction\": \"£\",\r\n")),
            "{text}"
        );
        assert!(text.contains("mcpServers") && !text.replace("\r\n", "").contains('\n'), "{text:?}");
        assert_eq!(std::fs::read(rig.home.join("config.json.1.bak")).unwrap(), original);
    }
}

#[test]
fn a_tilde_in_a_path_option_is_expanded() {
    let rig = Rig::new(steps([]));
    rig.write("../other.json", r#"{"model_name": "named"}"#);
    rig.write("../notes.txt", "ATTACHED");
    rig.run(&["run", "go", "--config=~/other.json", "--attach=~/notes.txt"]);
    assert_eq!(rig.last().body["model"], "named");
    has(&rig.last().body.to_string(), &["ATTACHED"]);
}

const VARIABLE_KEY: &str = "another-made-up-key-42";

#[test]
fn a_variable_in_a_key_or_header_is_filled_in_and_stays_secret() {
    for settings in [
        json!({"api_key": "${MINE}"}),
        json!({"model_name": "x", "models": {"x": {"model_name": "m", "api_key": "${MINE}"}}}),
        json!({"api_key": null, "headers": {"Authorization": "Bearer ${MINE}"}}),
    ] {
        let rig = Rig::new(steps([exec("env")])).configured(settings);
        assert!(!rig.results_with(&[("MINE", VARIABLE_KEY)])[0].contains("MINE="));
        assert_eq!(rig.last().key(), Some(VARIABLE_KEY));
        assert!(rig.stored_copies(VARIABLE_KEY).is_empty());
    }
}

#[test]
fn an_unset_variable_in_a_key_is_an_error() {
    for settings in [
        json!({"api_key": "${MINE}"}),
        json!({"vision_model": "v", "vision_api_key": "${MINE}"}),
        json!({"summary_model": "x", "models": {"x": {"model_name": "m", "api_key": "${MINE}"}}}),
        json!({"web": {"search": {"backend": "brave", "api_key": "${MINE}"}}}),
    ] {
        let rig = Rig::new(steps([])).configured(settings);
        has(&rig.start(&["run", "go"]).finish(2).err, &["api_key\" uses ${MINE}, which is not set"]);
    }
}

#[test]
fn a_workspaces_config_reads_a_variable_only_once_it_is_trusted() {
    for mut project in
        [json!({"api_key": "${MINE}"}), json!({"headers": {"Authorization": "Bearer ${MINE}"}})]
    {
        let (rig, other) = (Rig::new(steps([])), Rig::new(steps([])));
        project["base_url"] = other.url().into();
        rig.write("config.json", project.to_string());
        let printed = rig.run_with(&[("MINE", VARIABLE_KEY)], &["run", "go"], 0);
        has(&printed.err, &["an untrusted file cannot read your variables"]);
        assert_eq!(other.last().key(), None);

        rig.run(&["trust"]);
        rig.run_with(&[("MINE", VARIABLE_KEY)], &["run", "go"], 0);
        assert_eq!(other.last().key(), Some(VARIABLE_KEY));
    }
}

#[test]
fn setup_saves_a_variable_that_is_given_as_the_key() {
    let rig = Rig::new(steps([]));
    let setup = [
        "setup",
        "--provider",
        "openai-compatible",
        "--base-url",
        rig.url(),
        "--model",
        "n",
        "--api-key",
        "${MINE}",
    ];
    rig.run_with(&[("MINE", KEY)], &setup, 0);
    rig.run_with(&[("MINE", VARIABLE_KEY)], &["run", "go"], 0);
    assert_eq!(rig.last().key(), Some(VARIABLE_KEY));
}

#[test]
fn an_unset_variable_in_the_mail_password_fails_the_mail_by_name() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let smtp =
        json!({"host": "127.0.0.1", "port": port, "username": "bot@example.com", "password": "${MINE}"});
    let rig = Rig::new(steps([])).configured(json!({"smtp": smtp}));
    rig.add_job("@daily", &["--email", "me@example.com"]);
    rig.run(&["cron", "run", "job"]);
    has(
        &rig.runs()[0]["deliveries"][0]["error"].to_string(),
        &["smtp.password", "${MINE}, which is not set"],
    );
}

#[test]
fn the_daemons_variables_are_refused_if_they_are_not_unicode() {
    let rig = Rig::new(steps([]));
    rig.add_job("@daily", &[]);
    std::fs::write(rig.home.join("daemon.env"), b"A=1\nB=\xa35\n").unwrap();
    let printed = rig.start(&["cron", "run", "job"]).finish(1);
    has(&(printed.out + &printed.err), &["daemon.env", "not UTF-8 (line 2 has the byte 0xA3)"]);
}

#[test]
fn a_key_with_no_provider_is_not_taken_for_geminis_beside_another_vendors_model() {
    let rig = Rig::new(steps([])).configured(json!({"provider": null}));
    for (model, vendor) in [("claude-sonnet-5-6", "Anthropic"), ("openai/gpt-6.2-sol", "OpenAI")] {
        has(&rig.start(&["run", "go", "--model", model]).finish(2).err, &[vendor, "say whose key it is"]);
    }
}

#[test]
fn a_number_whose_point_may_separate_thousands_is_refused() {
    let rig = Rig::new(steps([]));
    for settings in [r#"{"daily_budget_tokens": 50.000}"#, r#"{"max_parallel_agents": "1.000"}"#] {
        rig.write("config.json", settings);
        has(&rig.start(&["run", "go"]).finish(2).err, &["must be a whole number"]);
    }
}
