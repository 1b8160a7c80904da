//! Detects command lines that would plainly discard the user's uncommitted work or history.
//!
//! The check has two steps. First the line is parsed to find what it could destroy, which is a [`Risk`]. Then git is
//! run in the sandbox to see whether any such work of the user's exists. Resetting a clean tree or reverting the
//! agent's own edit therefore needs no approval.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::call::run_blocking;
use super::{ToolContext, ToolError};
use crate::messages::text::clip;
use crate::sandbox::shell::{self, SimpleCommand};
use crate::sandbox::{Exit, Network, ProcessSpec};
use crate::workspace::{Status, git, is_named_like_build_output};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// The global options of git that take the next word as their value.
const VALUE_OPTIONS: &[&str] = &["-C", "-c", "--git-dir", "--work-tree", "--namespace"];

/// Something that a command could destroy.
#[derive(Debug, PartialEq)]
enum Risk {
    /// The uncommitted edits of tracked files at these paths, or at any path if the list is empty.
    Edits(Vec<String>),
    /// The files that `git clean` would remove with these arguments.
    Untracked(Vec<String>),
    /// The commits that `git log` finds with these arguments.
    Commits(Vec<String>),
    Stashes,
    /// The repository at this path.
    Repository(PathBuf),
    /// The worktree at this path.
    Worktree(String),
    History,
}

/// Returns the reason to ask the user before `line` runs, if there is one. If `may_probe` is false, git is not run
/// and the worst is assumed.
pub async fn assess(context: &ToolContext, line: &str, may_probe: bool) -> Result<Option<String>, ToolError> {
    let followed = context.paths().tracked_roots();
    let mut risks = risks(line, context.paths().workspace());
    risks.retain(|(_, folder, _)| folder.is_dir() && followed.iter().any(|root| folder.starts_with(root)));
    if risks.is_empty() {
        return Ok(None);
    }
    let services = context.services.clone();
    let agent_files = run_blocking(move || services.tracker.changed_from_clean()).await?;
    for (words, folder, risk) in risks {
        let probe = GitProbe { context, folder: &folder, agent_files: &agent_files };
        let answer =
            if may_probe { tokio::time::timeout(PROBE_TIMEOUT, probe.loss(risk)).await.ok() } else { None };
        // Without git's answer, the worst is assumed.
        let loss = answer.unwrap_or_else(|| Some("uncommitted work or history".to_owned()));
        if let Some(loss) = loss {
            return Ok(Some(format!("`{}` would throw away {loss}", clip(&words, 60))));
        }
    }
    Ok(None)
}

/// Returns the risks in a command line. Each comes with the command that causes it and the folder in which that
/// command runs.
fn risks(line: &str, workspace: &Path) -> Vec<(String, PathBuf, Risk)> {
    let mut found = Vec::new();
    let mut folder = workspace.to_owned();
    let mut has_stashed = false;
    let enter = |folder: &Path, target: &str| {
        // If the target depends on a shell variable, the current folder is the best guess.
        let next = if target.contains('$') { folder.to_owned() } else { folder.join(target) };
        next.canonicalize().unwrap_or(next)
    };
    for command in shell::commands(line) {
        let mut place = folder.clone();
        let mut words = command.arguments();
        let risks = match command.program() {
            "cd" | "pushd" if !command.is_nested => {
                folder = words.last().map_or(folder.clone(), |target| enter(&folder, target));
                continue;
            }
            "rm" => removal_risks(&command, &folder),
            "git" => {
                while let [option, rest @ ..] = words
                    && option.starts_with('-')
                {
                    place = rest
                        .first()
                        .filter(|_| option == "-C")
                        .map_or(place.clone(), |target| enter(&place, target));
                    words =
                        rest.get(usize::from(VALUE_OPTIONS.contains(&option.as_str()))..).unwrap_or_default();
                }
                let Some((subcommand, arguments)) = words.split_first() else { continue };
                let risks = git_risks(subcommand, arguments, has_stashed);
                has_stashed |= subcommand == "stash"
                    && arguments.first().is_none_or(|word| word.starts_with('-') || word == "push");
                risks
            }
            _ => continue,
        };
        found.extend(risks.into_iter().map(|risk| (command.words.join(" "), place.clone(), risk)));
    }
    found
}

