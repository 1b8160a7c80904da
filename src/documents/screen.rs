//! What a terminal would show of a program's output.
//!
//! Colours and other escape sequences are dropped, and a line that is redrawn is kept once. Lines never wrap, and
//! each character is one column. The caller stores the text. It gets each change as an [`Update`] to the end of what
//! it has stored, so the stored text is complete at every moment and a crash loses none of it.

use std::borrow::Cow;
use std::ops::Range;

use vte::{Params, Parser, Perform};

/// The height that absolute positions and "clear the screen" refer to. Earlier lines are the scrollback.
const ROWS: usize = 50;
/// No escape sequence moves the cursor further than this beyond the end of a line.
const COLUMNS: usize = 500;
/// Past this point in a line the cursor stays where it is, since counting its column for each move would take too long.
const REDRAWN_LINE_BYTES: usize = 4096;
/// At least this much of the latest text can still be redrawn.
const WINDOW_BYTES: usize = 64 << 10;
/// Secrets are looked for from this many bytes before a change, since one may start in earlier output.
const SECRET_BYTES: usize = 1024;

/// A minimal terminal emulator, which turns a program's output into plain text.
#[derive(Default)]
pub struct Screen {
    parser: Parser,
    /// Whether the current line has had a control character, so that the parser may be inside a sequence.
    is_parsing: bool,
    window: Window,
}

/// A change to the stored text. The caller removes `erased` bytes from its end, and then appends `text`.
pub struct Update {
    pub erased: usize,
    pub text: String,
}

impl Screen {
    /// Renders the whole output of a finished program.
    pub fn render(output: &str) -> String {
        Self::default().print(output, |text| text.into()).text
    }

    /// Processes the next piece of output, and returns the change to the stored text. `hide` removes secrets from
    /// the rendered text, since a secret may only be recognisable once the colour codes inside it are gone.
    pub fn print(&mut self, output: &str, hide: impl Fn(&str) -> Cow<str>) -> Update {
        let stored = self.window.text.len();
        self.window.unchanged = stored;
        let is_at_end = self.window.cursor == stored && self.window.padding == 0;
        if !self.is_parsing && is_at_end && !has_controls(output) {
            self.window.text.push_str(output);
            self.window.cursor += output.len();
        } else {
            for line in output.split_inclusive('\n') {
                self.parse(line);
            }
        }
        self.window.hide(hide);
        let unchanged = self.window.unchanged;
        let text = self.window.text.split_at(unchanged).1.to_owned();
        self.window.shrink();
        Update { erased: stored - unchanged, text }
    }

    /// Returns a warning if carriage returns have overwritten text and may have been data, as in a file with such
    /// line ends.
    pub fn note(&self) -> Option<&'static str> {
        (self.window.has_overwritten && !self.window.has_escape_sequences).then_some(
            "carriage returns have overwritten some text, as on a terminal; `| cat -v` shows all of it",
        )
    }

    /// Returns the last `count` lines of the text so far.
    pub fn last_lines(&self, count: usize) -> &str {
        let text = self.window.text.trim_end();
        let start = memchr::memrchr_iter(b'\n', text.as_bytes()).nth(count.saturating_sub(1));
        text.split_at(start.map_or(0, |newline| newline + 1)).1
    }

    fn parse(&mut self, line: &str) {
        let content = line.strip_suffix('\n');
        self.parser.advance(&mut self.window, content.unwrap_or(line).as_bytes());
        self.is_parsing |= has_controls(line);
        if content.is_some() {
            // A sequence that is never closed must not swallow the lines after it.
            if std::mem::take(&mut self.is_parsing) {
                self.parser = Parser::new();
            }
            self.window.line_feed();
        }
    }
}

fn has_controls(text: &str) -> bool {
    text.chars().any(|c| c.is_control() && c != '\n' && c != '\t')
}

