//! What undo reverts, what it keeps, and that it survives a kill.

use std::fs;

use crate::support::*;

const UNDO: &[&str] = &["undo", "s", "--yes"];

/// Every name with its kind, mode and contents.
fn picture(rig: &Rig) -> String {
    rig.shell("find . -printf '%p %y %m %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0 md5sum")
        .finish(0)
        .out
}

fn stored_contents(rig: &Rig) -> u32 {
    let mut files = fs::read_dir(rig.home.join("undo")).unwrap().map(|entry| entry.unwrap().path());
    let store =
        rusqlite::Connection::open(files.find(|file| file.extension() == Some("db".as_ref())).unwrap());
    store.unwrap().query_row("SELECT count(*) FROM contents", [], |row| row.get(0)).unwrap()
}

fn write(path: &str, content: &str) -> Answer {
    call("write_file", json!({"path": path, "content": content, "overwrite": true}))
}

#[test]
fn every_kind_of_change_by_any_agent_is_reverted() {
    let wreck = "rm -r dir empty; mv moved elsewhere; chmod 644 tool; ln -sf tool link; printf '\\0' >> binary
        rm swap; mkdir swap; touch swap/a; rm -r was-dir; touch was-dir; mkdir -p new/deep; touch $'new/odd\\n\\xff'";
    let rig = Rig::new(team(
        steps([write("text", "first"), write("made/here", "x"), write("kept.log", "x"), delegate("wreck")]),
        steps([exec(wreck), exec("echo second >> text")]),
    ));
    let setup = "mkdir -p dir/sub empty was-dir; for f in text dir/sub/a was-dir/a moved tool binary swap kept.log; do echo $f > $f; done
        chmod 755 tool; ln -s text link; echo '*.log' > .gitignore; git init -q; git add text";
    rig.shell(setup).finish(0);
    let before = picture(&rig);
    has(
        &rig.results()[3],
        &["files written: binary, dir/sub/a, elsewhere, link, moved, ", "tool, was-dir, was-dir/a, text]"],
    );
    let after = picture(&rig);

    has(&rig.run(&["undo", "s"]).out, &["restore dir/sub/a\n", "remove  elsewhere\n", "restore empty/\n"]);
    assert_eq!(picture(&rig), after, "a preview changes nothing");
    rig.run(UNDO);
    assert_eq!(picture(&rig), before);
    has(&rig.run(&["undo", "s"]).err, &["nothing to undo"]);
    assert_eq!(rig.status(), "completed");
    rig.run(&["run", "again", "--session", "s"]);
    has(&rig.last().said.concat(), &["has undone", "elsewhere"]);
}

#[test]
fn each_undo_goes_back_one_turn_that_changed_something() {
    let rig = Rig::new(steps([]));
    rig.shell("git init -q; echo 0 > a; echo only > b; git add a").finish(0);
    for command in ["rm b", "echo 1 > a", "touch a; git status", "echo 2 > a; echo c > c", "true"] {
        rig.script(in_turn([exec(command)]));
        rig.run(&["run", command, "--session", "s"]);
    }
    rig.write("c", "mine");
    has(&rig.run(UNDO).err, &["reverted 1 file (turn 4 of 5)"]);
    assert_eq!([rig.read("a"), rig.read("c")], ["1\n", "mine"]);

    rig.run(&["undo", "s", "--turn", "1", "--yes"]);
    assert_eq!([rig.read("a"), rig.read("b")], ["1\n", "only\n"]);
    has(&rig.run(UNDO).err, &["(turn 2 of 5)"]);
    assert_eq!(rig.read("a"), "0\n");
    has(&rig.run(UNDO).err, &["nothing to undo"]);
    has(&rig.start(&["undo", "s", "--turn", "6"]).finish(2).err, &["has 5 turns"]);
}

