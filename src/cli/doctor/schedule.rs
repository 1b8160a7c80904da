//! The check of the scheduler and its jobs.

use super::{Finding, Verdict};
use crate::cli::Context;
use crate::cli::cron::report::Survey;
use crate::messages::text::count;

const MAX_TROUBLES: usize = 5;

/// A database that cannot be opened has a finding of its own.
pub fn schedule(context: &Context) -> Vec<Finding> {
    let Ok(survey) = context.journal().and_then(|journal| Survey::take(&journal)) else { return Vec::new() };
    let (scheduled, troubles) = (survey.counted("scheduled"), survey.troubles());
    let state = match (scheduled, survey.schedulers.is_empty()) {
        (0, true) => Verdict::Ok.of("schedule", "no jobs are scheduled"),
        (_, true) => Verdict::Warning
            .of("schedule", format!("{}, and no scheduler is running", count(scheduled, "job")))
            .remedy("`hakase service install` keeps one running."),
        (_, false) => {
            Verdict::Ok.of("schedule", format!("{}; {}", count(scheduled, "job"), survey.scheduler_line()))
        }
    };
    let trouble =
        |text| Verdict::Warning.of("schedule", text).remedy("`hakase cron status` and `history` say more.");
    [state].into_iter().chain(troubles.into_iter().take(MAX_TROUBLES).map(trouble)).collect()
}
