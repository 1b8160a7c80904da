//! Parses schedules: cron expressions, intervals, dates and times, and everyday phrases.

mod phrase;

use chrono::{DateTime, NaiveDate};

use self::phrase::{Phrase, time_of_day};
use super::crontab::Crontab;
use super::{Calendar, Zone};
use crate::config::parse_duration;
use crate::messages::text::{clip, one_line};
use crate::messages::{Timestamp, Timing};

const NICKNAMES: [(&str, &str); 8] = [
    ("hourly", "0 * * * *"),
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
const FORMS: &str = "write it like \"0 8 * * 1-5\", \"@daily\", \"every 2h\", \"weekdays at 9am\", \"in 1h30m\", \
                     \"tomorrow 09:00\" or \"2027-01-31T09:00\"";
const MAX_CHARS: usize = 500;

/// Parses a schedule, and refuses one that has no time still to come.
pub fn parse(text: &str, zone: Zone, now: Timestamp) -> Result<Timing, String> {
    let refuse =
        |problem: String| format!("the schedule \"{}\" cannot be used: {problem}", clip(text.trim(), 80));
    let timing = timing(&one_line(&text.to_lowercase(), MAX_CHARS), zone, now).map_err(refuse)?;
    match (Calendar::new(&timing, zone).next(now), &timing) {
        (Some(_), _) | (None, Timing::Never) => Ok(timing),
        (None, Timing::Once(at)) => Err(refuse(format!("{} has passed", zone.format(*at)))),
        (None, _) => Err(refuse("there is no such day".to_owned())),
    }
}

/// Tries each form of schedule in turn, on text in lower case.
fn timing(text: &str, zone: Zone, now: Timestamp) -> Result<Timing, String> {
    if let Some((_, fields)) = NICKNAMES.iter().find(|(name, _)| *name == text) {
        return Ok(Timing::Cron((*fields).to_owned()));
    }
    if text == "never" {
        return Ok(Timing::Never);
    }
    let span = ["every ", "each ", "@every "].into_iter().find_map(|word| text.strip_prefix(word));
    if let Some(Ok(ms)) = span.map(interval) {
        return Ok(Timing::Every { ms, from: now });
    }
    if let Some(phrase) = Phrase::parse(text).filter(Phrase::is_recurring) {
        let at_eight = || Phrase::parse(&format!("{text} at 8:00"))?.cron();
        match phrase.cron() {
            Some(fields) => return fields.map(Timing::Cron),
            None if !phrase.has_time() && at_eight().is_some() => {
                return Err(format!("say when, as in \"{text} at 8:00\""));
            }
            None => {}
        }
    }
    if let Some(span) = span {
        return Err(interval(span)
            .err()
            .filter(|_| !span.contains(" at "))
            .unwrap_or_else(|| FORMS.to_owned()));
    }
    if let Some(at) = instant(text, zone, now) {
        return Ok(Timing::Once(at));
    }
    match interval(text.strip_prefix("in ").unwrap_or(text)) {
        Ok(ms) if text.starts_with(|c: char| c.is_ascii_digit()) || text.starts_with("in ") => {
            Ok(Timing::Once(Timestamp(now.0 + ms)))
        }
        _ if text.contains('*')
            || (text.split(' ').count() >= 5 && !text.starts_with(char::is_alphabetic)) =>
        {
            Crontab::parse(text).map(|_| Timing::Cron(text.to_owned()))
        }
        _ if text.contains("next ") && instant(&text.replace("next ", ""), zone, now).is_some() => {
            Err("\"next\" may mean this week or the one after; leave it out, or give the date".to_owned())
        }
        _ => Err(FORMS.to_owned()),
    }
}

/// Parses a span of time, such as `2h`, `1h 30m`, `2 weeks` or `day`, into milliseconds.
pub fn interval(text: &str) -> Result<i64, String> {
    let text = match text.trim().to_lowercase() {
        text if ["half hour", "half an hour", "half-hour"].contains(&text.as_str()) => "30m".to_owned(),
        text => text,
    };
    let counted = if text.starts_with(char::is_alphabetic) {
        format!("1 {}", text.trim_start_matches("an ").trim_start_matches("a "))
    } else {
        text
    };
    let ms = parse_duration(&counted).ok().filter(|ms| *ms >= 1000 && counted.ends_with(char::is_alphabetic));
    ms.map(|ms| ms as i64).ok_or_else(|| {
        "a span of time has a unit, as in 90s, 30m or 1h30m, and lies between 1s and 365d".to_owned()
    })
}

/// Parses one moment: `09:00` for the next such time, `tomorrow at 9am`, `friday at noon`, or a date and a time. A
/// time without an offset is in `zone`.
pub fn instant(text: &str, zone: Zone, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    let iso = text.to_uppercase().replacen(' ', "T", 1);
    let with_offset =
        DateTime::parse_from_rfc3339(&iso).or_else(|_| DateTime::parse_from_str(&iso, "%FT%R%#z"));
    if let Ok(time) = with_offset.or_else(|_| DateTime::parse_from_str(&iso, "%FT%T%#z")) {
        return Some(Timestamp(time.timestamp_millis()));
    }
    let (date, rest) = text.split_once(' ').or(text.split_once('t')).unwrap_or_default();
    if let Ok(day) = NaiveDate::parse_from_str(date, "%F") {
        return zone.instant(day.and_time(time_of_day(rest.trim_start_matches("at "))?));
    }
    let (days, time) = Phrase::parse(&text)?.once(zone.at(now).date_naive())?;
    let instants: Vec<Timestamp> = days.iter().filter_map(|day| zone.instant(day.and_time(time))).collect();
    // A time that has passed is returned all the same, so that the caller can say so.
    instants.iter().find(|instant| **instant > now).or(instants.last()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(text: &str) -> Result<String, String> {
        let zone = Zone::named("Europe/Berlin").unwrap();
        let now = instant("2027-03-26T12:00:00+01:00", zone, Timestamp(0)).unwrap();
        parse(text, zone, now).map(|timing| zone.rfc3339(Calendar::new(&timing, zone).next(now).unwrap()))
    }

    #[test]
    fn every_form_is_read_in_any_letter_case() {
        for (text, expected) in [
            ("0  8 * * Mon-FRI", "03-29T08:00:00+02"),
            ("@Daily", "03-27T00:00:00+01"),
            ("Every 2H", "03-26T14:00:00+01"),
            ("every 2 days", "03-28T13:00:00+02"),
            ("every hour", "03-26T13:00:00+01"),
            ("every weekday at 8", "03-29T08:00:00+02"),
            ("every tues and Sunday at 6:30pm", "03-28T18:30:00+02"),
            ("every weekday 08:00", "03-29T08:00:00+02"),
            ("30m", "03-26T12:30:00+01"),
            ("IN 1h 30m", "03-26T13:30:00+01"),
            ("Tomorrow 09:00", "03-27T09:00:00+01"),
            ("tomorrow at 12am", "03-27T00:00:00+01"),
            ("tomorrow 9", "03-27T09:00:00+01"),
            ("9 PM tomorrow", "03-27T21:00:00+01"),
            ("this evening at 6", "03-26T18:00:00+01"),
            ("every half hour", "03-26T12:30:00+01"),
            ("every 2hrs", "03-26T14:00:00+01"),
            ("tonight at 9", "03-26T21:00:00+01"),
            ("tonight at midnight", "03-27T00:00:00+01"),
            ("tonight at 1", "03-27T01:00:00+01"),
            ("next monday at 9", "03-29T09:00:00+02"),
            ("Next Friday at 3pm", "04-02T15:00:00+02"),
            ("Apr 5 at 9am", "04-05T09:00:00+02"),
            ("5 april, 9:30", "04-05T09:30:00+02"),
            ("at 9 april 5", "04-05T09:00:00+02"),
            ("monday the 5th of april at noon", "04-05T12:00:00+02"),
            ("midnight", "03-27T00:00:00+01"),
            ("on Friday at 11", "04-02T11:00:00+02"),
            ("2027-04-01 at noon", "04-01T12:00:00+02"),
            ("at 11:00", "03-27T11:00:00+01"),
            ("2027-03-28t02:30", "03-28T03:00:00+02"),
            ("2027-04-01 09:00:30", "04-01T09:00:30+02"),
            ("2027-04-01T09:00z", "04-01T11:00:00+02"),
            ("2027-04-01T09:00:00.5-05:00", "04-01T16:00:00+02"),
        ] {
            assert_eq!(first(text), Ok(format!("2027-{expected}:00")), "{text}");
        }
    }

    #[test]
    fn everyday_wordings_become_cron_fields() {
        for (text, fields) in [
            ("weekdays at 9am", "0 9 * * 1-5"),
            ("On Weekdays, at 9 A.M.", "0 9 * * 1-5"),
            ("daily at 6:30pm", "30 18 * * *"),
            ("daily 6.30 pm", "30 18 * * *"),
            ("every day at noon", "0 12 * * *"),
            ("everyday at 12 midnight", "0 0 * * *"),
            ("each day at 9am and 5pm", "0 9,17 * * *"),
            ("weekends at 10", "0 10 * * 0,6"),
            ("mondays and fridays at 8", "0 8 * * 1,5"),
            ("fridays at 8 o'clock", "0 8 * * 5"),
            ("Mon/Wed/Fri 7:15", "15 7 * * 1,3,5"),
            ("mon-fri at 9", "0 9 * * 1-5"),
            ("every friday through monday at 9", "0 9 * * 0,1,5,6"),
            ("every business day at 17:00", "0 17 * * 1-5"),
            ("9am every weekday", "0 9 * * 1-5"),
            ("at 8 on tuesdays", "0 8 * * 2"),
            ("weekly on thurs at 4pm", "0 16 * * 4"),
            ("every morning at 7", "0 7 * * *"),
            ("every sunday evening at 6", "0 18 * * 0"),
            ("daily at 6 in the evening", "0 18 * * *"),
            ("nightly at 2", "0 2 * * *"),
            ("every night at 11", "0 23 * * *"),
            ("every night at midnight", "0 0 * * *"),
            ("monthly on the 1st and 15th at 9am", "0 9 1,15 * *"),
            ("on the first of every month at noon", "0 12 1 * *"),
            ("Hourly", "0 * * * *"),
        ] {
            let timing = parse(text, Zone::named("UTC").unwrap(), Timestamp(0));
            assert_eq!(timing, Ok(Timing::Cron(fields.to_owned())), "{text}");
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (text, cause) in [
            ("0 0 8 * * *", "five fields"),
            ("0 24 * * *", "the hour is \"24\""),
            ("*/0 * * * *", "the minute"),
            ("0 0 30 2 *", "no such day"),
            ("today 09:00", "has passed"),
            ("every 0s", "between 1s"),
            ("every 5", "has a unit"),
            ("every month", "has a unit"),
            ("every monday", "every monday at 8:00"),
            ("weekdays", "weekdays at 8:00"),
            ("daily at 9:15 and 17:30", "one job for each"),
            ("daily at 2 and 4pm", "write it like"),
            ("daily at 13pm", "write it like"),
            ("every other monday at 9", "write it like"),
            ("every 2 days at 9", "write it like"),
            ("at 9 every 2 days", "write it like"),
            ("at 9 in 2 days", "write it like"),
            ("this weekend at 10", "write it like"),
            ("every 2nd day at 9", "write it like"),
            ("every first monday at 9", "write it like"),
            ("every week at 9", "write it like"),
            ("friday nights at 1", "write it like"),
            ("every day except on sunday at 9", "write it like"),
            ("next saturday at 9", "this week or the one after"),
            ("march 26 at 9", "has passed"),
            ("tuesday april 5 at 9", "write it like"),
            ("april 31 at 9", "write it like"),
            ("every april 5 at 9", "write it like"),
            ("april at 9", "write it like"),
            ("tomorrow night at 1", "write it like"),
            ("tonight at 5", "write it like"),
            ("30", "write it like"),
            ("2027-04-01", "write it like"),
            ("@reboot", "write it like"),
            ("", "write it like"),
        ] {
            assert!(first(text).is_err_and(|problem| problem.contains(cause)), "{text}: {:?}", first(text));
        }
    }
}
