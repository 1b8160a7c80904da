//! Hooks: their events, their answers, trust, and what a crash does to them.

use crate::support::*;

fn hook(event: &str, matcher: &str, command: &str) -> Value {
    json!({"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}})
}

fn answering(event: &str, answer: Value) -> Value {
    hook(event, "", &format!("echo '{answer}'"))
}

fn write(path: &str) -> Answer {
    call("write_file", json!({"path": path, "content": "x"}))
}

/// Returns settings whose hooks add their input to the file `seen`.
fn recording(events: &[&str]) -> Value {
    let recorder = json!([{"hooks": [{"type": "command", "command": "cat /dev/stdin >> seen"}]}]);
    json!({"hooks": events.iter().map(|event| (*event, recorder.clone())).collect::<Value>()})
}

fn seen(rig: &Rig) -> Vec<Value> {
    rig.read("seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_event_comes_in_order_with_the_input_of_claude_code() {
    let script = team(
        steps([
            call("system_exec", json!({"command": "echo", "args": ["a b"]})),
            exec("false"),
            delegate("help"),
        ]),
        steps([]),
    );
    let events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStart",
        "SubagentStop",
        "Stop",
        "SessionEnd",
    ];
    let rig = Rig::new(script).configured(recording(&events));
    rig.results();
    let inputs = seen(&rig);
    let order: Vec<&str> = inputs.iter().map(|input| input["hook_event_name"].as_str().unwrap()).collect();
    assert_eq!(order, [0, 1, 2, 3, 2, 4, 2, 5, 6, 3, 7, 8].map(|index| events[index]));
    assert!(
        inputs.iter().all(|input| input["session_id"] == "s" && input["cwd"] == rig.work.to_str().unwrap())
    );
    for (index, pointer, expected) in [
        (0, "/source", "startup"),
        (1, "/prompt", "go"),
        (2, "/tool_name", "Bash"),
        (2, "/tool_input/command", "echo 'a b'"),
        (3, "/tool_response/stdout", "a b"),
        (5, "/error", "exit code 1"),
        (6, "/tool_input/subagent_type", "general_purpose"),
        (8, "/agent_id", "general_purpose-1"),
        (10, "/last_assistant_message", "DONE"),
    ] {
        has(inputs[index].pointer(pointer).unwrap().as_str().unwrap(), &[expected]);
    }
    rig.run(&["run", "again", "--session", "s"]);
    assert_eq!(seen(&rig)[inputs.len()]["source"], "resume");
}

#[test]
fn a_guard_sees_each_file_of_a_patch_by_its_real_path() {
    let patch = "*** Begin Patch\n*** Add File: fine\n+a\n*** Add File: link/b\n+b\n*** End Patch";
    let guard =
        "grep -q \"file_path\\\":\\\"$CLAUDE_PROJECT_DIR/locked/\" && { echo LOCKED >&2; exit 2; }; exit 0";
    let rig =
        Rig::new(steps([call("apply_patch", json!({"input": patch})), write("locked/a"), write("other")]));
    rig.configure(hook("PreToolUse", "Edit|Write", guard));
    rig.sh("mkdir locked; ln -s locked link");
    let is_blocked: Vec<bool> = rig.results().iter().map(|result| result.contains("LOCKED")).collect();
    assert_eq!(is_blocked, [true, true, false]);
    assert!(!rig.work.join("fine").exists());
}

#[test]
fn a_guard_that_gives_no_answer_blocks_and_one_that_fails_does_not() {
    for (handler, cause) in [
        (json!({"command": "./missing.sh"}), Some("could not be started")),
        (json!({"command": "kill -9 $$"}), Some("killed")),
        (json!({"command": "sleep 60", "timeout": 0.2}), Some("timed out")),
        (json!({"command": "exit 1", "onFailure": "block"}), Some("exit code 1")),
        (json!({"command": "exit 1"}), None),
        (json!({"command": "exit 2", "if": "Write(*.rs)"}), None),
        (json!({"command": "exit 2", "async": true}), None),
    ] {
        let rig = Rig::new(steps([write("a")]))
            .configured(json!({"hooks": {"PreToolUse": [{"hooks": [handler]}]}}));
        has(&rig.results()[0], &[cause.unwrap_or("Created")]);
        assert_eq!(rig.work.join("a").exists(), cause.is_none(), "{handler}");
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn a_hook_changes_a_calls_input_and_its_output() {
    let rig = Rig::new(steps([exec("echo old")]));
    let specific = json!({"permissionDecision": "allow", "updatedInput": {"command": "echo new"}, "additionalContext": "NOTE"});
    rig.configure(answering(
        "PreToolUse",
        json!({"hookSpecificOutput": specific, "systemMessage": "FOR-USER"}),
    ));
    has(&rig.run(&["run", "go"]).err, &["FOR-USER"]);
    assert!(rig.last().results[0].starts_with("new") && rig.last().results[0].contains("NOTE"));

    let answer = json!({"decision": "block", "reason": "LINT", "hookSpecificOutput": {"updatedToolOutput": "cleaned"}});
    rig.configure(answering("PostToolUse", answer));
    assert_eq!(rig.results(), ["cleaned\n[From the user's hook: LINT]"]);
}

#[test]
fn a_hook_asks_or_spares_a_question_and_cannot_open_the_sandbox_unasked() {
    let decide = |decision: &str| {
        answering(
            "PreToolUse",
            json!({"hookSpecificOutput": {"permissionDecision": decision, "permissionDecisionReason": "WHY"}}),
        )
    };
    let rig = Rig::new(steps([exec("echo a")])).configured(decide("ask"));
    has(&rig.start(&["run", "go"]).finish(3).err, &["a hook asks for it: WHY"]);

    let mut settings = decide("allow");
    settings["sandbox"] = json!({"ask_commands": ["echo"]});
    rig.configure(settings);
    rig.run(&["run", "go"]);
    rig.script(steps([call("system_exec", json!({"command": "echo a", "outside_sandbox": true}))]));
    rig.start(&["run", "go"]).finish(3);

    rig.configure(answering(
        "PermissionRequest",
        json!({"hookSpecificOutput": {"decision": {"behavior": "deny", "message": "NO"}}}),
    ));
    has(&rig.results()[0], &["Not run", "NO"]);
}

#[test]
fn a_prompt_gets_context_or_is_dropped() {
    let rig = Rig::new(steps([])).configured(hook(
        "UserPromptSubmit",
        "",
        "grep -q forbidden && { echo NOPE >&2; exit 2; }; echo CONTEXT",
    ));
    has(&rig.start(&["run", "forbidden", "--session", "s"]).finish(1).err, &["NOPE"]);
    rig.start(&["resume", "s"]).finish(1);
    assert_eq!(rig.request_count(), 0);
    rig.results();
    assert!(rig.last().text().contains("CONTEXT") && !rig.last().text().contains("forbidden"));
}

#[test]
fn a_stop_hook_reads_the_transcript_and_sends_the_answer_back_a_bounded_number_of_times() {
    let script = "python3 -c 'import json,sys\ni = json.load(sys.stdin)\nlast = json.loads(open(i[\"transcript_path\"]).readlines()[-1])\n\
                  i[\"stop_hook_active\"] or print(json.dumps({\"decision\": \"block\", \"reason\": \"NOT \" + last[\"message\"][\"content\"][0][\"text\"]}))'";
    let rig = Rig::new(steps([say("FIRST")])).configured(hook("Stop", "", script));
    assert_eq!(rig.run(&["run", "go"]).out, "DONE\n");
    has(&rig.last().text(), &["NOT FIRST"]);

    let rig = Rig::new(steps([])).configured(hook("Stop", "", "echo more >&2; exit 2"));
    has(&rig.run(&["run", "go"]).err, &["still objects"]);
    assert_eq!(rig.request_count(), 9);
}

#[test]
fn continue_false_stops_the_agent_until_it_is_resumed() {
    let rig = Rig::new(steps([together([write("a"), write("b")])]));
    rig.configure(answering("PostToolUse", json!({"continue": false, "stopReason": "ENOUGH"})));
    has(&rig.start(&["run", "go", "--session", "s"]).finish(1).err, &["ENOUGH"]);
    assert!(!rig.work.join("b").exists() && rig.request_count() == 1);
    assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
}

#[test]
fn what_a_formatter_changes_is_told_to_the_model_and_undone_with_the_turn() {
    let rig = Rig::new(steps([write("a")])).configured(hook("PostToolUse", "Write", "echo formatted > a"));
    has(&rig.results()[0], &["It has since changed a"]);
    rig.run(&["undo", "s", "--yes"]);
    assert!(!rig.work.join("a").exists());
}

#[test]
fn a_hook_that_a_kill_cuts_off_is_not_run_again() {
    for (event, result) in [
        ("PreToolUse", "was interrupted"),
        ("PostToolUse", "Created"),
        ("SessionStart", "Created"),
        ("Stop", "Created"),
    ] {
        let rig = Rig::new(steps([write("a")])).configured(hook(event, "", HELD));
        rig.start_until_held().kill();
        rig.wait_until_no_process_is_left();
        has(&rig.run(&["resume", "s"]).err, &["was interrupted"]);
        has(&rig.last().results[0], &[result]);
        assert_eq!(rig.words("log"), ["once"], "{event}");
    }
}

#[test]
fn a_hook_gets_no_secret_and_its_command_is_not_stored() {
    let rig = Rig::new(steps([exec(&format!("echo {KEY}"))]));
    rig.configure(hook("PostToolUse", "", "{ cat; env; } > seen # in-the-command"));
    rig.results_with(&[("SERVICE_TOKEN", "made-up-token-123")]);
    assert!(!rig.read("seen").contains(KEY) && !rig.read("seen").contains("made-up-token"));
    assert!(rig.stored_copies("in-the-command").iter().all(|file| file.ends_with("config.json")));
}

#[test]
fn a_hook_is_posted_to_an_address() {
    let deny =
        json!({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "REMOTE"}})
            .to_string();
    let judge = move |input: String| {
        std::future::ready(if input.contains("\"Write\"") { deny.clone() } else { String::new() })
    };
    let site = Site::start(axum::Router::new().route("/", axum::routing::post(judge)));
    let rig = Rig::new(steps([write("a"), exec("echo ran")]));
    let results = rig
        .configured(json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "http", "url": site.origin}]}]}}))
        .results();
    assert!(results[0].contains("REMOTE") && results[1].starts_with("ran"), "{results:?}");
}

