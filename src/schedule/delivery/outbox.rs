//! Puts notifications into the outbox, and makes one attempt at an item that waits there.
//!
//! A notification for the user's default targets is posted to [`Target::Alert`]. Which targets those are is looked
//! up only when it is sent. So posting needs no settings, and settings that are broken for a while lose no
//! notification.

use std::collections::HashSet;
use std::time::Duration;

use super::{record_attempt, send};
use crate::config::{Delivery, Environment};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{DeliveryState, Digest, Notification, OutboxItem, SessionId, Target, Timestamp};

/// The status of a notification that an agent has sent with `notify_user`.
pub const AGENTS_MESSAGE: &str = "message";
pub const NO_TARGETS: &str = "there is nowhere to send it: set \"notify_targets\" in config.json";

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
    let Some((_, item)) = pending.filter(|(due, _)| *due <= horizon) else { return Ok(None) };
    let settings = settings_of(&item.letter);
    let sent = match &settings {
        Ok(settings) if item.target == Target::Alert && !uses_alert_command(settings) => {
            journal.change_schedule(|tx| forward(tx, item, settings))?;
            return Ok(None);
        }
        Ok(settings) => send(&item, settings, env, journal).await,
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

fn uses_alert_command(settings: &Delivery) -> bool {
    settings.notify_targets.is_empty() && settings.alert_command.is_some()
}

/// Replaces an item for [`Target::Alert`] by one item for each default target. If there are none, a notification
/// about a job goes where its digests go, and any other is dropped, so its news stays only in its session.
fn forward(tx: &ScheduleTx, item: OutboxItem, settings: &Delivery) -> Result<()> {
    let mut targets: Vec<Target> =
        settings.notify_targets.iter().map(|target| target.to_outbox_target()).collect();
    if let Some((job, _)) = item.letter.job.as_ref().filter(|_| targets.is_empty()) {
        targets = tx.job(job)?.map(|job| job.targets).unwrap_or_default();
    }
    tx.remove_outbox_item(&item.key)?;
    post(tx, &item.key, &targets, item.letter)
}
