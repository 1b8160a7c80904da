//! Holds a call until the user has decided on it. The request and the decision are journal entries, so both outlast
//! the process.

use std::time::Duration;

use tokio::time::sleep;

use crate::actors::session::context::RunContext;
use crate::control::wakeup;
use crate::journal::{self, FeedUpdate, Journal, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, ApprovalRequest, CallId, Decision, Entry, EventKind, Outcome};

const MAX_LISTED: usize = 10;

/// The user's answer to an approval request.
pub enum Approval {
    Granted,
    /// The user has refused. The text says so in words for the model.
    Denied(String),
}

/// Returns whether an earlier run has put this request to the user.
pub fn is_requested(session: &RunContext, request: &ApprovalRequest) -> journal::Result<bool> {
    let history = session.log.read(Selection::Call(&request.call))?;
    Ok(history.iter().any(|past| matches!(past.entry, Entry::Requested(_))))
}

/// Stores the request, unless it is stored already, and waits for the decision on it.
pub async fn obtain(
    session: &RunContext,
    agent: &AgentId,
    request: ApprovalRequest,
) -> journal::Result<Approval> {
    let call = request.call.clone();
    let history = session.log.read(Selection::Call(&call))?;
    match history.iter().rfind(|past| matches!(past.entry, Entry::Requested(_) | Entry::Decided(_))) {
        None => session.log.append(agent, Entry::Requested(request))?,
        // The request is stored, but this run's front end has not shown it yet.
        Some(past) if matches!(past.entry, Entry::Requested(_)) => {
            session.preview(Some(agent), EventKind::ApprovalRequested(request));
        }
        Some(_) => {}
    }
    // A daemon posts the request to the user's channels.
    wakeup::wake_schedulers(session.log.journal().home());
    session.registry.progress_table.mark_waiting(agent.as_str(), "waiting for approval");
    let decision = tokio::select! {
        biased;
        decision = wait_for_decision(session, &call) => decision?,
        decision = deny_on_expiry(session, agent, &call) => decision?,
        error = pause_when_alone(session) => return Err(error),
    };
    let denial = || match decision.note.as_str() {
        "" => {
            "Not run: the user denied it. Do not try it another way; go on without it, and say so.".to_owned()
        }
        note => format!("Not run: the user denied it ({note})."),
    };
    Ok(if decision.approved { Approval::Granted } else { Approval::Denied(denial()) })
}

/// Returns a line for the call's result with what the user has said in approving it, if they have said anything.
pub fn note_on(session: &RunContext, call: &CallId) -> journal::Result<Option<String>> {
    Ok(session.log.read(Selection::Call(call))?.into_iter().find_map(|step| match step.entry {
        Entry::Decided(Decision { approved: true, note, .. }) if !note.is_empty() => {
            Some(format!("\n[The user approved this, and added: {note}]"))
        }
        _ => None,
    }))
}

/// Waits until the journal holds a decision on this call.
async fn wait_for_decision(session: &RunContext, call: &CallId) -> journal::Result<Decision> {
    let mut updates = session.registry.updates.subscribe();
    loop {
        for record in session.log.read(Selection::Call(call))? {
            if let Entry::Decided(decision) = record.entry {
                return Ok(decision);
            }
        }
        while let Ok(FeedUpdate::Live(_)) = updates.recv().await {}
    }
}

/// Denies the request if no answer comes in time. The time starts when somebody is there to answer. This never
/// resolves if the rules set no expiry.
async fn deny_on_expiry(session: &RunContext, agent: &AgentId, call: &CallId) -> journal::Result<Decision> {
    let Some(seconds) = session.turn_config.rules.expiry_seconds else { return std::future::pending().await };
    session.channel.responders.until_present().await;
    sleep(Duration::from_secs(seconds)).await;
    let note = format!("no answer came within {seconds} s");
    session.log.append(
        agent,
        Entry::Decided(Decision { call: call.clone(), approved: false, always: false, note, by: None }),
    )?;
    // Another process may have been quicker.
    wait_for_decision(session, call).await
}

/// Ends the run once nobody is there to answer, and nothing would be cut off.
async fn pause_when_alone(session: &RunContext) -> journal::Error {
    loop {
        session.until_alone_and_idle().await;
        match session.log.query(Journal::open_requests) {
            Ok(open) if open.is_empty() => {}
            Ok(open) => {
                session.end(Outcome::Paused { reason: pause_reason(session, &open) });
                return journal::Error::Closed;
            }
            Err(error) => return error,
        }
    }
}

/// Returns the reason for the pause, which lists the open requests and says how to answer them.
fn pause_reason(session: &RunContext, open: &[(AgentId, ApprovalRequest)]) -> String {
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
