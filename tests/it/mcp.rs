//! MCP servers at work: their tools, their failures and their restarts.

use rustix::process::Signal;

use crate::support::*;

fn tool(name: &str) -> Answer {
    call(&format!("mcp_t_{name}"), json!({"n": 1}))
}

fn with_server(rig: Rig, quirks: &[&str]) -> Rig {
    rig.configured(json!({"mcpServers": {"t": mock_mcp(quirks)}}))
}

fn has_tool(request: &Request, name: &str) -> bool {
    request.tools.iter().any(|tool| tool == name)
}

#[test]
fn odd_tools_and_rich_results_work_on_every_wire_and_in_both_protocols() {
    for (wire, quirk) in WIRES.into_iter().zip(["", "newer", "", "newer"]) {
        let rig = Rig::new(|request| {
            match request.tools.iter().filter(|name| name.contains("a_b") || name.contains("longlong")) {
                odd if request.step == 0 => together(
                    odd.map(|name| call(name, json!({}))).chain(["bare", "rich", "fail", "ecko"].map(tool)),
                ),
                _ => say("DONE"),
            }
        });
        rig.configure_on(wire, json!({"mcpServers": {"t": mock_mcp(&[quirk])}}));
        let (results, request) = (rig.results().join("\n"), rig.last());
        has(
            &results,
            &[
                "a.b got",
                "a_b got",
                "longlong got",
                "bare got {\"n\": 1}",
                "no luck",
                "did you mean \"mcp_t_echo\"",
            ],
        );
        has(&results, &["audio/wav: this cannot be shown", "embedded", "{\"answer\":42}"]);
        assert!(
            request.images.len() == 1
                && request.tools.iter().all(|name| name.len() <= 64 && !name.contains('.'))
        );
    }
}

#[test]
fn a_server_that_dies_is_restarted_and_the_call_is_not_repeated() {
    let rig = with_server(Rig::new(steps([together([tool("die"), tool("echo")])])), &[]);
    let out = rig.run(&["run", "go", "--json"]).out;
    has(&rig.last().results.join("\n"), &["interrupted and its effect is unknown", "echo got"]);
    has(&events(&out, "actor_restarted")[0].to_string(), &["mcp:t", "exit code 3", "dying words"]);
    assert_eq!(events(&out, "server_log")[0]["text"], "hello from stderr");
    assert_eq!(rig.read("mcp.log").matches("\"name\": \"die\"").count(), 1);
}

#[test]
fn a_call_past_its_time_is_cancelled_at_the_server() {
    let mut server = mock_mcp(&[]);
    server["timeout_ms"] = 500.into();
    let rig = Rig::new(steps([tool("hang"), tool("echo")])).configured(json!({"mcpServers": {"t": server}}));
    has(&rig.results().join("\n"), &["timed out after 0.5 s", "echo got"]);
    has(&rig.read("mcp.log"), &["notifications/cancelled"]);
}

#[test]
fn after_a_crash_only_a_read_only_call_is_repeated() {
    for (name, calls, result) in [("hang", 1, "interrupted"), ("peek", 2, "peek got")] {
        let rig = with_server(Rig::new(steps([tool(name)])), &[]);
        let (running, made) = (rig.start(&["run", "go", "--session", "s"]), || {
            rig.read("mcp.log").matches("tools/call").count()
        });
        wait_for("the call", || made() == 1);
        running.kill();
        rig.wait_until_no_process_is_left();
        rig.write("release", "");
        rig.run(&["resume", "s"]);
        has(&rig.last().results[0], &[result]);
        assert_eq!((made(), &rig.last().body["tools"]), (calls, &rig.requests()[0].body["tools"]));
    }
}

