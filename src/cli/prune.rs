//! `hakase prune`: removes old sessions, job history and logs.

use std::process::ExitCode;
use std::time::Duration;

use super::{Context, Result};
use crate::config::parse_age;
use crate::messages::text::{count, one_line, size};
use crate::service::PruneRequest;
use crate::ui;

#[derive(clap::Args)]
pub struct Prune {
    /// Such as 90d, 12w or 36h [default: the setting retention_days]
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Also the sessions that are paused or interrupted
    #[arg(long)]
    unfinished: bool,
    /// Show what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub async fn execute(self, context: &Context) -> Result {
        let request = PruneRequest {
            older_than: self.older_than,
            includes_unfinished: self.unfinished,
            is_dry_run: self.dry_run,
        };
        let removed = context.prune(request).await?;
        if self.json {
            ui::print_json(&removed)?;
            return Ok(ExitCode::SUCCESS);
        }
        for session in removed.sessions.iter().filter(|_| self.dry_run) {
            let line =
                format!("{}  {}  {}", session.id, session.updated.local(), one_line(&session.title, 50));
            ui::print(&ui::sanitize(&line))?;
        }
        ui::print(&format!(
            "{} {}, {}, {} and {}. The database holds {}.",
            if self.dry_run { "This would remove" } else { "Removed" },
            count(removed.sessions.len(), "session"),
            count(removed.runs, "job run"),
            count(removed.deliveries, "delivery record"),
            count(removed.logs, "log"),
            size(context.home.database().metadata()?.len())
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
