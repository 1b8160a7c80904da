//! Parses days and times of day in everyday words, such as `mondays and fridays at 8` or `9pm tomorrow`.
//!
//! The words may come in any order. A phrase with an unknown word is rejected as a whole, so that `every other
//! monday` is refused and never runs weekly.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveDate, NaiveTime, Timelike};

use crate::schedule::crontab::{MONTHS, WEEKDAYS, position};

const FILLERS: &[&str] = &["on", "the", "of", "o'clock", "o’clock", "oclock"];
const RANGE_WORDS: &[&str] = &["-", "to", "through", "thru"];
/// The 29th of February can be eight years away.
const MAX_DAYS_TO_A_DATE: usize = 8 * 366;

/// What the words of a phrase have said. Weekdays count from 0 for Sunday, and months from 0 for January.
#[derive(Default)]
pub struct Phrase {
    repeats: bool,
    says_this: bool,
    says_next: bool,
    says_pm: bool,
    is_daily: bool,
    is_weekly: bool,
    is_monthly: bool,
    weekdays: BTreeSet<u32>,
    days_of_month: BTreeSet<u32>,
    month: Option<u32>,
    days_ahead: Option<usize>,
    part_of_day: Option<PartOfDay>,
    clock_times: Vec<ClockTime>,
}

#[derive(Clone, Copy, PartialEq)]
enum PartOfDay {
    Morning,
    Afternoon,
    Night,
}

#[derive(Clone, Copy)]
struct ClockTime {
    time: NaiveTime,
    /// Whether its hour is 1 to 12, with no `am` or `pm`.
    could_be_either_half: bool,
}

impl Phrase {
    /// Parses text in lower case. Returns `None` if a word is not understood.
    pub fn parse(text: &str) -> Option<Self> {
        let text = spaced(text);
        let words: Vec<&str> = text.split_whitespace().collect();
        let mut phrase = Self::default();
        let mut rest = words.as_slice();
        // A bare number is an hour after "at", and in the list of times that follows it.
        let mut expects_time = false;
        while let [word, after @ ..] = rest {
            let times_so_far = phrase.clock_times.len();
            rest = match *word {
                "at" | "@" | "and" | "&" => after,
                "in" if after.first() == Some(&"the") => after,
                word if FILLERS.contains(&word) => after,
                _ => phrase.take(rest, expects_time)?,
            };
            expects_time = match *word {
                "at" | "@" => true,
                "and" | "&" => expects_time,
                _ => expects_time && phrase.clock_times.len() > times_so_far,
            };
        }
        // "This weekend" does not repeat, and is no single moment either.
        if (phrase.says_this || phrase.says_next) && phrase.is_recurring() {
            return None;
        }
        Some(phrase)
    }

    /// Returns whether the phrase names days that come again and again. A single `monday` means only the next one.
    pub fn is_recurring(&self) -> bool {
        self.repeats || self.weekdays.len() > 1
    }

    pub fn has_time(&self) -> bool {
        !self.clock_times.is_empty()
    }

    /// Returns the five cron fields of a recurring phrase, or `None` if it is incomplete or contradicts itself. The
    /// error is for a clear phrase that one cron expression cannot hold.
    pub fn cron(&self) -> Option<Result<String, String>> {
        let has_weekdays = !self.weekdays.is_empty();
        let has_dates = !self.days_of_month.is_empty();
        let is_daily = self.is_daily || self.part_of_day.is_some();
        let names_its_days = match (has_weekdays, has_dates) {
            (true, true) => false,
            (true, false) => !self.is_monthly,
            // "Every 2nd day" is no date.
            (false, true) => !self.is_weekly && (self.is_monthly || !self.is_daily),
            (false, false) => is_daily && !self.is_weekly && !self.is_monthly,
        };
        let names_one_day = self.days_ahead.is_some() || self.month.is_some();
        let times = self.times().filter(|_| names_its_days && !names_one_day)?;
        if times.is_empty() || times.iter().any(|time| time.second() != 0) {
            return None;
        }
        let minutes: BTreeSet<u32> = times.iter().map(Timelike::minute).collect();
        let hours: BTreeSet<u32> = times.iter().map(Timelike::hour).collect();
        if minutes.len() * hours.len() != times.len() {
            return Some(Err("its times have different hours and minutes; add one job for each".to_owned()));
        }
        let weekdays =
            if self.weekdays.iter().copied().eq(1..=5) { "1-5".to_owned() } else { field(&self.weekdays) };
        Some(Ok(format!("{} {} {} * {weekdays}", field(&minutes), field(&hours), field(&self.days_of_month))))
    }

