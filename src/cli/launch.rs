//! What `run` and `resume` share: the checks before a launch, and the last line when there is none.

use std::path::Path;

use super::{Context, Error, Result, debug_log, exit_code, trust};
use crate::config::Config;
use crate::messages::{Event, Outcome, SessionId};
use crate::sandbox::{Keepers, Wall};
use crate::ui::{self, Screen};

/// The settings of a workspace, with logging set up by them.
pub fn prepare(context: &Context, workspace: &Path) -> Result<Config> {
    if !workspace.is_dir() {
        let folder = workspace.display();
        return Err(Error::Failed(format!(
            "the session's workspace {folder} is gone; put it back, or start a new session"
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
    if config.debug {
        debug_log::start(context, &config.secrets)?;
    }
    // A supervisor reports each panic and recovers from it. The default hook would print over the live lines.
    let default_hook = std::panic::take_hook();
    let wants_backtrace = context.env.get("RUST_BACKTRACE").is_some();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(%panic);
        if wants_backtrace || tokio::task::try_id().is_none() {
            default_hook(panic);
        }
    }));
    Ok(config)
}

/// What will confine the commands. This comes last, when the terms are final.
pub async fn secure(context: &Context, config: &Config, workspace: &Path) -> Result<Wall> {
    trust::confirm_workspace(context, &config.terms, workspace).await?;
    let keepers = Keepers::new(&context.env, &config.secrets);
    let (wall, warning) =
        Wall::choose(&config.terms, workspace, &context.env, &keepers).await.map_err(Error::Usage)?;
    warning.iter().for_each(|warning| context.warn(warning));
    Ok(wall)
}

/// Shows an outcome that needs no run.
pub fn conclude(mut screen: Screen, session: &SessionId, outcome: &Outcome) -> Result {
    ui::unless_reader_left(screen.show(Event::finished(session, outcome)))?;
    Ok(exit_code(outcome))
}

/// With `--json` the last line is `finished`, even if the run could not begin.
pub fn report_failure(json: bool, session: &SessionId, error: &Error) {
    if json {
        let outcome = Outcome::Failed { reason: error.to_string() };
        let _ = ui::print_json(&Event::finished(session, &outcome));
    }
}
