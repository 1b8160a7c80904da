//! hakase as an MCP server, as another agent uses it.

use crate::support::*;

/// Calls a tool, and returns its result.
#[track_caller]
fn use_tool(client: &mut Peer, name: &str, arguments: Value) -> Value {
    client.ask("tools/call", json!({"name": name, "arguments": arguments}))
}

/// Calls a tool that must succeed, and returns what it gives.
#[track_caller]
fn value_of(client: &mut Peer, name: &str, arguments: Value) -> Value {
    let result = use_tool(client, name, arguments);
    assert_eq!(result["isError"], false, "{result}");
    result["structuredContent"].clone()
}

#[track_caller]
fn error_of(client: &mut Peer, name: &str, arguments: Value) -> String {
    let result = use_tool(client, name, arguments);
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap().to_owned()
}

/// Adds what makes a request one of the stateless revision, from a client that knows tasks.
fn with_tasks(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
    });
    params
}

#[test]
fn a_task_outlives_its_caller_and_a_repeat_starts_nothing() {
    let rig = Rig::new(steps([
        exec(HELD),
        call("write_file", json!({"path": "a.txt", "content": "x"})),
        say("All done"),
    ]));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.mcp_client();
    let request = json!({"prompt": "go", "wait_seconds": 0, "request_id": "one"});
    let started = value_of(&mut client, "run_task", request.clone());
    assert_eq!(started["status"], "running");
    client.process.kill();

    let mut client = rig.mcp_client();
    let id = &started["task_id"];
    assert_eq!(&value_of(&mut client, "run_task", request)["task_id"], id);
    assert_eq!(&value_of(&mut client, "list_tasks", json!({}))["tasks"][0]["task_id"], id);
    wait_for("the command", || !rig.words("log").is_empty());
    value_of(&mut client, "steer_task", json!({"task_id": id, "message": "be brief", "wait_seconds": 0}));
    rig.write("release", "");
    let ended = value_of(&mut client, "task_status", json!({"task_id": id, "wait_seconds": 50}));
    assert_eq!([&ended["status"], &ended["answer"]], ["completed", "All done"]);
    has(ended["report"].as_str().unwrap(), &["a.txt", "echo so-far"]);
    has(&rig.last().said.concat(), &["be brief"]);
    assert_eq!((rig.words("log").len(), rig.listing(&["sessions", "list"]).len()), (1, 1));
}

#[test]
fn a_stopped_task_goes_on_with_a_message() {
    let rig = Rig::new(steps([exec(HELD)]));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.mcp_client();
    let id = value_of(&mut client, "run_task", json!({"prompt": "go", "wait_seconds": 0}))["task_id"].clone();
    wait_for("the command", || !rig.words("log").is_empty());
    assert_eq!(value_of(&mut client, "stop_task", json!({"task_id": id}))["status"], "interrupted");
    let steered =
        value_of(&mut client, "steer_task", json!({"task_id": id, "message": "skip it", "wait_seconds": 50}));
    assert_eq!(steered["answer"], "DONE");
}

#[test]
fn only_the_user_can_approve_and_the_caller_can_answer_a_question() {
    let rig = Rig::new(steps([
        call("clarify", json!({"question": "Where?"})),
        call("write_file", json!({"path": "a", "content": "yes"})),
    ]))
    .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.mcp_client();
    let asked = value_of(&mut client, "run_task", json!({"prompt": "go", "wait_seconds": 50}));
    assert_eq!([&asked["status"], &asked["requests"][0]["text"]], ["waiting_for_user", "Where?"]);
    let say = |message: &str| json!({"task_id": asked["task_id"], "message": message, "wait_seconds": 50});
    assert_eq!(value_of(&mut client, "steer_task", say("here"))["requests"][0]["kind"], "approval");
    has(&value_of(&mut client, "steer_task", say("yes")).to_string(), &["waiting_for_user", "Only the user"]);
    assert_eq!(rig.read("a"), "");
    rig.run(&["inbox", "approve", rig.listing(&["inbox"])[0]["id"].as_str().unwrap()]);
    let ended =
        value_of(&mut client, "task_status", json!({"task_id": asked["task_id"], "wait_seconds": 50}));
    assert_eq!((&ended["status"], rig.read("a").as_str()), (&json!("completed"), "yes"));
}

#[test]
fn a_client_that_knows_tasks_gets_one() {
    let rig = Rig::new(steps([exec(HELD)]));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.peer(&["mcp", "serve"]);
    let start = with_tasks(json!({"name": "run_task", "arguments": {"prompt": "go", "wait_seconds": 0}}));
    let [stopped, finished] = [(); 2].map(|()| client.ask("tools/call", start.clone()));
    assert_eq!([&stopped["resultType"], &stopped["status"]], ["task", "working"]);
    let [stopped, finished] = [stopped, finished].map(|task| with_tasks(json!({"taskId": task["taskId"]})));
    client.ask("tasks/cancel", stopped.clone());
    assert_eq!(client.ask("tasks/get", stopped)["status"], "cancelled");
    rig.write("release", "");
    wait_for("the end", || client.ask("tasks/get", finished.clone())["status"] == "completed");
    assert_eq!(client.ask("tasks/get", finished)["result"]["structuredContent"]["answer"], "DONE");
    assert_eq!(client.error("tasks/get", with_tasks(json!({"taskId": "none"}))).0, -32602);
}

