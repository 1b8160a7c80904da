//! The report of a session, and rewinding it.

use crate::support::*;

fn report(rig: &Rig) -> Value {
    serde_json::from_str(&rig.run(&["report", "s", "--json"]).out).unwrap()
}

fn rewind(rig: &Rig, step: &str, more: &[&str]) -> Printed {
    rig.run(&[&["rewind", "s", "--step", step], more].concat())
}

/// Returns a rig whose session has three steps that change files, and an answer.
fn with_three_changes() -> Rig {
    let rig = Rig::new(steps([
        exec("echo 1 > a"),
        exec("echo 2 > a; echo 2 > b"),
        exec("echo 3 > a; rm old; sh -c true"),
    ]));
    rig.write("old", "kept");
    rig.results();
    rig
}

#[test]
fn the_report_has_the_facts_of_all_turns_even_without_the_workspace() {
    let check = call("system_exec", json!({"command": "sh a.sh", "purpose": "validation"}));
    let rig = Rig::new(steps([exec("echo true > a.sh"), check]));
    rig.results();
    assert_eq!(report(&rig)["checks"], json!([{"command": "sh a.sh", "ok": true, "after_last_edit": true}]));

    rig.script(|request| {
        if request.results.len() == 2 { exec("echo '`@x`' >> a.sh; false") } else { say("All went well") }
    });
    rig.run(&["run", "more", "--session", "s"]);
    has(
        &rig.run(&["report", "s", "--markdown"]).out,
        &["- `a.sh` created +2", "before the last edit", "`` echo '`@x`'"],
    );
    std::fs::remove_file(rig.work.join("a.sh")).unwrap();
    std::fs::remove_dir_all(rig.home.join("undo")).unwrap();
    let facts = report(&rig);
    assert_eq!(facts["files"], json!([{"path": "a.sh", "kind": "created", "added": 2, "removed": 0}]));
    assert_eq!(facts["commands"][2]["ok"], false);
    assert!(!facts.to_string().contains("All went well"));
}

#[test]
fn the_report_names_a_command_that_a_kill_has_cut_off() {
    let rig = Rig::new(steps([exec("touch begun; sleep 60")]));
    let run = rig.start(&["run", "go", "--session", "s"]);
    wait_for("the command", || rig.work.join("begun").exists());
    assert_eq!(report(&rig)["unknown_effects"], json!([]));
    run.kill();
    assert_eq!(report(&rig)["unknown_effects"][0]["summary"], "touch begun; sleep 60");
    rig.run(&["resume", "s"]);
    assert_eq!(report(&rig)["unknown_effects"].as_array().unwrap().len(), 1);
}

#[test]
fn a_rewind_shows_first_and_then_takes_back_files_and_conversation() {
    let rig = with_three_changes();
    has(&rig.run(&["rewind", "s"]).out, &["2  system_exec echo 2", "4  answer"]);
    has(
        &rewind(&rig, "2", &[]).out,
        &["3 steps of 4", "restore a", "remove  b", "cannot take back whatever `echo 3"],
    );
    assert_eq!(rig.words("a"), ["3"]);

    rewind(&rig, "3", &["--yes"]);
    assert_eq!([rig.read("a"), rig.read("b"), rig.read("old")], ["2\n", "2\n", "kept"]);
    rewind(&rig, "2", &["--yes"]);
    assert_eq!((rig.words("a"), rig.work.join("b").exists()), (vec!["1".to_owned()], false));
    assert_eq!(rig.listing(&["diff", "s"]).len(), 1);
    assert_eq!(report(&rig)["commands"].as_array().unwrap().len(), 1);

    rig.script(|_| say("DONE"));
    rig.run(&["run", "another way", "--session", "s"]);
    assert_eq!(rig.last().results.len(), 1);
    rig.run(&["undo", "s", "--yes"]);
    assert!(!rig.work.join("a").exists());
}

