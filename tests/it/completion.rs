//! An answer stands only on evidence.

use crate::support::*;

fn task(arguments: Value) -> Answer {
    call("task", arguments)
}

fn create(title: &str) -> Answer {
    task(json!({"action": "create", "title": title}))
}

fn check(command: &str) -> Answer {
    call("system_exec", json!({"command": command, "purpose": "validation"}))
}

fn write(path: &str) -> Answer {
    call("write_file", json!({"path": path, "content": "x"}))
}

fn caveats(rig: &Rig) -> String {
    events(&rig.run(&["run", "go", "--json"]).out, "finished")[0]["caveats"].to_string()
}

#[test]
fn an_answer_goes_back_while_the_runs_own_tasks_are_open() {
    let rig = Rig::new(steps([
        create("Mine"),
        say("All done."),
        task(json!({"action": "update", "id": "t2", "status": "completed"})),
    ]));
    rig.run(&["board", "new", "The user's"]);
    assert_eq!(rig.run(&["run", "go"]).out, "DONE\n");
    assert_eq!((rig.last().times_told("t2 [pending] Mine"), rig.last().times_told("The user's")), (1, 0));
}

#[test]
fn work_that_stays_open_pauses_and_blocks_no_other_session_or_turn() {
    let rig = Rig::new(steps([create("Never")]));
    has(
        &rig.start(&["run", "go", "--session", "s", "--until-done"]).finish(3).err,
        &["a task is still open", "t1 [pending] Never"],
    );
    assert!(rig.request_count() <= 8 && rig.status() == "paused");
    rig.script(|_| say("DONE"));
    rig.run(&["run", "go"]);
    rig.start(&["resume", "s"]).finish(3);
    rig.run(&["sessions", "fork", "s", "copy"]);
    rig.start(&["resume", "copy"]).finish(3);
    has(&rig.run(&["run", "something else", "--session", "s"]).err, &["caveat: a task was not done: t1"]);
    assert!(!rig.run(&["run", "and then", "--session", "s"]).err.contains("caveat"));

    rig.script(steps([
        task(json!({"action": "claim", "id": "t1"})),
        say("Hm."),
        task(json!({"action": "fail", "id": "t1"})),
    ]));
    has(&caveats(&rig), &["t1 [failed"]);
    assert_eq!(rig.last().times_told("still open"), 1);
}

#[test]
fn a_task_that_is_deleted_taken_or_failed_does_not_pass_for_done() {
    let rig = Rig::new(steps([create("Hard"), task(json!({"action": "delete", "id": "t1"}))]));
    has(&caveats(&rig), &["deleted, not done: t1"]);

    rig.script(steps([create("Theirs")]));
    rig.start(&["run", "go", "--session", "s", "--max-steps", "1"]).finish(3);
    rig.run(&["board", "claim", "t2"]);
    has(&rig.run(&["resume", "s", "--max-steps", "2"]).err, &["not done: t2"]);

    rig.script(steps([create("Doomed"), task(json!({"action": "fail", "id": "t3"}))]));
    has(&rig.start(&["run", "go", "--session", "t", "--until-done"]).finish(3).err, &["a task has failed"]);
    rig.run(&["board", "cancel", "t3"]);
    rig.run(&["resume", "t"]);
}

#[test]
fn a_validation_is_not_cleared_by_one_elsewhere_or_by_a_kill() {
    let inside = |folder| {
        call("system_exec", json!({"command": "test -e ok", "working_dir": folder, "purpose": "validation"}))
    };
    let rig = Rig::new(steps([inside("a"), inside("b"), check(HELD)]));
    ["a/no", "b/ok"].iter().for_each(|path| rig.write(path, ""));
    rig.start_until_held().kill();
    has(&rig.run(&["resume", "s"]).err, &["`cd a && test -e ok` failed", "the-end` failed"]);
}

#[test]
fn verify_is_run_by_us_under_pipefail_and_its_output_goes_to_the_model() {
    let rig = Rig::new(steps([say("Trust me."), write("proof")]));
    let command = r#"echo ran >> log; { test -e proof || { echo NO-PROOF$HAKASE_HOME >&2; false; }; } | cat"#;
    let out = rig.run(&["run", "go", "--verify", command, "--json"]).out;
    assert_eq!(events(&out, "verified").iter().map(|event| &event["ok"]).collect::<Vec<_>>(), [false, true]);
    assert_eq!(
        (
            &events(&out, "sent_back")[0]["reason"],
            rig.last().times_told("NO-PROOF\n"),
            rig.words("log").len()
        ),
        (&json!("verify"), 1, 2)
    );
}

