//! Turns a terminal's bytes into keys and pastes. A paste that is not marked is known by its speed.

use std::time::Duration;

/// The most that a prompt holds. Of a longer paste, only enough is kept to show that it is too long.
pub const MAX_PASTE_BYTES: usize = 4 << 20;
const ESC: u8 = 0x1b;
const PASTE_END: &[u8] = b"\x1b[201~";
/// Anything longer is no key.
const MAX_SEQUENCE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Enter,
    /// Shift+Enter and Alt+Enter.
    NewLine,
    Tab,
    BackTab,
    Esc,
    Backspace,
    Delete,
    Up,
    Down,
    Left,
    Right,
    WordLeft,
    WordRight,
    Home,
    End,
    PageUp,
    PageDown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Key(Key),
    /// Its lines end in line feeds.
    Paste(String),
    Wheel {
        is_up: bool,
    },
    Click {
        x: u16,
        y: u16,
    },
    Background {
        is_light: bool,
    },
}

#[derive(Default)]
pub struct Decoder {
    inputs: Vec<Input>,
    /// The start of a sequence or of a character.
    rest: Vec<u8>,
    /// A marked paste that has yet to end.
    paste: Option<Vec<u8>>,
    line_ends: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        let all = [&std::mem::take(&mut self.rest), bytes].concat();
        let mut rest = all.as_slice();
        while let Some(used) = if self.paste.is_some() { self.pasted(rest) } else { self.decode(rest) } {
            rest = &rest[used..];
        }
        self.rest = rest.to_vec();
    }

    /// How long to wait for more before [`take`](Self::take). `None` if there is nothing to take.
    pub fn patience(&self, is_hurried: bool) -> Option<Duration> {
        let is_burst = is_hurried || self.inputs.len() > 1;
        Some(Duration::from_millis(match (self.rest.as_slice(), self.line_ends) {
            _ if self.paste.is_some() => 5_000,
            ([ESC] | [ESC, ESC], _) => 20,
            ([ESC, next], _) if !b"[]O".contains(next) => 20,
            ([_, ..], _) => 200,
            _ if self.inputs.is_empty() => return None,
            (_, 0) if self.inputs.len() < 64 => 0,
            (_, 1) if !is_burst => 0,
            _ => 25,
        }))
    }

    pub fn take(&mut self) -> Vec<Input> {
        let Self { mut inputs, rest, paste, .. } = std::mem::take(self);
        match paste {
            Some(paste) => inputs.push(as_paste(&String::from_utf8_lossy(&[paste, rest].concat()))),
            None if rest.iter().all(|byte| *byte == ESC) => {
                inputs.extend(rest.iter().map(|_| Input::Key(Key::Esc)))
            }
            None => {}
        }
        inputs
            .chunk_by(|a, b| as_text(a).is_some() && as_text(b).is_some())
            .flat_map(unmarked_paste)
            .collect()
    }

    /// This and the next return how many bytes they used, or `None` if they need more.
    fn pasted(&mut self, bytes: &[u8]) -> Option<usize> {
        let paste = self.paste.as_mut()?;
        let end = memchr::memmem::find(bytes, PASTE_END);
        let sure = end.unwrap_or(bytes.len().saturating_sub(PASTE_END.len()));
        paste.extend(bytes[..sure].iter().take((2 * MAX_PASTE_BYTES + 2).saturating_sub(paste.len())));
        if end.is_none() {
            return (sure > 0).then_some(sure);
        }
        self.inputs.push(as_paste(&String::from_utf8_lossy(&self.paste.take()?)));
        Some(sure + PASTE_END.len())
    }

    fn decode(&mut self, bytes: &[u8]) -> Option<usize> {
        let key = |key, used| (Some(Input::Key(key)), used);
        let (input, used) = match bytes {
            [] | [ESC] | [ESC, b'O' | b']' | ESC] => return None,
            // Some terminals send Alt with an arrow like this.
            [ESC, ESC, b'[', ..] => (None, 1),
            [ESC, b'[', b'M', report @ ..] => {
                let [button, x, y] = report.first_chunk()?.map(|byte| u32::from(byte.saturating_sub(32)));
                (mouse(button, x, y), 6)
            }
            [ESC, b'[', body @ ..] => match body.iter().position(|byte| !(0x20..0x40).contains(byte)) {
                Some(3) if body.starts_with(b"200~") => {
                    self.paste = Some(Vec::new());
                    (None, 6)
                }
                Some(end) => (sequence(&String::from_utf8_lossy(&body[..end]), body[end]), end + 3),
                None => (None, (bytes.len() > MAX_SEQUENCE_BYTES).then_some(bytes.len())?),
            },
            [ESC, b']', body @ ..] if body[0].is_ascii_digit() => {
                match body.iter().position(|byte| matches!(byte, 0x07 | b'\\')) {
                    Some(end) => (background(&String::from_utf8_lossy(&body[..end])), end + 3),
                    None => (None, (bytes.len() > MAX_SEQUENCE_BYTES).then_some(bytes.len())?),
                }
            }
            [ESC, b'O', last, ..] => (sequence("", *last), 3),
            // Alt with a key that means nothing is no Esc. Only text that follows at once shows that it was one.
            [ESC, next @ b' '..=b'~', after @ ..] if with_alt(char::from(*next)).is_none() => {
                match after.first()? {
                    &ESC => (None, 2),
                    _ => key(Key::Esc, 1),
                }
            }
            [ESC, next, ..] => with_alt(char::from(*next)).map_or(key(Key::Esc, 1), |alt| key(alt, 2)),
            _ => {
                let start = bytes[..bytes.len().min(4)].utf8_chunks().next()?;
                match start.valid().chars().next() {
                    Some(c) => key(plain(c), c.len_utf8()),
                    None if start.invalid().len() == bytes.len() => return None,
                    None => (None, start.invalid().len()),
                }
            }
        };
        self.line_ends += usize::from(matches!(input.as_ref().and_then(as_text), Some('\r' | '\n')));
        self.inputs.extend(input);
        Some(used)
    }
}

