//! The official clients of ACP and MCP, and MCP's conformance suite, against hakase as an agent and as a server.

use std::path::Path;

use crate::support::*;

/// Runs a script of `tests/conformance/` in the rig, and returns what it prints.
fn run_script(rig: &Rig, script: &str, arguments: &[&str]) -> String {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let line = format!(
        "flock . sh -c 'cp -u \"$0\"/* . && npm install --silent --no-audit --no-fund' '{}'",
        source.display()
    );
    let script = install("protocols", &line).join(script);
    let arguments = [&[script.to_str().unwrap()], arguments].concat();
    let output = rig.program(recent_node().to_str().unwrap(), &arguments).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

#[test]
#[ignore = "installs the official ACP SDK"]
fn the_official_acp_client_drives_a_task() {
    let rig = Rig::new(steps([
        thoughtful(call("task", json!({"action": "create", "title": "Write it"}))),
        call("clarify", json!({"question": "Which word?", "choices": ["yes", "no"]})),
        call("write_file", json!({"path": "a", "content": "yes\n"})),
        call("patch", json!({"path": "a", "old_string": "yes", "new_string": "yes!"})),
        call("task", json!({"action": "update", "id": "t1", "status": "completed"})),
        say("Written"),
        exec(HELD),
    ]));
    rig.configure(json!({"context_tokens": 100_000, "sandbox": {"permissions": {"write_file": "ask", "patch": "allow"}}}));
    has(&run_script(&rig, "acp_client.js", &[env!("CARGO_BIN_EXE_hakase")]), &["messages fit the schema"]);
    assert_eq!(rig.read("a"), "yes!\n");
}

#[test]
#[ignore = "installs the official MCP SDK"]
fn the_official_mcp_client_drives_a_task_on_each_transport_and_revision() {
    let rig = Rig::new(steps([exec("sleep 1; echo once >> log"), say("Slept")]));
    rig.write("knowledge/tides.md", "# Tides\n\nThe moon pulls the sea.");
    let api = rig.api();
    let url = format!("http://{}/mcp", api.address);
    let printed = run_script(&rig, "mcp_client.js", &[env!("CARGO_BIN_EXE_hakase"), &url, &api.token]);
    assert_eq!((printed.matches("messages fit the schema").count(), rig.words("log").len()), (4, 4));
}

#[test]
#[ignore = "installs @modelcontextprotocol/conformance"]
fn the_conformance_suite_passes_its_server_scenarios() {
    let rig = Rig::new(steps([]));
    rig.write("skills/test_simple_prompt/SKILL.md", skill("test_simple_prompt", "", "Say hello."));
    let with_arguments =
        skill("test_prompt_with_arguments", "arguments: [arg1, arg2]\n", "Compare $arg1 with $arg2.");
    rig.write("skills/test_prompt_with_arguments/SKILL.md", with_arguments);
    let api = rig.api();
    // With no version, the suite runs its scenarios for 2025-11-25, for older revisions, and for the extensions.
    for version in [&[][..], &["--spec-version", "2026-07-28"]] {
        let arguments = [&[&*api.address, &api.token], version].concat();
        has(&run_script(&rig, "server_suite.js", &arguments), &["✓ tools-list"]);
    }
}
