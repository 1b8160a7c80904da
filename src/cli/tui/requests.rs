//! Translates each request of the TUI into a call of the service.

use tokio_util::task::AbortOnDropHandle;

use super::controller::TuiController;
use super::{files, library, lists};
use crate::cli::{
    Error, Result, board, diff, memory, permissions, ps, report, rewind, setup, trust, undo, usage,
};
use crate::messages::{AgentId, SessionId};
use crate::sandbox::KeeperPool;
use crate::service::{self, UndoRequest};
use crate::ui::Tone;
use crate::ui::tui::{Draft, PickerKind, Picture, UiRequest, UiUpdate};

impl TuiController {
    pub(super) async fn handle(&mut self, request: UiRequest) -> Result<()> {
        let finished = self.session.finish_ended_run().await;
        self.show_error(finished.map_err(Error::from));
        let context = self.context();
        let id = self.session.id().clone();
        let workspace = self.session.workspace().to_owned();
        match request {
            UiRequest::Rebuild => self.follow().await?,
            UiRequest::Send(agent, draft) => self.send(agent, draft).await?,
            UiRequest::Decide(agent, decision) => _ = context.decide(&id, agent, decision).await?,
            UiRequest::Dismiss(call) => _ = context.dismiss_question(&id, call).await?,
            UiRequest::Cancel(agent) => _ = context.cancel_agent(&id, agent).await?,
            UiRequest::Interrupt if self.end_user_command() => {}
            UiRequest::Interrupt | UiRequest::Stop => {
                let had_compaction = if request == UiRequest::Stop {
                    self.session.stop().await?
                } else {
                    self.session.interrupt().await?
                };
                if had_compaction {
                    self.note("/compact is called off too");
                }
            }
            UiRequest::RunCommand(line) => self.user_command = Some(self.run_user_command(line)),
            UiRequest::AskBeforeEdits(asks) => {
                let stored = self.session.set_asks_before_edits(asks);
                self.status.asks_before_edits = self.session.asks_before_edits()?;
                self.tell(UiUpdate::Status(self.status.clone()));
                stored?;
            }
            UiRequest::Diff(turn) => _ = self.spawn_query(diff::in_tui(context, id, turn)).detach(),
            UiRequest::BackgroundJobs(words) => _ = self.spawn_query(ps::in_tui(context, id, words)).detach(),
            UiRequest::Status => self.show_status_report().await?,
            UiRequest::Restart(actor) => context.restart_actor(&id, actor, false).await?,
            UiRequest::Resume(other) => {
                if other.is_some() {
                    self.open(other).await?;
                }
                self.claim_and_follow().await?;
                self.session.resume().await?;
            }
            UiRequest::Open(session) => self.open(session).await?,
            UiRequest::Fork(name) => self.fork(&name).await?,
            UiRequest::Compact(focus) => {
                self.claim_and_follow().await?;
                self.session.compact(focus).await?;
                if !self.session.is_compacting() {
                    self.note("the conversation is compacted when this turn ends");
                }
            }
            UiRequest::PreviewUndo { all, turn } => {
                self.claim_and_follow().await?;
                self.undo_preview = None;
                self.undo_preview =
                    self.session.preview_undo(UndoRequest { turn, includes_doubtful: all }).await?;
                self.tell(undo::preview_in_tui(self.undo_preview.as_ref()));
            }
            UiRequest::ConfirmUndo => {
                if let Some(preview) = self.undo_preview.take() {
                    self.tell(undo::report_in_tui(&self.session.undo(preview).await?));
                }
            }
            UiRequest::Plan(words) => self.plan(&words).await?,
            UiRequest::Report => _ = self.spawn_query(report::in_tui(context, id)).detach(),
            UiRequest::PreviewRewind(words) if words.is_empty() => self.report(
                "Steps",
                rewind::steps(&context, &id)? + "\n/rewind N goes back to just before step N.",
            ),
            UiRequest::PreviewRewind(words) => {
                self.claim_and_follow().await?;
                let preview = self.session.preview_rewind(rewind::parse_request(&words)?).await?;
                self.tell(rewind::preview_in_tui(&preview));
                self.rewind_preview = Some(preview);
            }
            UiRequest::ConfirmRewind => self.rewind().await?,
            UiRequest::Board(words) => {
                self.report("Board", board::in_tui(&context, &workspace, &words)?);
                self.show_tasks();
            }
            UiRequest::Tasks => self.show_tasks(),
            UiRequest::Permissions(words) => {
                self.report("Permissions", permissions::in_tui(&context, &workspace, &words)?)
            }
            UiRequest::Memory(words) => self.report("Memory", memory::in_tui(&context, &workspace, &words)?),
            UiRequest::Picture(path) => self.look_up(move || {
                let picture = context.picture(&workspace, &path).map(|(png, (width, height))| Picture {
                    png,
                    width,
                    height,
                });
                Ok(UiUpdate::Picture(path, picture))
            }),
            UiRequest::Usage => self.report("Usage", usage::report(&context, &id)?),
            UiRequest::Servers => self.show_servers(),
            UiRequest::Tree => self.show_tree(),
            UiRequest::Skills => self.look_up(move || library::skills(&context, &workspace)),
            UiRequest::SkillNames => {
                self.spawn_query(library::slash_commands(
                    context,
                    workspace,
                    self.session.servers(),
                    self.updates.clone(),
                ))
                .detach();
            }
            UiRequest::UseAgent(name) if name.is_empty() => {
                self.look_up(move || library::agents(&context, &workspace))
            }
            UiRequest::UseAgent(name) => {
                self.session.use_agent(name.clone())?;
                self.refresh_status().await?;
                self.note(format!("{name} works from the next turn on; /agent orchestrator goes back"));
            }
            UiRequest::Hooks => self.look_up(move || library::hooks(&context, &workspace)),
            UiRequest::Plugins => self.look_up(move || library::plugins(&context, &workspace)),
            UiRequest::Rules => _ = self.spawn_query(library::rules(context, workspace)).detach(),
            UiRequest::Notes(words) => self.look_up(move || library::notes(&context, &workspace, &words)),
            UiRequest::Jobs => self.look_up(move || library::jobs(&context)),
            UiRequest::Trust(trusted) => {
                context.store_trust(&trusted)?;
                self.tell(UiUpdate::Note(
                    Tone::Good,
                    "trusted; `hakase trust --revoke` takes it back".to_owned(),
                ));
                self.after_opening(false).await?;
            }
            UiRequest::UseModel(name) => {
                self.session.use_model(name)?;
                self.refresh_status().await?;
                self.note(format!(
                    "{} answers from the next turn on; `hakase setup` makes a model the default",
                    self.status.model
                ));
            }
            UiRequest::UseTheme(name) => setup::save_theme(&context, &name)?,
            UiRequest::Models => {
                let close_picker = |_: &_| self.tell(UiUpdate::Choices(PickerKind::Models, Vec::new()));
                let config = context.config(&workspace).inspect_err(close_picker)?;
                self.spawn_query(lists::models(context, config, workspace)).detach();
            }
            UiRequest::Inbox => _ = self.spawn_query(lists::inbox(context)).detach(),
            UiRequest::Sessions => self.look_up(move || lists::sessions(&context, &id, &workspace)),
            UiRequest::Search(query) => {
                self.search = Some(self.spawn_query(lists::search(context, id, workspace, query)))
            }
            UiRequest::Files => {
                _ = self.spawn_query(files::attachable(context, workspace, self.session.servers())).detach()
            }
            UiRequest::Attach(name) if self.session.servers().is_resource(&name) => {}
            UiRequest::Attach(path) => {
                let updates = self.updates.clone();
                tokio::task::spawn_blocking(move || {
                    if let Some(refusal) = files::check_attachment(&context, &workspace, path) {
                        let _ = updates.send(refusal);
                    }
                });
            }
            UiRequest::PasteClipboard => self.look_up(self.clipboard.paste()),
            UiRequest::Copy(text) => {
                _ = tokio::spawn(self.clipboard.copy(&context.env, self.keeper_pool(), text))
            }
            UiRequest::Edit(text) => self.editor = Some(self.edit(text)),
            UiRequest::Quit(_) | UiRequest::Detach => {}
        }
        Ok(())
    }

