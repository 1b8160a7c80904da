//! `hakase stop`: stops a session, or one of its sub-agents or jobs.

use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::SessionId;
use crate::service::Stopped;

#[derive(clap::Args)]
pub struct Stop {
    /// The session
    pub(super) id: SessionId,
    /// Cancel only this sub-agent, by its id in `hakase tree`
    #[arg(long, value_name = "AGENT")]
    pub(super) agent: Option<String>,
    /// End only this background job, by its number in `hakase ps`
    #[arg(long, value_name = "N", conflicts_with = "agent")]
    pub(super) job: Option<u32>,
}

impl Stop {
    pub async fn execute(self, context: &Context) -> Result {
        let id = &self.id;
        let agent = context.find_agent(id, self.agent.as_deref())?;
        if let Some(job) = self.job {
            context.stop_job(id, job).await?;
            context.note(&format!("job {job} is stopped"));
            return Ok(ExitCode::SUCCESS);
        } else if !agent.is_orchestrator() {
            context.cancel_agent(id, agent.clone()).await?;
            context.note(&format!("{agent} is cancelled; the orchestrator gets what it had found"));
            return Ok(ExitCode::SUCCESS);
        }
        context.note(&match context.stop(id).await? {
            Stopped::StaysOpen => {
                "stopped; the session stays open in its TUI, where /resume goes on".to_owned()
            }
            Stopped::Released => format!("stopped; `hakase resume {id}` goes on"),
            Stopped::WasNotRunning(status) => format!("session \"{id}\" is not running; it is {status}"),
        });
        Ok(ExitCode::SUCCESS)
    }
}
