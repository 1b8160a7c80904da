//! Has a model write the hand-off of a compaction.

use std::sync::Arc;
use std::time::Duration;

use super::hook_events::{Trigger, after_compaction, before_compaction};
use super::model_call::{AuxiliaryCall, Reporter};
use crate::actors::session::context::RunContext;
use crate::agent::{CompactionDecision, ContextWindow, SummaryPlan, Transcript, orchestrator_definition};
use crate::journal::{self, Guard, Journal, Selection};
use crate::messages::{AgentId, Compaction, Entry, Finish, Outcome, Record, Seq, Summary, Task};
use crate::providers::{Conversation, Progress};
use crate::tools::hooks::{self, Changes};
use crate::tools::{AgentGrants, ToolContext};

/// The longest rate limit that a hand-off is worth waiting for.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The window that a compaction on request assumes when the model's own is not known.
const ASSUMED_WINDOW: u64 = 32_000;

#[derive(Debug, thiserror::Error)]
pub enum CompactionError {
    /// The conversation cannot be made shorter, for this reason.
    #[error("not compacted: {0}")]
    NotPossible(String),
    #[error(transparent)]
    Journal(#[from] journal::Error),
}

/// Compacts the orchestrator's conversation between two runs.
pub async fn compact(session: &RunContext, focus: String) -> Result<(), CompactionError> {
    let agent = AgentId::orchestrator();
    let model = session.models.orchestrator().current();
    let window =
        ContextWindow::new(model.window().unwrap_or(ASSUMED_WINDOW), model.config().max_output_tokens);
    let grants = AgentGrants {
        agent: Arc::new(orchestrator_definition(&session.turn_config)),
        ..AgentGrants::default()
    };
    let context = ToolContext::outside_call(session.services_of(&agent), agent.clone(), grants);
    if let Some(reason) = before_compaction(&context, Trigger::Manual, &focus).await? {
        return Err(CompactionError::NotPossible(reason));
    }
    let read = || {
        let mut transcript = Transcript::default();
        session
            .log
            .scan(Selection::Agent(&agent, Seq::START), |record| transcript.apply(record))
            .map(|()| transcript)
    };
    match read()?.snip_on_request(window) {
        CompactionDecision::Impossible(reason) => return Err(CompactionError::NotPossible(reason)),
        CompactionDecision::Snip(entry) => session.log.append(&agent, entry)?,
        CompactionDecision::Keep | CompactionDecision::HandOff(_) => {}
    }
    let tasks = session.log.query(Journal::tasks_of_turn)?.into_iter().map(|held| held.task);
    let open_tasks: Vec<Task> = tasks.filter(|task| task.status.is_open()).collect();
    let Some(mut plan) = read()?.hand_off_on_request(window, &open_tasks) else {
        return Err(CompactionError::NotPossible("there is nothing to sum up yet".to_owned()));
    };
    plan.input.focus = focus;
    let entries = write_hand_off(session, &context, plan, window.tokens).await;
    let entries: Vec<_> = entries.into_iter().map(|entry| (agent.clone(), entry)).collect();
    session.log.append_all(Guard::None, &entries)?;
    if let Some(Record { seq, entry: Entry::Compacted(Compaction { hand_off: Some(summary), .. }), .. }) =
        session.log.latest(Some(&agent), &["compacted"])?
    {
        for occurrence in after_compaction(seq, Trigger::Manual, &summary.text, true) {
            hooks::raise(&context, occurrence, Changes::Ignored).await?;
        }
    }
    Ok(())
}

/// Writes the hand-off that the agent needs in order to go on. If a hook forbids that, the agent cannot.
pub async fn hand_off_unless_forbidden(
    session: Arc<RunContext>,
    context: ToolContext,
    plan: SummaryPlan,
    window: u64,
) -> Vec<Entry> {
    match before_compaction(&context, Trigger::Auto, "").await {
        Ok(None) => return write_hand_off(&session, &context, plan, window).await,
        Ok(Some(reason)) if context.agent.is_orchestrator() => session.end(Outcome::Paused { reason }),
        Ok(Some(reason)) => return vec![Entry::Ended(Outcome::Failed { reason })],
        // The failure of the journal has stopped the session.
        Err(_) => {}
    }
    Vec::new()
}

/// Asks a model for the hand-off, and returns the entries to store. A compaction must not depend on a model, so an
/// excerpt of the conversation is used if none answers.
async fn write_hand_off(
    session: &RunContext,
    context: &ToolContext,
    plan: SummaryPlan,
    window: u64,
) -> Vec<Entry> {
    let agent = &context.agent;
    let models = session.models.of(&context.grants.agent);
    let reporter = Reporter::new(session, agent);
    let agent_model = models.current();
    let model = session.models.summary.as_ref().unwrap_or(agent_model);
    let window = model.window().map_or(window, |model_window| {
        if session.models.summary.is_some() { model_window } else { model_window.min(window) }
    });
    let (system, request) = plan.input.request(window);
    reporter.observe(Progress::Queued("compacting the conversation"));
    let reply = model
        .complete_within(
            TIMEOUT,
            &AuxiliaryCall { reporter: &reporter, conversation: Conversation::single(system, request) },
        )
        .await;
    session.registry.progress_table.mark_waiting(agent.as_str(), "");

    let problem = match &reply {
        Ok(reply) if reply.text.trim().is_empty() => Some("it wrote no text".to_owned()),
        Ok(reply) if reply.finish != Finish::Done => Some("its text was cut off".to_owned()),
        Ok(_) => None,
        Err(failure) => Some(failure.message_without_remedy().to_owned()),
    };
    let mut summary = match reply {
        Ok(reply) => Summary { text: reply.text, usage: reply.usage, ..Summary::default() },
        Err(_) => Summary::default(),
    };
    summary.model = model.name().to_owned();
    summary.is_excerpt = problem.is_some();
    if summary.is_excerpt {
        summary.text = plan.input.excerpt();
    }
    session.services.secrets.hide_in(&mut summary.text);
    let warning = problem.map(|cause| {
        Entry::Warned(format!("{} wrote no hand-off, so an excerpt serves: {cause}", model.name()))
    });
    warning.into_iter().chain([plan.into_entry(summary)]).collect()
}
