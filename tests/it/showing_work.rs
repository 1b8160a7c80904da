//! What the user is shown of the work: each call's words and diff, the end of a turn, and `hakase diff`.

use crate::support::*;

fn patch(old: &str, new: &str) -> Answer {
    call("patch", json!({"path": "a.txt", "old_string": old, "new_string": new}))
}

#[test]
fn a_run_speaks_of_work_and_ends_with_its_files_checks_and_time() {
    let rig = Rig::new(steps([
        exec("sh pytest"),
        patch("one", "two"),
        exec("sed -i s/two/three/ a.txt; echo x > scratch; echo new > b.txt"),
        together([exec("rm scratch"), call("write_file", json!({"path": "$TMPDIR/note", "content": "x"}))]),
        call("system_exec", json!({"command": "sh pytest", "purpose": "validation"})),
    ]));
    rig.write("pytest", "grep -q three a.txt && echo '3 passed' && exit; echo 'assert 1 == 3'; echo '2 failed, 1 passed'; exit 1");
    let rig = rig.with_repository();
    let printed = rig.run(&["run", "go"]).err;
    has(
        &printed,
        &["✗ Ran sh pytest: 2 failed, 1 passed", "  │ assert 1 == 3\n", "✓ Ran sh pytest: 3 passed"],
    );
    has(
        &printed,
        &[
            "✓ Edited a.txt +1 −1\n    @@ -1 +1 @@\n    -one\n    +two\n",
            "  Edited a.txt +1 −1\n    @@ -1 +1 @@\n    -two\n    +three\n",
        ],
    );
    has(
        &printed,
        &["changed 2 files: a.txt +1 −1, b.txt +1 (new)\ncheck passed: sh pytest\ncost unknown", "; took "],
    );
    assert!(!printed.contains("system_exec"), "{printed}");
}

#[test]
fn no_diff_shows_a_secret_file() {
    let rig = Rig::new(steps([exec("mv config moved; echo x > .env.local")]));
    rig.write("config/.env", "COMPANY_PLAN=merge\nAPI_KEY=abcdefgh12345678\n");
    let printed = rig.run(&["run", "go", "--session", "s", "--json"]).out + &rig.run(&["diff", "s"]).out;
    has(&printed, &["moved/.env", "may hold secrets"]);
    assert!(
        !printed.contains("COMPANY_PLAN")
            && rig
                .stored_copies("COMPANY_PLAN=merge")
                .iter()
                .all(|path| !path.to_string_lossy().contains("journal"))
    );
}

#[test]
fn diff_covers_the_session_or_a_turn_and_git_can_apply_it() {
    let rig = Rig::new(in_turn([
        exec("printf 'one\\r\\n2' > dos.txt; rm a.txt"),
        say("DONE"),
        exec("echo x > 'b c.txt'"),
        say("DONE"),
    ]));
    rig.write("dos.txt", "one\r\ntwo\r\n");
    let rig = rig.with_repository();
    has(&rig.start(&["diff"]).finish(2).err, &["no session yet"]);
    rig.results();
    // The user's own later edit is no part of it.
    rig.write("dos.txt", "mine\n");
    rig.run(&["run", "more", "--continue"]);
    rig.run(&["run", "what did you change?", "--continue"]);
    assert_eq!(
        rig.run(&["diff", "s", "--turn", "2"]).out,
        "--- /dev/null\n+++ b/b c.txt\n@@ -0,0 +1 @@\n+x\n"
    );
    assert_eq!(rig.listing(&["diff"])[0]["kind"], "deleted");
    has(&rig.run(&["diff", "s", "--turn", "3"]).err, &["no change"]);
    has(&rig.start(&["diff", "s", "--turn", "4"]).finish(2).err, &["has 3 turns"]);
    rig.sh("$0 diff s > ../patch && git stash -qu && git apply ../patch");
    assert_eq!(["dos.txt", "b c.txt"].map(|path| rig.read(path)), ["one\r\n2", "x\n"]);
    assert!(!rig.work.join("a.txt").exists());
}

