//! Looks for a quotation in a page by its words and figures, whatever the spacing, case and punctuation.

use memchr::memmem;
use pulldown_cmark::{Event, Parser};
use unicode_normalization::UnicodeNormalization;

/// Stands on both sides of a figure, so that "2" is not found in "12" or "2.5".
const FENCE: char = '|';

pub struct Wording {
    /// As it is stored, which suits plain text; and without its Markdown, with and without marks such as `[3]`.
    forms: [String; 3],
}

impl Wording {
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
        Self { forms: [fold(page), fold(&plain), fold(&outside_brackets(&plain).concat())] }
    }

    /// An ellipsis or an insertion in brackets parts a quotation into pieces, which must come in their order.
    pub fn holds(&self, quote: &str) -> bool {
        let quote = quote.replace("...", "…").replace(". . .", "…");
        let pieces: Vec<String> =
            outside_brackets(&quote).iter().flat_map(|part| part.split('…')).map(fold).collect();
        self.forms.iter().any(|form| {
            let rest = pieces.iter().try_fold(form.as_bytes(), |rest, piece| {
                rest.get(memmem::find(rest, piece.as_bytes())? + piece.len()..)
            });
            rest.is_some()
        })
    }
}

fn outside_brackets(text: &str) -> Vec<&str> {
    let mut parts = text.split('[');
    let after_bracket = |part| str::split_once(part, ']').map_or(part, |(_, rest)| rest);
    parts.next().into_iter().chain(parts.map(after_bracket)).collect()
}

/// Letters and figures alone. A figure keeps its sign, its separators and its unit.
fn fold(text: &str) -> String {
    let mut chars = text.nfkc().flat_map(char::to_lowercase).peekable();
    let (mut folded, mut last, mut is_in_figure) = (String::with_capacity(text.len()), ' ', false);
    while let Some(c) = chars.next() {
        let leads_to_digit = chars.peek().is_some_and(char::is_ascii_digit);
        let is_sign = matches!(c, '-' | '−') && leads_to_digit && last.is_whitespace();
        let is_figure =
            c.is_ascii_digit() || is_sign || (is_in_figure && leads_to_digit && matches!(c, '.' | ','));
        if std::mem::replace(&mut is_in_figure, is_figure) != is_figure {
            folded.push(FENCE);
        }
        if is_figure || c.is_alphanumeric() || "%$€£¥".contains(c) {
            folded.push(if is_sign { '-' } else { c });
        }
        last = c;
    }
    folded.extend(is_in_figure.then_some(FENCE));
    folded
}
