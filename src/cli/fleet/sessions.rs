//! `hakase fleet list`, `send`, `stop` and `pull`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::PATIENCE;
use crate::cli::send::Send;
use crate::cli::sessions::tone_of;
use crate::cli::stop::Stop;
use crate::cli::{Context, Result, prompt};
use crate::messages::text::count;
use crate::messages::{AgentId, SessionId};
use crate::service::{Letter, Replica, SessionInfo, SessionRow};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct List {
    /// How many sessions to list
    #[arg(long, value_name = "N", default_value_t = 200)]
    limit: usize,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Pull {
    /// The session
    id: SessionId,
    /// Write its whole workspace into this new folder, and make no branch
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    session: SessionRow,
    pool: String,
}

impl List {
    pub async fn execute(self, context: &Context) -> Result {
        let (sessions, has_more) = context.connect_to_fleet().await?.sessions(self.limit)?;
        let cells = |(session, pool): (SessionInfo, String)| {
            [
                (Tone::Plain, session.id.to_string()),
                (tone_of(session.status), session.status.to_string()),
                (Tone::Quiet, session.updated.local()),
                (Tone::Quiet, pool),
                (Tone::Plain, session.title),
            ]
        };
        if self.json {
            let row = |(session, pool)| Row { session: SessionRow::new(session, None), pool };
            ui::print_json(&Vec::from_iter(sessions.into_iter().map(row)))?;
        } else if sessions.is_empty() {
            context.note("no sessions found");
        } else {
            let header = ["ID", "STATUS", "UPDATED", "POOL", "TASK"];
            ui::print(&ui::table(context.palette(), header, sessions.into_iter().map(cells).collect()))?;
        }
        if has_more {
            context.note("there are more; --limit lists them");
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Pull {
    pub async fn execute(self, context: &Context) -> Result {
        let id = &self.id;
        let replica = context.connect_to_fleet().await?.open(id)?;
        if replica.goes_on(id).unwrap_or(false) {
            context
                .note(&format!("session {id} is still at work, so these are its files after its last step"));
        }
        if let Some(folder) = &self.into {
            replica.pull_into(folder)?;
            context.note(&format!("its files are in {}", folder.display()));
        } else if let Some((branch, files)) = replica.pull_branch(id, &context.current_folder()?).await? {
            context.note(&format!("it has changed {}; `git show {branch}` shows how", count(files, "file")));
            ui::print(&branch)?;
        } else {
            context.note("it has changed no file, so there is no branch");
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn send(context: &Context, Send { id, text, agent }: Send) -> Result {
    let text = prompt::read(Some(text), "hakase fleet send ID \"your message\"")?;
    let mut replica = context.connect_to_fleet().await?.open(&id)?;
    let agent = find_agent(&replica, &id, agent)?;
    let letter = replica.post(&Letter::Message { session: id.clone(), agent: agent.clone(), text })?;
    let is_taken = replica.await_receipt(&letter, PATIENCE).await?.is_some();
    context.note(
        &match is_taken && !replica.goes_on(&id)? && replica.service.outcome(&id)?.reason().is_some() {
            true => {
                format!("stored; the session is not running, so `hakase fleet resume {id}` goes on with it")
            }
            false => format!("stored; {agent} hears it at its next model call"),
        },
    );
    Ok(ExitCode::SUCCESS)
}

pub async fn stop(context: &Context, Stop { id, agent, job }: Stop) -> Result {
    let mut replica = context.connect_to_fleet().await?.open(&id)?;
    let agent = find_agent(&replica, &id, agent)?;
    let done = match job {
        Some(job) => format!("job {job} is stopped"),
        None if !agent.is_orchestrator() => {
            format!("{agent} is cancelled; the orchestrator gets what it had found")
        }
        None => format!("stopped; `hakase fleet resume {id}` goes on"),
    };
    let letter = replica.post(&Letter::Stop { session: id, agent, job })?;
    let is_taken = replica.await_receipt(&letter, PATIENCE).await?.is_some();
    context.note(if is_taken { &done } else { "stored; the worker that has or gets the session stops it" });
    Ok(ExitCode::SUCCESS)
}

/// The orchestrator can be written to before a worker has created its session.
fn find_agent(replica: &Replica, id: &SessionId, name: Option<String>) -> Result<AgentId> {
    Ok(name.map_or(Ok(AgentId::orchestrator()), |name| replica.service.find_agent(id, Some(&name)))?)
}
