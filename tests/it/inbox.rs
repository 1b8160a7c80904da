//! The inbox: what waits for the user in all sessions and jobs, and answers from anywhere.

use crate::support::*;

fn question() -> Answer {
    call("clarify", json!({"question": "Which colour?", "choices": ["red", "blue"]}))
}

fn asking_to_write(content: &str) -> Rig {
    Rig::new(steps([call("write_file", json!({"path": "file", "content": content}))]))
        .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}))
}

fn only_item(rig: &Rig) -> Value {
    wait_for("the request", || !rig.listing(&["inbox"]).is_empty());
    let [item] = rig.listing(&["inbox"]).try_into().unwrap();
    item
}

fn id_of_only_item(rig: &Rig) -> String {
    only_item(rig)["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_request_shows_its_whole_change_and_an_answer_carries_the_session_on() {
    let content = format!("{}{} the-end\x1b[2J\n", "line\n".repeat(100), "long ".repeat(200));
    let rig = asking_to_write(&content);
    let _guard = DaemonGuard(&rig);
    rig.start(&["run", "go", "--session", "größe"]).finish(3);
    let id = id_of_only_item(&rig);
    assert!(id.chars().all(|character| character.is_ascii_alphanumeric() || character == '-'));
    let listed = rig.run(&["inbox"]).out;
    has(&listed, &["the-end", &format!("hakase inbox approve {id}")]);
    assert!(!listed.contains('\x1b'));
    has(&rig.start(&["inbox", "answer", &id, "yes"]).finish(2).err, &["approve or deny"]);
    rig.run(&["inbox", "approve", &id]);
    wait_for("the end", || rig.status() == "completed");
    assert_eq!(rig.read("file"), content);
    has(&rig.start(&["inbox", "deny", &id]).finish(1).err, &["already been approved"]);
}

#[test]
fn of_answers_that_race_one_counts() {
    for (rig, field, answers) in [
        (asking_to_write("x"), "approved", [json!(true), json!(false)]),
        (Rig::new(steps([question()])), "answer", [json!("1"), json!("2")]),
    ] {
        let api = rig.api();
        api.run_until("paused");
        let path = format!("/v1/inbox/{}", id_of_only_item(&rig));
        let mut statuses: Vec<u16> = std::thread::scope(|scope| {
            let send = |answer| {
                scope.spawn({
                    let (api, path) = (&api, &path);
                    move || api.try_post(path, json!({field: answer})).status
                })
            };
            let threads: Vec<_> = answers.iter().cycle().take(6).map(send).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        statuses.sort();
        assert_eq!(statuses, [200, 409, 409, 409, 409, 409]);
        api.wait_for_status("s", "completed");
        assert!(rig.last().said.is_empty() && rig.request_count() == 2);
    }
}

#[test]
fn a_message_answers_a_question_even_before_the_session_has_read_it() {
    let rig = Rig::new(steps([question()]));
    let api = rig.api();
    api.run_until("paused");
    let id = id_of_only_item(&rig);
    api.server.kill();
    rig.run(&["send", "s", "2"]);
    assert!(rig.listing(&["inbox"]).is_empty());
    has(&rig.start(&["inbox", "answer", &id, "1"]).finish(1).err, &["no longer open"]);
}

#[test]
fn a_question_waits_in_the_inbox_when_its_user_has_left() {
    let rig = Rig::new(steps([exec(HELD), question()]));
    let running = rig.start_until_held();
    let attached = rig.start(&["attach", "s", "--will-answer"]);
    wait_for("the history", || attached.printed().err.contains("Running echo"));
    rig.write("release", "");
    wait_for("the question", || attached.printed().err.contains("2. blue"));
    attached.kill();
    running.finish(3);
    assert_eq!(only_item(&rig)["choices"], json!(["red", "blue"]));
    has(&rig.start(&["doctor"]).finish(0).out, &["1 request without an answer"]);
}

#[test]
fn a_jobs_question_waits_until_it_is_answered_or_the_next_run_starts() {
    let rig = Rig::new(steps([question()]));
    let _guard = DaemonGuard(&rig);
    rig.add_job("every 1h", &[]);
    rig.start(&["cron", "run", "job"]).finish(3);
    let first = id_of_only_item(&rig);
    rig.start(&["cron", "run", "job"]).finish(3);
    let second = id_of_only_item(&rig);
    assert_ne!(first, second);
    rig.start(&["inbox", "answer", &first, "1"]).finish(1);
    rig.run(&["inbox", "answer", &second, "2"]);
    wait_for("the digest", || rig.statuses().last().unwrap() == "ok");
    assert_eq!(rig.last().results, ["The user answered: blue"]);
}

#[test]
fn with_an_expiry_a_jobs_question_does_not_wait() {
    let rig = Rig::new(steps([question()])).configured(json!({"clarify": {"expiry_seconds": 60}}));
    rig.add_job("every 1h", &[]);
    rig.run(&["cron", "run", "job"]);
    has(&rig.last().results[0], &["best judgement"]);
}

#[test]
fn a_copy_or_a_stopped_session_has_nothing_in_the_inbox_until_it_is_resumed() {
    let rig = asking_to_write("x");
    rig.start(&["run", "go", "--session", "s"]).finish(3);
    rig.run(&["sessions", "fork", "s", "copy"]);
    assert_eq!(only_item(&rig)["session"], "s");
    rig.run(&["stop", "s"]);
    assert!(rig.listing(&["inbox"]).is_empty());
    rig.start(&["resume", "copy"]).finish(3);
    assert_eq!(only_item(&rig)["session"], "copy");
}

#[test]
fn the_tui_opens_a_request_from_the_inbox_and_sees_an_answer_from_elsewhere() {
    let rig = asking_to_write("the-content");
    rig.start(&["run", "go", "--session", "other"]).finish(3);
    let terminal = Terminal::open(&rig);
    terminal.send("/inbox");
    terminal.see("approval · other");
    terminal.send("");
    terminal.see("session other");
    terminal.see("the-content");
    rig.run(&["inbox", "approve", &id_of_only_item(&rig)]);
    terminal.see("DONE");
    assert_eq!(rig.read("file"), "the-content");
}

#[test]
fn an_answer_that_is_stored_just_before_the_pause_carries_the_session_on() {
    let rig = Rig::new(steps([call("write_file", json!({"path": "a", "content": "x"}))]))
        .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    let _guard = DaemonGuard(&rig);
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    wait_for("the pause", || rig.status() == "paused");
    rig.run(&["daemon", "--stop"]);
    rig.run(&["approve", "s"]);
    rig.run(&["daemon", "--stop"]);
    let move_end_after_answer = "UPDATE entries SET seq = seq + 100 WHERE kind = 'ended'";
    assert_eq!(rig.database().execute(move_end_after_answer, []).unwrap(), 1);

    let _daemon = rig.daemon();
    wait_for("the answer", || rig.status() == "completed");
    assert_eq!(rig.read("a"), "x");
}