fn plain(c: char) -> Key {
    match c {
        '\r' => Key::Enter,
        '\t' => Key::Tab,
        '\x1b' => Key::Esc,
        '\x7f' | '\x08' => Key::Backspace,
        '\x1f' => Key::Ctrl('/'),
        '\0'..' ' => Key::Ctrl(char::from(c as u8 | 0x60)),
        _ => Key::Char(c),
    }
}

fn with_alt(c: char) -> Option<Key> {
    match c {
        '\r' => Some(Key::NewLine),
        '\x7f' => Some(Key::Ctrl('w')),
        'b' => Some(Key::WordLeft),
        'f' => Some(Key::WordRight),
        _ => None,
    }
}

fn sequence(parameters: &str, last: u8) -> Option<Input> {
    let part = |field: usize, part: usize| {
        parameters.trim_start_matches('<').split(';').nth(field)?.split(':').nth(part)?.parse::<u32>().ok()
    };
    if parameters.starts_with('<') {
        return mouse(part(0, 0)?, part(1, 0)?, part(2, 0)?).filter(|_| last == b'M');
    }
    // Shift, Alt and Ctrl. The bits above them are the lock keys.
    let modifiers = part(1, 0).unwrap_or(1).saturating_sub(1) & 0b111;
    Some(Input::Key(match (last, part(0, 0)) {
        (b'A', _) | (b'u', Some(57419)) => Key::Up,
        (b'B', _) | (b'u', Some(57420)) => Key::Down,
        (b'C', _) if modifiers > 1 => Key::WordRight,
        (b'D', _) if modifiers > 1 => Key::WordLeft,
        (b'C', _) | (b'u', Some(57418)) => Key::Right,
        (b'D', _) | (b'u', Some(57417)) => Key::Left,
        (b'H', _) | (b'~', Some(1 | 7)) => Key::Home,
        (b'F', _) | (b'~', Some(4 | 8)) => Key::End,
        (b'M', None) | (b'u', Some(57414)) => Key::Enter,
        (b'Z', _) => Key::BackTab,
        // F1.
        (b'P', _) | (b'~', Some(11)) => Key::Ctrl('/'),
        (b'~', Some(3)) => Key::Delete,
        (b'~', Some(5)) => Key::PageUp,
        (b'~', Some(6)) => Key::PageDown,
        (b'~', Some(27)) => modified(part(2, 0)?, modifiers)?,
        // With another alphabet, the third part is the key in the same place of a Latin layout.
        (b'u', Some(code)) => {
            modified(part(0, 2).filter(|_| code > 127 && modifiers > 1).unwrap_or(code), modifiers)?
        }
        _ => return None,
    }))
}

fn modified(code: u32, modifiers: u32) -> Option<Key> {
    // Keys with no character are numbered in the area for private use.
    let c = char::from_u32(code).filter(|c| !('\u{e000}'..='\u{f8ff}').contains(c))?;
    match (c, modifiers) {
        ('\r', 1..) => Some(Key::NewLine),
        ('\t', 1) => Some(Key::BackTab),
        ('\x7f', 2..) => Some(Key::Ctrl('w')),
        ('_' | '?' | '7', 4..) => Some(Key::Ctrl('/')),
        ('[', 4..) => Some(Key::Esc),
        ('m', 4..) => Some(Key::Enter),
        ('h', 4..) => Some(Key::Backspace),
        (_, 4..) => Some(Key::Ctrl(c.to_ascii_lowercase())),
        (_, 2..) => with_alt(c),
        _ => Some(plain(c)),
    }
}

