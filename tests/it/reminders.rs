//! `remind`.

use crate::support::*;

fn remind(arguments: Value) -> Answer {
    call("remind", arguments)
}

fn heard(rig: &Rig) -> usize {
    rig.last().body.to_string().matches("REMINDER (from yourself").count()
}

#[test]
fn a_reminder_is_checked_listed_and_cancelled() {
    let rig = Rig::new(steps([
        remind(json!({"text": "tea", "at": "2099-01-31 09:00", "every": "1d"})),
        remind(json!({"text": "tea", "at": "2001-01-01 09:00"})),
        remind(json!({"text": "tea"})),
        remind(json!({})),
        remind(json!({"cancel": 1})),
        remind(json!({})),
    ]));
    let expected = [
        "Sat 31 Jan 2099 09:00 JST, and then every 1d",
        "no time to come",
        "say when",
        "#1: Sat",
        "cancelled",
        "no reminders",
    ];
    rig.results_with(&[("TZ", "Asia/Tokyo")])
        .iter()
        .zip(expected)
        .for_each(|(result, words)| has(result, &[words]));
}

#[test]
fn during_a_command_it_comes_once_with_the_result() {
    let rig = Rig::new(steps([
        remind(json!({"text": "tick", "every": "1s"})),
        exec("sleep 2.3"),
        remind(json!({"cancel": 1})),
    ]));
    let out = rig.run(&["run", "go", "--json"]).out;
    assert_eq!(rig.requests()[2].body.to_string().matches("REMINDER (from").count(), 1);
    has(events(&out, "reminder")[0]["text"].as_str().unwrap(), &["#1, set ", "\ntick"]);
}

#[test]
fn a_late_one_is_delivered_once_with_the_number_missed() {
    let rig = Rig::new(steps([remind(json!({"text": "tick", "every": "1h"}))]));
    has(&rig.results()[0], &["No daemon is running"]);
    rig.database()
        .execute_batch(
            "UPDATE reminders SET body = json_set(body, '$.next', body ->> '$.next' - 4 * 3600000)",
        )
        .unwrap();
    let _daemon = rig.daemon();
    rig.wait_for_requests(3);
    wait_for("the end", || rig.status() == "completed");
    rig.run(&["cron", "tick"]);
    has(&rig.last().body.to_string(), &["it is late: 3 times missed"]);
    assert_eq!((heard(&rig), rig.request_count()), (1, 3));
}

#[test]
fn it_wakes_a_session_at_rest_in_the_daemon_and_in_the_tui() {
    let rig = Rig::new(steps([remind(json!({"text": "tick", "every": "1s"}))]));
    let daemon = rig.daemon();
    rig.run(&["run", "go", "--detach"]);
    wait_for("two reminders", || rig.request_count() > 0 && heard(&rig) >= 2);
    daemon.kill();

    rig.script(steps([remind(json!({"text": "tea time", "in": "1s"})), say("WAITING"), say("AWAKE")]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("AWAKE");
    terminal.see("reminder #");
}

#[test]
fn a_reminder_does_not_renew_the_users_budget() {
    let rig = Rig::new(steps([remind(json!({"text": "tick", "every": "1s"}))]));
    rig.run(&["run", "go", "--session", "s", "--budget-tokens", "350"]);
    has(&rig.run(&["cron", "status"]).out, &["session s wakes at"]);
    let _daemon = rig.daemon();
    wait_for("the pause", || rig.run(&["sessions", "show", "s"]).out.contains("budget"));
    assert_eq!((rig.status(), rig.request_count()), (json!("paused"), 4));
}

#[test]
fn a_reminder_repeats_on_given_days() {
    let every = |arguments: Value| call("remind", arguments);
    let rig = Rig::new(steps([
        every(json!({"say": "Check the till", "every": "weekday at 9"})),
        every(json!({"say": "Bins", "every": "monday", "at": "7:30"})),
        every(json!({})),
    ]));
    has(&rig.results()[2], &["09:00", "0 9 * * 1-5", "30 7 * * 1"]);
    rig.database()
        .execute("UPDATE reminders SET body = json_set(body, '$.next', 1700000000000)", [])
        .unwrap();
    rig.run(&["cron", "tick"]);
    let count = "SELECT count(*) FROM reminders WHERE body ->> '$.next' > unixepoch() * 1000";
    assert_eq!(rig.database().query_row(count, [], |row| row.get::<_, i64>(0)).unwrap(), 2);
}
