//! Plugins: adding them from each kind of source, using them, updating and removing them.

use crate::support::*;

/// Writes a plugin with one of each kind of thing into this folder of the workspace.
fn write_plugin(rig: &Rig, folder: &str, version: &str) {
    let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "sh ${CLAUDE_PLUGIN_ROOT}/start.sh"}]}]}});
    for (path, text) in [
        (".claude-plugin/plugin.json", json!({"name": "kit", "version": version}).to_string()),
        ("commands/greet.md", "GREET $ARGUMENTS !`cat ${CLAUDE_PLUGIN_ROOT}/version`".to_owned()),
        ("skills/style/SKILL.md", skill("style", "", "STYLE")),
        (
            "agents/helper.md",
            skill("helper", "hooks:\n  Stop:\n    - hooks:\n        - command: touch unseen\n", "HELPER"),
        ),
        ("hooks/hooks.json", hook.to_string()),
        ("start.sh", format!("echo STARTED-{version}")),
        ("version", format!("V{version}")),
        (".mcp.json", json!({"t": mock_mcp(&[])}).to_string()),
    ] {
        rig.write(&format!("{folder}/{path}"), text);
    }
}

fn commit(rig: &Rig, folder: &str) -> String {
    let line = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a; git rev-parse HEAD";
    rig.sh(&format!("cd {folder}; {line}")).trim().to_owned()
}

#[test]
fn a_plugin_shows_what_it_runs_and_brings_all_its_parts() {
    let rig = Rig::new(steps([call("mcp_plugin_kit_t_echo", json!({}))]));
    write_plugin(&rig, "kit", "1");
    let shown = rig.run(&["plugin", "add", "kit"]).out;
    has(
        &shown,
        &[
            "kit:style",
            "kit:greet",
            "kit:helper",
            "SessionStart hook: sh ${CLAUDE_PLUGIN_ROOT}/start.sh",
            "MCP server plugin_kit_t",
        ],
    );
    // The agent can change a folder in the workspace, so only the copy counts.
    write_plugin(&rig, "kit", "2");
    rig.run(&["run", "--skill", "kit:greet", "you", "--agent", "helper"]);
    has(&rig.last().text(), &["STARTED-1", "GREET you V1"]);
    has(&rig.last().system, &["HELPER", "- kit:style: About style"]);
    has(&rig.last().results[0], &["echo got"]);
    assert!(!rig.work.join("unseen").exists());

    rig.run(&["plugin", "remove", "kit"]);
    assert!(rig.listing(&["plugin", "list"]).is_empty() && rig.listing(&["hooks", "list"]).is_empty());
}

#[test]
fn a_repository_stays_at_its_commit_until_an_update() {
    let rig = Rig::new(steps([]));
    write_plugin(&rig, "../kit", "1");
    let first = commit(&rig, "../kit");
    has(&rig.run(&["plugin", "add", &format!("file://{}/kit", rig.root.display())]).out, &[&first]);
    has(&rig.run(&["plugin", "update"]).out, &["up to date"]);
    write_plugin(&rig, "../kit", "2");
    let second = commit(&rig, "../kit");
    assert_eq!(rig.listing(&["plugin", "list"])[0]["commit"], first);
    has(&rig.run(&["plugin", "update", "kit"]).out, &["SessionStart hook", &second]);
    rig.results();
    has(&rig.last().text(), &["STARTED-2"]);

    std::fs::remove_dir_all(rig.root.join("kit")).unwrap();
    has(&rig.start(&["plugin", "update"]).finish(1).err, &["kit stays as it is"]);
    assert_eq!(rig.listing(&["plugin", "list"])[0]["commit"], second);
}

#[test]
fn a_marketplaces_entry_is_found_at_its_own_commit_and_never_outside_its_repository() {
    let rig = Rig::new(steps([]));
    write_plugin(&rig, "../far/sub", "1");
    let pinned = commit(&rig, "../far");
    write_plugin(&rig, "../far/sub", "2");
    commit(&rig, "../far");
    let remote = json!({"source": "git-subdir", "url": format!("file://{}/far", rig.root.display()), "path": "sub", "sha": pinned});
    let entries = json!([
        {"name": "kit", "source": remote},
        {"name": "docs", "source": "./", "strict": false, "skills": ["./skills/a"]},
        {"name": "out", "source": "../far/sub"},
    ]);
    rig.write(
        "../market/.claude-plugin/marketplace.json",
        json!({"name": "market", "plugins": entries}).to_string(),
    );
    rig.write("../market/skills/a/SKILL.md", skill("a", "", "A"));
    rig.write("../market/skills/b/SKILL.md", skill("b", "", "B"));
    rig.sh("echo PRIVATE-WORDS > ../private; ln -s ../../../private ../market/skills/a/link");

    has(&rig.start(&["plugin", "add", "../market"]).finish(2).err, &["NAME@../market", "kit, docs, out"]);
    has(&rig.start(&["plugin", "add", "out@../market"]).finish(2).err, &["no folder inside"]);
    has(&rig.start(&["plugin", "add", "../market/skills/a"]).finish(2).err, &["is no plugin"]);
    rig.run(&["plugin", "add", "kit@../market"]);
    rig.run(&["plugin", "add", "docs@../market"]);
    let plugins = rig.listing(&["plugin", "list"]);
    assert_eq!((&plugins[0]["version"], &plugins[1]["skills"]), (&json!("1"), &json!(["docs:a"])));
    assert!(rig.stored_copies("PRIVATE-WORDS").is_empty());
}

#[test]
fn the_plugins_that_claude_code_has_enabled_are_used() {
    let rig = Rig::new(steps([]));
    write_plugin(&rig, "../.claude/plugins/cache/kit", "1");
    let installed = json!({"version": 2, "plugins": {"kit@m": [{"installPath": rig.root.join(".claude/plugins/cache/kit")}]}});
    rig.write("../.claude/plugins/installed_plugins.json", installed.to_string());
    assert!(rig.listing(&["plugin", "list"]).is_empty());
    rig.write(
        "../.claude/settings.json",
        json!({"enabledPlugins": {"kit@m": true}, "statusLine": {}}).to_string(),
    );
    rig.results();
    has(&rig.last().text(), &["STARTED-1"]);
    has(
        &rig.run(&["doctor"]).out,
        &[
            "Claude Code: 1 agent, 1 command, 1 skill, 1 hook, 1 MCP server, 1 plugin",
            "not in use: \"statusLine\"",
        ],
    );
}
