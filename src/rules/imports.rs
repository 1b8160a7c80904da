//! Finds the files that a text names with `@path`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::config::Environment;
use crate::documents::{code_ranges, is_within};

/// The most imports that are followed in one file.
const MAX_IMPORTS: usize = 20;

/// Returns the words that follow an `@` outside of code. A backslash keeps a space in its word.
pub fn mentions(text: &str) -> Vec<String> {
    let code = code_ranges(text);
    let mention = |(at, _): (usize, &str)| {
        let (before, from_mark) = text.split_at(at);
        let starts_word =
            before.chars().next_back().is_none_or(|last| last.is_whitespace() || "(*_".contains(last));
        let line =
            from_mark.lines().next().filter(|_| starts_word && !is_within(&code, at))?.replace("\\ ", "\0");
        let word = line
            .split_whitespace()
            .next()?
            .strip_prefix('@')?
            .trim_end_matches(['.', ',', ';', ':', ')', '*', '!', '?']);
        Some(word.replace('\0', " "))
    };
    let mut words: Vec<String> = text.match_indices('@').filter_map(mention).collect();
    let mut seen = HashSet::new();
    words.retain(|word| seen.insert(word.clone()));
    words
}

/// Returns the real paths of the files that a rule file imports. A relative path starts from that file. A word that
/// names no file, as `@types/node` or a person's handle, is left alone.
pub fn files(text: &str, rule_file: &Path, env: &Environment) -> Vec<PathBuf> {
    let folder = rule_file.parent().unwrap_or(rule_file);
    let file =
        |name: String| folder.join(env.expand_tilde(name)).canonicalize().ok().filter(|real| real.is_file());
    mentions(text).into_iter().filter_map(file).take(MAX_IMPORTS).collect()
}