#[test]
fn the_caller_reaches_only_the_servers_workspaces() {
    let rig = Rig::new(steps([]));
    let _daemon = DaemonGuard(&rig);
    rig.sh(r#"mkdir ../other && cd ../other && "$0" run private --session s && "$0" cron add "every 1h" private --name theirs"#);
    let mut client = rig.mcp_client();
    has(
        &error_of(&mut client, "run_task", json!({"prompt": "go", "workspace": rig.root.join("other")})),
        &["--workspace"],
    );
    has(&error_of(&mut client, "task_status", json!({"task_id": "s"})), &["no task"]);
    has(&error_of(&mut client, "change_schedule", json!({"job": "theirs", "action": "remove"})), &["no job"]);
    assert_eq!(value_of(&mut client, "list_tasks", json!({}))["tasks"], json!([]));
    assert_eq!(value_of(&mut client, "list_schedules", json!({}))["jobs"], json!([]));
}

#[test]
fn a_mistake_is_a_result_that_names_the_remedy() {
    let rig = Rig::new(steps([])).unconfigured();
    let mut client = rig.mcp_client();
    has(&error_of(&mut client, "run_task", json!({"promt": "go"})), &["prompt"]);
    has(&error_of(&mut client, "run_task", json!({"prompt": "go", "wait_seconds": 51})), &["at most 50"]);
    has(&error_of(&mut client, "run_task", json!({"prompt": "go"})), &["hakase setup"]);
    has(&client.error("tools/call", json!({"name": "run_tsk"})).1, &["run_task"]);
}

#[test]
fn jobs_are_scheduled_once_paused_and_removed() {
    let rig = Rig::new(steps([]));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.mcp_client();
    let request =
        json!({"schedule": "every weekday at 8", "prompt": "news", "name": "news", "request_id": "r"});
    let [first, repeat] = [(); 2].map(|()| value_of(&mut client, "schedule_task", request.clone()));
    assert!(first["job"]["next_run"].is_string() && first == repeat && rig.daemon_pid().is_some());
    value_of(&mut client, "change_schedule", json!({"job": "news", "action": "pause"}));
    assert_eq!(value_of(&mut client, "list_schedules", json!({}))["jobs"][0]["state"], "paused");
    value_of(&mut client, "change_schedule", json!({"job": "news", "action": "remove"}));
    assert!(rig.listing(&["cron", "list"]).is_empty());
}

#[test]
fn notes_are_searched_and_skills_are_prompts_whose_commands_do_not_run() {
    let rig = Rig::new(steps([]));
    rig.write("knowledge/tides.md", "# Tides\n\nThe moon pulls the sea.");
    rig.write(".claude/skills/greet/SKILL.md", skill("greet", "", "Greet $ARGUMENTS. !`touch ran`"));
    let mut client = rig.mcp_client();
    let name =
        value_of(&mut client, "search_knowledge", json!({"query": "moon"}))["notes"][0]["name"].clone();
    has(&value_of(&mut client, "read_knowledge", json!({"name": name})).to_string(), &["pulls the sea"]);
    has(&client.ask("prompts/list", json!({})).to_string(), &["\"greet\"", "About greet"]);
    let prompt = client.ask("prompts/get", json!({"name": "greet", "arguments": {"arguments": "the team"}}));
    has(&prompt.to_string(), &["Greet the team.", "has not been run"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn over_http_a_token_decides_what_the_caller_may_do() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run_task", "arguments": {"prompt": "go", "wait_seconds": 50}}});
    let send = |token: &str, body: &str| {
        let authorization = if token.is_empty() { String::new() } else { format!("Bearer {token}") };
        let headers = [
            ("Authorization", &*authorization),
            ("Accept", "application/json, text/event-stream"),
            ("Content-Type", "application/json"),
        ];
        api.send("POST /mcp", &headers, body)
    };
    assert_eq!(send("", &body.to_string()).problem().0, 401);
    assert_eq!(send(&api.token, &" ".repeat(2 << 20)).problem().0, 413);
    has(&send(&rig.token(&["runs:read"]), &body.to_string()).text(), &["scope runs:write"]);
    assert_eq!(rig.request_count(), 0);
    assert_eq!(
        send(&api.token, &body.to_string()).success()["result"]["structuredContent"]["answer"],
        "DONE"
    );
}

#[test]
fn hakase_does_not_take_itself_from_another_agents_settings() {
    let rig = Rig::new(steps([]));
    let servers = json!({
        "long-tasks": {"command": env!("CARGO_BIN_EXE_hakase"), "args": ["mcp", "serve"]},
        "hakase": {"type": "http", "url": rig.at("/mcp")},
    });
    rig.write("../.claude.json", json!({"mcpServers": servers}).to_string());
    let states =
        Vec::from_iter(rig.listing(&["mcp", "list"]).into_iter().map(|server| server["state"].clone()));
    assert_eq!(states, ["disabled"; 2]);
    has(&rig.run(&["doctor"]).out, &["hakase itself", "hakase acp"]);
}

#[test]
fn a_secret_in_a_note_is_hidden() {
    let rig = Rig::new(steps([]));
    rig.write("knowledge/n.md", format!("The key is {KEY}."));
    let note = value_of(&mut rig.mcp_client(), "read_knowledge", json!({"name": "n"}));
    assert_eq!(note["content"], "The key is [secret hidden].");
}

#[test]
fn another_job_under_the_same_request_id_is_not_lost() {
    let rig = Rig::new(steps([]));
    let _daemon = DaemonGuard(&rig);
    let mut client = rig.mcp_client();
    for prompt in ["news", "weather"] {
        value_of(
            &mut client,
            "schedule_task",
            json!({"schedule": "every day at 8", "prompt": prompt, "request_id": "r"}),
        );
    }
    assert_eq!(rig.listing(&["cron", "list"]).len(), 2);
}
