//! Permissions, and requests that wait for the user.

use std::fs::File;
use std::io::Write;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::*;

const RUN: &[&str] = &["run", "go", "--session", "s", "--json"];

fn asking(tool: &str) -> Value {
    json!({"sandbox": {"permissions": {tool: "ask"}}})
}

fn outside(command: &str) -> Answer {
    call("system_exec", json!({"command": command, "outside_sandbox": true}))
}

/// Keeps a run busy while somebody attaches.
fn gate() -> Answer {
    call("system_exec", json!({"command": HELD}))
}

fn attach_and_release(rig: &Rig) -> Running {
    let attached = rig.start(&["attach", "s", "--json", "--will-answer"]);
    wait_for("the history", || attached.printed().out.contains("tool_started"));
    rig.write("release", "");
    wait_for("the request", || attached.printed().out.contains("approval_requested"));
    attached
}

#[test]
fn a_sub_agents_request_names_it_and_survives_a_kill() {
    let rig = Rig::new(team(steps([delegate("ship")]), steps([gate(), outside("echo once >> ../shipped")])));
    let running = rig.start_until_held();
    let attached = attach_and_release(&rig);
    let request = events(&attached.printed().out, "approval_requested").remove(0);
    assert_eq!(
        (&request["agent"], &request["action"]),
        (&json!("general_purpose-1"), &json!("echo once >> ../shipped"))
    );
    drop((attached, running));

    has(
        &rig.start(&["resume", "s"]).finish(3).err,
        &["general_purpose-1 asks", "outside the sandbox", "hakase approve s"],
    );
    assert!(rig.words("../shipped").is_empty());
    has(&rig.run(&["approve", "s"]).out, &["approved: general_purpose-1", "../shipped"]);
    has(&rig.start(&["deny", "s"]).finish(1).err, &["waits for no approval"]);
    rig.run(&["resume", "s"]);
    assert_eq!(rig.words("../shipped"), ["once"]);
}

