//! Highlights the syntax of code. When a block grows as it streams in, parsing resumes where it stopped.

use std::cell::OnceCell;
use std::collections::VecDeque;

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::ui::tui::text::{ColorRole, Row};

/// Lines after this many are shown without colour.
const MAX_LINES: usize = 2_000;
/// A line longer than this is shown without colour.
const MAX_LINE_BYTES: usize = 1_000;
const MAX_CACHED_BLOCKS: usize = 32;

/// The colour for each family of scopes. The first entry that matches the innermost scope wins.
const SCOPE_COLORS: &[(&str, ColorRole)] = &[
    ("comment", ColorRole::Muted),
    ("string", ColorRole::Literal),
    ("constant", ColorRole::Number),
    ("keyword.operator", ColorRole::Plain),
    ("keyword", ColorRole::Keyword),
    ("storage", ColorRole::Keyword),
    ("entity", ColorRole::Name),
    ("support", ColorRole::Name),
    ("variable.function", ColorRole::Name),
    ("markup.heading", ColorRole::Name),
    ("markup.inserted", ColorRole::Good),
    ("markup.deleted", ColorRole::Bad),
];

/// A syntax highlighter that caches the blocks that it has parsed most recently.
#[derive(Default)]
pub struct Highlighter {
    /// The grammars, which are loaded when the first block of code needs them.
    grammars: OnceCell<Grammars>,
    recent: VecDeque<ParsedBlock>,
}

struct Grammars {
    set: SyntaxSet,
    scope_colors: Vec<(Scope, ColorRole)>,
}

/// A block of code as far as it has been parsed, with the parser's state at that point.
struct ParsedBlock {
    language: String,
    /// The complete lines that have been parsed.
    source: String,
    rows: Vec<Row>,
    state: (ParseState, ScopeStack),
}

impl Highlighter {
    /// Returns one row for each line of the code.
    pub fn rows(&mut self, language: &str, code: &str) -> Vec<Row> {
        let coloured = (!language.is_empty()).then(|| self.colour(language, code)).flatten();
        let mut rows = coloured.unwrap_or_default();
        let plain = code.lines().skip(rows.len()).map(|line| Row::of(ColorRole::Plain, line));
        rows.extend(plain);
        rows
    }

    /// Returns the coloured rows for up to [`MAX_LINES`] lines, or `None` if the language is unknown.
    fn colour(&mut self, language: &str, code: &str) -> Option<Vec<Row>> {
        let grammars = self.grammars.get_or_init(Grammars::load);
        let is_prefix =
            |parsed: &ParsedBlock| parsed.language == language && code.starts_with(&parsed.source);
        let mut parsed = match self.recent.iter().position(is_prefix) {
            Some(at) => self.recent.remove(at)?,
            None => grammars.begin(language)?,
        };
        let lines = code.strip_prefix(&parsed.source)?.split_inclusive('\n');
        let mut unfinished = None;
        for line in lines.take(MAX_LINES - parsed.rows.len()) {
            if line.ends_with('\n') {
                parsed.rows.push(grammars.line(&mut parsed.state, line));
                parsed.source.push_str(line);
            } else {
                unfinished = Some(grammars.line(&mut parsed.state.clone(), line));
            }
        }
        let rows = parsed.rows.iter().cloned().chain(unfinished).collect();
        self.recent.truncate(MAX_CACHED_BLOCKS - 1);
        if !parsed.source.is_empty() {
            self.recent.push_front(parsed);
        }
        Some(rows)
    }
}

impl Grammars {
    fn load() -> Self {
        let scope_colors =
            SCOPE_COLORS.iter().filter_map(|(name, color)| Some((Scope::new(name).ok()?, *color))).collect();
        Self { set: two_face::syntax::extra_newlines(), scope_colors }
    }

    fn begin(&self, language: &str) -> Option<ParsedBlock> {
        let token = match language {
            "shell" | "console" => "sh",
            "python3" => "py",
            "jsonc" | "jsonl" => "json",
            other => other,
        };
        let state = (ParseState::new(self.set.find_syntax_by_token(token)?), ScopeStack::new());
        Some(ParsedBlock { language: language.to_owned(), source: String::new(), rows: Vec::new(), state })
    }

    /// Colours one line, and advances the parser's state past it.
    fn line(&self, (parser, scopes): &mut (ParseState, ScopeStack), line: &str) -> Row {
        let bare = |text: &'_ str| text.trim_end_matches(['\n', '\r']).to_owned();
        let Some(Ok(changes)) = (line.len() <= MAX_LINE_BYTES).then(|| parser.parse_line(line, &self.set))
        else {
            return Row::of(ColorRole::Plain, &bare(line));
        };
        let mut row = Row::default();
        for (text, change) in ScopeRegionIterator::new(&changes, line) {
            // At worst the colours are wrong.
            let _ = scopes.apply(change);
            let color =
                |scope: &Scope| self.scope_colors.iter().find(|(family, _)| family.is_prefix_of(*scope));
            row.push(
                scopes.as_slice().iter().rev().find_map(color).map_or(ColorRole::Plain, |(_, color)| *color),
                &bare(text),
            );
        }
        row
    }
}
