//! Implements `loop_guard`: detects a reply that has begun to repeat itself or run on, while it is still
//! being streamed.

use std::collections::HashSet;

use crate::config::LoopGuard;

const DEFAULT_REPETITIONS: usize = 8;
const DEFAULT_TEXT_CHARS: usize = 20_000;
/// Under the default limit, a shorter run of one word is taken for data, such as a row of NaN.
const MIN_RUN_BYTES: usize = 100;
/// How much prose must repeat with one period to count as a loop.
const PROSE_BYTES: usize = 2_000;
/// The same amount for text that may be a table or a ruler.
const TABLE_BYTES: usize = 32_000;
const MAX_PERIOD: usize = 500;
/// The text is searched for a period whenever it has grown by this much.
const STRIDE: usize = 500;
/// How many words at the end of a long text are sampled. The text is stale if fewer than one in ten of their
/// phrases are distinct.
const SAMPLE_WORDS: usize = 1_500;

/// The text of one reply so far, and what the loop guard has found in it.
#[derive(Default)]
pub struct LoopGuardState {
    guard: LoopGuard,
    text: String,
    chars: usize,
    last_piece_bytes: usize,
    /// How many times in a row the last piece has come.
    run_length: usize,
    /// The length that the text had when it was last searched for a period.
    examined: usize,
    verdict: Option<String>,
}

impl LoopGuardState {
    pub fn new(guard: LoopGuard) -> Self {
        Self { guard, ..Self::default() }
    }

    /// Adds the next piece of the reply's text.
    pub fn push(&mut self, piece: &str) {
        if piece.is_empty() || self.verdict.is_some() {
            return;
        }
        let is_repeat = self.last_piece_bytes == piece.len() && self.text.ends_with(piece);
        self.last_piece_bytes = piece.len();
        self.run_length = if is_repeat { self.run_length + 1 } else { 1 };
        self.text.push_str(piece);
        self.chars += piece.chars().count();
        self.verdict = self.detect_loop(piece);
    }

    /// Returns why the reply must be stopped, if it must. The text completes "the model's reply was stopped
    /// because".
    pub fn verdict(&self) -> Option<&str> {
        self.verdict.as_deref()
    }

    fn detect_loop(&mut self, piece: &str) -> Option<String> {
        let LoopGuard { repetition_limit, max_text_without_tool } = self.guard;
        let repetitions = repetition_limit.unwrap_or(DEFAULT_REPETITIONS).max(2);
        let repeats = || Some("it kept repeating itself (loop_guard.repetition_limit)".to_owned());
        let runs_on =
            |limit| Some(format!("it ran on past {limit} characters (loop_guard.max_text_without_tool)"));

        let is_long_run = piece.len() * self.run_length >= MIN_RUN_BYTES
            && piece.contains(char::is_whitespace)
            && !piece.contains(',');
        if self.run_length >= repetitions
            && is_prose(piece.as_bytes())
            && (is_long_run || repetition_limit.is_some())
        {
            return repeats();
        }
        if let Some(limit) = max_text_without_tool.filter(|limit| self.chars > *limit) {
            return runs_on(limit);
        }
        if self.text.len() < self.examined + STRIDE {
            return None;
        }
        self.examined = self.text.len();
        if is_periodic(self.text.as_bytes(), repetitions) {
            repeats()
        } else if max_text_without_tool.is_none() && self.chars > DEFAULT_TEXT_CHARS && is_stale(&self.text) {
            runs_on(DEFAULT_TEXT_CHARS)
        } else {
            None
        }
    }
}

/// Returns whether the bytes have letters and no column separators. Box-drawing characters and dashes start
/// with 0xE2, and do not count as letters.
fn is_prose(bytes: &[u8]) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || (*byte >= 0xC3 && *byte != 0xE2);
    bytes.iter().any(is_letter) && !bytes.iter().any(|byte| b"|\t".contains(byte))
}

/// Returns whether the end of the text repeats with a fixed period. Only the shortest period counts, since
/// every multiple of it is a period too.
fn is_periodic(text: &[u8], repetitions: usize) -> bool {
    let repeats_over = |period: usize, span: usize| {
        text.len()
            .checked_sub(span)
            .is_some_and(|start| text[start..text.len() - period] == text[start + period..])
    };
    (1..=MAX_PERIOD).find(|&period| repeats_over(period, PROSE_BYTES)).is_some_and(|period| {
        let min_bytes = if is_prose(&text[text.len() - period..]) { PROSE_BYTES } else { TABLE_BYTES };
        repeats_over(period, min_bytes.max(period.saturating_mul(repetitions)))
    })
}

fn is_stale(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().rev().take(SAMPLE_WORDS).collect();
    let is_table = words.iter().filter(|word| !is_prose(word.as_bytes())).count() > words.len() / 4;
    !is_table && words.windows(4).collect::<HashSet<_>>().len() < words.len() / 10
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_stopped(guard: LoopGuard, text: &str, piece_chars: usize) -> bool {
        let mut state = LoopGuardState::new(guard);
        let chars = text.chars().collect::<Vec<_>>();
        for piece in chars.chunks(piece_chars) {
            state.push(&piece.iter().collect::<String>());
        }
        state.verdict().is_some()
    }

    #[test]
    fn ordinary_output_passes_however_it_is_cut() {
        let texts = [
            include_str!("../../docs/models.md").to_owned()
                + include_str!("../../docs/reliability.md")
                + include_str!("../../docs/usage.md"),
            (0..2000).map(|n| format!("Finding {n} is that the sample holds.\n")).collect(),
            "|---".repeat(40) + "|\n" + &"| yes | n/a |\n".repeat(2000),
            "─".repeat(300) + &"=".repeat(300) + &" ".repeat(300) + &"\n".repeat(50),
            "0, ".repeat(3000) + &" NaN".repeat(20) + &"A".repeat(500),
        ];
        for (text, size) in texts.iter().flat_map(|text| [1, 3, 4, 7, 14].map(|size| (text, size))) {
            assert!(!is_stopped(LoopGuard::default(), text, size), "{size} {:?}", text.get(..30));
        }
    }

    #[test]
    fn a_reply_that_goes_round_in_circles_is_stopped() {
        assert!(is_stopped(LoopGuard::default(), &"again ".repeat(20), 6));
        let mut random = fastrand::Rng::with_seed(1);
        let shuffled: String = (0..1500)
            .map(|_| random.choice(["Let me check that. ", "I will now do it. ", "Wait. "]).unwrap())
            .collect();
        for text in [
            "I will now read the file, as asked. ".repeat(100),
            "我会读取文件。".repeat(200),
            "!".repeat(40_000),
            shuffled,
        ] {
            assert!(is_stopped(LoopGuard::default(), &text, 7), "{:?}", text.get(..30));
        }
    }

    #[test]
    fn limits_that_the_user_set_are_exact() {
        let guard = LoopGuard { repetition_limit: Some(3), max_text_without_tool: Some(10) };
        let cases = [
            ("hoho", false),
            ("hohoho", true),
            ("------", false),
            ("0123456789", false),
            ("0123456789a", true),
        ];
        for (text, expected) in cases {
            assert_eq!(is_stopped(guard, text, 2), expected, "{text}");
        }
    }
}
