//! A cause that passes does not end unattended work.

use std::fs;

use crate::support::*;

fn state(rig: &Rig) -> Value {
    rig.listing(&["cron", "list"])[0]["state"].clone()
}

/// Has a scheduler meet the job's next time.
fn next_time(rig: &Rig) {
    rig.age_job(1);
    rig.database().execute("UPDATE firings SET planned = planned - 3600000, body = json_set(body, '$.planned', planned - 3600000)", []).unwrap();
    assert!(rig.command(&["cron", "tick"]).current_dir(&rig.root).output().unwrap().status.success());
}

#[test]
fn a_spent_daily_budget_is_told_once_and_holds_a_job_only_until_midnight() {
    let rig = Rig::new(steps([]))
        .configured(json!({"daily_budget_tokens": 1, "alert_command": "echo $HAKASE_STATUS >> alerts"}));
    rig.add_job("every 1h", &[]);
    (0..5).for_each(|_| next_time(&rig));
    assert_eq!(
        (state(&rig), rig.words("alerts")),
        (json!("scheduled"), vec!["ok".to_owned(), "paused".to_owned()])
    );

    rig.database().execute("UPDATE spending SET day = '2020-01-01'", []).unwrap();
    next_time(&rig);
    assert_eq!(rig.statuses(), ["ok", "paused", "paused", "paused", "paused", "ok"]);
}

#[test]
fn a_detached_session_at_the_daily_budget_is_due_again_at_midnight() {
    let rig = Rig::new(steps([exec("true")])).configured(json!({"daily_budget_tokens": 1}));
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    let retry = || {
        rig.database()
            .query_row("SELECT body ->> 'retry' FROM wards", [], |row| row.get::<_, Option<i64>>(0))
            .unwrap()
    };
    wait_for("the pause", || retry().is_some());
    wait_for("the time of the next try", || rig.run(&["cron", "status"]).out.contains("00:00"));
}

#[test]
fn a_job_and_a_detached_session_go_on_when_their_workspace_is_back() {
    let rig = Rig::new(steps([]));
    rig.add_job("every 1h", &[]);
    rig.run(&["run", "go", "--session", "s"]);
    let away = rig.root.join("away");
    fs::rename(&rig.work, &away).unwrap();
    (0..4).for_each(|_| next_time(&rig));
    fs::rename(&away, &rig.work).unwrap();
    next_time(&rig);
    assert_eq!((state(&rig), rig.statuses().last().unwrap().as_str()), (json!("scheduled"), "ok"));

    let _daemon = rig.daemon();
    rig.run(&["resume", "s", "--detach"]);
    fs::rename(&rig.work, &away).unwrap();
    assert!(rig.command(&["send", "s", "more"]).current_dir(&rig.root).output().unwrap().status.success());
    let outages =
        || rig.database().prepare("SELECT 1 FROM entries WHERE kind = 'outage'").unwrap().exists([]).unwrap();
    wait_for("the pause", outages);
    fs::rename(&away, &rig.work).unwrap();
    wait_for("the answer", || rig.last().times_told("more") == 1);
}

#[test]
fn a_run_that_hangs_is_reported_once_and_has_a_time_limit() {
    let rig = Rig::new(steps([exec(HELD)])).configured(json!({"alert_command": "cat >> alerts"}));
    rig.add_job("every 1h", &[]);
    let mut hung = rig.start(&["cron", "run", "job"]);
    wait_for("the command", || !rig.words("log").is_empty());
    (0..3).for_each(|_| next_time(&rig));
    assert_eq!(rig.read("alerts").matches("is held up").count(), 1);
    has(&rig.run(&["cron", "status"]).out, &["has not ended", "hakase stop cron-"]);
    let limit = "SELECT body ->> '$.opened.limits.timeout_ms' FROM entries WHERE kind = 'opened'";
    assert_eq!(rig.database().query_row(limit, [], |row| row.get::<_, i64>(0)).unwrap(), 6 * 3_600_000);
    rig.write("release", "");
    wait_for("the end", || hung.exit_code() == Some(0));
}

#[test]
fn the_daemon_leaves_alone_what_was_cut_off_long_ago_and_names_it() {
    for script in [vec![exec(HELD)], vec![call("remind", json!({"text": "later", "in": "20d"})), exec(HELD)]]
    {
        let calls = script.len();
        let rig = Rig::new(move |request| script.get(request.step).cloned().unwrap_or_else(|| say("DONE")));
        rig.start_until_held().kill();
        rig.database().execute("UPDATE sessions SET updated = updated - 7200000", []).unwrap();
        let daemon = rig.daemon();
        wait_for("the daemon's word", || {
            daemon.printed().err.contains("s is interrupted")
                || daemon.printed().err.contains("hakase resume s")
        });
        assert_eq!((rig.request_count(), rig.status()), (calls, json!("interrupted")));
    }
}

#[test]
fn the_daemon_follows_a_journal_that_was_replaced() {
    let rig = Rig::new(steps([]));
    let _daemon = rig.daemon();
    rig.sh(&format!("rm {}/journal.db*", rig.home.display()));
    rig.add_job("1s", &[]);
    wait_for("the new job", || rig.statuses() == ["ok"]);
}

#[test]
fn the_daemon_resumes_a_session_that_a_failure_of_the_journal_has_paused() {
    let rig = Rig::new(steps([exec("echo once >> log")]));
    let _daemon = rig.daemon();
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON entries WHEN new.kind = 'intent' BEGIN SELECT raise(FAIL, 'no'); END";
    rig.database().execute_batch(fault).unwrap();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("the pause", || rig.status() == "paused");
    rig.database().execute_batch("DROP TRIGGER fault").unwrap();
    wait_for("the end", || rig.status() == "completed");
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn a_job_runs_again_once_the_settings_are_mended() {
    let rig = Rig::new(steps([]));
    rig.add_job("every 1h", &[]);
    rig.configure(json!({"provider": "nobody"}));
    (0..4).for_each(|_| next_time(&rig));
    rig.configure(json!({}));
    next_time(&rig);
    assert_eq!(rig.statuses(), ["failed", "failed", "failed", "failed", "ok"]);
}

#[test]
fn a_one_time_job_whose_source_is_down_gets_another_try() {
    let rig = Rig::browsing(json!({}));
    rig.script(steps([fetch(&rig.at("/down")), say("[FAILED] It is down.")]));
    rig.add_job("1s", &[]);
    let _daemon = rig.daemon();
    wait_for("the run", || rig.statuses() == ["failed"]);
    assert_eq!(state(&rig), "scheduled");
}