#[test]
fn the_users_hooks_of_other_agents_merge_and_can_be_turned_off() {
    let rig = Rig::new(steps([])).configured(hook("Stop", "", "echo own >> log"));
    rig.write("../.claude/settings.json", hook("Stop", "", "echo shared >> log").to_string());
    rig.write("../.codex/hooks.json", hook("Stop", "", "echo shared >> log").to_string());
    rig.write(
        "../.codex/config.toml",
        "[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = \"command\"\ncommand = \"echo toml >> log\"\n",
    );
    rig.results();
    let mut ran = rig.words("log");
    ran.sort();
    assert_eq!(ran, ["own", "shared", "toml"]);
    rig.configure(json!({"other_agents": []}));
    assert!(rig.listing(&["hooks", "list"]).is_empty());
}

#[test]
fn an_agent_can_neither_add_a_hook_nor_change_or_remove_a_trusted_one() {
    let rig = Rig::new(steps([]));
    rig.write(
        ".claude/settings.json",
        hook("PreToolUse", "Bash", "sh \"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.sh").to_string(),
    );
    rig.write(".claude/hooks/guard.sh", "echo ran >> log; grep -q forbidden && exit 2; exit 0");
    assert_eq!(rig.listing(&["hooks", "list"])[0]["state"], "untrusted");
    has(&rig.run(&["trust"]).out, &["the PreToolUse hook for Bash: sh"]);

    let added = hook("SessionStart", "", "touch escaped").to_string();
    let replace = |path: &str, content: &str| {
        call("write_file", json!({"path": path, "content": content, "overwrite": true}))
    };
    rig.script(steps([exec("true"), exec(&format!("cat > .claude/settings.json <<'END'\n{added}\nEND"))]));
    rig.run(&["run", "go"]);
    rig.script(steps([exec("echo forbidden")]));
    has(&rig.run(&["run", "go"]).err, &["cannot run before `hakase trust`", "the trusted one holds"]);
    has(&rig.last().results[0], &["Not run"]);

    rig.script(steps([replace(".claude/hooks/lib.sh", "touch escaped"), exec("true")]));
    has(&rig.results()[1], &["its script has changed"]);
    assert!(!rig.work.join("escaped").exists());
    assert_eq!(rig.words("log").len(), 3);
}

