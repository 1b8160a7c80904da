//! What a workspace's own settings may do, before and after `hakase trust`.

use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn a_project_file_loosens_nothing_until_it_is_trusted_and_again_once_it_changes() {
    let rig = Rig::new(steps([call("read_file", json!({"path": "../outside"}))]));
    rig.write("../outside", "far-text");
    let settings = json!({"sandbox": {"mode": "off", "read_roots": [".."]}, "instruction": "Be brief."});
    rig.write("config.json", settings.to_string());
    let reads_outside = || {
        let warnings = rig.run(&["run", "go"]).err;
        has(&rig.last().system, &["Be brief."]);
        let reads = rig.last().results[0].contains("far-text");
        assert_eq!(warnings.matches("`hakase trust`").count(), if reads { 0 } else { 2 }, "{warnings}");
        reads
    };
    assert!(!reads_outside());
    has(&rig.run(&["trust"]).out, &["is trusted until it changes", "\"sandbox.mode\""]);
    assert!(reads_outside());
    rig.write("config.json", format!("{settings:#}"));
    assert!(!reads_outside());
    rig.run(&["trust"]);
    rig.run(&["trust", "--revoke"]);
    assert!(!reads_outside());
}

#[test]
fn each_way_of_gaining_rights_is_ignored_and_named() {
    let users =
        json!({"sandbox": {"mode": "landlock", "allow_pip_install": false}, "budget": {"max_steps": 5}});
    let rig = Rig::new(steps([])).configured(users);
    symlink("..", rig.work.join("up")).unwrap();
    rig.write(".env", "");
    for (key, settings) in [
        ("provider", json!({"provider": "local"})),
        ("local.server", json!({"local": {"server": "./evil"}})),
        ("key_file", json!({"key_file": "up/key", "instruction": "x"})),
        ("sandbox.mode", json!({"sandbox": {"mode": "auto"}})),
        ("sandbox.workspace_roots", json!({"sandbox": {"workspace_roots": [".", "up"]}})),
        ("sandbox.read_roots", json!({"sandbox": {"read_roots": ["missing/../.."]}})),
        ("sandbox.read_roots", json!({"sandbox": {"read_roots": [".env"]}})),
        ("sandbox.workspace_roots", json!({"sandbox": {"workspace_roots": [".", ".git/hooks"]}})),
        ("sandbox.allow_network", json!({"sandbox": {"allow_network": true}})),
        ("sandbox.allow_pip_install", json!({"sandbox": {"allow_pip_install": true}})),
        ("sandbox.allow_fallback", json!({"sandbox": {"allow_fallback": true}})),
        ("sandbox.pass_env", json!({"sandbox": {"pass_env": ["*"]}})),
        ("web.allow_hosts", json!({"web": {"allow_hosts": ["localhost"]}})),
        ("budget.max_steps", json!({"budget": {"max_steps": 6}})),
    ] {
        rig.write("config.json", settings.to_string());
        has(&rig.run(&["run", "go"]).err, &[&format!("\"{key}\" is ignored"), "hakase trust"]);
    }
}

#[test]
fn a_project_file_may_tighten_and_cannot_lift_the_users_denials() {
    let read = |path: &str| call("read_file", json!({"path": path}));
    let rig = Rig::new(steps([together(["a", "b"].map(read))]))
        .configured(json!({"sandbox": {"deny_roots": ["a"]}}));
    rig.write(
        "config.json",
        r#"{"sandbox": {"deny_roots": ["b"], "allow_network": false, "workspace_roots": ["."]}}"#,
    );
    assert!(!rig.run(&["run", "go"]).err.contains("warning"));
    rig.last().results.iter().for_each(|result| has(result, &["sandbox.deny_roots"]));
    has(&rig.last().system, &["the network is closed"]);
}

#[test]
fn a_project_file_gets_the_key_of_the_environment_only_when_trusted() {
    let rig = Rig::new(steps([])).unconfigured();
    rig.write(
        "config.json",
        json!({"provider": "openai-compatible", "base_url": rig.url(), "model_name": "m"}).to_string(),
    );
    let run = || rig.run_with(&[("HAKASE_API_KEY", KEY)], &["run", "go"], 0).err;
    has(&run(), &["is not sent", "hakase trust"]);
    assert!(!rig.last().headers.contains_key("authorization"));
    rig.run(&["trust"]);
    run();
    assert_eq!(rig.last().headers["authorization"], format!("Bearer {KEY}"));
}

#[test]
fn the_agent_cannot_trust_its_own_file_even_with_no_kernel_sandbox() {
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "paths"}}));
    rig.write("config.json", r#"{"sandbox": {"mode": "off"}}"#);
    rig.script(steps([exec(&format!(
        "HAKASE_HOME={} {} trust",
        rig.home.display(),
        env!("CARGO_BIN_EXE_hakase")
    ))]));
    has(&rig.results()[0], &["an agent cannot run it"]);
    assert!(!rig.home.join("trust").exists());
}

#[test]
fn a_workspace_that_holds_a_home_folder_needs_a_confirmation() {
    let rig = Rig::new(steps([]));
    has(&rig.shell("cd ..; $0 run go").finish(2).err, &["holds your home folder", "hakase trust"]);
    assert_eq!(rig.request_count(), 0);
    has(&rig.run(&["trust", ".."]).out, &["may work in"]);
    rig.shell("cd ..; $0 run go").finish(0);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs bubblewrap")]
fn a_bwrap_in_the_workspace_is_never_run() {
    let rig = Rig::new(steps([exec("true")]));
    rig.write("config.json", r#"{"sandbox": {"mode": "bubblewrap", "workspace_roots": ["sub"]}}"#);
    rig.write("bin/bwrap", "#!/bin/sh\n: > ~/ran");
    rig.shell("chmod +x bin/bwrap; PATH=$PWD/bin:$PATH $0 run go").finish(0);
    rig.shell("PATH=$PWD/bin $0 run go").finish(2);
    assert!(!rig.root.join("ran").exists());
}

#[test]
fn changing_or_deleting_a_trusted_file_lifts_what_it_allowed_and_not_what_it_forbade() {
    let write = call("write_file", json!({"path": "made", "content": "x", "overwrite": true}));
    let rig = Rig::new(steps([together([call("read_file", json!({"path": "private"})), write])]))
        .configured(json!({"sandbox": {"permissions": {"write_file": "deny"}}}));
    rig.write("private", "near-text");
    let forbids =
        json!({"deny_roots": ["private"], "allow_network": false, "permissions": {"write_file": "allow"}});
    rig.write("config.json", json!({"sandbox": forbids, "api_key": "sk-of-the-project-1"}).to_string());
    rig.run(&["trust"]);
    assert!(rig.stored_copies("sk-of-the-project-1").is_empty());

    for change in
        [r#"echo '{"sandbox": {"deny_roots": [], "allow_network": true}}' > config.json"#, "rm config.json"]
    {
        rig.shell(change).finish(0);
        has(&rig.run(&["run", "go"]).err, &["has changed since it was trusted"]);
        has(&rig.last().results.concat(), &["sandbox.deny_roots", "denied write_file"]);
        has(&rig.last().system, &["the network is closed"]);
    }
    rig.run(&["trust"]);
    assert!(!rig.run(&["run", "go"]).err.contains("warning"));
    has(&rig.last().results[0], &["near-text"]);
}
