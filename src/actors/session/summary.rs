//! Builds the event that ends a run.

use crate::agent::SummaryBuilder;
use crate::journal::{self, Journal, Selection};
use crate::messages::{Event, EventKind, Outcome, SessionId, TurnSummary};

/// Returns the last event of a run, with what its turn has done and cost.
pub fn finished_event(journal: &Journal, session: &SessionId, outcome: &Outcome) -> Event {
    let mut event = Event::finished(session, outcome);
    if let EventKind::Finished { spent, work, .. } = &mut event.kind {
        *spent = journal.spent_in_turn(session).ok().map(Box::new);
        *work = summary_of_turn(journal, session).ok().map(Box::new);
    }
    event
}

fn summary_of_turn(journal: &Journal, session: &SessionId) -> journal::Result<TurnSummary> {
    let (opened, _) = journal.last_turn(session)?;
    let mut builder = SummaryBuilder::default();
    journal.scan(session, Selection::Kinds(SummaryBuilder::KINDS, opened), |record| {
        builder.apply(record.entry)
    })?;
    Ok(builder.finish(journal.time_in_turn(session)?.as_millis() as u64))
}