#[test]
fn a_rewind_spans_turns_and_keeps_the_users_edits() {
    let rig = with_three_changes();
    rig.write("a", "MINE\n");
    rig.script(
        |request| if request.results.len() == 3 { exec("echo 4 >> a; echo 4 > c") } else { say("DONE") },
    );
    rig.run(&["run", "more", "--session", "s"]);
    rig.write("b", "MINE TOO");
    has(
        &rewind(&rig, "1", &["--yes", "--fork", "f"]).out,
        &["keep    b", "the agent's changes to a that came before"],
    );
    assert_eq!([rig.read("a"), rig.read("b"), rig.read("old")], ["MINE\n", "MINE TOO", "kept"]);
    assert!(!rig.work.join("c").exists());

    rig.script(|_| say("DONE"));
    rig.run(&["resume", "f"]);
    has(&rig.last().text(), &["b was not put back"]);
    assert!(rig.last().results.is_empty());
    rig.run(&["run", "and?", "--session", "s"]);
    assert_eq!((rig.last().results.len(), rig.last().times_told("has undone")), (4, 1));
}

#[test]
fn a_fork_can_take_back_the_steps_that_it_has_inherited() {
    let rig = with_three_changes();
    rewind(&rig, "3", &["--yes", "--fork", "f"]);
    rig.run(&["rewind", "f", "--step", "1", "--yes"]);
    assert_eq!(rig.sh("ls").trim(), "old");
}

#[test]
fn the_report_shows_no_token_and_no_check_as_current_that_an_edit_follows() {
    let token = "ghp_Zx81mQ4tLw07VbN3kR6yHs92DpE5aCu1JfGo";
    let line = format!("echo true > a.sh; sh a.sh; echo '# {token}' >> a.sh\ntrue");
    let rig = Rig::new(steps([call("system_exec", json!({"command": line, "purpose": "validation"}))]));
    rig.results();
    let printed = rig.run(&["report", "s", "--markdown"]).out;
    has(&printed, &["a.sh ⏎ true"]);
    assert!(!printed.contains(token), "{printed}");

    assert_eq!(report(&rig)["checks"][0]["after_last_edit"], false);
}

#[test]
fn a_turn_that_is_on_record_only_as_a_whole_is_not_reverted_in_part() {
    let rig = with_three_changes();
    let mut stores = std::fs::read_dir(rig.home.join("undo")).unwrap().map(|entry| entry.unwrap().path());
    let store = stores.find(|path| path.extension().is_some_and(|ending| ending == "db")).unwrap();
    rusqlite::Connection::open(store)
        .unwrap()
        .execute_batch("DROP TABLE steps; PRAGMA user_version = 3")
        .unwrap();
    has(&rewind(&rig, "2", &[]).out, &["only for that step's whole turn"]);
    rewind(&rig, "1", &["--yes"]);
    assert_eq!((rig.read("old"), rig.work.join("a").exists()), ("kept".to_owned(), false));
}

#[test]
fn a_rewind_that_is_killed_at_any_moment_is_finished_by_another() {
    let mut chance = fastrand::Rng::with_seed(7);
    for _ in 0..4 {
        let change_all = |text: &str| exec(&format!("for n in $(seq 60); do echo {text} > f$n; done"));
        let rig = Rig::new(steps([change_all("one"), change_all("two")]));
        rig.results();
        let mut patience = 0;
        while rig.listing(&["rewind", "s"]).len() > 1 {
            let running = rig.start(&["rewind", "s", "--step", "2", "--yes"]);
            patience += chance.u64(1..30);
            std::thread::sleep(std::time::Duration::from_millis(patience));
            running.kill();
        }
        assert_eq!(rig.sh("cat f* | uniq -c").trim(), "60 one");
        assert_eq!(rig.listing(&["sessions", "list"]).len(), 2);
    }
}

#[test]
fn the_tui_reports_and_rewinds() {
    let rig = Rig::new(steps([exec("echo 1 > a"), exec("echo SECOND > a")]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("DONE");
    terminal.send("/summary");
    terminal.see("no check was run");
    terminal.send("/rewind 2");
    terminal.see("Go back to before step 2?");
    terminal.send("y");
    terminal.see("was rewound");
    terminal.see_no("SECOND");
    assert_eq!(rig.words("a"), ["1"]);
}