/// Returns the risks of one git subcommand. `has_stashed` says whether the same line has run `git stash` before it.
fn git_risks(subcommand: &str, arguments: &[String], has_stashed: bool) -> Vec<Risk> {
    let has = |long: &str, short: char| has_option(arguments, long, short);
    let has_long = |long: &str| arguments.iter().any(|word| word == long);
    let operands: Vec<String> = arguments.iter().filter(|word| !word.starts_with('-')).cloned().collect();
    let first = operands.first().map_or("", String::as_str);
    let words = |text: String| text.split(' ').map(str::to_owned).collect();
    let resets_branch = match subcommand {
        "checkout" => has("-B", 'B'),
        "switch" => has("--force-create", 'C'),
        _ => has("--force", 'f') && !has("--delete", 'd') && !has("-D", 'D'),
    };
    let risk = match subcommand {
        _ if has_long("--help") || has_long("--dry-run") => return Vec::new(),
        "reset" if has_long("--hard") && first.is_empty() => Risk::Edits(Vec::new()),
        "reset" if has_long("--hard") => {
            return vec![
                Risk::Edits(Vec::new()),
                Risk::Commits(words(format!("HEAD --not {first} --remotes"))),
            ];
        }
        "checkout" | "switch" | "branch" if resets_branch => {
            let start = operands.get(1).map_or("HEAD", String::as_str);
            Risk::Commits(words(format!(
                "{first} --not {start} --exclude={first} --branches --remotes --tags"
            )))
        }
        "checkout" | "switch" if has("--force", 'f') || has_long("--discard-changes") => {
            Risk::Edits(Vec::new())
        }
        "checkout" | "restore" if has_long("--ours") || has_long("--theirs") || operands.is_empty() => {
            return Vec::new();
        }
        "checkout" if !has("--orphan", 'b') => Risk::Edits(operands),
        "restore" if !has("--staged", 'S') || has("--worktree", 'W') => Risk::Edits(operands),
        "rm" if has("--force", 'f') && !has_long("--cached") => Risk::Edits(operands),
        "clean" if has("--force", 'f') && !has("--dry-run", 'n') => Risk::Untracked(arguments.to_vec()),
        "stash" if matches!(first, "drop" | "clear") && has_stashed => {
            return vec![Risk::Stashes, Risk::Edits(Vec::new())];
        }
        "stash" if matches!(first, "drop" | "clear") => Risk::Stashes,
        "branch" if has("-D", 'D') || (has("--delete", 'd') && has("--force", 'f')) => {
            let only_there =
                |name| words(format!("{name} --not --exclude={name} --branches --remotes --tags"));
            return operands.iter().map(only_there).map(Risk::Commits).collect();
        }
        "reflog" if matches!(first, "expire" | "delete") => Risk::History,
        "gc" if has_long("--prune=now") || has_long("--prune=all") => Risk::History,
        "update-ref" if has("-d", 'd') => Risk::History,
        "worktree" if first == "remove" && has("--force", 'f') => {
            Risk::Worktree(operands.last().cloned().unwrap_or_default())
        }
        "filter-branch" | "filter-repo" => Risk::History,
        _ => return Vec::new(),
    };
    vec![risk]
}

/// Returns the risks of an `rm` command that runs in `folder`.
fn removal_risks(command: &SimpleCommand, folder: &Path) -> Vec<Risk> {
    let arguments = command.arguments();
    if !has_option(arguments, "--recursive", 'r') && !has_option(arguments, "--recursive", 'R') {
        return Vec::new();
    }
    let mut risks = Vec::new();
    for operand in arguments.iter().filter(|word| !word.starts_with('-')) {
        let target = folder.join(operand);
        let parent = target.parent().unwrap_or(folder);
        let name = target.file_name().unwrap_or_default();
        if name == "*" && parent.join(".git").exists() {
            risks.extend([Risk::Edits(Vec::new()), Risk::Untracked(vec!["-d".to_owned()])]);
        } else if [".*", ".[!.]*", ".git*"].iter().any(|pattern| name == *pattern) {
            risks.push(Risk::Repository(parent.join(".git")));
        } else if name == "*" && git::is_in_git_folder(parent) {
            risks.push(Risk::Repository(parent.to_owned()));
        } else if git::is_in_git_folder(&target) {
            risks.push(Risk::Repository(target));
        } else {
            risks.push(Risk::Repository(target.join(".git")));
        }
    }
    risks.retain(|risk| !matches!(risk, Risk::Repository(path) if !path.is_dir()));
    risks
}

/// Returns whether the arguments have the option, in its long form or in a group of short options such as `-rf`.
fn has_option(arguments: &[String], long: &str, short: char) -> bool {
    let is_cluster = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains(short);
    arguments.iter().any(|word| word == long || is_cluster(word))
}

/// Runs git in the sandbox to find out whether a risk affects any of the user's work.
struct GitProbe<'a> {
    context: &'a ToolContext,
    folder: &'a Path,
    /// The files whose only uncommitted changes are the agent's.
    agent_files: &'a HashSet<PathBuf>,
}

