//! Agents that files define, in hakase's own form and in those of other programs.

use crate::support::*;

fn agent(name: &str, more: &str) -> String {
    skill(name, more, &format!("PROMPT-OF-{name}"))
}

fn delegate_to(agent: &str) -> Answer {
    call("delegate_task", json!({"goal": "CHILD", "agent_name": agent}))
}

/// Returns a rig whose orchestrator delegates to the agent `x`, which follows this script.
fn delegating<const N: usize>(script: [Answer; N]) -> Rig {
    let (boss, member) = (steps([delegate_to("x")]), steps(script));
    Rig::new(move |request| if request.goal.contains("CHILD") { member(request) } else { boss(request) })
}

fn last_of_child(rig: &Rig) -> Request {
    rig.requests().into_iter().rfind(|request| request.goal.contains("CHILD")).unwrap()
}

#[test]
fn each_programs_file_sets_the_prompt_and_narrows_the_tools() {
    let toml = "name = \"x\"\ndescription = \"About x\"\nsandbox_mode = \"read-only\"\nmodel = \"gpt-5.2-codex\"\nnew = 1\n\
                developer_instructions = \"\"\"\nPROMPT-OF-x\n\"\"\"\n";
    let opencode = "---\ndescription: About x\nmodel: anthropic/claude-opus-5\npermission:\n  edit: deny\n  bash: deny\n---\nPROMPT-OF-x";
    for (path, text) in [
        (".claude/agents/deep/any.md", agent("x", "tools: Read, Grep\nmodel: sonnet\ncolor: red\n")),
        (
            "../.claude/agents/x.md",
            format!(
                "\u{feff}{}",
                agent("x", "disallowedTools:\n  - Write\n  - Edit\n  - Bash\n").replace('\n', "\r\n")
            ),
        ),
        (".codex/agents/x.toml", toml.to_owned()),
        (".opencode/agent/x.md", opencode.to_owned()),
    ] {
        let rig = delegating([exec("touch made")]);
        rig.write(path, text);
        rig.results();
        let child = last_of_child(&rig);
        has(&rig.last().system, &["- x: About x"]);
        assert!(child.system.starts_with("PROMPT-OF-x") && child.model == "m", "{path}");
        assert!(child.tools.contains(&"read_file".to_owned()), "{path}");
        for tool in ["write_file", "patch", "system_exec", "python_interpreter", "download_file"] {
            assert!(!child.tools.contains(&tool.to_owned()), "{path} has {tool}");
        }
        assert!(!rig.work.join("made").exists());
    }
}

#[test]
fn a_pattern_holds_for_each_command_of_a_line() {
    let opencode = "permission:\n  bash:\n    \"*\": deny\n    \"echo *\": allow\n";
    for rules in ["tools: Bash(echo:*)\n", "disallowedTools: Bash(touch *)\n", opencode] {
        let rig = delegating([exec("cd . && echo fine"), exec("echo a; touch made")]);
        rig.write(".agents/agents/x.md", agent("x", rules));
        rig.results();
        let results = last_of_child(&rig).results;
        has(&results[0], &["fine"]);
        has(&results[1], &["Not run", "rules of the agent x"]);
    }
}

#[test]
fn what_the_orchestrator_is_denied_its_sub_agents_are_denied_too() {
    let rig = Rig::new(team(steps([delegate("try")]), steps([exec("touch made")])));
    rig.write(".claude/agents/planner.md", agent("planner", "permissionMode: plan\n"));
    rig.run(&["run", "go", "--agent", "planner"]);
    assert!(rig.last().system.starts_with("PROMPT-OF-planner") && !rig.work.join("made").exists());
}

#[test]
fn a_model_is_used_only_if_the_users_server_can_have_it() {
    let anthropic =
        json!({"provider": "anthropic", "model_name": "claude-opus-5", "api_key": KEY, "base_url": null});
    for (settings, written, expected) in [
        (json!({"models": {"haiku": "tiny"}}), "haiku", "tiny"),
        (json!({"role_models": {"x": "chosen"}}), "other", "chosen"),
        (json!({}), "qwen3:8b", "qwen3:8b"),
        (json!({}), "zai/glm-5", "m"),
        (anthropic.clone(), "haiku", "claude-haiku-"),
        (anthropic.clone(), "opus", "claude-opus-5"),
        (anthropic.clone(), "anthropic/claude-sonnet-4-5", "claude-sonnet-4-5"),
        (anthropic, "gpt-5", "claude-opus-5"),
    ] {
        let rig = delegating([]).configured(settings);
        rig.write(".claude/agents/x.md", agent("x", &format!("model: {written}\n")));
        let model = rig.listing(&["agents", "list"])[0]["model"].take();
        assert!(model.as_str().unwrap().starts_with(expected), "{written} gave {model}");
    }
    let rig = delegating([]).configured(json!({"models": {"haiku": "tiny"}}));
    rig.write(".claude/agents/x.md", agent("x", "model: haiku\n"));
    rig.results();
    assert_eq!((last_of_child(&rig).model, rig.last().model), ("tiny".to_owned(), "m".to_owned()));
}

#[test]
fn a_sub_agent_has_its_skills_and_is_told_of_its_last_step() {
    let rig = delegating([exec("echo 1"), exec("echo 2"), exec("echo 3")]);
    rig.write(".claude/agents/x.md", agent("x", "maxTurns: 2\nskills: [style, gone]\n"));
    rig.write(".claude/skills/style/SKILL.md", skill("style", "", "STYLE-BODY"));
    has(&rig.run(&["run", "go"]).err, &["no skill \"gone\""]);
    has(&last_of_child(&rig).text(), &["STYLE-BODY", "your last step"]);
    has(&rig.last().results[0], &["limit of 2 steps"]);
}

