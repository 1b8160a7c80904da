//! Undo's budget, its failures, and the store of the last release.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

const UNDO: &[&str] = &["undo", "s", "--yes"];

fn database(rig: &Rig) -> PathBuf {
    let mut files = fs::read_dir(rig.home.join("undo")).unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.extension() == Some("db".as_ref())).unwrap()
}

fn stored_kib(rig: &Rig) -> u64 {
    rig.sh("du -sk \"$HAKASE_HOME/undo\"").split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn what_does_not_fit_is_read_only_until_the_user_approves_and_the_rest_is_covered() {
    let remove = call("system_exec", json!({"command": "rm data/video", "needs": ["write:data/video"]}));
    let overwrite = call("patch", json!({"path": "data/video", "old_string": "title", "new_string": "x"}));
    let rig = Rig::new(steps([exec("rm thesis; mv data moved; rm data/video"), overwrite, remove]))
        .configured(json!({"undo": {"max_mb": 2}}));
    rig.write("data/video", "title".to_owned() + &"7".repeat((3 << 20) - 5));
    rig.write("thesis", "mine");
    has(&rig.run(&["doctor"]).out, &["no room for data/video"]);
    rig.start(&["run", "go", "--session", "s"]).finish(3);
    rig.last().results.iter().for_each(|result| has(result, &["undo has no room", "write:data/video"]));
    assert!(fs::metadata(rig.work.join("data/video")).unwrap().len() == 3 << 20 && stored_kib(&rig) < 2048);

    rig.run(&["approve", "s"]);
    rig.run(&["resume", "s"]);
    has(&rig.run(UNDO).out, &["restore thesis", "lost    data/video (it did not fit"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Landlock")]
fn where_it_cannot_be_made_read_only_the_first_command_asks() {
    let rig = Rig::new(steps([exec("rm video")]))
        .configured(json!({"undo": {"max_mb": 1}, "sandbox": {"namespaces": false}}));
    rig.write("video", vec![7; 3 << 20]);
    has(&rig.start(&["run", "go"]).finish(3).err, &["no room for a copy of video"]);
}

#[test]
fn the_versions_inside_a_turn_are_kept_only_of_small_files_and_while_there_is_room() {
    let rig = Rig::new(|request| match request.step {
        step @ 0..=9 => exec(&format!("echo {step} >> small; echo {step} >> large")),
        11 => exec("true"),
        _ => say("DONE"),
    });
    rig.write("small", vec![1; 1_000_000]);
    rig.write("large", vec![2; 2 << 20]);
    rig.results();
    assert!(stored_kib(&rig) < 14 << 10, "{} KiB", stored_kib(&rig));
    rig.configure(json!({"undo": {"max_mb": 20}}));
    rig.results();
    assert!(stored_kib(&rig) < 7 << 10, "{} KiB", stored_kib(&rig));
    rig.run(UNDO);
    assert_eq!(rig.sh("cat small large | wc -c").trim(), (1_000_000 + (2 << 20)).to_string());
}

#[test]
fn a_large_file_that_one_turn_made_is_covered_in_the_next() {
    let rig = Rig::new(steps([]));
    rig.run_scripts(&["head -c 2000000 /dev/urandom > export"], &[]);
    let before = rig.sh("md5sum export");
    rig.run_scripts(&["rm export"], &[]);
    rig.run(UNDO);
    assert_eq!(rig.sh("md5sum export"), before);
}

#[test]
fn a_locked_store_costs_a_short_wait_and_a_warning() {
    let rig = Rig::new(steps([exec("echo one >> log"), exec("echo two >> log")]));
    rig.results();
    let other = rusqlite::Connection::open(database(&rig)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(rig.run(&["run", "another session"]).err.matches("perhaps a suspended one").count(), 1);
    assert_eq!(rig.words("log").len(), 4);
}

#[test]
fn a_damaged_store_is_named_and_stops_no_command() {
    let rig = Rig::new(steps([exec("echo x >> log")]));
    rig.results();
    let file = database(&rig);
    fs::write(&file, "not a database, but long enough to be taken for one").unwrap();
    has(&rig.start(UNDO).finish(1).err, &[file.to_str().unwrap(), "remove it"]);
    has(&rig.run(&["run", "another session"]).err, &["undo cannot follow"]);
    assert_eq!(rig.words("log").len(), 2);
}

#[test]
fn with_no_files_allowed_only_the_file_tools_are_followed() {
    let write = call("write_file", json!({"path": "b", "content": "new", "overwrite": true}));
    let rig = Rig::new(steps([exec("rm a"), write])).configured(json!({"undo": {"max_files": 0}}));
    ["a", "b"].iter().for_each(|name| rig.write(name, "old"));
    rig.results();
    has(&rig.run(UNDO).err, &["undo was off for commands"]);
    assert_eq!(rig.read("a") + &rig.read("b"), "old");
}

/// Release 0.1.0 wrote the store, in a turn that ran `echo new > edited; rm deleted; echo new > made` and was then killed in
/// a command that ran `echo new > cut`. The workspace was a repository that ignored `data`.
#[test]
fn the_store_of_the_last_release_is_migrated_and_its_turn_undone() {
    let rig = Rig::new(steps([exec("true")]));
    ["edited", "made", "cut"].iter().for_each(|name| rig.write(name, "new\n"));
    rig.write(".gitignore", "data\n");
    rig.sh("chmod 644 * .gitignore");
    rig.results();
    let file = database(&rig);
    let turn: i64 = rusqlite::Connection::open(&file)
        .unwrap()
        .query_row("SELECT turn FROM turns", [], |row| row.get(0))
        .unwrap();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/0.1.0/undo.db"), &file).unwrap();
    let released = rusqlite::Connection::open(&file).unwrap();
    assert_eq!(released.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(1));
    rig.write("data/only-copy", "mine");
    rig.sh("git init -q; touch ../lock");
    released.execute("UPDATE turns SET turn = ?", [turn]).unwrap();
    let lock = rig.root.join("lock");
    released
        .execute("UPDATE watches SET scope = json_set(scope, '$.Workspace.lock', ?)", [lock.to_str()])
        .unwrap();
    drop(released);

    rig.run(UNDO);
    assert_eq!(
        ["edited", "deleted", "made", "cut", "data/only-copy"].map(|name| rig.read(name)),
        ["old\n", "old\n", "", "old\n", "mine"]
    );
    assert!(rig.work.join(".git/HEAD").exists());
}
