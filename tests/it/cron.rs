//! Scheduled jobs and their digests.

use crate::support::*;

fn digest(rig: &Rig) -> String {
    std::fs::read_to_string(rig.runs().last().unwrap()["output"].as_str().unwrap()).unwrap()
}

#[test]
fn a_job_keeps_its_zone_and_is_checked_when_it_is_added() {
    let rig = Rig::new(steps([]));
    let add =
        ["cron", "add", "0 21 * * 2", "go", "--name", "Job", "--model", "other", "--budget-tokens", "9k"];
    let said = rig.run_with(&[("TZ", "Australia/Brisbane")], &add, 0).out;
    assert_eq!(said.matches(" 21:00 AEST").count(), 3);
    has(&said, &["no scheduler is running"]);
    has(
        &rig.run_with(&[("TZ", "Europe/Berlin")], &["cron", "list"], 0).out,
        &["Australia/Brisbane", "21:00 AEST"],
    );
    for (args, problem) in [
        (&["@daily", "go", "--name", "JOB"][..], "exists"),
        (&["61 * * * *", "go"], "the minute"),
        (&["@daily", "go", "--tz", "Europe/Berlim"], "Europe/Berlin"),
        (&["@daily", "go", "--skill", "digets"], "did you mean \"digest\""),
        (&["@daily", "go", "--email", "me@example.com"], "smtp"),
        (&["@daily", "go", "--webhook", "example.com"], "https://"),
        (&["@daily", "go", "--budget-usd", "1"], "price"),
    ] {
        has(&rig.start(&[&["cron", "add"], args].concat()).finish(2).err, &[problem]);
    }
    rig.run(&["cron", "edit", "job", "--tz", "UTC", "--skill", "digest"]);
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.last().model, "other");
    has(&rig.last().body.to_string(), &["The reader has two minutes"]);
    let job = &rig.listing(&["cron", "list"])[..];
    assert!(
        job.len() == 1
            && job[0]["next_run"].as_str().unwrap().ends_with("T21:00:00Z")
            && job[0]["limits"]["tokens"] == 9000
    );
    has(&rig.run(&["cron", "pause", "job"]).out, &["paused"]);
    has(&rig.run(&["cron", "resume", "job"]).out, &["next runs"]);
    rig.run(&["cron", "remove", "job"]);
    rig.start(&["cron", "history", "job"]).finish(2);
}

#[test]
fn after_downtime_one_run_is_late_and_the_rest_are_missed_however_many_race() {
    let rig = Rig::new(steps([exec("echo once >> log")]));
    rig.add_job("every 1d", &[]);
    rig.age_job(3 * 24 + 1);
    has(&rig.run(&["cron", "status"]).out, &["no scheduler is running", "overdue"]);
    assert!(rig.runs().is_empty());
    let racers: Vec<Running> = (0..4).map(|_| rig.start(&["cron", "tick"])).collect();
    racers.into_iter().for_each(|racer| drop(racer.finish(0)));
    assert_eq!(
        (rig.statuses(), rig.words("log")),
        (vec!["missed".to_owned(), "missed".into(), "ok".into()], vec!["once".to_owned()])
    );
    assert_eq!(rig.runs()[2]["late"], true);
    has(&digest(&rig), &["this run is late", "- **Status:** ok", "\nDONE\n"]);
}

#[test]
fn an_overlap_is_skipped_and_a_run_that_a_crash_cut_off_is_resumed() {
    let rig = Rig::new(steps([exec(HELD)]));
    rig.add_job("every 1h", &[]);
    let running = rig.start(&["cron", "run", "job"]);
    wait_for("the command", || !rig.words("log").is_empty());
    has(&rig.start(&["cron", "run", "job"]).finish(1).err, &["had not ended"]);
    assert_eq!(rig.statuses(), ["running", "skipped"]);
    running.kill();
    assert_eq!(rig.statuses(), ["paused", "skipped"]);
    rig.run(&["cron", "tick"]);
    assert_eq!((rig.statuses(), rig.words("log").len()), (vec!["ok".to_owned(), "skipped".into()], 1));
}

