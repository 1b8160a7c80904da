//! Keeps a channel in step with the inbox: posts each open request to it, and marks each that has been answered.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::post;
use crate::control::wakeup;
use crate::journal;
use crate::messages::{
    ChannelKind, ChatButtons, ChatForm, DeliveredFile, Digest, InboxItem, Notification, Timestamp,
};
use crate::schedule::delivery;
use crate::service::{Result, Service};

/// Somebody who sits at a session's terminal gets this long to answer there, before their phone rings.
const TIME_AT_TERMINAL: Duration = Duration::from_secs(20);

/// A request as a chat shows it.
pub struct RequestText {
    pub markdown: String,
    pub buttons: ChatButtons,
    /// The whole request, to go along as a file, if it is too long to read in messages.
    pub whole: Option<String>,
}

impl Service {
    /// Returns when this must be called again, if a request has been held back.
    pub async fn mirror_inbox(
        &self,
        kind: ChannelKind,
        describe: fn(&InboxItem) -> RequestText,
    ) -> Result<Option<Timestamp>> {
        let journal = self.journal()?;
        let (posted, with_buttons) =
            journal.read_schedule(|tx| Ok((tx.posted_requests(kind)?, tx.messages_with_buttons(kind)?)))?;
        let posted: HashSet<String> = posted.into_iter().collect();
        // This is read second, so that a request which has a message is missing here only if it is over.
        let inbox = self.inbox().await?;
        let open: HashSet<&String> = inbox.iter().map(|item| &item.id).collect();
        let now = Timestamp::now();
        let mut has_posted = false;
        for request in posted.iter().filter(|request| !open.contains(request)) {
            journal.change_schedule(|tx| tx.remove_posted_request(kind, request))?;
        }
        for message in with_buttons {
            let Some((request, text)) =
                message.request.as_ref().filter(|(request, _)| !open.contains(request))
            else {
                continue;
            };
            let outcome = match journal.inbox_item(request) {
                Err(journal::Error::AlreadyDecided { approved: true }) => "Approved",
                Err(journal::Error::AlreadyDecided { approved: false }) => "Denied",
                _ => "Answered, or no longer needed",
            };
            let edit = Notification {
                text: format!("{text}\n\n**{outcome}**"),
                ..self.notification(Some(&message.session), now)
            };
            journal.change_schedule(|tx| {
                tx.close_chat_message(&message)?;
                post(tx, &message.id, message.to.clone(), ChatForm::Edit(message.id.clone()), edit)
            })?;
            has_posted = true;
        }

        let mut next_time: Option<Timestamp> = None;
        let mut settings_by_workspace = HashMap::new();
        for item in inbox.iter().filter(|item| !posted.contains(&item.id)) {
            let managed = journal.read_schedule(|tx| tx.managed_session(&item.session))?;
            let is_attended =
                journal.is_owned(&item.session) && managed.is_none_or(|managed| !managed.is_unattended);
            let due = item.at.after(TIME_AT_TERMINAL);
            if is_attended && due > now {
                next_time = Some(next_time.map_or(due, |time| time.min(due)));
                continue;
            }
            let settings = settings_by_workspace.entry(&item.workspace).or_insert_with(|| {
                self.delivery_config(&item.workspace).or_else(|_| self.delivery_config(self.home.path()))
            });
            let Ok(settings) = settings else { continue };
            let mut chats = journal.read_schedule(|tx| delivery::chats_for(tx, &item.session, settings))?;
            chats.retain(|chat| chat.channel == kind);
            if !chats.is_empty() {
                let RequestText { markdown, buttons, whole } = describe(item);
                let whole = Vec::from_iter(whole.map(String::into_bytes));
                journal.store_blobs(&item.session, &whole)?;
                let files = whole
                    .iter()
                    .map(|bytes| DeliveredFile { path: "request.txt".to_owned(), digest: Digest::of(bytes) })
                    .collect();
                let request =
                    Notification { text: markdown, files, ..self.notification(Some(&item.session), now) };
                journal.change_schedule(|tx| {
                    tx.add_posted_request(kind, &item.id)?;
                    chats.into_iter().try_for_each(|chat| {
                        post(tx, &item.id, chat, ChatForm::Request(buttons.clone()), request.clone())
                    })
                })?;
                has_posted = true;
            }
        }
        if has_posted {
            wakeup::wake_schedulers(&self.home);
        }
        Ok(next_time)
    }
}
