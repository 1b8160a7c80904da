//! Sees a `wait_for` call to its end while its session runs, or puts an unattended session to sleep.

use std::pin::pin;

use crate::actors::session::context::RunContext;
use crate::actors::session::limits::Activity;
use crate::journal::{self, FeedUpdate, Journal, Selection};
use crate::messages::{AgentId, Entry, MessageKind, Outcome, Record, Seq, Timestamp, ToolResult, Wait};
use crate::schedule::alarm;
use crate::tools;

/// Stores the wait, unless it is stored already, and returns the call's result. `activity` counts the call as under
/// way, which it is only during a check.
pub async fn until_over(
    session: &RunContext,
    wait: Wait,
    activity: &mut Option<Activity>,
) -> journal::Result<ToolResult> {
    let agent = AgentId::orchestrator();
    let mut updates = session.registry.updates.subscribe();
    let is_resumed =
        session.log.latest(None, &["waiting"])?.is_some_and(|record| record.entry.call() == Some(&wait.call));
    if !is_resumed {
        session.log.append(&agent, Entry::Waiting(Box::new(wait.clone())))?;
    }
    let now = Timestamp::now();
    let mut next_check = if is_resumed { now } else { wait.next_check(now) };
    let managed =
        session.log.query(|journal, id| journal.read_schedule(|schedule| schedule.managed_session(id)))?;
    let is_unattended = managed.is_some_and(|managed| managed.is_unattended);
    let mut until_alone = pin!(session.until_alone_and_idle());
    loop {
        if let Some(result) = result_from_journal(session, &wait)? {
            return Ok(result);
        }
        if Timestamp::now() >= next_check {
            *activity = Some(session.limit_tracker.begin_activity());
            if let Some(result) = tools::check_wait(&session.services, &wait).await? {
                return Ok(result);
            }
            next_check = wait.next_check(Timestamp::now());
        }
        *activity = None;
        tokio::select! {
            () = alarm::until(next_check) => {}
            () = async { while let Ok(FeedUpdate::Live(_)) = updates.recv().await {} } => {}
            () = &mut until_alone, if is_unattended => {
                // A message may have come just now, and nothing would wake the session for that.
                if let Some(result) = result_from_journal(session, &wait)? {
                    return Ok(result);
                }
                let has_requests = !session.log.query(Journal::open_requests)?.is_empty();
                let request = if has_requests { ". A request for approval waits in `hakase inbox`" } else { "" };
                session.end(Outcome::Paused { reason: wait.as_reason_to_pause() + request });
                return Err(journal::Error::Closed);
            }
        }
    }
}

/// Returns the result that a scheduler has stored, or one that ends the wait because the agent has news to read.
fn result_from_journal(session: &RunContext, wait: &Wait) -> journal::Result<Option<ToolResult>> {
    for step in session.log.read(Selection::Call(&wait.call))? {
        if let Entry::WaitEnded { result, .. } = step.entry {
            return Ok(Some(result));
        }
    }
    let heard = match session.log.latest(Some(&AgentId::orchestrator()), &["replied"])? {
        Some(Record { entry: Entry::Replied { heard, .. }, .. }) => heard,
        _ => Seq::START,
    };
    let is_news = |record: &Record| match record.entry {
        Entry::Message { kind: MessageKind::Notice, .. } => false,
        // The command may succeed only because a job has ended well, and is then worth waiting for.
        Entry::JobEnded { ok, .. } => !ok,
        _ => true,
    };
    let later = session.log.read(Selection::Kinds(&["message", "job_ended"], heard))?;
    let has_news = later.iter().any(|record| record.agent.is_orchestrator() && is_news(record));
    Ok(has_news.then(|| {
        ToolResult::failure("The command has not succeeded yet. The wait is over because a message has come; read that, and wait again if need be.")
    }))
}
