//! The list above the input: commands and skills after a `/`, and files after an `@`.

use std::cmp::Reverse;
use std::sync::Arc;

use nucleo_matcher::pattern::{Atom, AtomKind, CaseMatching, Normalization};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use super::commands::{COMMANDS, Command};
use super::composer::Composer;
use super::protocol::Suggestion;

const MAX_FILES_LISTED: usize = 100;
const MAX_QUERY_BYTES: usize = 300;

#[derive(Default)]
pub struct Menu {
    pub picked: usize,
    /// Where the `@` stands. Only one that was typed opens the list.
    pub mention: Option<usize>,
    /// Esc has closed it, until the text changes.
    pub is_dismissed: bool,
    /// Enter came before the files did.
    pub is_choice_due: bool,
    pub skills: Vec<Suggestion>,
    files: Option<Files>,
}

pub enum Entries {
    Commands(Vec<Suggestion>),
    /// `None` while the workspace is being read.
    Files(Option<Vec<String>>),
}

struct Files {
    paths: Arc<[String]>,
    /// The last query and all that matched it, which is where a longer one looks.
    query: Option<String>,
    matches: Vec<usize>,
    best: Vec<String>,
    matcher: Matcher,
}

impl Menu {
    pub fn take_files(&mut self, paths: Arc<[String]>) {
        let matcher = Matcher::new(Config::DEFAULT.match_paths());
        self.files = Some(Files { paths, query: None, matches: Vec::new(), best: Vec::new(), matcher });
    }

    /// What is typed after the `@`.
    pub fn query<'a>(&self, composer: &'a Composer) -> Option<&'a str> {
        let query = composer.before_cursor().get(self.mention?..)?.strip_prefix('@')?;
        (query.len() <= MAX_QUERY_BYTES && !query.contains(char::is_whitespace)).then_some(query)
    }

    /// `None` if the menu is closed.
    pub fn entries(&mut self, composer: &Composer) -> Option<Entries> {
        if self.is_dismissed || composer.is_recalling() {
            return None;
        }
        if let Some(query) = self.query(composer) {
            return Some(Entries::Files(self.files.as_mut().map(|files| files.search(query))));
        }
        let typed =
            composer.text().strip_prefix('/').filter(|typed| typed.len() < MAX_QUERY_BYTES)?.to_lowercase();
        let skills =
            self.skills.iter().filter(|skill| COMMANDS.iter().all(|command| command.name != skill.name));
        let all = COMMANDS.iter().map(Command::suggestion).chain(skills.cloned());
        let mut commands: Vec<Suggestion> = all.filter(|command| command.name.contains(&typed)).collect();
        commands.sort_by_key(|command| (command.name != typed, !command.name.starts_with(&typed)));
        (!commands.is_empty()).then_some(Entries::Commands(commands))
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        match self {
            Self::Commands(commands) => commands.len(),
            Self::Files(files) => files.as_ref().map_or(0, Vec::len),
        }
    }
}

impl Files {
    fn search(&mut self, query: &str) -> Vec<String> {
        if self.query.as_deref() != Some(query) {
            if self.query.as_ref().is_none_or(|last| !query.starts_with(last)) {
                self.matches = (0..self.paths.len()).collect();
            }
            self.narrow(query.trim_start_matches("./"));
            self.query = Some(query.to_owned());
        }
        self.best.clone()
    }

    fn narrow(&mut self, query: &str) {
        let atom = Atom::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy, false);
        let (mut buffer, mut ranked) = (Vec::new(), Vec::new());
        self.matches.retain(|&index| {
            let path = self.paths[index].as_str();
            let score = atom.score(Utf32Str::new(path, &mut buffer), &mut self.matcher);
            ranked.extend(
                score.map(|score| (path != query, Reverse(score), path.starts_with('.'), path.len(), path)),
            );
            score.is_some()
        });
        if ranked.len() > MAX_FILES_LISTED {
            ranked.select_nth_unstable(MAX_FILES_LISTED);
            ranked.truncate(MAX_FILES_LISTED);
        }
        ranked.sort_unstable();
        self.best = ranked.into_iter().map(|(.., path)| path.to_owned()).collect();
    }
}