#[test]
fn verify_that_keeps_failing_pauses_within_twelve_calls_and_holds_across_resumes() {
    let scripts: [fn(&Request) -> Answer; 3] = [
        |request| if request.step % 2 == 0 { exec("false") } else { say("DONE") },
        |_| say("DONE"),
        |request| if request.step % 2 == 0 { exec("true") } else { say("DONE") },
    ];
    for (script, command) in scripts.into_iter().zip([
        "echo $RANDOM; test -e proof",
        "date +%N; test -e proof",
        "echo in 0.${RANDOM}s; test -e proof",
    ]) {
        let rig = Rig::new(script);
        let printed =
            rig.start(&["run", "go", "--session", "s", "--until-done", "--verify", command]).finish(3);
        assert!(printed.out.is_empty() && printed.err.contains("no progress") && rig.request_count() <= 12);
        rig.start(&["resume", "s"]).finish(3);
        let before = rig.request_count();
        rig.write("proof", "");
        assert_eq!((rig.run(&["resume", "s"]).out.as_str(), rig.request_count()), ("DONE\n", before));
    }
}

#[test]
fn with_progress_verify_gets_ten_more_tries_and_with_until_done_any_number() {
    let rig = Rig::new(|request| {
        if request.step % 2 == 0 { exec(&format!("echo {} >> log", request.step)) } else { say("DONE") }
    });
    rig.start(&["run", "go", "--session", "s", "--verify", "test $(wc -l < log) -ge 25"]).finish(3);
    assert_eq!(rig.words("log").len(), 11);
    rig.run(&["resume", "s", "--until-done"]);
    assert_eq!(rig.words("log").len(), 25);
}

#[test]
fn a_kill_during_verify_is_no_success_and_verify_is_run_again() {
    let rig = Rig::new(steps([]));
    let running = rig.start(&["run", "go", "--session", "s", "--verify", HELD]);
    wait_for("the check", || !rig.words("log").is_empty());
    running.kill();
    rig.wait_until_no_process_is_left();
    assert_eq!(rig.status(), "interrupted");
    rig.write("release", "");
    rig.run(&["resume", "s"]);
    assert_eq!((rig.words("log").len(), rig.request_count()), (2, 1));
}

#[test]
fn a_validation_that_failed_or_is_stale_is_pointed_out_once_and_recorded() {
    let rig = Rig::new(steps([check("false | cat"), check("true")]));
    has(&caveats(&rig), &["`false | cat` failed"]);
    assert_eq!((rig.request_count(), rig.last().times_told("Before you finish")), (4, 1));

    rig.script(steps([check("true"), write("a")]));
    has(&rig.run(&["run", "go"]).err, &["caveat: the validation `true` is stale"]);
    rig.script(steps([check("test -e b"), write("b"), say("Done?"), check("test -e b"), exec("false")]));
    assert_eq!(caveats(&rig), "null");

    rig.script(team(steps([check("true"), delegate("a")]), steps([write("c"), check("false")])));
    has(&caveats(&rig), &["`true` is stale", "in a sub-agent, the validation `false` failed"]);
    has(&rig.last().results[1], &["`false` failed"]);
}

fn code(path: &str, content: &str) -> Answer {
    call("write_file", json!({"path": path, "content": content}))
}

