//! Budgets, and the ways in which people write amounts.

use std::time::Duration;

use super::Settings;
use crate::messages::Limits;

const MAX_TIMEOUT_DAYS: f64 = 365.0;
/// A turn that has no budget pauses each time that it has cost this many dollars.
pub const DEFAULT_CAP_USD: f64 = 50.0;
/// It also pauses each time that it has used this many tokens of models that are free or have no known price.
pub const DEFAULT_CAP_TOKENS: u64 = 20_000_000;

/// For all sessions together, from midnight to midnight.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyBudget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

impl DailyBudget {
    pub fn is_set(self) -> bool {
        self.usd.is_some() || self.tokens.is_some()
    }
}

/// The limits of a run that is given no flags.
pub(super) fn default_limits(settings: &Settings) -> Limits {
    Limits {
        max_steps: settings.number("budget.max_steps"),
        timeout_ms: settings.number("budget.timeout"),
        tokens: settings.number("budget.tokens"),
        usd: settings.dollars("budget.usd"),
        ..Limits::default()
    }
}

pub(super) fn daily(settings: &Settings) -> DailyBudget {
    DailyBudget { usd: settings.dollars("daily_budget_usd"), tokens: settings.number("daily_budget_tokens") }
}

/// `50000`, `50,000`, `50k` or `1.5M`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let digits = text.replace(['_', ','], "");
    let (digits, scale) = [("k", 1e3), ("m", 1e6)]
        .into_iter()
        .find_map(|(suffix, scale)| Some((digits.strip_suffix(suffix)?, scale)))
        .unwrap_or((&digits, 1.0));
    let count = digits.parse::<f64>().ok().map(|number| number * scale);
    count
        .filter(|count| is_grouped && (1.0..1e15).contains(count) && (count - count.round()).abs() < 1e-3)
        .map(|count| count.round() as u64)
        .ok_or_else(|| "must be a whole number above 0, such as 200 or 500k".to_owned())
}

pub fn parse_dollars(text: &str) -> Result<f64, String> {
    let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
    dollars
        .filter(|dollars| dollars.is_finite() && *dollars > 0.0)
        .ok_or_else(|| "must be an amount above 0, such as 2.50".to_owned())
}

/// In milliseconds, from `90s`, `30m`, `1h 30min` or a number of seconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    seconds(text)
        .filter(|seconds| (0.001..=MAX_TIMEOUT_DAYS * 86_400.0).contains(seconds))
        .map(|seconds| (seconds * 1000.0).round() as u64)
        .ok_or_else(|| {
            format!("must be a time above 0 and up to {MAX_TIMEOUT_DAYS} days, such as 90s, 30m or 1h30m")
        })
}

/// What is older gets deleted, so a bare `30` or a `6m` that was meant as months is not guessed at.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    let is_plain = text.trim().ends_with(char::is_alphabetic) && !text.trim().ends_with(['m', 'M']);
    let seconds = seconds(text).filter(|seconds| is_plain && *seconds <= 36_500.0 * 86_400.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "must be up to 100 years, in w, d, h, min or s, such as 90d".to_owned())
}

fn seconds(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let (mut rest, mut seconds) = (text.as_str(), 0.0);
    while !rest.is_empty() {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        seconds += number.parse::<f64>().ok()?
            * match unit.trim() {
                "ms" => 0.001,
                "" if number == text => 1.0,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                "w" | "week" | "weeks" => 604_800.0,
                _ => return None,
            };
        rest = tail;
    }
    Some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_as_people_write_them_and_never_guessed_at() {
        assert_eq!(["50000", "50,000", "50K", "0.05m"].map(parse_count), [(); 4].map(|()| Ok(50_000)));
        assert_eq!(["5400", "90m", "1H 30min", "1.5h"].map(parse_duration), [(); 4].map(|()| Ok(5_400_000)));
        assert_eq!(parse_dollars("$2.50"), Ok(2.5));
        for bad in ["", "0", "-1", "nan", "inf", "1,5", "soon", "1h30", "1e400"] {
            assert!(
                parse_count(bad).is_err() && parse_duration(bad).is_err() && parse_dollars(bad).is_err(),
                "{bad}"
            );
        }
    }
}
