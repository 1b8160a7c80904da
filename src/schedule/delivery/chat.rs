//! Delivers an item to a chat, as one message or as several.
//!
//! The count of messages that have been sent is stored after each, so a crash repeats at most the one that was under way.

use std::time::Duration;

use tokio::time::sleep;

use super::DeliveryError;
use super::files::LoadedFile;
use crate::chat::{self, Channel, ChatError, Outgoing, Part};
use crate::config::Delivery;
use crate::journal::{self, Journal};
use crate::messages::{ChatAddress, ChatForm, Notification, OutboxItem, SentChatMessage, Timestamp};
use crate::report::escape_markdown;
use crate::schedule::digest;

/// Each service takes about one message a second in a chat.
const INTERVAL: Duration = Duration::from_secs(1);
/// A longer pause that a service asks for is left to the outbox.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSES: usize = 3;

pub(super) async fn send(
    item: &mut OutboxItem,
    files: &[LoadedFile],
    address: &ChatAddress,
    settings: &Delivery,
    journal: &Journal,
) -> Result<(), DeliveryError> {
    let letter = item.letter.clone();
    let kind = address.channel;
    let Some(config) = settings.channels.get(kind) else {
        let broken = settings.channels.broken.iter().find(|(name, _)| name == kind.name());
        return Err(broken
            .map_or(DeliveryError::permanent("the channel is no longer set up"), |(_, problem)| {
                problem.clone().into()
            }));
    };
    if !config.owners.contains(&address.user) && letter.chat_form != Some(ChatForm::Pairing) {
        return Err(DeliveryError::permanent("that person is no longer an owner of the channel"));
    }
    let channel = chat::open(config, &settings.network);
    let chat = channel.chat_for(address).await?;
    // A thread belongs to its chat, and the message may have had to go to another.
    let thread = address.thread.clone().filter(|_| address.chat.as_ref() == Some(&chat));
    let to = ChatAddress { chat: Some(chat.clone()), thread, ..address.clone() };
    let has_session = journal.find_session(&letter.session)?.is_some();
    let alert = (letter.job.is_some() && !has_session).then(|| letter.text.clone());
    let texts = chat::split(kind, &text_of(&letter));
    for part in parts_of(&letter, &texts, files).into_iter().skip(item.parts_sent) {
        let last_sent = journal.read_schedule(|tx| tx.last_sent_to(kind))?;
        sleep(INTERVAL.min(settings.base_delay).saturating_sub(Timestamp::now().since(last_sent))).await;
        let key = format!("{}-{}", item.key, item.parts_sent);
        let id = send_patiently(
            &*channel,
            Outgoing { chat: &chat, thread: to.thread.as_deref(), key: &key, part },
        )
        .await?;
        item.parts_sent += 1;
        let now = Timestamp::now();
        journal.change_schedule(|tx| {
            tx.put_last_sent_to(kind, now)?;
            if let Some(id) = id.filter(|_| !matches!(part, Part::Edit { .. })) {
                let request = if let Part::Text(text, Some(buttons)) = part {
                    Some((buttons.request.clone(), text.to_owned()))
                } else {
                    None
                };
                tx.add_chat_message(&SentChatMessage {
                    id,
                    to: to.clone(),
                    session: letter.session.clone(),
                    at: now,
                    request,
                    alert: alert.clone(),
                })?;
            }
            tx.update_outbox_item(item, Some(now))
        })?;
    }
    Ok(())
}

fn text_of(letter: &Notification) -> String {
    // An alert names its subject itself.
    let is_digest =
        letter.chat_form.is_none() && letter.job.is_some() && !letter.text.contains(&letter.subject);
    let heading =
        if is_digest { format!("**{}**\n\n", escape_markdown(letter.subject.trim())) } else { String::new() };
    format!("{heading}{}{}", letter.text, digest::marks(&letter.marks))
}

/// The buttons of a request come last, under all that there is to read.
fn parts_of<'a>(letter: &'a Notification, texts: &'a [String], files: &'a [LoadedFile]) -> Vec<Part<'a>> {
    let mut parts: Vec<Part> = texts.iter().map(|text| Part::Text(text, None)).collect();
    let last_text = texts.last().map_or("", String::as_str);
    let files = files.iter().map(|file| Part::File {
        name: &file.name,
        media_type: file.media_type,
        bytes: &file.bytes,
    });
    match &letter.chat_form {
        Some(ChatForm::Edit(message)) => vec![Part::Edit { message, text: &letter.text }],
        Some(ChatForm::Request(buttons)) => {
            parts.pop();
            files.chain(parts).chain([Part::Text(last_text, Some(buttons))]).collect()
        }
        _ => parts.into_iter().chain(files).collect(),
    }
}

async fn send_patiently(channel: &dyn Channel, message: Outgoing<'_>) -> chat::Result<Option<String>> {
    for _ in 0..MAX_PAUSES {
        match channel.send(message).await {
            Err(ChatError::RateLimited(pause)) if pause <= MAX_PAUSE => sleep(pause).await,
            sent => return sent,
        }
    }
    channel.send(message).await
}

/// A message waits for a new token, since the user will want it then.
impl From<ChatError> for DeliveryError {
    fn from(error: ChatError) -> Self {
        let wait = if let ChatError::RateLimited(pause) = error { pause } else { Duration::ZERO };
        Self { cause: error.to_string(), is_permanent: matches!(error, ChatError::Refused(_)), wait }
    }
}

impl From<journal::Error> for DeliveryError {
    fn from(error: journal::Error) -> Self {
        error.to_string().into()
    }
}
