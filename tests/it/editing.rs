//! Finding and editing code in few calls: globs, context lines, several edits at once, and OpenAI's patch format.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn patch(path: &str, old: &str, new: &str) -> Answer {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

fn apply_patch(body: &str) -> Answer {
    call("apply_patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch")}))
}

#[test]
fn files_are_found_by_name_and_a_miss_looks_further() {
    let find = |pattern: &str| call("find_files", json!({"pattern": pattern}));
    let patterns = ["test_*.py", "src/*.{py,rs}", "*.log", "readme*", "*.go", "key.*", "["];
    let rig = Rig::new(steps([together(patterns.map(find))]));
    let rig = rig.configured(json!({"sandbox": {"deny_roots": ["private"]}}));
    for path in
        ["src/a.py", "src/deep/test_b.py", "build/test_c.py", "build/x.log", "README.md", "private/key.txt"]
    {
        rig.write(path, "");
    }
    rig.write(".gitignore", "build/\n");
    let results = rig.results();
    assert_eq!(results[..2], ["src/deep/test_b.py\n", "src/a.py\n"]);
    has(&results[2], &["git ignores", "build/x.log"]);
    has(&results[3], &["letter case", "README.md"]);
    assert_eq!(results[4..6], ["No file matches."; 2]);
    has(&results[6], &["not a valid glob"]);
}

#[test]
fn installed_packages_are_searched_only_when_they_are_named() {
    let search = |pattern: &str, path: &str| call("search_files", json!({"pattern": pattern, "path": path}));
    let rig =
        Rig::new(steps([together([search("needle", "."), search("needle", "env"), search("only", ".")])]));
    rig.write("a.py", "needle");
    for path in ["env/pyvenv.cfg", "web/node_modules/b.js"] {
        rig.write(path, "needle only");
    }
    let results = rig.results();
    assert_eq!(results[0], "a.py:1:needle\n");
    has(&results[1], &["env/pyvenv.cfg:1:"]);
    has(&results[2], &["env", "web/node_modules", "give one as path"]);
}

#[test]
fn a_search_shows_context_and_matches_across_any_line_end() {
    let search = |arguments| call("search_files", arguments);
    let rig = Rig::new(steps([together([
        search(json!({"pattern": "needle", "context": 1, "path": "a.txt"})),
        search(json!({"pattern": r"two\nneedle"})),
        search(json!({"pattern": "one.*?two", "multiline": true, "path": "b.txt"})),
        search(json!({"pattern": "API_KEY|PORT", "context": 3})),
    ])]));
    rig.write("a.txt", "one\ntwo\nneedle\nfour\nfive\nsix\nneedle\n");
    rig.write("b.txt", "\u{feff}one\r\ntwo\r\nneedle\r\n");
    rig.write(".env", "PORT=1\nAPI_KEY=abcdefgh12345678\n");
    let results = rig.results();
    assert_eq!(results[0], "a.txt-2-two\na.txt:3:needle\na.txt-4-four\n--\na.txt-6-six\na.txt:7:needle\n");
    assert_eq!(results[1], "a.txt:2:two\na.txt:3:needle\nb.txt:2:two\nb.txt:3:needle\n");
    assert_eq!(results[2], "b.txt:1:one\nb.txt:2:two\n");
    assert!(!results[3].contains("PORT=1"), "{}", results[3]);
}

#[test]
fn a_cut_output_is_searched() {
    let rig = Rig::new(|request| match request.results.first() {
        None => exec("seq 100000 200000"),
        Some(cut) if request.step == 1 => {
            let handle = cut.split("handle=\"").nth(1).unwrap().split('"').next().unwrap();
            call("read_output", json!({"handle": handle, "pattern": "^150000$"}))
        }
        _ => say("DONE"),
    });
    assert_eq!(
        rig.results()[1],
        "[offset=349986]\n149998\n149999\n150000\n150001\n150002\n150003\n150004\n150005\n"
    );
}

