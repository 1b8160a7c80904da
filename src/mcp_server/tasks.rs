//! The tools that start, follow, steer and stop a task, and the same task in the form of MCP's extension.

use std::time::Duration;

use rmcp::model::{self, DetailedTask, TaskPayload};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::McpServer;
use super::tools::{Output, Tool, request_key};
use crate::messages::text::{clip, one_line};
use crate::messages::{InboxItem, InboxKind, Limits, Outcome, SessionId, StopCause};
use crate::service::{
    Error, MAX_RUNS, Planning, Progress, Result, SessionInfo, StartTurn, UserInput, off_thread,
};
use crate::ui::{Palette, session_report};

const DEFAULT_WAIT_SECONDS: u64 = 5;
/// Clients commonly give up on a call after a minute.
const MAX_WAIT_SECONDS: u64 = 50;
const POLL_INTERVAL_MS: u64 = 2_000;
const MAX_LISTED: usize = 30;
const MAX_REQUEST_CHARS: usize = 2_000;
const NO_DAEMON: &str =
    "It goes on once hakase's daemon runs. steer_task starts that, and so does `hakase daemon`.";

/// Starts a task in the background, where it goes on after you have ended. Returns its answer if that comes within a few
/// seconds, and otherwise its task_id.
#[derive(Deserialize, JsonSchema)]
pub struct RunTask {
    /// What to do, with all that hakase needs to know, and what the answer should hold.
    prompt: String,
    /// The absolute path of the folder to work in. By default it is the one in which the server was started.
    workspace: Option<String>,
    /// The name of one of the user's agents, which then does the task.
    agent: Option<String>,
    /// The skills to load first. This server lists them as its prompts.
    #[serde(default)]
    skills: Vec<String>,
    /// Whether to work on a git branch and in a checkout of its own, so that it cannot collide with your edits.
    #[serde(default)]
    worktree: bool,
    /// How long to wait for the answer, up to 50. The default is 5.
    wait_seconds: Option<u64>,
    /// Any text. A call that repeats an earlier one with its request_id starts nothing, and gives the same task.
    request_id: Option<String>,
}

/// Says how a task stands. It gives the answer once there is one, and a report of the files, commands and checks so far,
/// which comes from hakase's journal and not from its model.
#[derive(Deserialize, JsonSchema)]
pub struct TaskStatus {
    task_id: String,
    /// How long to wait for the task to end, up to 50. The default is 0.
    wait_seconds: Option<u64>,
}

/// Lists the latest tasks, also those that were started in an earlier conversation.
#[derive(Deserialize, JsonSchema)]
pub struct ListTasks {}

/// Sends a task a message: a correction while it works, the answer to its question, or more to do once it has ended. A
/// message approves nothing.
#[derive(Deserialize, JsonSchema)]
pub struct SteerTask {
    task_id: String,
    message: String,
    /// How long to wait for the task to end, up to 50. The default is 5.
    wait_seconds: Option<u64>,
    /// Any text. A call that repeats an earlier one with its request_id sends nothing.
    request_id: Option<String>,
}

/// Stops a task and its commands. Its work so far stays, and steer_task has it go on.
#[derive(Deserialize, JsonSchema)]
pub struct StopTask {
    task_id: String,
}

impl Tool for RunTask {
    const NAME: &str = "run_task";
    const IS_READ_ONLY: bool = false;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let wait = wait_of(self.wait_seconds, DEFAULT_WAIT_SECONDS)?;
        let workspace = server.workspace(self.workspace.as_deref())?;
        let content = (&self.prompt, &workspace, &self.agent, &self.skills, self.worktree);
        let request_key = request_key(self.request_id.as_deref(), &content);
        let turn = server.starting.lock().await;
        let earlier = match &request_key {
            Some(key) => server.service.repeat_request(key).await?,
            None => None,
        };
        let session = match earlier {
            Some(session) => session,
            None => {
                server.require_room()?;
                let request = StartTurn {
                    session: SessionId::random(),
                    workspace,
                    input: UserInput { request_key, ..UserInput::with_skills(&self.prompt, &self.skills) },
                    limits: Limits::default(),
                    agent: self.agent,
                    planning: Planning::None,
                    uses_worktree: self.worktree,
                };
                server.service.start_detached(request).await?.session
            }
        };
        drop(turn);
        let progress = server.await_progress(&session, wait).await?;
        let unfinished = (!matches!(progress, Progress::Ended(_))).then(|| session.clone());
        Ok(Output { unfinished, ..server.describe(&session, progress).await? })
    }
}

