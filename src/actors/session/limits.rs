//! Holds a run's limits, and counts the work that is under way. What has already been spent is in the journal.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::count_guard::CountGuard;
use crate::agent::{DefaultCap, ProgressTracker};
use crate::config::{Config, DailyBudget};
use crate::journal::{self, Journal};
use crate::messages::SessionId;

/// The limits of one run, and the work that counts against them but is not stored yet.
pub struct LimitTracker {
    pub(super) daily: DailyBudget,
    pub(super) has_dollar_budget: bool,
    /// The default spending cap. It is `None` if the turn has a budget of its own.
    pub(super) cap: Option<DefaultCap>,
    pub(super) deadline: Option<Instant>,
    /// The number of steps, summaries and tool calls that are under way.
    pub(super) activities: watch::Sender<usize>,
    /// The number of steps among those activities.
    pub(super) steps: watch::Sender<usize>,
    pub(super) progress_tracker: Mutex<ProgressTracker>,
    /// The number of calls with no price in earlier runs of the turn. The user has been told about those, or had set
    /// no budget.
    pub(super) unpriced_before: u64,
}

/// A piece of work that counts as under way until this is dropped.
pub struct Activity {
    _step: Option<CountGuard>,
    _any: CountGuard,
}

impl LimitTracker {
    pub fn new(config: &Config, journal: &Journal, session: &SessionId) -> journal::Result<Self> {
        let limits = &config.turn_config.limits;
        let left = |limit| {
            journal.time_in_turn(session).map(|used| Duration::from_millis(limit).saturating_sub(used))
        };
        let has_dollar_budget = config.has_dollar_budget();
        let spent = journal.spent_in_turn(session)?;
        let cap = DefaultCap::above(spent.cost_usd, journal.costless_tokens_in_turn(session)?);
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

    /// Counts a step's model call as under way.
    pub fn begin_step(&self) -> Activity {
        Activity { _any: CountGuard::new(&self.activities), _step: Some(CountGuard::new(&self.steps)) }
    }

    /// Counts other work, such as a summary or a tool call, as under way.
    pub fn begin_activity(&self) -> Activity {
        Activity { _any: CountGuard::new(&self.activities), _step: None }
    }

    pub fn is_idle(&self) -> bool {
        *self.activities.borrow() == 0
    }

    /// Resolves once nothing has been under way for the whole of `period`.
    pub async fn until_idle_for(&self, period: Duration) {
        let mut activities = self.activities.subscribe();
        while activities.wait_for(|&count| count == 0).await.is_ok()
            && tokio::time::timeout(period, activities.changed()).await.is_ok()
        {}
    }

    /// Resolves once nothing but the model calls of steps is under way.
    pub async fn until_only_steps(&self) {
        let _ = self.activities.subscribe().wait_for(|&count| count <= *self.steps.borrow()).await;
    }

    pub async fn until_idle(&self) {
        let _ = self.activities.subscribe().wait_for(|&count| count == 0).await;
    }
}