#[test]
fn old_turns_give_way_before_the_present_files_lose_their_copies() {
    let rig = Rig::new(steps([]));
    rig.configure(json!({"undo": {"max_mb": 3}}));
    for turn in 0..9 {
        rig.script(in_turn([exec(&format!("yes {turn} | head -c 450000 > data"))]));
        rig.run(&["run", "again", "--session", "s"]);
    }
    for turn in ["7", "6"] {
        rig.run(UNDO);
        assert!(rig.read("data").starts_with(turn));
    }
    has(&rig.run(&["undo", "s", "--turn", "2"]).err, &["no change is on record"]);
}

#[test]
fn what_the_user_changed_during_or_after_the_turn_is_kept() {
    let rig = Rig::new(steps([]));
    let work = rig.work.clone();
    rig.script(move |request| match request.step {
        0 => exec("for f in later between plain; do echo agent > $f; done; mkdir new; touch new/a"),
        1 => {
            ["between", "mine"].iter().for_each(|name| fs::write(work.join(name), "user").unwrap());
            exec("echo agent >> between")
        }
        _ => say("DONE"),
    });
    ["later", "between", "plain"].iter().for_each(|name| rig.write(name, "old"));
    rig.results();
    ["later", "new/mine"].iter().for_each(|name| rig.write(name, "user"));

    has(&rig.run(UNDO).out, &["keep    later (it has been changed since)"]);
    let contents = ["later", "between", "mine", "new/mine", "plain"].map(|name| rig.read(name));
    assert_eq!(contents, ["user", "user", "user", "user", "old"]);
}

#[test]
fn only_the_last_turn_is_undone_and_a_turn_that_cannot_write_takes_no_snapshot() {
    let rig = Rig::new(in_turn([
        call("read_file", json!({"path": "."})),
        say("a"),
        exec("echo 1 > a"),
        say("b"),
        exec("echo 2 > a"),
    ]));
    rig.results();
    assert!(!rig.home.join("undo").exists());
    has(&rig.run(UNDO).err, &["nothing to undo"]);
    rig.results();
    rig.results();
    assert_eq!(rig.listing(UNDO), [json!({"path": "a", "action": "restore"})]);
    assert_eq!(rig.words("a"), ["1"]);
}

#[test]
fn ignored_large_and_secret_files_come_back_and_no_secret_is_stored_in_the_clear() {
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "paths"}}));
    rig.write("big", vec![7; 11 << 20]);
    let files = [
        ("data/only.csv", "one"),
        (".gitignore", "data\nbuild\n.env"),
        (".env", "PASSWORD=hidden-text"),
        ("keyed", KEY),
    ];
    files.iter().for_each(|(name, text)| rig.write(name, text));
    let before = picture(&rig);
    rig.write("build/a.o", "made again");
    let results = rig.run_scripts(
        &["gzip big; rm -r data build; echo A=b > .env", "echo x >> keyed; echo x > .env.new"],
        &[],
    );
    assert!(results[0].ends_with("[exit code 0]"), "{results:?}");
    assert!(rig.stored_copies("hidden-text").is_empty() && rig.stored_copies(KEY).is_empty());

    has(
        &rig.run(UNDO).out,
        &["restore .env\n", "restore big\n", "restore data/only.csv\n", "remove  .env.new\n"],
    );
    assert_eq!(picture(&rig), before);
}

#[test]
fn a_command_that_a_kill_cut_off_is_undone_and_later_edits_are_not() {
    for resumes in [false, true] {
        let rig = Rig::new(steps([exec(&format!("echo agent > a; rm b; {HELD}"))]));
        ["a", "b", "c"].iter().for_each(|name| rig.write(name, "old"));
        rig.start_until_held().kill();
        rig.wait_until_no_process_is_left();
        std::thread::sleep(std::time::Duration::from_millis(50));
        ["c", "d"].iter().for_each(|name| rig.write(name, "user"));
        if resumes {
            rig.run(&["resume", "s"]);
        }
        rig.run(UNDO);
        assert_eq!(
            ["a", "b", "c", "d", "log"].map(|name| rig.read(name)),
            ["old", "old", "user", "user", ""]
        );
    }
}

