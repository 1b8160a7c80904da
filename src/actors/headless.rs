//! A process that exists for one run, and shows it line by line.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::ui::{self, Display};
use super::{RunSpec, SessionHost, StopSource};
use crate::journal::{Feed, Journal, Ownership};
use crate::messages::{Outcome, Seq};
use crate::ui::{EventSink, unless_reader_left};

/// For a reader to take the last lines of a run that was told to stop.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(250);

/// The screen shows what follows the entry `shown`.
pub async fn run(
    journal: &Journal,
    ownership: Ownership,
    launch: RunSpec,
    (screen, shown): (EventSink, Seq),
    mut stops: StopSource,
) -> io::Result<Outcome> {
    let stage = SessionHost::new(journal, false);
    let session = stage.assemble(launch).map_err(io::Error::other)?;
    let feed = Feed::new(journal, &session.info, shown);
    let display = Arc::new(Display::new(screen, feed, stage.signals.subscribe()));
    stage.plant(Some(ui::child(&session, &display)));
    stage.hold(ownership, session.info.workspace.clone());
    let mut run = pin!(stage.mount(session.clone()));
    stage.start().await?;
    let outcome = loop {
        tokio::select! {
            outcome = &mut run => break outcome,
            cause = stops.next() => stage.interrupt(cause),
        }
    };
    stage.close().await;

    let last_words = display.refresh(Some(journal.finished_event(&session.info.id, &outcome)));
    if let Outcome::Interrupted { .. } = outcome {
        let _ = timeout(LAST_WORDS_LIMIT, last_words).await;
        return Ok(outcome);
    }
    tokio::select! {
        shown = last_words => match unless_reader_left(shown) {
            Ok(()) => Ok(outcome),
            Err(error) => Err(io::Error::other(format!("the output cannot be written: {error}; the session is {}", outcome.status()))),
        },
        // A program that embeds the run reads on, and must learn how it really ended.
        cause = stops.next(), if matches!(stops, StopSource::Signals { .. }) => Ok(Outcome::Interrupted { cause }),
    }
}
