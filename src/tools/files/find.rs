//! The `find_files` tool, which lists the files whose paths match a glob.

use std::path::Path;
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use ignore::Walk;
use schemars::JsonSchema;
use serde::Deserialize;

use super::missing;
use super::search::walk;
use crate::messages::{ToolResult, Toolset};
use crate::sandbox::Access;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::workspace::walk_of_project;

const MAX_RESULTS: usize = 300;
const MAX_TIME: Duration = Duration::from_secs(15);

/// Find files by name.
#[derive(Deserialize, JsonSchema)]
pub struct FindFiles {
    /// A glob, such as test_*.py or src/**/*.{ts,tsx}.
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Tool for FindFiles {
    const NAME: &str = "find_files";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        if self.path.is_empty() { self.pattern.clone() } else { format!("{} in {}", self.pattern, self.path) }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| self.find(context)).await
    }
}

impl FindFiles {
    /// Looks among the project's own files first. Only if none matches does it look at what git ignores, and then at
    /// names in another letter case, so that a miss does not cost the model a second call.
    fn find(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        let root = context.paths().resolve(&self.path, Access::Read)?;
        if !root.exists() {
            return Err(missing(context, &root, &self.path));
        }
        let everything = || {
            walk_of_project(&root, context.paths().closed_in(&root))
                .standard_filters(false)
                .sort_by_file_name(Ord::cmp)
                .build()
        };
        let attempts: [(&dyn Fn() -> Walk, bool, &str); 3] = [
            (&|| walk(context, &root), false, ""),
            (&everything, false, "Only installed packages, or files that git ignores, match:\n"),
            (&|| walk(context, &root), true, "Only names in another letter case match:\n"),
        ];
        let deadline = Instant::now() + MAX_TIME;
        for (walk, ignores_case, heading) in attempts {
            let text = list(context, walk(), &root, &self.glob(ignores_case)?, deadline);
            if Instant::now() > deadline {
                let note = format!("[the search stopped after {} s; narrow the path]", MAX_TIME.as_secs());
                return Ok(ToolResult::success(text + &note));
            } else if !text.is_empty() {
                return Ok(ToolResult::success(format!("{heading}{text}")));
            }
        }
        Ok(ToolResult::success("No file matches."))
    }

    /// Compiles the pattern. One with no folder in it matches a name at any depth.
    fn glob(&self, ignores_case: bool) -> Result<GlobMatcher, String> {
        let pattern = self.pattern.trim().trim_start_matches("./").trim_end_matches('/');
        let pattern = if pattern.contains('/') { pattern.to_owned() } else { format!("**/{pattern}") };
        let glob = GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(ignores_case).build();
        Ok(glob.map_err(|error| format!("The pattern is not a valid glob: {error}"))?.compile_matcher())
    }
}

/// Returns a line for each match that fits, and a note on how many more there are.
fn list(context: &ToolContext, walk: Walk, root: &Path, glob: &GlobMatcher, deadline: Instant) -> String {
    let bases = [root, context.paths().workspace(), Path::new("")];
    let is_match =
        |path: &Path| bases.iter().any(|base| path.strip_prefix(base).is_ok_and(|rest| glob.is_match(rest)));
    let entries = walk.flatten().take_while(|_| Instant::now() <= deadline);
    let mut matches = entries.filter(|entry| entry.depth() > 0 && is_match(entry.path()));
    let mut text = String::new();
    for entry in matches.by_ref().take(MAX_RESULTS) {
        let mark = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" };
        text += &format!("{}{mark}\n", context.paths().show(entry.path()).replace('\n', "\\n"));
        if text.len() > context.max_output_chars() {
            break;
        }
    }
    match matches.count() {
        0 => text,
        more => format!("{text}[{more} more match; narrow the path or the pattern]"),
    }
}