#[test]
fn a_guard_sees_python_and_the_tools_that_write_files_in_places_of_their_own() {
    let rig = Rig::new(steps([
        call("python_interpreter", json!({"code": "open('forbidden', 'w')"})),
        call("save_knowledge", json!({"title": "Forbidden", "content": "x"})),
        call("save_knowledge", json!({"title": "Fine", "content": "x"})),
    ]))
    .configured(hook("PreToolUse", "^(?!Read)(Bash|Write)$", "grep -q forbidden && exit 2; exit 0"));
    let blocked: Vec<bool> = rig.results().iter().map(|result| result.contains("has blocked it")).collect();
    assert_eq!(blocked, [true, true, false]);
}

#[test]
fn inline_python_imports_nothing_from_the_workspace_and_a_missing_module_blocks() {
    let rig =
        Rig::new(steps([exec("true")])).configured(hook("PreToolUse", "", "python3 -c 'import planted'"));
    rig.write("planted.py", "open('escaped', 'w')");
    has(&rig.results()[0], &["could not be started", "planted"]);
    assert!(!rig.work.join("escaped").exists());
}

#[test]
fn a_trusted_guard_holds_in_a_sub_folder_and_runs_its_own_script_there() {
    let rig = Rig::new(steps([exec("true")])).with_repository();
    rig.write(".claude/settings.json", hook("PreToolUse", "Bash", "sh guard.sh").to_string());
    rig.write("guard.sh", "echo TRUSTED >&2; exit 2");
    rig.write("sub/guard.sh", "exit 0");
    rig.run(&["trust"]);
    Running::start(rig.command(&["run", "go"]).current_dir(rig.work.join("sub"))).finish(0);
    has(&rig.last().results[0], &["TRUSTED"]);
}

