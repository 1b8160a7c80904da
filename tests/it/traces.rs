//! The spans that a run sends to an OpenTelemetry collector.

use std::collections::HashSet;

use crate::support::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Returns all the spans that the collector has been sent.
pub fn spans(collector: &Hook) -> Vec<Value> {
    let bodies =
        collector.posts().into_iter().filter_map(|post| serde_json::from_str::<Value>(&post.body).ok());
    bodies
        .flat_map(|body| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone())
        .collect()
}

fn attribute<'a>(span: &'a Value, key: &str) -> &'a Value {
    let found = span["attributes"].as_array().unwrap().iter().find(|attribute| attribute["key"] == key);
    found.map_or(&Value::Null, |attribute| attribute["value"].as_object().unwrap().values().next().unwrap())
}

#[test]
fn a_turn_is_one_tree_of_spans_that_holds_no_text() {
    let rig = Rig::new(team(
        steps([delegate("private goal"), say("private answer")]),
        steps([exec("env; echo private; false")]),
    ));
    let collector = Hook::start(&[]);
    let credential = "Zm9vOmJhcg0123456789";
    let headers = format!("Authorization=Basic%20{credential}");
    let variables = [
        (ENDPOINT, &*collector.at("/")),
        ("OTEL_EXPORTER_OTLP_HEADERS", &headers),
        ("OTEL_SERVICE_NAME", "nightly"),
    ];
    rig.run_with(&variables, &["run", "private prompt"], 0);

    let spans = spans(&collector);
    let path_to = |name: &str| {
        let parent = |span: &&Value| spans.iter().find(|other| other["spanId"] == span["parentSpanId"]);
        let span = spans.iter().find(|span| span["name"] == name);
        std::iter::successors(span, parent).map(|span| span["name"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(
        path_to("execute_tool system_exec"),
        [
            "execute_tool system_exec",
            "invoke_agent general_purpose",
            "execute_tool delegate_task",
            "invoke_agent orchestrator"
        ]
    );
    let chats: Vec<_> = spans.iter().filter(|span| span["name"] == "chat m").collect();
    assert_eq!(chats.len(), rig.request_count());
    assert_eq!(attribute(chats[0], "gen_ai.usage.input_tokens"), "100");
    assert_eq!(spans.iter().filter(|span| attribute(span, "error.type") == "tool_error").count(), 1);
    assert!(spans.iter().all(|span| span["traceId"] == spans[0]["traceId"]));

    for post in collector.posts() {
        assert_eq!(
            (&*post.path, post.headers["authorization"].to_str().unwrap()),
            ("/v1/traces", &*format!("Basic {credential}"))
        );
        assert!(post.body.contains("nightly") && !post.body.contains("private"), "{}", post.body);
    }
    assert!(rig.requests().iter().all(|request| !request.body.to_string().contains("OTLP_HEADERS")));
    assert!(rig.stored_copies(credential).is_empty());
    has(&rig.run_with(&variables, &["doctor"], 0).out, &["traces", "without the texts"]);
}

#[test]
fn texts_are_sent_on_request_without_secrets() {
    let rig = Rig::new(steps([exec("echo the result"), say("the answer")]));
    let collector = Hook::start(&[]);
    let variables =
        [(ENDPOINT, &*collector.at("")), ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True")];
    rig.run_with(&variables, &["run", &format!("the prompt {KEY}")], 0);
    let sent = Value::from(spans(&collector)).to_string();
    has(&sent, &["the prompt", "echo the result", "the result\\n", "the answer"]);
    assert!(!sent.contains(KEY));
}

#[test]
fn a_resume_sends_what_a_kill_has_kept_back_and_nothing_twice() {
    let rig = Rig::new(steps([exec("true"), exec(HELD), exec(HELD)]));
    let collector = Hook::start(&[]);
    let start = |arguments: &[&str]| Running::start(rig.command(arguments).env(ENDPOINT, collector.at("")));
    let has_noted_a_batch = || rig.sh("ls \"$HAKASE_HOME\"/run; true").contains(".traced");
    let running = start(&["run", "go", "--session", "s"]);
    wait_for("the first batch", || has_noted_a_batch() && rig.words("log").len() == 1);
    running.kill();
    let running = start(&["resume", "s"]);
    wait_for("the next command", || rig.words("log").len() == 2);
    running.kill();
    start(&["resume", "s"]).finish(0);

    let spans = spans(&collector);
    let ids: HashSet<_> = spans.iter().map(|span| span["spanId"].as_str()).collect();
    assert_eq!((ids.len(), spans.len()), (8, 8), "four replies, three calls and the agent");
}

#[test]
fn a_collector_that_fails_or_is_set_wrongly_costs_only_a_warning() {
    let rig = Rig::new(steps([]));
    let collector = Hook::start(&[503; 20]);
    let warning = |variables: &[(&str, &str)]| rig.run_with(variables, &["run", "go"], 0).err;
    has(&warning(&[(ENDPOINT, &collector.at(""))]), &["the trace is incomplete", "503"]);
    has(&warning(&[(ENDPOINT, "localhost:4318")]), &["no traces are sent", "such as http://localhost:4318"]);
    has(&warning(&[(ENDPOINT, &collector.at("")), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]), &["http/json"]);
    assert!(!warning(&[(ENDPOINT, &collector.at("")), ("OTEL_SDK_DISABLED", "true")]).contains("trace"));
}
