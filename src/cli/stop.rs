//! `hakase stop`: stops a session, or cancels one of its sub-agents.

use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::SessionId;
use crate::service::Stopped;

#[derive(clap::Args)]
pub struct Stop {
    /// The session
    id: SessionId,
    /// Cancel only this sub-agent, by its id in `hakase tree`
    #[arg(long, value_name = "AGENT")]
    agent: Option<String>,
}

impl Stop {
    pub async fn execute(self, context: &Context) -> Result {
        let id = &self.id;
        let agent = context.find_agent(id, self.agent.as_deref())?;
        if !agent.is_orchestrator() {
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
