//! Provider `local`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Stands in for `llama-server`: notes its arguments, and then does what `then` says.
fn with_fake_server(then: &str) -> Rig {
    let rig = Rig::new(steps([]));
    rig.write(
        "server",
        format!("#!/bin/sh\ncd \"${{0%/*}}\"\necho \"$@\" > arguments; echo $$ >> starts\n{then}\n"),
    );
    fs::set_permissions(rig.work.join("server"), Permissions::from_mode(0o755)).unwrap();
    rig.write("tools.jinja", "");
    let local = json!({"server": rig.work.join("server"), "chat_template": rig.work.join("tools.jinja")});
    rig.configured(json!({"provider": "local", "model_name": "owner/model:Q4", "local": local}))
}

#[test]
fn the_server_is_started_on_loopback_restarted_and_never_left_behind() {
    let rig = with_fake_server("exec sleep 600");
    let running = rig.start(&["run", "go", "--session", "s"]);
    wait_for("the server", || rig.words("starts").len() == 1);
    has(
        &rig.read("arguments"),
        &["-hf owner/model:Q4", "--host 127.0.0.1", "-c 8192", "--chat-template-file"],
    );
    rig.run(&["restart", "s", "local_model", "--panic"]);
    wait_for("its successor", || rig.words("starts").len() == 2);
    running.kill();
    rig.wait_until_no_process_is_left();
}

#[test]
fn the_sessions_of_one_process_share_one_server() {
    let rig = with_fake_server("exec sleep 600");
    let _guard = DaemonGuard(&rig);
    for session in ["s", "t"] {
        rig.run(&["run", "go", "--session", session, "--detach"]);
        let is_shown = |actor: &Value| actor["id"] == "local_model";
        wait_for("the server", || rig.listing(&["tree", session]).iter().any(is_shown));
    }
    wait_for("its start", || !rig.words("starts").is_empty());
    rig.run(&["stop", "s"]);
    assert_eq!(rig.words("starts").len(), 1);
    rig.shell("kill -0 $(cat starts)").finish(0);
}

#[test]
fn a_server_that_cannot_start_fails_the_run_with_its_own_words() {
    let rig = with_fake_server("echo 'error: not a GGUF file' >&2; exit 1");
    has(&rig.start(&["run", "go"]).finish(1).err, &["not a GGUF file"]);
    rig.configure(
        json!({"provider": "local", "model_name": "owner/model", "local": {"server": "no-such-server"}}),
    );
    has(&rig.start(&["run", "go"]).finish(1).err, &["Install llama.cpp"]);
}

#[test]
#[ignore = "builds a release binary, and downloads llama.cpp and a model"]
fn a_real_model_reads_a_file_and_answers_from_it() {
    let rig = Rig::new(steps([]));
    rig.write("notes.txt", "The launch code is tangerine-47.\n");
    let output =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/run-task"))
            .args(["Read the file notes.txt and tell me the launch code.", "--json"])
            .current_dir(&rig.work)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| {
                name != "HAKASE_PROVIDER" && !name.to_string_lossy().ends_with("_API_KEY")
            }))
            .env("HAKASE_HOME", rig.root.join("fresh-home"))
            .stderr(std::process::Stdio::inherit())
            .output()
            .unwrap();
    let out = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !events(&out, "tool_finished").is_empty(), "{out}");
    has(events(&out, "finished")[0]["text"].as_str().unwrap(), &["tangerine-47"]);
}
