//! Applies `.gitignore` files, with or without a repository.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Status, read_no_follow};

const MAX_BYTES: u64 = 1 << 20;

/// A cache of the ignore files that have been read, each with the stamp that it had.
#[derive(Default)]
pub struct IgnoreRules(HashMap<PathBuf, (i64, Gitignore)>);

impl IgnoreRules {
    /// Returns whether the path is ignored. Only the ignore files in `root` and below it count.
    pub fn is_ignored(&mut self, root: &Path, path: &Path, is_folder: bool) -> bool {
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(root)) {
            for name in [".gitignore", ".git/info/exclude"] {
                let Some(rules) = self.rules(folder, name) else { continue };
                let verdict = rules.matched_path_or_any_parents(path, is_folder);
                if !verdict.is_none() {
                    return verdict.is_ignore();
                }
            }
        }
        false
    }

    fn rules(&mut self, folder: &Path, name: &str) -> Option<&Gitignore> {
        let file = folder.join(name);
        let stamp = Status::at(&file)?.stamp;
        if self.0.get(&file).is_none_or(|(known, _)| *known != stamp) {
            let rules = compile(folder, read_text(&file).lines());
            self.0.insert(file.clone(), (stamp, rules));
        }
        self.0.get(&file).map(|(_, rules)| rules)
    }
}

/// Returns whether the folder has a named pipe or another special file in the place of an ignore file. The
/// `ignore` crate's walk would wait forever to read it.
pub fn blocks_walk(folder: &Path) -> bool {
    let is_special =
        |name: &&str| folder.join(name).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    [".gitignore", ".ignore", ".git/info/exclude"].iter().any(is_special)
}

/// Returns a walk that applies ignore files and skips `.git`, the `closed` places, and any folder that would
/// block it. If `root` itself or a folder above it would block, no ignore file applies.
pub fn walk_of_project(root: &Path, closed: Vec<PathBuf>) -> WalkBuilder {
    walk_without(root, move |path, _| closed.iter().any(|closed| closed == path))
}

/// Like [`walk_of_project`], but also skips the installed packages below `root`, which a project may have forgotten to
/// ignore.
pub fn walk_of_sources(root: &Path, closed: Vec<PathBuf>) -> WalkBuilder {
    walk_without(root, move |path, is_folder| {
        let holds_packages =
            is_folder && (path.ends_with("node_modules") || path.join("pyvenv.cfg").exists());
        holds_packages || closed.iter().any(|closed| closed == path)
    })
}

/// `is_skipped` gets each path, and whether it is a folder.
fn walk_without(
    root: &Path,
    is_skipped: impl Fn(&Path, bool) -> bool + Send + Sync + 'static,
) -> WalkBuilder {
    let mut walk = WalkBuilder::new(root);
    let applies_rules = !root.ancestors().any(blocks_walk);
    walk.standard_filters(applies_rules).hidden(false);
    walk.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let would_block = applies_rules && is_folder && blocks_walk(entry.path());
        entry.file_name() != ".git" && !is_skipped(entry.path(), is_folder) && !would_block
    });
    walk
}

/// Reads up to 1 MiB of a file as text, without following a link. Returns an empty string if that fails.
pub fn read_text(file: &Path) -> String {
    encoding_rs::UTF_8.decode(&read_no_follow(file, MAX_BYTES).unwrap_or_default()).0.into_owned()
}

/// Compiles ignore patterns. A pattern that is not valid is skipped, as git skips it.
pub(super) fn compile<'a>(folder: &Path, patterns: impl Iterator<Item = &'a str>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(folder);
    for pattern in patterns {
        let _ = builder.add_line(None, pattern);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
