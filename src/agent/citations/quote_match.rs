//! Looks for a quotation in a page by its words and figures, whatever the spacing, case and punctuation.

use memchr::memmem;
use pulldown_cmark::{Event, Parser};
use unicode_normalization::UnicodeNormalization;

/// Stands on both sides of a figure, so that "2" is not found in "12" or "2.5".
const FENCE: char = '|';

pub struct QuoteMatcher {
    /// As it is stored, which suits plain text; and without its Markdown, with and without marks such as `[3]` or `^3`.
    forms: [Folded; 3],
}

#[derive(Default)]
struct Folded {
    text: String,
    /// For each byte: whether it goes on with a word, so that "safe" is not found in "unsafe".
    is_within: Vec<bool>,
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
        Self { forms: [fold(page), fold(&plain), fold(&without_raised(&outside_brackets(&plain).concat()))] }
    }

    /// An ellipsis or an insertion in brackets parts a quotation into pieces, which must come in their order.
    pub fn holds(&self, quote: &str) -> bool {
        let quote = quote.replace("...", "…").replace(". . .", "…");
        let pieces: Vec<String> = outside_brackets(&quote)
            .iter()
            .flat_map(|part| part.split('…'))
            .map(|piece| fold(piece).text)
            .collect();
        self.forms.iter().any(|form| {
            let is_edge = |at: usize| form.is_within.get(at) != Some(&true);
            let end = pieces.iter().enumerate().filter(|(_, piece)| !piece.is_empty()).try_fold(
                0,
                |from, (n, piece)| {
                    let mut starts = memmem::find_iter(&form.text.as_bytes()[from..], piece.as_bytes())
                        .map(|at| from + at);
                    let start = starts.find(|at| {
                        (n > 0 || is_edge(*at)) && (n + 1 < pieces.len() || is_edge(at + piece.len()))
                    });
                    Some(start? + piece.len())
                },
            );
            end.is_some()
        })
    }
}

/// A raised number is a footnote's, unless it stands on 10 or on a single digit.
fn without_raised(text: &str) -> String {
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

/// Letters and figures alone. A figure keeps its sign, its separators and its unit.
fn fold(text: &str) -> Folded {
    let is_raised = |c: char| "⁰¹²³⁴⁵⁶⁷⁸⁹".contains(c);
    let marked = text.chars().scan(false, |was_raised, c| {
        Some([(!std::mem::replace(was_raised, is_raised(c)) && is_raised(c)).then_some('^'), Some(c)])
    });
    let chars: Vec<char> = marked.flatten().flatten().nfkc().flat_map(char::to_lowercase).collect();
    let (mut folded, mut last, mut is_in_figure) = (Folded::default(), ' ', false);
    let mut push = |c: char, is_within: bool| {
        folded.text.push(c);
        folded.is_within.resize(folded.text.len(), is_within);
    };
    for (at, &c) in chars.iter().enumerate() {
        let leads_to_digit = chars.get(at + 1).is_some_and(char::is_ascii_digit);
        let is_sign =
            matches!(c, '-' | '−') && leads_to_digit && (last.is_whitespace() || "(=^".contains(last));
        let is_figure =
            c.is_ascii_digit() || is_sign || (is_in_figure && leads_to_digit && matches!(c, '.' | ','));
        if std::mem::replace(&mut is_in_figure, is_figure) != is_figure {
            push(FENCE, false);
        }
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
        push(FENCE, false);
    }
    folded
}
