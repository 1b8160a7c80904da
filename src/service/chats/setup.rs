//! Pairs people with a channel, and says how the channels stand.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::post;
use crate::control::wakeup;
use crate::messages::text::{clip, head};
use crate::messages::{
    ChannelKind, ChatAddress, ChatForm, Digest, Notification, Pairing, StoredChatEvent, Timestamp,
};
use crate::service::{Error, Result, Service};

const CODE_LIFETIME: Duration = Duration::from_secs(3_600);
const CODE_CHARS: usize = 8;
/// With this many codes open, a further stranger gets no answer, so that strangers cannot fill the outbox.
const MAX_OPEN_CODES: usize = 20;

#[derive(Serialize)]
pub struct ChannelStatus {
    pub kind: String,
    pub owners: Vec<String>,
    pub workspace: Option<PathBuf>,
    /// Whether a daemon serves it now.
    pub running: bool,
    pub problem: Option<String>,
}

impl Service {
    pub fn channel_statuses(&self) -> Result<Vec<ChannelStatus>> {
        let journal = self.journal()?;
        let (channels, _) = self.channels()?;
        let mut statuses = Vec::new();
        for channel in channels.usable {
            statuses.push(ChannelStatus {
                kind: channel.kind.to_string(),
                owners: channel.owners,
                workspace: Some(channel.workspace),
                running: journal.is_owned(&format!("channel/{}", channel.kind).as_str().into()),
                problem: journal.read_schedule(|tx| tx.chat_problem(channel.kind))?,
            });
        }
        let broken = |(kind, problem)| ChannelStatus {
            kind,
            owners: Vec::new(),
            workspace: None,
            running: false,
            problem: Some(problem),
        };
        Ok(statuses.into_iter().chain(channels.broken.into_iter().map(broken)).collect())
    }

    /// Handles the message of somebody who is no owner. They get a code, at most once an hour, and nothing else.
    pub fn offer_pairing(&self, stored: &StoredChatEvent) -> Result<()> {
        let from = &stored.event.from;
        let code = head(Digest::random()?.as_str(), CODE_CHARS).to_uppercase();
        let now = Timestamp::now();
        self.journal()?.change_schedule(|tx| {
            let open = tx.pairings(now)?;
            let has_code = open.iter().any(|pairing| pairing.from.channel == from.channel && pairing.from.user == from.user);
            if !has_code && open.len() < MAX_OPEN_CODES {
                let text = format!("I do not know you. If this hakase is yours, run this on its machine within an hour:\n\n`hakase channel pair {code}`");
                tx.add_pairing(&Pairing { code, from: from.clone(), user_name: stored.event.user_name.clone() }, now, now.after(CODE_LIFETIME))?;
                post(tx, &stored.event.id, from.clone(), ChatForm::Pairing, Notification { text, ..self.notification(None, now) })?;
            }
            tx.update_chat_event(stored, true)
        })?;
        wakeup::wake_schedulers(&self.home);
        Ok(())
    }

    /// Returns who has been given this code.
    pub fn find_pairing(&self, code: &str) -> Result<Pairing> {
        self.require_user("channel")?;
        let wanted: String = code.chars().filter(char::is_ascii_alphanumeric).collect();
        let open = self.journal()?.read_schedule(|tx| tx.pairings(Timestamp::now()))?;
        open.into_iter().find(|pairing| pairing.code.eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
            Error::NotFound(format!(
                "nobody has been given the code \"{}\" in the last hour; write to the bot to get one",
                clip(code, 20)
            ))
        })
    }

    /// Uses the code up, and greets its person, who must be among the owners by now.
    pub fn finish_pairing(&self, pairing: &Pairing, greeting: String) -> Result<()> {
        let to = ChatAddress::of_user(pairing.from.channel, &pairing.from.user);
        self.journal()?.change_schedule(|tx| {
            tx.remove_pairing(&pairing.code)?;
            post(
                tx,
                &pairing.code,
                to,
                ChatForm::Reply,
                Notification { text: greeting, ..self.notification(None, Timestamp::now()) },
            )
        })?;
        wakeup::wake_schedulers(&self.home);
        Ok(())
    }

    /// Forgets a channel's chats and what waits to be sent to them. Their sessions stay.
    pub fn forget_channel(&self, kind: ChannelKind) -> Result<()> {
        self.require_user("channel")?;
        self.journal()?.change_schedule(|tx| tx.forget_channel(kind))?;
        wakeup::wake_schedulers(&self.home);
        Ok(())
    }
}
