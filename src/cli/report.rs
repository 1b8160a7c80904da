//! `hakase report` and `/summary`: show what a session has really done.

use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::SessionId;
use crate::ui::session_report::{as_markdown, as_text};
use crate::ui::tui::UiUpdate;
use crate::ui::{self, Palette};

#[derive(clap::Args)]
pub struct Report {
    /// The session; by default this folder's latest
    pub(super) id: Option<SessionId>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print Markdown, as for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

impl Report {
    pub async fn execute(self, context: &Context) -> Result {
        let id = match self.id {
            Some(id) => id,
            None => context.latest_session_in(&context.current_folder()?)?.id,
        };
        let report = context.report(&id).await?;
        match (self.json, self.markdown) {
            (true, _) => ui::print_json(&report)?,
            (_, true) => ui::print(&ui::sanitize(&as_markdown(&report)))?,
            _ => ui::print(&as_text(&report, context.palette()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn in_tui(context: Context, id: SessionId) -> Result<UiUpdate> {
    let text = match context.find_session(&id)? {
        Some(_) => as_text(&context.report(&id).await?, Palette::PLAIN),
        None => "This session has done nothing yet.".to_owned(),
    };
    Ok(UiUpdate::Report("Report".to_owned(), text))
}
