//! Finds the scripts of a project that one of its hooks or MCP servers runs.
//!
//! Those run outside the sandbox, and the agent can write the project's files. Trust therefore covers their scripts as
//! well as their commands.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde_json::Value;

use crate::documents;
use crate::messages::text::is_in;
use crate::messages::{Digest, TrustedScripts};

const SCRIPT_ENDINGS: &str = "sh bash zsh fish py js mjs cjs ts mts rb pl php lua ps1 awk jq";
/// The programs that run the file which follows them, whatever its name.
const INTERPRETERS: &str = "sh bash zsh source python python3 node ruby perl";
/// Programs, each with the files from which it takes its commands.
const TASK_RUNNERS: [(&str, &str); 3] = [
    ("make", "GNUmakefile makefile Makefile"),
    ("just", "justfile Justfile .justfile"),
    ("npm pnpm yarn bun", "package.json"),
];
const MAX_SCRIPT_BYTES: u64 = 64 << 20;
/// The most entries that are looked at in one folder of scripts.
const MAX_FOLDER_ENTRIES: usize = 2_000;

/// Returns the project's scripts that a command line runs, as they are now. They are those that it names, those beside
/// them that they import, and all others in a folder named `hooks`.
pub fn scripts_of(line: &str, project: &Path) -> TrustedScripts {
    let describe = |(script, digest): (PathBuf, Digest)| format!("{digest} {}\n", script.display());
    let lines: BTreeSet<String> = digests_of_scripts(line, project).into_iter().map(describe).collect();
    let digest = Digest::of(String::from_iter(lines).as_bytes());
    TrustedScripts { line: line.to_owned(), project: project.to_owned(), digest }
}

/// Returns the scripts in a copy of the project, such as a worktree, if they are the very ones that were trusted.
pub fn trusted_copy(trusted: &TrustedScripts, copy: &Path) -> Option<TrustedScripts> {
    let relative = |project: &Path| {
        let scripts = digests_of_scripts(&trusted.line, project).into_iter();
        Vec::from_iter(
            scripts.map(|(script, digest)| (script.strip_prefix(project).map(Path::to_owned), digest)),
        )
    };
    (!have_changed(trusted) && relative(&trusted.project) == relative(copy))
        .then(|| scripts_of(&trusted.line, copy))
}

pub fn script_files(trusted: &TrustedScripts) -> Vec<PathBuf> {
    digests_of_scripts(&trusted.line, &trusted.project).into_keys().collect()
}

fn digests_of_scripts(line: &str, project: &Path) -> BTreeMap<PathBuf, Digest> {
    let mut waiting = named_scripts(line, project);
    let is_hooks_folder = |folder: &&Path| folder.ends_with("hooks") && folder.starts_with(project);
    let hooks_folders: BTreeSet<PathBuf> = waiting
        .iter()
        .filter_map(|script| script.ancestors().find(is_hooks_folder))
        .map(Path::to_owned)
        .collect();
    for folder in hooks_folders {
        let entries = WalkBuilder::new(folder).standard_filters(false).build().take(MAX_FOLDER_ENTRIES);
        waiting.extend(entries.flatten().map(ignore::DirEntry::into_path).filter(|path| is_script(path)));
    }
    let mut digests = BTreeMap::new();
    while let Some(script) = waiting.pop() {
        if let Entry::Vacant(place) = digests.entry(script) {
            let code = code_in(place.key());
            waiting.extend(imported_scripts(place.key(), &String::from_utf8_lossy(&code)));
            place.insert(Digest::of(&code));
        }
    }
    digests
}

/// Returns whether any of the scripts is no longer as the user trusted it.
pub fn have_changed(trusted: &TrustedScripts) -> bool {
    scripts_of(&trusted.line, &trusted.project) != *trusted
}