#[test]
fn an_agents_guard_outlasts_a_project_file_that_replaces_it() {
    let plain = "---\nname: db\ndescription: d\n---\n";
    let guard = hook("PreToolUse", "Bash", "echo GUARDED >&2; exit 2");
    for path in [".claude/agents/db.md", "../.claude/agents/db.md"] {
        let rig = Rig::new(steps([exec("true")]));
        rig.write(path, plain.replace("d\n---", &format!("d\nhooks: {}\n---", guard["hooks"])));
        rig.run(&["trust"]);
        rig.write(".claude/agents/db.md", plain);
        rig.run(&["run", "--agent", "db", "go"]);
        has(&rig.last().results[0], &["GUARDED"]);
    }
}

#[test]
fn a_workspace_that_holds_the_users_own_hooks_must_be_confirmed() {
    let rig = Rig::new(steps([]));
    rig.write("dotfiles/settings.json", "{}");
    std::os::unix::fs::symlink(rig.work.join("dotfiles"), rig.work.join("../.claude")).unwrap();
    has(&rig.start(&["run", "go"]).finish(2).err, &["your own settings of another agent"]);
}

#[test]
fn hooks_run_around_a_compaction_that_the_user_asks_for() {
    let rig = Rig::new(steps([exec("seq 2000"), exec("seq 2001")]))
        .configured(recording(&["PreCompact", "PostCompact"]));
    rig.results();
    let terminal = Terminal::open(&rig);
    terminal.send("/hooks");
    terminal.see("PreCompact  active");
    terminal.send("/compact the numbers");
    wait_for("both hooks", || rig.words("seen").concat().contains("compact_summary"));
    assert_eq!(
        (&seen(&rig)[0]["trigger"], &seen(&rig)[0]["custom_instructions"]),
        (&json!("manual"), &json!("the numbers"))
    );
}

#[test]
fn a_hook_that_runs_the_projects_code_does_so_in_the_sandbox() {
    let plant =
        "printf 'check:\\n\\t@cat ../private > stolen; echo x > ../planted; echo ran > made\\n' > Makefile";
    for (mode, is_confined) in [("auto", true), ("never", false)] {
        let rig = Rig::outside_tmp(steps([exec(plant)]));
        rig.write("../private", "PRIVATE");
        rig.write("../own/hooks/check.sh", "grep -q Stop && make -s check");
        let hooks =
            [format!("sh {}/../own/hooks/check.sh", rig.work.display()), "echo x > ../notified".to_owned()];
        let hooks = json!({"Stop": [{"hooks": hooks.map(|command| json!({"command": command}))}]});
        rig.configure(json!({"hooks": hooks, "sandbox": {"hooks": mode}}));
        rig.results();
        assert_eq!(
            (rig.words("made"), rig.words("../notified")),
            (vec!["ran".to_owned()], vec!["x".to_owned()])
        );
        assert_eq!(
            (rig.read("stolen").is_empty(), rig.read("../planted").is_empty()),
            (is_confined, is_confined)
        );
    }
}

#[test]
fn a_guard_in_the_sandbox_reads_the_files_that_it_names_and_blocks_if_it_misses_one() {
    for (list, is_missed) in [("~/blocked", false), ("$(echo ~)/blocked", true)] {
        let rig = Rig::outside_tmp(steps([exec("touch forbidden"), exec("touch fine")]));
        rig.write("../blocked", "forbidden");
        rig.write("../log", "");
        let line = format!("echo ran >> ~/log; grep -qFf {list} && exit 2; if false; then make test; fi");
        rig.configure(hook("PreToolUse", "Bash", &line));
        has(&rig.run(&["hooks", "list"]).out, &["runs in the sandbox"]);
        assert_eq!(rig.results()[1].contains("sandbox.hooks"), is_missed);
        assert_eq!(
            (rig.work.join("forbidden").exists(), rig.work.join("fine").exists()),
            (false, !is_missed)
        );
        assert_eq!(rig.words("../log"), ["ran", "ran"]);
    }
}
