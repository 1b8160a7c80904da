//! Builds the event that ends a run, and the report of a session.

use crate::agent::{ReportBuilder, SummaryBuilder};
use crate::journal::{self, Journal, Selection, SessionInfo};
use crate::messages::{Event, EventKind, Outcome, Seq, SessionId, SessionReport, Status, TurnSummary};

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
        builder.apply(&record.agent, record.entry)
    })?;
    Ok(builder.finish(journal.time_in_turn(session)?.as_millis() as u64))
}

/// Returns what a session has done, from the journal alone.
pub fn session_report(journal: &Journal, session: &SessionId) -> journal::Result<SessionReport> {
    let SessionInfo { id, workspace, title, status, .. } = journal.session(session)?;
    let mut builder = ReportBuilder::default();
    journal
        .scan(session, Selection::Kinds(ReportBuilder::KINDS, Seq::START), |record| builder.apply(record))?;
    Ok(SessionReport {
        session: id,
        title,
        workspace,
        status,
        work: builder.finish(status == Status::Running),
        cost: journal.spent_in_session(session)?,
        duration_ms: journal.time_in_session(session)?.as_millis() as u64,
    })
}
