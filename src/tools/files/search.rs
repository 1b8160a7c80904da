//! `search_files`, over ripgrep's crates.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use globset::{Glob, GlobSet};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use ignore::{Walk, WalkBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{MAX_FILE_BYTES, missing};
use crate::messages::text::{clip, count};
use crate::messages::{ToolResult, Toolset};
use crate::sandbox::Access;
use crate::tools::{Answer, Call, Lane, Problem, Tool};

const DEFAULT_RESULTS: usize = 100;
const MAX_ENTRIES: usize = 50_000;
const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_LINE_CHARS: usize = 400;

/// Search file contents, leaving out what .gitignore names.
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
    const LANE: Lane = Lane::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn tidy(arguments: &mut Map<String, Value>) {
        arguments.retain(|name, value| name != "output_mode" || value != "");
    }

    fn summary(&self) -> String {
        if self.path.is_empty() { self.pattern.clone() } else { format!("{} in {}", self.pattern, self.path) }
    }

    async fn run(self, call: Call) -> Result<Answer, Problem> {
        call.blocking(move |call| self.search(call)).await
    }
}

impl SearchFiles {
    fn search(&self, call: &Call) -> Result<ToolResult, Problem> {
        let root = call.paths().resolve(&self.path, Access::Read)?;
        if !root.exists() {
            return Err(missing(&root, &self.path));
        }
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&self.pattern);
        let matcher =
            matcher.map_err(|error| format!("The pattern is not a valid regular expression: {error}"))?;
        let globs = self.include.iter().map(|glob| Glob::new(glob.trim_start_matches("./")));
        let globs =
            globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new).map_err(|error| error.to_string())?;
        let is_included = |path: &Path| {
            let bases = [path.parent().unwrap_or(path), &root, call.paths().workspace()];
            globs.is_empty()
                || bases.iter().any(|base| path.strip_prefix(base).is_ok_and(|rest| globs.is_match(rest)))
        };

        let limit = self.head_limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_RESULTS);
        let mut hits = Hits { text: String::new(), lines_left: limit, room: call.room(), cut: None };
        let (deadline, mut unreadable, mut places) = (Instant::now() + MAX_TIME, 0, vec![root.clone()]);
        for (visited, entry) in walk(call, &root).enumerate() {
            let searched = entry.map_err(io::Error::other).and_then(|entry| {
                if entry.file_type().is_some_and(|kind| kind.is_file()) && is_included(entry.path()) {
                    let before = hits.text.len();
                    self.search_file(call, entry.path(), &matcher, deadline, &mut hits)?;
                    places.extend(
                        entry.path().parent().filter(|_| hits.text.len() > before).map(Path::to_owned),
                    );
                }
                Ok(())
            });
            if Instant::now() > deadline {
                hits.cut = Some(format!("the search stopped after {} s", MAX_TIME.as_secs()));
            } else if visited == MAX_ENTRIES {
                hits.cut = Some(format!("the search stopped after {MAX_ENTRIES} entries"));
            } else if searched.is_err() {
                unreadable += 1;
            }
            if hits.cut.is_some() {
                break;
            }
        }
        places.dedup();
        let places: Vec<&Path> = places.iter().map(AsRef::as_ref).collect();
        Ok(call.with_rules(&places, ToolResult::success(hits.finish(unreadable))))
    }

    fn search_file(
        &self,
        call: &Call,
        path: &Path,
        matcher: &RegexMatcher,
        deadline: Instant,
        hits: &mut Hits,
    ) -> io::Result<()> {
        let (name, mut matches) = (call.paths().show(path), 0);
        let sink = Lossy(|number, line: &str| {
            // Only now, since telling a secret may take a second read.
            if matches == 0 && call.paths().is_secret(path) {
                return Ok(false);
            }
            matches += 1;
            Ok(match self.output_mode {
                Mode::Content => {
                    let line = call.bench.secrets.hide(line.trim_end());
                    hits.add(&format!("{name}:{number}:{}", clip(&line, MAX_LINE_CHARS)))
                }
                Mode::FilesWithMatches => false,
                Mode::Count => true,
            })
        });
        SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_FILE_BYTES as usize))
            .build()
            .search_reader(matcher, Until { file: File::open(path)?, deadline }, sink)?;
        match self.output_mode {
            Mode::FilesWithMatches if matches > 0 => hits.add(&name),
            Mode::Count if matches > 0 => hits.add(&format!("{name}:{matches}")),
            _ => true,
        };
        Ok(())
    }
}

/// Links are not followed, so the walk stays inside the roots.
fn walk(call: &Call, root: &Path) -> Walk {
    let closed = call.paths().closed_in(root);
    // A .gitignore counts with no repository too, but not one from above the repository or the workspace.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let (mut walk, workspace) = (WalkBuilder::new(root), call.paths().workspace());
    if !is_in_repository {
        let above: Vec<&Path> =
            root.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace)).collect();
        for folder in above.into_iter().rev() {
            // Most folders have none.
            let _ = walk.current_dir(folder).add_ignore(folder.join(".gitignore"));
        }
    }
    walk.hidden(false)
        .require_git(is_in_repository)
        .parents(is_in_repository)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && closed.iter().all(|path| path != entry.path())
        })
        .build()
}

struct Hits {
    text: String,
    lines_left: usize,
    room: usize,
    /// Why there may be more.
    cut: Option<String>,
}

impl Hits {
    /// Returns whether the search goes on.
    fn add(&mut self, line: &str) -> bool {
        match (self.lines_left.checked_sub(1), self.room.checked_sub(line.chars().count() + 1)) {
            (Some(lines_left), Some(room)) => {
                (self.lines_left, self.room) = (lines_left, room);
                self.text.extend([line, "\n"]);
            }
            (None, _) => self.cut = Some("there are more matches than head_limit".to_owned()),
            (_, None) => self.cut = Some("there are more matches than fit in a result".to_owned()),
        }
        self.cut.is_none()
    }

    fn finish(self, unreadable: usize) -> String {
        let mut text = if self.text.is_empty() { "No matches.\n".to_owned() } else { self.text };
        if let Some(cause) = self.cut {
            text += &format!("[truncated: {cause}; narrow the path or the pattern]\n");
        }
        if unreadable > 0 {
            text += &format!("[{} could not be searched]\n", count(unreadable, "path"));
        }
        text
    }
}

/// Makes the deadline hold inside one huge file too.
struct Until {
    file: File,
    deadline: Instant,
}

impl Read for Until {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            self.file.read(buffer)
        }
    }
}
