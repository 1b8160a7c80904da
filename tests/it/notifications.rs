//! What is meant for the user reaches them.

use crate::support::*;

/// A rig whose default target is a webhook.
fn reachable(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> (Rig, Hook) {
    let hook = Hook::start(&[]);
    let settings =
        json!({"notify_targets": [{"webhook": hook.at("/private-path")}], "alert_command": "touch alerted"});
    (Rig::new(script).configured(settings), hook)
}

fn times_sent(hook: &Hook, text: &str) -> usize {
    hook.posts().iter().filter(|post| post.body.contains(text)).count()
}

fn remind(arguments: Value) -> Answer {
    call("remind", arguments)
}

fn notify(text: &str) -> Answer {
    call("notify_user", json!({"text": text}))
}

#[test]
fn an_agent_sends_a_message_to_each_target_with_no_scheduler_and_learns_how_that_went() {
    let hook = Hook::start(&[404]);
    let targets = json!([{"webhook": hook.at("/private-path")}, {"command": "cat > got"}]);
    let rig = Rig::new(steps([notify("Half way")])).configured(json!({"notify_targets": targets}));
    has(&rig.results()[0], &["Not sent to webhook", "404", "Sent to command"]);
    assert_eq!(rig.read("got"), "Half way\n");
    has(&rig.run(&["cron", "status"]).out, &["Half way", "404"]);
    assert!(rig.stored_copies("private-path").is_empty());
}

#[test]
fn a_kill_during_a_message_sends_it_once_to_a_target_that_has_it() {
    let hook = Hook::start(&[]);
    let targets = json!([{"webhook": hook.at("/")}, {"command": HELD}]);
    let rig = Rig::new(steps([notify("Half way")])).configured(json!({"notify_targets": targets}));
    rig.start_until_held().kill();
    rig.write("release", "");
    rig.run(&["resume", "s"]);
    assert_eq!((times_sent(&hook, "Half way"), rig.last().results[0].matches("Sent to").count()), (1, 2));
}

#[test]
fn with_nowhere_to_send_the_user_is_told_at_once() {
    let job = call("cronjob", json!({"action": "create", "schedule": "@daily", "prompt": "watch"}));
    let rig = Rig::new(steps([remind(json!({"say": "tea", "in": "1h"})), job, notify("now")]));
    has(
        &rig.run(&["run", "go"]).err,
        &["a reminder is set up, but there is nowhere", "a job is set up, but there is nowhere"],
    );
    rig.last().results.iter().for_each(|result| has(result, &["notify_targets"]));
    has(&rig.run(&["cron", "add", "@daily", "go"]).err, &["nowhere to send"]);
}

#[test]
fn a_workspaces_targets_need_trust_and_a_mistake_in_them_is_named() {
    let rig = Rig::new(steps([notify("hello")]));
    rig.write("config.json", json!({"notify_targets": [{"command": "touch got"}]}).to_string());
    has(&rig.run(&["run", "go"]).err, &["\"notify_targets\" is ignored"]);
    assert!(!rig.work.join("got").exists());
    rig.run(&["trust"]);
    rig.run(&["run", "go"]);
    assert!(rig.work.join("got").exists());

    let rig = Rig::new(steps([]));
    for (targets, cause) in [
        (json!([{"webhok": "https://a.test"}]), "webhook"),
        (json!([{"webhook": "${UNSET_HOOK}"}]), "UNSET_HOOK"),
        (json!([{"email": "me@a.test"}]), "smtp"),
        (json!(["https://a.test"]), "list of objects"),
    ] {
        rig.configure(json!({"notify_targets": targets}));
        has(&rig.start(&["run", "go"]).finish(2).err, &["notify_targets", cause]);
    }
}

#[test]
fn a_plain_reminder_calls_no_model_and_comes_whatever_its_session_does() {
    let (rig, hook) = reachable(steps([remind(json!({"say": "Take the bread out", "in": "1s"}))]));
    rig.start(&["run", "go", "--session", "s", "--max-steps", "1"]).finish(3);
    let _daemon = rig.daemon();
    wait_for("the reminder", || times_sent(&hook, "Take the bread out") == 1);
    assert_eq!((rig.request_count(), rig.status()), (1, json!("paused")));
    assert!(!rig.work.join("alerted").exists());
}

#[test]
fn a_plain_reminder_shows_in_the_tui() {
    let rig = Rig::new(steps([remind(json!({"say": "tea-is-ready", "in": "2s"}))]));
    rig.run(&["run", "go", "--session", "s"]);
    let terminal = Terminal::start(&rig, "$0 --session s");
    terminal.until("the reminder", |text| {
        text.split("DONE").nth(1).is_some_and(|after| after.contains("tea-is-ready"))
    });
    assert_eq!(rig.request_count(), 2);
}

#[test]
fn a_standing_worker_is_heard_unless_it_is_silent() {
    let every_second = remind(json!({"text": "look", "every": "1s"}));
    let (rig, hook) = reachable(steps([
        every_second,
        say("[SILENT]"),
        say("[SILENT]"),
        say("A new ticket"),
        remind(json!({"cancel": 1})),
        say("[SILENT]"),
    ]));
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("the end", || {
        rig.request_count() == 6 && rig.status() == "completed" && !hook.posts().is_empty()
    });
    assert_eq!((hook.posts().len(), times_sent(&hook, "A new ticket")), (1, 1));
}

#[test]
fn a_watch_reports_to_the_default_targets_and_ends_itself() {
    let (rig, hook) = reachable(in_turn([say("[SILENT]"), say("The price fell. [END JOB]")]));
    has(&rig.add_job("@daily", &[]), &["webhook http"]);
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.listing(&["cron", "list"])[0]["state"], "scheduled");
    rig.run(&["cron", "run", "job"]);
    assert_eq!((hook.posts().len(), times_sent(&hook, "The price fell.")), (1, 1));
    assert_eq!(rig.listing(&["cron", "list"])[0]["state"], "completed");
}

