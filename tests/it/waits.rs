//! `wait_for`: the agent sleeps until a command succeeds, with no model call.

use crate::support::*;

const CHECK: &str = "echo check >> checks; cat ready";

fn waiting() -> Rig {
    Rig::new(steps([call("wait_for", json!({"command": CHECK, "every": "1s"}))]))
}

#[track_caller]
fn wait_for_checks(rig: &Rig, count: usize) {
    wait_for("the checks", || rig.words("checks").len() >= count);
}

#[test]
fn a_run_waits_without_a_model_call_and_across_a_kill() {
    let rig = waiting();
    let running = rig.start(&["run", "go", "--session", "s", "--json"]);
    wait_for_checks(&rig, 2);
    has(&running.printed().out, &["wait_for"]);
    running.kill();
    let resumed = rig.start(&["resume", "s"]);
    wait_for_checks(&rig, 3);
    rig.write("ready", "it-is-built");
    resumed.finish(0);
    has(&rig.last().results[0], &["it-is-built", "succeeded after a wait"]);
    assert_eq!(rig.request_count(), 2);
}

#[test]
fn a_detached_session_sleeps_without_actors_and_tells_nobody_until_it_is_done() {
    let (rig, hook) = (waiting(), Hook::start(&[]));
    rig.configure(json!({"notify_targets": [{"webhook": hook.at("/")}]}));
    let daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("sleep", || rig.status() == "paused");
    let entries = || rig.run(&["sessions", "export", "s", "--json"]).out;
    let asleep = entries();
    has(&asleep, &["it sleeps until"]);
    daemon.kill();
    let _daemon = rig.daemon();
    wait_for_checks(&rig, rig.words("checks").len() + 2);
    assert!(entries() == asleep && hook.posts().is_empty());
    rig.write("ready", "it-is-built");
    wait_for("the answer", || !hook.posts().is_empty());
    has(&hook.posts()[0].body, &["DONE"]);
    has(&rig.last().results[0], &["it-is-built"]);
    assert_eq!(rig.request_count(), 2);
}

#[test]
fn a_message_ends_a_wait_and_a_stop_ends_its_checks() {
    let rig = Rig::new(|request| match request.step {
        0 | 1 => call(
            "wait_for",
            json!({"command": format!("echo {} >> checks; false", request.step), "every": "1s"}),
        ),
        _ => say("DONE"),
    });
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("sleep", || rig.status() == "paused");
    rig.run(&["send", "s", "how far?"]);
    wait_for("the second wait", || rig.words("checks").contains(&"1".to_owned()) && rig.status() == "paused");
    has(&rig.last().results[0], &["has not succeeded yet"]);
    assert_eq!(rig.last().times_told("how far?"), 1);
    rig.run(&["stop", "s"]);
    let due: i64 = rig
        .database()
        .query_row("SELECT count(*) FROM wards WHERE due IS NOT NULL", [], |row| row.get(0))
        .unwrap();
    assert_eq!((due, rig.request_count()), (0, 2));
}

#[test]
fn a_wait_that_cannot_end_well_says_why() {
    let wait = |arguments| call("wait_for", arguments);
    let rig = Rig::new(steps([
        wait(json!({"command": "echo not-yet; false", "timeout": "1s"})),
        wait(json!({"command": "no-such-program"})),
        wait(json!({"command": "true", "every": "1ms"})),
        wait(json!({"command": "true", "timeout": "soon"})),
        wait(json!({"command": "sh -c 'touch $PWD/../outside'; echo at-once"})),
    ]));
    let results = rig.results();
    has(&results[0], &["Timed out", "not-yet"]);
    has(&results[1], &["Not waited for"]);
    has(&results[2], &["from 1s to 24h"]);
    has(&results[3], &["Nothing was run: timeout"]);
    has(&results[4], &["at-once"]);
    assert!(!rig.root.join("outside").exists());
}

#[test]
fn the_rules_for_commands_hold_for_a_wait() {
    let rig = waiting();
    rig.configure(json!({"sandbox": {"permissions": {"system_exec": "ask"}}}));
    rig.start(&["run", "go", "--session", "s"]).finish(3);
    rig.configure(json!({"sandbox": {"permissions": {"system_exec": "deny"}}}));
    rig.run(&["run", "go", "--session", "other"]);
    assert!(rig.words("checks").is_empty());
}

#[test]
fn a_job_sleeps_between_ticks_and_delivers_once() {
    let (rig, hook) = (waiting(), Hook::start(&[]));
    rig.add_job("every 1h", &["--webhook", &hook.at("/")]);
    rig.make_job_due();
    rig.run(&["cron", "tick"]);
    assert!(hook.posts().is_empty());
    rig.write("ready", "");
    wait_for("the digest", || {
        rig.run(&["cron", "tick"]);
        !hook.posts().is_empty()
    });
    assert_eq!((rig.statuses(), rig.request_count(), hook.posts().len()), (vec!["ok".to_owned()], 2, 1));
}

#[test]
fn what_follows_a_wait_in_its_reply_runs_only_if_the_wait_has_succeeded() {
    let then_mark = |arguments| together([call("wait_for", arguments), exec("echo ran >> log")]);
    let rig = Rig::new(steps([
        then_mark(json!({"command": "false", "timeout": "1s"})),
        then_mark(json!({"command": "echo check >> checks; false"})),
        then_mark(json!({"command": "true"})),
    ]));
    let running = rig.start(&["run", "go", "--session", "s"]);
    wait_for_checks(&rig, 1);
    rig.run(&["send", "s", "do not do it"]);
    running.finish(0);
    assert_eq!(rig.words("log").len(), 1);
    has(&rig.last().results[3], &["Not run, since the wait"]);
}

#[test]
fn a_session_that_sleeps_is_listed_and_can_be_followed_to_its_end() {
    let rig = waiting();
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("sleep", || rig.run(&["cron", "status"]).out.contains("session s waits"));
    let attached = rig.start(&["attach", "s", "--json"]);
    wait_for("its history", || attached.printed().out.contains("wait_for"));
    rig.write("ready", "");
    has(&attached.finish(0).out, &["DONE"]);
}

#[test]
fn an_item_that_sleeps_makes_room_for_the_next_and_is_stopped_with_its_job() {
    let rig = waiting();
    rig.add_job("every 1h", &["--each", "seq 3"]);
    rig.make_job_due();
    let _daemon = rig.daemon();
    wait_for("three waits", || rig.run(&["cron", "status"]).out.matches("waits for a command").count() == 3);
    assert_eq!(rig.run(&["cron", "remove", "job"]).err.matches("is stopped").count(), 3);
    assert!(rig.listing(&["sessions", "list"]).iter().all(|session| session["status"] == "interrupted"));
}