impl Tool for TaskStatus {
    const NAME: &str = "task_status";
    const IS_READ_ONLY: bool = true;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let id = server.find_task(&self.task_id)?.id;
        let progress = server.await_progress(&id, wait_of(self.wait_seconds, 0)?).await?;
        // The look has succeeded, whatever has become of the task.
        Ok(Output::of(server.describe(&id, progress).await?.value))
    }
}

impl Tool for ListTasks {
    const NAME: &str = "list_tasks";
    const IS_READ_ONLY: bool = true;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let server = server.clone();
        off_thread(move || {
            let sessions =
                server.service.sessions()?.into_iter().filter(|session| server.is_served(&session.workspace));
            let mut tasks = Vec::new();
            for SessionInfo { id, title, updated, .. } in sessions.take(MAX_LISTED) {
                let progress = server.service.progress(&id)?;
                let mut task = json!({"task_id": id, "title": title, "status": status_of(&progress), "updated": updated.rfc3339()});
                if matches!(progress, Progress::Scheduled(_)) && !server.service.is_daemon_running() {
                    task["note"] = json!(NO_DAEMON);
                }
                tasks.push(task);
            }
            Ok(Output::of(json!({"tasks": tasks})))
        })
        .await
    }
}

impl Tool for SteerTask {
    const NAME: &str = "steer_task";
    const IS_READ_ONLY: bool = false;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let service = &server.service;
        let wait = wait_of(self.wait_seconds, DEFAULT_WAIT_SECONDS)?;
        let id = server.find_task(&self.task_id)?.id;
        if self.message.trim().is_empty() {
            return Err(Error::Invalid("the message is empty".to_owned()));
        } else if service.is_planning(&id)? {
            return Err(Error::Invalid(
                "that session is planning, and only the user can approve its plan".to_owned(),
            ));
        }
        let request_key = request_key(self.request_id.as_deref(), &(&id, &self.message));
        let turn = server.starting.lock().await;
        let is_repeat = match &request_key {
            Some(key) => service.repeat_request(key).await?.is_some(),
            None => false,
        };
        if !is_repeat {
            if !service.is_held(&id) {
                server.require_room()?;
            }
            service.converse(&id, UserInput { request_key, ..UserInput::text(self.message) }).await?;
        }
        drop(turn);
        server.describe(&id, server.await_progress(&id, wait).await?).await
    }
}

impl Tool for StopTask {
    const NAME: &str = "stop_task";
    const IS_READ_ONLY: bool = false;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let id = server.stop(&self.task_id).await?;
        Ok(Output::of(server.describe(&id, server.service.progress(&id)?).await?.value))
    }
}

impl McpServer {
    /// Returns a session of the server's workspaces. The caller does not learn of any other.
    pub(super) fn find_task(&self, id: &str) -> Result<SessionInfo> {
        let found = self
            .service
            .find_session(&id.trim().into())?
            .filter(|session| self.is_served(&session.workspace));
        found.ok_or_else(|| {
            Error::NotFound(format!("there is no task \"{}\"; list_tasks has the latest", clip(id, 80)))
        })
    }

    pub(super) async fn stop(&self, id: &str) -> Result<SessionId> {
        let id = self.find_task(id)?.id;
        self.service.stop(&id).await?;
        Ok(id)
    }

    /// Returns a task as `tasks/get` gives it. A request for the user leaves it working, since the caller cannot answer.
    pub(super) async fn protocol_task(&self, id: &str) -> Result<DetailedTask> {
        let session = self.find_task(id)?;
        let progress = self.service.progress(&session.id)?;
        let note = self.note_on(&progress);
        let payload = match progress {
            Progress::Ended(Outcome::Interrupted { cause: StopCause::User }) => TaskPayload::Cancelled,
            Progress::Ended(_) => {
                let result = serde_json::to_value(self.describe(&session.id, progress).await?.into_result());
                TaskPayload::Completed {
                    result: result.and_then(serde_json::from_value).map_err(std::io::Error::from)?,
                }
            }
            _ => TaskPayload::Working,
        };
        let mut task = model::Task::new(
            session.id.as_str(),
            payload.status(),
            session.created.rfc3339(),
            session.updated.rfc3339(),
        )
        .with_poll_interval_ms(POLL_INTERVAL_MS);
        task.status_message = note;
        Ok(DetailedTask::new(task, payload))
    }

