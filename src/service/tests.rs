//! Drives sessions through `Service` alone, as a front end does.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::events::Subscription;
use super::*;
use crate::messages::{AgentId, Decision, EventKind, FrontEnd, Limits, Outcome, Seq, SessionId, Status};

/// A service with a scratch home and workspace. Its model writes the file that the prompt names, and then answers.
struct Fixture {
    service: Service,
    folder: TempDir,
}

impl Fixture {
    async fn new(authority: Authority) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "provider": "openai-compatible", "base_url": format!("http://{}/v1", listener.local_addr().unwrap()),
            "model_name": "m", "api_key": "a-key-for-tests",
            "sandbox": {"mode": "off", "permissions": {"write_file": "ask"}},
        });
        let model = axum::Router::new().route("/v1/chat/completions", axum::routing::post(reply));
        tokio::spawn(axum::serve(listener, model).into_future());

        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().join("home");
        std::fs::create_dir_all(&home).unwrap();
        std::fs::create_dir_all(folder.path().join("work")).unwrap();
        std::fs::write(home.join("config.json"), config.to_string()).unwrap();
        let variables =
            [("HAKASE_HOME".into(), home.into()), ("HOME".into(), folder.path().join("user").into())];
        let caller = Caller { front_end: FrontEnd::Library, authority, notices: Arc::new(|_| {}) };
        let service = Service::open(&variables.into_iter().collect(), Flags::default(), caller).unwrap();
        Self { service, folder }
    }

    /// Starts a session that is to write a file of its own name, and follows it.
    async fn start(
        &self,
        name: &str,
        presence: Presence,
    ) -> (SessionId, Subscription, JoinHandle<Result<Outcome>>) {
        let session: SessionId = name.parse().unwrap();
        let workspace = self.folder.path().join("work");
        let input = UserInput::text(format!("write {name}"));
        let request = StartTurn {
            agent: None,
            planning: Default::default(),
            uses_worktree: false,
            session: session.clone(),
            workspace: workspace.clone(),
            input,
            limits: Limits::default(),
        };
        let turn = self.service.start_turn(request).await.unwrap();
        let events = self.service.subscribe(&session, &workspace, Seq::START, presence).unwrap();
        let stops = StopSource::Channel(mpsc::unbounded_channel().1);
        (session, events, tokio::spawn(turn.run(HeadlessUi { sink: None, stops })))
    }

    fn has_file(&self, name: &str) -> bool {
        self.folder.path().join("work").join(name).exists()
    }

    fn approval(&self, session: &SessionId) -> (AgentId, Decision) {
        let (agent, request) = self.service.pending_approvals(session).unwrap().remove(0);
        (agent, Decision::typed(request.call, "yes"))
    }
}

async fn reply(body: String) -> impl axum::response::IntoResponse {
    let request: Value = serde_json::from_str(&body).unwrap();
    let last = request["messages"].as_array().unwrap().last().unwrap();
    let choice = if last["role"] == "tool" {
        json!({"index": 0, "delta": {"content": "done"}, "finish_reason": "stop"})
    } else {
        let path = if last.to_string().contains("write first") { "first" } else { "second" };
        let function =
            json!({"name": "write_file", "arguments": json!({"path": path, "content": "text"}).to_string()});
        let call = json!({"index": 0, "id": "call", "type": "function", "function": function});
        json!({"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"})
    };
    (
        [("content-type", "text/event-stream")],
        format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]})),
    )
}

/// Reads events up to the batch that holds a wanted one, and returns that event.
async fn next_event(events: &mut Subscription, is_wanted: fn(&EventKind) -> bool) -> EventKind {
    loop {
        let batch = events.next().await.unwrap().expect("the session has ended without the event");
        if let Some(event) = batch.into_iter().find(|event| is_wanted(&event.kind)) {
            return event.kind;
        }
    }
}

fn is_request(event: &EventKind) -> bool {
    matches!(event, EventKind::ApprovalRequested(_))
}

#[tokio::test]
async fn of_two_sessions_in_one_process_one_is_approved_and_the_other_stopped() {
    let fixture = Fixture::new(Authority::User).await;
    let service = &fixture.service;
    let (first, mut first_events, first_run) = fixture.start("first", Presence::Responder).await;
    let (second, mut second_events, second_run) = fixture.start("second", Presence::Responder).await;
    tokio::join!(next_event(&mut first_events, is_request), next_event(&mut second_events, is_request));
    assert!(service.sessions().unwrap().iter().map(|session| session.status).eq([Status::Running; 2]));

    let (agent, decision) = fixture.approval(&first);
    assert_eq!(service.decide(&first, agent, decision).await.unwrap(), Delivery::Running);
    let decided = next_event(&mut first_events, |event| matches!(event, EventKind::ApprovalDecided(_))).await;
    assert!(matches!(decided, EventKind::ApprovalDecided(Decision { by: Some(FrontEnd::Library), .. })));
    assert_eq!(first_run.await.unwrap().unwrap().text(), "done");
    assert_eq!(service.session(&second).unwrap().status, Status::Running);

    assert_eq!(service.stop(&second).await.unwrap(), Stopped::Released);
    assert_eq!(second_run.await.unwrap().unwrap().status(), Status::Interrupted);
    assert!(fixture.has_file("first") && !fixture.has_file("second"));
}

#[tokio::test]
async fn a_run_does_not_wait_for_an_observer() {
    let fixture = Fixture::new(Authority::User).await;
    let (_, mut events, run) = fixture.start("first", Presence::Observer).await;
    next_event(&mut events, is_request).await;
    assert_eq!(run.await.unwrap().unwrap().status(), Status::Paused);
}

#[tokio::test]
async fn an_agent_can_deny_a_call_but_not_approve_it() {
    let fixture = Fixture::new(Authority::Agent).await;
    let (session, _, run) = fixture.start("first", Presence::Observer).await;
    run.await.unwrap().unwrap();
    let (agent, approval) = fixture.approval(&session);
    let denial = Decision { approved: false, ..approval.clone() };
    assert!(matches!(
        fixture.service.decide(&session, agent.clone(), approval).await,
        Err(Error::Forbidden(_))
    ));
    assert_eq!(fixture.service.decide(&session, agent, denial).await.unwrap(), Delivery::NeedsResume);
}
