//! `notify_user`. It reaches only the targets that the user has set.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::control::wakeup;
use crate::journal::Selection;
use crate::messages::text::one_line;
use crate::messages::{DeliveryState, Notification, OutboxItem, Target, Timestamp, ToolResult, Toolset};
use crate::schedule::delivery::{self, AGENTS_MESSAGE, NOWHERE};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_CHARS: usize = 20_000;

/// Send the user a message now, while you go on working. Your final answer reaches them without this.
#[derive(Deserialize, JsonSchema)]
pub struct NotifyUser {
    text: String,
}

impl Tool for NotifyUser {
    const NAME: &str = "notify_user";
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule, Toolset::Notify];

    fn summary(&self) -> String {
        self.text.clone()
    }

    /// It stores no intent, since a repeat of the call finds the same letter in the outbox.
    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let (log, library) = (&call.services.log, &call.services.library);
        if self.text.trim().is_empty() || self.text.chars().count() > MAX_CHARS {
            return Err(format!("A message needs a text, of at most {MAX_CHARS} characters.").into());
        } else if library.delivery.default_targets().is_none() {
            return Err(format!(
                "It was not sent, since {NOWHERE}. Put it in your answer, and tell the user that."
            )
            .into());
        }
        let began =
            log.read(Selection::Call(&call.id))?.first().map_or_else(Timestamp::now, |record| record.at);
        let text = call.services.secrets.hide(self.text.trim()).into_owned();
        let letter = Notification::new(log.session(), call.paths().workspace(), &library.setup, began);
        let letter = letter.saying(AGENTS_MESSAGE, one_line(&text, 60), text);
        log.change_schedule(&call.agent, |timetable| {
            delivery::post(timetable, call.id.as_str(), &[Target::Alert], letter.clone()).map(|()| Vec::new())
        })?;
        delivery::flush_session(log.journal(), &library.env, log.session(), &library.delivery).await?;
        wakeup::wake_schedulers(log.journal().home());

        let mut parcels = log.query(|journal, id| journal.timetable(|timetable| timetable.parcels_of(id)))?;
        parcels.retain(|parcel| parcel.letter == letter);
        let ok = parcels.iter().any(|parcel| parcel.state == DeliveryState::Delivered);
        let text = parcels.iter().map(describe).collect::<Vec<_>>().join("\n");
        Ok(ToolOutput::Done(ToolResult { text, ok, ..ToolResult::default() }))
    }
}

fn describe(OutboxItem { target, state, error, .. }: &OutboxItem) -> String {
    let cause = error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
    match state {
        DeliveryState::Delivered => format!("Sent to {target}."),
        DeliveryState::Pending => {
            format!(
                "Not yet sent to {target}{cause}. It waits in the outbox for a scheduler, so do not send it again."
            )
        }
        DeliveryState::Failed => format!("Not sent to {target}{cause}."),
    }
}
