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
