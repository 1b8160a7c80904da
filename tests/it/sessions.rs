//! `hakase sessions`.

use crate::support::*;

fn finished_session() -> Rig {
    let rig = Rig::new(steps([exec("echo '```'; seq 20000"), say("Zürich 東京 is the answer")]));
    rig.results();
    rig
}

#[test]
fn search_finds_words_in_any_script_and_takes_operators_as_text() {
    let rig = finished_session();
    for (words, hits) in [("zurich ANSWER", 1), ("東京", 1), ("answer nowhere", 0), ("\"a OR* (%", 0)] {
        assert_eq!(rig.listing(&["sessions", "search", words]).len(), hits, "{words}");
    }
}

#[test]
fn export_writes_markdown_or_json_lines_and_overwrites_nothing() {
    let rig = finished_session();
    has(&rig.run(&["sessions", "export", "s"]).out, &["## User\n\ngo", "````\n```\n1\n", "Zürich"]);
    rig.run(&["sessions", "export", "s", "-o", "s.jsonl"]);
    rig.start(&["sessions", "export", "s", "-o", "s.jsonl"]).finish(2);
    let records: Vec<Value> =
        rig.read("s.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.iter().zip(1..).all(|(record, seq)| record["seq"] == seq) && records.len() > 5);
}

#[test]
fn a_fork_goes_its_own_way_and_outlives_the_original() {
    let rig = finished_session();
    assert_eq!(rig.run(&["sessions", "fork", "s", "copy"]).out, "copy\n");
    rig.start(&["sessions", "fork", "s", "copy"]).finish(2);
    rig.run(&["sessions", "delete", "s"]);
    rig.script(|request| match request.step {
        2 => call("read_output", json!({"handle": request.results[0].split('"').nth(1).unwrap()})),
        _ => say("DONE"),
    });
    rig.run(&["run", "more", "--session", "copy"]);
    assert!(rig.last().results[1].starts_with("```\n1\n"));
    assert_eq!(rig.listing(&["sessions", "list"]).len(), 1);
}

#[test]
fn delete_leaves_none_of_the_text_behind() {
    let rig = finished_session();
    assert_eq!(rig.listing(&["sessions", "search", "answer"]).len(), 1);
    rig.start(&["sessions", "delete", "s", "other"]).finish(2);
    assert!(!rig.stored_copies("is the answer").is_empty());
    rig.run(&["sessions", "delete", "s"]);
    assert!(rig.stored_copies("is the answer").is_empty() && rig.stored_copies("10000\n10001").is_empty());
}

#[test]
fn a_session_follows_its_renamed_folder_with_its_turn_its_board_and_its_undo() {
    let mut rig = Rig::new(steps([exec("echo one > first"), exec("echo two > second")]));
    rig.run(&["board", "new", "Mine"]);
    rig.start(&["run", "go", "--session", "s", "--max-steps", "1"]).finish(3);
    std::fs::rename(&rig.work, rig.root.join("renamed")).unwrap();
    rig.work = rig.root.join("renamed");
    has(&rig.start(&["resume", "s"]).finish(1).err, &["hakase sessions move s ."]);

    rig.run(&["sessions", "move", "s", "."]);
    rig.run(&["resume", "s", "--max-steps", "9"]);
    has(&rig.last().system, &["renamed"]);
    assert_eq!((rig.read("second").as_str(), rig.listing(&["board", "list"]).len()), ("two\n", 1));
    rig.run(&["undo", "s", "--yes"]);
    assert_eq!(rig.sh("ls"), "");
}
