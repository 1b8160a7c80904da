//! Real MCP servers. `cargo test mcp_official -- --ignored` installs them under `target/`, and runs these.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

fn npm(package: &str, program: &str) -> PathBuf {
    install(program, &format!("npm install --silent --prefix . {package}"))
        .join("node_modules/.bin")
        .join(program)
}

fn try_everything(rig: &Rig, server: Value) {
    rig.script(steps([together([
        call("mcp_all_echo", json!({"message": "héllo"})),
        call("mcp_all_get-sum", json!({"a": 2, "b": 40})),
        call("mcp_all_get-sum", json!({"a": "many"})),
        call("mcp_all_get-tiny-image", json!({})),
        call("mcp_all_get-structured-content", json!({"location": "Chicago"})),
        call("mcp_all_get-resource-links", json!({"count": 1})),
        call("mcp_all_trigger-long-running-operation", json!({"duration": 1, "steps": 2})),
        call("mcp_all_simulate-research-query", json!({"topic": "tides"})),
        call("mcp_all_trigger-elicitation-request", json!({})),
        call("read_mcp_resource", json!({"server": "all", "query": "architecture"})),
    ])]));
    rig.configure(json!({"mcpServers": {"all": server}}));
    let expected = [
        "héllo",
        "42",
        "nvalid",
        "[image 1 is of",
        "temperature",
        "[link to",
        "completed",
        "Research Report",
        "gave no answer",
        "architecture.md",
    ];
    rig.results().iter().zip(expected).for_each(|(result, words)| has(result, &[words]));
    assert_eq!((rig.last().images.len(), rig.last().results.len()), (1, expected.len()));
}

#[test]
#[ignore = "installs @modelcontextprotocol/server-everything"]
fn the_everything_server_works_on_each_transport() {
    let program = npm("@modelcontextprotocol/server-everything", "mcp-server-everything");
    try_everything(&Rig::new(steps([])), json!({"command": program, "args": ["stdio"]}));

    for (transport, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let _server =
            Running::start(Command::new(&program).arg(transport).env("PORT", address.port().to_string()));
        wait_for("the server to listen", || std::net::TcpStream::connect(address).is_ok());
        try_everything(&Rig::new(steps([])), json!({"url": format!("http://{address}/{path}")}));
    }
}

#[test]
#[ignore = "installs @modelcontextprotocol/conformance, and Node 22 with micromamba if the system's is older"]
fn the_conformance_suite_passes_its_client_scenarios() {
    let path = format!("{}:{}", recent_node().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let suite = npm("@modelcontextprotocol/conformance@0.2.0-alpha.12", "conformance");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");
    let client = format!("python3 {folder}/client.py {}", env!("CARGO_BIN_EXE_hakase"));
    // With no version, the suite runs its scenarios for 2025-11-25, for older revisions, and for the extensions.
    for version in [&[][..], &["--spec-version", "2026-07-28"]] {
        let mut command = Command::new(&suite);
        command.args(["client", "--suite", "all", "--timeout", "600000", "--command", &client]).args(version);
        let output = command
            .args(["--expected-failures", &format!("{folder}/expected-failures.yaml")])
            .env("PATH", &path)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        let summary = printed.rsplit("SUMMARY").next().unwrap();
        assert!(output.status.success() && summary.contains("✓ auth/scope-step-up"), "{summary}");
    }
}

#[test]
#[ignore = "installs mcp-server-time"]
fn the_time_server_converts_a_time() {
    let program = install("time", "python3 -m venv . && bin/pip install --quiet mcp-server-time")
        .join("bin/mcp-server-time");
    let convert = |to| {
        call(
            "mcp_time_convert_time",
            json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": to}),
        )
    };
    let rig = Rig::new(steps([convert("Asia/Tokyo"), convert("No/Where")]));
    let results = rig.configured(json!({"mcpServers": {"time": {"command": program}}})).results();
    has(&results[0], &["T21:00:00+09:00"]);
    has(&results[1], &["No/Where"]);
}

#[test]
#[ignore = "installs @playwright/mcp, and needs /usr/bin/chromium"]
fn a_page_that_javascript_builds_is_read_and_cited_through_a_browser() {
    let rig = Rig::new(steps([]));
    let html = "<div id=app></div><script>app.innerHTML = `<p>The tide rose <a href=/x>by ${6 * 7}</a> inches.</p>`</script>";
    let (page, gone) = (rig.page("/app", "text/html", html), rig.at("/gone"));
    let visit = |url: &str| call("mcp_browser_browser_navigate", json!({"url": url}));
    let answer = format!("\"The tide rose by 42 inches\" ({page}); {gone} is gone.");
    rig.script(steps([
        fetch(&page),
        visit(&page),
        call("mcp_browser_browser_snapshot", json!({})),
        visit(&gone),
        say(&answer),
    ]));
    let args = ["--headless", "--isolated", "--no-sandbox", "--executable-path", "/usr/bin/chromium"];
    let server = json!({"command": npm("@playwright/mcp", "playwright-mcp"), "args": args});
    rig.configure(json!({"toolsets": ["web"], "web": {"allow_hosts": ["127.0.0.1"]}, "mcpServers": {"browser": server}}));
    let finished = events(&rig.run(&["run", "go", "--json"]).out, "finished").remove(0);
    has(&rig.last().results[0], &["needs JavaScript"]);
    has(&rig.last().results[2], &["by 42"]);
    assert_eq!(finished["text"], answer, "{:#?} {:#?}", rig.last().results, rig.last().said);
    assert_eq!(
        [0, 1].map(|at| finished["citations"][at]["status"].clone()),
        ["read", "failed"],
        "{:#?}",
        rig.last().results
    );
    rig.wait_until_no_process_is_left();
}
