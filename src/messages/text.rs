//! Cuts, counts and suggests, in the same way in every message for a person or a model.

use std::borrow::Cow;
use std::time::Duration;

/// Returns at most `limit` characters of `text`. A text that was cut ends in an ellipsis.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit || text.chars().nth(limit).is_none() {
        return text.into();
    }
    format!("{}…", head(text, limit.saturating_sub(1))).into()
}

/// Returns at most `limit` bytes of `text`: its start and its end, with an ellipsis between them.
pub fn clip_bytes(text: &str, limit: usize) -> Cow<'_, str> {
    const GAP: &str = " […] ";
    if text.len() <= limit {
        return text.into();
    }
    let (start, end) = ends(text, limit.saturating_sub(GAP.len()) / 2);
    [start, GAP, end].concat().into()
}

/// Returns the start and the end of `text`, each of at most `bytes` bytes.
pub fn ends(text: &str, bytes: usize) -> (&str, &str) {
    let start = text.floor_char_boundary(bytes);
    let end = text.ceil_char_boundary(text.len().saturating_sub(bytes));
    (text.split_at(start).0, text.split_at(end).1)
}

/// Formats a count briefly, as in "950", "12.4k" or "1.2M".
pub fn amount(number: u64) -> String {
    let scaled = |unit: f64, suffix| {
        format!("{}{suffix}", format!("{:.1}", number as f64 / unit).trim_end_matches(".0"))
    };
    match number {
        0..1_000 => number.to_string(),
        1_000..100_000 => scaled(1e3, "k"),
        100_000..1_000_000 => format!("{}k", number / 1_000),
        _ => scaled(1e6, "M"),
    }
}

/// Formats a cost, as in "$1.25" or "$0.0042".
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.1 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// Returns `text` on one line of at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    if text.is_empty() || is_one_line(text) {
        return clip(text, limit).into_owned();
    }
    let words: Vec<&str> = text.split_whitespace().take(limit).collect();
    clip(&words.join(" "), limit).into_owned()
}

/// Returns whether the text is ASCII, with single spaces between its words and none around them. Most texts are, and
/// this is much quicker than splitting them.
pub fn is_one_line(text: &str) -> bool {
    text.is_ascii()
        && memchr::memchr3(b'\n', b'\r', b'\t', text.as_bytes()).is_none()
        && memchr::memchr2(0x0b, 0x0c, text.as_bytes()).is_none()
        && !text.contains("  ")
        && text.trim_ascii() == text
}

/// Returns the first `chars` characters.
pub fn head(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(at, _)| text.split_at(at).0)
}

/// Returns the last `chars` characters.
pub fn tail(text: &str, chars: usize) -> &str {
    let start = text.char_indices().rev().take(chars).last().map_or(text.len(), |(at, _)| at);
    text.split_at(start).1
}

/// Formats a number of bytes, as in "512 B" or "1.5 MiB".
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => {
            format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64).replace(".0 ", " ")
        }
        None => format!("{bytes} B"),
    }
}

/// Formats a number with its noun, as in "1 line" or "2 lines".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns `; did you mean "x"?` if one of `known` is close to `typed`, and otherwise an empty string.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    suggest(1, typed, known)
}

/// Works like [`did_you_mean`], with up to `limit` names, the closest first.
pub fn suggest<'a>(limit: usize, typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = head(typed, 100).to_lowercase();
    let similarity = |name: &str| {
        let is_part = typed.len() >= 4 && (name.contains(&typed) || typed.contains(name));
        strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()) + if is_part { 0.3 } else { 0.0 }
    };
    let mut close: Vec<(f64, &str)> =
        known.into_iter().map(|name| (similarity(head(name, 100)), name)).collect();
    close.retain(|(similarity, _)| *similarity >= 0.6);
    close.sort_by(|a, b| b.0.total_cmp(&a.0));
    let names: Vec<String> = close.iter().take(limit).map(|(_, name)| format!("\"{name}\"")).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// Returns whether `word` is one of `words`, which are separated by white space.
pub fn is_in(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|each| each == word)
}

/// Formats a duration as "0.4s", "12s", "3m 05s" or "2h 10m".
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_on_characters_and_show() {
        assert_eq!(clip("世界世界", 4), "世界世界");
        assert_eq!(clip("世界世界", 3), "世界…");
        assert_eq!(tail("a世界", 2), "世界");
        assert_eq!(tail("a", 0), "");
        assert_eq!(one_line(" a\n b\tc d e", 5), "a b …");
    }

    #[test]
    fn only_close_names_are_suggested() {
        let known = ["model_name", "provider", "read_file"];
        assert_eq!(did_you_mean("provder", known), "; did you mean \"provider\"?");
        assert_eq!(did_you_mean("model", known), "; did you mean \"model_name\"?");
        assert_eq!(did_you_mean("colour", known), "");
    }
}