    /// For a phrase that names one moment, returns the days that it may fall on, the earliest first, and its time.
    pub fn once(&self, today: NaiveDate) -> Option<(Vec<NaiveDate>, NaiveTime)> {
        let times = self.times()?;
        let names_a_period = self.is_daily || self.is_weekly || self.is_monthly;
        if times.len() != 1 || names_a_period || self.is_recurring() {
            return None;
        }
        let time = *times.first()?;
        let fits = |day: &NaiveDate| self.weekdays.iter().all(|n| *n == day.weekday().num_days_from_sunday());
        let names_a_date = self.month.is_some() || !self.days_of_month.is_empty();
        let days = match self.days_ahead {
            Some(_) if names_a_date || !self.weekdays.is_empty() => return None,
            // The small hours of tonight are on tomorrow's date, unless they have already begun.
            Some(0) if self.part_of_day == Some(PartOfDay::Night) && time.hour() < 12 => {
                today.iter_days().take(2).collect()
            }
            Some(ahead) => vec![today.iter_days().nth(ahead)?],
            None if names_a_date => vec![self.date(today).filter(fits)?],
            None if self.says_next => {
                // Early in a week, "next friday" is this week's to some people and the following week's to others.
                let day = today.iter_days().skip(1).find(fits)?;
                vec![Some(day).filter(|day| day.iso_week() != today.iso_week())?]
            }
            None => today.iter_days().filter(fits).take(3).collect(),
        };
        Some((days, time))
    }

    /// Returns the first day from `today` on that has the phrase's month and its one day of the month.
    fn date(&self, today: NaiveDate) -> Option<NaiveDate> {
        let month = self.month.filter(|_| self.days_of_month.len() == 1)?;
        let mut days = today.iter_days().take(MAX_DAYS_TO_A_DATE);
        days.find(|day| day.month0() == month && self.days_of_month.contains(&day.day()))
    }