/// The latest text, which can still be redrawn, and the cursor in it. Offsets count bytes, and lie between
/// characters.
#[derive(Default)]
struct Window {
    text: String,
    cursor: usize,
    /// How many columns the cursor is beyond the end of its line.
    padding: usize,
    /// The text before this offset is as the caller has stored it.
    unchanged: usize,
    /// The text before this offset was scrollback when the screen was last cleared.
    scrollback: usize,
    /// The start of the line and the column of a saved cursor.
    saved: Option<(usize, usize)>,
    /// Whether text has been printed over other text that does not look like a progress line.
    has_overwritten: bool,
    has_escape_sequences: bool,
}

impl Window {
    fn line_start(&self, at: usize) -> usize {
        memchr::memrchr(b'\n', &self.text.as_bytes()[..at]).map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        memchr::memchr(b'\n', &self.text.as_bytes()[at..]).map_or(self.text.len(), |distance| at + distance)
    }

    fn column(&self) -> usize {
        let before = self.text.get(self.line_start(self.cursor)..self.cursor).unwrap_or_default();
        before.chars().count() + self.padding
    }

    /// Returns whether the cursor is within [`REDRAWN_LINE_BYTES`] of the start of its line.
    fn can_move(&self) -> bool {
        let Some(start) = self.cursor.checked_sub(REDRAWN_LINE_BYTES) else { return true };
        memchr::memrchr(b'\n', &self.text.as_bytes()[start..self.cursor]).is_some()
    }

    /// Returns the start of the screen's first line.
    fn top(&self) -> usize {
        let above = memchr::memrchr_iter(b'\n', self.text.as_bytes()).nth(ROWS - 1);
        above.map_or(0, |newline| newline + 1).max(self.line_start(self.scrollback.min(self.text.len())))
    }

    fn replace(&mut self, range: Range<usize>, new: &str) {
        if !range.is_empty() || !new.is_empty() {
            self.unchanged = self.unchanged.min(range.start);
            self.text.replace_range(range, new);
        }
    }

    /// Puts the cursor in a column of the line that holds the offset `line`.
    fn go_to(&mut self, line: usize, column: usize) {
        self.cursor = self.line_start(line);
        self.padding = column.min(REDRAWN_LINE_BYTES);
        while self.padding > 0
            && let Some(next) = self.under_cursor()
        {
            self.cursor += next.len_utf8();
            self.padding -= 1;
        }
        self.padding = self.padding.min(COLUMNS);
    }

    fn under_cursor(&self) -> Option<char> {
        self.text.split_at(self.cursor).1.chars().next().filter(|next| *next != '\n')
    }

    fn up(&mut self, lines: usize, column: usize) {
        let above = memchr::memrchr_iter(b'\n', &self.text.as_bytes()[..self.cursor]).take(lines).last();
        self.go_to(above.unwrap_or(self.cursor), column);
    }

    fn down(&mut self, lines: usize, column: usize) {
        let mut added = 0;
        for _ in 0..lines {
            let end = self.line_end(self.cursor);
            if end == self.text.len() {
                if added == ROWS {
                    break;
                }
                self.text.push('\n');
                added += 1;
            }
            self.cursor = end + 1;
        }
        self.go_to(self.cursor, column);
    }

    fn left(&mut self, columns: usize) {
        let in_text = columns.saturating_sub(self.padding);
        self.padding = self.padding.saturating_sub(columns);
        let passed = self.text.split_at(self.cursor).0.chars().rev().take_while(|c| *c != '\n').take(in_text);
        self.cursor -= passed.map(char::len_utf8).sum::<usize>();
    }

    fn line_feed(&mut self) {
        // Programs wipe the rest of a longer line with spaces.
        let rest = self.cursor..self.line_end(self.cursor);
        if self.text.as_bytes()[rest.clone()].iter().all(|byte| *byte == b' ') {
            self.replace(rest, "");
        }
        self.down(1, 0);
    }

    /// Erases to the end of the line in mode 0, from its start in mode 1, and otherwise all of it.
    fn erase_in_line(&mut self, mode: usize) {
        let start = self.line_start(self.cursor);
        let end = self.line_end(self.cursor);
        if mode == 0 {
            return self.replace(self.cursor..end, "");
        }
        let column = self.column();
        let after_cursor = self.cursor + self.under_cursor().map_or(0, char::len_utf8);
        if mode == 1 && after_cursor < end {
            self.replace(start..after_cursor, &" ".repeat(column + 1));
        } else {
            self.replace(start..end, "");
        }
        self.go_to(start, column);
    }

