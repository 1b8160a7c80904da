//! Background jobs: what ends them, what does not, and that each end is told once.

use std::fs;

use crate::support::*;

fn start(command: &str) -> Answer {
    call("system_exec_start", json!({"command": command}))
}

fn wait(process_id: u32) -> Answer {
    call("system_exec_status", json!({"process_id": process_id, "wait_seconds": 60}))
}

fn times_told(rig: &Rig, text: &str) -> usize {
    rig.last().said.concat().matches(text).count()
}

/// A run that was killed while it waited for the job [`HELD`].
fn orphaned_job() -> Rig {
    let rig = Rig::new(steps([start(&format!("{HELD}; cat key; exit 7")), wait(1)]));
    rig.write("key", KEY);
    let running = rig.start_until_held();
    rig.wait_for_requests(2);
    running.kill();
    rig
}

#[test]
fn a_job_that_ends_while_we_are_dead_is_reported_once_on_resume() {
    let rig = orphaned_job();
    rig.write("release", "");
    rig.wait_until_no_process_is_left();
    assert!(rig.stored_copies(KEY).is_empty() && !rig.stored_copies("the-end").is_empty());

    let printed = rig.run(&["resume", "s", "--json"]).out;
    assert_eq!(events(&printed, "job_ended")[0]["end"], "exit code 7");
    has(&rig.last().said[0], &["job 1", "exit code 7", "so-far\nthe-end\n[secret hidden]"]);
    rig.run(&["run", "more", "--session", "s"]);
    assert_eq!((times_told(&rig, "has ended"), rig.words("log").len()), (1, 1));
}

#[test]
fn a_job_that_outlives_us_is_picked_up_again() {
    let rig = orphaned_job();
    let resumed = rig.start(&["resume", "s"]);
    wait_for("the resume", || rig.status() == "running" && rig.actor("jobs")["step"] == "1 job running");
    rig.write("release", "");
    resumed.finish(0);
    has(&rig.last().results[1], &["the-end", "exit code 7"]);
    assert_eq!((times_told(&rig, "has ended"), rig.words("log").len()), (1, 1));
}

#[test]
fn stopping_or_deleting_its_session_ends_a_job() {
    for command in [&["stop", "s"][..], &["sessions", "delete", "s"]] {
        let rig = orphaned_job();
        rig.run(command);
        rig.wait_until_no_process_is_left();
    }
    let rig = Rig::new(steps([start(HELD), wait(1)]));
    let running = rig.start_until_held();
    rig.run(&["stop", "s"]);
    running.finish(130);
    rig.wait_until_no_process_is_left();
    rig.run(&["resume", "s"]);
    assert_eq!(times_told(&rig, "stopped before it had finished"), 1);
}

#[test]
fn a_job_wakes_an_agent_that_has_answered() {
    let rig = Rig::new(steps([start(HELD), say("waiting")]));
    let running = rig.start_until_held();
    wait_for("the wait", || running.printed().out.contains("waiting for 1 job"));
    rig.write("release", "");
    assert_eq!(events(&running.finish(0).out, "finished")[0]["text"], "DONE");
    has(&rig.last().said.concat(), &["exit code 0", "the-end"]);
}

#[test]
#[ignore = "slow"]
fn a_server_ends_with_the_run_at_no_model_call_and_the_user_is_told() {
    for settings in sandboxes(json!({})) {
        let launcher = "setsid nohup python3 -m http.server 0 --bind 127.0.0.1 & sleep 0.1";
        let rig = Rig::new(steps([start(launcher)])).configured(settings.clone());
        let printed = rig.run(&["run", "go"]).err;
        assert!(
            printed.contains("is a server, and is ended") && rig.request_count() == 2,
            "{settings}: {printed}"
        );
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn an_answer_waits_for_a_job_that_is_at_work_and_for_what_it_has_launched() {
    let rig = Rig::new(steps([start(&format!("({HELD}; echo whole > export) &"))]));
    let running = rig.start(&["run", "go", "--session", "s"]);
    wait_for("the wait", || {
        rig.request_count() == 2 && rig.actor("orchestrator").to_string().contains("waiting for 1 job")
    });
    rig.write("release", "");
    assert!(!running.finish(0).err.contains("caveat"));
    assert_eq!((rig.words("export").len(), times_told(&rig, "Still running")), (1, 0));
}

#[test]
fn a_job_that_outlasts_the_wait_pauses_the_run_and_goes_on() {
    let rig = Rig::new(steps([start(HELD)])).configured(json!({"job_wait_seconds": 0}));
    has(
        &rig.start(&["run", "go", "--session", "s"]).finish(3).err,
        &["job 1", "has not finished, and runs on"],
    );
    assert_eq!(times_told(&rig, "Still running"), 1);
    rig.write("release", "");
    rig.run(&["resume", "s"]);
    assert_eq!(times_told(&rig, "has ended: exit code 0"), 1);
}

#[test]
fn what_a_failed_job_leaves_running_is_ended_and_named() {
    let rig = Rig::new(steps([start("setsid sleep 600 & sleep 0.1; exit 1")]));
    rig.run(&["run", "go"]);
    assert_eq!(times_told(&rig, "ended 1 process that it had left running"), 1);
}

#[test]
fn jobs_are_listed_killed_confined_and_held_to_their_limits() {
    let rig = Rig::new(steps([
        start("sleep 600"),
        call("system_exec_start", json!({"command": "sleep 600", "timeout_seconds": 0.1})),
        start("head -c 30000000 /dev/zero | tr '\\0' x; echo; echo last; up=/usr; touch $up/escaped"),
        together([wait(2), wait(3), wait(9)]),
        call("system_exec_list", json!({})),
        call("system_exec_kill", json!({"process_id": "1"})),
        exec(HELD),
    ]));
    let running = rig.start_until_held();
    let files = ignore::WalkBuilder::new(rig.home.join("run")).standard_filters(false).build().flatten();
    assert!(files.map(|file| fs::metadata(file.path()).unwrap().len()).sum::<u64>() < 9 << 20);
    rig.write("release", "");
    running.finish(0);

    let results = rig.last().results;
    has(&results[3], &["ended at its time limit"]);
    has(&results[4], &["earlier output is left out", "last", "Read-only file system", "exit code 1"]);
    has(&results[5], &["There is no job 9"]);
    has(&results[6], &["job 1 (`sleep 600`): running", "job 3"]);
    has(&results[7], &["job 1 was killed"]);
    assert_eq!((times_told(&rig, "has ended"), times_told(&rig, "job 1")), (2, 0));
}

#[test]
fn a_job_that_holds_a_port_while_it_works_is_waited_for() {
    let job = "python3 -m http.server 0 --bind 127.0.0.1 & for n in 1 2 3 4 5; do sleep 1; echo $n >> out; done; kill $!";
    let rig = Rig::new(steps([start(job)]));
    rig.run(&["run", "go"]);
    assert_eq!(rig.words("out").len(), 5);
}

#[test]
fn the_daemon_goes_on_with_a_session_when_the_job_that_paused_it_ends() {
    let rig = Rig::new(steps([start(HELD)]))
        .configured(json!({"job_wait_seconds": 0, "alert_command": "echo $HAKASE_STATUS >> ../alerts"}));
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("the pause", || !rig.words("../alerts").is_empty());
    rig.write("release", "");
    wait_for("the end", || rig.words("../alerts") == ["paused", "completed"]);
}
