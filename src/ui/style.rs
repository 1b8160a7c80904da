//! Colour, and the rule that outside text never controls the terminal.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use crate::config::Environment;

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

#[derive(Clone, Copy)]
pub struct Palette {
    has_colour: bool,
}

impl Palette {
    pub const PLAIN: Self = Self { has_colour: false };

    pub fn new(env: &Environment, stream: &impl IsTerminal) -> Self {
        Self {
            has_colour: stream.is_terminal()
                && env.get("NO_COLOR").is_none()
                && env.get("TERM") != Some("dumb"),
        }
    }

    /// The text is made inert on the way.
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

/// Shows control characters, and those that reorder a line, as escapes. Line feeds and tabs stay.
pub fn sanitize(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202d}' | '\u{202e}');
    if is_plain(text) || !text.contains(is_active) {
        return text.into();
    }
    let escape = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.replace("\r\n", "\n").chars().map(escape).collect::<String>().into()
}

/// Whether it is all printable ASCII, which is quick to tell and needs no further look.
pub(super) fn is_plain(text: &str) -> bool {
    const LOW: u64 = u64::MAX / 255;
    // Eight bytes at once: the top bit ends up set in a byte below 0x20, and in one above 0x7e.
    let is_plain_word =
        |word: u64| (word.wrapping_sub(LOW * 0x20) | word.wrapping_add(LOW) | word) & (LOW * 0x80) == 0;
    let (words, rest) = text.as_bytes().as_chunks::<8>();
    words.iter().all(|word| is_plain_word(u64::from_le_bytes(*word)))
        && rest.iter().all(|byte| matches!(byte, b' '..=b'~'))
}

/// "0.4s", "12s", "3m 05s", "2h 10m".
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
    fn any_character_but_printable_ascii_is_noticed_in_any_place() {
        for (c, place) in ('\0'..='\u{2ff}').flat_map(|c| (0..18).map(move |place| (c, place))) {
            let mut text = " ~".repeat(9);
            text.insert(place, c);
            assert_eq!(is_plain(&text), matches!(c, ' '..='~'), "{text:?}");
        }
    }
}
