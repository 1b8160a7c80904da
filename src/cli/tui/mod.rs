//! `hakase` with no command: opens the TUI, and carries out its requests.

mod clipboard;
mod controller;
mod files;
mod library;
mod lists;
mod plans;
mod requests;
mod status;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use futures_util::FutureExt;
use tokio::sync::mpsc;

pub use files::editor;

use super::{Arguments, Context, Error, Result, debug_log, launch, setup};
use crate::messages::text::did_you_mean;
use crate::messages::{FrontEnd, SessionId, StopCause};
use crate::service::{self, SessionInfo, StopSource, TuiActor};
use crate::ui::tui::{StatusInfo, Tty, Tui, UiRequest};
use controller::TuiController;

const QUIT_TIMEOUT: Duration = Duration::from_millis(1_500);
const CRASHED: &str = "the TUI has crashed for good, and the session is stored. `--debug` logs the cause, and \
                       `hakase resume` goes on without it";

#[derive(clap::Args)]
pub struct Open {
    /// The first message
    prompt: Option<String>,
    /// Open this folder's latest session
    #[arg(long = "continue", short, conflicts_with = "session")]
    continues: bool,
    /// Open this session, or create it under this name
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Change nothing, and propose a plan
    #[arg(long)]
    plan: bool,
    /// Work on the branch hakase/ID in a checkout of its own, and leave this folder as it is
    #[arg(long)]
    worktree: bool,
    /// Work with this agent; `hakase agents list` shows them
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

/// What the TUI does once it has opened.
struct Start {
    prompt: Option<String>,
    agent: Option<String>,
    is_plan: bool,
    /// Whether the session is left to the process that runs it, until the user starts a turn.
    is_guest: bool,
    offers_resume: bool,
}

impl Open {
    /// Fails if any of the TUI's arguments was given, for use when there is also a subcommand.
    pub fn refuse_beside_command(&self) -> Result<()> {
        if self.prompt.is_some()
            || self.continues
            || self.session.is_some()
            || self.agent.is_some()
            || self.plan
            || self.worktree
        {
            return Err(Error::Usage(
                "a prompt, --agent, --plan, --worktree, --continue and --session before a command are for the TUI; put the command first, and \
                 quote a prompt of several words"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    pub async fn execute(self, context: &Context) -> Result {
        self.refuse_mistyped_command()?;
        if !Tty::is_available(&context.env) {
            return Err(Error::Usage(
                "the TUI needs a terminal, and there is none; use `hakase run \"your task\"`, or see `hakase --help`".to_owned(),
            ));
        }
        let here = context.current_folder()?;
        let earlier = match &self.session {
            Some(id) => context.find_session(id)?,
            None if self.continues => Some(context.latest_session_in(&here)?),
            None => None,
        };
        let offers_resume =
            self.session.is_none() && !self.continues && !self.worktree && self.prompt.is_none();
        let needs_worktree = self.worktree && earlier.is_none();
        let (id, mut workspace) = match earlier {
            Some(session) => {
                if self.worktree {
                    context.require_worktree(&session)?;
                }
                context.restore_checkout(&session.workspace).await?;
                (session.id, session.workspace)
            }
            None => (self.session.unwrap_or_else(SessionId::random), here),
        };
        match context.config_quietly(&workspace, &mut Default::default()) {
            Ok(_) => {}
            // Trust may be all that is missing, and the TUI asks for it.
            Err(_) if context.is_held(&id) || context.trust_offer(&workspace).is_some() => {}
            Err(service::Error::Config(error)) if error.wants_setup() => setup::first_time(context).await?,
            // Loading them again prints the warnings before the error.
            Err(_) => _ = context.config(&workspace)?,
        }
        if let (Some(name), Ok(config)) =
            (&self.agent, context.config_quietly(&workspace, &mut Default::default()))
        {
            context.with_notices(|_| {}).find_definition(&config, name)?;
        }
        let prompt = self.prompt.filter(|prompt| !prompt.trim().is_empty());
        if needs_worktree {
            workspace = context.add_worktree(&id, &workspace).await?;
        }
        let start = Start { prompt, agent: self.agent, is_plan: self.plan, is_guest: false, offers_resume };
        let shown = show(context, id.clone(), workspace, start).await;
        if needs_worktree && context.find_session(&id)?.is_none() {
            context.remove_unused_worktrees().await;
        }
        shown
    }

    /// Refuses a prompt of one word, such as `hakase sesions` or `hakase status`, which was most likely meant as a command.
    fn refuse_mistyped_command(&self) -> Result<()> {
        let is_one_word = |prompt: &&String| {
            (1..30).contains(&prompt.len())
                && prompt.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let Some(word) = self.prompt.as_ref().filter(is_one_word) else { return Ok(()) };
        if self.continues || self.session.is_some() || std::env::args_os().any(|argument| argument == "--") {
            return Ok(());
        }
        let commands = Arguments::command();
        let hint = match word.as_str() {
            "version" => "; did you mean `hakase --version`?".to_owned(),
            word => did_you_mean(word, commands.get_subcommands().map(clap::Command::get_name)),
        };
        let hint = if hint.is_empty() { "; `hakase --help` lists them." } else { &hint };
        Err(Error::Usage(format!(
            "there is no command \"{word}\"{hint} `hakase -- {word}` sends it as a prompt"
        )))
    }
}

/// Opens the TUI on a session that another process may be running.
pub async fn attach(context: &Context, session: SessionInfo) -> Result {
    show(
        context,
        session.id,
        session.workspace,
        Start { prompt: None, agent: None, is_plan: false, is_guest: true, offers_resume: false },
    )
    .await
}

/// Shows a session in the TUI until the user leaves.
async fn show(context: &Context, id: SessionId, workspace: PathBuf, start: Start) -> Result {
    if let Ok(config) = context.config_quietly(&workspace, &mut Default::default()) {
        debug_log::start_if_wanted(context, &config)?;
    }
    launch::install_panic_hook(|| false);
    let stops = StopSource::listen()?;
    let tty = Tty::default();
    let status = StatusInfo { session: id.to_string(), ..StatusInfo::default() };
    let tui = Tui::new(&context.env, &context.preferences(&workspace), status, tty.clone());
    let (request_sender, requests) = mpsc::unbounded_channel();
    let (update_sender, updates) = mpsc::unbounded_channel();

    let restore_terminal = tty.restore_on_drop();
    let service = controller::with_notices_once(&context.for_front_end(FrontEnd::Tui), update_sender.clone());
    let session = service
        .open_interactive(Some(TuiActor { tui, requests: request_sender, updates }), id, workspace)
        .await?;
    let mut controller = TuiController::new(session, update_sender);
    let (forward, forwarded) = mpsc::unbounded_channel();
    let served = tokio::select! {
        served = AssertUnwindSafe(controller.serve(start, forwarded, stops)).catch_unwind() => served,
        cause = forward_until_quit_is_overdue(requests, forward) => Ok(Ok(cause)),
    };
    let cause = served.unwrap_or_else(|_| Err(Error::Failed(CRASHED.to_owned())));
    let (was_interrupted, exit_note) =
        controller.close(*cause.as_ref().unwrap_or(&StopCause::Shutdown)).await;
    drop(restore_terminal);

    if let Some(exit_note) = exit_note {
        context.note(&exit_note);
    }
    context.apply_retention().await;
    cause.map(|_| if was_interrupted { ExitCode::from(130) } else { ExitCode::SUCCESS })
}

/// Forwards the requests. Resolves if the request to quit is held up behind another, such as one to a suspended process.
async fn forward_until_quit_is_overdue(
    mut requests: mpsc::UnboundedReceiver<UiRequest>,
    controller: mpsc::UnboundedSender<UiRequest>,
) -> StopCause {
    while let Some(request) = requests.recv().await {
        let quit = if let UiRequest::Quit(cause) = request { Some(cause) } else { None };
        let _ = controller.send(request);
        if let Some(cause) = quit {
            tokio::time::sleep(QUIT_TIMEOUT).await;
            return cause;
        }
    }
    std::future::pending().await
}
