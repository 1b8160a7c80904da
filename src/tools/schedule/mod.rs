//! `cronjob`, `remind` and `notify_user`. None of them can repeat its effect after a crash.

mod cronjob;
mod notify;
mod remind;

pub use cronjob::Cronjob;
pub use notify::NotifyUser;
pub use remind::Remind;

use super::{Answer, Call, Problem};
use crate::control::bell;
use crate::journal::{self, Timetable};
use crate::messages::text::clip;
use crate::messages::{Entry, ToolResult};
use crate::schedule::delivery::NOWHERE;
use crate::schedule::jobs::NO_SCHEDULER;

/// Stores a change and the call's result in one commit. `made` names what it makes, if that is to reach the user.
fn commit(
    call: &Call,
    tool: &str,
    made: Option<&str>,
    change: impl FnOnce(&Timetable) -> journal::Result<String>,
) -> Result<Answer, Problem> {
    let log = &call.bench.log;
    let targets = call.bench.library.delivery.default_targets();
    let has_scheduler = !bell::schedulers(log.journal().home()).is_empty();
    let obstacle = if targets.is_none() { Some(NOWHERE) } else { (!has_scheduler).then_some(NO_SCHEDULER) };
    let warning = made.zip(obstacle).map(|(made, obstacle)| format!("{made} is set up, but {obstacle}"));
    let stored = log.change_timetable(&call.agent, |timetable| {
        let mut text = change(timetable)?;
        text.extend(
            made.and(targets).map(|targets| format!("\nWhat is meant for the user is sent to: {targets}.")),
        );
        text.extend(warning.iter().map(|warning| format!("\nTell the user that {warning}.")));
        let result = ToolResult::success(clip(&call.bench.secrets.hide(&text), call.result_chars));
        let finished = Entry::CallFinished { call: call.id.clone(), tool: tool.to_owned(), result };
        Ok([finished].into_iter().chain(warning.map(Entry::Warned)).collect())
    });
    match stored {
        Err(journal::Error::Refused(reason)) => Err(format!("Nothing was changed: {reason}").into()),
        stored => {
            bell::ring(log.journal().home());
            Ok(stored.map(|()| Answer::Stored)?)
        }
    }
}
