//! Sums up what all sessions have cost in the last days.

use chrono::{Days, Local};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Result, Service};
use crate::journal::SpendingGroup;
use crate::messages::Spent;

#[derive(Serialize, ToSchema)]
pub struct UsageSummary {
    /// Each day of the period in the server's time zone, the oldest first.
    pub by_day: Vec<UsageGroup>,
    /// The most expensive comes first.
    pub by_model: Vec<UsageGroup>,
    /// The most expensive comes first. The empty name stands for all that belongs to no job on record.
    pub by_job: Vec<UsageGroup>,
}

#[derive(Serialize, ToSchema)]
pub struct UsageGroup {
    pub name: String,
    #[serde(flatten)]
    pub spent: Spent,
}

impl Service {
    /// Returns the usage of this many days, of which today is the last. Deleted sessions count too.
    pub async fn usage(&self, days: u64) -> Result<UsageSummary> {
        let today = Local::now().date_naive();
        let dates: Vec<String> = (0..days)
            .rev()
            .filter_map(|ago| Some(today.checked_sub_days(Days::new(ago))?.to_string()))
            .collect();
        self.query(move |journal| {
            let first = dates.first().cloned().unwrap_or_default();
            let by_cost = |group| -> Result<Vec<UsageGroup>> {
                let mut groups = journal.spent_by(group, &first)?;
                groups.sort_by(|(_, a), (_, b)| {
                    b.cost_usd.total_cmp(&a.cost_usd).then(b.tokens().cmp(&a.tokens()))
                });
                Ok(groups.into_iter().map(|(name, spent)| UsageGroup { name, spent }).collect())
            };
            let active_days = journal.spent_by(SpendingGroup::Day, &first)?;
            let of_day = |name: String| {
                let spent = active_days.iter().find(|(day, _)| *day == name).map(|(_, spent)| *spent);
                UsageGroup { name, spent: spent.unwrap_or_default() }
            };
            Ok(UsageSummary {
                by_day: dates.into_iter().map(of_day).collect(),
                by_model: by_cost(SpendingGroup::Model)?,
                by_job: by_cost(SpendingGroup::Job)?,
            })
        })
        .await
    }
}
