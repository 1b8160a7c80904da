//! The check of the scheduler and its jobs.

use std::path::Path;

use super::{Finding, Verdict};
use crate::cli::Context;
use crate::cli::cron::report::Survey;
use crate::messages::text::count;

const MAX_TROUBLES: usize = 5;

/// A database that cannot be opened has a finding of its own.
pub fn schedule(context: &Context, workspace: &Path) -> Vec<Finding> {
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
    [state]
        .into_iter()
        .chain(notifications(context, workspace, scheduled))
        .chain(troubles.into_iter().take(MAX_TROUBLES).map(trouble))
        .collect()
}

/// Settings that cannot be read have a finding of their own.
fn notifications(context: &Context, workspace: &Path, scheduled: usize) -> Option<Finding> {
    let settings = context.config_quietly(workspace, &mut Default::default()).ok()?.delivery;
    let nowhere = "reminders, questions, approvals and failed jobs reach you only in their sessions";
    Some(match settings.default_targets() {
        Some(targets) => Verdict::Ok.of("notify", format!("messages for you go to {targets}")),
        None if scheduled > 0 => {
            Verdict::Warning.of("notify", nowhere).remedy("Set notify_targets in config.json.")
        }
        None => Verdict::Ok.of("notify", format!("notify_targets is not set, so {nowhere}")),
    })
}