#[test]
#[ignore = "slow"]
fn an_undo_that_a_kill_cuts_off_is_finished_by_the_next() {
    let rig = Rig::new(steps([exec("for f in f*; do echo new > $f; done; touch made")]));
    (1000..4000).for_each(|number| rig.write(&format!("f{number}"), "old"));
    let before = picture(&rig);
    rig.results();

    let undoing = rig.start(UNDO);
    while rig.read("f1000") != "old" {}
    assert!(undoing.kill() && rig.read("f3999") == "new\n", "the kill came too late");
    rig.run(UNDO);
    assert_eq!(picture(&rig), before);
}

#[test]
fn a_link_in_a_folders_place_does_not_lead_undo_outside() {
    let rig = Rig::new(steps([exec("rm dir/a")]));
    rig.write("dir/a", "old");
    rig.results();
    rig.shell("rmdir dir; mkdir ../other; ln -s ../other dir").finish(0);
    has(&rig.start(UNDO).finish(1).out, &["failed  dir/a"]);
    assert!(!rig.root.join("other/a").exists());
}

#[test]
fn a_folder_that_a_link_has_replaced_comes_back_with_its_files() {
    let rig = Rig::new(steps([exec("mv data store; ln -s store data; rm -r own; ln -s other own")]));
    ["data/a", "own/a", "other/a"].iter().for_each(|name| rig.write(name, name));
    let before = picture(&rig);
    rig.results();
    rig.run(UNDO);
    assert_eq!(picture(&rig), before);
}

#[test]
fn sub_agents_side_by_side_each_report_their_own_files() {
    let member = |request: &Request| {
        let name = if request.goal.contains("left") { "left" } else { "right" };
        let both = "until [ $(ls | wc -l) = 2 ]; do sleep 0.01; done";
        if request.step == 0 { exec(&format!("touch {name}; {both}")) } else { say("DONE") }
    };
    let results = Rig::new(team(steps([together(["left", "right"].map(delegate))]), member)).results();
    has(&results[0], &["files written: left]"]);
    has(&results[1], &["files written: right]"]);
}

#[test]
fn a_running_session_is_not_undone_and_a_deleted_one_leaves_no_snapshot() {
    let (rig, running) = Rig::held();
    has(&rig.start(UNDO).finish(1).err, &["running in another process"]);
    rig.write("release", "private-text");
    running.finish(0);
    assert_eq!(stored_contents(&rig), 2);
    rig.run(&["sessions", "delete", "s"]);
    assert_eq!(stored_contents(&rig), 0);
}

#[test]
fn what_may_be_a_last_copy_is_kept_and_what_is_removed_can_be_fetched_back() {
    let rig = Rig::new(steps([exec("mv node_modules/notes ."), exec("echo new > made"), exec("mv src lib")]));
    ["node_modules/notes", "src/deep/a"].iter().for_each(|name| rig.write(name, "only-copy"));
    std::thread::sleep(std::time::Duration::from_millis(50));
    rig.results();

    let printed = rig.run(UNDO);
    has(&printed.out, &["keep    notes (it is older than the turn", "remove  made\n"]);
    let copies = printed.err.rsplit_once(" is in ").unwrap().1.trim();
    assert_eq!(rig.read(&format!("{copies}/made")) + &rig.read("src/deep/a"), "new\nonly-copy");
    assert!(rig.work.join("notes").exists() && !rig.work.join("lib").exists());
}

#[test]
fn undo_works_while_a_server_runs_and_leaves_it_running() {
    let rig = Rig::new(steps([
        call("system_exec_start", json!({"command": HELD})),
        exec("until [ -s log ]; do sleep 0.01; done"),
        exec("echo new > page"),
        call("system_exec_status", json!({"process_id": 1, "wait_seconds": 60})),
    ]));
    rig.write("page", "old");
    let running = rig.start_until_held();
    rig.wait_for_requests(4);
    running.kill();

    has(&rig.run(UNDO).err, &["1 background job went on running"]);
    assert_eq!(rig.read("page"), "old");
    assert!(!rig.run(&["undo", "s", "--all"]).out.contains("page"), "the job is not blamed for the undo");
    rig.run(&["stop", "s"]);
}

