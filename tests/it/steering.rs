//! `send`, `stop`, `attach` and `clarify`.

use std::sync::{Arc, Barrier};

use crate::support::*;

fn question() -> Answer {
    call("clarify", json!({"question": "Which colour?", "choices": ["red", "blue"]}))
}

/// A run whose question is open, and the client that is attached to it.
fn asking(settings: Value) -> (Rig, Running, Running) {
    let rig = Rig::new(steps([exec(HELD), question()])).configured(settings);
    let running = rig.start_until_held();
    let attached = rig.start(&["attach", "s", "--will-answer"]);
    wait_for("the history", || attached.printed().err.contains("Running echo"));
    rig.write("release", "");
    wait_for("the question", || attached.printed().err.contains("2. blue"));
    (rig, running, attached)
}

#[test]
fn a_message_arrives_once_whether_or_not_the_session_runs() {
    let (rig, running) = Rig::held();
    rig.run(&["send", "s", "before"]);
    running.kill();
    has(&rig.run(&["send", "s", "after"]).err, &["hakase resume s"]);
    rig.run(&["resume", "s"]);
    assert_eq!(rig.last().said, ["USER INTERJECTION: before", "USER INTERJECTION: after"]);
}

#[test]
fn a_message_that_is_too_late_becomes_the_next_turn() {
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let rig = Rig::new(move |request| {
        if request.step == 0 {
            held.wait();
        }
        say(&format!("answer {}", request.step))
    });
    let running = rig.start(&["run", "go", "--session", "s"]);
    rig.wait_for_requests(1);
    rig.run(&["send", "s", "during the answer"]);
    gate.wait();
    assert_eq!(running.finish(0).out, "answer 1\n");
    rig.run(&["send", "s", "after the end"]);
    assert_eq!((rig.status(), rig.run(&["resume", "s"]).out), (json!("paused"), "answer 2\n".to_owned()));
}

#[test]
fn a_waiting_orchestrator_hears_the_user_at_once() {
    let rig = Rig::new(team(steps([delegate("dig"), say("noted")]), steps([exec(HELD), say("FOUND")])));
    let running = rig.start_until_held();
    rig.run(&["send", "s", "for the digger", "--agent", "general_purpose-1"]);
    rig.run(&["send", "s", "for the boss"]);
    rig.wait_for_requests(3);
    has(&rig.last().results[0], &["still running"]);
    rig.write("release", "");
    running.finish(0);
    let (boss, digger) = (rig.last(), rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap());
    assert_eq!(
        [boss.times_told("for the boss"), boss.times_told("FOUND"), boss.times_told("digger")],
        [1, 1, 0]
    );
    assert_eq!(digger.said, ["USER INTERJECTION: for the digger"]);
}

#[test]
fn stopping_a_sub_agent_ends_its_command_and_tells_the_parent() {
    let rig = Rig::new(team(steps([delegate("dig")]), steps([together([say("FACT-1"), exec(HELD)])])));
    let running = rig.start_until_held();
    wait_for("its output to be stored", || !rig.stored_copies("so-far\n").is_empty());
    has(&rig.start(&["stop", "s", "--agent", "general_purpose"]).finish(2).err, &["general_purpose-1"]);
    rig.run(&["stop", "s", "--agent", "general_purpose-1"]);
    running.finish(0);
    has(&rig.last().results[0], &["cancelled", "FACT-1", "unknown effect", "so-far"]);
    has(&rig.start(&["send", "s", "x", "--agent", "general_purpose-1"]).finish(1).err, &["already finished"]);
}

#[test]
fn a_new_prompt_after_a_stop_drops_the_old_work() {
    let rig = Rig::new(team(steps([delegate("dig")]), steps([exec(HELD)])));
    let running = rig.start_until_held();
    rig.run(&["stop", "s"]);
    running.finish(130);
    rig.run(&["run", "something else", "--session", "s"]);
    has(&rig.last().results[0], &["cancelled"]);
    assert_eq!(rig.request_count(), 3);
}

#[test]
fn attach_shows_the_history_and_follows_through_a_restart_of_the_socket() {
    let (rig, running) = Rig::held();
    let attached = rig.start(&["attach", "s", "--json"]);
    wait_for("the history", || attached.printed().out.contains("tool_started"));
    rig.run(&["restart", "s", "control"]);
    rig.write("release", "");
    let (ours, theirs) = (running.finish(0).out, attached.finish(0).out);
    for kind in ["session_started", "prompt", "tool_started", "tool_finished", "text", "finished"] {
        assert_eq!((events(&ours, kind).len(), events(&theirs, kind).len()), (1, 1), "{kind}");
    }
}

#[test]
fn with_nobody_attached_a_question_does_not_wait() {
    has(&Rig::new(steps([question()])).results()[0], &["best judgement", "assumption"]);
}

#[test]
fn a_question_outlives_a_crash_and_takes_the_next_message_as_its_answer() {
    let (rig, running, _attached) = asking(json!({}));
    rig.run(&["restart", "s", "orchestrator"]);
    wait_for("the restart", || rig.actor("orchestrator")["restarts"] == 1);
    running.kill();
    rig.run(&["send", "s", "2"]);
    rig.run(&["resume", "s"]);
    assert_eq!((rig.last().results[1].as_str(), rig.last().said.len()), ("The user answered: blue", 0));
}

#[test]
fn a_question_that_nobody_answers_expires() {
    let (rig, running, _attached) = asking(json!({"clarify": {"expiry_seconds": 1}}));
    running.finish(0);
    has(&rig.last().results[1], &["best judgement"]);
}

#[test]
fn a_new_prompt_is_no_answer_to_an_old_question() {
    let (rig, running, _attached) = asking(json!({}));
    running.kill();
    rig.run(&["run", "1", "--session", "s"]);
    has(&rig.last().results[1], &["Not answered"]);
    assert_eq!(rig.last().said, ["1"]);
}

#[test]
fn a_question_waits_for_its_audience_to_come_back() {
    let (rig, running, _attached) = asking(json!({}));
    rig.run(&["restart", "s", "control"]);
    wait_for("the restart", || rig.actor("control")["restarts"] == 1);
    running.kill();
    let resumed = rig.start(&["resume", "s"]);
    wait_for("the resume", || resumed.printed().err.contains("resuming"));
    rig.run(&["send", "s", "green"]);
    resumed.finish(0);
    assert_eq!(rig.last().results[1], "The user answered: green");
}

#[test]
fn a_report_that_a_message_overtook_still_reaches_the_parent() {
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let rig = Rig::new(team(steps([delegate("dig")]), move |request| match request.step {
        0 => (held.wait(), say("THE REPORT")).1,
        _ => say("Noted."),
    }));
    let running = rig.start(&["run", "go", "--session", "s"]);
    rig.wait_for_requests(2);
    rig.run(&["send", "s", "be brief", "--agent", "general_purpose-1"]);
    gate.wait();
    running.finish(0);
    has(&rig.last().results[0], &["THE REPORT", "Noted."]);
}