    /// Sends a message. One that is not stored goes back into the input.
    pub(super) async fn send(&mut self, agent: AgentId, draft: Draft) -> Result<()> {
        let context = self.context();
        let workspace = self.session.workspace().to_owned();
        let mut input = files::user_input(&draft);
        let servers = self.session.servers();
        let sent = async {
            let find_skill = move || {
                Ok(library::add_invocation(&context, &workspace, &servers, &mut input).map(|()| input))
            };
            let input = service::off_thread(find_skill).await??;
            self.claim_and_follow().await?;
            Ok(self.session.send(agent, input).await?)
        };
        let sent = sent.await;
        if sent.is_err() {
            self.tell(UiUpdate::Unsent(draft));
            if let Some(offer) = trust::offer(&self.context(), self.session.workspace()) {
                self.tell(UiUpdate::Confirm(offer));
            }
        }
        sent
    }

    /// Opens another session. `None` opens a new one in the same workspace.
    async fn open(&mut self, session: Option<SessionId>) -> Result<()> {
        if session.as_ref() == Some(self.session.id()) {
            return Ok(());
        }
        let earlier = self.session.id().clone();
        self.session.switch_to(session).await?;
        self.undo_preview = None;
        self.rewind_preview = None;
        let claimed = self.session.claim();
        self.follow().await?;
        claimed?;
        if let Some(reminder) = self.jobs_left_in(&earlier).await {
            self.note(reminder);
        }
        self.after_opening(false).await
    }