#[test]
fn a_job_is_told_what_it_has_reported_and_its_marks_are_kept() {
    let rig = Rig::browsing(json!({}));
    let [a, b] = ["/a", "/b"].map(|path| rig.page(path, "text/plain", "news"));
    let answer = say(&format!("FIRST {a} and {b}"));
    rig.script(steps([fetch(&a), answer.clone(), answer]));
    rig.add_job("@daily", &[]);
    has(&rig.run(&["cron", "run", "job"]).out, &[&format!("unread: {b}")]);
    has(&digest(&rig), &[&format!("- unread: {b}")]);
    has(&rig.last().body.to_string(), &["no earlier digest"]);

    rig.script(steps([say("[SILENT]")]));
    (0..2).for_each(|_| assert_eq!(rig.run(&["cron", "run", "job"]).out, ""));
    has(&rig.last().body.to_string(), &["<last_digest>\\nFIRST", "already reported", &format!("\\n{a}")]);
    assert_eq!(rig.statuses(), ["ok", "silent", "silent"]);
}

#[test]
fn no_kind_of_failure_reads_ok_and_a_streak_alerts_once_and_pauses_the_job() {
    let settings = json!({"alert_command": "echo \"$HAKASE_STATUS $HAKASE_JOB\" >> alerts; cat > text", "toolsets": ["exec", "web"],
        "sandbox": {"permissions": {"system_exec": "deny"}}, "web": {"allow_hosts": ["127.0.0.1"]}, "budget": {"unattended_tokens": 300}});
    let rig = Rig::new(steps([])).configured(settings);
    rig.add_job("@daily", &[]);
    let fails = |code, reason: &str| {
        rig.start(&["cron", "run", "job"]).finish(code);
        has(rig.runs().last().unwrap()["reason"].as_str().unwrap(), &[reason]);
        has(&digest(&rig), &[if code == 1 { "Status:** failed" } else { "Status:** paused" }]);
    };
    rig.script(steps([exec("backup"), say("All done.")]));
    fails(1, "system_exec was refused");
    rig.script(steps([fetch(&rig.at("/gone")), say("[SILENT]")]));
    fails(1, "no source could be read");
    assert_eq!(rig.listing(&["cron", "list"])[0]["state"], "scheduled");
    rig.script(|_| refusal(503, "down"));
    fails(3, "down");
    rig.script(|request| exec(&format!("echo {}", request.step)));
    fails(3, "budget");
    assert_eq!(
        rig.listing(&["cron", "list"])[0]["state"],
        "scheduled",
        "a source and an outage do not count"
    );
    fails(3, "budget");
    assert_eq!(
        (rig.read("alerts").as_str(), &rig.listing(&["cron", "list"])[0]["state"]),
        ("failed job\nfailed job\npaused job\n", &json!("paused"))
    );
    has(&rig.read("text"), &["could not finish", "It stays scheduled"]);
    has(&rig.run(&["doctor"]).out, &["paused after 3 failures"]);

    rig.script(steps([]));
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.listing(&["cron", "list"])[0]["state"], "scheduled");
    rig.configure(
        json!({"alert_command": "echo again >> alerts", "provider": "gemini", "base_url": "", "api_key": ""}),
    );
    fails(1, "key");
    assert_eq!(rig.words("alerts").last().unwrap(), "again");
}