fn mouse(button: u32, x: u32, y: u32) -> Option<Input> {
    match button {
        0 => Some(Input::Click {
            x: x.checked_sub(1)?.try_into().ok()?,
            y: y.checked_sub(1)?.try_into().ok()?,
        }),
        64 | 65 => Some(Input::Wheel { is_up: button == 64 }),
        _ => None,
    }
}

fn background(report: &str) -> Option<Input> {
    let channels = report.strip_prefix("11;rgb:")?.split('/');
    let weighed = channels
        .zip([3, 6, 1])
        .map(|(hex, weight)| Some(u32::from_str_radix(hex.get(..2)?, 16).ok()? * weight));
    Some(Input::Background { is_light: weighed.sum::<Option<u32>>()? > 1_275 })
}

fn as_paste(text: &str) -> Input {
    Input::Paste(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn as_text(input: &Input) -> Option<char> {
    match input {
        Input::Key(Key::Char(c)) => Some(*c),
        Input::Key(Key::Enter) => Some('\r'),
        Input::Key(Key::Ctrl('j')) => Some('\n'),
        Input::Key(Key::Tab) => Some('\t'),
        _ => None,
    }
}

/// Keys that came together are a paste if text follows a line end or a tab, or a `?` that would open the help.
fn unmarked_paste(keys: &[Input]) -> Vec<Input> {
    let text: String = keys.iter().filter_map(as_text).collect();
    let inner = text.trim_end_matches(['\r', '\n', '\t']);
    let is_paste = inner.trim_start_matches('\t').contains(['\r', '\n', '\t'])
        || inner.starts_with('?') && inner.len() > 1
        || inner.len() > 256;
    match text.strip_suffix('\r') {
        _ if !is_paste => keys.to_vec(),
        // A paste ends all its lines in one way, so this Enter is a key.
        Some(typed) if !typed.contains('\r') => vec![as_paste(typed), Input::Key(Key::Enter)],
        _ => vec![as_paste(&text)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result must not depend on where the reads end.
    fn decode(bytes: &str) -> Vec<Input> {
        let in_pieces = |size| {
            let mut decoder = Decoder::default();
            bytes.as_bytes().chunks(size).for_each(|piece| decoder.push(piece));
            decoder.take()
        };
        (1..8).for_each(|size| assert_eq!(in_pieces(size), in_pieces(4096), "{bytes:?} in pieces of {size}"));
        in_pieces(4096)
    }

    #[test]
    fn a_key_means_the_same_in_every_protocol() {
        let spellings: [(Key, &[&str]); 8] = [
            (Key::NewLine, &["\x1b\r", "\x1b[13;2u", "\x1b[27;2;13~"]),
            (Key::Ctrl('/'), &["\x1f", "\x1b[47;5u", "\x1b[27;5;47~", "\x1bOP"]),
            (Key::Ctrl('c'), &["\x03", "\x1b[99;5u", "\x1b[99;133u", "\x1b[1089::99;5u"]),
            (Key::Esc, &["\x1b", "\x1b[27u"]),
            (Key::BackTab, &["\x1b[Z", "\x1b[9;2u"]),
            (Key::Home, &["\x1b[H", "\x1bOH", "\x1b[1~"]),
            (Key::WordLeft, &["\x1bb", "\x1b[1;5D", "\x1b[98;3u"]),
            (Key::Char('中'), &["中"]),
        ];
        for (key, spellings) in spellings {
            spellings.iter().for_each(|bytes| assert_eq!(decode(bytes), [Input::Key(key)], "{bytes:?}"));
        }
        assert_eq!(decode("\x1b\x1b"), [Input::Key(Key::Esc), Input::Key(Key::Esc)]);
        assert_eq!(decode("\x1bd\x1bd"), []);
        assert_eq!(decode("\x1b\x1b[D"), [Input::Key(Key::Left)]);
        assert_eq!(decode("\x1b]11;rgb:ffff/fafa/f0f0\x1b\\"), [Input::Background { is_light: true }]);
    }

    #[test]
    fn a_paste_is_one_text_whether_marked_or_not() {
        for end in ["\r", "\n", "\r\n"] {
            let text = ["有几个问题:", "\ttwo", "三", ""].join(end);
            for bytes in [format!("\x1b[200~{text}\x1b[201~"), text] {
                assert_eq!(decode(&bytes), [Input::Paste("有几个问题:\n\ttwo\n三\n".into())], "{bytes:?}");
            }
        }
        assert_eq!(decode("y\r"), [Input::Key(Key::Char('y')), Input::Key(Key::Enter)]);
    }

    #[test]
    fn no_bytes_make_it_panic() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5_000 {
            let mut decoder = Decoder::default();
            let byte = |_| *random.choice(b"\x1b\x1b[[]OM<;:~u01239\r\x07\xe4\xb8\xff").unwrap();
            decoder.push(&(0..24).map(byte).collect::<Vec<u8>>());
            decoder.take();
            assert_eq!(decoder.patience(false), None);
        }
    }
}
