//! `hakase restart`: ends one actor of a running session, so that its supervisor restarts it.

use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::SessionId;

#[derive(clap::Args)]
pub struct Restart {
    /// The session
    id: SessionId,
    /// The actor, by its id in `hakase tree`
    actor: String,
    /// Make it panic instead, as a bug would
    #[arg(long)]
    panic: bool,
}

impl Restart {
    pub async fn execute(self, context: &Context) -> Result {
        context.restart_actor(&self.id, self.actor.clone(), self.panic).await?;
        context.note(&format!("{} is being restarted", self.actor));
        Ok(ExitCode::SUCCESS)
    }
}
