//! Puts notifications into the outbox, and makes one attempt at an item that waits there.
//!
//! A notification for the user's default targets is posted to [`Target::Alert`]. Which targets those are is looked
//! up only when it is sent. So posting needs no settings, and settings that are broken for a while lose no
//! notification.

use std::collections::HashSet;
use std::time::Duration;

use super::{record_attempt, send};
use crate::config::{Delivery, Environment, NotifyTarget};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{
    ChatAddress, ChatForm, DeliveryState, Digest, Notification, OutboxItem, SessionId, Target, Timestamp,
};
use crate::sandbox::Lease;

/// The status of a notification that an agent has sent with `notify_user`.
pub const AGENTS_MESSAGE: &str = "message";
pub const NO_TARGETS: &str =
    "there is nowhere to send it: run `hakase channel add`, or set \"notify_targets\" in config.json";

/// Adds one item for each target to the outbox. `occasion` tells this notification from the others of its session,
/// so posting it again changes nothing.
pub fn post(tx: &ScheduleTx, occasion: &str, targets: &[Target], notification: Notification) -> Result<()> {
    for target in targets {
        let identity = format!("{} {} {occasion} {target:?}", notification.session, notification.at.0);
        let item = OutboxItem {
            key: Digest::of(identity.as_bytes()).short().to_owned(),
            target: target.clone(),
            letter: notification.clone(),
            state: DeliveryState::Pending,
            attempts: 0,
            error: None,
            parts_sent: 0,
        };
        tx.post(&item, notification.at)?;
    }
    Ok(())
}

/// Returns whether the session's agent has itself sent this very text a moment ago, so that its answer only repeats
/// it.
pub fn was_just_sent(tx: &ScheduleTx, session: &SessionId, text: &str, now: Timestamp) -> Result<bool> {
    let is_same = |OutboxItem { letter: notification, state, .. }: &OutboxItem| {
        let is_recent = now.since(notification.at) < Duration::from_secs(120);
        notification.status == AGENTS_MESSAGE
            && notification.text == text.trim()
            && is_recent
            && *state != DeliveryState::Failed
    };
    Ok(tx.outbox_items_of(session)?.iter().any(is_same))
}

/// Tries to send the item with this key if it is due by `horizon`, and returns it in its new state.
///
/// Returns `None` if no attempt was made: the item is not due, another process was sending it, or it has been
/// replaced by one item for each default target. A lock like a session's keeps two processes from sending it at
/// once.
pub async fn attempt(
    journal: &Journal,
    env: &Environment,
    key: &str,
    horizon: Timestamp,
    settings_of: impl FnOnce(&Notification) -> std::result::Result<Delivery, String>,
) -> Result<Option<OutboxItem>> {
    let name = SessionId::from(format!("outbox/{key}").as_str());
    let Some(_lock) = journal.try_own(&name)? else {
        journal.until_released(&name).await;
        return Ok(None);
    };
    let pending = journal.read_schedule(|tx| tx.pending_outbox_item(key))?;
    let Some((_, mut item)) = pending.filter(|(due, _)| *due <= horizon) else { return Ok(None) };
    if env.get(Lease::VARIABLE).is_some() {
        item.letter.text = item.letter.session.with_fleet_commands(&item.letter.text);
    }
    let settings = settings_of(&item.letter);
    let sent = match &settings {
        Ok(settings) if item.target == Target::Alert && !is_for_alert_command(journal, &item, settings)? => {
            journal.change_schedule(|tx| forward(tx, item, settings))?;
            return Ok(None);
        }
        Ok(settings) => send(&mut item, settings, env, journal).await,
        Err(problem) => Err(problem.clone().into()),
    };
    journal
        .change_schedule(|tx| record_attempt(tx, item, sent, settings.as_ref().ok(), Timestamp::now()))
        .map(Some)
}

/// Makes one attempt at each of a session's items that is due. This is for a process that may have no scheduler.
pub async fn flush_session(
    journal: &Journal,
    env: &Environment,
    session: &SessionId,
    settings: &Delivery,
) -> Result<()> {
    let mut tried = HashSet::new();
    loop {
        let items = journal.read_schedule(|tx| tx.outbox_items_of(session))?;
        let mut pending = items.into_iter().filter(|item| item.state == DeliveryState::Pending);
        let Some(item) = pending.find(|item| tried.insert(item.key.clone())) else { return Ok(()) };
        attempt(journal, env, &item.key, Timestamp::now(), |_| Ok(settings.clone())).await?;
    }
}

fn is_for_alert_command(journal: &Journal, item: &OutboxItem, settings: &Delivery) -> Result<bool> {
    Ok(settings.has_only_alert_command()
        && journal.read_schedule(|tx| tx.chat_of_session(&item.letter.session))?.is_none())
}

/// Returns the chats that hear of a session: its own, and the direct chat of each owner of the other default channels.
pub fn chats_for(tx: &ScheduleTx, session: &SessionId, settings: &Delivery) -> Result<Vec<ChatAddress>> {
    let own = tx.chat_of_session(session)?;
    let mut chats = Vec::from_iter(own.clone());
    for target in settings.targets() {
        if let NotifyTarget::Channel(kind) = target
            && own.as_ref().is_none_or(|own| own.channel != kind)
            && let Some(channel) = settings.channels.get(kind)
        {
            chats.extend(channel.owners.iter().map(|owner| ChatAddress::of_user(kind, owner)));
        }
    }
    Ok(chats)
}

/// Replaces an item for [`Target::Alert`] by one item for each default target. If there are none, a notification
/// about a job goes where its digests go, and any other is dropped, so its news stays only in its session.
fn forward(tx: &ScheduleTx, item: OutboxItem, settings: &Delivery) -> Result<()> {
    let others = settings.targets().into_iter().filter(|target| !matches!(target, NotifyTarget::Channel(_)));
    let mut targets: Vec<Target> = others.map(|target| target.to_outbox_target()).collect();
    let mut chats = chats_for(tx, &item.letter.session, settings)?;
    chats.retain(|chat| item.letter.chat_form != Some(ChatForm::Outage(chat.channel)));
    if let Some((job, _)) = item.letter.job.as_ref().filter(|_| targets.is_empty() && chats.is_empty()) {
        targets = tx.job(job)?.map(|job| job.targets).unwrap_or_default();
    }
    targets.extend(chats.into_iter().filter(|_| !item.letter.is_about_request).map(Target::Chat));
    tx.remove_outbox_item(&item.key)?;
    post(tx, &item.key, &targets, item.letter)
}
