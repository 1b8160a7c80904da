//! Parses counts, dollar amounts and durations as people write them. An ambiguous form is refused.
//!
//! Each error completes a sentence that starts with the name of the key or flag.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const MAX_TIMEOUT_DAYS: f64 = 365.0;

/// Parses a whole number above 0, such as `50000`, `50,000`, `50k` or `1.5M`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let is_unambiguous = text.split(',').skip(1).all(|group| group.len() == 3) && !has_ambiguous_point(&text);
    let digits = text.replace(['_', ','], "");
    let (digits, scale) = [("k", 1e3), ("m", 1e6)]
        .into_iter()
        .find_map(|(suffix, scale)| Some((digits.strip_suffix(suffix)?, scale)))
        .unwrap_or((&digits, 1.0));
    let count = digits.parse::<f64>().ok().map(|number| number * scale);
    count
        .filter(|count| is_unambiguous && (1.0..1e15).contains(count) && (count - count.round()).abs() < 1e-3)
        .map(|count| count.round() as u64)
        .ok_or_else(|| "must be a whole number above 0, such as 200 or 500k".to_owned())
}

/// Parses an amount above 0, such as `2.50` or `$2.50`.
pub fn parse_dollars(text: &str) -> Result<f64, String> {
    let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
    dollars
        .filter(|dollars| dollars.is_finite() && *dollars > 0.0)
        .ok_or_else(|| "must be an amount above 0, such as 2.50".to_owned())
}

/// Parses `90s`, `30m`, `1h 30min` or a bare number of seconds, and returns milliseconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    seconds(text)
        .filter(|seconds| (0.001..=MAX_TIMEOUT_DAYS * 86_400.0).contains(seconds))
        .map(|seconds| (seconds * 1000.0).round() as u64)
        .ok_or_else(|| {
            format!("must be a time above 0 and up to {MAX_TIMEOUT_DAYS} days, such as 90s, 30m or 1h30m")
        })
}

/// Parses the age beyond which data is deleted. A mistake would lose data, so this refuses a bare `30`, and a `6m`
/// that may have been meant as months.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    let is_plain = text.trim().ends_with(char::is_alphabetic) && !text.trim().ends_with(['m', 'M']);
    let seconds = seconds(text).filter(|seconds| is_plain && *seconds <= 36_500.0 * 86_400.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "must be up to 100 years, in w, d, h, min or s, such as 90d".to_owned())
}

/// Parses a bare number or a [`Span`] into seconds. A day is 24 hours. Months and years have no fixed length, and
/// are refused.
fn seconds(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase();
    if text.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return text.parse().ok();
    }
    // jiff takes a comma for a decimal point, and would read `1,000s` as one second.
    if text.split(',').skip(1).any(|rest| !rest.starts_with(' ')) {
        return None;
    }
    let span: Span = text.parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(duration.as_secs_f64()).filter(|seconds| *seconds >= 0.0)
}

/// Returns whether a number ends like `50.000`, which means fifty in some countries and fifty thousand in others.
pub fn has_ambiguous_point(text: &str) -> bool {
    text.rsplit_once('.')
        .is_some_and(|(_, digits)| digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit()))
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

    #[test]
    fn a_point_that_may_separate_thousands_is_refused() {
        for count in ["50.000", "1.000.000"] {
            assert!(parse_count(count).is_err(), "{count}");
        }
        assert_eq!(parse_count("200.0"), Ok(200));
        assert_eq!(parse_count("1.125M"), Ok(1_125_000));
    }

    #[test]
    fn a_duration_takes_every_unit_of_fixed_length() {
        for (text, ms) in [
            ("0.5", 500),
            ("250ms", 250),
            ("2hrs", 7_200_000),
            ("1 day", 86_400_000),
            ("2 weeks", 1_209_600_000),
        ] {
            assert_eq!(parse_duration(text), Ok(ms), "{text}");
        }
        for text in ["1,000s", "1 month", "1h ago", "-1h", "366d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_age_needs_a_unit_that_cannot_be_mistaken() {
        assert_eq!(parse_age("0s"), Ok(Duration::ZERO));
        assert_eq!(parse_age("90d"), Ok(Duration::from_secs(90 * 86_400)));
        for text in ["30", "6m", "6mo", "-1d", "1d ago"] {
            assert!(parse_age(text).is_err(), "{text}");
        }
    }
}
