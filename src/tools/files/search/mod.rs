//! The `search_files` tool, which is built on ripgrep's crates.
//!
//! Besides the matches, a search keeps track of what it did not read, such as ignored, secret and binary files. The
//! result names those, so that the model does not take an incomplete search for proof that there is no match.

mod hits;
mod lines;
mod skipped;
mod text_reader;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::{Glob, GlobSet};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::SearcherBuilder;
use ignore::{DirEntry, Walk};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::hits::Hits;
pub use self::hits::around_match;
pub use self::lines::{Found, LineSink};
use self::skipped::{Reason, Skipped};
use self::text_reader::TextReader;
use super::{MAX_FILE_BYTES, missing};
use crate::documents::NotText;
use crate::extraction::{self, DocumentText};
use crate::messages::text::count;
use crate::messages::{ToolResult, Toolset};
use crate::sandbox::Access;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::workspace::{blocks_walk, walk_of_sources};

const DEFAULT_RESULTS: usize = 100;
const MAX_ENTRIES: usize = 50_000;
const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_CONTEXT: usize = 100;
const READ_BYTES: usize = 64 << 10;

/// Search file contents, documents too, leaving out what .gitignore names.
#[derive(Deserialize, JsonSchema)]
pub struct SearchFiles {
    /// A regular expression; (?i) ignores case.
    pattern: String,
    /// Default: the workspace.
    #[serde(default)]
    path: String,
    /// File name globs, such as *.rs.
    #[serde(default)]
    include: Vec<String>,
    #[serde(default)]
    output_mode: Mode,
    /// Lines to show around each match.
    #[serde(default)]
    context: usize,
    /// Let a match span lines.
    #[serde(default)]
    multiline: bool,
    /// Default 100.
    head_limit: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

impl Tool for SearchFiles {
    const NAME: &str = "search_files";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.retain(|name, value| name != "output_mode" || value != "");
    }

    fn summary(&self) -> String {
        if self.path.is_empty() { self.pattern.clone() } else { format!("{} in {}", self.pattern, self.path) }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| self.search(context)).await
    }
}

impl SearchFiles {
    /// Returns whether a match may span lines. A pattern that names a line end can mean nothing else.
    fn spans_lines(&self) -> bool {
        self.multiline || self.pattern_for_any_line_end() != self.pattern
    }

    /// Returns the pattern with each `\n` outside a character class matching CRLF too.
    fn pattern_for_any_line_end(&self) -> String {
        const LINE_END: &str = r"(?:\r?\n)";
        let mut pattern = String::new();
        let mut characters = self.pattern.chars();
        let mut is_in_class = false;
        while let Some(character) = characters.next() {
            let escaped = if character == '\\' { characters.next() } else { None };
            is_in_class = character == '[' || (is_in_class && character != ']');
            match (character, escaped) {
                ('\n', _) | (_, Some('n')) if !is_in_class => pattern += LINE_END,
                _ => pattern.extend([character].into_iter().chain(escaped)),
            }
        }
        pattern
    }

    fn search(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        let root = context.paths().resolve(&self.path, Access::Read)?;
        if !root.exists() {
            return Err(missing(context, &root, &self.path));
        }
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator((!self.spans_lines()).then_some(b'\n'))
            .dot_matches_new_line(self.multiline)
            .build(&self.pattern_for_any_line_end());
        let matcher =
            matcher.map_err(|error| format!("The pattern is not a valid regular expression: {error}"))?;
        let globs = self.include.iter().map(|glob| Glob::new(glob.trim_start_matches("./")));
        let globs =
            globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new).map_err(|error| error.to_string())?;
        let limit = self.head_limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_RESULTS);
        let mut search = Search {
            request: self,
            context,
            root: &root,
            matcher,
            globs,
            deadline: Instant::now() + MAX_TIME,
            scratch: Vec::new(),
            hits: Hits::new(limit, context.max_output_chars()),
            rule_paths: vec![root.clone()],
            folders: Vec::new(),
            visited: HashSet::new(),
            searched: Vec::new(),
            skipped: Skipped::default(),
            usually_skipped: Skipped::default(),
        };
        search.walk();
        let text = search.report();
        search.rule_paths.dedup();
        let rule_paths: Vec<&Path> = search.rule_paths.iter().map(AsRef::as_ref).collect();
        Ok(context.attach_rules(&rule_paths, ToolResult::success(text)))
    }
}

/// One search in progress.
struct Search<'a> {
    request: &'a SearchFiles,
    context: &'a ToolContext,
    root: &'a Path,
    matcher: RegexMatcher,
    globs: GlobSet,
    deadline: Instant,
    scratch: Vec<u8>,
    hits: Hits,
    /// The root and the folders with matches. Their rule files are attached to the result.
    rule_paths: Vec<PathBuf>,
    /// The folders that the walk has entered.
    folders: Vec<PathBuf>,
    /// Every path that the walk has visited. Anything else in `folders` was left out.
    visited: HashSet<PathBuf>,
    searched: Vec<PathBuf>,
    /// The skipped paths that are always reported to the model.
    skipped: Skipped,
    /// The paths that most searches skip, such as images. They are reported only if nothing is found.
    usually_skipped: Skipped,
}

