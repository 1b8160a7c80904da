//! Carries one request to an MCP server through to its result, however many questions and polls that takes.
//!
//! Each point at which the server waits for us is stored as an [`McpStep`], and the user's answers are entries too.
//! After a crash, the exchange therefore goes on from its last step: it answers the question, or polls the task. Only a
//! request that was in flight has an unknown effect.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::form::Form;
use crate::journal::{self, Selection};
use crate::mcp::{Elicitation, LiveConnection, Server};
use crate::messages::text::one_line;
use crate::messages::{CallId, Entry, McpStep, Seq};
use crate::tools::{ToolContext, ToolError};

/// The most times that a server may ask for input in one exchange.
const MAX_ROUNDS: usize = 50;
const USUAL_POLL_MS: u64 = 1_000;
const POLL_RANGE_MS: (u64, u64) = (50, 60_000);
/// The most polls in a row that may fail, since a task outlasts a short outage of its server.
const MAX_FAILED_POLLS: usize = 5;

/// The result of an exchange, or a problem that completes a sentence which starts with the server's name.
pub type Reply = Result<Value, String>;

pub struct Exchange<'a> {
    context: &'a ToolContext,
    server: &'a Server,
    /// The steps that are stored, each with its entry.
    steps: Vec<(Seq, McpStep)>,
    /// What the user was asked and has answered, for the model to read.
    pub dialogue: Vec<String>,
}

/// A guard that cancels a task at the server if the user stops its call.
struct TaskGuard<'a> {
    context: &'a ToolContext,
    connection: LiveConnection<'a>,
    id: Option<&'a str>,
}

impl Drop for TaskGuard<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| !(self.context.services.will_be_resumed)()) {
            self.connection.cancel_task(id);
        }
    }
}

impl<'a> Exchange<'a> {
    /// Opens the call's exchange, with the steps that earlier runs have stored.
    pub fn open(context: &'a ToolContext, server: &'a Server) -> journal::Result<Self> {
        let mut exchange = Self { context, server, steps: Vec::new(), dialogue: Vec::new() };
        while let Some(record) = context.services.log.read(Selection::Call(&exchange.next_step_id()))?.pop() {
            let step =
                if let Entry::McpProgressed { step, .. } = record.entry { step } else { McpStep::Resent };
            exchange.steps.push((record.seq, step));
        }
        Ok(exchange)
    }

    /// Returns whether an earlier run left the exchange at a point from which it can go on.
    pub fn can_go_on(&self) -> bool {
        self.task().is_some() || matches!(self.steps.last(), Some((_, McpStep::InputRequired(_))))
    }

    /// Keeps the answers that the user gave to a request which was then interrupted. If the model repeats the call, the
    /// user is not asked again.
    pub async fn keep_answers(&mut self) -> Result<(), ToolError> {
        if let Some((_, McpStep::AskedInFlight(request))) = self.steps.last().cloned() {
            let answer = self.elicit(&format!("step {}", self.steps.len()), &parse(&request)).await?;
            if answer["action"] != "cancel" {
                self.context.services.unsent_answers.lock().insert(request, answer);
            }
        }
        Ok(())
    }

