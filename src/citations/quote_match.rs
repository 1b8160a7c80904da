//! Looks for a quotation in a page by its words and figures, whatever the spacing, case and punctuation.

use memchr::memmem;
use pulldown_cmark::{Event, Parser};

use crate::documents::normalize_keeping_figures;

/// This character is put on both sides of a figure, so that "2" is not found in "12" or "2.5".
const FIGURE_DELIMITER: char = '|';

/// A page that is prepared for looking up quotations.
pub struct QuoteMatcher {
    /// Four forms of the page: as it is stored, which suits plain text; without its Markdown; also without
    /// footnote marks such as `[3]` or `^3`; and the columns of its tables.
    forms: [Normalized; 4],
}

/// A text that is reduced to its letters and figures.
#[derive(Default)]
struct Normalized {
    text: String,
    /// For each byte, whether it continues a word. This keeps "safe" from being found in "unsafe".
    continues_word: Vec<bool>,
}

impl QuoteMatcher {
    pub fn of(page: &str) -> Self {
        let mut plain = String::new();
        for event in Parser::new(page) {
            match event {
                Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
                    plain += &text
                }
                Event::SoftBreak | Event::HardBreak | Event::End(_) => plain.push(' '),
                _ => {}
            }
        }
        Self {
            forms: [
                normalize(page),
                normalize(&plain),
                normalize(&without_footnote_numbers(&outside_brackets(&plain).concat())),
                normalize(&table_columns(page)),
            ],
        }
    }

    /// Returns whether the page contains the quotation. An ellipsis or an insertion in brackets splits a
    /// quotation into pieces, which must appear in order.
    pub fn contains(&self, quote: &str) -> bool {
        let quote = quote.replace("...", "…").replace(". . .", "…");
        let pieces: Vec<String> = outside_brackets(&quote)
            .iter()
            .flat_map(|part| part.split('…'))
            .map(|piece| normalize(piece).text)
            .collect();
        self.forms.iter().any(|form| form.contains_in_order(&pieces))
    }
}

impl Normalized {
    /// Returns whether the pieces appear in order. The first must begin a word, and the last must end one.
    fn contains_in_order(&self, pieces: &[String]) -> bool {
        let is_edge = |at: usize| self.continues_word.get(at) != Some(&true);
        let mut from = 0;
        for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| !piece.is_empty()) {
            let is_first = index == 0;
            let is_last = index + 1 == pieces.len();
            let start = memmem::find_iter(&self.text.as_bytes()[from..], piece.as_bytes())
                .map(|offset| from + offset)
                .find(|&at| (!is_first || is_edge(at)) && (!is_last || is_edge(at + piece.len())));
            let Some(start) = start else { return false };
            from = start + piece.len();
        }
        true
    }
}

/// Returns the text of a page's tables column by column. In a PDF's table without borders, each line of a cell is a row.
fn table_columns(page: &str) -> String {
    let mut columns: Vec<String> = Vec::new();
    for row in page.lines().filter(|line| line.starts_with('|')) {
        for (index, cell) in row.split('|').enumerate() {
            columns.resize(columns.len().max(index + 1), String::new());
            columns[index] += cell;
        }
    }
    columns.concat()
}

/// Removes footnote numbers that are written as `^3`. One that follows 10 or a single digit is an exponent,
/// and stays.
fn without_footnote_numbers(text: &str) -> String {
    text.split('^').fold(String::new(), |kept, part| {
        let base = kept.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        match base.len() {
            _ if kept.is_empty() => part.to_owned(),
            1 => kept + "^" + part,
            2 if base == "10" => kept + "^" + part,
            _ => kept + part.trim_start_matches(|c: char| c.is_ascii_digit()),
        }
    })
}

fn outside_brackets(text: &str) -> Vec<&str> {
    let mut parts = text.split('[');
    let after_bracket = |part| str::split_once(part, ']').map_or(part, |(_, rest)| rest);
    parts.next().into_iter().chain(parts.map(after_bracket)).collect()
}

/// Reduces a text to its letters and figures, in lower case. A figure keeps its sign, its separators and its
/// unit.
fn normalize(text: &str) -> Normalized {
    let chars: Vec<char> = normalize_keeping_figures(text).chars().flat_map(char::to_lowercase).collect();
    let mut normalized = Normalized::default();
    let mut last = ' ';
    let mut is_in_figure = false;
    let mut push = |c: char, continues_word: bool| {
        normalized.text.push(c);
        normalized.continues_word.resize(normalized.text.len(), continues_word);
    };
    for (at, &c) in chars.iter().enumerate() {
        let leads_to_digit = chars.get(at + 1).is_some_and(char::is_ascii_digit);
        let is_sign =
            matches!(c, '-' | '−') && leads_to_digit && (last.is_whitespace() || "(=^".contains(last));
        let is_figure =
            c.is_ascii_digit() || is_sign || (is_in_figure && leads_to_digit && matches!(c, '.' | ','));
        if is_figure != is_in_figure {
            push(FIGURE_DELIMITER, false);
        }
        is_in_figure = is_figure;
        let compares =
            "<>≤≥".contains(c) && chars.iter().skip(at + 1).take(2).any(char::is_ascii_digit) && last != '\n';
        // In a script without spaces, a word may begin anywhere.
        let is_letter = |c: char| c.is_alphabetic() && c < '\u{e00}';
        if is_figure || c.is_alphanumeric() || compares || "%$€£¥".contains(c) {
            push(if is_sign { '-' } else { c }, is_letter(c) && is_letter(last));
        }
        last = c;
    }
    if is_in_figure {
        push(FIGURE_DELIMITER, false);
    }
    normalized
}
