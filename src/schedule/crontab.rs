//! Parses five-field cron expressions, and gives them the meaning that they have in a crontab.
//!
//! The `cron` crate numbers weekdays differently, wants both day fields to match, and goes wrong around a change of
//! the clocks. So it is given plain lists of values, and only ever sees local times with no zone.

use std::collections::BTreeSet;

use chrono::{NaiveDateTime, TimeDelta};
use cron::Schedule;

use super::Zone;
use crate::messages::Timestamp;
use crate::messages::text::clip;

pub const MONTHS: &str =
    "january february march april may june july august september october november december";
pub const WEEKDAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";
/// Each field's name, its range, and the names of its values from the first on.
const FIELDS: [(&str, u32, u32, &str); 5] = [
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    ("month", 1, 12, MONTHS),
    ("weekday", 0, 7, WEEKDAYS),
];
/// No change of the clocks repeats more than this.
const LONGEST_REPEAT: TimeDelta = TimeDelta::hours(3);

/// A parsed cron expression.
pub struct Crontab {
    /// A time is planned if it matches any of these. There are two if both day fields are restricted.
    schedules: Vec<Schedule>,
    /// Whether the expression names its times of day. It then runs once for each of them, even when the clocks
    /// change.
    is_fixed: bool,
}

impl Crontab {
    pub fn parse(text: &str) -> Result<Self, String> {
        let texts: Vec<&str> = text.split_whitespace().collect();
        let &[minutes, hours, days, _, weekdays] = texts.as_slice() else {
            return Err(format!(
                "cron has five fields (minute, hour, day, month, weekday), and this has {}",
                texts.len()
            ));
        };
        let list = |at: usize, number: fn(u32) -> u32| {
            let (name, min, max, names) = FIELDS[at];
            let values = values(texts[at], min, max, names).ok_or_else(|| {
                format!(
                    "the {name} is \"{}\"; it takes {min} to {max}, as in *, {min}-5, {min},5 or */2",
                    clip(texts[at], 40)
                )
            })?;
            let values: BTreeSet<u32> = values.into_iter().map(number).collect();
            Ok::<_, String>(values.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
        };
        let minute = list(0, |n| n)?;
        let hour = list(1, |n| n)?;
        let day = list(2, |n| n)?;
        let month = list(3, |n| n)?;
        let weekday = list(4, |n| n % 7 + 1)?;
        let is_starred = |field: &str| field.starts_with(['*', '?']);
        let pairs: &[(&str, &str)] = if is_starred(days) || is_starred(weekdays) {
            &[(&day, &weekday)]
        } else {
            &[(&day, "*"), ("*", &weekday)]
        };
        let schedules =
            pairs.iter().map(|(day, weekday)| format!("0 {minute} {hour} {day} {month} {weekday}").parse());
        let schedules =
            schedules.collect::<Result<_, cron::error::Error>>().map_err(|error| error.to_string())?;
        Ok(Self { schedules, is_fixed: !is_starred(minutes) && !is_starred(hours) })
    }

    /// Returns the first planned time that is later than `after`.
    pub fn next(&self, after: Timestamp, zone: Zone) -> Option<Timestamp> {
        let now = zone.at(after);
        // Just before the clocks go back, a local time that has passed is yet to come again.
        let goes_back =
            zone.at(Timestamp(after.0 + LONGEST_REPEAT.num_milliseconds())).offset() != now.offset();
        let mut local_time = now.naive_local() - if goes_back { LONGEST_REPEAT } else { TimeDelta::zero() };
        let mut best: Option<Timestamp> = None;
        loop {
            let Some(later) = self.next_local_time(local_time) else { return best };
            local_time = later;
            let instants = if self.is_fixed {
                Vec::from_iter(zone.instant(local_time))
            } else {
                zone.instants(local_time)
            };
            best = instants.iter().copied().filter(|instant| *instant > after).chain(best).min();
            if instants.first().is_some_and(|first| *first > after) {
                return best;
            }
        }
    }

    fn next_local_time(&self, local_time: NaiveDateTime) -> Option<NaiveDateTime> {
        let later = |schedule: &Schedule| {
            schedule.after(&local_time.and_utc()).map(|time| time.naive_utc()).find(|time| *time > local_time)
        };
        self.schedules.iter().filter_map(later).min()
    }
}

/// Returns the index of a word among space-separated names. The word may be a name's first three letters or more.
pub fn position(names: &str, word: &str) -> Option<u32> {
    names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word)).map(|at| at as u32)
}

