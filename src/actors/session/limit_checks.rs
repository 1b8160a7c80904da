//! Decides whether a run may go on under its limits, and pauses it with a partial result if not.

use std::time::Duration;

use tokio::time::Instant;

use super::context::RunContext;
use super::limits::LimitTracker;
use crate::agent::{ProgressTracker, StepLimitAction, SubAgentReport, over_budget};
use crate::journal::{self, Journal, Selection};
use crate::messages::text::clip;
use crate::messages::{AgentId, Entry, Limits, Outcome, Spent, Timestamp, Usage};
use crate::ui;

/// How much of each agent's work a partial result shows, and for how many agents.
const PARTIAL_CHARS: usize = 4_000;
const PARTIAL_AGENTS: usize = 9;

const UNPRICED: &str = "the server did not say what a call cost, so the dollar budget cannot be kept. List the model in \"prices\"";

impl RunContext {
    /// Returns the reason why no step may begin now, if there is one.
    pub fn limit_reached(&self) -> journal::Result<Option<String>> {
        if self.limit_tracker.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Some(self.out_of_time()));
        }
        match self.budget_spent()? {
            None if self.turn_config.limits.max_steps.is_some() => {
                let steps = self.log.query(|journal, id| journal.spent_in_turn(id))?.steps;
                self.out_of_steps(steps + *self.limit_tracker.steps.borrow() as u64)
            }
            reason => Ok(reason),
        }
    }

    /// Returns a reason if a budget is spent, in which case not even a retry may be made.
    pub fn budget_spent(&self) -> journal::Result<Option<String>> {
        let limits = &self.turn_config.limits;
        let LimitTracker { daily, cap, unpriced_before, .. } = &self.limit_tracker;
        let turn = self.log.query(|journal, id| journal.spent_in_turn(id))?;
        if self.limit_tracker.has_dollar_budget && turn.unpriced_calls > *unpriced_before {
            return Ok(Some(UNPRICED.to_owned()));
        }
        let today = if daily.is_set() {
            self.log.query(|journal, _| journal.spent_today())?
        } else {
            Spent::default()
        };
        let costless_tokens = self.log.query(|journal, id| journal.costless_tokens_in_turn(id))?;
        Ok(over_budget(limits, turn, *daily, today)
            .or_else(|| cap.as_ref()?.check(turn.cost_usd, costless_tokens)))
    }

    /// Returns a warning if a reply has no price although there is a dollar budget. The run may end with this reply,
    /// before any pause could say so.
    pub fn unpriced_warning(&self, usage: Usage) -> Option<Entry> {
        (self.limit_tracker.has_dollar_budget && usage.cost_usd.is_none())
            .then(|| Entry::Warned(UNPRICED.to_owned()))
    }

    /// Returns a reason to pause if the step limit is reached. With `--until-done`, it may extend the limit instead.
    fn out_of_steps(&self, steps: u64) -> journal::Result<Option<String>> {
        let limits = &self.turn_config.limits;
        let Some(max_steps) = limits.max_steps.filter(|&max_steps| steps >= max_steps) else {
            return Ok(None);
        };
        let mut progress_tracker = self.limit_tracker.progress_tracker.lock();
        if limits.until_done {
            self.log.scan(Selection::Kinds(ProgressTracker::KINDS, progress_tracker.seen), |record| {
                progress_tracker.apply(record)
            })?;
        }
        match progress_tracker.at_step_limit(steps, max_steps, limits.until_done) {
            Some(StepLimitAction::Extend(steps)) => {
                self.log.append(&AgentId::orchestrator(), Entry::Extended { steps }).map(|()| None)
            }
            Some(StepLimitAction::Pause(reason)) => Ok(Some(reason)),
            None => Ok(None),
        }
    }

    /// Returns how much of the turn's time limit is left, and that limit.
    pub fn time_left(&self) -> Option<(Duration, Duration)> {
        let left = self.limit_tracker.deadline?.saturating_duration_since(Instant::now());
        Some((left, Duration::from_millis(self.turn_config.limits.timeout_ms?)))
    }

    /// Resolves, with the reason, when the turn's time is up.
    pub async fn until_timeout(&self) -> String {
        let Some(deadline) = self.limit_tracker.deadline else { return std::future::pending().await };
        tokio::time::sleep_until(deadline).await;
        self.out_of_time()
    }

    fn out_of_time(&self) -> String {
        let limit =
            ui::duration(Duration::from_millis(self.turn_config.limits.timeout_ms.unwrap_or_default()));
        format!("the time limit of {limit} is reached. Resume with a longer --timeout")
    }

    /// Pauses for the reason that [`Self::limit_reached`] has given. The daily budget holds only until midnight.
    pub fn halt_at_limit(&self, reason: String) -> journal::Result<()> {
        let today = self.log.query(|journal, _| journal.spent_today())?;
        if over_budget(&Limits::default(), Spent::default(), self.limit_tracker.daily, today).as_ref()
            == Some(&reason)
        {
            self.log.append(
                &AgentId::orchestrator(),
                Entry::Postponed { until: Timestamp::now().next_midnight() },
            )?;
        }
        self.halt(reason);
        Ok(())
    }

    /// Pauses the run, with the work of the running agents so far as a partial result.
    pub fn halt(&self, reason: String) {
        let partial = self.partial_result().unwrap_or_default();
        self.end(Outcome::Halted { reason, partial });
    }

    fn partial_result(&self) -> journal::Result<String> {
        let (opened, _) = self.log.query(Journal::last_turn)?;
        let mut agents: Vec<AgentId> = self.registry.agents.iter().map(|agent| agent.key().clone()).collect();
        agents.sort_by_key(|agent| (!agent.is_orchestrator(), agent.clone()));
        let mut parts = Vec::new();
        for agent in agents.iter().take(PARTIAL_AGENTS) {
            let mut report = SubAgentReport::default();
            self.log.scan(Selection::Agent(agent, opened), |record| {
                if !matches!(record.entry, Entry::Ended(_)) {
                    report.apply(record.entry);
                }
            })?;
            if let Some(latest) = report.latest() {
                parts.push(format!("{agent}: {}", clip(&latest, PARTIAL_CHARS)));
            }
        }
        let tasks = self.log.query(|journal, id| journal.tasks_of_turn(id))?;
        let lines: Vec<String> = tasks.iter().map(|held| held.task.headline()).collect();
        if !lines.is_empty() {
            parts.push(format!("Tasks:\n{}", clip(&lines.join("\n"), PARTIAL_CHARS)));
        }
        Ok(parts.join("\n\n"))
    }
}