#[test]
fn no_server_holds_up_the_others_and_late_and_new_tools_arrive() {
    let rig = Rig::new(|request| match request.step {
        0 => together([exec("touch release"), tool("grow")]),
        _ if has_tool(request, "mcp_slow_echo") && has_tool(request, "mcp_t_grown") => say("ALL HERE"),
        step => exec(&format!("sleep 0.1; echo {step}")),
    });
    let servers = json!({"t": mock_mcp(&[]), "slow": mock_mcp(&["slow"]), "mute": {"command": ["sleep", "600"]},
        "gone": {"command": "sh", "args": ["-c", "echo no licence >&2; exit 7"]}});
    let rig = rig.configured(json!({"mcpServers": servers}));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("ALL HERE");
    assert!(!has_tool(&rig.requests()[0], "mcp_slow_echo"));
    terminal.send("/mcp");
    for state in
        ["t is ready: 15 tools", "slow is ready", "mute is starting: no answer", "(exit code 7): no licence"]
    {
        terminal.see(state);
    }
    assert_eq!(rig.actor("mcp:t")["parent"], "servers");
    rig.run(&["restart", "s", "mcp:t"]);
    wait_for("the restart", || rig.actor("mcp:t")["step"] == "ready: 14 tools");
}

#[test]
fn no_process_outlives_hakase_however_it_ends() {
    for signal in [Signal::TERM, Signal::HUP, Signal::KILL] {
        let wrapped = json!({"command": "sh", "args": ["-c", "python3 \"$0\" brood; :", MCP_SERVER]});
        let rig = Rig::new(|_| Answer::Mute).configured(json!({"mcpServers": {"t": wrapped}}));
        let running = rig.start(&["run", "go"]);
        wait_for("the grandchild", || rig.work.join("hatched").exists());
        running.signal(signal);
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn very_many_tools_are_found_and_loaded_on_demand() {
    let find = call("find_tools", json!({"query": "city weather"}));
    let rig = Rig::new(steps([find, call("mcp_big_forecast", json!({}))]));
    let rig = rig.configured(json!({"mcpServers": {"big": mock_mcp(&["many"]), "t": mock_mcp(&[])}}));
    has(&rig.results().join("\n"), &["Loaded:\n- mcp_big_forecast", "forecast got"]);
    let requests = rig.requests();
    assert!(has_tool(&requests[0], "mcp_t_echo") && !has_tool(&requests[0], "mcp_big_forecast"));
    assert!(has_tool(&requests[1], "mcp_big_forecast") && requests[2].size < 25_000);
}

#[test]
fn an_http_server_gets_its_headers_and_a_new_session_when_the_old_has_expired() {
    ["404", "400"].into_iter().for_each(expire_session);
}

fn expire_session(status: &str) {
    let rig = Rig::new(steps([tool("forget"), tool("echo")]));
    let server = rig.shell(&format!("exec python3 '{MCP_SERVER}' http {status}"));
    wait_for("the port", || server.printed().out.ends_with('\n'));
    let url = format!("http://127.0.0.1:{}/mcp", server.printed().out.trim());
    rig.configure(json!({"mcpServers": {"t": {"url": url, "headers": {"Authorization": "Bearer ${MINE}"}}}}));
    has(&rig.results_with(&[("MINE", "made-up-token-123")])[1], &["echo got"]);
    let log = rig.read("mcp.log");
    assert_eq!((log.matches("\"initialize\"").count(), log.matches("DELETE").count()), (2, 1));
    has(&rig.run(&["mcp", "list"]).out, &["failed", "401", "headers"]);
}

#[test]
fn a_call_times_out_although_its_server_floods_us_with_requests() {
    let mut server = mock_mcp(&["floods"]);
    server["timeout_ms"] = 2_000.into();
    let rig = Rig::new(steps([tool("echo")])).configured(json!({"mcpServers": {"t": server}}));
    has(&rig.results()[0], &["unknown"]);
}

#[test]
fn an_image_is_not_repeated_as_text_and_a_text_blob_is_read() {
    let calls = [call("mcp_t_media", json!({})), call("mcp_t_media", json!({"width": 1}))];
    let rig = with_server(Rig::new(steps(calls)), &["media"]);
    let results = rig.results();
    has(&results[0], &["[resource note://2]\nin a blob"]);
    has(&results[1], &["\"width\":1"]);
    assert!(!results.concat().contains("iVBOR") && !results[0].contains("mimeType"), "{results:?}");
    assert!(!rig.last().images.is_empty());
}
