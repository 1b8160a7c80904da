//! The `notify_user` tool. It can send only to the targets that the user has configured.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::control::wakeup;
use crate::journal::Selection;
use crate::messages::text::one_line;
use crate::messages::{DeliveryState, Notification, OutboxItem, Target, Timestamp, ToolResult, Toolset};
use crate::report;
use crate::schedule::delivery::{self, AGENTS_MESSAGE, NO_TARGETS};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_CHARS: usize = 20_000;

/// Send the user a message now. Your final answer reaches them without this.
#[derive(Deserialize, JsonSchema)]
pub struct NotifyUser {
    text: String,
    #[serde(default)]
    files: Vec<String>,
}

impl Tool for NotifyUser {
    const NAME: &str = "notify_user";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule, Toolset::Notify];

    fn summary(&self) -> String {
        self.text.clone()
    }

    /// Sends the message. This stores no intent, since a repeat of the call finds the same notification in the
    /// outbox.
    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let log = &context.services.log;
        let library = &context.services.library;
        if self.text.trim().is_empty() || self.text.chars().count() > MAX_CHARS {
            return Err(format!("A message needs a text, of at most {MAX_CHARS} characters.").into());
        } else if library.delivery.default_targets().is_none() {
            return Err(format!(
                "It was not sent, since {NO_TARGETS}. Put it in your answer, and tell the user that."
            )
            .into());
        }
        let began =
            log.read(Selection::Call(&context.id))?.first().map_or_else(Timestamp::now, |record| record.at);
        let text = context.services.secrets.hide(self.text.trim()).into_owned();
        let notification =
            Notification::new(log.session(), context.paths().workspace(), &library.overrides, began);
        let (files, problems) = context
            .with_file_timeout(move |context| {
                let services = &context.services;
                Ok(report::store_files(
                    services.log.journal(),
                    services.log.session(),
                    context.paths(),
                    &services.secrets,
                    &self.files,
                ))
            })
            .await?;
        if !problems.is_empty() {
            return Err(format!("Nothing was sent: {}.", problems.join("; ")).into());
        }
        let notification =
            Notification { files, ..notification.with_message(AGENTS_MESSAGE, one_line(&text, 60), text) };
        log.change_schedule(&context.agent, |transaction| {
            delivery::post(transaction, context.id.as_str(), &[Target::Alert], notification.clone())
                .map(|()| Vec::new())
        })?;
        delivery::flush_session(log.journal(), &library.env, log.session(), &library.delivery).await?;
        wakeup::wake_schedulers(log.journal().home());

        let mut items =
            log.query(|journal, id| journal.read_schedule(|transaction| transaction.outbox_items_of(id)))?;
        items.retain(|item| item.letter.at == notification.at && item.letter.text == notification.text);
        let ok = items.iter().any(|item| item.state == DeliveryState::Delivered);
        let text = items.iter().map(describe).collect::<Vec<_>>().join("\n");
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
