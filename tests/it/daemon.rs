//! Detached sessions, and what the daemon resumes.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const ALERT: &str = "echo \"$HAKASE_SESSION $HAKASE_STATUS\" >> alerts";

fn until_status(rig: &Rig, status: &str) {
    wait_for(status, || rig.status() == status);
}

#[test]
fn a_detached_session_outlives_its_daemon_and_alerts_once() {
    let rig = Rig::new(steps([exec(HELD)])).configured(json!({"alert_command": ALERT}));
    let _guard = DaemonGuard(&rig);
    assert_eq!(rig.run(&["run", "go", "--session", "s", "--detach", "--model", "other"]).out, "s\n");
    wait_for("the command", || !rig.words("log").is_empty());
    rig.run(&["restart", "s", "scheduler", "--panic"]);
    wait_for("the restart", || rig.actor("scheduler")["restarts"] == 1 && rig.daemon_pid().is_some());
    assert_eq!(rig.request_count(), 1);

    let first = rig.daemon_pid().unwrap();
    kill_process(Pid::from_raw(first as i32).unwrap(), Signal::KILL).unwrap();
    wait_for("the alert", || rig.read("alerts") == "s completed\n");
    assert!(rig.words("log") == ["once"] && rig.last().model == "other" && rig.daemon_pid() != Some(first));
    rig.run(&["daemon", "--stop"]);
    assert_eq!(rig.daemon_pid(), None);
}

#[test]
fn it_resumes_what_a_crash_cut_off_and_not_what_the_user_stopped_or_forked() {
    let (rig, running) = Rig::held();
    running.signal(Signal::INT);
    running.finish(130);
    let crash = |name: &str| {
        let (before, running) = (rig.words("log").len(), rig.start(&["run", "go", "--session", name]));
        wait_for("the command", || rig.words("log").len() > before);
        running.kill();
    };
    let status = |name: &str| {
        rig.listing(&["sessions", "list"]).into_iter().find(|session| session["id"] == name).unwrap()["status"].clone()
    };
    crash("before");
    rig.run(&["sessions", "fork", "before", "copy"]);
    let _daemon = rig.daemon();
    crash("beside");
    wait_for("both to be resumed", || status("before") == "completed" && status("beside") == "completed");
    assert_eq!(
        (status("s"), status("copy"), rig.words("log").len()),
        (json!("interrupted"), json!("interrupted"), 3)
    );
}

#[test]
fn an_outage_is_waited_out_and_an_approval_carries_the_session_on() {
    let settings = json!({"alert_command": ALERT, "retry": {"max_attempts": 1, "base_delay_ms": 1}, "sandbox": {"permissions": {"system_exec": "ask"}}});
    let rig = Rig::new(in_turn([refusal(503, "down"), refusal(503, "down"), exec("echo once >> log")]))
        .configured(settings);
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("two alerts", || rig.read("alerts") == "s paused\ns paused\n");
    has(&rig.run(&["approve", "s"]).err, &["the daemon carries the session on"]);
    wait_for("the end", || rig.read("alerts").ends_with("paused\ns completed\n"));
    assert_eq!((rig.words("log").len(), rig.words("alerts").len()), (1, 6));
}

#[test]
fn a_standing_worker_is_woken_with_a_fresh_budget_until_it_is_stopped() {
    let rig = Rig::new(steps([])).configured(json!({"budget": {"unattended_tokens": 100}}));
    let _daemon = rig.daemon();
    has(&rig.run(&["run", "go", "--session", "s", "--detach"]).err, &["a budget of 100 tokens"]);
    for number in 2..=4 {
        until_status(&rig, "completed");
        rig.run(&["send", "s", "more"]);
        rig.wait_for_requests(number);
    }
    until_status(&rig, "completed");
    wait_for("the stop", || rig.run(&["stop", "s"]).err.contains("wakes it any more"));
    has(&rig.run(&["send", "s", "more"]).err, &["`hakase resume s`"]);
    assert_eq!(rig.request_count(), 4);
    rig.run(&["resume", "s", "--detach", "--budget-tokens", "1k"]);
    rig.wait_for_requests(5);
}

#[test]
fn the_tui_hands_its_session_over_without_cutting_a_command_off() {
    let rig = Rig::new(steps([exec(HELD), Answer::Drip(3)]));
    let (_guard, terminal) = (DaemonGuard(&rig), Terminal::open(&rig));
    terminal.send("go");
    wait_for("the command", || !rig.words("log").is_empty());
    terminal.send("/detach");
    terminal.see("handing over");
    rig.write("release", "");
    has(&terminal.finish(0), &["the daemon has session s"]);
    until_status(&rig, "completed");
    has(&rig.last().results[0], &["the-end"]);
}

#[test]
fn a_daemon_that_meets_a_newer_database_becomes_the_new_binary() {
    let rig = Rig::new(steps([]));
    let daemon = rig.shell("ln \"$0\" installed || cp \"$0\" installed; exec ./installed daemon");
    wait_for("the daemon", || rig.daemon_pid().is_some());
    rig.add_job("every 1s", &[]);
    rig.shell("printf '#!/bin/sh\\necho \"new $*\"' > new; chmod +x new; mv new installed").finish(0);
    rig.database().execute_batch("PRAGMA user_version = 99").unwrap();
    assert_eq!(daemon.finish(0).out, "new daemon\n");
}

#[test]
fn an_agent_cannot_leave_the_sandbox_by_way_of_the_daemon() {
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "off"}}));
    let hakase =
        |words| exec(&format!("HAKASE_HOME={} {} {words}", rig.home.display(), env!("CARGO_BIN_EXE_hakase")));
    rig.script(steps(
        ["cron add 1s x --command id", "run x --detach", "daemon", "service install"].map(hakase),
    ));
    rig.results().iter().for_each(|result| has(result, &["an agent cannot run it"]));
}

#[test]
fn a_stop_between_two_restarts_holds_and_other_variables_are_named() {
    let rig = Rig::new(steps([]));
    let _guard = DaemonGuard(&rig);
    rig.run(&["run", "go", "--detach"]);
    has(
        &rig.run_with(&[("HAKASE_MODEL", "other")], &["run", "go", "--detach"], 0).err,
        &["this shell's HAKASE_MODEL"],
    );
    kill_process(Pid::from_raw(rig.daemon_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    has(&rig.run(&["daemon", "--stop"]).err, &["has stopped"]);
    std::fs::File::open(rig.home.join("run/supervisor.lock")).unwrap().try_lock().unwrap();
}