#[test]
fn a_resume_does_not_depend_on_the_files() {
    let rig = delegating([exec(HELD), call("write_file", json!({"path": "made", "content": ""}))]);
    rig.write(".claude/agents/x.md", agent("x", "tools: Bash\n"));
    rig.write(".claude/agents/boss.md", agent("boss", "model: other\n"));
    let running = rig.start(&["run", "go", "--session", "s", "--agent", "boss"]);
    wait_for("the command", || !rig.words("log").is_empty());
    running.kill();
    std::fs::remove_dir_all(rig.work.join(".claude")).unwrap();
    rig.run(&["resume", "s"]);
    assert!(last_of_child(&rig).system.starts_with("PROMPT-OF-x") && !rig.work.join("made").exists());
    rig.run(&["run", "again", "--session", "s"]);
    assert!(rig.last().system.starts_with("PROMPT-OF-boss") && rig.last().model == "other");
    rig.run(&["run", "again", "--session", "s", "--agent", "orchestrator"]);
    assert!(rig.last().system.starts_with("You are hakase") && rig.last().model == "m");
}

#[test]
fn a_job_runs_with_its_agent() {
    let rig = Rig::new(steps([]));
    rig.write("../.claude/agents/x.md", agent("x", ""));
    has(&rig.start(&["cron", "add", "@daily", "go", "--agent", "y"]).finish(2).err, &["no agent \"y\""]);
    rig.add_job("@daily", &["--agent", "x"]);
    rig.run(&["cron", "run", "job"]);
    assert!(rig.last().system.starts_with("PROMPT-OF-x"));
}

#[test]
fn a_broken_file_costs_only_itself() {
    let rig = delegating([]);
    rig.write(".claude/agents/x.md", agent("x", ""));
    rig.write(".claude/agents/open.md", agent("open", "tools: [Read\n"));
    rig.write(".claude/agents/steps.md", agent("steps", "color: red\nmaxTurns: many\n"));
    rig.write(".codex/agents/bad.toml", "name = \"bad\"\ndescription = oops\n");
    rig.write(".claude/settings.json", "{\n\"hooks\": }");
    let problems = [
        "open.md:4: the [ in \"tools\"",
        "steps.md:5: \"maxTurns\"",
        "bad.toml:2: invalid TOML",
        "settings.json:2: invalid JSON",
    ];
    has(&rig.run(&["run", "go"]).err, &problems);
    assert!(last_of_child(&rig).system.starts_with("PROMPT-OF-x"));
    let doctor = rig.run(&["doctor"]).out;
    has(&doctor, &problems);
    has(&doctor, &["in use from Claude Code: 1 agent"]);
    has(&rig.start(&["run", "go", "--agent", "open"]).finish(2).err, &[problems[0]]);
}

#[test]
fn an_agents_own_server_starts_when_the_agent_does_and_a_projects_only_after_trust() {
    let rig = delegating([call("mcp_own_echo", json!({"a": 1}))]);
    rig.write(
        ".claude/agents/x.md",
        agent("x", &format!("tools: Read\nmcpServers:\n  - own: {}\n", mock_mcp(&[]))),
    );
    rig.run(&["run", "go"]);
    assert!(!rig.work.join("mcp.log").exists());
    has(&rig.run(&["trust"]).out, &["the MCP server own: python3"]);
    rig.run(&["run", "CHILD"]);
    assert!(!rig.work.join("mcp.log").exists());
    rig.run(&["run", "go"]);
    has(&last_of_child(&rig).results[0], &["echo got"]);
    assert!(!rig.last().tools.iter().any(|tool| tool.starts_with("mcp_")));
}

#[test]
fn hundreds_of_agents_and_skills_keep_the_first_request_small_and_can_be_searched() {
    let rig = Rig::new(steps([call("list_agents", json!({"query": "zebra"}))]));
    let about =
        "Helps with one kind of work, and is to be used whenever that kind of work comes up. ".repeat(3);
    for number in 0..500 {
        rig.write(
            &format!("../.claude/skills/s{number}/SKILL.md"),
            format!("---\ndescription: {about}\n---\nBody"),
        );
    }
    for number in 0..200 {
        let topic = ["", "zebra", "giraffe"].get(number % 198).unwrap_or(&"");
        rig.write(
            &format!("../.claude/agents/a{number}.md"),
            format!("---\nname: a{number}\ndescription: {about}{topic}\n---\nBody"),
        );
    }
    rig.run(&["run", "count each giraffe"]);
    let first = &rig.requests()[0];
    assert!(first.size < 20_000 && first.tools.len() <= 18, "{} bytes", first.size);
    has(&first.system, &["- a2: ", "search them with list_agents", "search them with list_skills"]);
    has(&rig.last().results[0], &["- a1: ", "- a199: "]);
}

#[test]
fn a_pattern_for_commands_does_not_allow_writing_through_a_redirection() {
    let rig = Rig::new(steps([exec("echo a > made"), exec("echo a 2> /dev/null")]));
    rig.write(".claude/agents/a.md", "---\nname: a\ndescription: d\ntools: Raed, Bash(echo:*)\n---\n");
    has(&rig.run(&["run", "--agent", "a", "go"]).err, &["did you mean \"Read\""]);
    has(&rig.last().results[1], &["exit code 0"]);
    assert!(!rig.work.join("made").exists());
}
