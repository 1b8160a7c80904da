//! The steps that `run` and `resume` share: confirming the workspace, running a turn at this terminal, and
//! printing how it ended.

use std::process::ExitCode;

use serde_json::json;

use super::{Context, Error, Result, debug_log};
use crate::messages::{Event, Outcome, SessionId};
use crate::service::{self, Detached, HeadlessUi, StopSource, Turn};
use crate::ui::{self, EventSink, keyboard};

/// Makes a call that starts work. If the workspace needs the user's confirmation, asks for it and calls again.
pub async fn with_workspace_confirmation<T>(
    context: &Context,
    call: impl AsyncFn() -> service::Result<T>,
) -> Result<service::Result<T>> {
    let result = call().await;
    let Err(error @ service::Error::UnconfirmedWorkspace { workspace, .. }) = &result else {
        return Ok(result);
    };
    if !keyboard::is_interactive() {
        return Ok(result);
    }
    context.warn(&error.to_string());
    if !keyboard::confirm("Work here all the same, from now on?").await {
        return Err(Error::Usage("the workspace was not confirmed, so nothing was run".to_owned()));
    }
    context.confirm_workspace(workspace)?;
    Ok(call().await)
}

/// Runs a turn to its end, and prints its events. A signal stops it.
pub async fn run(context: &Context, turn: Turn, json: bool) -> Result<Outcome> {
    // The prompt is stored already, so a failure here must not leave the turn for a daemon to pick up.
    if let Err(error) = debug_log::start_if_wanted(context, turn.config()) {
        context.warn(&format!("there is no debug log, since {error}"));
    }
    let wants_backtrace = context.env.get("RUST_BACKTRACE").is_some();
    install_panic_hook(move || wants_backtrace || tokio::task::try_id().is_none());
    let ui = HeadlessUi { sink: Some(EventSink::run(&context.env, json)), stops: StopSource::listen()? };
    Ok(turn.run(ui).await?)
}

/// Logs each panic, and prints it only if `should_print` says so. A supervisor reports a panic and recovers
/// from it, and the default hook would print over the screen.
pub fn install_panic_hook(should_print: impl Fn() -> bool + Send + Sync + 'static) {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(%panic);
        if should_print() {
            default_hook(panic);
        }
    }));
}

/// Shows an outcome that needs no run.
pub fn show_outcome(mut sink: EventSink, session: &SessionId, outcome: &Outcome) -> Result {
    ui::ignore_broken_pipe(sink.show(Event::finished(session, outcome)))?;
    Ok(super::exit_code(outcome))
}

/// Says that the daemon has taken a session over, and prints the session's name.
pub fn report_detached(
    context: &Context,
    Detached { session, budget_tokens }: &Detached,
    json: bool,
) -> Result {
    let budget =
        budget_tokens.map(|tokens| format!(", with a budget of {tokens} tokens")).unwrap_or_default();
    context.note(&format!("the daemon has session {session}{budget}; `hakase attach {session}` follows it"));
    print_detached(session, json)
}

/// Prints the name of a session that goes on elsewhere.
pub fn print_detached(session: &SessionId, json: bool) -> Result {
    if json {
        ui::print_json(&json!({"type": "detached", "session": session}))?;
    } else {
        ui::print(session.as_str())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a `finished` event for a run that could not begin, since with `--json` that is always the last
/// line.
pub fn report_failure(json: bool, session: &SessionId, error: &Error) {
    if json {
        let outcome = Outcome::Failed { reason: error.to_string() };
        let _ = ui::print_json(&Event::finished(session, &outcome));
    }
}
