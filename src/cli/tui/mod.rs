//! `hakase` with no command: the TUI, and the process around it that does what it wishes.

mod clipboard;
mod facts;
mod files;
mod host;
mod library;
mod lists;
mod turns;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use futures_util::FutureExt;
use tokio::sync::mpsc;

pub use files::editor;

use super::{Arguments, Context, Error, Result, debug_log, launch, prune, setup, trust};
use crate::actors::{SessionHost, StopSource};
use crate::journal::{Journal, SessionInfo};
use crate::messages::text::clip;
use crate::messages::{SessionId, StopCause};
use crate::ui::tui::{StatusInfo, Tty, Tui, UiRequest};
use host::TuiController;

const QUIT_TIMEOUT: Duration = Duration::from_millis(1_500);
const MAX_UNSENT_CHARS: usize = 20_000;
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
}

/// What the TUI opens on.
struct Start {
    id: SessionId,
    workspace: PathBuf,
    prompt: Option<String>,
    /// The session is left to whoever runs it, until the user starts a turn.
    is_guest: bool,
    offers_resume: bool,
}

impl Open {
    pub fn refuse_beside_command(&self) -> Result<()> {
        if self.prompt.is_some() || self.continues || self.session.is_some() {
            return Err(Error::Usage(
                "a prompt, --continue and --session before a command are for the TUI; put the command first, and \
                 quote a prompt of several words"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    pub async fn execute(self, context: &Context) -> Result {
        self.refuse_mistyped_command()?;
        if !Tty::is_there(&context.env) {
            return Err(Error::Usage(
                "the TUI needs a terminal, and there is none; use `hakase run \"your task\"`, or see `hakase --help`".to_owned(),
            ));
        }
        let (journal, here) = (context.journal()?, context.current_folder()?);
        let earlier = match (&self.session, self.continues) {
            (Some(id), _) => journal.find_session(id)?,
            (None, true) => {
                let none =
                    || Error::Usage("this folder has no session to continue; `hakase` starts one".to_owned());
                Some(
                    journal
                        .sessions()?
                        .into_iter()
                        .find(|session| session.workspace == here)
                        .ok_or_else(none)?,
                )
            }
            (None, false) => None,
        };
        let offers_resume = self.session.is_none() && !self.continues && self.prompt.is_none();
        let fresh = || (self.session.unwrap_or_else(SessionId::random), here);
        let (id, workspace) = earlier.map_or_else(fresh, |session| (session.id, session.workspace));
        match context.config_quietly(&workspace, &mut Default::default()) {
            Ok(_) => {}
            // Trust may be all that is missing, and the TUI asks for it.
            Err(_) if journal.is_owned(&id) || trust::offer(context, &workspace).is_some() => {}
            Err(Error::Config(error)) if error.wants_setup() => setup::first_time(context).await?,
            Err(_) => drop(context.config(&workspace)?),
        }
        let prompt = self.prompt.filter(|prompt| !prompt.trim().is_empty());
        show(context, journal, Start { id, workspace, prompt, is_guest: false, offers_resume }).await
    }

    /// `hakase sesions` must not go to a model.
    fn refuse_mistyped_command(&self) -> Result<()> {
        let is_meant = || std::env::args_os().any(|argument| argument == "--");
        let Some(word) = self.prompt.as_ref().filter(|word| word.len() < 20 && !is_meant()) else {
            return Ok(());
        };
        let is_close = |name: &&str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), name) > 0.6;
        match Arguments::command().get_subcommands().map(clap::Command::get_name).find(is_close) {
            Some(name) if !word.contains(' ') => Err(Error::Usage(format!(
                "there is no command \"{0}\"; did you mean \"{name}\"? `hakase -- {0}` sends it as a prompt",
                clip(word, 20)
            ))),
            _ => Ok(()),
        }
    }
}

pub async fn attach(
    context: &Context,
    journal: Journal,
    SessionInfo { id, workspace, .. }: SessionInfo,
) -> Result {
    show(context, journal, Start { id, workspace, prompt: None, is_guest: true, offers_resume: false }).await
}

async fn show(context: &Context, journal: Journal, start: Start) -> Result {
    // An agent could answer its own requests there.
    context.refuse_agents("")?;
    let config = context.config_quietly(&start.workspace, &mut Default::default());
    if let Some(config) = config.as_ref().ok().filter(|config| config.debug) {
        debug_log::start(context, &config.secrets)?;
    }
    launch::install_panic_hook(|| false);
    let facts = StatusInfo { session: start.id.to_string(), ..StatusInfo::default() };
    let (tty, stops) = (Tty::default(), StopSource::listen()?);
    let tui = Tui::new(&context.env, &context.preferences(&start.workspace), facts, tty.clone());
    let ((to_host, wishes), (news, from_host)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());

    let lease = tty.lease();
    let stage = SessionHost::with_tui(&journal, tui, to_host, from_host).await?;
    let mut host = TuiController::new(context, journal, stage, news, &start);
    let (passed_on, in_turn) = mpsc::unbounded_channel();
    let served = tokio::select! {
        served = AssertUnwindSafe(host.serve(start, in_turn, stops)).catch_unwind() => served,
        cause = overdue_quit(wishes, passed_on) => Ok(Ok(cause)),
    };
    let cause = served.unwrap_or_else(|_| Err(Error::Failed(CRASHED.to_owned())));
    let (was_cut_off, farewell) = host.close(cause.as_ref().ok().copied()).await;
    drop(lease);
    if !host.unsent.trim().is_empty() {
        context.note(&format!("this was not sent:\n{}", clip(&host.unsent, MAX_UNSENT_CHARS)));
    }
    farewell.iter().for_each(|farewell| context.note(farewell));
    prune::as_set(context).await;
    cause.map(|_| if was_cut_off { ExitCode::from(130) } else { ExitCode::SUCCESS })
}

/// Passes the wishes on. Resolves if the wish to quit is held up behind another, such as one to a suspended process.
async fn overdue_quit(
    mut wishes: mpsc::UnboundedReceiver<UiRequest>,
    host: mpsc::UnboundedSender<UiRequest>,
) -> StopCause {
    while let Some(wish) = wishes.recv().await {
        let quit = if let UiRequest::Quit(cause) = wish { Some(cause) } else { None };
        let _ = host.send(wish);
        if let Some(cause) = quit {
            tokio::time::sleep(QUIT_TIMEOUT).await;
            return cause;
        }
    }
    std::future::pending().await
}
