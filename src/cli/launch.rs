//! What `run`, `resume` and the TUI share: the checks before a launch, and the last line when there is none.

use std::path::Path;

use super::{Context, Error, Result, debug_log, trust};
use crate::actors::RunSpec;
use crate::config::Config;
use crate::journal::{Journal, Prompt, SessionInfo};
use crate::messages::{Event, Outcome, Role, SessionId};
use crate::sandbox::{KeeperPool, SandboxBackend};
use crate::ui::{self, EventSink};

/// The settings of a workspace.
pub fn settings(context: &Context, workspace: &Path) -> Result<Config> {
    if !workspace.is_dir() {
        return Err(Error::Failed(format!(
            "the workspace {} is gone. Put it back or, if it was renamed, follow it with `hakase sessions move ID FOLDER` \
             or `hakase cron edit JOB --workspace FOLDER`",
            workspace.display()
        )));
    }
    let config = context.config(workspace)?;
    if config.models.is_detected {
        let model = &config.models.main;
        let key = model.key_source().map(|source| format!(", with the key in {source}")).unwrap_or_default();
        context.note(&format!(
            "no provider is configured, so this uses {} on {} at {}{key}",
            model.name,
            model.provider.name(),
            model.origin()
        ));
    }
    Ok(config)
}

/// Names the very command that brings a session whose folder has been renamed to this one.
pub fn check_workspace(session: &SessionInfo) -> Result<()> {
    let (id, folder) = (&session.id, session.workspace.display());
    match session.workspace.is_dir() {
        true => Ok(()),
        false => Err(Error::Failed(format!(
            "the session's workspace {folder} is gone. Put it back or, if it was renamed, run `hakase sessions move {id} .` \
             in the new folder"
        ))),
    }
}

/// For a headless run: the settings, with logging set up by them.
pub fn prepare(context: &Context, workspace: &Path) -> Result<Config> {
    let config = settings(context, workspace)?;
    if config.debug {
        debug_log::start(context, &config.secrets)?;
    }
    let wants_backtrace = context.env.get("RUST_BACKTRACE").is_some();
    install_panic_hook(move || wants_backtrace || tokio::task::try_id().is_none());
    Ok(config)
}

/// A supervisor reports each panic and recovers from it. The default hook would print over the screen.
pub fn install_panic_hook(is_printed: impl Fn() -> bool + Send + Sync + 'static) {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(%panic);
        if is_printed() {
            default_hook(panic);
        }
    }));
}

/// Makes the checks that need the final terms, and then stores the prompt.
pub async fn open_turn(
    context: &Context,
    journal: &Journal,
    (id, workspace): (&SessionId, &Path),
    mut config: Config,
    prompt: Prompt,
) -> Result<RunSpec> {
    config.secrets.hide_in(&mut config.terms.instruction);
    config.check_prices()?;
    check_sight(&config, &prompt)?;
    let backend = choose_sandbox(context, &config, workspace).await?;
    journal.open_turn(id, workspace, &config.terms, prompt)?;
    Ok(RunSpec { env: context.env.clone(), config, backend, info: journal.session(id)?, is_resume: false })
}

pub fn check_sight(config: &Config, prompt: &Prompt) -> Result<()> {
    let is_blind = config.models.of(Role::Orchestrator).has_vision == Some(false);
    if !prompt.images.is_empty() && is_blind && config.models.vision.is_none() {
        return Err(Error::Usage(
            "an image is attached, and \"model_vision\" says that the model cannot see images; set \"vision_model\" to one that can"
                .to_owned(),
        ));
    }
    Ok(())
}

/// What will confine the commands. This comes last, when the terms are final.
pub async fn choose_sandbox(context: &Context, config: &Config, workspace: &Path) -> Result<SandboxBackend> {
    trust::confirm_workspace(context, &config.terms, workspace).await?;
    let keeper_pool = KeeperPool::new(&context.env, &config.secrets);
    let (backend, warning) = SandboxBackend::choose(&config.terms, workspace, &context.env, &keeper_pool)
        .await
        .map_err(Error::Usage)?;
    warning.iter().for_each(|warning| context.warn(warning));
    Ok(backend)
}

/// Shows an outcome that needs no run.
pub fn conclude(mut screen: EventSink, session: &SessionId, outcome: Outcome) -> Result<Outcome> {
    ui::unless_reader_left(screen.show(Event::finished(session, &outcome)))?;
    Ok(outcome)
}

/// With `--json` the last line is `finished`, even if the run could not begin.
pub fn report_failure(json: bool, session: &SessionId, error: &Error) {
    if json {
        let outcome = Outcome::Failed { reason: error.to_string() };
        let _ = ui::print_json(&Event::finished(session, &outcome));
    }
}