/// Expands one field into the values that it matches. Returns `None` if it is invalid.
fn values(field: &str, min: u32, max: u32, names: &str) -> Option<Vec<u32>> {
    let number = |word: &str| {
        let named = || Some(min + position(names, &word.to_lowercase())?);
        word.parse().ok().or_else(named).filter(|number| (min..=max).contains(number))
    };
    let mut values = Vec::new();
    for part in field.split(',') {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (min, max),
            // Sunday counts as 7 at the end of a range, as in fri-sun.
            Some((first, last)) if names == WEEKDAYS && number(last)? == 0 && number(first)? > 0 => {
                (number(first)?, 7)
            }
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(range)?, if step.is_some() { max } else { number(range)? }),
        };
        let step = step
            .map_or(Some(1), |step| step.parse::<u32>().ok())
            .filter(|step| (1..=max + 1).contains(step) && first <= last)?;
        values.extend((first..=last).step_by(step as usize));
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use croner::parser::{CronParser, FixedTimeRule};
    use fastrand::Rng;

    use super::*;

    fn coming(fields: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let crontab = Crontab::parse(fields).unwrap();
        let zone = Zone::named(zone).unwrap();
        let after = Timestamp(DateTime::parse_from_rfc3339(after).unwrap().timestamp_millis());
        let times = std::iter::successors(crontab.next(after, zone), |last| crontab.next(*last, zone));
        times.take(count).map(|time| zone.at(time).format("%m-%d %H:%M%:::z").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_runs_once_when_the_clocks_change_and_a_wildcard_keeps_its_pace() {
        let berlin = |fields, after, count| coming(fields, "europe/berlin", after, count);
        assert_eq!(berlin("30 2 * * *", "2027-03-27T12:00:00Z", 2), ["03-28 03:00+02", "03-29 02:30+02"]);
        assert_eq!(berlin("30 2 * * *", "2026-10-24T12:00:00Z", 2), ["10-25 02:30+02", "10-26 02:30+01"]);
        assert_eq!(
            berlin("30 * * * *", "2026-10-25T00:00:00Z", 3),
            ["10-25 02:30+02", "10-25 02:30+01", "10-25 03:30+01"]
        );
        assert_eq!(berlin("0 9 * * MON-fri", "2027-03-26T08:00:00Z", 1), ["03-29 09:00+02"]);
    }

    /// In each of these we follow crontab, and croner does not. The comparison below leaves them out.
    #[test]
    fn the_deliberate_differences_from_croner() {
        // A day field that begins with a star must match together with the other.
        assert_eq!(
            coming("0 0 */2 * 1", "UTC", "2027-01-01T00:00:00Z", 2),
            ["01-11 00:00+00", "01-25 00:00+00"]
        );
        // A range with a step still names fixed times.
        assert_eq!(coming("30 0-4/2 * * *", "Europe/Berlin", "2027-03-28T00:00:00Z", 1), ["03-28 03:00+02"]);
        // A time in a gap that ends at midnight runs then, although the day is another.
        assert_eq!(coming("30 23 30 3 *", "America/Nuuk", "2024-03-01T00:00:00Z", 1), ["03-31 00:00-01"]);
    }

    fn field(rng: &mut Rng, min: u32, max: u32, has_starred_steps: bool, has_ranged_steps: bool) -> String {
        let one = rng.u32(min..=max);
        let other = rng.u32(min..=max);
        let low = one.min(other);
        let high = one.max(other);
        let step = rng.u32(2..=5);
        match rng.u32(..7) {
            0 | 1 => "*".to_owned(),
            2 if has_starred_steps => format!("*/{step}"),
            3 if has_ranged_steps && high < max => format!("{low}-{high}/{step}"),
            4 => format!("{low}-{high}"),
            5 => format!("{one},{other}"),
            _ => one.to_string(),
        }
    }

    #[test]
    fn random_expressions_in_random_zones_agree_with_croner() {
        let mut rng = Rng::with_seed(6);
        let oracle = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let changes_at = |zone: Zone, from: i64| {
            let offset = |hour: i64| *zone.at(Timestamp(hour * 3_600_000)).offset();
            (from..from + 400 * 24).step_by(12).find(|hour| offset(*hour) != offset(hour + 12))
        };
        let mut compared = 0;
        for _ in 0..1500 {
            let their_zone = chrono_tz::TZ_VARIANTS[rng.usize(..chrono_tz::TZ_VARIANTS.len())];
            let zone = Zone::named(their_zone.name()).unwrap();
            let hour = rng.i64(491_000..520_000);
            let change = changes_at(zone, hour).filter(|_| rng.u8(..4) > 0);
            let is_greenland =
                ["Nuuk", "Godthab", "Scoresbysund"].iter().any(|name| zone.name().ends_with(name));
            let is_daily = is_greenland || rng.bool();
            let is_steady = changes_at(zone, hour).is_none();
            let last_hour = if change.is_some() && rng.bool() { 3 } else { 23 };
            let time =
                [field(&mut rng, 0, 59, true, is_steady), field(&mut rng, 0, last_hour, true, is_steady)];
            let date = [
                field(&mut rng, 1, 28, false, true),
                field(&mut rng, 1, 12, true, true),
                field(&mut rng, 0, 7, false, true),
            ];
            let text =
                format!("{} {}", time.join(" "), if is_daily { "* * *".to_owned() } else { date.join(" ") });
            let ours = Crontab::parse(&text).unwrap();
            let theirs = oracle.parse(&text).unwrap();
            let mut after = Timestamp(
                change.unwrap_or(hour) * 3_600_000 + rng.i64(..12 * 3600).rem_euclid(12 * 3600) * 1000,
            );
            for _ in 0..12 {
                let expected =
                    theirs.find_next_occurrence(&zone.at(after).with_timezone(&their_zone), false).unwrap();
                let found = ours.next(after, zone).unwrap();
                // The two have databases of their own, which may be of different years.
                let is_agreed = |at| {
                    *zone.at(at).offset() == *zone.at(at).with_timezone(&their_zone).fixed_offset().offset()
                };
                if ![after, found, Timestamp(expected.timestamp_millis())].into_iter().all(is_agreed) {
                    break;
                }
                assert_eq!(zone.at(found), expected, "{text} in {} after {}", zone.name(), zone.at(after));
                after = found;
                compared += usize::from(change.is_some());
            }
        }
        assert!(compared > 3000, "only {compared} times near a change of the clocks");
    }
}
