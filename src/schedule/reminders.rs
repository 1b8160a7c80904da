//! The reminders that an agent sets for itself.

use super::Zone;
use crate::journal::{Result, Timetable};
use crate::messages::text::count;
use crate::messages::{Charge, Entry, MessageKind, SessionId, Setup, Timestamp, Ward};

const LATE_MS: i64 = 5_000;

pub fn next(timetable: &Timetable, session: &SessionId) -> Result<Option<Timestamp>> {
    Ok(timetable.reminders(session)?.iter().map(|(_, reminder)| reminder.next).min())
}

/// Sees to it that a session with reminders is woken when nobody runs it.
pub fn entrust(timetable: &Timetable, session: &SessionId, setup: &Setup, now: Timestamp) -> Result<()> {
    let ward = timetable.ward(session)?.unwrap_or_else(|| Ward::new(session, Charge::Reminders, setup));
    timetable.put_ward(&ward, Some(now))
}

/// One message for each that is due, however often that was. They must be stored in the same commit.
pub fn take_due(timetable: &Timetable, session: &SessionId, now: Timestamp) -> Result<Vec<Entry>> {
    let mut messages = Vec::new();
    for (number, mut reminder) in
        timetable.reminders(session)?.into_iter().filter(|(_, reminder)| reminder.next <= now)
    {
        let (zone, delay) = (Zone::stored(&reminder.zone), now.0 - reminder.next.0);
        let missed = reminder.every_ms.map_or(0, |every| delay / every.max(1));
        let late = match missed {
            0 if delay > LATE_MS => ", so it is late".to_owned(),
            0 => String::new(),
            missed => format!(", so it is late: {} missed", count(missed as usize, "time")),
        };
        let times = [reminder.set, reminder.next, now].map(|time| zone.words(time));
        let text = format!(
            "#{number}, set {} for {}. It is now {}{late}.\n{}",
            times[0], times[1], times[2], reminder.text
        );
        messages.push(Entry::message(MessageKind::Reminder, text));
        match reminder.every_ms {
            Some(every) => {
                reminder.next.0 += (missed + 1) * every;
                timetable.put_reminder(session, Some(number), &reminder)?;
            }
            None => drop(timetable.remove_reminder(session, number)?),
        }
    }
    Ok(messages)
}
