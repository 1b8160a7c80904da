//! Gets the hand-off of a compaction written.

use std::time::Duration;

use super::model_call::{AuxiliaryCall, Reporter};
use super::session::RunContext;
use crate::agent::{CompactionDecision, Plan, Transcript, Window};
use crate::journal::{self, Guard, Journal, Selection};
use crate::messages::{AgentId, Entry, Finish, HandOff, Role, Seq, Task};
use crate::providers::{Conversation, Progress};

/// The longest rate limit that a hand-off is worth waiting for.
const TIMEOUT: Duration = Duration::from_secs(60);
/// For a compaction on request, when the model's window is not known.
const ASSUMED_WINDOW: u64 = 32_000;

/// Compacts the orchestrator's conversation between two runs. The inner error says why that cannot be done.
pub async fn compact(session: &RunContext, focus: String) -> journal::Result<Result<(), String>> {
    let (agent, model) = (AgentId::orchestrator(), session.models.of(Role::Orchestrator).current());
    let window = Window::new(model.window().unwrap_or(ASSUMED_WINDOW), model.config().max_output_tokens);
    let read = || {
        let mut transcript = Transcript::default();
        session
            .log
            .scan(Selection::Agent(&agent, Seq::START), |record| transcript.apply(record))
            .map(|()| transcript)
    };
    match read()?.snip_on_request(window) {
        CompactionDecision::TooLittle(reason) => return Ok(Err(reason)),
        CompactionDecision::Snip(entry) => session.log.append(&agent, entry)?,
        CompactionDecision::Enough | CompactionDecision::HandOff(_) => {}
    }
    let tasks = session.log.query(Journal::tasks_of_turn)?.into_iter().map(|held| held.task);
    let open_tasks: Vec<Task> = tasks.filter(|task| task.status.is_open()).collect();
    let Some(mut plan) = read()?.hand_off_on_request(window, &open_tasks) else {
        return Ok(Err("there is nothing to sum up yet".to_owned()));
    };
    plan.material.focus = focus;
    let entries = write(session, &agent, Role::Orchestrator, plan, window.tokens).await;
    let entries: Vec<_> = entries.into_iter().map(|entry| (agent.clone(), entry)).collect();
    session.log.append_all(Guard::None, &entries).map(|_| Ok(()))
}

/// The entries to store. A compaction must not depend on a model, so an excerpt serves if none answers.
pub async fn write(session: &RunContext, agent: &AgentId, role: Role, plan: Plan, window: u64) -> Vec<Entry> {
    let (reporter, own) = (Reporter::new(session, agent), session.models.of(role).current());
    let model = session.models.summary.as_ref().unwrap_or(own);
    let window = model
        .window()
        .map_or(window, |its| if session.models.summary.is_some() { its } else { its.min(window) });
    let (system, request) = plan.material.request(window);
    reporter.observe(Progress::Queued("compacting the conversation"));
    let reply = model
        .complete_within(
            TIMEOUT,
            &AuxiliaryCall { reporter: &reporter, conversation: Conversation::single(system, request) },
        )
        .await;
    session.registry.progress_table.mark_waiting(agent.as_str(), "");

    let trouble = match &reply {
        Ok(reply) if reply.text.trim().is_empty() => Some("it wrote no text".to_owned()),
        Ok(reply) if reply.finish != Finish::Done => Some("its text was cut off".to_owned()),
        Ok(_) => None,
        Err(failure) => Some(failure.symptom().to_owned()),
    };
    let mut written = match reply {
        Ok(reply) => HandOff { text: reply.text, usage: reply.usage, ..HandOff::default() },
        Err(_) => HandOff::default(),
    };
    (written.model, written.is_excerpt) = (model.name().to_owned(), trouble.is_some());
    if written.is_excerpt {
        written.text = plan.material.excerpt();
    }
    session.services.secrets.hide_in(&mut written.text);
    let warning = trouble.map(|cause| {
        Entry::Warned(format!("{} wrote no hand-off, so an excerpt serves: {cause}", model.name()))
    });
    warning.into_iter().chain([plan.into_entry(written)]).collect()
}
