//! The `cronjob`, `remind` and `notify_user` tools. None of them can repeat its effect after a crash.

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
use crate::schedule::delivery::NO_TARGETS;
use crate::schedule::jobs::NO_SCHEDULER;

/// Stores a change to the schedule and the call's result in one commit.
///
/// `created` names what the change creates, such as "a job", if its output is meant to reach the user. The result
/// then says where that output is sent, and warns if there is no target or no scheduler.
fn commit(
    context: &ToolContext,
    tool: &str,
    created: Option<&str>,
    change: impl FnOnce(&ScheduleTx) -> journal::Result<String>,
) -> Result<ToolOutput, ToolError> {
    let log = &context.services.log;
    let targets = context.services.library.delivery.default_targets();
    let has_scheduler = !wakeup::schedulers(log.journal().home()).is_empty();
    let obstacle =
        if targets.is_none() { Some(NO_TARGETS) } else { (!has_scheduler).then_some(NO_SCHEDULER) };
    let warning =
        created.zip(obstacle).map(|(created, obstacle)| format!("{created} is set up, but {obstacle}"));
    let stored = log.change_schedule(&context.agent, |transaction| {
        let mut text = change(transaction)?;
        if created.is_some()
            && let Some(targets) = targets
        {
            text += &format!("\nWhat is meant for the user is sent to: {targets}.");
        }
        if let Some(warning) = &warning {
            text += &format!("\nTell the user that {warning}.");
        }
        let result =
            ToolResult::success(clip(&context.services.secrets.hide(&text), context.max_result_chars));
        let finished = Entry::CallFinished { call: context.id.clone(), tool: tool.to_owned(), result };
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