    fn clear(&mut self) {
        let top = self.top();
        self.replace(top..self.text.len(), "");
        self.scrollback = top;
        self.go_to(top, 0);
    }

    fn enter_alternate_screen(&mut self) {
        self.go_to(self.text.len(), 0);
        if self.under_cursor().is_some() {
            self.down(1, 0);
        }
        self.scrollback = self.text.len();
    }

    fn save_cursor(&mut self) {
        self.saved = Some((self.line_start(self.cursor), self.column()));
    }

    fn restore_cursor(&mut self) {
        if let Some((line, column)) = self.saved {
            self.go_to(line.min(self.text.len()), column);
        }
    }

    fn hide(&mut self, hide: impl Fn(&str) -> Cow<str>) {
        let start = self.text.floor_char_boundary(self.unchanged.saturating_sub(SECRET_BYTES));
        if let Cow::Owned(hidden) = hide(self.text.split_at(start).1) {
            self.replace(start..self.text.len(), &hidden);
            self.cursor = self.text.len();
            self.padding = 0;
        }
    }

    /// Forgets the text that is too old to be redrawn.
    fn shrink(&mut self) {
        if self.text.len() > 2 * WINDOW_BYTES {
            let old = self.text.floor_char_boundary(self.text.len() - WINDOW_BYTES);
            self.text.drain(..old);
            self.cursor = self.cursor.saturating_sub(old);
            self.scrollback = self.scrollback.saturating_sub(old);
            self.saved = self.saved.and_then(|(line, column)| Some((line.checked_sub(old)?, column)));
        }
    }
}

