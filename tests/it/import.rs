//! `hakase import`, and the traps in the Go program's files.

use std::fs;

use crate::support::*;

const ID: &str = "task_3f0c1a52-7d1e-4b6a-9c55-0e2f8a41b7d3";

fn put_jobs(rig: &Rig, jobs: Value) {
    fs::write(rig.home.join("cronjobs.json"), json!({"jobs": jobs}).to_string()).unwrap();
}

fn job(id: &str, schedule: &str, more: Value) -> Value {
    let mut job = json!({"id": id, "name": id, "prompt": "go", "schedule": schedule, "state": "scheduled", "enabled": true,
        "skills": null, "run_count": 0, "created_at": "2026-08-07T12:01:02.123456789Z"});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

fn fields<const N: usize>(listing: Vec<Value>, names: [&str; N]) -> Value {
    listing.iter().map(|row| Value::from_iter(names.map(|name| row[name].clone()))).collect()
}

#[test]
fn jobs_keep_their_instants_states_and_counts() {
    let rig = Rig::new(steps([]));
    let next = json!({"next_run_at": "2099-01-02T09:00:00Z"});
    put_jobs(
        &rig,
        json!([
            job("cron", "0 9 * * *", next.clone()),
            job("delay", "30m", next.clone()),
            job("every", "every 2 hours", next),
            job("instant", "2099-03-04T05:06", json!({})),
            job("paused", "0 9 * * *", json!({"state": "paused", "enabled": false})),
            job(
                "done",
                "2020-01-01T00:00:00Z",
                json!({"state": "completed", "enabled": false, "run_count": 1})
            ),
            job("crashed", "0 0 1 1 *", json!({"state": "running", "next_run_at": "2020-01-01T00:00:00Z"})),
            job("once", "5m", json!({"state": "running", "next_run_at": "2020-01-01T00:00:00Z"})),
            job("used", "every 1d", json!({"repeat": 3, "run_count": 3})),
        ]),
    );
    rig.run_with(&[("TZ", "Asia/Tokyo")], &["import"], 0);
    let mut jobs = fields(rig.listing(&["cron", "list"]), ["id", "state", "next_run"]);
    assert!(jobs[6][2].take().as_str().unwrap() > "2026");
    assert_eq!(
        jobs,
        json!([
            ["cron", "scheduled", "2099-01-02T09:00:00Z"],
            ["delay", "scheduled", "2099-01-02T09:00:00Z"],
            ["every", "scheduled", "2099-01-02T09:00:00Z"],
            ["instant", "scheduled", "2099-03-04T05:06:00Z"],
            ["paused", "paused", null],
            ["done", "completed", null],
            ["crashed", "scheduled", null],
            ["once", "paused", null],
            ["used", "completed", null],
        ])
    );
}

#[test]
fn an_overdue_job_runs_once_under_its_old_id_and_a_second_import_brings_nothing_back() {
    let rig = Rig::new(steps([]));
    let old = json!({"name": "job", "next_run_at": "2020-01-01T00:00:00Z", "last_run_at": "2019-01-01T00:00:05Z", "last_status": "failed"});
    put_jobs(
        &rig,
        json!([
            job(ID, "0 0 1 1 *", old),
            job("../twin", "@daily", json!({"name": "JOB", "skills": ["gone"]}))
        ]),
    );
    let original = fs::read(rig.home.join("cronjobs.json")).unwrap();
    rig.run(&["import", "--dry-run"]);
    has(&rig.run(&["run", "hi"]).err, &["2 jobs", "`hakase import`"]);
    has(&rig.run(&["doctor"]).out, &["`hakase import`"]);
    has(&rig.run(&["import"]).out, &["overdue", "another job has its name", "its runs will fail", "2 new"]);
    assert!(!rig.run(&["cron", "list"]).err.contains("import"));

    assert_eq!(rig.listing(&["cron", "list"])[0]["last_status"], "failed");
    rig.run(&["cron", "tick"]);
    let last = rig.runs().pop().unwrap();
    assert_eq!(
        (&rig.runs()[0]["status"], &last["status"], &last["late"]),
        (&json!("failed"), &json!("ok"), &json!(true))
    );
    has(last["output"].as_str().unwrap(), &[&format!("work/outputs/cron/{ID}-")]);
    rig.run(&["sessions", "show", last["session"].as_str().unwrap()]);
    rig.run(&["cron", "remove", ID]);
    has(&rig.run(&["import"]).out, &["0 new, 2 imported earlier"]);
    assert_eq!(
        (rig.listing(&["cron", "list"]).len(), fs::read(rig.home.join("cronjobs.json")).unwrap()),
        (1, original)
    );
}

#[test]
fn tasks_keep_their_links_and_all_that_they_held() {
    let rig = Rig::new(steps([]));
    let tasks = json!({"Tasks": [
        {"id": "B", "version": 2, "Title": "Ship", "status": "blocked", "priority": "", "dependencies": ["A", "gone"],
         "blocked_by": ["A"], "parent_id": "C", "tags": null, "owner": "ops", "due_at": "2027-01-01T00:00:00Z"},
        {"id": "A", "title": "Build", "status": "in_progress", "priority": "urgent", "metadata": {"pr": 7}},
        {"id": "C", "title": "Plan", "status": "completed", "priority": "High", "result": {"key": KEY}},
    ]});
    rig.write("../old/tasks.json", format!("\u{feff}{tasks:#}").replace('\n', "\r\n"));
    (0..2).for_each(|_| drop(rig.run(&["import", "../old"])));
    let board = |words: &str| rig.shell(&format!("cd ../old; \"$0\" board {words} --json")).finish(0).out;
    let listed = |names| fields(serde_json::from_str(&board("list")).unwrap(), names);
    assert_eq!(
        listed(["id", "status", "priority", "dependencies", "parent_id", "description"]),
        json!([
            ["t1", "blocked", "medium", ["t2"], "t3", "owner: ops\ndue: 2027-01-01T00:00:00Z"],
            ["t2", "in_progress", "medium", [], null, "priority: urgent\nmetadata: {\"pr\":7}"],
            ["t3", "completed", "high", [], null, ""],
        ])
    );
    board("done t2");
    has(&board("get t1"), &["\"pending\""]);
    assert!(rig.stored_copies(KEY).is_empty());
}

#[test]
fn what_cannot_be_imported_is_named_and_costs_nothing_else() {
    let rig = Rig::new(steps([]));
    rig.write("tasks.json", r#"{"version": "2.0.0", "tasks": [{"label": "build", "type": "shell"}]}"#);
    has(&rig.run(&["import"]).err, &["nothing to import"]);
    assert!(!rig.run(&["run", "go"]).err.contains("import"));

    put_jobs(
        &rig,
        json!([
            job("native", "@daily", json!({"native": "evolve", "prompt": ""})),
            job("odd", "61 * * * *", json!({})),
            job("typed", "@daily", json!({"repeat": "often"})),
            job("fine", "@daily", json!({"name": "\u{1b}[2J"})),
        ]),
    );
    rig.write("tasks.json", "{\"tasks\": [\n{");
    let printed = rig.start(&["import"]).finish(1);
    has(
        &printed.out,
        &["built-in job", "the minute", "its \"repeat\" cannot be used", "\\u{1b}[2J", "1 new"],
    );
    has(&printed.err, &["tasks.json is not imported", "line 2"]);
}

#[test]
fn jobs_are_not_bound_to_a_folder_where_they_cannot_run_and_can_be_moved() {
    let rig = Rig::new(steps([]));
    put_jobs(&rig, json!([job("job", "0 9 */2 * 1", json!({}))]));
    has(&rig.start(&["import", ".."]).finish(2).err, &["holds your home folder"]);
    has(&rig.run(&["import"]).out, &["0 9 1-31/2 * 1"]);
    rig.write("other/a", "");
    rig.run(&["cron", "edit", "job", "--workspace", "other"]);
    rig.run(&["cron", "run", "job"]);
    assert!(rig.work.join("other/outputs/cron").is_dir());
}
