//! `cronjob` and `remind`. Each stores its change and its result in one commit, so a crash cannot repeat it.

mod cronjob;
mod remind;

pub use cronjob::Cronjob;
pub use remind::Remind;

use super::{Answer, Call, Problem};
use crate::control::bell;
use crate::journal::{self, Timetable};
use crate::messages::text::clip;
use crate::messages::{Entry, ToolResult};

fn commit(
    call: &Call,
    tool: &str,
    change: impl FnOnce(&Timetable) -> journal::Result<String>,
) -> Result<Answer, Problem> {
    let log = &call.bench.log;
    let stored = log.change_timetable(&call.agent, |timetable| {
        let result =
            ToolResult::success(clip(&call.bench.secrets.hide(&change(timetable)?), call.result_chars));
        Ok(vec![Entry::CallFinished { call: call.id.clone(), tool: tool.to_owned(), result }])
    });
    match stored {
        Err(journal::Error::Refused(reason)) => Err(format!("Nothing was changed: {reason}").into()),
        stored => {
            bell::ring(log.journal().home());
            Ok(stored.map(|()| Answer::Stored)?)
        }
    }
}