    /// Consumes the first word or words, and returns the others.
    fn take<'a>(&mut self, words: &'a [&'a str], expects_time: bool) -> Option<&'a [&'a str]> {
        match words {
            ["this", rest @ ..] => {
                self.says_this = true;
                Some(rest)
            }
            ["next", rest @ ..] if rest.first().is_some_and(|day| weekday(day).is_some()) => {
                self.says_next = true;
                Some(rest)
            }
            [name, number, rest @ ..] if is_date(name, number) => self.take_date(name, number).map(|()| rest),
            // The 9 in "at 9 jan 5" is an hour.
            [number, name, rest @ ..] if !expects_time && is_date(name, number) => {
                self.take_date(name, number).map(|()| rest)
            }
            ["business" | "working" | "work" | "week", day @ ("day" | "days"), rest @ ..] => {
                self.repeats |= *day == "days";
                self.weekdays.extend(1..=5);
                Some(rest)
            }
            [first, between, last, rest @ ..] if RANGE_WORDS.contains(between) => {
                let first = weekday(first)?;
                let last = weekday(last)?;
                self.weekdays.extend((0..=(last + 7 - first) % 7).map(|step| (first + step) % 7));
                Some(rest)
            }
            ["12" | "12:00", word @ ("noon" | "midnight"), rest @ ..] => self.take_time(word).map(|()| rest),
            [digits, half @ ("am" | "pm"), rest @ ..] => {
                self.take_time(&format!("{digits}{half}")).map(|()| rest)
            }
            // The 2 in "every 2 days" is no hour, and the 8 in "every day 8" is one.
            [number, rest @ ..] if number.parse::<u32>().is_ok() => {
                let has_days = self.is_daily || self.days_ahead.is_some() || !self.weekdays.is_empty();
                let ends_phrase = rest.is_empty() && has_days;
                let is_hour =
                    expects_time || ends_phrase || rest.first().is_some_and(|next| next.ends_with("clock"));
                is_hour.then(|| self.take_time(number))?.map(|()| rest)
            }
            [word, rest @ ..] => self.take_day(word).or_else(|| self.take_time(word)).map(|()| rest),
            [] => None,
        }
    }

    fn take_day(&mut self, word: &str) -> Option<()> {
        let singular = word.strip_suffix('s').unwrap_or(word);
        match singular {
            "every" | "@every" | "each" | "daily" | "everyday" | "nightly" | "weekly" | "monthly" => {
                self.repeats = true;
                self.is_daily |= matches!(word, "daily" | "everyday" | "nightly");
                self.is_weekly |= word == "weekly";
                self.is_monthly |= word == "monthly";
                self.part_of_day = self.part_of_day.or((word == "nightly").then_some(PartOfDay::Night));
            }
            "day" => self.is_daily = true,
            "week" => self.is_weekly = true,
            "month" => self.is_monthly = true,
            "weekday" | "workday" => self.weekdays.extend(1..=5),
            "weekend" => self.weekdays.extend([0, 6]),
            "morning" => self.set_part_of_day(PartOfDay::Morning)?,
            "afternoon" | "evening" => self.set_part_of_day(PartOfDay::Afternoon)?,
            "night" => self.set_part_of_day(PartOfDay::Night)?,
            "today" | "tonight" | "tomorrow" if self.days_ahead.is_none() => {
                self.days_ahead = Some(usize::from(word == "tomorrow"));
                self.part_of_day = self.part_of_day.or((word == "tonight").then_some(PartOfDay::Night));
            }
            _ => match (weekday(word), position(MONTHS, word)) {
                (Some(day), _) => self.weekdays.extend([day]),
                (_, Some(month)) if self.month.is_none() => self.month = Some(month),
                _ => self.days_of_month.extend([day_of_month(word)?]),
            },
        }
        // The short forms "tues", "weds" and "thurs" are no plurals.
        self.repeats |= word != singular && !matches!(word, "tues" | "weds" | "thurs");
        Some(())
    }

    fn take_date(&mut self, month: &str, day: &str) -> Option<()> {
        self.days_of_month.insert(day.parse().ok()?);
        self.take_day(month)
    }

    /// Sets the part of the day. Returns `None` if the phrase has already named another.
    fn set_part_of_day(&mut self, part: PartOfDay) -> Option<()> {
        self.part_of_day.replace(part).is_none_or(|earlier| earlier == part).then_some(())
    }

    fn take_time(&mut self, word: &str) -> Option<()> {
        let time = time_of_day(word)?;
        self.says_pm |= word.ends_with("pm");
        let is_bare = word.ends_with(|c: char| c.is_ascii_digit()) && !word.starts_with('0');
        self.clock_times
            .push(ClockTime { time, could_be_either_half: is_bare && (1..=12).contains(&time.hour()) });
        Some(())
    }

    /// Returns the phrase's times on the 24-hour clock, or `None` where people would disagree about what is meant.
    fn times(&self) -> Option<BTreeSet<NaiveTime>> {
        let names_a_day =
            self.days_ahead.is_some() || !self.weekdays.is_empty() || !self.days_of_month.is_empty();
        let resolve = |clock: &ClockTime| {
            let hour = match (self.part_of_day, clock.time.hour()) {
                (_, hour) if !clock.could_be_either_half => hour,
                (Some(PartOfDay::Afternoon), hour) => hour % 12 + 12,
                (Some(PartOfDay::Night), hour @ 6..=11) => hour + 12,
                (Some(PartOfDay::Night | PartOfDay::Morning), hour) => hour % 12,
                // The 2 in "at 2 and 4pm" may be either.
                (None, _) if self.says_pm => return None,
                (None, hour) => hour,
            };
            // "Friday night at 1" may be on Friday or on Saturday.
            let is_past_midnight = self.part_of_day == Some(PartOfDay::Night) && hour < 12;
            // "Tonight at 1" is clear, but "tonight at 5" may be in the afternoon.
            let is_late_tonight = self.days_ahead == Some(0) && hour < 4;
            clock.time.with_hour(hour).filter(|_| is_late_tonight || !(is_past_midnight && names_a_day))
        };
        self.clock_times.iter().map(resolve).collect()
    }
}

/// Parses a time such as `9`, `9:30`, `09:30:15`, `9am`, `9.30 p.m.`, `noon` or `midnight`.
pub fn time_of_day(text: &str) -> Option<NaiveTime> {
    let text = spaced(text);
    let text = match text.trim() {
        "noon" | "midday" => "12:00",
        "midnight" => "0:00",
        text => text,
    };
    let half = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(mark, hours)| Some((text.strip_suffix(mark)?.trim_end(), hours)));
    let digits = half.map_or(text, |(digits, _)| digits);
    // People write 9.5 for half past nine too, so minutes after a full stop have two digits.
    if digits.split('.').skip(1).any(|part| part.len() != 2) {
        return None;
    }
    let parts: Option<Vec<u32>> = digits.split([':', '.']).map(|part| part.parse().ok()).collect();
    let parts = parts.filter(|parts| parts.len() <= 3)?;
    let part = |at: usize| parts.get(at).copied().unwrap_or(0);
    let hour =
        half.map_or(Some(part(0)), |(_, added)| (1..=12).contains(&part(0)).then(|| part(0) % 12 + added))?;
    NaiveTime::from_hms_opt(hour, part(1), part(2))
}

/// Returns the text with its punctuation turned into spaces, and with a dash as a word of its own.
fn spaced(text: &str) -> String {
    let text = text.trim_end_matches('.').replace("a.m", "am").replace("p.m", "pm").replace(". ", " ");
    text.replace([',', '/'], " ").replace(['-', '–'], " - ")
}

fn weekday(word: &str) -> Option<u32> {
    position(WEEKDAYS, word.strip_suffix('s').unwrap_or(word))
}

/// Returns whether these are a month's name and a bare number, as in `jan 5`.
fn is_date(month: &str, day: &str) -> bool {
    position(MONTHS, month).is_some() && day.parse::<u32>().is_ok()
}

/// Parses an ordinal such as `1st`, `22nd` or `first`.
fn day_of_month(word: &str) -> Option<u32> {
    if word == "first" {
        return Some(1);
    }
    let digits = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending))?;
    digits.parse().ok().filter(|day| (1..=31).contains(day))
}

/// Formats values as a cron field. An empty set means every value.
fn field(values: &BTreeSet<u32>) -> String {
    if values.is_empty() {
        return "*".to_owned();
    }
    values.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}
