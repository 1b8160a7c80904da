//! `hakase send`: steers a session or one of its sub-agents.

use std::process::ExitCode;

use super::{Context, Result, piped, prompt};
use crate::messages::{AgentId, SessionId};
use crate::service::{Delivery, UserInput};

#[derive(clap::Args)]
pub struct Send {
    /// The session
    pub(super) id: SessionId,
    /// The message; `-` reads it from standard input
    pub(super) text: String,
    /// Steer this sub-agent, by its id in `hakase tree`
    #[arg(long, value_name = "AGENT")]
    pub(super) agent: Option<String>,
}

impl Send {
    pub async fn execute(self, context: &Context) -> Result {
        let text = prompt::read(Some(self.text), "hakase send ID \"your message\"")?;
        let id = &self.id;
        if piped::has_unread_input() {
            context.warn(&format!("standard input is left unread; `hakase send {id} -` sends that"));
        }
        let agent = context.find_agent(id, self.agent.as_deref())?;
        let delivery = context.send(id, agent.clone(), UserInput::text(text)).await?;
        context.note(&describe_delivery(id, &agent, delivery));
        Ok(ExitCode::SUCCESS)
    }
}

/// Says when an agent will read the message or decision that has been stored for it.
pub fn describe_delivery(id: &SessionId, agent: &AgentId, delivery: Delivery) -> String {
    let next_step = match delivery {
        Delivery::Running => format!("{agent} hears it at its next model call"),
        Delivery::DaemonWillResume => "the daemon carries the session on".to_owned(),
        Delivery::SchedulerWillResume => "the scheduler carries the session on".to_owned(),
        Delivery::NeedsDaemon => {
            format!("the daemon is not running, so start `hakase daemon`, or go on with `hakase resume {id}`")
        }
        Delivery::NeedsResume => {
            format!("the session is not running, so `hakase resume {id}` goes on with it")
        }
    };
    format!("stored; {next_step}")
}