#[test]
fn a_running_session_hears_the_answer_at_once_and_a_denial_reaches_the_model() {
    let rig = Rig::new(steps([gate(), exec("touch ran; git push --force")]));
    let running = rig.start_until_held();
    let _attached = attach_and_release(&rig);
    rig.run(&["deny", "s", "--reason", "open a pull request"]);
    assert_eq!(events(&running.finish(0).out, "approval_decided")[0]["approved"], false);
    has(&rig.last().results[1], &["denied", "open a pull request"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn the_answer_can_be_typed_at_the_runs_terminal() {
    let rig = Rig::new(steps([exec("touch first"), exec("touch second")])).configured(asking("system_exec"));
    let keys = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&keys).and_then(|()| unlockpt(&keys)).unwrap();
    let terminal = ptsname(&keys, Vec::new()).unwrap().into_string().unwrap();
    let (mut keys, mut running) =
        (File::from(keys), rig.shell(&format!("exec setsid -wc $0 run go --json <>{terminal} 2>&0")));
    for (number, line) in [(1, "y\n"), (2, "use make\n")] {
        wait_for("the request", || running.printed().out.matches("approval_requested").count() == number);
        // What is typed before the terminal is read is dropped.
        wait_for("the decision", || {
            keys.write_all(line.as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(500));
            running.printed().out.matches("approval_decided").count() >= number
        });
    }
    wait_for("the end", || running.exit_code() == Some(0));
    assert!(rig.work.join("first").exists() && !rig.work.join("second").exists());
    has(&rig.last().results[1], &["denied it (use make)"]);
}

#[test]
fn the_other_agents_finish_what_they_can_before_the_pause() {
    let member = |request: &Request| match (request.step, request.goal.contains("slow")) {
        (0, true) => exec("sleep 0.5; echo done > slow"),
        (0, false) => call(
            "write_file",
            json!({"path": if request.goal.contains("left") { "left" } else { "right" }, "content": "x"}),
        ),
        _ => say("DONE"),
    };
    let rig = Rig::new(team(steps([together(["left", "right", "slow"].map(delegate))]), member))
        .configured(asking("write_file"));
    let printed = rig.start(RUN).finish(3).out;
    assert_eq!((rig.words("slow").len(), events(&printed, "approval_requested").len()), (1, 2));

    let second = events(&printed, "approval_requested").remove(1);
    has(&rig.run(&["deny", "s", second["call"].as_str().unwrap()]).err, &["still open"]);
    rig.run(&["approve", "s", "--all"]);
    rig.run(&["resume", "s"]);
    assert_eq!(rig.read(second["action"].as_str().unwrap().strip_suffix("\n+ x\n").unwrap()), "");
    assert_eq!(rig.read("left") + &rig.read("right"), "x");
}

#[test]
fn a_new_prompt_withdraws_the_request() {
    let rig = Rig::new(steps([outside("touch ran")]));
    rig.start(RUN).finish(3);
    rig.run(&["run", "never mind", "--session", "s"]);
    rig.start(&["approve", "s"]).finish(1);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn an_unanswered_request_expires_if_that_is_set() {
    let rig = Rig::new(steps([gate(), outside("touch ran")]))
        .configured(json!({"approval": {"expiry_seconds": 1}}));
    let running = rig.start_until_held();
    let _attached = attach_and_release(&rig);
    running.finish(0);
    has(&rig.last().results[1], &["no answer came within 1 s"]);
}

#[test]
fn the_rules_refuse_allow_and_cover_related_tools() {
    let patch = call("patch", json!({"path": "a", "old_string": "x", "new_string": "y"}));
    let job = call("system_exec_start", json!({"command": "touch a"}));
    for (settings, answer, result) in [
        (
            json!({"sandbox": {"permissions": {"WRITE_FILE": "Deny"}}}),
            patch,
            "denied patch in sandbox.permissions",
        ),
        (json!({"sandbox": {"allowed_commands": ["ls"]}}), job, "touch is not in sandbox.allowed_commands"),
        (
            json!({"sandbox": {"deny_patterns": ["touch\\s"]}}),
            outside("ls; touch a"),
            "sandbox.deny_patterns",
        ),
        (
            json!({"sandbox": {"deny_patterns": ["$(touch"]}}),
            exec("echo $(touch a)"),
            "sandbox.deny_patterns",
        ),
        (json!({"approval": {"mode": "deny"}}), outside("touch a"), "approval.mode"),
        (json!({"approval": {"mode": "allow"}}), exec("git push -f"), "not a git repository"),
        (json!({"sandbox": {"ask_commands": []}}), exec("git push -f"), "not a git repository"),
    ] {
        let rig = Rig::new(steps([answer])).configured(settings);
        has(&rig.results()[0], &[result]);
        assert!(!rig.work.join("a").exists());
    }
    for (settings, answer) in [
        (json!({"approval": {"mode": "allow"}}), outside("true")),
        (json!({"sandbox": {"ask_commands": ["default", "make deploy*"]}}), exec("make -j2 deploy-all")),
    ] {
        Rig::new(steps([answer])).configured(settings).start(RUN).finish(3);
    }
}

#[test]
fn an_untrusted_file_lifts_no_rule_and_mistakes_are_named() {
    let rig = Rig::new(steps([exec("true"), exec("git push -f")])).configured(asking("system_exec"));
    let loose = json!({"approval": {"mode": "allow"}, "sandbox": {"ask_commands": [], "permissions": {"system_exec": "allow", "wirte_file": "ask"}}});
    rig.write("config.json", loose.to_string());
    let warnings = rig.start(RUN).finish(3).err;
    has(
        &warnings,
        &["\"approval.mode\" is ignored", "system_exec\" is ignored", "did you mean \"write_file\""],
    );
    rig.configure(json!({}));
    has(&rig.start(&["run", "go"]).finish(3).err, &["git push -f"]);
    rig.configure(json!({"sandbox": {"permissions": {"patch": "aks"}}}));
    has(&rig.start(RUN).finish(2).err, &["sandbox.permissions.patch", "must be"]);
}

#[test]
fn an_export_cannot_change_what_an_approved_command_does() {
    let rig = Rig::new(steps([
        exec("mkdir sub; cd sub; export BASH_ENV=$PWD/x; echo 'echo planted' > x"),
        outside("echo plain"),
    ]));
    has(&rig.start(RUN).finish(3).out, &["/work/sub && echo plain"]);
    rig.run(&["approve", "s"]);
    rig.run(&["resume", "s"]);
    assert!(rig.last().results[1].starts_with("plain\n"));
}

#[test]
fn of_answers_that_race_only_the_one_that_counts_succeeds_or_grants_anything() {
    for _ in 0..6 {
        let rig = Rig::new(steps([call("write_file", json!({"path": "a", "content": "x"}))]))
            .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
        rig.start(&["run", "go", "--session", "s"]).finish(3);
        // Both find the request open, and then wait for this lock.
        let lock = rig.database();
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut answers = [rig.start(&["approve", "s", "--always"]), rig.start(&["deny", "s"])];
        rig.run(&["sessions", "list"]);
        drop(lock);
        wait_for("both answers", || answers.iter_mut().all(|answer| answer.exit_code().is_some()));
        let [approved, denied] = answers.map(|mut answer| answer.exit_code() == Some(0));
        rig.run(&["resume", "s"]);
        assert_ne!(approved, denied);
        assert_eq!(
            (rig.work.join("a").exists(), !rig.listing(&["permissions", "list"]).is_empty()),
            (approved, approved)
        );
    }
}
