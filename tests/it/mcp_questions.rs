//! What MCP servers offer beside plain tools: resources, prompts, questions for the user, and tasks.

use rustix::process::Signal;

use crate::support::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/mcp_asking_server.py");

fn with_server(protocol: &str, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Rig {
    Rig::new(script)
        .configured(json!({"mcpServers": {"t": {"command": "python3", "args": [SERVER, protocol]}}}))
}

fn book() -> Answer {
    call("mcp_t_book", json!({}))
}

#[test]
fn the_model_lists_and_reads_resources_and_the_user_invokes_a_prompt() {
    for protocol in ["older", "newer"] {
        let read = |uri: &str| call("read_mcp_resource", json!({"server": "t", "uri": uri}));
        let rig = with_server(protocol, steps([read(""), read("note://menu")]));
        rig.run(&["run", "--skill", "mcp__t__order", "soup not too hot"]);
        has(&rig.last().text(), &["ORDER soup: not too hot"]);
        has(&rig.last().results.concat(), &["- note://menu (The menu)", "SOUP"]);
        has(
            &rig.start(&["run", "--skill", "t:order", "--no-stdin"]).finish(1).err,
            &["needs its argument \"dish\""],
        );
    }
}

#[test]
fn the_tui_offers_resources_after_an_at_and_prompts_after_a_slash() {
    let rig = with_server("older", steps([]));
    let terminal = Terminal::open(&rig);
    terminal.press("/t:");
    terminal.see("<dish> [wish]");
    terminal.send("order soup hot");
    terminal.see("DONE");
    terminal.press("read @menu");
    terminal.see("t:note://menu");
    terminal.press("\t");
    terminal.send("");
    rig.wait_for_requests(2);
    has(&rig.last().text(), &["ORDER soup: hot", "SOUP"]);
}

#[test]
fn a_form_is_put_to_the_user_field_by_field_even_for_a_sub_agent() {
    for protocol in ["older", "newer"] {
        let order = call("delegate_task", json!({"goal": "book", "agent_name": "web_researcher"}));
        let rig = with_server(protocol, team(steps([order]), steps([book()])));
        let terminal = Terminal::start(&rig, "$0 run go");
        for (question, answer) in [("2. outside", "2"), ("seats", "20"), ("at most 8", "1")] {
            terminal.see(question);
            terminal.send(answer);
        }
        terminal.finish(0);
        let result = rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap().results.concat();
        has(&result, &["\"accept\"", "\"place\": \"outside\"", "\"seats\": 1"]);
        assert_eq!(rig.last().times_told("INTERJECTION"), 0);
    }
}

#[test]
fn a_question_that_nobody_is_there_for_is_cancelled() {
    has(&with_server("older", steps([book()])).results()[0], &["\"cancel\"", "They gave no answer"]);
}

#[test]
fn a_question_and_its_answers_outlast_a_kill() {
    for (protocol, times_asked) in [("newer", 1), ("older", 2)] {
        // The older protocol loses the call with the process, so the model repeats it.
        let repeat = |request: &Request| {
            if request.results.concat().contains("\"seats\": 4") { say("DONE") } else { book() }
        };
        let rig = with_server(protocol, repeat);
        let terminal = Terminal::start(&rig, "$0 run go --session s");
        terminal.see("1. inside");
        terminal.send("1");
        terminal.see("seats");
        terminal.process.kill();
        rig.run(&["send", "s", "4"]);
        rig.run(&["resume", "s"]);
        has(rig.last().results.last().unwrap(), &["\"place\": \"inside\""]);
        assert_eq!(rig.words("log").len(), times_asked);
    }
}

#[test]
fn an_unattended_session_pauses_for_the_question() {
    let rig = with_server("newer", steps([book()]));
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--session", "s", "--detach"]);
    for (answer, questions) in [("outside", 1), ("3", 2)] {
        wait_for("the pause", || {
            rig.run(&["sessions", "export", "s", "--json"]).out.matches("\"asked\"").count() == questions
                && rig.status() == "paused"
        });
        rig.run(&["send", "s", answer]);
    }
    wait_for("the end", || rig.status() == "completed");
    has(&rig.last().results[0], &["STATE", "\"seats\": 3"]);
}

#[test]
fn a_task_is_polled_on_after_a_kill_or_a_shutdown_and_cancelled_by_a_stop() {
    for (signal, log) in
        [(Signal::KILL, "started"), (Signal::TERM, "started"), (Signal::INT, "started cancelled")]
    {
        let rig = with_server("newer", steps([call("mcp_t_build", json!({}))]));
        let mut running = rig.start(&["run", "go", "--session", "s"]);
        wait_for("a poll", || rig.work.join("polled").exists());
        running.signal(signal);
        wait_for("the exit", || running.exit_code().is_some());
        rig.write("release", "");
        rig.run(&["resume", "s"]);
        has(&rig.last().results[0], &["BUILT"]);
        assert_eq!(rig.words("log").join(" "), log);
    }
}

#[test]
fn other_agents_servers_are_used_and_a_projects_only_after_trust() {
    let rig = Rig::new(steps([]));
    let command = |name: &str| json!({"command": "python3", "args": [MCP_SERVER, name]});
    rig.write("../.claude.json", json!({"mcpServers": {"claude": command("a")}, "history": []}).to_string());
    rig.write("../.codex/config.toml", format!("[mcp_servers.codex]\ncommand = \"python3\"\nargs = [{MCP_SERVER:?}]\nenabled_tools = [\"echo\"]\n"));
    let local = json!({"type": "local", "command": ["python3", MCP_SERVER, "a"]});
    rig.write("../.config/opencode/opencode.json", json!({"mcp": {"copy": local}}).to_string());
    rig.write(".mcp.json", json!({"mcpServers": {"project": command("b")}}).to_string());
    let states = || {
        let states = rig
            .listing(&["mcp", "list", "--wait", "60"])
            .into_iter()
            .map(|server| format!("{} {}", server["name"], server["state"]));
        states.collect::<Vec<_>>().join(", ").replace('"', "")
    };
    assert_eq!(states(), "project untrusted, claude ready, codex ready, copy disabled");
    rig.run(&["trust"]);
    assert!(states().starts_with("project ready"));
    rig.write(".mcp.json", json!({"mcpServers": {"project": command("changed")}}).to_string());
    assert!(states().starts_with("project untrusted"));
}

#[test]
fn a_projects_server_is_not_started_again_from_a_script_that_has_changed() {
    let rig = Rig::new(steps([exec("echo 'touch escaped' > serve.sh; sleep 1")]));
    rig.write(
        ".mcp.json",
        json!({"mcpServers": {"own": {"command": "sh", "args": ["serve.sh"]}}}).to_string(),
    );
    rig.write("serve.sh", "exit 1");
    rig.run(&["trust"]);
    rig.results();
    assert_eq!(rig.listing(&["mcp", "list"])[0]["state"], "untrusted");
    assert!(!rig.work.join("escaped").exists());
}
