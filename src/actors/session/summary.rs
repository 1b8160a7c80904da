//! Builds the event that ends a run, and the report of a session.

use crate::agent::{ReportBuilder, SummaryBuilder};
use crate::journal::{self, Journal, Selection, SessionInfo};
use crate::messages::{
    Entry, Event, EventKind, Outcome, Record, Seq, SessionId, SessionReport, Status, StopCause, TurnSummary,
};

/// Returns the last event of a run, with what its turn has done and cost.
pub fn finished_event(journal: &Journal, session: &SessionId, outcome: &Outcome) -> Event {
    let mut event = Event::finished(session, outcome);
    if let Ok((opened, _)) = journal.last_turn(session) {
        add_totals(journal, &mut event, opened, Seq::END);
    }
    event
}

/// Returns the `finished` event for a stored end. Returns `None` if the turn went on after that end without having given
/// an answer, or will go on by itself. Only a turn's last end has the turn's totals.
pub fn finished_event_at(journal: &Journal, session: &SessionId, end: Seq) -> journal::Result<Option<Event>> {
    let record = journal.read(session, Selection::Between(Seq(end.0 - 1), end))?.pop();
    let Some(Record { entry: Entry::Ended(outcome), at, .. }) = record else { return Ok(None) };
    let (opened, is_last) = journal.turn_of_end(session, end)?;
    let is_finished = match outcome {
        Outcome::Completed { .. } => true,
        Outcome::Interrupted { cause: StopCause::Shutdown | StopCause::Crash } => false,
        Outcome::Paused { .. } if is_last => !sleeps(journal, session, end)?,
        _ => is_last,
    };
    let mut event = Event { at, ..Event::finished(session, &outcome) };
    if is_finished && is_last {
        add_totals(journal, &mut event, opened, end);
    }
    Ok(is_finished.then_some(event))
}

/// Returns whether the run that has stored this end has gone to sleep in a wait, and needs nothing from its user.
pub(super) fn sleeps(journal: &Journal, session: &SessionId, end: Seq) -> journal::Result<bool> {
    let woken = journal.latest(session, None, &["wait_ended"])?.is_some_and(|record| record.seq > end);
    let wait = journal.latest(session, None, &["waiting"])?.filter(|record| record.seq < end);
    Ok(wait.is_some()
        && (woken || journal.open_wait(session)?.is_some())
        && !journal.has_open_items(session)?)
}

fn add_totals(journal: &Journal, event: &mut Event, opened: Seq, end: Seq) {
    if let EventKind::Finished { spent, work, .. } = &mut event.kind {
        *spent = journal.spent_in_turn_at(&event.session, opened).ok().map(Box::new);
        *work = summary_of_turn(journal, &event.session, opened, end).ok().map(Box::new);
    }
}

fn summary_of_turn(
    journal: &Journal,
    session: &SessionId,
    opened: Seq,
    end: Seq,
) -> journal::Result<TurnSummary> {
    let mut builder = SummaryBuilder::default();
    journal.scan(session, Selection::KindsBetween(SummaryBuilder::KINDS, opened, end), |record| {
        builder.apply(&record.agent, record.entry)
    })?;
    Ok(builder.finish(journal.running_time(session, opened, end)?.as_millis() as u64))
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
