//! Colours code. A block that grows as it streams is read on from where it was.

use std::cell::OnceCell;
use std::collections::VecDeque;

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::ui::tui::text::{ColorRole, Row};

/// Past these, code is shown plain.
const MAX_LINES: usize = 2_000;
const MAX_LINE_BYTES: usize = 1_000;
const BLOCKS_KEPT: usize = 32;

/// The first that matches the innermost scope wins.
const INKS: &[(&str, ColorRole)] = &[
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

#[derive(Default)]
pub struct Highlighter {
    /// Loaded for the first block of code.
    grammars: OnceCell<Grammars>,
    recent: VecDeque<Reading>,
}

struct Grammars {
    set: SyntaxSet,
    inks: Vec<(Scope, ColorRole)>,
}

struct Reading {
    language: String,
    /// Whole lines.
    source: String,
    rows: Vec<Row>,
    state: (ParseState, ScopeStack),
}

impl Highlighter {
    /// One row for each line.
    pub fn rows(&mut self, language: &str, code: &str) -> Vec<Row> {
        let coloured = (!language.is_empty()).then(|| self.colour(language, code)).flatten();
        let mut rows = coloured.unwrap_or_default();
        let plain = code.lines().skip(rows.len()).map(|line| Row::of(ColorRole::Plain, line));
        rows.extend(plain);
        rows
    }

    fn colour(&mut self, language: &str, code: &str) -> Option<Vec<Row>> {
        let grammars = self.grammars.get_or_init(Grammars::load);
        let is_begun = |reading: &Reading| reading.language == language && code.starts_with(&reading.source);
        let mut reading = match self.recent.iter().position(is_begun) {
            Some(at) => self.recent.remove(at)?,
            None => grammars.begin(language)?,
        };
        let (lines, mut unfinished) = (code.strip_prefix(&reading.source)?.split_inclusive('\n'), None);
        for line in lines.take(MAX_LINES - reading.rows.len()) {
            if line.ends_with('\n') {
                reading.rows.push(grammars.line(&mut reading.state, line));
                reading.source.push_str(line);
            } else {
                unfinished = Some(grammars.line(&mut reading.state.clone(), line));
            }
        }
        let rows = reading.rows.iter().cloned().chain(unfinished).collect();
        self.recent.truncate(BLOCKS_KEPT - 1);
        if !reading.source.is_empty() {
            self.recent.push_front(reading);
        }
        Some(rows)
    }
}

impl Grammars {
    fn load() -> Self {
        let inks = INKS.iter().filter_map(|(name, color)| Some((Scope::new(name).ok()?, *color))).collect();
        Self { set: two_face::syntax::extra_newlines(), inks }
    }

    fn begin(&self, language: &str) -> Option<Reading> {
        let token = match language {
            "shell" | "console" => "sh",
            "python3" => "py",
            "jsonc" | "jsonl" => "json",
            other => other,
        };
        let state = (ParseState::new(self.set.find_syntax_by_token(token)?), ScopeStack::new());
        Some(Reading { language: language.to_owned(), source: String::new(), rows: Vec::new(), state })
    }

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
            let color = |scope: &Scope| self.inks.iter().find(|(family, _)| family.is_prefix_of(*scope));
            row.push(
                scopes.as_slice().iter().rev().find_map(color).map_or(ColorRole::Plain, |(_, color)| *color),
                &bare(text),
            );
        }
        row
    }
}