    async fn rewind(&mut self) -> Result<()> {
        let Some(preview) = self.rewind_preview.take() else { return Ok(()) };
        let report = self.session.rewind(preview).await?;
        self.open(Some(report.session.clone())).await?;
        self.follow().await?;
        self.note(rewind::summary(&report));
        Ok(())
    }

    async fn fork(&mut self, name: &str) -> Result<()> {
        let name = (!name.is_empty()).then(|| name.parse()).transpose().map_err(Error::Usage)?;
        let original = self.session.id().clone();
        self.claim_and_follow().await?;
        let copy = self.session.fork(name).await?;
        self.open(Some(copy.clone())).await?;
        self.note(format!("this is {copy}, a copy of {original}; both work in the same folder"));
        Ok(())
    }

    fn run_user_command(&self, line: String) -> AbortOnDropHandle<()> {
        let context = self.context();
        let workspace = self.session.workspace().to_owned();
        let updates = self.updates.clone();
        self.spawn_query(async move {
            let show = |output: &str| {
                _ = updates.send(UiUpdate::UserCommand { output: output.to_owned(), ok: None })
            };
            Ok(match context.run_user_command(&workspace, &line, show).await {
                Ok(ended) => UiUpdate::UserCommand { output: ended.text, ok: Some(ended.ok) },
                Err(error) => UiUpdate::UserCommand { output: error.to_string(), ok: Some(false) },
            })
        })
    }

    /// Ends the command that the user has typed, and returns whether one was running.
    fn end_user_command(&mut self) -> bool {
        let was_running = self.user_command.take().is_some_and(|command| !command.is_finished());
        if was_running {
            self.tell(UiUpdate::UserCommand {
                output: "[killed by your interruption]".to_owned(),
                ok: Some(false),
            });
        }
        was_running
    }

    /// Runs the user's editor. Whatever happens, the TUI hears that it has the terminal back.
    fn edit(&self, text: String) -> AbortOnDropHandle<()> {
        let context = self.context();
        let keeper_pool = self.keeper_pool();
        let updates = self.updates.clone();
        self.spawn_query(async move {
            let edited = files::edit(&context, &keeper_pool, &text).await;
            if let Err(error) = &edited {
                let _ = updates.send(UiUpdate::Note(Tone::Bad, error.to_string()));
            }
            Ok(UiUpdate::Edited(edited.ok()))
        })
    }

    fn keeper_pool(&self) -> KeeperPool {
        let service = self.session.service();
        KeeperPool::new(&service.env, &service.secrets(self.session.workspace()))
    }

    fn report(&self, title: &str, text: String) {
        self.tell(UiUpdate::Report(title.to_owned(), text));
    }
}