fn replace(path: &str, old: &str, new: &str) -> Answer {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

/// A project whose one test fails until `tool.py` is mended.
fn failing_project() -> Rig {
    let rig = Rig::new(steps([])).with_repository();
    rig.write("tool.py", "value = 1\n");
    rig.write("test_tool.py", "import unittest, tool\nclass T(unittest.TestCase):\n    def test(self):\n        assert tool.value == 2\n");
    rig.sh("git add -A && git commit -qm project");
    rig
}

#[test]
fn red_and_then_green_is_clean_however_the_check_is_spelled() {
    let rig = failing_project();
    rig.script(steps([
        check("no-such-runner test_tool.py"),
        check("python3 -B -c 'import tool' && python3 -m unittest"),
        replace("tool.py", "1", "1 + 1"),
        replace(
            "test_tool.py",
            "    def test(self):\n",
            "    def test_more(self):\n        assert tool.value\n    def test(self):\n",
        ),
        check("python3 -c 'import tool' && env python3 -m unittest -v 2>&1 | tail -3"),
        write("CHANGES.md"),
    ]));
    assert_eq!((caveats(&rig).as_str(), rig.request_count()), ("null", 7));
}

#[test]
fn a_mistaken_line_and_a_real_failure_are_both_settled_by_an_unmarked_test_run() {
    let rig = failing_project();
    rig.script(steps([
        check("no-such-runner -k test"),
        check("python3 -m unittest"),
        replace("tool.py", "1", "1 + 1"),
        exec(&format!("cd {} && python3 -m unittest 2>&1 | tail -4", rig.work.display())),
    ]));
    assert_eq!((caveats(&rig).as_str(), rig.request_count()), ("null", 5));
}

#[test]
fn an_answer_that_follows_a_failed_edit_says_so() {
    let patch = || call("patch", json!({"path": "new.txt", "old_string": "", "new_string": "x"}));
    let rig = Rig::new(steps([patch(), say("I have added it.")]));
    has(&caveats(&rig), &["an edit with patch failed"]);
    has(&rig.last().results[0], &["To create it, call write_file."]);

    rig.script(steps([patch(), write("new.txt")]));
    assert_eq!(caveats(&rig), "null");
}

#[test]
fn an_answer_that_follows_an_invalid_call_says_that_it_did_not_run() {
    let invalid = || call("search_files", json!({"regex": "x"}));
    let rig = Rig::new(steps([invalid(), say("No file has it.")]));
    has(&caveats(&rig), &["search_files was invalid and did not run"]);
    has(&rig.last().results[0], &["Usage: search_files(", "make it again"]);

    rig.script(steps([together([invalid(), exec("true")])]));
    has(&caveats(&rig), &["search_files was invalid"]);
    rig.script(steps([invalid(), call("search_files", json!({"pattern": "x"}))]));
    assert_eq!(caveats(&rig), "null");
}

#[test]
fn a_whole_call_in_place_of_its_arguments_runs_at_once() {
    let whole = json!({"type": "function", "function": "system_exec", "arguments": {"command": "echo ran"}});
    let rig = Rig::new(steps([call("system_exec", whole)]));
    has(&rig.results()[0], &["ran\n[exit code 0]"]);
}

#[test]
fn code_that_was_changed_and_never_run_goes_back_once() {
    let rig = Rig::new(steps([code("a.py", "def broken(:\n"), exec("cat a.py"), exec("python3 a.py")]));
    has(&caveats(&rig), &["since the change to a.py"]);
    assert_eq!(rig.last().times_told("Before you finish"), 1);

    rig.script(steps([exec("echo 'print(1)' > b.py"), say("It works."), exec("python3 b.py")]));
    assert_eq!((caveats(&rig).as_str(), rig.last().times_told("b.py")), ("null", 1));
    rig.script(team(steps([code("c.py", "print(1)"), delegate("try it")]), steps([exec("python3 c.py")])));
    assert_eq!(caveats(&rig), "null");
}

#[test]
fn a_test_that_is_weakened_between_red_and_green_is_named() {
    let rig = failing_project();
    let unittest = || check("python3 -m unittest");
    rig.script(steps([
        unittest(),
        code("other.py", ""),
        exec("sed -i 's/== 2/>= 0 + 1/' test_tool.py"),
        unittest(),
    ]));
    has(&caveats(&rig), &["changed the check itself, in test_tool.py"]);
}

#[test]
fn verify_whose_script_the_agent_has_changed_is_no_clean_pass() {
    let rig = Rig::new(steps([exec("sed -i '1i exit 0' gate.sh")]));
    rig.write("gate.sh", "exit 1\n");
    has(
        &rig.run(&["run", "go", "--verify", "sh gate.sh"]).err,
        &["caveat: `sh gate.sh` passed after", "gate.sh"],
    );
}

#[test]
fn a_tool_call_that_is_only_written_out_is_no_answer() {
    let spelled = r#"{"name": "write_file", "arguments": {"path": "a", "content": "x"}}"#;
    let rig = Rig::new(steps([say(spelled), write("a")]));
    assert_eq!((rig.run(&["run", "go"]).out.as_str(), rig.read("a").as_str()), ("DONE\n", "x"));

    rig.script(move |_| say(spelled));
    has(&rig.start(&["run", "go"]).finish(3).err, &["tool call is written out as text"]);
}

#[test]
fn a_test_run_that_shows_a_failure_counts_although_it_is_not_marked_or_its_exit_code_is_hidden() {
    for run in [exec("python3 -m unittest 2>&1 | tail -5"), check("python3 -m unittest; echo $?")] {
        let rig = failing_project();
        rig.script(steps([replace("tool.py", "1", "30"), run, exec("python3 -c 'import tool'")]));
        has(&caveats(&rig), &["python3 -m unittest", "failed"]);
    }
    let rig = failing_project();
    rig.script(steps([exec("python3 -m unittest")]));
    assert_eq!(caveats(&rig), "null", "it has only looked at what fails");
}

#[test]
fn neither_the_command_that_edits_code_nor_a_job_that_crashes_has_run_it() {
    let rig = Rig::new(steps([exec("python3 - <<END\nopen('a.py', 'w').write('def broken(:')\nEND")]));
    has(&caveats(&rig), &["since the change to a.py"]);
    rig.script(steps([
        code("b.py", "def broken(:"),
        call("system_exec_start", json!({"command": "python3 b.py"})),
    ]));
    has(&caveats(&rig), &["since the change to b.py"]);
}

#[test]
fn a_test_that_is_all_that_changed_is_named_unless_the_turn_made_it() {
    let rig = failing_project();
    rig.script(steps([replace("test_tool.py", "== 2", "== 1"), exec("python3 -m unittest")]));
    has(&caveats(&rig), &["changed the check itself, in test_tool.py"]);

    let run = || check("python3 test_new.py");
    rig.script(steps([
        code("test_new.py", "assert os\n"),
        run(),
        replace("test_new.py", "assert os", "import os; assert os"),
        run(),
    ]));
    assert_eq!(caveats(&rig), "null");
}
