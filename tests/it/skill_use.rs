//! What a skill does once it is loaded or invoked.

use crate::support::*;

fn write(path: &str) -> Answer {
    call("write_file", json!({"path": path, "content": "x"}))
}

#[test]
fn inline_commands_run_only_in_a_skill_as_it_was_verified_and_arguments_stay_text() {
    let arguments = "$(touch${IFS}pwned) ;touch pwned; !`touch pwned`";
    let rig = Rig::new(steps([load("s", arguments)]));
    let body = "A=!`echo ran >> log; echo \"$1\" $ARGUMENTS` B=!`sh $SKILL_DIR/b.sh` C=!`touch $HOME/out` D=!`yes` $ARGUMENTS\n```\n!`touch pwned`\n```";
    rig.write("skills/s/SKILL.md", skill("s", "verified: true\n", body));
    rig.write("skills/s/b.sh", "echo from-b; echo noise >&2");
    let loaded = || {
        rig.run(&["run", "go"]);
        rig.last().results.concat()
    };
    has(
        &loaded(),
        &["WARNING: this skill is unverified", "was not run: the user has not run `hakase skill verify s`"],
    );

    has(&rig.run(&["skill", "verify", "s"]).out, &["2 files", "loading it runs: yes"]);
    let text = loaded();
    has(&text, &[&format!("A=$(touch${{IFS}}pwned) {arguments} B=from-b C="), "is cut at 32 KiB"]);
    assert!(
        !text.contains("unverified") && !rig.work.join("pwned").exists() && !rig.root.join("out").exists()
    );

    rig.write("skills/s/b.sh", "echo changed");
    has(&loaded(), &["unverified"]);
    assert_eq!(rig.words("log"), ["ran"]);

    rig.configure(json!({"sandbox": {"mode": "off"}}));
    rig.script(steps([exec(&format!(
        "HAKASE_HOME={} {} skill verify s",
        rig.home.display(),
        env!("CARGO_BIN_EXE_hakase")
    ))]));
    has(&loaded(), &["an agent cannot run it"]);
}

#[test]
fn an_inline_command_that_a_crash_cut_off_is_not_run_again() {
    let rig = Rig::new(steps([]));
    rig.write("skills/s.md", skill("s", "", &format!("!`{HELD}` REST")));
    rig.run(&["skill", "verify", "s"]);
    let running = rig.start(&["run", "--skill", "s", "--session", "s"]);
    wait_for("the command", || !rig.words("log").is_empty());
    running.kill();
    rig.run(&["resume", "s"]);
    has(&rig.last().body.to_string(), &["interrupted", "REST"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn allowed_tools_narrow_a_turn_with_its_sub_agents_and_grant_nothing() {
    let boss = steps([
        together([load("narrow", ""), write("a")]),
        exec("echo fine"),
        exec("echo x; touch b"),
        call("patch", json!({"path": "f", "old_string": "1", "new_string": "2"})),
        load("wide", ""),
        write("c"),
        delegate("write it"),
    ]);
    let rig = Rig::new(team(boss, steps([write("d")])))
        .configured(json!({"sandbox": {"permissions": {"patch": "deny"}}}));
    rig.write("skills/narrow.md", skill("narrow", "allowed-tools: Bash(echo:*), Edit Task\n", ""));
    rig.write("skills/wide.md", skill("wide", "allowed-tools: [Write, Task]\n", ""));
    let results = rig.results();
    has(&results[1], &["\"narrow\" allows only"]);
    has(&results[2], &["fine"]);
    has(&results[4], &["denied"]);
    assert!(["a", "b", "c", "d"].iter().all(|file| !rig.work.join(file).exists()));
    let bosses: Vec<Request> = rig.requests().into_iter().filter(|request| !request.is_sub_agent()).collect();
    assert!(
        bosses.len() < rig.request_count()
            && bosses.iter().all(|request| request.body["tools"] == bosses[0].body["tools"])
    );

    rig.script(in_turn([write("e")]));
    rig.results();
    assert_eq!(rig.read("e"), "x");
}

#[test]
fn a_forked_skill_runs_in_a_sub_agent_whoever_invokes_it() {
    let rig = Rig::new(team(steps([load("audit", "src")]), |_| say("REPORT")));
    rig.write("skills/audit.md", skill("audit", "context: fork\nagent: web-researcher\n", "AUDIT $1"));
    let check = |out: &str| {
        assert_eq!(events(out, "delegation_finished")[0]["sub_agent"], "web_researcher-1");
        let (members, last) =
            (rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap(), rig.last().body.to_string());
        has(&members.body.to_string(), &["AUDIT src"]);
        assert!(last.contains("REPORT") && !last.contains("AUDIT"));
    };
    check(&rig.run(&["run", "go", "--json"]).out);
    rig.script(team(steps([]), |_| say("REPORT")));
    let before = rig.request_count();
    check(&rig.run(&["run", "--skill", "audit", "src", "--json"]).out);
    assert_eq!(rig.request_count(), before + 2);
}

#[test]
fn the_user_invokes_a_skill_by_flag_or_slash_even_in_a_small_window() {
    let rig = Rig::new(steps([write("a")])).configured(json!({"context_tokens": 8192}));
    rig.write(
        "skills/greet-all.md",
        skill(
            "greet-all",
            "auto-invoke: false\nargument-hint: [who]\nallowed-tools: Read\n",
            "GREET $2 and $1",
        ),
    );
    rig.run(&["run", "--skill", "greet-all", "one 'two words'"]);
    has(&rig.requests()[0].body.to_string(), &["GREET two words and one"]);
    has(&rig.last().results[0], &["allows only"]);

    rig.script(steps([]));
    let terminal = Terminal::open(&rig);
    terminal.send("/greet-al x");
    terminal.see("did you mean \"greet-all\"");
    terminal.press("\x15/gre");
    terminal.see("[who]");
    terminal.send("et-all a b");
    terminal.see("DONE");
    has(&rig.last().body.to_string(), &["GREET b and a"]);
    rig.write("AGENTS.md", "Rule");
    rig.write("knowledge/tides.md", "The moon pulls");
    for (command, shown) in
        [("/skills", "skills/greet-all.md"), ("/rules", "loaded"), ("/knowledge moon", "The moon pulls")]
    {
        terminal.send(command);
        terminal.see(shown);
    }
}
