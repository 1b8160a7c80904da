//! Takes a quick look at the machine and the workspace, without running any program.

use std::fs;
use std::path::Path;

use super::git::WorkTreeStatus;
use super::ignored;
use crate::config::Environment;

/// The programs that are named if they are installed.
const PROGRAMS: &str = "git gh rg fd jq curl wget make cmake ninja gcc g++ clang python python3 pip uv poetry conda pytest \
                        node npm pnpm yarn bun deno cargo go java mvn gradle dotnet ruby php perl Rscript sqlite3 psql \
                        docker tmux apt-get dnf apk brew";
/// The programs that models expect, and that are therefore also named if they are missing.
const EXPECTED_PROGRAMS: [&str; 9] = ["git", "rg", "curl", "make", "gcc", "python", "python3", "pip", "node"];
/// No more than this many names are read from one folder.
const MAX_NAMES: usize = 500;
/// The contents of no more than this many folders are read.
const MAX_FOLDERS: usize = 40;

/// What an agent should know about its surroundings before its first call.
pub struct Overview {
    /// The operating system, the processors and the memory, in words.
    pub system: String,
    pub programs: Vec<String>,
    pub missing_programs: Vec<&'static str>,
    pub git: Option<WorkTreeStatus>,
    pub tree: Vec<TreeEntry>,
}

/// A file or a folder at the top of the workspace. The name of a folder ends in `/`.
pub struct TreeEntry {
    pub name: String,
    /// The names in a folder. They are left out for one that git ignores.
    pub children: Vec<String>,
}

impl Overview {
    /// Looks at the workspace, and leaves out the paths for which `is_closed` returns true.
    pub fn of(workspace: &Path, env: &Environment, is_closed: &dyn Fn(&Path) -> bool) -> Self {
        let programs: Vec<String> =
            PROGRAMS.split_whitespace().filter_map(|name| describe_program(env, name)).collect();
        let is_missing = |name: &&str| programs.iter().all(|found| found.split(' ').next() != Some(name));
        Self {
            system: describe_system(),
            missing_programs: EXPECTED_PROGRAMS.into_iter().filter(is_missing).collect(),
            programs,
            git: WorkTreeStatus::of(workspace, is_closed),
            tree: top_of_tree(workspace, is_closed),
        }
    }
}

fn describe_system() -> String {
    let value_in = |file: &str, key: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim().trim_matches('"').to_owned())
    };
    let name = value_in("/etc/os-release", "PRETTY_NAME=").unwrap_or_else(|| std::env::consts::OS.to_owned());
    let mut parts = vec![name, std::env::consts::ARCH.to_owned()];
    parts.extend(std::thread::available_parallelism().ok().map(|cores| format!("{cores} CPUs")));
    let kilobytes =
        value_in("/proc/meminfo", "MemTotal:").and_then(|text| text.trim_end_matches(" kB").parse().ok());
    parts.extend(kilobytes.map(|kilobytes: u64| format!("{} GiB of memory", kilobytes.div_ceil(1 << 20))));
    if rustix::process::geteuid().is_root() {
        parts.push("you are root".to_owned());
    }
    parts.join(", ")
}

/// Returns the name of an installed program. Python gets its version too, which the name of its real file shows.
fn describe_program(env: &Environment, name: &str) -> Option<String> {
    let path = env.programs(name).next()?;
    let version = || {
        let real = path.canonicalize().ok()?;
        Some(real.file_name()?.to_str()?.strip_prefix("python")?.to_owned())
            .filter(|version| version.contains('.'))
    };
    Some(match name.starts_with("python").then(version).flatten() {
        Some(version) => format!("{name} ({version})"),
        None => name.to_owned(),
    })
}

fn top_of_tree(workspace: &Path, is_closed: &dyn Fn(&Path) -> bool) -> Vec<TreeEntry> {
    let rules = ignored::read_text(&workspace.join(".gitignore"));
    let rules = ignored::compile(workspace, rules.lines());
    let is_ignored = |path: &Path, name: &str| rules.matched(path, name.ends_with('/')).is_ignore();
    let mut tree = Vec::new();
    let mut folders_read = 0;
    for name in names_in(workspace, is_closed) {
        let path = workspace.join(name.trim_end_matches('/'));
        let mut children = Vec::new();
        if name.ends_with('/') && !is_ignored(&path, &name) && folders_read < MAX_FOLDERS {
            folders_read += 1;
            children = names_in(&path, is_closed);
            children.retain(|child| !is_ignored(&path.join(child.trim_end_matches('/')), child));
        }
        tree.push(TreeEntry { name, children });
    }
    tree
}

/// Returns the sorted names in a folder, without `.git`. If there are more than are read, the last name is `…`.
fn names_in(folder: &Path, is_closed: &dyn Fn(&Path) -> bool) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries = entries.filter(|entry| entry.file_name() != ".git" && !is_closed(&entry.path()));
    let name = |entry: fs::DirEntry| {
        let mark = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{mark}", entry.file_name().to_string_lossy())
    };
    let mut names: Vec<String> = entries.by_ref().take(MAX_NAMES).map(name).collect();
    names.sort();
    names.extend(entries.next().map(|_| "…".to_owned()));
    names
}
