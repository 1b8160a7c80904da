//! The reminders that an agent sets: those that wake it, and those that go straight to the user.

use chrono::TimeDelta;

use super::digest::is_silent;
use super::{Zone, delivery};
use crate::journal::{Journal, Result, ScheduleTx, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{
    AgentId, ConfigOverrides, Entry, ManagedBy, ManagedSession, MessageKind, Notification, Reminder, Seq,
    SessionId, Target, Timestamp,
};

const DAY_MS: i64 = 86_400_000;
const LATE_MS: i64 = 5_000;
/// A message to the user says that it is late only after this long.
const LATE_FOR_USER_MS: i64 = 120_000;

/// When a reminder next wakes the session's agent.
pub fn next(timetable: &ScheduleTx, session: &SessionId) -> Result<Option<Timestamp>> {
    Ok(waking(timetable, session)?.iter().map(|(_, reminder)| reminder.next).min())
}

/// When a reminder of any session next goes straight to the user.
pub fn next_direct(timetable: &ScheduleTx) -> Result<Option<Timestamp>> {
    let reminders = timetable.all_reminders()?.into_iter().map(|(.., reminder)| reminder);
    Ok(reminders.filter(|reminder| reminder.direct.is_some()).map(|reminder| reminder.next).min())
}

/// Sees to it that a session with reminders is woken when nobody runs it.
pub fn entrust(
    timetable: &ScheduleTx,
    session: &SessionId,
    setup: &ConfigOverrides,
    now: Timestamp,
) -> Result<()> {
    let ward =
        timetable.ward(session)?.unwrap_or_else(|| ManagedSession::new(session, ManagedBy::Reminders, setup));
    timetable.put_ward(&ward, Some(now))
}

/// One message for each that wakes the agent and is due, however often that was. They must be stored in the same
/// commit.
pub fn take_due(timetable: &ScheduleTx, session: &SessionId, now: Timestamp) -> Result<Vec<Entry>> {
    let mut messages = Vec::new();
    for (number, reminder) in
        waking(timetable, session)?.into_iter().filter(|(_, reminder)| reminder.next <= now)
    {
        let late = match times_missed(&reminder, now) {
            0 if now.0 - reminder.next.0 > LATE_MS => ", so it is late".to_owned(),
            0 => String::new(),
            missed => format!(", so it is late: {} missed", count(missed as usize, "time")),
        };
        let zone = Zone::stored(&reminder.zone);
        let [set, planned, present] = [reminder.set, reminder.next, now].map(|time| zone.words(time));
        let text =
            format!("#{number}, set {set} for {planned}. It is now {present}{late}.\n{}", reminder.text);
        messages.push(Entry::message(MessageKind::Reminder, text));
        advance(timetable, session, number, reminder, now)?;
    }
    Ok(messages)
}

/// Puts the direct reminders that are due into the outbox, and notes each in its session. That needs no owner.
pub fn post_direct(journal: &Journal, now: Timestamp) -> Result<()> {
    if journal.timetable(next_direct)?.is_none_or(|next| next > now) {
        return Ok(());
    }
    journal.change_schedule(|timetable| {
        for (session, workspace, number, reminder) in timetable.all_reminders()? {
            let Some(setup) = reminder.direct.as_ref().filter(|_| reminder.next <= now) else { continue };
            let mut text = reminder.text.clone();
            if now.0 - reminder.next.0 > LATE_FOR_USER_MS {
                text +=
                    &format!("\n(This was due on {}.)", Zone::stored(&reminder.zone).words(reminder.next));
            }
            let subject = format!("Reminder: {}", one_line(&reminder.text, 60));
            let letter =
                Notification::new(&session, &workspace, setup, now).saying("reminder", subject, text.clone());
            delivery::post(timetable, &format!("reminder {number}"), &[Target::Alert], letter)?;
            timetable.append(&session, vec![Entry::Reminded(text)])?;
            advance(timetable, &session, number, reminder, now)?;
        }
        Ok(())
    })
}

/// The answers since an entry that a reminder has overtaken. They were meant for the user, like the one that stands.
pub fn overtaken_answers(journal: &Journal, session: &SessionId, since: Seq) -> Result<Vec<String>> {
    let mut reminders = journal.read(session, Selection::Kinds(&["message"], since))?;
    reminders.retain(|record| matches!(record.entry, Entry::Message { kind: MessageKind::Reminder, .. }));
    if reminders.is_empty() {
        return Ok(Vec::new());
    }
    let (mut answers, mut last_answer) = (Vec::new(), None);
    journal.scan(session, Selection::Agent(&AgentId::orchestrator(), since), |record| {
        match record.entry {
            Entry::Replied { heard, reply } => {
                let is_overtaken = |(earlier, _): &(Seq, String)| {
                    reminders.iter().any(|reminder| reminder.seq > *earlier && reminder.seq <= heard)
                };
                answers.extend(last_answer.take().filter(is_overtaken).map(|(_, text)| text));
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
pub fn cancel_repeating_direct(timetable: &ScheduleTx, session: &SessionId) -> Result<usize> {
    let mut reminders = timetable.reminders(session)?;
    reminders.retain(|(_, reminder)| reminder.direct.is_some() && reminder.every_ms.is_some());
    reminders.iter().try_for_each(|(number, _)| timetable.remove_reminder(session, *number).map(drop))?;
    Ok(reminders.len())
}

fn waking(timetable: &ScheduleTx, session: &SessionId) -> Result<Vec<(i64, Reminder)>> {
    let mut reminders = timetable.reminders(session)?;
    reminders.retain(|(_, reminder)| reminder.direct.is_none());
    Ok(reminders)
}

fn times_missed(reminder: &Reminder, now: Timestamp) -> i64 {
    reminder.every_ms.map_or(0, |every| (now.0 - reminder.next.0) / every.max(1))
}

/// Moves a reminder that has come on to its next time, or removes it.
fn advance(
    timetable: &ScheduleTx,
    session: &SessionId,
    number: i64,
    mut reminder: Reminder,
    now: Timestamp,
) -> Result<()> {
    let Some(every) = reminder.every_ms else { return timetable.remove_reminder(session, number).map(drop) };
    let step = (times_missed(&reminder, now) + 1) * every;
    // Whole days keep the time of day, also across a change of the clocks.
    let zone = Zone::stored(&reminder.zone);
    let wall_time = zone.at(reminder.next).naive_local();
    let after = |ms: i64| zone.instant(wall_time.checked_add_signed(TimeDelta::milliseconds(ms))?);
    let candidates = [step - every, step, step + every].into_iter().filter(|_| every % DAY_MS == 0);
    let by_wall_clock = candidates.filter_map(after).find(|time| *time > now);
    reminder.next = by_wall_clock.unwrap_or(Timestamp(reminder.next.0 + step));
    reminder.last = Some(now);
    timetable.put_reminder(session, Some(number), &reminder).map(drop)
}
