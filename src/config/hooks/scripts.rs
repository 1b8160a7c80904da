//! Finds the scripts of a project that one of its hooks runs.
//!
//! A hook runs outside the sandbox, and the agent can write the project's files. Trust therefore covers a hook's scripts
//! as well as its command.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use crate::documents;
use crate::messages::text::is_in;
use crate::messages::{Digest, HookAction};

const SCRIPT_ENDINGS: &str = "sh bash zsh fish py js mjs cjs ts mts rb pl php lua ps1 awk jq";
const MAX_SCRIPT_BYTES: u64 = 64 << 20;
/// The most entries that are looked at in a folder of hooks.
const MAX_FOLDER_ENTRIES: usize = 2_000;

/// Returns a digest of the project's scripts that the action names. For a script in a folder named `hooks`, it covers
/// all the scripts in that folder, which it may import.
pub fn digest_of_scripts(action: &HookAction, project: &Path) -> Digest {
    let mut scripts = BTreeSet::new();
    for script in named_paths(action, project).filter(|path| path.starts_with(project) && is_script(path)) {
        let is_hooks_folder = |folder: &&Path| folder.ends_with("hooks") && folder.starts_with(project);
        if let Some(folder) = script.ancestors().find(is_hooks_folder) {
            let entries = WalkBuilder::new(folder).standard_filters(false).build().take(MAX_FOLDER_ENTRIES);
            scripts.extend(entries.flatten().map(ignore::DirEntry::into_path).filter(|path| is_script(path)));
        }
        scripts.insert(script);
    }
    let line = |script: &PathBuf| {
        let bytes = documents::read_bytes(script, MAX_SCRIPT_BYTES).unwrap_or_default();
        format!("{} {}\n", Digest::of(&bytes), script.display())
    };
    Digest::of(scripts.iter().map(line).collect::<String>().as_bytes())
}

/// Returns each word of the command as a path in the project.
fn named_paths(action: &HookAction, project: &Path) -> impl Iterator<Item = PathBuf> {
    let mut text = action.text();
    for root in
        ["${CLAUDE_PROJECT_DIR}", "$CLAUDE_PROJECT_DIR", "$(git rev-parse --show-toplevel)", "$PWD", "$(pwd)"]
    {
        text = text.replace(root, ".");
    }
    // A word in quotes may hold spaces, or be a further command line.
    let quoted = text.split(['"', '\'']).map(str::to_owned);
    let unquoted = text.replace(['"', '\''], "");
    let words = unquoted.split(|c: char| c.is_whitespace() || ";|&()<>=`".contains(c)).map(str::to_owned);
    let paths: Vec<PathBuf> =
        words.chain(quoted).map(|word| project.join(word).components().collect()).collect();
    paths.into_iter()
}

/// Returns whether a file is a program, and not a log or other data that the hook itself may change.
fn is_script(path: &Path) -> bool {
    let has_script_ending =
        path.extension().is_some_and(|ending| is_in(SCRIPT_ENDINGS, &ending.to_string_lossy()));
    path.metadata()
        .is_ok_and(|file| file.is_file() && (has_script_ending || file.permissions().mode() & 0o100 != 0))
}
