//! What a model is told before its first call, and how it reaches the tools that are not defined there.

use crate::language_servers::with_server;
use crate::support::*;

#[test]
fn it_holds_the_date_the_state_of_git_and_the_tree_within_the_budget() {
    let mut settings = with_server("true");
    settings["sandbox"] = json!({"deny_roots": ["private"]});
    let rig = Rig::new(steps([])).configured(settings);
    for path in ["src/main.py", "b.txt", "c.txt", "private/plan.txt"] {
        rig.write(path, "one\n");
    }
    rig.write(".gitignore", "build/\n");
    let rig = rig.with_repository();
    rig.sh("git switch -qc topic; echo two >> a.txt; echo two >> b.txt; git add b.txt; touch c.txt; echo two >> private/plan.txt
            mkdir new build; touch new/x build/junk; for n in $(seq 400); do touch z-a-rather-long-name-$n; done");
    rig.run(&["run", "go", "--timeout", "10m"]);
    let request = rig.last();
    let today = rig.sh("date +%F");
    has(
        &request.system,
        &[today.trim(), "time limit of 10m", "On PATH: git", " first\n", "src/", "build/, "],
    );
    has(&request.system, &["on branch topic; staged: b.txt; not staged: a.txt; untracked: new, z-a"]);
    has(&request.system, &["code_navigation(action: definition|references|symbols|rename, path"]);
    assert!(!request.system.contains("plan.txt") && !request.system.contains("junk"));
    assert!(
        request.size < 20_000 && request.tools.len() <= 18,
        "{} bytes, {:?}",
        request.size,
        request.tools
    );
    for tool in ["python_interpreter", "web_search", "fetch_url"] {
        assert!(request.tools.contains(&tool.to_owned()));
    }
}

#[test]
fn a_later_turn_keeps_the_prompt_and_hears_only_of_a_new_branch() {
    let rig = Rig::new(steps([exec("echo two >> a.txt")])).with_repository();
    rig.results();
    rig.run(&["run", "--continue", "more"]);
    assert_eq!(rig.last().said, ["more"]);
    rig.sh("git switch -qc other");
    rig.run(&["run", "-c", "again"]);
    assert_eq!(
        (rig.last().times_told("on branch other"), &rig.last().system),
        (1, &rig.requests()[0].system)
    );
}

#[test]
fn a_deferred_tool_is_called_through_one_tool_or_by_name_and_the_prefix_stays() {
    let through =
        |tool: &str, arguments: Value| call("call_tool", json!({"tool": tool, "arguments": arguments}));
    let rig = Rig::new(steps([together([
        through("save_knowledge", json!({"title": "Tea", "content": "Green."})),
        call("recall_knowledge", json!({"name": "Tea"})),
        through("recall_knowledge", json!({})),
        through("recal_knowledge", json!({})),
        through("cronjob", json!({"action": "list"})),
    ])]));
    let rig = rig.configured(json!({"sandbox": {"permissions": {"cronjob": "deny"}}}));
    let printed = rig.run(&["run", "go", "--json"]).out;
    let (first, last) = (&rig.requests()[0], rig.last());
    has(&first.system, &["- recall_knowledge(name): Read a note"]);
    assert!(
        !first.tools.contains(&"recall_knowledge".to_owned()) && first.body["tools"] == last.body["tools"]
    );
    has(
        &last.results.join("\n"),
        &["Green.", "Usage: recall_knowledge(", "did you mean \"recall_knowledge\"", "denied cronjob"],
    );
    assert_eq!(events(&printed, "tool_started")[0]["tool"], "save_knowledge");
}

#[test]
#[ignore = "slow"]
fn the_model_is_told_how_long_a_command_took_and_when_time_runs_out() {
    let rig = Rig::new(steps([exec("true"), exec("sleep 8"), exec(":")]));
    rig.run(&["run", "go", "--timeout", "12s"]);
    let warnings: Vec<usize> =
        rig.requests().iter().map(|request| request.times_told("of the time limit is left")).collect();
    assert_eq!(warnings[..3], [0, 0, 1]);
    has(&rig.last().results[1], &["[took "]);
}

#[test]
fn a_rule_file_imports_the_projects_files_and_no_others() {
    let rig = Rig::new(steps([]));
    rig.write("CLAUDE.md", "\u{feff}See @docs/a.md.\r\n`@docs/code.md` @../outside.md @.env @types/node\r\n");
    rig.write("docs/a.md", "RULE-A @b.md @../CLAUDE.md");
    rig.write("docs/b.md", "RULE-B");
    for path in ["docs/code.md", "../outside.md"] {
        rig.write(path, "UNWANTED");
    }
    rig.write(".env", "UNWANTED_KEY=abcdefgh12345678\n");
    rig.write("../.codex/AGENTS.md", "Mine.");
    rig.results();
    has(&rig.last().system, &["RULE-A", "RULE-B"]);
    assert!(!rig.last().system.contains("UNWANTED"));
    has(&rig.last().system, &["Mine."]);
}
