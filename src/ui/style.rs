//! Colours text, and keeps text from outside, such as a model's or a tool's, from controlling the terminal.

use std::borrow::Cow;
use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};

use crate::config::Environment;

/// The meaning of a piece of text, which decides its colour.
#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Quiet,
    Strong,
    Name,
    Good,
    Warning,
    Bad,
}

/// Colours text for one output stream, or leaves it plain if that stream takes no colour.
#[derive(Clone, Copy)]
pub struct Palette {
    has_colour: bool,
}

impl Palette {
    pub const PLAIN: Self = Self { has_colour: false };

    /// Creates the palette for a stream. It uses colour only on a terminal, and only if `NO_COLOR` is unset
    /// and `TERM` is not `dumb`.
    pub fn new(env: &Environment, stream: &impl IsTerminal) -> Self {
        Self {
            has_colour: stream.is_terminal()
                && env.get("NO_COLOR").is_none()
                && env.get("TERM") != Some("dumb"),
        }
    }

    /// Returns the text, [sanitised](sanitize) and in the tone's colour.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = match tone {
            _ if !self.has_colour || text.is_empty() => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Quiet => Style::new().dimmed(),
            Tone::Strong => Style::new().bold(),
            Tone::Name => AnsiColor::Cyan.on_default(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        if style.is_plain() {
            sanitize(text).into_owned()
        } else {
            format!("{style}{}{style:#}", sanitize(text))
        }
    }
}

/// Replaces control characters, and characters that reorder a line, with visible escapes. Line feeds and tabs
/// are kept.
pub fn sanitize(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202d}' | '\u{202e}');
    if is_printable_ascii(text) || !text.contains(is_active) {
        return text.into();
    }
    let escape = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.replace("\r\n", "\n").chars().map(escape).collect::<String>().into()
}

/// Returns whether the text is all printable ASCII. Such text needs no escaping, and its width is its length.
pub(super) fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_character_but_printable_ascii_is_noticed_in_any_place() {
        for (c, place) in ('\0'..='\u{2ff}').flat_map(|c| (0..18).map(move |place| (c, place))) {
            let mut text = " ~".repeat(9);
            text.insert(place, c);
            assert_eq!(is_printable_ascii(&text), matches!(c, ' '..='~'), "{text:?}");
        }
    }
}
