//! `hakase send`.

use std::process::ExitCode;

use super::{Context, Result, piped, prompt, remote, unattended};
use crate::messages::{Entry, MessageKind, SessionId};

#[derive(clap::Args)]
pub struct Send {
    /// The session
    id: SessionId,
    /// The message; `-` reads it from standard input
    text: String,
    /// Steer this sub-agent, by its id in `hakase tree`
    #[arg(long, value_name = "AGENT")]
    agent: Option<String>,
}

impl Send {
    pub async fn execute(self, context: &Context) -> Result {
        let text = prompt::read(Some(self.text), "hakase send ID \"your message\"")?;
        let (journal, id) = (context.journal()?, &self.id);
        if piped::is_waiting() {
            context.warn(&format!("standard input is left unread; `hakase send {id} -` sends that"));
        }
        let text = context.secrets(&journal.session(id)?.workspace).hide(&text).into_owned();
        let agent = remote::find_agent(&journal, id, self.agent.as_deref())?;
        let message = Entry::message(MessageKind::Interjection, text);
        context.note(&match remote::deliver(&journal, id, agent.clone(), message).await? {
            true => format!("stored; {agent} hears it at its next model call"),
            false => format!("stored; {}", unattended::prospect(context, &journal, id)?),
        });
        Ok(ExitCode::SUCCESS)
    }
}
