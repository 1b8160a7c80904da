//! Chat channels: setting them up, storing what comes from them, and posting to them.

mod conversations;
mod requests;
mod setup;

use std::time::Duration;

pub use self::requests::RequestText;
pub use self::setup::ChannelStatus;
use super::{Result, Service};
use crate::config::{Channels, Delivery, Network};
use crate::control::wakeup;
use crate::journal::{self, ScheduleTx};
use crate::messages::{
    ChannelKind, ChatAddress, ChatContent, ChatEvent, ChatForm, Notification, SessionId, StoredChatEvent,
    Target, Timestamp,
};
use crate::schedule::delivery;

/// The id of an event is kept for this long, which is longer than any service repeats one.
const EVENT_MEMORY: Duration = Duration::from_secs(30 * 86_400);

/// While this is kept, no other process serves its channel.
pub struct ChannelLock {
    _ownership: journal::Ownership,
}

impl Service {
    /// Returns the channels, and how to reach the network. They are the home's, whichever folder a session works in.
    pub fn channels(&self) -> Result<(Channels, Network)> {
        let Delivery { channels, network, .. } = self.delivery_config(self.home.path())?;
        Ok((channels, network))
    }

    /// Waits until this process is the only one that serves the channel.
    pub async fn lock_channel(&self, kind: ChannelKind) -> Result<ChannelLock> {
        let journal = self.journal()?;
        let name = SessionId::from(format!("channel/{kind}").as_str());
        loop {
            match journal.try_own(&name)? {
                Some(_ownership) => return Ok(ChannelLock { _ownership }),
                None => journal.until_released(&name).await,
            }
        }
    }

    pub fn chat_cursor(&self, kind: ChannelKind) -> Result<Option<String>> {
        Ok(self.journal()?.read_schedule(|tx| tx.chat_cursor(kind))?)
    }

    /// Stores the events that are new, with the cursor after them, and notes that the channel works. Nothing that a
    /// stranger has written is stored.
    pub fn store_chat_events(
        &self,
        kind: ChannelKind,
        mut events: Vec<ChatEvent>,
        cursor: Option<String>,
    ) -> Result<()> {
        let journal = self.journal()?;
        let (had_problem, stored_cursor) = journal.read_schedule(|tx| {
            events.retain(|event| !tx.has_chat_event(kind, &event.id).unwrap_or(false));
            Ok((tx.chat_problem(kind)?.is_some(), tx.chat_cursor(kind)?))
        })?;
        if events.is_empty() && !had_problem && cursor == stored_cursor {
            return Ok(());
        }
        let (channels, _) = self.channels()?;
        let channel = channels.get(kind);
        let secrets = self.secrets(channel.map_or(self.home.path(), |channel| &channel.workspace));
        let at = Timestamp::now();
        journal.change_schedule(|tx| {
            for mut event in events {
                let is_owners = channel.is_some_and(|channel| channel.owners.contains(&event.from.user));
                match &mut event.content {
                    ChatContent::Message { text, .. } if is_owners => secrets.hide_in(text),
                    content @ ChatContent::Message { .. } => {
                        *content = ChatContent::Unreadable(String::new())
                    }
                    _ => {}
                }
                tx.add_chat_event(&StoredChatEvent { event, at, route: None, attempts: 0 })?;
            }
            if had_problem {
                tx.put_chat_problem(kind, None)?;
                tx.retry_lane(kind, at)?;
            }
            tx.forget_chat_events_before(at.before(EVENT_MEMORY))?;
            tx.put_chat_cursor(kind, cursor.as_deref())
        })?;
        if had_problem {
            self.note(&format!("the channel {kind} works again"));
            wakeup::wake_schedulers(&self.home);
        }
        Ok(())
    }

    /// Records why a channel does not work. If that `needs_user`, they are told once, wherever else they can be reached.
    pub fn report_channel_problem(&self, kind: ChannelKind, problem: &str, needs_user: bool) -> Result<()> {
        let problem = self.secrets(self.home.path()).hide(problem).into_owned();
        let subject = format!("the channel {kind} does not work");
        let is_new = self.journal()?.change_schedule(|tx| {
            let is_new = tx.chat_problem(kind)?.as_ref() != Some(&problem);
            tx.put_chat_problem(kind, Some(&problem))?;
            if needs_user && tx.claim_chat_alert(kind)? {
                let text = format!(
                    "hakase: {subject}: {problem}. `hakase channel add {kind}` gives it a new token."
                );
                let alert =
                    self.notification(None, Timestamp::now()).with_message("failed", subject.clone(), text);
                delivery::post(
                    tx,
                    kind.name(),
                    &[Target::Alert],
                    Notification { chat_form: Some(ChatForm::Outage(kind)), ..alert },
                )?;
            }
            Ok(is_new)
        })?;
        if is_new {
            self.warn(&format!("{subject}: {problem}"));
            wakeup::wake_schedulers(&self.home);
        }
        Ok(())
    }

    /// Returns the oldest event that has not been handled, and counts this attempt at it.
    pub fn next_chat_event(&self, kind: ChannelKind) -> Result<Option<StoredChatEvent>> {
        let journal = self.journal()?;
        let Some(mut stored) = journal.read_schedule(|tx| tx.next_chat_event(kind))? else { return Ok(None) };
        stored.attempts += 1;
        journal.change_schedule(|tx| tx.update_chat_event(&stored, false))?;
        Ok(Some(stored))
    }

    /// Returns whether this is the first time in a month that the sender has written in this chat.
    pub fn is_first_in_chat(&self, from: &ChatAddress) -> Result<bool> {
        let name = format!("{} {}", from.user, from.chat.as_deref().unwrap_or_default());
        Ok(self
            .journal()?
            .change_schedule(|tx| tx.claim_chat_notice(from.channel, &name, Timestamp::now()))?)
    }

    /// Marks an event as handled and, in the same commit, posts a reply to where it came from or else to `reply_to`.
    pub fn finish_chat_event(
        &self,
        stored: &StoredChatEvent,
        reply: Option<String>,
        reply_to: Option<ChatAddress>,
    ) -> Result<()> {
        let session = stored.route.as_ref().map(|route| &route.session);
        let address = reply_to.unwrap_or_else(|| stored.event.from.clone());
        self.journal()?.change_schedule(|tx| {
            if let Some(text) = reply {
                let text = self.secrets(self.home.path()).hide(&text).into_owned();
                post(
                    tx,
                    &stored.event.id,
                    address,
                    ChatForm::Reply,
                    Notification { text, ..self.notification(session, stored.at) },
                )?;
            }
            tx.update_chat_event(stored, true)
        })?;
        wakeup::wake_schedulers(&self.home);
        Ok(())
    }

    /// Returns an empty notification that is sent with the home's settings. One about no session gets a name that none
    /// has.
    fn notification(&self, session: Option<&SessionId>, at: Timestamp) -> Notification {
        let session = session.cloned().unwrap_or_else(|| "(chat)".into());
        Notification::new(&session, self.home.path(), &self.overrides(), at).with_message(
            "message",
            "a message in a chat".to_owned(),
            String::new(),
        )
    }
}

fn post(
    tx: &ScheduleTx,
    occasion: &str,
    to: ChatAddress,
    form: ChatForm,
    notification: Notification,
) -> journal::Result<()> {
    delivery::post(tx, occasion, &[Target::Chat(to)], Notification { chat_form: Some(form), ..notification })
}
