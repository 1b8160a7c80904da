//! What the TUI is told about its surroundings: the settings, the tree, and what must be asked at the start.

use std::path::PathBuf;

use super::host::TuiController;
use super::lists;
use crate::cli::{Error, Result, import, launch, mcp, remote, trust};
use crate::messages::{Command, Response, Role, ServerView, Status};
use crate::sandbox::SandboxBackend;
use crate::ui::Tone;
use crate::ui::tui::{StatusInfo, UiUpdate};

impl TuiController {
    /// Tells the TUI the facts as the settings have them now.
    pub(super) async fn survey(&mut self) -> Result<()> {
        let home = self.context.env.user_home();
        let in_home = home.as_ref().and_then(|home| self.workspace.strip_prefix(home).ok());
        self.facts = StatusInfo {
            session: self.id.to_string(),
            workspace: in_home
                .map_or(self.workspace.clone(), |path| PathBuf::from_iter(["~".as_ref(), path]))
                .display()
                .to_string(),
            is_elsewhere: !self.stage.holds(&self.id) && self.journal.is_owned(&self.id),
            ..StatusInfo::default()
        };
        if let Ok(config) = self.context.config_quietly(&self.workspace, &mut Default::default()) {
            let (model, mut terms) = (config.models.of(Role::Orchestrator), config.terms.clone());
            (self.facts.model, self.facts.window) = (model.name.clone(), model.window(None));
            if self.facts.is_elsewhere {
                terms = self.journal.last_turn(&self.id)?.1.unwrap_or(terms);
                self.facts.window = terms.context_tokens;
            }
            let backend =
                SandboxBackend::choose(&terms, &self.workspace, &self.context.env, &self.keeper_pool()).await;
            self.facts.sandbox = backend.map_or("unavailable", |(backend, _)| backend.name()).to_owned();
        }
        self.tell(UiUpdate::Facts(self.facts.clone()));
        Ok(())
    }

    /// What follows the opening of a session: its facts, its history of prompts, and what must be asked.
    pub(super) async fn settle_in(&mut self, offers_resume: bool) -> Result<()> {
        self.survey().await?;
        let (context, workspace) = (self.context.clone(), self.workspace.clone());
        self.look_up(move || lists::prompts(&context, &workspace));
        if self.facts.is_elsewhere {
            return Ok(());
        }
        if self.stage.holds(&self.id)
            && self.journal.find_session(&self.id)?.is_some_and(|info| info.status == Status::Completed)
        {
            self.await_wake();
        }
        import::mention(&self.context, &self.journal, &self.workspace);
        if let Some(offer) = trust::offer(&self.context, &self.workspace) {
            self.tell(UiUpdate::Offer(offer));
            return Ok(());
        }
        if offers_resume {
            lists::unfinished(&self.journal, &self.workspace)?
                .into_iter()
                .for_each(|offer| self.tell(UiUpdate::Offer(offer)));
        }
        let config = launch::settings(&self.context, &self.workspace)?;
        // They start while the user types.
        if self.stage.holds(&self.id) {
            self.stage.serve_mcp(&config.tooling(), &self.context.env);
        }
        Ok(())
    }

    pub(super) async fn use_model(&mut self, name: String) -> Result<()> {
        if self.facts.is_elsewhere {
            return Err(Error::Usage("the process that runs this session chooses its model".to_owned()));
        }
        let context = self.context.with_model(name);
        context.config(&self.workspace)?.check_prices()?;
        self.context = context;
        self.survey().await?;
        let text = format!(
            "{} answers from the next turn on; `hakase setup` makes a model the default",
            self.facts.model
        );
        self.tell(UiUpdate::Note(Tone::Quiet, text));
        Ok(())
    }

    /// Those of the process that holds the session, which may be another.
    pub(super) fn report_servers(&self) {
        let (journal, id) = (self.journal.clone(), self.id.clone());
        let report = self.pending_task(async move {
            let Response::Servers { servers } = remote::ask_running(&journal, &id, &Command::Servers).await?
            else {
                return Err(Error::Failed("the session runs in another version of hakase".to_owned()));
            };
            let lines: Vec<String> = servers.iter().map(ServerView::summary).collect();
            Ok(match lines.is_empty() {
                true => UiUpdate::Note(Tone::Quiet, mcp::NONE.to_owned()),
                false => UiUpdate::Report("MCP servers".to_owned(), lines.join("\n")),
            })
        });
        report.detach();
    }

    pub(super) fn look_at_tree(&mut self) {
        if let Some(window) =
            self.stage.window().filter(|window| self.stage.is_running() && self.facts.window != Some(*window))
        {
            self.facts.window = Some(window);
            self.tell(UiUpdate::Facts(self.facts.clone()));
        }
        let (journal, id) = (self.journal.clone(), self.id.clone());
        self.probe = Some(self.pending_task(async move {
            let tree = remote::ask(&journal, &id, &Command::Tree).await;
            Ok(UiUpdate::Tree(if let Ok(Some(Response::Tree { actors })) = tree {
                actors
            } else {
                Vec::new()
            }))
        }));
    }
}
