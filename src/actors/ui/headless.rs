//! Runs a session once, and shows it line by line.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::lines::{self, Display};
use crate::actors::runtime::Runtime;
use crate::actors::session::{Lifetime, RunSpec, SessionHost, finished_event};
use crate::actors::stop_source::StopSource;
use crate::journal::{Feed, Journal, Ownership};
use crate::messages::{Outcome, Seq};
use crate::ui::{EventSink, ignore_broken_pipe};

/// How long a reader has to take the last lines of a run that was told to stop.
const LAST_LINES_LIMIT: Duration = Duration::from_millis(250);

/// The front end's side of a headless run.
pub struct HeadlessUi {
    /// The sink to which the events go. With `None`, the run is seen only by those who subscribe to it.
    pub sink: Option<EventSink>,
    pub stops: StopSource,
}

/// Runs the session to its end. The sink is shown what follows the entry `shown`.
pub async fn run_headless(
    runtime: &Arc<Runtime>,
    journal: &Journal,
    ownership: Ownership,
    spec: RunSpec,
    shown: Seq,
    HeadlessUi { sink, mut stops }: HeadlessUi,
) -> io::Result<Outcome> {
    let host = SessionHost::new(runtime, journal, Lifetime::OneRun);
    let updates = host.channel.updates.subscribe();
    let context = host.build_context(spec).await.map_err(io::Error::other)?;
    let feed = Feed::new(journal, &context.info, shown);
    let display = sink.map(|sink| Display::new(sink, feed, updates)).transpose()?;
    host.hold(ownership, context.info.workspace.clone());
    let mut run = pin!(host.spawn_run(context.clone()).await);
    host.start(display.as_ref().map(|display| lines::child(&context, display))).await?;
    let outcome = loop {
        tokio::select! {
            outcome = &mut run => break outcome,
            cause = stops.next() => host.interrupt(cause),
        }
    };
    host.close().await;

    let Some(display) = display else { return Ok(outcome) };
    let last_lines = display.refresh(Some(finished_event(journal, &context.info.id, &outcome)));
    if let Outcome::Interrupted { .. } = outcome {
        let _ = timeout(LAST_LINES_LIMIT, last_lines).await;
        return Ok(outcome);
    }
    tokio::select! {
        shown = last_lines => match ignore_broken_pipe(shown) {
            Ok(()) => Ok(outcome),
            Err(error) => Err(io::Error::other(format!("the output cannot be written: {error}; the session is {}", outcome.status()))),
        },
        // A program that embeds the run reads on, and must learn how it really ended.
        cause = stops.next(), if matches!(stops, StopSource::Signals { .. }) => Ok(Outcome::Interrupted { cause }),
    }
}