fn named_scripts(line: &str, project: &Path) -> Vec<PathBuf> {
    let unquoted = line.replace(['"', '\''], "");
    let words = unquoted.split(|c: char| c.is_whitespace() || ";|&()<>=`".contains(c));
    // A word in quotes may hold spaces.
    let words: Vec<&str> = words.chain(line.split(['"', '\''])).filter(|word| !word.is_empty()).collect();
    // The line may change to any folder that it names.
    let mut folders = BTreeSet::from([project.to_owned()]);
    folders.extend(words.iter().flat_map(|word| meanings(word, project)).filter(|path| path.is_dir()));

    let mut scripts = Vec::new();
    for (before, word) in [""].iter().chain(&words).zip(&words) {
        for folder in &folders {
            let is_run = |path: &PathBuf| is_script(path) || (is_in(INTERPRETERS, before) && path.is_file());
            scripts.extend(meanings(word, folder).filter(is_run));
            let module = word.replace('.', "/");
            let mut files = match *before {
                "-m" => vec![format!("{module}.py"), format!("{module}/__main__.py")],
                _ => Vec::new(),
            };
            let runners = TASK_RUNNERS.iter().filter(|(programs, _)| is_in(programs, word));
            files.extend(runners.flat_map(|(_, names)| names.split(' ')).map(str::to_owned));
            scripts.extend(files.iter().map(|name| folder.join(name)).filter(|path| path.is_file()));
        }
    }
    scripts.retain(|script| script.starts_with(project));
    scripts
}

/// Returns the paths that a word may stand for. One that begins with a variable, or with the end of a substitution, is
/// taken to begin at `folder`.
fn meanings(word: &str, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let after_variable =
        word.split_once('/').filter(|(start, _)| start.is_empty() || start.contains(['$', '}']));
    let written = [word].into_iter().chain(after_variable.map(|(_, rest)| rest));
    written.map(move |path| folder.join(path).components().collect())
}

/// Returns the scripts in a script's folder whose names stand in one of its imports.
fn imported_scripts(script: &Path, code: &str) -> Vec<PathBuf> {
    let is_import = |line: &&str| {
        line.trim_start().starts_with(". ")
            || ["import", "from ", "require", "source "].iter().any(|word| line.contains(word))
    };
    let words = code
        .lines()
        .filter(is_import)
        .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    let names: BTreeSet<&str> = words.collect();
    let is_named =
        |path: &PathBuf| path.file_stem().is_some_and(|stem| names.contains(&*stem.to_string_lossy()));
    let entries =
        script.parent().into_iter().flat_map(fs::read_dir).flatten().flatten().take(MAX_FOLDER_ENTRIES);
    let named = entries.map(|entry| entry.path()).filter(is_named);
    named
        .map(|path| if path.is_dir() { path.join("__init__.py") } else { path })
        .filter(|path| is_script(path))
        .collect()
}

/// Returns what a file runs. Of a `package.json`, that is only its scripts, so that adding a dependency ends no trust.
fn code_in(script: &Path) -> Vec<u8> {
    let bytes = documents::read_bytes(script, MAX_SCRIPT_BYTES).unwrap_or_default();
    let package = script.ends_with("package.json").then(|| serde_json::from_slice::<Value>(&bytes).ok());
    package.flatten().map_or(bytes, |package| package["scripts"].to_string().into_bytes())
}

/// Returns whether a file is a program, and not a log or other data that the hook itself may change.
fn is_script(path: &Path) -> bool {
    let has_script_ending =
        path.extension().is_some_and(|ending| is_in(SCRIPT_ENDINGS, &ending.to_string_lossy()));
    path.metadata()
        .is_ok_and(|file| file.is_file() && (has_script_ending || file.permissions().mode() & 0o100 != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_what_a_line_runs_is_noticed_and_no_other() {
        for (line, changed, is_noticed) in [
            (r#""$CLAUDE_PROJECT_DIR"/tools/a.sh"#, "tools/a.sh", true),
            ("${CLAUDE_PROJECT_DIR:-.}/tools/a.sh", "tools/a.sh", true),
            ("$(git rev-parse --show-toplevel)/tools/a.sh", "tools/a.sh", true),
            (r#"cd "$CLAUDE_PROJECT_DIR/tools" && ./a.sh"#, "tools/a.sh", true),
            ("bash tools/format", "tools/format", true),
            ("python3 -m tools.main", "tools/main.py", true),
            ("python3 tools/main.py", "tools/helper.py", true),
            ("make -s format", "Makefile", true),
            ("npm run lint", "package.json", true),
            ("python3 tools/main.py", "tools/other.py", false),
            ("sh tools/a.sh >> tools/log", "tools/log", false),
        ] {
            let project = tempfile::tempdir().unwrap();
            fs::create_dir(project.path().join("tools")).unwrap();
            for name in ["tools/main.py", changed] {
                fs::write(project.path().join(name), "import helper").unwrap();
            }
            let trusted = scripts_of(line, project.path());
            fs::write(project.path().join(changed), "other code").unwrap();
            assert_eq!(have_changed(&trusted), is_noticed, "{line}");
        }
    }
}