    /// Sends the request, or goes on from the last step, and returns the final result.
    pub async fn run(&mut self, method: &str, params: Value) -> Result<Reply, ToolError> {
        for _ in 0..MAX_ROUNDS {
            if let Some((started, id, is_legacy)) = self.task() {
                return self.follow_task(started, &id, is_legacy).await;
            }
            let mut params = params.clone();
            if let Some((_, McpStep::InputRequired(demand))) = self.steps.last().cloned() {
                let demand = parse(&demand);
                if let Some(requests) = demand["inputRequests"].as_object() {
                    params["inputResponses"] =
                        self.respond(&format!("step {}", self.steps.len()), requests).await?.into();
                } else {
                    // The server only wants to be asked again, and must not be asked in a busy loop.
                    sleep(Duration::from_millis(POLL_RANGE_MS.0)).await;
                }
                if let Some(state) = demand.get("requestState") {
                    params["requestState"] = state.clone();
                }
                self.store(McpStep::Resent)?;
            }
            let result = match self.send(method, params, self.time_limit()).await? {
                Ok(result) => result,
                problem => return Ok(problem),
            };
            let task = |id: &str, is_legacy| McpStep::Task { id: id.to_owned(), is_legacy };
            match (
                result["resultType"].as_str(),
                result["taskId"].as_str(),
                result["task"]["taskId"].as_str(),
            ) {
                (Some("input_required"), ..) => self.store(McpStep::InputRequired(self.hidden(&result)))?,
                (Some("task"), Some(id), _) => self.store(task(id, false))?,
                (_, _, Some(id)) => self.store(task(id, true))?,
                _ => return Ok(Ok(result)),
            }
        }
        Ok(Err(format!("has asked for more input {MAX_ROUNDS} times, so the call is given up")))
    }

    /// Sends one request, and answers the questions that come meanwhile. The user's time does not count as the server's.
    async fn send(&mut self, method: &str, params: Value, limit: Duration) -> Result<Reply, ToolError> {
        let connection = match self.connect().await {
            Ok(connection) => connection,
            Err(problem) => return Ok(Err(problem)),
        };
        let mut questions = self.server.take_questions();
        let mut response = std::pin::pin!(connection.request(method, params));
        loop {
            tokio::select! {
                result = &mut response => return Ok(result),
                Some(Elicitation { request, reply }) = questions.recv() => {
                    let stored = self.hidden(&request);
                    let kept = self.context.services.unsent_answers.lock().remove(&stored);
                    let answer = match kept {
                        Some(answer) => answer,
                        None => {
                            self.store(McpStep::AskedInFlight(stored))?;
                            let answer = self.elicit(&format!("step {}", self.steps.len()), &request).await?;
                            self.store(McpStep::Resent)?;
                            answer
                        }
                    };
                    // The server may have stopped waiting, which its result then says.
                    let _ = reply.send(answer);
                }
                () = sleep(limit) => {
                    let seconds = limit.as_secs_f64();
                    return Ok(Err(format!("timed out after {seconds} s (timeout_ms). The call is cancelled, and its effect is unknown")));
                }
            }
        }
    }

    /// Waits for a task to end. The time limit of a call holds for each poll, and not for the task.
    async fn follow_task(&mut self, started: Seq, id: &str, is_legacy: bool) -> Result<Reply, ToolError> {
        let mut guard = match self.connect().await {
            Ok(connection) => TaskGuard { context: self.context, connection, id: Some(id) },
            Err(problem) => {
                return Ok(Err(format!("{problem}, so its task {id} is lost, with an unknown effect")));
            }
        };
        if self.context.services.log.latest(None, &["opened"])?.is_some_and(|turn| turn.seq > started) {
            return Ok(Err(format!(
                "was told to cancel its task {id}, since the user has sent a new request"
            )));
        }
        let reply = match is_legacy {
            true => self.send("tasks/result", json!({"taskId": id}), Duration::MAX).await?,
            false => self.poll_task(id).await?,
        };
        guard.id = None;
        Ok(reply)
    }