impl Search<'_> {
    fn walk(&mut self) {
        for (number, entry) in walk(self.context, self.root).enumerate() {
            match entry {
                Ok(entry) => self.visit(entry),
                Err(error) => self.skipped.add(Reason::Unreadable, &error.to_string()),
            }
            if number == MAX_ENTRIES {
                self.hits.stop_reason = Some(format!("the search stopped after {MAX_ENTRIES} entries"));
            }
            if self.should_stop() {
                break;
            }
        }
    }

    /// Checks the deadline, and returns whether the search must stop.
    fn should_stop(&mut self) -> bool {
        if Instant::now() > self.deadline {
            self.hits.stop_reason = Some(format!("the search stopped after {} s", MAX_TIME.as_secs()));
        }
        self.hits.stop_reason.is_some()
    }

    /// Returns whether the path matches the `include` globs, relative to its folder, the root or the workspace.
    fn is_included(&self, path: &Path) -> bool {
        let bases = [path.parent().unwrap_or(path), self.root, self.context.paths().workspace()];
        self.globs.is_empty()
            || bases.iter().any(|base| path.strip_prefix(base).is_ok_and(|rest| self.globs.is_match(rest)))
    }

    fn visit(&mut self, entry: DirEntry) {
        let Some(kind) = entry.file_type() else { return };
        let path = entry.into_path();
        if kind.is_dir() {
            self.folders.push(path.clone());
        } else if kind.is_symlink() && (self.is_included(&path) || path.is_dir()) {
            self.usually_skipped.add(Reason::Link, &self.context.paths().show(&path));
        } else if kind.is_file() && self.is_included(&path) {
            let name = self.context.paths().show(&path);
            if let Err(error) = self.search_file(&path, &name) {
                // The searcher reports a line beyond its heap limit as `Other`, and nothing else identifies that error.
                let reason =
                    if error.kind() == io::ErrorKind::Other { Reason::LongLine } else { Reason::Unreadable };
                self.skipped.add(reason, &format!("{name} ({error})"));
            }
            self.searched.push(path.clone());
        }
        self.visited.insert(path);
    }

    fn search_file(&mut self, path: &Path, name: &str) -> io::Result<()> {
        if extraction::has_document_name(name) && extraction::is_document_file(path) {
            return self.search_document(path, name);
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.resize(READ_BYTES, 0);
        let mut reader = TextReader::new(File::open(path)?, self.deadline, &mut scratch);
        let matches = self.search_text(path, name, &mut reader, None)?;
        if let Some(problem) = reader.problem() {
            let reason =
                if matches!(problem, NotText::Nul { .. }) { Reason::Binary } else { Reason::NotUnicode };
            let may_hide_a_match = reason == Reason::NotUnicode && !self.request.pattern.is_ascii();
            let list =
                if matches > 0 || may_hide_a_match { &mut self.skipped } else { &mut self.usually_skipped };
            list.add(reason, &format!("{name} ({})", problem.place()));
        }
        self.scratch = scratch;
        Ok(())
    }

    fn search_document(&mut self, path: &Path, name: &str) -> io::Result<()> {
        match self.context.services.extractor.read_file(path) {
            Ok(document) => {
                if document.has_scanned_pages {
                    self.usually_skipped.add(Reason::Scanned, name);
                }
                self.search_text(path, name, document.reader(), Some(&document))?;
            }
            Err(problem) => self.skipped.add(Reason::Unreadable, &format!("{name} (it {problem})")),
        }
        Ok(())
    }

    /// Adds the matches in a file's text to the result, and returns their number. A match in a document begins with
    /// its page.
    fn search_text(
        &mut self,
        path: &Path,
        name: &str,
        text: impl Read,
        document: Option<&DocumentText>,
    ) -> io::Result<usize> {
        let context = self.context;
        let mode = self.request.output_mode;
        let mut matches = 0;
        let mut is_secret = None;
        let context_lines = if mode == Mode::Content { self.request.context.min(MAX_CONTEXT) } else { 0 };
        let mut next_number = None;
        let sink = LineSink(|found: Found| {
            // Checking whether a file is secret may take a second read, so it is done only after a match. A secret file
            // is read to its end either way, so that no note about it reveals whether it matched.
            if *is_secret.get_or_insert_with(|| context.paths().is_secret(path)) {
                return true;
            }
            matches += usize::from(found.is_match);
            if mode != Mode::Content {
                return mode == Mode::Count;
            }
            if context_lines > 0 && next_number != Some(found.number) && !self.hits.text.is_empty() {
                self.hits.add_context("--");
            }
            let text = context.services.secrets.hide(found.text);
            text.lines().zip(found.number..).all(|(line, number)| {
                next_number = Some(number + 1);
                let line = around_match(line, &self.matcher);
                match found.is_match {
                    true => {
                        let section = document.and_then(|document| document.section_at(number as usize));
                        let place =
                            section.map(|section| format!("[{}] ", section.title)).unwrap_or_default();
                        self.hits.add(&format!("{name}:{number}:{place}{line}"))
                    }
                    false => self.hits.add_context(&format!("{name}-{number}-{line}")),
                }
            })
        });
        SearcherBuilder::new()
            .bom_sniffing(false)
            .multi_line(self.request.spans_lines())
            .before_context(context_lines)
            .after_context(context_lines)
            .heap_limit(Some(MAX_FILE_BYTES as usize))
            .build()
            .search_reader(&self.matcher, text, sink)?;
        match mode {
            Mode::FilesWithMatches if matches > 0 => self.hits.add(name),
            Mode::Count if matches > 0 => self.hits.add(&format!("{name}:{matches}")),
            _ => true,
        };
        if matches > 0
            && let Some(folder) = path.parent()
        {
            self.rule_paths.push(folder.to_owned());
        }
        Ok(matches)
    }

    /// Returns the matches, followed by notes on what was not searched.
    fn report(&mut self) -> String {
        let mut text = std::mem::take(&mut self.hits.text);
        if text.is_empty() {
            text = self.report_no_hits();
        }
        if let Some(cause) = &self.hits.stop_reason {
            text += &format!("[truncated: {cause}; narrow the path or the pattern]\n");
        }
        text + &self.skipped.notes()
    }

    /// Returns the first line of a result with no matches. It says "No matches" only if all the text was searched.
    fn report_no_hits(&mut self) -> String {
        self.skipped.absorb(std::mem::take(&mut self.usually_skipped));
        let has_git_folder = self.record_unvisited();
        let searched = std::mem::take(&mut self.searched);
        for path in &searched {
            if self.should_stop() {
                break;
            } else if self.context.paths().is_secret(path) {
                self.skipped.add(Reason::Secret, &self.context.paths().show(path));
            }
        }
        let headline = if searched.is_empty() && !self.globs.is_empty() {
            "No file was searched, since none fits include.".to_owned()
        } else if searched.is_empty() {
            "No file was searched.".to_owned()
        } else if !self.skipped.is_empty() || self.hits.stop_reason.is_some() {
            format!("Nothing was found in {}, but some text was not searched.", count(searched.len(), "file"))
        } else if has_git_folder {
            "No matches outside .git.".to_owned()
        } else {
            "No matches.".to_owned()
        };
        headline + "\n"
    }

    /// Records the entries that the walk left out of the folders it entered, and returns whether `.git` was one of
    /// them.
    fn record_unvisited(&mut self) -> bool {
        // After an early stop, an entry that was not visited need not have been ignored.
        if self.hits.stop_reason.is_some() {
            return false;
        }
        let paths = self.context.paths();
        let entries = self.folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut left_out: Vec<PathBuf> =
            entries.map(|entry| entry.path()).filter(|path| !self.visited.contains(path)).collect();
        // Only a few paths are named. Those near the top are the best known, and folders hold the most text.
        left_out.sort_by_cached_key(|path| (path.components().count(), !path.is_dir(), path.clone()));
        let has_git_folder = left_out.iter().any(|path| path.ends_with(".git"));
        for path in left_out.iter().filter(|path| !path.ends_with(".git")) {
            if path.is_dir() || self.is_included(path) {
                let reason = if paths.is_closed(path) { Reason::Closed } else { Reason::Ignored };
                self.skipped.add(reason, &paths.show(path));
            }
        }
        has_git_folder
    }
}

/// Builds the directory walk. It does not follow links, so it stays inside the sandbox's roots.
pub fn walk(context: &ToolContext, root: &Path) -> Walk {
    let closed = context.paths().closed_in(root);
    // A .gitignore applies even without a repository, unless it lies above the repository or the workspace.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = walk_of_sources(root, closed);
    let workspace = context.paths().workspace();
    if !is_in_repository {
        let above: Vec<&Path> =
            root.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace)).collect();
        for folder in above.into_iter().rev().filter(|folder| !blocks_walk(folder)) {
            // Most folders have no .gitignore, so the error is ignored.
            let _ = walk.current_dir(folder).add_ignore(folder.join(".gitignore"));
        }
    }
    walk.require_git(is_in_repository)
        .parents(is_in_repository && !root.ancestors().any(blocks_walk))
        .sort_by_file_name(Ord::cmp)
        .build()
}
