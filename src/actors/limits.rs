//! Holds a session to its limits. What has been spent is in the journal; this knows only what is under way.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::count_guard::CountGuard;
use super::session::RunContext;
use crate::agent::{Cap, ProgressTracker, StepLimitAction, SubAgentReport, over_budget};
use crate::config::{Config, DailyBudget};
use crate::journal::{self, Journal, Selection};
use crate::messages::text::clip;
use crate::messages::{AgentId, Entry, Limits, Outcome, SessionId, Spent, Timestamp, Usage};
use crate::ui;

/// How much of each agent's work a partial result shows, and for how many agents.
const PARTIAL_CHARS: usize = 4_000;
const PARTIAL_AGENTS: usize = 9;

const UNPRICED: &str = "the server did not say what a call cost, so the dollar budget cannot be kept. List the model in \"prices\"";

pub struct LimitTracker {
    daily: DailyBudget,
    has_dollar_budget: bool,
    /// `None` if the turn has a budget of its own.
    cap: Option<Cap>,
    deadline: Option<Instant>,
    /// The steps, summaries and tool calls that are under way.
    activities: watch::Sender<usize>,
    /// The steps among them.
    steps: watch::Sender<usize>,
    progress_tracker: Mutex<ProgressTracker>,
    /// Those of earlier runs, which the user has been told about or did not limit.
    unpriced_before: u64,
}

/// Counts as under way until it is dropped.
pub struct Activity {
    _step: Option<CountGuard>,
    _any: CountGuard,
}

impl LimitTracker {
    pub fn new(config: &Config, journal: &Journal, session: &SessionId) -> journal::Result<Self> {
        let limits = &config.terms.limits;
        let left = |limit| {
            journal.time_in_turn(session).map(|used| Duration::from_millis(limit).saturating_sub(used))
        };
        let has_dollar_budget = config.has_dollar_budget();
        let spent = journal.spent_in_turn(session)?;
        let cap = Cap::above(spent.cost_usd, journal.costless_tokens_in_turn(session)?);
        Ok(Self {
            cap: (limits.tokens.is_none() && limits.usd.is_none()).then_some(cap),
            daily: config.daily_budget,
            has_dollar_budget,
            deadline: limits.timeout_ms.map(left).transpose()?.map(|left| Instant::now() + left),
            activities: Default::default(),
            steps: Default::default(),
            progress_tracker: Mutex::default(),
            unpriced_before: spent.unpriced_calls,
        })
    }

    pub fn begin(&self, is_step: bool) -> Activity {
        Activity {
            _any: CountGuard::new(&self.activities),
            _step: is_step.then(|| CountGuard::new(&self.steps)),
        }
    }

    pub fn is_idle(&self) -> bool {
        *self.activities.borrow() == 0
    }

    pub async fn until_idle_for(&self, quiet: Duration) {
        let mut activities = self.activities.subscribe();
        while activities.wait_for(|&count| count == 0).await.is_ok()
            && tokio::time::timeout(quiet, activities.changed()).await.is_ok()
        {}
    }

    pub async fn until_only_steps(&self) {
        let _ = self.activities.subscribe().wait_for(|&count| count <= *self.steps.borrow()).await;
    }

    pub async fn until_idle(&self) {
        let _ = self.activities.subscribe().wait_for(|&count| count == 0).await;
    }
}

impl RunContext {
    /// Why no step may begin now.
    pub fn limit_reached(&self) -> journal::Result<Option<String>> {
        if self.limit_tracker.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Some(self.out_of_time()));
        }
        match self.budget_spent()? {
            None if self.terms.limits.max_steps.is_some() => {
                let steps = self.log.query(|journal, id| journal.spent_in_turn(id))?.steps;
                self.out_of_steps(steps + *self.limit_tracker.steps.borrow() as u64)
            }
            reason => Ok(reason),
        }
    }

    /// Why not even another attempt may be made.
    pub fn budget_spent(&self) -> journal::Result<Option<String>> {
        let (limits, LimitTracker { daily, cap, unpriced_before, .. }) =
            (&self.terms.limits, &self.limit_tracker);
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

    /// The run may end with this reply, before any pause could say so.
    pub fn unpriced_warning(&self, usage: Usage) -> Option<Entry> {
        (self.limit_tracker.has_dollar_budget && usage.cost_usd.is_none())
            .then(|| Entry::Warned(UNPRICED.to_owned()))
    }

    fn out_of_steps(&self, steps: u64) -> journal::Result<Option<String>> {
        let limits = &self.terms.limits;
        let Some(max_steps) = limits.max_steps.filter(|&max_steps| steps >= max_steps) else {
            return Ok(None);
        };
        let mut progress_tracker =
            self.limit_tracker.progress_tracker.lock().unwrap_or_else(PoisonError::into_inner);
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

    /// Resolves, with the reason, when the turn's time is up.
    pub async fn until_timeout(&self) -> String {
        let Some(deadline) = self.limit_tracker.deadline else { return std::future::pending().await };
        tokio::time::sleep_until(deadline).await;
        self.out_of_time()
    }

    fn out_of_time(&self) -> String {
        let limit = ui::duration(Duration::from_millis(self.terms.limits.timeout_ms.unwrap_or_default()));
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

    /// Pauses with what the agents that are at work have so far.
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
            let mut findings = SubAgentReport::default();
            self.log.scan(Selection::Agent(agent, opened), |record| {
                if !matches!(record.entry, Entry::Ended(_)) {
                    findings.apply(record.entry);
                }
            })?;
            parts
                .extend(findings.latest().map(|latest| format!("{agent}: {}", clip(&latest, PARTIAL_CHARS))));
        }
        let tasks = self.log.query(|journal, id| journal.tasks_of_turn(id))?;
        let lines: Vec<String> = tasks.iter().map(|held| held.task.headline()).collect();
        parts.extend(
            (!lines.is_empty()).then(|| format!("Tasks:\n{}", clip(&lines.join("\n"), PARTIAL_CHARS))),
        );
        Ok(parts.join("\n\n"))
    }
}
