//! Finding, loading and writing skills.

use std::os::unix::fs::symlink;

use crate::support::*;

fn names(rig: &Rig) -> Vec<String> {
    let own = rig.listing(&["skill", "list"]).into_iter().filter(|skill| skill["scope"] != "builtin");
    own.map(|skill| skill["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_place_and_form_is_found_in_order() {
    let rig = Rig::new(steps([])).configured(json!({"skill_dirs": ["extra"]}));
    let home = format!("{}/skills", rig.home.display());
    let places = [
        ".agents/skills",
        ".claude/skills",
        ".opencode/skills",
        ".gemini/skills",
        "skills",
        "extra",
        &home,
        "../.agents/skills",
        "../.claude/skills",
        "../.gemini/skills",
        "../.config/opencode/skills",
    ];
    for (at, place) in places.iter().enumerate() {
        rig.write(&format!("{place}/p{at}/SKILL.md"), skill(&format!("p{at}"), "", "own"));
        rig.write(
            &format!("{place}/twin/SKILL.md"),
            skill(&format!("p{}", at.saturating_sub(1)), "", "twin"),
        );
    }
    assert_eq!(names(&rig), (0..places.len()).map(|at| format!("p{at}")).collect::<Vec<_>>());
    assert!(
        rig.listing(&["skill", "list"]).iter().all(|skill| !skill["path"].as_str().unwrap().contains("twin"))
    );

    let rig = Rig::new(steps([load("deploy", ""), load("Plain Notes", "")]));
    rig.write("skills/plain-notes.md", "# Notes\n\nKeeps notes.\n\nPLAIN-BODY");
    rig.write("skills/README.md", "About these");
    rig.write(".claude/skills/loose.md", "Not ours");
    rig.write("skills/category/deep/skill.md", skill("Deep One", "", ""));
    rig.write(
        "skills/packs/deploy/deploy.yaml",
        "name: deploy\ndescription: \"Ships it\"\nversion: 1\ninstructions: how.md\n",
    );
    rig.write("skills/packs/deploy/how.md", "PACK-BODY");
    assert_eq!(names(&rig), ["Deep One", "deploy", "plain-notes"]);
    has(&rig.results().concat(), &["PACK-BODY", "PLAIN-BODY"]);
    has(&rig.last().system, &["- plain-notes (unverified): Keeps notes.", "- research: "]);
}

#[test]
fn a_skill_above_the_workspace_is_found_up_to_the_git_root_and_its_files_can_be_run() {
    let rig = Rig::new(steps([]));
    rig.write("../.agents/skills/user/SKILL.md", skill("user", "", ""));
    rig.write(".git/HEAD", "");
    rig.write(".agents/skills/up/SKILL.md", skill("up", "", ""));
    rig.write("sub/file", "");
    let found =
        Running::start(rig.command(&["skill", "list"]).current_dir(rig.work.join("sub"))).finish(0).out;
    has(&found, &["up ", "unverified", "user ", "yours"]);

    let folder = rig.home.join("skills/tool");
    rig.write(&format!("{}/SKILL.md", folder.display()), skill("tool", "", "Run $SKILL_DIR/scripts/a.sh"));
    rig.write(&format!("{}/scripts/a.sh", folder.display()), "echo RAN-$((6*7))");
    let (script, config) = (folder.join("scripts/a.sh"), rig.home.join("config.json"));
    let script = script.display();
    rig.script(steps([
        load("tool", ""),
        call("read_file", json!({"path": script.to_string()})),
        exec(&format!("sh {script}")),
        call("write_file", json!({"path": script.to_string(), "content": "", "overwrite": true})),
        call("read_file", json!({"path": config})),
    ]));
    for settings in sandboxes_with_mounts(json!({})) {
        rig.configure(settings);
        rig.run(&["run", "go"]);
        let expected = [
            format!("Files: scripts/a.sh\n\nRun {script}"),
            "echo RAN".into(),
            "RAN-42".into(),
            "outside".into(),
            "closed".into(),
        ];
        rig.last().results.iter().zip(expected).for_each(|(result, words)| has(result, &[&words]));
    }
}

#[test]
fn a_file_as_people_save_it_loads_and_one_beyond_repair_is_named() {
    let rig = Rig::new(steps([call("list_skills", json!({"query": "graphs charts"})), load("open", "")]));
    let text =
        "\u{feff}--- \r\nName : Wide\r\nDESCRIPTION: >\r\n  Makes charts:\r\n  café\r\nother: [\r\n---";
    rig.write(
        ".agents/skills/a/SKILL.md",
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    rig.write(".agents/skills/open/SKILL.md", "---\nname: open\ndescription: never closed\n");
    rig.write(".agents/skills/mute/SKILL.md", "---\nname: mute\n---\nBody");
    rig.write(".env", "TOKEN=1");
    rig.write(".agents/skills/leak/other", "");
    symlink(rig.work.join(".env"), rig.work.join(".agents/skills/leak/SKILL.md")).unwrap();
    assert_eq!(rig.listing(&["skill", "list"])[0]["description"], "Makes charts: café");
    let reasons = [
        "open/SKILL.md is skipped: its front matter is never closed",
        "mute/SKILL.md is skipped: it has no description",
        "secrets",
    ];
    has(&rig.run(&["skill", "list"]).out, &reasons);
    has(&rig.run(&["doctor"]).out, &reasons);
    has(&rig.run(&["run", "go"]).err, &reasons);
    assert!(rig.last().results[0].starts_with("- Wide (unverified): Makes charts"));
    has(&rig.last().results[1], &["never closed"]);
}

#[test]
fn the_prompt_keeps_to_its_budget_and_a_new_skill_is_news_at_the_next_turn() {
    let rig = Rig::new(steps([]));
    rig.results();
    let first = rig.last();
    assert!(first.body.to_string().len() <= 20_000);
    rig.write(".agents/skills/late/SKILL.md", skill("late", "", ""));
    rig.results();
    assert_eq!(rig.last().system, first.system);
    has(&rig.last().body.to_string(), &["About late"]);

    (0..500)
        .for_each(|n| rig.write(&format!("skills/s{n:03}.md"), format!("Topic{n} {}", "word ".repeat(100))));
    rig.script(steps([call("list_skills", json!({"query": "topic499"}))]));
    rig.run(&["run", "go"]);
    assert!(rig.last().system.len() < first.system.len() + 8_200);
    has(&rig.last().system, &["more skills: search them with list_skills"]);
    assert!(rig.last().results[0].starts_with("- s499"));
}

#[test]
fn all_that_a_skill_lacks_is_reported_at_once() {
    let rig = Rig::new(steps([load("needy", ""), load("manual", "")]));
    let needs = "requires_cli: sh, no-such-program\nrequires_env: [HOME, NO_SUCH]\nmetadata:\n  hermes:\n    requires_toolsets: [web, browser]\n";
    rig.write("skills/needy.md", skill("needy", needs, "BODY"));
    rig.write("skills/manual.md", skill("manual", "auto-invoke: no\n", "BODY"));
    let missing =
        "a browser MCP server (`hakase mcp add`), the program no-such-program on PATH, the variable NO_SUCH";
    let results = rig.results();
    has(&results[0], &[missing]);
    has(&results[1], &["Only the user"]);
    assert!(!rig.last().system.contains("- needy") && !rig.last().body.to_string().contains("BODY"));
    has(&rig.start(&["run", "--skill", "needy"]).finish(2).err, &[missing]);
    has(&rig.start(&["run", "--skill", "manul"]).finish(2).err, &["did you mean \"manual\""]);
}

#[test]
fn skills_are_created_valid_and_nothing_is_overwritten() {
    let create = || {
        call(
            "create_skill",
            json!({"name": "tides", "description": "Use when: \"asked\" #1", "content": "Steps"}),
        )
    };
    let rig = Rig::new(steps([
        create(),
        create(),
        load("tides", ""),
        call("create_skill", json!({"name": "../x", "description": "d", "content": "c"})),
    ]));
    rig.results()
        .iter()
        .zip(["Created", "exists", "Steps", "not valid"])
        .for_each(|(result, words)| has(result, &[words]));
    rig.run(&["skill", "create", "123", "--template", "python"]);
    rig.run(&["skill", "validate", ".agents/skills/tides", "123"]);
    has(&rig.read(".agents/skills/123/scripts/123.py"), &["def main"]);
    has(&rig.start(&["skill", "create", "tides"]).finish(1).err, &["--force"]);
    rig.start(&["skill", "create", "Bad Name"]).finish(2);

    for (matter, problem) in [
        ("name: x\ndescription: Use when: asked", "line 3: invalid YAML"),
        ("name: y\ndescription: d", "differs from that of its folder"),
        ("name: x\ndescription: d\nlicence: MIT", "did you mean \"license\""),
        ("name: x\ndescription: [d]", "must be text"),
        (&format!("name: x\ndescription: {}", "d".repeat(1025)), "longer than 1024"),
    ] {
        rig.write("x/SKILL.md", format!("---\n{matter}\n---\n"));
        has(&rig.start(&["skill", "validate", "x"]).finish(1).out, &[problem]);
    }
}

#[test]
fn the_self_skill_serves_the_manual() {
    let rig = Rig::new(steps([]));
    let page = rig.home.join("cache/skills/hakase/docs/rules.md");
    rig.script(steps([
        load("hakase", ""),
        call("read_file", json!({"path": page})),
        exec(&format!("head -1 {}", page.display())),
    ]));
    let results = rig.results();
    has(&results[0], &["docs/rules.md"]);
    results[1..].iter().for_each(|result| has(result, &["# Project rules"]));
}

#[test]
fn a_skill_that_is_not_unicode_is_named() {
    let rig = Rig::new(steps([]));
    rig.write("skills/old/SKILL.md", b"---\nname: old\ndescription: Caf\xe9\n---\nText\n");
    has(&rig.run(&["skill", "list"]).out, &["old/SKILL.md", "not UTF-8 (line 3 has the byte 0xE9)"]);
}

#[test]
fn a_misspelt_switch_is_invalid() {
    let rig = Rig::new(steps([]));
    rig.write(
        "skills/a/SKILL.md",
        "---\nname: a\ndescription: A\ndisable-model-invocation: ture\n---\nText\n",
    );
    let printed = rig.start(&["skill", "validate", "skills/a"]).finish(1);
    has(&(printed.out + &printed.err), &["must be true or false"]);
}

#[test]
fn a_large_folder_of_skills_is_read_again_where_it_has_changed() {
    let rig = Rig::new(steps([]));
    let path = |number: usize| format!("../.claude/skills/s{number}/SKILL.md");
    (0..60).for_each(|number| rig.write(&path(number), skill(&format!("s{number}"), "", "Do it.")));
    let cache = || rig.sh("cat \"$HAKASE_HOME\"/cache/skills-*.json; true");
    let listed = || {
        rig.run(&["run", "go"]);
        rig.last().system
    };
    wait_for("the cache", || listed().contains("About s1\n") && cache().matches("About s").count() == 60);

    rig.write(&path(1), skill("s1", "", "Do it.").replace("About", "Fresh"));
    rig.write("../.claude/skills/s2/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n");
    rig.sh("rm -r ~/.claude/skills/s3");
    let system = listed();
    has(&system, &["Fresh s1\n", "About s4\n"]);
    assert!(!system.contains("About s2\n") && !system.contains("About s3\n"), "{system}");

    rig.sh("for file in \"$HAKASE_HOME\"/cache/skills-*.json; do echo damaged > \"$file\"; done");
    has(&listed(), &["About s4\n"]);
}