impl Perform for Window {
    fn print(&mut self, character: char) {
        if character.is_control() && character != '\t' {
            return;
        }
        let padding = std::mem::take(&mut self.padding);
        if self.cursor == self.text.len() {
            self.text.extend(std::iter::repeat_n(' ', padding).chain([character]));
        } else {
            let covered = self.under_cursor().map_or(0, char::len_utf8);
            if self.cursor == self.line_start(self.cursor) {
                let line = self.text.get(self.cursor..self.line_end(self.cursor)).unwrap_or_default();
                self.has_overwritten |=
                    !line.trim().is_empty() && !line.contains('%') && !line.contains("--:--");
            }
            self.replace(self.cursor..self.cursor + covered, &format!("{:padding$}{character}", ""));
        }
        self.cursor += padding + character.len_utf8();
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            // A NUL is shown, since it separates the names that `find -print0` prints, and is a sign of UTF-16.
            0 => {
                for character in "\\x00".chars() {
                    self.print(character);
                }
            }
            b'\t' => self.print('\t'),
            b'\r' if self.can_move() => self.go_to(self.cursor, 0),
            0x08 => self.left(1),
            0x0b | 0x0c => self.line_feed(),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let number =
            |at: usize| params.iter().nth(at).and_then(<[u16]>::first).map_or(0, |n| usize::from(*n));
        let count = number(0).max(1);
        self.has_escape_sequences = true;
        match (intermediates, action) {
            _ if !self.can_move() => {}
            ([], 'A') => self.up(count, self.column()),
            ([], 'B') => self.down(count, self.column()),
            ([], 'C') => self.go_to(self.cursor, self.column() + count),
            ([], 'D') => self.left(count),
            ([], 'E') => self.down(count, 0),
            ([], 'F') => self.up(count, 0),
            ([], 'G' | '`') => self.go_to(self.cursor, count - 1),
            ([], 'H' | 'f') => {
                self.scrollback = self.top();
                self.cursor = self.scrollback;
                self.down(count.min(ROWS) - 1, number(1).max(1) - 1);
            }
            ([], 'J') if number(0) == 0 => self.replace(self.cursor..self.text.len(), ""),
            ([], 'J') if number(0) == 2 => self.clear(),
            ([], 'K') => self.erase_in_line(number(0)),
            ([], 's') => self.save_cursor(),
            ([], 'u') => self.restore_cursor(),
            ([b'?'], 'h') if number(0) == 1049 => self.enter_alternate_screen(),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            _ if !self.can_move() => {}
            ([], b'7') => self.save_cursor(),
            ([], b'8') => self.restore_cursor(),
            ([], b'M') => self.up(1, self.column()),
            ([], b'c') => self.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the stored text after the output has arrived in pieces of this many characters.
    fn stored(output: &str, piece_chars: usize) -> String {
        let mut screen = Screen::default();
        let mut stored = String::new();
        for piece in output.chars().collect::<Vec<_>>().chunks(piece_chars) {
            let update = screen.print(&String::from_iter(piece), |text| match text.contains("hush") {
                true => text.replace("hush", "*").into(),
                false => text.into(),
            });
            stored.truncate(stored.len() - update.erased);
            stored += &update.text;
        }
        stored
    }

    #[test]
    fn the_text_is_what_a_terminal_shows_however_the_output_is_split() {
        for (output, shown) in [
            ("a\tb  \n\n世界", "a\tb  \n\n世界"),
            ("one\r\ntwo\r\n", "one\ntwo\n"),
            ("a\0b\0", "a\\x00b\\x00"),
            ("\x1b[1;31merror\x1b(B\x1b[m: x\x07", "error: x"),
            ("\x1b]8;;http://a.test\x1b\\link\x1b]8;;\x07", "link"),
            ("1%\r50%\r100%\ndone", "100%\ndone"),
            ("é世界\rab", "ab界"),
            ("waiting\r       \rok\n", "ok\n"),
            ("waiting\r\x1b[Kok", "ok"),
            ("waiting\x1b[2K\x1b[1Gok", "ok"),
            ("abcd\x1b[3D\x1b[1K", "  cd"),
            ("|\x08/\x08-\x08done", "done"),
            ("a 1\nb 1\n\x1b[2A\x1b[2Ka 22\n\x1b[2Kb 22\nend", "a 22\nb 22\nend"),
            ("kept\nx\ny\n\x1b[2F\x1b[Jz\n", "kept\nz\n"),
            ("n: \x1b71\x1b82\x1b[s3\x1b[u4", "n: 24"),
            ("old\n\x1b[H\x1b[2Jnew\x1b[3;3Hx", "new\n\n  x"),
            ("kept\x1b[?1049h\x1b[2Jfull", "kept\nfull"),
            ("\x1b]0;never closed\nnext", "\nnext"),
            ("a hu\x1b[31msh b", "a * b"),
        ] {
            for piece_chars in [1, 2, 3, 1000] {
                assert_eq!(stored(output, piece_chars), shown, "{output:?} in pieces of {piece_chars}");
            }
        }
    }

    #[test]
    fn long_output_is_kept_whole_and_its_end_can_be_redrawn() {
        let lines = "a line of output é\n".repeat(20_000);
        assert_eq!(stored(&format!("{lines}1%\r99%"), 5000), format!("{lines}99%"));
    }

    #[test]
    fn a_very_long_line_is_not_redrawn() {
        let line = "x".repeat(100_000);
        let output = format!("{line}{}\r\nend", "\x1b[C\x1b[A\ry".repeat(5000));
        assert_eq!(Screen::render(&output), format!("{line}{}\nend", "y".repeat(5000)));
    }

    #[test]
    fn clearing_the_screen_again_and_again_leaves_the_scrollback() {
        let output = "early\n".repeat(ROWS + 9) + &"\x1b[H\x1b[2Jframe\n".repeat(5);
        assert_eq!(stored(&output, 7), "early\n".repeat(10) + "frame\n");
    }

    #[test]
    fn no_mix_of_sequences_breaks_the_stored_text() {
        let parts: Vec<&str> =
            "世|é|a| |\n|\r|\x08|\x1b[2A|\x1b[B|\x1b[3C|\x1b[2D|\x1b[K|\x1b[1K|\x1b[2K|\x1b[J|\x1b[2J|\x1b[2;2H|\x1b7|\x1b8"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let output: String = (0..80).map(|_| parts[random.usize(..parts.len())]).collect();
            assert_eq!(stored(&output, 3), Screen::render(&output), "{output:?}");
        }
    }
}
