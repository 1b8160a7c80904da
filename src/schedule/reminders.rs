//! Delivers the reminders that an agent sets. An ordinary reminder wakes the agent, and a *direct* one goes
//! straight to the user.

use chrono::TimeDelta;

use super::digest::is_silent;
use super::{Calendar, Zone, delivery};
use crate::journal::{Journal, Result, ScheduleTx, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{
    AgentId, ConfigOverrides, Entry, ManagedBy, ManagedSession, MessageKind, Notification, Reminder, Seq,
    SessionId, Target, Timestamp, Timing,
};

const DAY_MS: i64 = 86_400_000;
/// A message to the agent says that it is late after this long.
const LATE_MS: i64 = 5_000;
/// A message to the user says that it is late only after this long.
const LATE_FOR_USER_MS: i64 = 120_000;

/// Returns when a reminder next wakes the session's agent.
pub fn next(tx: &ScheduleTx, session: &SessionId) -> Result<Option<Timestamp>> {
    Ok(waking(tx, session)?.iter().map(|(_, reminder)| reminder.next).min())
}

/// Returns when a reminder of any session next goes straight to the user.
pub fn next_direct(tx: &ScheduleTx) -> Result<Option<Timestamp>> {
    let reminders = tx.all_reminders()?.into_iter().map(|(.., reminder)| reminder);
    Ok(reminders.filter(|reminder| reminder.direct.is_some()).map(|reminder| reminder.next).min())
}

/// Makes a session with reminders a managed one, so that a scheduler wakes it when nobody is running it.
pub fn ensure_managed(
    tx: &ScheduleTx,
    session: &SessionId,
    setup: &ConfigOverrides,
    now: Timestamp,
) -> Result<()> {
    let managed = tx
        .managed_session(session)?
        .unwrap_or_else(|| ManagedSession::new(session, ManagedBy::Reminders, setup));
    tx.put_managed_session(&managed, Some(now))
}

/// Returns one message for each due reminder that wakes the agent, however many times it was missed, and advances
/// those reminders. The caller must store the messages in the same commit.
pub fn take_due(tx: &ScheduleTx, session: &SessionId, now: Timestamp) -> Result<Vec<Entry>> {
    let mut messages = Vec::new();
    for (number, reminder) in waking(tx, session)?.into_iter().filter(|(_, reminder)| reminder.next <= now) {
        let late = match times_missed(&reminder, now) {
            0 if now.0 - reminder.next.0 > LATE_MS => ", so it is late".to_owned(),
            0 => String::new(),
            missed => format!(", so it is late: {} missed", count(missed as usize, "time")),
        };
        let zone = Zone::stored(&reminder.zone);
        let [set, planned, present] = [reminder.set, reminder.next, now].map(|time| zone.format(time));
        let text =
            format!("#{number}, set {set} for {planned}. It is now {present}{late}.\n{}", reminder.text);
        messages.push(Entry::message(MessageKind::Reminder, text));
        advance(tx, session, number, reminder, now)?;
    }
    Ok(messages)
}

/// Puts the direct reminders that are due into the outbox, and notes each in its session. The caller need not own
/// the sessions.
pub fn post_direct(journal: &Journal, now: Timestamp) -> Result<()> {
    if journal.read_schedule(next_direct)?.is_none_or(|next| next > now) {
        return Ok(());
    }
    journal.change_schedule(|tx| {
        for (session, workspace, number, reminder) in tx.all_reminders()? {
            let Some(setup) = reminder.direct.as_ref().filter(|_| reminder.next <= now) else { continue };
            let mut text = reminder.text.clone();
            if now.0 - reminder.next.0 > LATE_FOR_USER_MS {
                text +=
                    &format!("\n(This was due on {}.)", Zone::stored(&reminder.zone).format(reminder.next));
            }
            let subject = format!("Reminder: {}", one_line(&reminder.text, 60));
            let notification = Notification::new(&session, &workspace, setup, now).with_message(
                "reminder",
                subject,
                text.clone(),
            );
            delivery::post(tx, &format!("reminder {number}"), &[Target::Alert], notification)?;
            tx.append(&session, vec![Entry::Reminded(text)])?;
            advance(tx, &session, number, reminder, now)?;
        }
        Ok(())
    })
}

/// Returns the answers after this entry that did not end their turn, because a reminder arrived first. They were
/// meant for the user, like the final answer.
pub fn overtaken_answers(journal: &Journal, session: &SessionId, since: Seq) -> Result<Vec<String>> {
    let mut reminders = journal.read(session, Selection::Kinds(&["message"], since))?;
    reminders.retain(|record| matches!(record.entry, Entry::Message { kind: MessageKind::Reminder, .. }));
    if reminders.is_empty() {
        return Ok(Vec::new());
    }
    let mut answers = Vec::new();
    let mut last_answer = None;
    journal.scan(session, Selection::Agent(&AgentId::orchestrator(), since), |record| {
        match record.entry {
            Entry::Replied { heard, reply } => {
                let is_overtaken = |(earlier, _): &(Seq, String)| {
                    reminders.iter().any(|reminder| reminder.seq > *earlier && reminder.seq <= heard)
                };
                if let Some((_, text)) = last_answer.take().filter(is_overtaken) {
                    answers.push(text);
                }
                last_answer =
                    (reply.calls.is_empty() && !is_silent(&reply.text)).then_some((heard, reply.text));
            }
            Entry::SentBack(_) | Entry::Ended(_) => last_answer = None,
            _ => {}
        }
    })?;
    Ok(answers)
}

/// Cancels a session's repeating direct reminders, and returns their number. Nothing else would end one whose session
/// is never run again.
pub fn cancel_repeating_direct(tx: &ScheduleTx, session: &SessionId) -> Result<usize> {
    let mut reminders = tx.reminders(session)?;
    reminders.retain(|(_, reminder)| {
        reminder.direct.is_some() && (reminder.every_ms.is_some() || reminder.cron.is_some())
    });
    for (number, _) in &reminders {
        tx.remove_reminder(session, *number)?;
    }
    Ok(reminders.len())
}

/// Returns the session's reminders that wake its agent, each with its number.
fn waking(tx: &ScheduleTx, session: &SessionId) -> Result<Vec<(i64, Reminder)>> {
    let mut reminders = tx.reminders(session)?;
    reminders.retain(|(_, reminder)| reminder.direct.is_none());
    Ok(reminders)
}

/// Returns the first time after `now` of a reminder that repeats by a cron expression.
pub fn next_by_calendar(reminder: &Reminder, now: Timestamp) -> Option<Timestamp> {
    Calendar::new(&Timing::Cron(reminder.cron.clone()?), Zone::stored(&reminder.zone)).next(now)
}

fn times_missed(reminder: &Reminder, now: Timestamp) -> i64 {
    reminder.every_ms.map_or(0, |every| (now.0 - reminder.next.0) / every.max(1))
}

/// Moves a delivered reminder on to its next time, or removes it if it does not repeat.
fn advance(
    tx: &ScheduleTx,
    session: &SessionId,
    number: i64,
    mut reminder: Reminder,
    now: Timestamp,
) -> Result<()> {
    if let Some(next) = next_by_calendar(&reminder, now) {
        return tx
            .put_reminder(session, Some(number), &Reminder { next, last: Some(now), ..reminder })
            .map(drop);
    }
    let Some(every) = reminder.every_ms else { return tx.remove_reminder(session, number).map(drop) };
    let step = (times_missed(&reminder, now) + 1) * every;
    // Whole days keep the time of day, also across a change of the clocks.
    let zone = Zone::stored(&reminder.zone);
    let wall_time = zone.at(reminder.next).naive_local();
    let after = |ms: i64| zone.instant(wall_time.checked_add_signed(TimeDelta::milliseconds(ms))?);
    let candidates = [step - every, step, step + every].into_iter().filter(|_| every % DAY_MS == 0);
    let by_wall_clock = candidates.filter_map(after).find(|time| *time > now);
    reminder.next = by_wall_clock.unwrap_or(Timestamp(reminder.next.0 + step));
    reminder.last = Some(now);
    tx.put_reminder(session, Some(number), &reminder).map(drop)
}
