//! Tells the TUI about its surroundings: the status line, the tree, the board, and what must be asked at the start.

use std::path::Path;

use super::controller::TuiController;
use super::lists;
use crate::cli::{Result, mcp, trust};
use crate::messages::ServerView;
use crate::messages::text::{amount, count};
use crate::service::Planning;
use crate::service::{RunInfo, TaskFilter};
use crate::ui::Tone;
use crate::ui::tui::{StatusInfo, UiUpdate};

impl TuiController {
    /// Fills the status line from the settings as they are now.
    pub(super) async fn refresh_status(&mut self) -> Result<()> {
        let RunInfo { model, window, sandbox } = match self.session.latest_run_info() {
            Some(info) => info,
            None => self.session.expected_run_info().await?.unwrap_or_default(),
        };
        let service = self.session.service();
        let branch = service.worktree_of(self.session.workspace()).map(|worktree| worktree.branch);
        let workspace = &service.home.origin_of(self.session.workspace());
        let user_home = service.env.user_home();
        let workspace = match user_home.and_then(|home| workspace.strip_prefix(home).ok()) {
            Some(inside) => Path::new("~").join(inside),
            None => workspace.to_owned(),
        };
        self.status = StatusInfo {
            session: self.session.id().to_string(),
            workspace: workspace.display().to_string(),
            branch,
            model,
            window,
            sandbox,
            asks_before_edits: self.session.asks_before_edits()?,
            is_planning: self.session.planning == Planning::Propose,
            is_elsewhere: self.session.is_held_elsewhere(),
        };
        self.tell(UiUpdate::Status(self.status.clone()));
        Ok(())
    }

    /// Updates the status line if the latest run has another model, window or sandbox than it shows.
    pub(super) fn show_run_info(&mut self) {
        let Some(RunInfo { model, window, sandbox }) = self.session.latest_run_info() else { return };
        if self.status.model != model || self.status.window != window || self.status.sandbox != sandbox {
            self.status = StatusInfo { model, window, sandbox, ..self.status.clone() };
            self.tell(UiUpdate::Status(self.status.clone()));
        }
    }

    /// Does what follows the opening of a session: its status, its history of prompts, and what must be asked.
    pub(super) async fn after_opening(&mut self, offers_resume: bool) -> Result<()> {
        self.refresh_status().await?;
        let context = self.context();
        let workspace = self.session.workspace().to_owned();
        self.spawn_query(lists::prompts(context.clone(), workspace.clone())).detach();
        if self.status.is_elsewhere {
            return Ok(());
        }
        self.session.watch_for_wake_up()?;
        context.mention_import(&workspace);
        if let Some(offer) = trust::offer(&context, &workspace) {
            self.tell(UiUpdate::Confirm(offer));
            return Ok(());
        }
        if offers_resume && let Some(offer) = lists::offer_to_resume(&context, &workspace)? {
            self.tell(UiUpdate::Confirm(offer));
        }
        Ok(self.session.warm_up()?)
    }

    /// Shows what `/status` reports.
    pub(super) async fn show_status_report(&mut self) -> Result<()> {
        self.refresh_status().await?;
        let context = self.context();
        let id = self.session.id().clone();
        let workspace = self.session.workspace().to_owned();
        let StatusInfo { workspace: folder, model, window, sandbox, asks_before_edits, .. } =
            self.status.clone();
        let query = self.spawn_query(async move {
            let state = context.find_session(&id)?.map_or("new", |session| session.status.name());
            let window = window
                .map(|tokens| format!(", with a window of {} tokens", amount(tokens)))
                .unwrap_or_default();
            let edits = if asks_before_edits { "you are asked first" } else { "made without asking" };
            let rules: Vec<String> = context
                .library(&workspace)?
                .rules()
                .await
                .current()
                .iter()
                .map(|rule| rule.source.clone())
                .collect();
            let spent = context.spent_by_session()?.into_iter().find(|(session, _)| *session == id);
            let lines = [
                ("version", env!("CARGO_PKG_VERSION").to_owned()),
                ("session", format!("{id} ({state})")),
                ("folder", folder),
                ("model", format!("{model}{window}")),
                (
                    "sandbox",
                    format!("{sandbox}; {} (/permissions)", count(context.grants(&workspace).len(), "grant")),
                ),
                ("edits", format!("{edits} (shift+tab)")),
                (
                    "rules",
                    if rules.is_empty() {
                        "none; /init writes AGENTS.md".to_owned()
                    } else {
                        rules.join(", ")
                    },
                ),
                ("jobs", format!("{} running (/jobs)", context.running_jobs(Some(id.clone())).await?.len())),
                (
                    "spent",
                    spent.and_then(|(_, spent)| spent.summary()).unwrap_or_else(|| "nothing".to_owned()),
                ),
            ];
            Ok(UiUpdate::Report(
                "Status".to_owned(),
                lines.map(|(label, text)| format!("{label:8} {text}")).join("\n"),
            ))
        });
        query.detach();
        Ok(())
    }

    /// Shows the MCP servers of the process that holds the session, which may be another.
    pub(super) fn show_servers(&self) {
        let context = self.context();
        let id = self.session.id().clone();
        let query = self.spawn_query(async move {
            let lines: Vec<String> =
                context.mcp_servers(&id).await?.iter().map(ServerView::summary).collect();
            Ok(match lines.is_empty() {
                true => UiUpdate::Note(Tone::Quiet, mcp::NONE.to_owned()),
                false => UiUpdate::Report("MCP servers".to_owned(), lines.join("\n")),
            })
        });
        query.detach();
    }

    /// Shows the supervision tree, which is empty if no process holds the session.
    pub(super) fn show_tree(&mut self) {
        let context = self.context();
        let id = self.session.id().clone();
        self.tree_query = Some(
            self.spawn_query(async move { Ok(UiUpdate::Tree(context.tree(&id).await.unwrap_or_default())) }),
        );
    }

    pub(super) fn show_tasks(&self) {
        let tasks = self.session.service().tasks(self.session.workspace(), &TaskFilter::default());
        self.tell(UiUpdate::Tasks(tasks.unwrap_or_default()));
    }
}