#[test]
fn the_tool_schedules_a_job_that_cannot_schedule_another() {
    let create = || {
        call("cronjob", json!({"action": "create", "name": "job", "prompt": "again", "schedule": "in 1s"}))
    };
    let rig = Rig::new(steps([create(), create(), call("cronjob", json!({"action": "list"}))]));
    let expected = ["It runs once, on", "exists", "job: in 1s"];
    rig.results().iter().zip(expected).for_each(|(result, words)| has(result, &[words]));
    has(&rig.last().results[0], &["no scheduler is running"]);
    let _daemon = rig.daemon();
    wait_for("the run", || rig.statuses() == ["ok"]);
    has(&rig.last().results[0], &["There is no tool \"cronjob\""]);
    let jobs = rig.listing(&["cron", "list"]);
    assert!(jobs.len() == 1 && jobs[0]["state"] == "completed");
}

#[test]
fn the_tui_runs_the_scheduler_and_sees_a_job_from_another_process() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    wait_for("the scheduler", || rig.daemon_pid().is_some());
    has(&rig.add_job("1s", &[]), &["Only a TUI"]);
    terminal.see("job \"job\": ok");
    terminal.send("/cron");
    terminal.see("last run: ok");
    assert_eq!(rig.actor("scheduler")["parent"], "root");
}

#[test]
fn an_admitted_failure_or_a_missing_program_is_a_failure_and_a_report_is_not_silent() {
    let rig = Rig::new(steps([say("**[FAILED]** The disk is gone.")]));
    rig.add_job("@daily", &[]);
    has(&rig.start(&["cron", "run", "job"]).finish(1).err, &["could not do the job: The disk is gone."]);
    rig.script(steps([exec("no-such-backup"), say("[SILENT]")]));
    has(&rig.start(&["cron", "run", "job"]).finish(1).err, &["could not start its program"]);
    rig.script(|_| refusal(401, "bad key"));
    has(&rig.start(&["cron", "run", "job"]).finish(1).err, &["have paused the job"]);
    rig.script(steps([
        exec("grep -s error log"),
        say("The disk is at 97% and the backup has failed twice. Nothing else is new: [SILENT]"),
    ]));
    has(&rig.run(&["cron", "run", "job"]).out, &["97%"]);
}

#[test]
fn nothing_of_a_paused_or_removed_job_runs_again() {
    let rig = Rig::new(|_| refusal(503, "down"))
        .configured(json!({"retry": {"max_attempts": 1, "base_delay_ms": 0}}));
    for (name, verb) in [("a", "pause"), ("b", "remove")] {
        rig.run(&["cron", "add", "@yearly", name, "--name", name]);
        rig.start(&["cron", "run", name]).finish(3);
        rig.run(&["cron", verb, name]);
    }
    rig.script(steps([exec(HELD)]));
    let _daemon = rig.daemon();
    rig.add_job("in 1s", &[]);
    wait_for("the command", || !rig.words("log").is_empty());
    has(&rig.run(&["cron", "remove", "job"]).err, &["is stopped"]);
    wait_for("the stop", || rig.status() == "interrupted");
    assert_eq!(rig.request_count(), 3);
}

#[test]
fn a_run_that_is_finished_by_hand_is_still_delivered_and_each_approval_alerts() {
    let settings =
        json!({"alert_command": "echo >> alerts", "sandbox": {"permissions": {"system_exec": "ask"}}});
    let rig = Rig::new(steps([exec("true")])).configured(settings);
    rig.add_job("@daily", &["--command", "cat >> got"]);
    (0..2).for_each(|_| drop(rig.start(&["cron", "run", "job"]).finish(3)));
    assert_eq!(rig.read("alerts"), "\n\n");
    has(rig.runs()[0]["reason"].as_str().unwrap(), &["a later run has taken its place"]);
    let session = rig.runs()[1]["session"].as_str().unwrap().to_owned();
    ["approve", "resume"].iter().for_each(|verb| drop(rig.run(&[verb, &session])));
    rig.script(steps([say("[SILENT]")]));
    rig.run(&["cron", "run", "job"]);
    rig.run(&["cron", "tick"]);
    assert_eq!(
        (rig.statuses().join(" "), rig.read("got")),
        ("paused ok silent".to_owned(), "DONE\n".to_owned())
    );
}
