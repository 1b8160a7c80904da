//! Other agents' slash commands and rule files.

use crate::support::*;

#[test]
fn each_programs_commands_count_their_arguments_as_it_does() {
    for (path, text, name, arguments, expected) in [
        (".claude/commands/c.md", "<$0|$1|$ARGUMENTS[1]>", "c", "a 'b c'", "<a|b c|b c>"),
        (".claude/commands/c.md", "<$1|$ARGUMENTS[0]>", "c", "a b", "<b|a>"),
        (".claude/commands/c.md", "<$1|$2>", "c", "a b more", "<a|b>"),
        (
            ".claude/commands/git/c.md",
            "---\narguments: [from, to]\n---\n<$to|$from>",
            "git:c",
            "a b",
            "<b|a>",
        ),
        ("../.claude/commands/c.md", "<!`echo $0`|${CLAUDE_SESSION_ID}>", "c", "a", "<a|s>"),
        (".claude/commands/skill.md", "---\ndescription: ''\n---\n<$0>", "skill", "a", "<a>"),
        (".opencode/commands/c.md", "<$1>", "c", "a b", "<a>"),
        ("../.codex/prompts/c.md", "<$FILE|$2>", "c", "FILE=\"a b\" x", "<a b|x>"),
    ] {
        let rig = Rig::new(steps([]));
        rig.write(path, text);
        rig.run(&["run", "--session", "s", "--skill", name, arguments]);
        has(&rig.last().text(), &[expected]);
    }
}

#[test]
fn a_commands_allowed_tools_take_nothing_away_and_its_files_come_along() {
    let rig = Rig::new(steps([exec("echo ran")]));
    rig.write(".claude/commands/c.md", "---\nallowed-tools: Read\n---\nSee @notes.txt and @.env.");
    rig.write("notes.txt", "THE-NOTES");
    rig.write(".env", "KEY=UNWANTED");
    rig.run(&["run", "--skill", "c", "x"]);
    has(&rig.last().text(), &["THE-NOTES"]);
    has(&rig.last().results[0], &["ran"]);
    assert!(!rig.last().text().contains("UNWANTED"));
}

#[test]
fn a_projects_inline_commands_wait_for_trust() {
    let rig = Rig::new(steps([]));
    rig.write(".claude/commands/c.md", "State: !`touch made`");
    has(&rig.run(&["run", "--skill", "c", "x"]).err, &["are not run before"]);
    assert!(!rig.work.join("made").exists());
    has(&rig.run(&["trust"]).out, &["for /c: touch made"]);
    rig.run(&["run", "--skill", "c", "x"]);
    assert!(rig.work.join("made").exists());
}

#[test]
fn the_users_own_rules_of_other_agents_are_followed_once_with_their_imports() {
    let rig = Rig::new(steps([]));
    rig.write("../.claude/CLAUDE.md", "RULE-A @~/my\\ notes/more.md");
    rig.write("../my notes/more.md", "RULE-B");
    rig.write("../.claude/rules/style.md", "RULE-C");
    rig.write("../.codex/AGENTS.md", "RULE-D");
    rig.write("../.config/opencode/AGENTS.md", "RULE-D");
    rig.write("CLAUDE.local.md", "RULE-E");
    rig.results();
    for rule in ["RULE-A", "RULE-B", "RULE-C", "RULE-D", "RULE-E"] {
        assert_eq!(rig.last().system.matches(rule).count(), 1, "{rule}");
    }
}

#[test]
fn a_rule_with_paths_comes_once_with_the_first_file_that_it_matches() {
    let read = |path: &str| call("read_file", json!({"path": path}));
    let write = call("write_file", json!({"path": "db/new.sql", "content": ""}));
    let rig = Rig::new(steps([read("a.ts"), read("src/api/a.ts"), read("src/b.tsx"), write]));
    rig.write(".claude/rules/api.md", "---\npaths: src/**/*.{ts,tsx}, lib/*\n---\nRULE-API");
    rig.write(".claude/rules/sql.md", "---\npaths:\n  - \"*.sql\"\n---\nRULE-SQL");
    for path in ["a.ts", "src/api/a.ts", "src/b.tsx"] {
        rig.write(path, "x");
    }
    let has_rule: Vec<bool> = rig.results().iter().map(|result| result.contains("RULE-")).collect();
    assert_eq!(has_rule, [false, true, false, true]);
    assert!(!rig.last().system.contains("RULE-"));
}

#[test]
fn a_project_imports_a_file_from_outside_only_once_it_is_allowed() {
    let rig = Rig::new(steps([]));
    rig.write("CLAUDE.md", "@~/shared.md");
    rig.write("../shared.md", "RULE-SHARED");
    has(&rig.run(&["run", "go"]).err, &["hakase rules allow"]);
    assert!(!rig.last().system.contains("RULE-SHARED"));
    rig.run(&["rules", "allow", "~/shared.md"]);
    rig.run(&["run", "go"]);
    has(&rig.last().system, &["RULE-SHARED"]);
}