    async fn poll_task(&mut self, id: &str) -> Result<Reply, ToolError> {
        let mut failures = 0;
        let mut answered: Vec<String> = Vec::new();
        loop {
            let mut task = match self.send("tasks/get", json!({"taskId": id}), self.time_limit()).await? {
                Ok(task) => task,
                Err(problem)
                    if failures == MAX_FAILED_POLLS || problem.starts_with("answered with error") =>
                {
                    return Ok(Err(format!("{problem}. The effect of its task {id} is unknown")));
                }
                Err(_) => Value::Null,
            };
            failures = if task.is_null() { failures + 1 } else { 0 };
            let message = one_line(
                task["error"]["message"].as_str().or(task["statusMessage"].as_str()).unwrap_or_default(),
                1_000,
            );
            match task["status"].as_str().unwrap_or_default() {
                "completed" => return Ok(Ok(task["result"].take())),
                status @ ("failed" | "cancelled") => {
                    return Ok(Err(format!("says that its task has ended as {status}: {message}")));
                }
                "input_required" => {
                    let mut requests = task["inputRequests"].as_object().cloned().unwrap_or_default();
                    requests.retain(|key, _| !answered.contains(key));
                    answered.extend(requests.keys().cloned());
                    if !requests.is_empty() {
                        let update =
                            json!({"taskId": id, "inputResponses": self.respond("task", &requests).await?});
                        if let Err(problem) = self.send("tasks/update", update, self.time_limit()).await? {
                            return Ok(Err(problem));
                        }
                    }
                }
                _ => (self.context.services.progress)(
                    &self.context.agent,
                    format!("waiting for a task of {} {message}", self.server.settings.name),
                ),
            }
            let pause = task["pollIntervalMs"].as_u64().unwrap_or(USUAL_POLL_MS);
            sleep(Duration::from_millis(pause.clamp(POLL_RANGE_MS.0, POLL_RANGE_MS.1))).await;
        }
    }

    /// Returns a response for each of the server's requests for input. `round` tells them apart from earlier ones.
    async fn respond(
        &mut self,
        round: &str,
        requests: &Map<String, Value>,
    ) -> Result<Map<String, Value>, ToolError> {
        let mut responses = Map::new();
        for (key, request) in requests {
            let response = match request["method"].as_str() {
                Some("elicitation/create") => {
                    self.elicit(&format!("{round} {key}"), &request["params"]).await?
                }
                Some("roots/list") => json!({"roots": []}),
                other => {
                    let name = &self.server.settings.name;
                    return Err(format!(
                        "The MCP server \"{name}\" asks for {}, which hakase does not offer.",
                        other.unwrap_or("input")
                    )
                    .into());
                }
            };
            responses.insert(key.clone(), response);
        }
        Ok(responses)
    }

    async fn elicit(&mut self, key: &str, request: &Value) -> Result<Value, ToolError> {
        let form = Form { context: self.context, server: &self.server.settings.name, key, request };
        let answer = form.fill_in().await?;
        let message = one_line(request["message"].as_str().unwrap_or_default(), 300);
        let outcome = match answer["action"].as_str() {
            Some("accept") => {
                format!("They accepted. {}", answer.get("content").map(Value::to_string).unwrap_or_default())
            }
            Some("decline") => "They declined.".to_owned(),
            _ => "They gave no answer.".to_owned(),
        };
        self.dialogue.push(format!("[The server asked the user: {message} {}]", outcome.trim_end()));
        Ok(answer)
    }

    pub async fn connect(&self) -> Result<LiveConnection<'a>, String> {
        let ready = timeout(self.time_limit(), self.server.ready())
            .await
            .unwrap_or_else(|_| Err(self.server.view().reason));
        ready.map_err(|reason| format!("is not available: {reason}"))
    }

    pub fn time_limit(&self) -> Duration {
        self.server.connection_config().map(|config| config.timeout).unwrap_or_default()
    }

    /// Returns the task that the server has begun, with its entry and whether it is one of the older protocol.
    fn task(&self) -> Option<(Seq, String, bool)> {
        self.steps.iter().find_map(|(entry, step)| match step {
            McpStep::Task { id, is_legacy } => Some((*entry, id.clone(), *is_legacy)),
            _ => None,
        })
    }

    fn store(&mut self, step: McpStep) -> journal::Result<()> {
        let entry = Entry::McpProgressed { id: self.next_step_id(), step: step.clone() };
        self.context.services.log.append(&self.context.agent, entry)?;
        self.steps.push((Seq::END, step));
        Ok(())
    }

    fn next_step_id(&self) -> CallId {
        CallId::derived(&format!("{} step {}", self.context.id, self.steps.len()))
    }

    fn hidden(&self, json: &Value) -> String {
        self.context.services.secrets.hide(&json.to_string()).into_owned()
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}