#[test]
fn the_tui_shows_changed_files_a_diff_and_the_status() {
    let rig = Rig::new(steps([exec("sed -i s/one/two/ a.txt")])).with_repository();
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("changed 1 file: a.txt +1 −1");
    has(&terminal.text(), &["│ M a.txt +1 −1", "1 + two"]);
    terminal.send("/diff");
    terminal.until("a second diff", |screen| screen.matches("1 + two").count() == 2);
    terminal.send("/status");
    terminal.see("session  s (completed)");
    terminal.send("/clear");
    terminal.see_no("a.txt");
}

#[test]
fn a_typed_command_calls_no_model_and_its_output_goes_with_the_next_message() {
    let rig = Rig::new(steps([]));
    rig.write(".env", "DB_PASSWORD=hunter2hunter2\n");
    let terminal = Terminal::open(&rig);
    terminal.send("!touch began; sleep 600");
    wait_for("the command", || rig.work.join("began").exists());
    terminal.press("\x03");
    terminal.see("your interruption");
    terminal.press("\x7f");
    terminal.send("!echo $((6 * 7)); cat .env");
    terminal.see("[output of echo");
    has(&terminal.text(), &["│ 42"]);
    assert_eq!(rig.request_count(), 0);
    terminal.send("explain");
    terminal.see("DONE");
    has(&rig.last().goal, &["explain", "42\nDB_PASSWORD=[secret hidden]"]);
    assert!(!rig.last().goal.contains("began"));
}

#[test]
fn what_a_typed_command_writes_beside_the_agents_is_the_users() {
    let rig = Rig::new(steps([exec("touch began; until test -e $(echo m)ine; do sleep 0.05; done")]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    wait_for("the command", || rig.work.join("began").exists());
    terminal.send("!touch mine");
    terminal.see("changed 1 file: began");
    terminal.send("/undo");
    terminal.see("while a command of yours ran");
}

#[test]
fn a_session_that_asks_before_edits_goes_on_asking_after_a_crash() {
    let rig = Rig::new(steps([exec("cat a.txt"), patch("one", "two"), exec("sed -i s/two/three/ a.txt")]));
    rig.write("a.txt", "one\n");
    let terminal = Terminal::open(&rig);
    terminal.press("\x1b[Z");
    terminal.see("asks before edits");
    terminal.send("go");
    terminal.see("Approve patch?");
    terminal.process.kill();
    rig.run(&["approve", "s"]);
    has(&rig.start(&["resume", "s"]).finish(3).err, &["asked before edits", "sed -i"]);
    assert_eq!(rig.read("a.txt"), "two\n");
}

#[test]
fn an_interruption_in_the_tui_leaves_the_job_and_its_end_starts_no_turn() {
    let job = call(
        "system_exec_start",
        json!({"command": "until [ -e end ]; do sleep 0.05; done", "wait_seconds": 0}),
    );
    let rig = Rig::new(steps([job, exec(HELD)]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("│ so-far");
    terminal.press("\x1b\x1b");
    terminal.see("interrupted: stopped by the user");
    terminal.send("/jobs");
    terminal.see("SESSION");
    rig.write("end", "");
    terminal.see("job 1, exit code 0");
    terminal.see_no("1 job");
    assert_eq!((rig.request_count(), rig.status()), (2, json!("interrupted")));
}

#[test]
fn init_and_review_are_skills_that_cost_no_words_until_they_are_invoked() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    terminal.send("/review the parser");
    terminal.see("DONE");
    has(&rig.requests()[0].text(), &["What to review: the parser"]);
    assert!(!rig.last().system.contains("- review") && !rig.last().system.contains("- init"));
    rig.run(&["run", "--skill", "init"]);
    has(&rig.last().text(), &["# Write AGENTS.md"]);
}