#[test]
fn a_detached_sessions_question_waits_for_its_answer_across_a_kill_and_a_resume() {
    let question = call("clarify", json!({"question": "Which ticker?", "choices": ["ACME", "APEX"]}));
    let (rig, hook) = reachable(steps([question]));
    let daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("the question", || times_sent(&hook, "Which ticker? (1) ACME (2) APEX") == 1);
    daemon.kill();
    has(&rig.start(&["resume", "s"]).finish(3).err, &["hakase send s"]);

    let _daemon = rig.daemon();
    rig.run(&["send", "s", "2"]);
    wait_for("the end", || rig.status() == "completed");
    assert_eq!((rig.request_count(), rig.last().results[0].as_str()), (2, "The user answered: APEX"));
}

#[test]
fn an_answer_that_the_next_reminder_overtakes_is_still_sent() {
    let (rig, hook) = reachable(steps([]));
    let journal = rig.home.join("journal.db");
    rig.script(move |request| match request.step {
        0 => remind(json!({"text": "look", "in": "1s"})),
        1 => {
            let database = rusqlite::Connection::open(&journal).unwrap();
            wait_for("the reminder", || {
                !database.prepare("SELECT 1 FROM reminders").unwrap().exists([]).unwrap()
            });
            say("A new ticket")
        }
        _ => say("[SILENT]"),
    });
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--detach"]);
    wait_for("the news", || times_sent(&hook, "A new ticket") == 1);
    assert_eq!(times_sent(&hook, "SILENT"), 0);
}

#[test]
fn an_answer_that_repeats_a_message_is_not_sent_again() {
    let (rig, hook) = reachable(steps([notify("It is 5"), say("It is 5")]));
    rig.add_job("@daily", &[]);
    rig.run(&["cron", "run", "job"]);
    assert_eq!(hook.posts().len(), 1);
}

#[test]
fn a_source_that_a_command_could_not_fetch_is_told_once_and_news_always() {
    let (rig, hook) = reachable(steps([]));
    rig.write("curl", "#!/bin/sh\nexit 22\n");
    rig.sh("chmod +x curl");
    rig.add_job("@daily", &[]);
    for answer in ["[SILENT]", "[SILENT]", "The site is down."] {
        rig.script(steps([exec("./curl -sf http://127.0.0.1/feed"), say(answer)]));
        rig.start(&["cron", "run", "job"]).finish(1);
    }
    assert_eq!((times_sent(&hook, "/feed (exit code 22)"), times_sent(&hook, "The site is down.")), (2, 1));
}

#[test]
fn a_daily_reminder_keeps_its_time_of_day_and_a_stop_ends_it() {
    let (rig, hook) = reachable(steps([remind(json!({"say": "stretch", "at": "09:00", "every": "1d"}))]));
    rig.results_with(&[("TZ", "Europe/London")]);
    // These are at 09:00 in winter and in summer, so a change of the clocks lies between today and one of them.
    for long_ago in [1_704_099_600_000_i64, 1_719_820_800_000] {
        rig.database()
            .execute("UPDATE reminders SET body = json_set(body, '$.next', ?)", [long_ago])
            .unwrap();
        rig.run(&["cron", "tick"]);
        let next =
            rig.database().query_row("SELECT body ->> 'next' FROM reminders", [], |row| row.get(0)).unwrap();
        let next =
            chrono::DateTime::from_timestamp_millis(next).unwrap().with_timezone(&chrono_tz::Europe::London);
        assert_eq!(next.format("%H:%M").to_string(), "09:00");
    }
    assert_eq!(times_sent(&hook, "This was due on"), 2);
    has(&rig.run(&["stop", "s"]).err, &["cancelled 1 repeating reminder"]);
}