impl GitProbe<'_> {
    /// Returns what the user would lose, in words that complete "would throw away".
    async fn loss(&self, risk: Risk) -> Option<String> {
        let user_files = |files: Vec<PathBuf>| {
            let files: Vec<PathBuf> =
                files.into_iter().filter(|file| !self.agent_files.contains(file)).collect();
            (!files.is_empty()).then(|| self.context.paths().show_some(&files))
        };
        match risk {
            Risk::History => Some("history".to_owned()),
            Risk::Repository(path) => {
                let real = path.canonicalize().ok()?;
                let is_followed =
                    self.context.paths().tracked_roots().iter().any(|root| real.starts_with(root));
                user_files(vec![real]).filter(|_| is_followed).map(|name| format!("the history in {name}"))
            }
            Risk::Worktree(path) => {
                let real = self
                    .folder
                    .join(path)
                    .canonicalize()
                    .ok()
                    .filter(|real| self.context.paths().may_change(real))?;
                user_files(vec![real]).map(|name| format!("the worktree {name}"))
            }
            Risk::Stashes => {
                let is_users =
                    self.holds_users_work(&["--walk-reflogs".to_owned(), "refs/stash".to_owned()]).await;
                is_users.then(|| "stashed work".to_owned())
            }
            Risk::Commits(range) => {
                self.holds_users_work(&range).await.then(|| "commits that no other branch has".to_owned())
            }
            Risk::Edits(paths) => {
                let top = git::top_of(self.folder)?;
                // Deleted files are left out, since restoring one loses nothing.
                let edited =
                    self.git("diff --name-only --no-relative --diff-filter=d HEAD --", &paths).await?;
                user_files(edited.lines().map(|name| top.join(name)).collect())
                    .map(|names| format!("uncommitted changes to {names}"))
            }
            Risk::Untracked(arguments) => {
                let (options, paths): (Vec<String>, Vec<String>) =
                    arguments.into_iter().partition(|word| word.starts_with('-') && word != "--");
                let listed = self
                    .git("clean --dry-run", &[options, vec!["--no-quiet".to_owned()], paths].concat())
                    .await?;
                let names = listed.lines().filter_map(|line| line.strip_prefix("Would remove "));
                let names =
                    names.filter(|name| !name.ends_with('/') || !is_named_like_build_output(Path::new(name)));
                user_files(names.map(|name| self.folder.join(name)).collect())
                    .map(|names| format!("the untracked {names}"))
            }
        }
    }

    /// Returns whether any commit in the range is older than this run, or changes a file that holds more than the
    /// agent's work.
    async fn holds_users_work(&self, range: &[String]) -> bool {
        let Some(log) = self.git("log -m --name-only --no-relative --format=/%H", range).await else {
            return false;
        };
        let Some(top) = git::top_of(self.folder) else {
            return true;
        };
        let objects =
            git::folder_of(top).map(|folder| git::common_folder(&folder).join("objects")).unwrap_or_default();
        // A new commit is a loose object, whose file tells when it was made.
        let is_new = |commit: &str| {
            let file = commit
                .split_at_checked(2)
                .and_then(|(folder, name)| Status::at(&objects.join(folder).join(name)));
            file.is_some_and(|file| file.created.0 >= self.context.services.started_at.0)
        };
        let is_agents = |line: &str| {
            line.strip_prefix('/').map_or_else(|| self.agent_files.contains(&top.join(line)), is_new)
        };
        !log.lines().filter(|line| !line.is_empty()).all(is_agents)
    }

    /// Runs git and returns its output. It returns `None` if git prints nothing, or if it fails, in which case the
    /// command under examination would fail too.
    async fn git(&self, subcommand: &str, arguments: &[String]) -> Option<String> {
        let words =
            ["-c", "core.quotePath=false"].into_iter().chain(subcommand.split(' ')).map(str::to_owned);
        let spec = ProcessSpec {
            program: "git".into(),
            args: words.chain(arguments.iter().cloned()).collect(),
            folder: self.folder.to_owned(),
            env: [("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..ProcessSpec::default()
        };
        let spec = self.context.confine(spec, Network::AsSet).ok()?;
        let (exit, output) = self.context.services.keeper_pool.run(&spec).await.ok()?;
        let lines: Vec<&str> = output.lines().filter(|line| !line.starts_with("warning: ")).collect();
        (exit == Exit::Code(0) && !lines.is_empty()).then(|| lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_that_can_discard_something_are_looked_into() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(scratch.path().join(".git/refs")).unwrap();
        let count = |line: &str| risks(line, scratch.path()).len();
        for line in [
            "git -c a=b --no-pager reset --hard",
            "git checkout -- .",
            "git restore --staged --worktree a",
            "git clean -xdf",
            "git stash clear",
            "git branch -D old",
            "sh -c 'rm -rf ./.git/'",
            "rm -fr .git/refs",
            "rm -rf *",
            "rm -r .",
        ] {
            assert!(count(line) > 0, "{line}");
        }
        for line in [
            "git reset HEAD a",
            "git checkout -b new",
            "git restore --staged a",
            "git clean -nd",
            "git stash pop",
            "git branch -d merged",
            "git commit -m 'reset --hard'",
            "rm -rf build/* .git/index.lock",
        ] {
            assert_eq!(count(line), 0, "{line}");
        }
    }
}
