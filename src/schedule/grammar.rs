//! The ways in which people say when.

use chrono::{DateTime, Days, NaiveDate, NaiveTime, Timelike};

use super::crontab::{Crontab, WEEKDAYS, position};
use super::{Calendar, Zone};
use crate::config::parse_duration;
use crate::messages::text::{clip, one_line};
use crate::messages::{Timestamp, Timing};

const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
const FORMS: &str = "write it like \"0 8 * * 1-5\", \"@daily\", \"every 2h\", \"every weekday at 8:00\", \"in 1h30m\", \
                     \"tomorrow 09:00\" or \"2027-01-31T09:00\"";
const MAX_CHARS: usize = 500;

/// A schedule that has a time still to come.
pub fn parse(text: &str, zone: Zone, now: Timestamp) -> Result<Timing, String> {
    let refuse =
        |problem: String| format!("the schedule \"{}\" cannot be used: {problem}", clip(text.trim(), 80));
    let timing = timing(&one_line(&text.to_lowercase(), MAX_CHARS), zone, now).map_err(refuse)?;
    match (Calendar::new(&timing, zone).next(now), &timing) {
        (Some(_), _) => Ok(timing),
        (None, Timing::Once(at)) => Err(refuse(format!("{} has passed", zone.words(*at)))),
        (None, _) => Err(refuse("there is no such day".to_owned())),
    }
}

fn timing(text: &str, zone: Zone, now: Timestamp) -> Result<Timing, String> {
    if let Some((_, fields)) = NICKNAMES.iter().find(|(name, _)| *name == text) {
        return Ok(Timing::Cron((*fields).to_owned()));
    }
    if let Some(rest) = text.strip_prefix("every ").or(text.strip_prefix("@every ")) {
        return match rest.split_once(" at ") {
            Some((days, time)) => weekly(days, time).map(Timing::Cron).ok_or_else(|| FORMS.to_owned()),
            None if weekly(rest, "0").is_some() && rest != "day" => {
                Err(format!("say when, as in \"every {rest} at 8:00\""))
            }
            None => match rest.rsplit_once(' ').and_then(|(days, time)| weekly(days, time)) {
                Some(fields) => Ok(Timing::Cron(fields)),
                None => Ok(Timing::Every { ms: interval(rest)?, from: now }),
            },
        };
    }
    if let Some(at) = instant(text, zone, now) {
        return Ok(Timing::Once(at));
    }
    match interval(text.strip_prefix("in ").unwrap_or(text)) {
        Ok(ms) if text.starts_with(|c: char| c.is_ascii_digit()) || text.starts_with("in ") => {
            Ok(Timing::Once(Timestamp(now.0 + ms)))
        }
        _ if text.contains('*') || text.split(' ').count() >= 5 => {
            Crontab::parse(text).map(|_| Timing::Cron(text.to_owned()))
        }
        _ => Err(FORMS.to_owned()),
    }
}

/// In milliseconds, from `2h`, `1h 30m`, `2 weeks` or `day`.
pub fn interval(text: &str) -> Result<i64, String> {
    let text = text.trim().to_lowercase();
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

/// `09:00` for the next such time, `today 17:00`, `tomorrow at 9am`, or a date and a time. Without an offset, in `zone`.
pub fn instant(text: &str, zone: Zone, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    let iso = text.to_uppercase().replacen(' ', "T", 1);
    let with_offset =
        DateTime::parse_from_rfc3339(&iso).or_else(|_| DateTime::parse_from_str(&iso, "%FT%R%#z"));
    if let Ok(time) = with_offset.or_else(|_| DateTime::parse_from_str(&iso, "%FT%T%#z")) {
        return Some(Timestamp(time.timestamp_millis()));
    }
    let today = zone.at(now).date_naive();
    let (day, rest) = text.split_once(' ').or(text.split_once('t')).unwrap_or(("", &text));
    let days = match day {
        "today" => Some(today),
        "tomorrow" => today.checked_add_days(Days::new(1)),
        date => NaiveDate::parse_from_str(date, "%F").ok(),
    };
    if let Some(day) = days {
        return zone.instant(day.and_time(time_of_day(rest.trim_start_matches("at "))?));
    }
    // A bare number could as well be a span of time.
    let time = time_of_day(text.trim_start_matches("at ")).filter(|_| text.parse::<u32>().is_err())?;
    today
        .iter_days()
        .take(3)
        .filter_map(|day| zone.instant(day.and_time(time)))
        .find(|instant| *instant > now)
}

/// `9`, `9:30`, `09:30:15`, `9am` or `9:30 pm`.
fn time_of_day(text: &str) -> Option<NaiveTime> {
    let half = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(mark, hours)| Some((text.strip_suffix(mark)?.trim_end(), hours)));
    let parts: Option<Vec<u32>> =
        half.map_or(text, |(digits, _)| digits).split(':').map(|part| part.parse().ok()).collect();
    let parts = parts.filter(|parts| parts.len() <= 3)?;
    let part = |at: usize| parts.get(at).copied().unwrap_or(0);
    let hour =
        half.map_or(Some(part(0)), |(_, added)| (1..=12).contains(&part(0)).then(|| part(0) % 12 + added))?;
    NaiveTime::from_hms_opt(hour, part(1), part(2))
}

/// The cron fields for `day`, `weekday`, `weekend` or `mon, wed and fri`, at a time of day.
fn weekly(days: &str, time: &str) -> Option<String> {
    let day = |word: &str| match word.strip_suffix('s').unwrap_or(word) {
        "day" => Some("*".to_owned()),
        "weekday" => Some("1-5".to_owned()),
        "weekend" => Some("0,6".to_owned()),
        name => position(WEEKDAYS, name).map(|number| number.to_string()),
    };
    let days: Option<Vec<String>> =
        days.split([',', ' ']).filter(|word| !matches!(*word, "" | "and")).map(day).collect();
    let time = time_of_day(time).filter(|time| time.second() == 0)?;
    Some(format!("{} {} * * {}", time.minute(), time.hour(), days?.join(",")))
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
            ("30", "write it like"),
            ("2027-04-01", "write it like"),
            ("@reboot", "write it like"),
            ("", "write it like"),
        ] {
            assert!(first(text).is_err_and(|problem| problem.contains(cause)), "{text}: {:?}", first(text));
        }
    }
}