#[test]
fn several_edits_are_made_together_or_not_at_all() {
    let edit = |old: &str, new: &str| json!({"old_string": old, "new_string": new});
    let rig = Rig::new(steps([
        call("patch", json!({"path": "a", "edits": [edit("one", "1"), edit("absent", "x")]})),
        call("patch", json!({"path": "a", "old_string": "one"})),
        call(
            "patch",
            json!({"path": "a", "old_string": "", "edits": [edit("one", "1"), edit("1\ntwo", "1\n2")]}),
        ),
    ]));
    rig.write("a", "one\r\ntwo\r\n");
    let results = rig.results();
    has(&results[0], &["was not changed", "In edit 2"]);
    has(&results[1], &["give both"]);
    assert_eq!(rig.read("a"), "1\r\n2\r\n");
}

#[test]
fn a_failed_edit_stops_the_writes_behind_it_but_not_the_reads() {
    let read = call("read_file", json!({"path": "a"}));
    let calls = [
        patch("a", "one", "1"),
        patch("a", "absent", "x"),
        patch("a", "1", "2"),
        exec("touch ran"),
        read,
        delegate("x"),
    ];
    let rig = Rig::new(steps([together(calls), patch("a", "1", "3")]));
    rig.write("a", "one\n");
    let results = rig.results();
    for skipped in [2, 3, 5] {
        has(&results[skipped], &["Not run, since an edit before it"]);
    }
    assert_eq!((results[4].as_str(), rig.read("a").as_str()), ("1\t1\n", "3\n"));
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn an_edit_that_breaks_the_syntax_is_told_at_once() {
    let rig = Rig::new(steps([together([
        patch("a.py", "f():", "f(:"),
        patch("a.py", "pass", "return"),
        patch("a.py", "f(:", "f():"),
        patch("a.json", "1,", "1"),
        patch("a.sh", "fi", ""),
    ])]));
    rig.write("a.py", "open('ran', 'w')\ndef f():\n    pass\n");
    rig.write("a.json", "// settings\n{\"a\": 1, \"b\": 2}");
    rig.write("a.sh", "if true; then :; fi\n");
    let results = rig.results();
    has(&results[0], &["a.py now has a syntax error: line 2"]);
    assert_eq!(results[1..3], ["Patched a.py at line 3.", "Patched a.py at line 2."]);
    has(&results[3], &["a.json now has a syntax error"]);
    has(&results[4], &["a.sh now has a syntax error"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn a_dialect_is_no_syntax_error_and_a_trailing_comma_in_plain_json_is_one() {
    let write = |(path, content): (&str, &str)| call("write_file", json!({"path": path, "content": content}));
    let files = [
        ("package.json", "{\"a\": 1,}"),
        ("tsconfig.json", "{\"a\": 1,}"),
        ("commented.json", "// why\n{}"),
        ("rows.json", "{}\n{}\n"),
        ("z.sh", "#!/bin/zsh\nfor a (b) { : }\n"),
        ("template.py", "import {{ name }}\n"),
    ];
    let rig = Rig::new(steps([together(files.map(write)), patch("App.js", "null", "<b>hi</b>")]));
    rig.write("App.js", "const app = () => null;\n");
    let flagged = Vec::from_iter(rig.results().iter().map(|result| result.contains("syntax error")));
    assert_eq!(flagged, [true, false, false, false, false, false, false]);
}

#[test]
fn a_path_from_the_shells_folder_is_corrected() {
    let rig = Rig::new(steps([exec("cd src"), call("read_file", json!({"path": "a.py"}))]));
    rig.write("src/a.py", "");
    has(&rig.results()[1], &["ignore cd", "\"src/a.py\""]);
}

#[test]
fn a_check_that_fails_edit_after_edit_earns_one_piece_of_advice() {
    let rig = Rig::new(|request| match request.step {
        step @ 0..6 => together([
            patch("a.c", &format!("v{step}"), &format!("v{}", step + 1)),
            call("system_exec", json!({"command": "cat a.c; false", "purpose": "validation"})),
        ]),
        _ => say("DONE"),
    });
    rig.write("a.c", "v0\n");
    rig.results();
    assert_eq!(
        (rig.requests()[3].times_told("rounds of edits"), rig.last().times_told("4 rounds of edits to a.c")),
        (0, 1)
    );
}

const WHOLE_PATCH: &str = "*** Add File: new/c.txt\n+made\n*** Update File: a.txt\n@@\n one\n-two\n+2\n\
                           *** Update File: run\n*** Move to: bin/run\n@@\n-old\n+new\n*** Delete File: b.txt";

fn rig_for_whole_patch<const N: usize>(answers: [Answer; N]) -> Rig {
    let rig = Rig::new(steps(answers)).configured(json!({"model_name": "gpt-5.2"}));
    rig.write("a.txt", "one\r\ntwo\r\n");
    rig.write("b.txt", "gone\n");
    rig.write("run", "old\n");
    rig.sh("chmod 755 run");
    rig
}

#[test]
fn openais_models_get_their_patch_format_and_it_can_be_undone() {
    let rig = rig_for_whole_patch([apply_patch(WHOLE_PATCH)]);
    has(&rig.results()[0], &["Patched a.txt", "Created new/c.txt", "Deleted b.txt"]);
    let tools = rig.last().tools;
    assert!(
        tools.contains(&"apply_patch".to_owned())
            && !tools.contains(&"patch".to_owned())
            && tools.len() <= 18
    );
    assert_eq!(
        ["a.txt", "new/c.txt", "bin/run"].map(|path| rig.read(path)),
        ["one\r\n2\r\n", "made\n", "new\n"]
    );
    assert_eq!(rig.work.join("bin/run").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert!(!rig.work.join("b.txt").exists() && !rig.work.join("run").exists());
    rig.run(&["undo", "s", "--yes"]);
    assert_eq!(
        ["a.txt", "b.txt", "run", "bin/run"].map(|path| rig.read(path)),
        ["one\r\ntwo\r\n", "gone\n", "old\n", ""]
    );
}

#[test]
fn a_patch_that_does_not_apply_everywhere_changes_nothing() {
    let with = |more: &str| apply_patch(&format!("{WHOLE_PATCH}\n{more}"));
    let rig = rig_for_whole_patch([
        with("*** Update File: a.txt\n@@\n-absent\n+x"),
        with("*** Add File: unread\n+x"),
        with("*** Add File: ../outside\n+x"),
    ]);
    rig.write("unread", "mine\n");
    let results = rig.results();
    has(&results[0], &["Nothing was changed", "hunk 1"]);
    has(&results[1], &["unread already exists"]);
    assert_eq!(
        ["a.txt", "b.txt", "unread", "../outside"].map(|path| rig.read(path)),
        ["one\r\ntwo\r\n", "gone\n", "mine\n", ""]
    );
}

#[test]
fn the_rules_for_patch_and_a_skills_limits_hold_for_apply_patch() {
    let rig = rig_for_whole_patch([apply_patch(WHOLE_PATCH)]);
    rig.write("skills/docs.md", skill("docs", "allowed-tools: Edit(new/**)\n", "Go."));
    rig.run(&["run", "--skill", "docs"]);
    has(&rig.last().results[0], &["allows only"]);
    rig.configure(json!({"sandbox": {"permissions": {"write_file": "deny"}}}));
    has(&rig.results()[0], &["denied apply_patch"]);
    assert_eq!(rig.read("b.txt"), "gone\n");
}

#[test]
fn a_patch_that_a_crash_cut_off_says_which_files_it_reached() {
    for (restore, expected) in [(":", "Deleted b.txt"), ("echo gone > b.txt", "was not applied to: b.txt.")] {
        let rig = rig_for_whole_patch([apply_patch(WHOLE_PATCH)]);
        rig.results();
        let cut = "DELETE FROM entries WHERE seq > (SELECT seq FROM entries WHERE kind = 'intent');
                   UPDATE sessions SET status = 'running'";
        rig.database().execute_batch(cut).unwrap();
        rig.sh(restore);
        rig.run(&["resume", "s"]);
        has(&rig.last().results[0], &["Patched a.txt", expected]);
        assert_eq!(rig.read("a.txt"), "one\r\n2\r\n");
    }
}
