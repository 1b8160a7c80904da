//! `hakase prune` and `retention_days`.

use crate::support::*;

fn age_sessions(rig: &Rig, days: i64) {
    let shift = days * 86_400_000;
    let statements =
        format!("UPDATE sessions SET updated = updated - {shift}; UPDATE entries SET at = at - {shift}");
    rig.database().execute_batch(&statements).unwrap();
}

fn sessions(rig: &Rig) -> Vec<String> {
    let mut ids = Vec::from_iter(
        rig.listing(&["sessions", "list"]).iter().map(|row| row["id"].as_str().unwrap().to_owned()),
    );
    ids.sort();
    ids
}

#[test]
fn it_removes_what_is_old_and_finished_and_nothing_that_is_still_wanted() {
    let rig = Rig::new(steps([exec("seq 100000")]));
    rig.run(&["run", "long-forgotten", "--session", "old"]);
    rig.start(&["run", "go", "--session", "paused", "--max-steps", "1"]).finish(3);
    rig.script(steps([call("remind", json!({"text": "tea", "in": "300d"}))]));
    rig.run(&["run", "go", "--session", "sleeping"]);
    rig.script(steps([exec(HELD)]));
    let _running = rig.start_until_held();
    age_sessions(&rig, 40);
    rig.script(steps([]));
    rig.run(&["run", "go", "--session", "new"]);
    rig.run(&["sessions", "search", "forgotten"]);

    has(&rig.start(&["prune"]).finish(2).err, &["--older-than"]);
    ["30", "6m", "-1d"].iter().for_each(|age| drop(rig.start(&["prune", "--older-than", age]).finish(2)));
    has(
        &rig.run(&["prune", "--older-than", "30d", "--dry-run"]).out,
        &["long-forgotten", "would remove 1 session"],
    );
    assert_eq!(sessions(&rig).len(), 5);
    rig.run(&["prune", "--older-than", "30d"]);
    assert_eq!(sessions(&rig), ["new", "paused", "s", "sleeping"]);
    assert!(rig.stored_copies("long-forgotten").is_empty() && !rig.stored_copies("\n55555\n").is_empty());
    rig.run(&["prune", "--older-than", "30d", "--unfinished"]);
    assert_eq!(sessions(&rig), ["new", "s", "sleeping"]);
    assert!(rig.stored_copies("\n55555\n").is_empty());
}

#[test]
fn a_job_keeps_its_last_run_and_its_digests() {
    let rig = Rig::new(steps([]));
    rig.add_job("@daily", &["--command", "true"]);
    (0..3).for_each(|_| drop(rig.run(&["cron", "run", "job"])));
    let removed: Value =
        serde_json::from_str(&rig.run(&["prune", "--older-than", "0s", "--json"]).out).unwrap();
    assert_eq!((&removed["runs"], rig.statuses().len(), sessions(&rig).len()), (&json!(2), 1, 0));
    assert_eq!(removed["deliveries"], 3);
    assert_eq!(rig.work.join("outputs/cron").read_dir().unwrap().count(), 3);
    rig.run(&["cron", "run", "job"]);
    has(&rig.last().body.to_string(), &["<last_digest>"]);
}

#[test]
fn the_setting_counts_only_in_home_and_is_acted_on_after_a_run_and_by_the_daemon() {
    let rig = Rig::new(steps([]));
    rig.run(&["run", "go", "--session", "first"]);
    age_sessions(&rig, 40);
    rig.write("config.json", r#"{"model_name": "m", "retention_days": 1}"#);
    has(&rig.run(&["run", "go", "--session", "second"]).err, &["counts only in"]);
    rig.configure(json!({"retention_days": 30}));
    has(&rig.run(&["run", "go", "--session", "third"]).err, &["removed 1 session"]);
    assert_eq!(sessions(&rig), ["second", "third"]);
    age_sessions(&rig, 20);
    rig.configure(json!({"retention_days": 10}));
    let _daemon = rig.daemon();
    wait_for("the daemon to prune", || sessions(&rig).is_empty());
}

#[test]
fn a_run_that_was_replaced_stays_given_up_when_its_record_goes() {
    let rig = Rig::new(in_turn([refusal(503, "down")]))
        .configured(json!({"retry": {"max_attempts": 1, "base_delay_ms": 0}}));
    rig.add_job("@yearly", &[]);
    [3, 0].into_iter().for_each(|code| drop(rig.start(&["cron", "run", "job"]).finish(code)));
    rig.database().execute("UPDATE firings SET planned = planned - 86400000", []).unwrap();
    has(&rig.run(&["prune", "--older-than", "1h"]).out, &["0 sessions, 1 job run"]);
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--detach"]);
    wait_for("the end", || rig.status() == "completed");
    assert_eq!(rig.request_count(), 3);
}
