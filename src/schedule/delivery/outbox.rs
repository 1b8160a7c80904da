//! Puts letters into the outbox, and makes one attempt at a parcel that waits there.
//!
//! A letter for the user's default targets is posted to [`Target::Alert`]. Which targets those are is looked up only
//! when it is sent, so posting needs no settings, and settings that are broken for a while lose no letter.

use std::collections::HashSet;
use std::time::Duration;

use super::{record, send};
use crate::config::{Delivery, Environment};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{DeliveryState, Digest, Notification, OutboxItem, SessionId, Target, Timestamp};

/// The status of a letter that an agent has sent with `notify_user`.
pub const AGENTS_MESSAGE: &str = "message";
pub const NOWHERE: &str = "there is nowhere to send it: set \"notify_targets\" in config.json";

/// `occasion` tells the letter from the others of its session. Posting it again changes nothing.
pub fn post(timetable: &ScheduleTx, occasion: &str, targets: &[Target], letter: Notification) -> Result<()> {
    for target in targets {
        let identity = format!("{} {} {occasion} {target:?}", letter.session, letter.at.0);
        let parcel = OutboxItem {
            key: Digest::of(identity.as_bytes()).short().to_owned(),
            target: target.clone(),
            letter: letter.clone(),
            state: DeliveryState::Pending,
            attempts: 0,
            error: None,
        };
        timetable.post(&parcel, letter.at)?;
    }
    Ok(())
}

/// Whether the session's agent has itself sent this very text a moment ago, so that its answer only repeats it.
pub fn was_just_sent(
    timetable: &ScheduleTx,
    session: &SessionId,
    text: &str,
    now: Timestamp,
) -> Result<bool> {
    let is_same = |OutboxItem { letter, state, .. }: &OutboxItem| {
        let is_recent = now.since(letter.at) < Duration::from_secs(120);
        letter.status == AGENTS_MESSAGE
            && letter.text == text.trim()
            && is_recent
            && *state != DeliveryState::Failed
    };
    Ok(timetable.parcels_of(session)?.iter().any(is_same))
}

/// Tries to send the parcel if it is due by `horizon`, and returns it as it then stands. It may instead give way to
/// one parcel for each default target.
///
/// This holds a lock like a session's, so that two processes never send it side by side.
pub async fn attempt(
    journal: &Journal,
    env: &Environment,
    key: &str,
    horizon: Timestamp,
    settings_of: impl FnOnce(&Notification) -> std::result::Result<Delivery, String>,
) -> Result<Option<OutboxItem>> {
    let name = SessionId::from(format!("outbox/{key}").as_str());
    let Some(_lock) = journal.try_own(&name)? else {
        journal.until_disowned(&name).await;
        return Ok(None);
    };
    let pending = journal.timetable(|timetable| timetable.pending_parcel(key))?;
    let Some((_, parcel)) = pending.filter(|(due, _)| *due <= horizon) else { return Ok(None) };
    let settings = settings_of(&parcel.letter);
    let sent = match &settings {
        Ok(settings) if parcel.target == Target::Alert && !uses_alert_command(settings) => {
            return journal.change_schedule(|timetable| forward(timetable, parcel, settings)).map(|()| None);
        }
        Ok(settings) => send(&parcel, settings, env, journal.home()).await,
        Err(problem) => Err(problem.clone().into()),
    };
    journal
        .change_schedule(|timetable| {
            record(timetable, parcel, sent, settings.as_ref().ok(), Timestamp::now())
        })
        .map(Some)
}

/// One attempt at each of a session's parcels that is due, for a process that may have no scheduler.
pub async fn flush_session(
    journal: &Journal,
    env: &Environment,
    session: &SessionId,
    settings: &Delivery,
) -> Result<()> {
    let mut tried = HashSet::new();
    loop {
        let parcels = journal.timetable(|timetable| timetable.parcels_of(session))?;
        let mut pending = parcels.into_iter().filter(|parcel| parcel.state == DeliveryState::Pending);
        let Some(parcel) = pending.find(|parcel| tried.insert(parcel.key.clone())) else { return Ok(()) };
        attempt(journal, env, &parcel.key, Timestamp::now(), |_| Ok(settings.clone())).await?;
    }
}

fn uses_alert_command(settings: &Delivery) -> bool {
    settings.notify_targets.is_empty() && settings.alert_command.is_some()
}

/// With no default target, news of a job goes where its digests go, and other news stays in its session.
fn forward(timetable: &ScheduleTx, parcel: OutboxItem, settings: &Delivery) -> Result<()> {
    let mut targets: Vec<Target> = settings.notify_targets.iter().map(|target| target.stored()).collect();
    if let Some((job, _)) = parcel.letter.job.as_ref().filter(|_| targets.is_empty()) {
        targets = timetable.job(job)?.map(|job| job.targets).unwrap_or_default();
    }
    timetable.remove_parcel(&parcel.key)?;
    post(timetable, &parcel.key, &targets, parcel.letter)
}
