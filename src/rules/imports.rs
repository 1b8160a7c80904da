//! Finds the files that a rule file imports with `@path`.

use std::path::{Path, PathBuf};

use crate::documents::{code_ranges, is_within};

/// The most imports that are followed in one file.
const MAX_IMPORTS: usize = 20;

/// Returns the real paths of the files in `project` that this text imports. A path is relative to the rule file. A word
/// that names no such file, as `@types/node` or a person's handle, is left alone, and so is whatever stands in code.
pub fn files(text: &str, rule_file: &Path, project: &Path) -> Vec<PathBuf> {
    let code = code_ranges(text);
    let folder = rule_file.parent().unwrap_or(project);
    let imported = |(at, _): (usize, &str)| {
        let (before, from_mark) = text.split_at(at);
        let starts_word = before.chars().next_back().is_none_or(|last| last.is_whitespace() || last == '(');
        let word = from_mark.split_whitespace().next().filter(|_| starts_word && !is_within(&code, at))?;
        let name = word.strip_prefix('@')?.trim_end_matches(['.', ',', ';', ':', ')']);
        folder.join(name).canonicalize().ok().filter(|real| real.starts_with(project) && real.is_file())
    };
    text.match_indices('@').filter_map(imported).take(MAX_IMPORTS).collect()
}
