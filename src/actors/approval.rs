//! Holds a call until the user has decided on it. The request and the decision are entries, so both outlast us.

use std::time::Duration;

use tokio::time::sleep;

use super::session::RunContext;
use crate::journal::{self, FeedUpdate, Journal, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, ApprovalRequest, CallId, Decision, Entry, EventKind, Outcome};

const MAX_LISTED: usize = 10;

/// The inner error is a denial, in words for the model.
pub async fn obtain(
    session: &RunContext,
    agent: &AgentId,
    request: ApprovalRequest,
) -> journal::Result<Result<(), String>> {
    let (call, history) = (request.call.clone(), session.log.read(Selection::Call(&request.call))?);
    match history.iter().rfind(|past| matches!(past.entry, Entry::Requested(_) | Entry::Decided(_))) {
        None => session.log.append(agent, Entry::Requested(request))?,
        // This run's screen has not shown it yet.
        Some(past) if matches!(past.entry, Entry::Requested(_)) => {
            session.preview(Some(agent), EventKind::ApprovalRequested(request));
        }
        Some(_) => {}
    }
    session.registry.progress_table.mark_waiting(agent.as_str(), "waiting for approval");
    let decision = tokio::select! {
        biased;
        decision = decision(session, &call) => decision?,
        decision = expiry(session, agent, &call) => decision?,
        error = pause_when_alone(session) => return Err(error),
    };
    let denial = || match decision.note.as_str() {
        "" => {
            "Not run: the user denied it. Do not try it another way; go on without it, and say so.".to_owned()
        }
        note => format!("Not run: the user denied it ({note})."),
    };
    Ok(decision.approved.then_some(()).ok_or_else(denial))
}

async fn decision(session: &RunContext, call: &CallId) -> journal::Result<Decision> {
    let mut signals = session.registry.signals.subscribe();
    loop {
        for record in session.log.read(Selection::Call(call))? {
            if let Entry::Decided(decision) = record.entry {
                return Ok(decision);
            }
        }
        while let Ok(FeedUpdate::Live(_)) = signals.recv().await {}
    }
}

async fn expiry(session: &RunContext, agent: &AgentId, call: &CallId) -> journal::Result<Decision> {
    let Some(seconds) = session.terms.rules.expiry_seconds else { return std::future::pending().await };
    session.stage.audience.until_present().await;
    sleep(Duration::from_secs(seconds)).await;
    let note = format!("no answer came within {seconds} s");
    session.log.append(
        agent,
        Entry::Decided(Decision { call: call.clone(), approved: false, always: false, note }),
    )?;
    // Another process may have been quicker.
    decision(session, call).await
}

/// Ends the run once nobody is there to answer, and nothing would be cut off.
async fn pause_when_alone(session: &RunContext) -> journal::Error {
    loop {
        session.until_alone_and_idle().await;
        match session.log.query(Journal::open_requests) {
            Ok(open) if open.is_empty() => {}
            Ok(open) => {
                session.end(Outcome::Paused { reason: reason(session, &open) });
                return journal::Error::Closed;
            }
            Err(error) => return error,
        }
    }
}

fn reason(session: &RunContext, open: &[(AgentId, ApprovalRequest)]) -> String {
    let line = |(agent, request): &(AgentId, ApprovalRequest)| {
        format!(
            "{agent} asks for {} `{}`, since {}",
            request.tool,
            one_line(&request.action, 200),
            request.reason
        )
    };
    let lines: Vec<String> = open.iter().take(MAX_LISTED).map(line).collect();
    let id = &session.info.id;
    let offers_always = open.iter().any(|(_, request)| request.offers_always());
    let always = if offers_always { " (with --always, for this project from now on)" } else { "" };
    format!(
        "approval is needed: {}. Answer with `hakase approve {id}`{always} or `hakase deny {id}`",
        lines.join("; ")
    )
}