#[test]
fn an_ignored_file_that_is_patched_beside_a_command_is_restored_and_not_removed() {
    let member = |request: &Request| match (request.step, request.goal.contains("patch")) {
        (0, true) => together((0..30).map(|n| write(&format!("{n}.local"), "new"))),
        (0, false) => together((0..30).map(|n| exec(&format!("echo {n}")))),
        _ => say("DONE"),
    };
    let rig = Rig::new(team(steps([together(["patch", "run"].map(delegate))]), member));
    rig.write(".gitignore", "*.local");
    (0..30).for_each(|n| rig.write(&format!("{n}.local"), "old"));
    rig.results();
    rig.run(UNDO);
    assert!((0..30).all(|n| rig.read(&format!("{n}.local")) == "old"));
}

#[test]
fn what_changes_beside_a_job_or_after_a_crash_is_kept_unless_the_command_names_it() {
    let job = call("system_exec_start", json!({"command": format!("echo job > built; cat edited; {HELD}")}));
    let rig =
        Rig::new(steps([job, call("system_exec_status", json!({"process_id": 1, "wait_seconds": 60}))]));
    ["edited", "deleted"].iter().for_each(|name| rig.write(name, "old"));
    let running = rig.start_until_held();
    rig.wait_for_requests(2);
    running.kill();
    ["edited", "thesis"].iter().for_each(|name| rig.write(name, "user"));
    rig.run(&["stop", "s"]);
    rig.shell("sleep 0.05; rm deleted").finish(0);

    has(
        &rig.run(UNDO).out,
        &["remove  built", "keep    thesis (it changed while a job ran", "keep    deleted (you may"],
    );
    assert_eq!(["edited", "thesis", "deleted"].map(|name| rig.read(name)), ["user", "user", ""]);
    rig.run(&["undo", "s", "--yes", "--all"]);
    assert_eq!(["edited", "thesis", "deleted"].map(|name| rig.read(name)), ["old", "", "old"]);
}

#[test]
fn a_cancelled_sub_agents_report_names_what_its_command_had_changed() {
    let rig = Rig::new(team(steps([delegate("work")]), steps([exec(HELD)])));
    rig.shell("git init -q ..; echo '*' > ../.gitignore").finish(0);
    let running = rig.start_until_held();
    rig.run(&["stop", "s", "--agent", "general_purpose-1"]);
    running.finish(0);
    has(&rig.last().results[0], &["cancelled", "files written: log]"]);
}

#[test]
fn contents_that_no_turn_needs_are_pruned() {
    let rig = Rig::new(|request| {
        if request.step % 4 < 3 { exec(&format!("echo {} > a", request.step)) } else { say("DONE") }
    });
    (0..3).for_each(|_| drop(rig.results()));
    assert_eq!(stored_contents(&rig), 9, "what each step has left");
    rig.run(UNDO);
    assert_eq!(rig.words("a"), ["6"]);
    rig.script(|request| if request.step == 12 { exec("true") } else { say("DONE") });
    rig.results();
    assert_eq!(stored_contents(&rig), 6, "without the turn that was undone");
}

#[test]
fn a_turn_that_was_undone_out_of_order_can_be_undone_again_once_the_later_one_is() {
    let rig = Rig::new(steps([]));
    for command in ["echo 1 > x", "mv x y"] {
        rig.script(in_turn([exec(command)]));
        rig.results();
    }
    rig.run(&["undo", "s", "--turn", "1", "--yes"]);
    (0..2).for_each(|_| drop(rig.run(UNDO)));
    assert!(!rig.work.join("x").exists() && !rig.work.join("y").exists());
}
