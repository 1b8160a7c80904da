//! `hakase tree`: prints the supervision tree of a running session.

use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::SessionId;
use crate::ui;

#[derive(clap::Args)]
pub struct Tree {
    /// The session
    id: SessionId,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Tree {
    pub async fn execute(self, context: &Context) -> Result {
        let actors = context.tree(&self.id).await?;
        if self.json {
            ui::print_json(&actors)?;
        } else {
            ui::print(&ui::tree(context.palette(), &actors))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
