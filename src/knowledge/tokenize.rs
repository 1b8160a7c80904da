//! Prepares texts and queries for the full-text index, which splits words only at spaces and punctuation.

use unicode_normalization::char::is_combining_mark;

use crate::documents::normalize_keeping_figures;
use crate::messages::text::one_line;

/// A zero-width space, which is put between two tokens and taken out of a snippet again.
const TOKEN_SEPARATOR: char = '\u{200b}';
const MAX_QUERY_CHARS: usize = 1000;

/// Prepares a text for the index. In a script without spaces each character becomes a token, so that a phrase finds
/// any part of a sentence.
pub fn searchable(text: &str) -> String {
    if text.is_ascii() {
        return text.to_owned();
    }
    let mut separated = String::with_capacity(text.len());
    let mut was_unspaced = false;
    for c in normalize_keeping_figures(text).chars() {
        if !is_combining_mark(c) {
            if was_unspaced || is_unspaced(c) {
                separated.push(TOKEN_SEPARATOR);
            }
            was_unspaced = is_unspaced(c);
        }
        separated.push(c);
    }
    separated
}

/// Turns a snippet from the index back into one line of ordinary text.
pub fn readable(snippet: &str) -> String {
    one_line(&plain(snippet), 240)
}

/// Takes out what [`searchable`] has put into a text.
pub fn plain(text: &str) -> String {
    text.replace(TOKEN_SEPARATOR, "")
}

/// One way to search for a query. In the FTS5 queries every term is quoted, so no text is ever read as syntax.
pub enum SearchAttempt {
    /// An FTS5 query that needs all the terms.
    All(String),
    /// Plain text, which may lie inside a word.
    Within(String),
    /// An FTS5 query that needs any of the terms.
    Any(String),
}

/// Returns the ways to search for a text, from the strictest to the loosest.
pub fn queries(text: &str) -> Result<Vec<SearchAttempt>, String> {
    if text.chars().count() > MAX_QUERY_CHARS {
        return Err(format!("a search takes at most {MAX_QUERY_CHARS} characters"));
    }
    let text = searchable(text).replace('\0', " ");
    let in_quotes_or_not = text.split('"').enumerate();
    let terms =
        in_quotes_or_not.flat_map(|(n, part)| part.split(move |c: char| n % 2 == 0 && c.is_whitespace()));
    let terms: Vec<&str> = terms.filter(|term| term.contains(char::is_alphanumeric)).collect();
    let pairs =
        |term: &&str| match term.split(TOKEN_SEPARATOR).filter(|token| !token.is_empty()).collect::<Vec<_>>()
        {
            tokens if tokens.len() > 2 => {
                tokens.windows(2).map(|pair| format!("\"{}\"", pair.join(" "))).collect()
            }
            _ => vec![format!("\"{term}\"")],
        };
    let all =
        |suffix: &str| terms.iter().map(|term| format!("\"{term}\"{suffix}")).collect::<Vec<_>>().join(" ");
    let any = terms.iter().flat_map(pairs).collect::<Vec<_>>().join(" OR ");
    let within = (terms.len() == 1).then(|| SearchAttempt::Within(terms.concat()));
    let attempts = [SearchAttempt::All(all("")), SearchAttempt::All(all("*"))]
        .into_iter()
        .chain(within)
        .chain([SearchAttempt::Any(any)]);
    Ok(attempts.filter(|_| !terms.is_empty()).collect())
}

/// Returns whether a character is Chinese, Japanese, Korean, Thai, Lao, Burmese or Khmer.
fn is_unspaced(c: char) -> bool {
    matches!(
        u32::from(c),
        0x0e00..=0x0eff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3005..=0x3007 | 0x3040..=0x31ff | 0x3400..=0x9fff
            | 0xac00..=0xd7af | 0xf900..=0xfaff | 0x20000..=0x3ffff
    )
}
