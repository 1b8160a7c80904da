//! `hakase acp`, as an editor uses it.

use std::time::Duration;

use base64::Engine;

use crate::support::*;

fn asking_to_write() -> Rig {
    Rig::new(steps([call("write_file", json!({"path": "a", "content": "yes"})), say("Written")]))
        .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}))
}

#[test]
fn text_and_thinking_are_streamed_once_and_replayed_whole() {
    let answer = "A long answer, which comes in several pieces.";
    let rig = Rig::new(steps([Answer::Shredded(Box::new(thoughtful(say(answer))), 1), Answer::Drip(3)]));
    let mut editor = Editor::new(&rig);
    assert_eq!(editor.prompt("first"), "end_turn");
    assert_eq!((editor.said().as_str(), editor.text("user_message_chunk").as_str()), (answer, ""));
    let thinking = editor.text("agent_thought_chunk");
    let chunks = editor.updates("agent_message_chunk").len();
    editor.prompt("second");
    assert!(!thinking.is_empty() && editor.updates("agent_message_chunk").len() >= chunks + 3);
    assert_eq!(editor.updates("session_info_update")[0]["title"], "first");
    let (said, session) = (editor.said(), editor.session);
    editor.peer.hang_up();

    let editor = Editor::load(&rig, &session);
    assert_eq!((editor.said(), editor.text("agent_thought_chunk")), (said, thinking));
    assert_eq!((editor.text("user_message_chunk").as_str(), rig.request_count()), ("firstsecond", 2));
}