    async fn await_progress(&self, id: &SessionId, limit: Duration) -> Result<Progress> {
        let waited = self.closing.run_until_cancelled(self.service.await_progress(id, limit)).await;
        waited.unwrap_or_else(|| self.service.progress(id))
    }

    async fn describe(&self, id: &SessionId, progress: Progress) -> Result<Output> {
        let mut value = json!({"task_id": id, "status": status_of(&progress)});
        match &progress {
            Progress::Ended(outcome) => {
                if !outcome.text().is_empty() {
                    value["answer"] = json!(outcome.text());
                }
                if !outcome.warnings().is_empty() {
                    value["warnings"] = json!(outcome.warnings());
                }
            }
            Progress::WaitsForUser(requests) => {
                value["requests"] = requests.iter().map(describe_request).collect()
            }
            Progress::Running | Progress::Scheduled(_) => {}
        }
        if let Some(note) = self.note_on(&progress) {
            value["note"] = json!(note);
        }
        value["report"] = json!(session_report::as_text(&self.service.report(id).await?, Palette::PLAIN));
        let is_error = matches!(&progress, Progress::Ended(outcome) if outcome.reason().is_some());
        Ok(Output { value, is_error, unfinished: None })
    }

    /// Returns why a task has no answer, and what the caller can do about that.
    fn note_on(&self, progress: &Progress) -> Option<String> {
        let is_approval = |request: &InboxItem| matches!(request.kind, InboxKind::Approval { .. });
        let note = match progress {
            Progress::Ended(Outcome::Interrupted { cause: StopCause::User }) => {
                "It was stopped. steer_task has it go on."
            }
            Progress::Ended(Outcome::Paused { reason } | Outcome::Halted { reason, .. }) => &format!(
                "It is paused, and the user can go on with `hakase resume`. Tell them this: {reason}"
            ),
            Progress::Ended(outcome) => outcome.reason()?,
            Progress::Scheduled(_) if !self.service.is_daemon_running() => NO_DAEMON,
            Progress::Scheduled(Some(reason)) => &format!("It goes on by itself after a pause: {reason}"),
            Progress::Running | Progress::Scheduled(None) => {
                "It works on in the background. Call task_status later."
            }
            Progress::WaitsForUser(requests) if requests.iter().any(is_approval) => {
                "Only the user can approve this. Tell them that it waits in `hakase inbox`. The task then goes on by itself."
            }
            Progress::WaitsForUser(_) => {
                "Answer with steer_task if you know the answer. The user can answer in `hakase inbox`."
            }
        };
        Some(note.to_owned())
    }

    fn require_room(&self) -> Result<()> {
        match self.service.unattended_load()? < MAX_RUNS {
            true => Ok(()),
            false => Err(Error::Conflict(format!(
                "at most {MAX_RUNS} tasks run at once; try again when one has ended"
            ))),
        }
    }
}

fn status_of(progress: &Progress) -> &'static str {
    match progress {
        Progress::Running | Progress::Scheduled(_) => "running",
        Progress::WaitsForUser(_) => "waiting_for_user",
        Progress::Ended(outcome) => outcome.status().name(),
    }
}

fn describe_request(request: &InboxItem) -> Value {
    let mut value = json!({"kind": request.kind.name(), "text": clip(&request.text, MAX_REQUEST_CHARS)});
    match &request.kind {
        InboxKind::Approval { reason, .. } => value["reason"] = json!(one_line(reason, MAX_REQUEST_CHARS)),
        InboxKind::Question { choices, .. } => value["choices"] = json!(choices),
    }
    value
}

fn wait_of(seconds: Option<u64>, default: u64) -> Result<Duration> {
    match seconds.unwrap_or(default) {
        seconds @ ..=MAX_WAIT_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err(Error::Invalid(format!(
            "wait_seconds is at most {MAX_WAIT_SECONDS}; call task_status again to wait longer"
        ))),
    }
}
