//! `cronjob`, `remind` and `notify_user`. None of them can repeat its effect after a crash.

mod cronjob;
mod notify;
mod remind;

pub use cronjob::Cronjob;
pub use notify::NotifyUser;
pub use remind::Remind;

use super::{ToolContext, ToolError, ToolOutput};
use crate::control::wakeup;
use crate::journal::{self, ScheduleTx};
use crate::messages::text::clip;
use crate::messages::{Entry, ToolResult};
use crate::schedule::delivery::NOWHERE;
use crate::schedule::jobs::NO_SCHEDULER;

/// Stores a change and the call's result in one commit. `made` names what it makes, if that is to reach the user.
fn commit(
    call: &ToolContext,
    tool: &str,
    made: Option<&str>,
    change: impl FnOnce(&ScheduleTx) -> journal::Result<String>,
) -> Result<ToolOutput, ToolError> {
    let log = &call.services.log;
    let targets = call.services.library.delivery.default_targets();
    let has_scheduler = !wakeup::schedulers(log.journal().home()).is_empty();
    let obstacle = if targets.is_none() { Some(NOWHERE) } else { (!has_scheduler).then_some(NO_SCHEDULER) };
    let warning = made.zip(obstacle).map(|(made, obstacle)| format!("{made} is set up, but {obstacle}"));
    let stored = log.change_schedule(&call.agent, |timetable| {
        let mut text = change(timetable)?;
        text.extend(
            made.and(targets).map(|targets| format!("\nWhat is meant for the user is sent to: {targets}.")),
        );
        text.extend(warning.iter().map(|warning| format!("\nTell the user that {warning}.")));
        let result = ToolResult::success(clip(&call.services.secrets.hide(&text), call.result_chars));
        let finished = Entry::CallFinished { call: call.id.clone(), tool: tool.to_owned(), result };
        Ok([finished].into_iter().chain(warning.map(Entry::Warned)).collect())
    });
    match stored {
        Err(journal::Error::Refused(reason)) => Err(format!("Nothing was changed: {reason}").into()),
        stored => {
            wakeup::wake_schedulers(log.journal().home());
            Ok(stored.map(|()| ToolOutput::Stored)?)
        }
    }
}