#[test]
fn calls_have_kinds_locations_and_diffs_and_the_board_is_the_plan() {
    let rig = Rig::new(steps([
        call("task", json!({"action": "create", "title": "Mend it"})),
        call("read_file", json!({"path": "a.txt", "offset": 2})),
        call("patch", json!({"path": "a.txt", "old_string": "nine", "new_string": "NINE"})),
        exec("echo made > b.txt; echo '```'; exit 1"),
        call("read_file", json!({})),
        call("task", json!({"action": "update", "id": "t1", "status": "completed"})),
    ]));
    rig.write("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\nnine\n");
    let mut editor = Editor::new(&rig);
    editor.prompt("go");
    let calls = editor.updates("tool_call");
    let kinds = Vec::from_iter(calls.iter().map(|call| call["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["think", "read", "edit", "execute", "read", "think"]);
    let path = rig.work.join("a.txt");
    assert_eq!(calls[1]["locations"], json!([{"path": path, "line": 2}]));
    assert_eq!(calls[2]["rawInput"]["new_string"], "NINE");
    let ends = Vec::from_iter(
        editor.updates("tool_call_update").into_iter().filter(|update| update["status"].is_string()),
    );
    let diff = json!({"type": "diff", "path": path, "oldText": "7\n8\nnine\n", "newText": "7\n8\nNINE\n"});
    assert_eq!((&ends[2]["content"][0], &ends[2]["locations"][0]["line"]), (&diff, &json!(7)));
    assert_eq!((&ends[3]["status"], &ends[3]["content"][0]["newText"]), (&json!("failed"), &json!("made\n")));
    has(ends[3]["content"][1]["content"]["text"].as_str().unwrap(), &["````\n```\n"]);
    assert_eq!(ends[4]["status"], "failed");
    let plan = editor.updates("plan").pop().unwrap();
    assert_eq!(plan["entries"], json!([{"content": "Mend it", "priority": "medium", "status": "completed"}]));
}

#[test]
fn a_prompt_takes_images_and_files_and_only_names_what_the_agent_may_not_read() {
    let rig = Rig::new(steps([]));
    rig.write("my notes.txt", "linked-text");
    rig.write(".env", "TOKEN=closed-value");
    let link = |name: &str| json!({"type": "resource_link", "name": name, "uri": format!("file://{}/{name}", rig.work.display())});
    let mut editor = Editor::new(&rig);
    let prompt = json!([
        {"type": "text", "text": "Compare"},
        link("my%20notes.txt"),
        link(".env"),
        {"type": "resource", "resource": {"uri": format!("file://{}/open.rs#L3:4", rig.work.display()), "text": "unsaved-text"}},
        {"type": "image", "mimeType": "image/png", "data": base64::prelude::BASE64_STANDARD.encode(png(4, 4))},
    ]);
    editor.peer.ask("session/prompt", json!({"sessionId": editor.session, "prompt": prompt}));
    let request = rig.last();
    has(
        &request.goal,
        &["Compare @my notes.txt @.env @open.rs#L3:4 [image 3]", "linked-text", "unsaved-text"],
    );
    assert!(request.images.len() == 1 && !request.text().contains("closed-value"));
    let audio = json!([{"type": "audio", "mimeType": "audio/wav", "data": ""}]);
    has(
        &editor.peer.error("session/prompt", json!({"sessionId": editor.session, "prompt": audio})).1,
        &["no audio"],
    );
}

#[test]
fn a_denied_call_is_not_run() {
    let rig = asking_to_write();
    let mut editor = Editor::new(&rig);
    let prompt = editor.send("go");
    let request = editor.peer.request("session/request_permission");
    has(&request["params"]["toolCall"].to_string(), &["yes", "needs your approval"]);
    editor.choose(&request, "deny");
    assert_eq!((&editor.peer.result(prompt)["stopReason"], rig.read("a").as_str()), (&json!("end_turn"), ""));
    has(&rig.last().results[0], &["denied"]);
}

#[test]
fn a_request_that_is_answered_elsewhere_is_withdrawn_from_the_editor() {
    let rig = asking_to_write();
    let mut editor = Editor::new(&rig);
    let prompt = editor.send("go");
    let request = editor.peer.request("session/request_permission");
    rig.run(&["approve", editor.id()]);
    editor.peer.result(prompt);
    assert_eq!(editor.peer.request("$/cancel_request")["params"]["requestId"], request["id"]);
    assert_eq!(rig.read("a"), "yes");
}

#[test]
fn a_request_outlasts_its_editor_and_is_put_again_on_loading() {
    let rig = asking_to_write();
    let mut editor = Editor::new(&rig);
    editor.send("go");
    editor.peer.request("session/request_permission");
    editor.peer.process.kill();
    let mut editor = Editor::load(&rig, &editor.session);
    let request = editor.peer.request("session/request_permission");
    editor.choose(&request, "allow");
    editor.wait_until_said("Written");
    assert_eq!((rig.read("a").as_str(), rig.request_count()), ("yes", 2));
}

#[test]
fn a_cancel_stops_the_command_and_the_next_prompt_goes_on() {
    let rig = Rig::new(steps([exec(HELD)]));
    let mut editor = Editor::new(&rig);
    let prompt = editor.send("go");
    wait_for("its output", || {
        editor.updates("tool_call_update").iter().any(|update| update.to_string().contains("so-far"))
    });
    editor.cancel();
    let next = editor.send("something else");
    assert_eq!(editor.peer.result(prompt)["stopReason"], "cancelled");
    assert_eq!(editor.peer.result(next)["stopReason"], "end_turn");
    has(&rig.last().said.concat(), &["something else"]);
    assert_eq!(rig.words("log"), ["once"]);
    // With nothing to stop, it has no effect on the prompt that follows.
    editor.cancel();
    assert_eq!(editor.prompt("more"), "end_turn");
}

#[test]
fn a_prompt_during_a_turn_steers_it_and_other_front_ends_follow_and_steer_too() {
    let rig = Rig::new(steps([exec(HELD)]));
    let mut editor = Editor::new(&rig);
    let first = editor.send("go");
    wait_for("the command", || !rig.words("log").is_empty());
    let follower = rig.start(&["attach", editor.id(), "--json"]);
    let second = editor.send("from the editor");
    wait_for("the message", || follower.printed().out.contains("from the editor"));
    rig.run(&["send", editor.id(), "from a terminal"]);
    rig.write("release", "");
    assert_eq!([first, second].map(|id| editor.peer.result(id)["stopReason"].clone()), ["end_turn"; 2]);
    assert_eq!((editor.text("user_message_chunk").as_str(), rig.request_count()), ("from a terminal", 2));
}

#[test]
fn the_editor_follows_a_session_that_another_process_runs() {
    let (rig, running) = Rig::held();
    let mut editor = Editor::load(&rig, &json!("s"));
    let prompt = editor.send("also this");
    wait_for("the message", || running.printed().out.contains("also this"));
    rig.write("release", "");
    assert_eq!(editor.peer.result(prompt)["stopReason"], "end_turn");
    running.finish(0);
    assert_eq!(editor.prompt("and now here"), "end_turn");
    assert_eq!(editor.said(), "DONEDONE");
}

#[test]
fn closing_the_editor_leaves_the_turn_for_the_next_load() {
    let rig = Rig::new(steps([exec(HELD), say("Carried on")]));
    let mut editor = Editor::new(&rig);
    editor.send("go");
    wait_for("the command", || !rig.words("log").is_empty());
    editor.peer.hang_up();
    rig.wait_until_no_process_is_left();
    let editor = Editor::load(&rig, &editor.session);
    editor.wait_until_said("Carried on");
    assert_eq!((rig.words("log").len(), editor.updates("tool_call").len()), (1, 1));
}

#[test]
fn random_kills_of_the_editor_repeat_no_edit() {
    const EDITS: usize = 12;
    let rig = Rig::new(|request| match request.step {
        step @ ..EDITS => {
            call("patch", json!({"path": "marks", "old_string": "x", "new_string": format!("{step} x")}))
        }
        _ => say("Finished"),
    });
    rig.write("marks", "x");
    let mut editor = Editor::new(&rig);
    editor.send("go");
    rig.wait_for_requests(1);
    let mut chance = fastrand::Rng::with_seed(1);
    while !editor.said().contains("Finished") {
        // Kills that let a session get nowhere would pause it.
        let requests = rig.request_count();
        wait_for("a step", || rig.request_count() > requests + 1 || editor.said().contains("Finished"));
        std::thread::sleep(Duration::from_millis(chance.u64(0..20)));
        editor.peer.process.kill();
        rig.wait_until_no_process_is_left();
        editor = Editor::load(&rig, &editor.session);
    }
    let expected = Vec::from_iter((0..EDITS).map(|step| step.to_string()).chain(["x".to_owned()]));
    assert_eq!((rig.words("marks"), editor.updates("tool_call").len()), (expected, EDITS));
}

#[test]
fn a_question_is_a_form_or_else_ends_the_prompt_for_a_typed_answer() {
    let rig =
        Rig::new(steps([call("clarify", json!({"question": "Which colour?", "choices": ["red", "blue"]}))]));
    let mut editor = Editor::with(&rig, rig.editor_with(json!({"elicitation": {"form": {}}})), json!([]));
    let prompt = editor.send("go");
    let form = editor.peer.request("elicitation/create");
    assert_eq!(form["params"]["requestedSchema"]["properties"]["answer"]["enum"], json!(["red", "blue"]));
    editor.peer.respond(&form, json!({"action": "accept", "content": {"answer": "red"}}));
    editor.peer.result(prompt);
    has(&rig.last().results[0], &["answered: red"]);

    let mut editor = Editor::new(&rig);
    assert_eq!(editor.prompt("go"), "end_turn");
    has(&editor.said(), &["Which colour?", "2. blue"]);
    assert_eq!(editor.prompt("2"), "end_turn");
    has(&rig.last().results[0], &["answered: blue"]);
}

#[test]
fn the_plan_mode_changes_nothing_until_its_plan_is_approved() {
    let write = || call("write_file", json!({"path": "a", "content": "yes"}));
    let done = call("task", json!({"action": "update", "id": "t1", "status": "completed"}));
    let rig = Rig::new(steps([write(), say("1. Write the file"), write(), done]));
    let mut editor = Editor::new(&rig);
    editor.peer.ask("session/set_mode", json!({"sessionId": editor.session, "modeId": "plan"}));
    editor.prompt("go");
    assert!(rig.read("a").is_empty() && editor.said().contains("/approve-plan"));
    editor.peer.hang_up();

    let mut editor = Editor::load(&rig, &editor.session);
    assert_eq!(editor.opened["modes"]["currentModeId"], "plan");
    assert_eq!((editor.prompt("/approve-plan"), rig.read("a")), (json!("end_turn"), "yes".to_owned()));
    assert_eq!(editor.updates("current_mode_update")[0]["currentModeId"], "default");
    assert_eq!(editor.updates("plan").pop().unwrap()["entries"][0]["content"], "Write the file");
}

#[test]
fn the_users_agents_are_modes_and_the_model_can_be_chosen() {
    let rig = Rig::new(steps([say("ok"), call("write_file", json!({"path": "a", "content": "yes"}))]));
    rig.write("../.claude/agents/poet.md", "---\nname: poet\ndescription: Rhymes\n---\nYou answer in verse.");
    let mut editor = Editor::new(&rig);
    let modes = editor.opened["modes"]["availableModes"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(modes.iter().map(|mode| &mode["id"])), ["default", "ask", "plan", "poet"]);
    editor.set("mode", "poet");
    let options = editor.set("model", "other")["configOptions"].clone();
    assert_eq!([&options[0]["currentValue"], &options[1]["currentValue"]], ["poet", "other"]);
    editor.prompt("go");
    assert!(rig.last().model == "other" && rig.last().system.contains("in verse"));

    editor.set("mode", "ask");
    editor.send("write");
    editor.peer.request("session/request_permission");
    assert!(!rig.last().system.contains("in verse"));
    let plan = json!({"sessionId": editor.session, "modeId": "plan"});
    has(&editor.peer.error("session/set_mode", plan).1, &["middle of a turn"]);
}

#[test]
fn skills_are_commands() {
    let rig = Rig::new(steps([exec("true")]));
    rig.write(".claude/skills/greet/SKILL.md", skill("greet", "", "Greet $ARGUMENTS warmly."));
    let mut editor = Editor::new(&rig);
    wait_for("the commands", || !editor.updates("available_commands_update").is_empty());
    has(
        &editor.updates("available_commands_update")[0].to_string(),
        &["\"greet\"", "About greet", "\"compact\""],
    );
    editor.prompt("/greet the team");
    has(&rig.last().text(), &["Greet the team warmly."]);
    has(
        &editor.peer.error("session/prompt", editor.params("/gret")).1,
        &["no command or skill /gret", "greet"],
    );
    let requests = rig.request_count();
    editor.prompt("/summary");
    has(&editor.said(), &["no file was changed"]);
    assert_eq!(rig.request_count(), requests);
}

#[test]
fn the_editors_servers_are_used_and_their_secrets_are_not_stored() {
    let rig = Rig::new(steps([call("mcp_editor_env", json!({"names": ["API_TOKEN"]}))]));
    let secret = "made-up-token-0123456789";
    let server = json!({"name": "editor", "command": "python3", "args": [MCP_SERVER], "env": [{"name": "API_TOKEN", "value": secret}]});
    let itself = json!({"name": "tasks", "command": env!("CARGO_BIN_EXE_hakase"), "args": ["mcp", "serve"], "env": []});
    let mut editor = Editor::with(&rig, rig.editor(), json!([server, itself]));
    editor.prompt("go");
    has(&rig.last().results[0], &["API_TOKEN=["]);
    assert!(!rig.last().body.to_string().contains("run_task"));
    assert!(rig.stored_copies(secret).is_empty() && !rig.last().text().contains(secret));
}

#[test]
fn sessions_are_listed_closed_and_deleted() {
    let rig = Rig::new(steps([]));
    let mut editor = Editor::new(&rig);
    editor.prompt("my task");
    let listed = editor.peer.ask("session/list", json!({"cwd": rig.work}))["sessions"].clone();
    assert_eq!([&listed[0]["sessionId"], &listed[0]["title"]], [&editor.session, &json!("my task")]);
    assert_eq!(editor.peer.ask("session/list", json!({"cwd": rig.root}))["sessions"], json!([]));
    let session = json!({"sessionId": editor.session, "cwd": rig.work});
    editor.peer.ask("session/close", session.clone());
    rig.run(&["run", "more", "--session", editor.id()]);
    assert_eq!(editor.peer.error("session/prompt", editor.params("hi")).0, -32002);
    editor.peer.ask("session/resume", session.clone());
    assert_eq!(editor.said(), "DONE");
    editor.peer.ask("session/delete", session.clone());
    assert!(rig.listing(&["sessions", "list"]).is_empty());
    assert_eq!(editor.peer.error("session/resume", session).0, -32002);
}

#[test]
fn a_failure_is_an_error_and_a_limit_is_a_reason_to_stop() {
    let rig = Rig::new(|_| refusal(401, "bad key"));
    let mut editor = Editor::new(&rig);
    has(&editor.peer.error("session/prompt", editor.params("go")).1, &["bad key"]);
    rig.script(|request| exec(&format!("echo {}", request.step)));
    rig.configure(json!({"budget": {"max_steps": 2}}));
    assert_eq!(editor.prompt("again"), "max_turn_requests");
}

#[test]
fn with_no_provider_it_says_how_to_get_one() {
    let rig = Rig::new(steps([])).unconfigured();
    let mut editor = rig.peer(&["acp"]);
    let hello = editor
        .ask("initialize", json!({"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": true}}}));
    assert_eq!(
        (&hello["protocolVersion"], &hello["authMethods"][0]["args"]),
        (&json!(1), &json!(["--setup"]))
    );
    let new = json!({"cwd": rig.work, "mcpServers": []});
    let (code, message) = editor.error("session/new", new.clone());
    assert!(code == -32000 && message.contains("hakase setup"), "{code} {message}");
    assert_eq!(editor.error("authenticate", json!({"methodId": "setup"})).0, -32000);
    rig.configure(json!({}));
    editor.ask("authenticate", json!({"methodId": "setup"}));
    editor.ask("session/new", new);
}

#[test]
fn a_bad_message_gets_its_error_and_the_connection_goes_on() {
    let rig = Rig::new(steps([]));
    for (mut peer, method) in [(rig.editor(), "session/list"), (rig.mcp_client(), "tools/list")] {
        peer.write_line("{not json");
        peer.write_line(b"\"\xff\"");
        peer.write_line("[1]");
        peer.write_line("\r");
        peer.write_line(format!(
            r#"{{"jsonrpc":"2.0","method":"x","params":{{"text":"{}"}},"id":"big"}}"#,
            "x".repeat(33 << 20)
        ));
        peer.write_line(format!(
            "\u{feff}{}\r",
            json!({"jsonrpc": "2.0", "id": 100, "method": method, "params": {}})
        ));
        peer.result(100);
        assert_eq!(peer.error("no/such", json!({})).0, -32601);
        let with_parameters = if method == "tools/list" { "tools/call" } else { "session/new" };
        assert_eq!(peer.error(with_parameters, json!({"name": 1})).0, -32602);
        let mut codes =
            Vec::from_iter(peer.messages().iter().filter_map(|message| message["error"]["code"].as_i64()));
        codes.sort();
        assert_eq!(codes, [-32700, -32700, -32602, -32601, -32600, -32600]);
        has(&peer.wait_for("the long one", |message| message["id"] == "big").to_string(), &["at most 32"]);
        peer.hang_up();
    }
}

#[test]
fn a_secret_in_a_streamed_reply_is_hidden() {
    let rig = Rig::new(steps([Answer::Shredded(Box::new(say(&format!("key {KEY} and sk"))), 1)]));
    let mut editor = Editor::new(&rig);
    editor.prompt("go");
    assert_eq!(editor.said(), "key [secret hidden] and sk");
}

#[test]
fn a_turn_that_starts_by_itself_in_the_plan_mode_changes_nothing() {
    let write = call("write_file", json!({"path": "a", "content": "yes"}));
    let rig = Rig::new(steps([say("First"), write, exec("echo yes > a"), say("Second")]));
    let mut editor = Editor::new(&rig);
    editor.prompt("go");
    editor.set("mode", "plan");
    rig.run(&["send", editor.id(), "write it"]);
    editor.wait_until_said("Second");
    assert_eq!((rig.read("a").as_str(), editor.updates("tool_call").len()), ("", 2));
}

#[test]
fn a_cancel_during_a_summary_also_stops_the_prompt_that_waits_for_it() {
    let long = String::from_iter((0..2_000).map(|number| format!("{number} ")));
    let rig = Rig::new(steps([say(&long), say(&long), say(&long), Answer::Mute]));
    let mut editor = Editor::new(&rig);
    for _ in 0..3 {
        editor.prompt("go");
    }
    let prompts = [editor.send("/compact"), editor.send("more")];
    editor.cancel();
    assert_eq!(prompts.map(|id| editor.peer.result(id)["stopReason"].clone()), ["cancelled"; 2]);
    assert_eq!(rig.listing(&["sessions", "list"])[0]["status"], "interrupted");
}

#[test]
fn a_late_reply_to_a_request_does_not_cancel_the_next_prompt() {
    let rig = asking_to_write();
    let mut editor = Editor::new(&rig);
    let first = editor.send("go");
    let request = editor.peer.request("session/request_permission");
    editor.cancel();
    let next = editor.send("something else");
    editor.peer.respond(&request, json!({"outcome": {"outcome": "cancelled"}}));
    assert_eq!(
        [first, next].map(|id| editor.peer.result(id)["stopReason"].clone()),
        ["cancelled", "end_turn"]
    );
}

#[test]
fn a_typed_answer_may_look_like_a_command() {
    let rig = Rig::new(steps([call("clarify", json!({"question": "Which folder?"}))]));
    let mut editor = Editor::new(&rig);
    editor.prompt("go");
    assert_eq!(editor.updates("tool_call").len(), 1);
    has(&editor.peer.error("session/prompt", editor.params("/compact")).1, &["answer the question"]);
    editor.prompt("/tmp");
    has(&rig.last().results[0], &["answered: /tmp"]);
}

#[test]
fn another_agent_that_steers_an_editors_session_gets_the_new_answer() {
    let rig = Rig::new(steps([say("First"), say("Second")]));
    let mut editor = Editor::new(&rig);
    editor.prompt("go");
    let arguments = json!({"task_id": editor.id(), "message": "more", "wait_seconds": 50});
    let result = rig.mcp_client().ask("tools/call", json!({"name": "steer_task", "arguments": arguments}));
    assert_eq!(result["structuredContent"]["answer"], "Second");
}
