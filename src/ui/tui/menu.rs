//! The completion menu above the input. It lists commands and skills after a `/`, and files after an `@`.

use std::cmp::Reverse;
use std::sync::Arc;

use nucleo_matcher::pattern::{Atom, AtomKind, CaseMatching, Normalization};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use super::commands::{COMMANDS, Command};
use super::composer::Composer;
use super::protocol::Suggestion;

const MAX_FILES_LISTED: usize = 100;
const MAX_QUERY_BYTES: usize = 300;

/// The state of the completion menu.
#[derive(Default)]
pub struct Menu {
    /// The index of the highlighted entry.
    pub picked: usize,
    /// The byte offset of the `@` that opened the list of files. Only a typed `@` opens it, not a pasted one.
    pub mention: Option<usize>,
    /// Whether Esc has closed the menu. It stays closed until the text changes.
    pub is_dismissed: bool,
    /// Whether the user chose before the list of files arrived. The choice is then made when it arrives.
    pub is_choice_due: bool,
    pub skills: Vec<Suggestion>,
    files: Option<Files>,
}

/// What the open menu lists.
pub enum Entries {
    Commands(Vec<Suggestion>),
    /// The files that match, or `None` while the workspace is being read.
    Files(Option<Vec<String>>),
}

/// The workspace's files, and the result of the last fuzzy search in them.
struct Files {
    paths: Arc<[String]>,
    /// The last query.
    query: Option<String>,
    /// The indices of all paths that matched the last query. A query that extends it searches only these.
    matches: Vec<usize>,
    /// The best matches, in the order in which they are listed.
    best: Vec<String>,
    matcher: Matcher,
}

impl Menu {
    pub fn set_files(&mut self, paths: Arc<[String]>) {
        let matcher = Matcher::new(Config::DEFAULT.match_paths());
        self.files = Some(Files { paths, query: None, matches: Vec::new(), best: Vec::new(), matcher });
    }

    /// Returns the text between the `@` and the cursor, if a file is being mentioned.
    pub fn query<'a>(&self, composer: &'a Composer) -> Option<&'a str> {
        let query = composer.before_cursor().get(self.mention?..)?.strip_prefix('@')?;
        (query.len() <= MAX_QUERY_BYTES && !query.contains(char::is_whitespace)).then_some(query)
    }

    /// Returns what the menu lists, or `None` if it is closed.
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

    /// Drops the matches that do not fit the query, and ranks the rest.
    fn narrow(&mut self, query: &str) {
        let atom = Atom::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy, false);
        let mut buffer = Vec::new();
        let mut ranked = Vec::new();
        self.matches.retain(|&index| {
            let path = self.paths[index].as_str();
            let score = atom.score(Utf32Str::new(path, &mut buffer), &mut self.matcher);
            if let Some(score) = score {
                ranked.push((path != query, Reverse(score), path.starts_with('.'), path.len(), path));
            }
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
