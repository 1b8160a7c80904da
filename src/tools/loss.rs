//! Tells whether a command line plainly throws away the user's uncommitted work or history.
//!
//! The line says only what could be lost. Git is then asked, in the sandbox, whether there is any such thing, so
//! resetting a clean tree or taking back the agent's own edit needs no approval.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::call::on_thread;
use super::{ToolContext, ToolError};
use crate::messages::text::clip;
use crate::sandbox::shell::{self, SimpleCommand};
use crate::sandbox::{Exit, Network, ProcessSpec};
use crate::workspace::{Status, git, is_named_like_build_output};

const PROBE_LIMIT: Duration = Duration::from_secs(30);
/// Git's own options that take the next word.
const VALUE_OPTIONS: &[&str] = &["-C", "-c", "--git-dir", "--work-tree", "--namespace"];

#[derive(Debug, PartialEq)]
enum Threat {
    /// To the edits of tracked files at these paths, or anywhere.
    Edits(Vec<String>),
    /// To what `git clean` would remove with these arguments.
    Untracked(Vec<String>),
    /// To the commits that `git log` finds with these arguments.
    Commits(Vec<String>),
    Stashes,
    /// To the repository at this path.
    Repository(PathBuf),
    /// To the worktree at this path.
    Worktree(String),
    History,
}

/// The reason to ask, if there is one. Without `may_probe`, no program is run and the worst is assumed.
pub async fn assess(call: &ToolContext, line: &str, may_probe: bool) -> Result<Option<String>, ToolError> {
    let followed = call.paths().followed();
    let mut threats = threats(line, call.paths().workspace());
    threats.retain(|(_, folder, _)| folder.is_dir() && followed.iter().any(|root| folder.starts_with(root)));
    if threats.is_empty() {
        return Ok(None);
    }
    let services = call.services.clone();
    let agents = on_thread(move || services.tracker.changed_from_clean()).await?;
    for (words, folder, threat) in threats {
        let probe = Probe { call, folder: &folder, agents: &agents };
        let answer =
            if may_probe { tokio::time::timeout(PROBE_LIMIT, probe.loss(threat)).await.ok() } else { None };
        // Without git's answer, the worst is assumed.
        let loss = answer.unwrap_or_else(|| Some("uncommitted work or history".to_owned()));
        if let Some(loss) = loss {
            return Ok(Some(format!("`{}` would throw away {loss}", clip(&words, 60))));
        }
    }
    Ok(None)
}

/// Each with the command that makes it, and the folder in which that runs.
fn threats(line: &str, workspace: &Path) -> Vec<(String, PathBuf, Threat)> {
    let (mut found, mut folder) = (Vec::new(), workspace.to_owned());
    let mut has_stashed = false;
    let enter = |folder: &Path, target: &str| {
        // Where only the shell knows the folder, the present one is the best guess.
        let next = if target.contains('$') { folder.to_owned() } else { folder.join(target) };
        next.canonicalize().unwrap_or(next)
    };
    for command in shell::commands(line) {
        let (mut place, mut words) = (folder.clone(), command.arguments());
        let threats = match command.program() {
            "cd" | "pushd" if !command.is_nested => {
                folder = words.last().map_or(folder.clone(), |target| enter(&folder, target));
                continue;
            }
            "rm" => removal_threats(&command, &folder),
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
                let Some((verb, arguments)) = words.split_first() else { continue };
                let threats = git_threats(verb, arguments, has_stashed);
                has_stashed |= verb == "stash"
                    && arguments.first().is_none_or(|word| word.starts_with('-') || word == "push");
                threats
            }
            _ => continue,
        };
        found.extend(threats.into_iter().map(|threat| (command.words.join(" "), place.clone(), threat)));
    }
    found
}

/// `has_stashed` if the same line has run `git stash` before.
fn git_threats(verb: &str, arguments: &[String], has_stashed: bool) -> Vec<Threat> {
    let has = |long: &str, short: char| has_option(arguments, long, short);
    let has_long = |long: &str| arguments.iter().any(|word| word == long);
    let operands: Vec<String> = arguments.iter().filter(|word| !word.starts_with('-')).cloned().collect();
    let first = operands.first().map_or("", String::as_str);
    let words = |text: String| text.split(' ').map(str::to_owned).collect();
    let resets_branch = match verb {
        "checkout" => has("-B", 'B'),
        "switch" => has("--force-create", 'C'),
        _ => has("--force", 'f') && !has("--delete", 'd') && !has("-D", 'D'),
    };
    let threat = match verb {
        _ if has_long("--help") || has_long("--dry-run") => return Vec::new(),
        "reset" if has_long("--hard") && first.is_empty() => Threat::Edits(Vec::new()),
        "reset" if has_long("--hard") => {
            return vec![
                Threat::Edits(Vec::new()),
                Threat::Commits(words(format!("HEAD --not {first} --remotes"))),
            ];
        }
        "checkout" | "switch" | "branch" if resets_branch => {
            let start = operands.get(1).map_or("HEAD", String::as_str);
            Threat::Commits(words(format!(
                "{first} --not {start} --exclude={first} --branches --remotes --tags"
            )))
        }
        "checkout" | "switch" if has("--force", 'f') || has_long("--discard-changes") => {
            Threat::Edits(Vec::new())
        }
        "checkout" | "restore" if has_long("--ours") || has_long("--theirs") || operands.is_empty() => {
            return Vec::new();
        }
        "checkout" if !has("--orphan", 'b') => Threat::Edits(operands),
        "restore" if !has("--staged", 'S') || has("--worktree", 'W') => Threat::Edits(operands),
        "rm" if has("--force", 'f') && !has_long("--cached") => Threat::Edits(operands),
        "clean" if has("--force", 'f') && !has("--dry-run", 'n') => Threat::Untracked(arguments.to_vec()),
        "stash" if matches!(first, "drop" | "clear") && has_stashed => {
            return vec![Threat::Stashes, Threat::Edits(Vec::new())];
        }
        "stash" if matches!(first, "drop" | "clear") => Threat::Stashes,
        "branch" if has("-D", 'D') || (has("--delete", 'd') && has("--force", 'f')) => {
            let only_there =
                |name| words(format!("{name} --not --exclude={name} --branches --remotes --tags"));
            return operands.iter().map(only_there).map(Threat::Commits).collect();
        }
        "reflog" if matches!(first, "expire" | "delete") => Threat::History,
        "gc" if has_long("--prune=now") || has_long("--prune=all") => Threat::History,
        "update-ref" if has("-d", 'd') => Threat::History,
        "worktree" if first == "remove" && has("--force", 'f') => {
            Threat::Worktree(operands.last().cloned().unwrap_or_default())
        }
        "filter-branch" | "filter-repo" => Threat::History,
        _ => return Vec::new(),
    };
    vec![threat]
}

fn removal_threats(command: &SimpleCommand, folder: &Path) -> Vec<Threat> {
    let arguments = command.arguments();
    if !has_option(arguments, "--recursive", 'r') && !has_option(arguments, "--recursive", 'R') {
        return Vec::new();
    }
    let mut threats = Vec::new();
    for operand in arguments.iter().filter(|word| !word.starts_with('-')) {
        let target = folder.join(operand);
        let (parent, name) = (target.parent().unwrap_or(folder), target.file_name().unwrap_or_default());
        if name == "*" && parent.join(".git").exists() {
            threats.extend([Threat::Edits(Vec::new()), Threat::Untracked(vec!["-d".to_owned()])]);
        } else if [".*", ".[!.]*", ".git*"].iter().any(|pattern| name == *pattern) {
            threats.push(Threat::Repository(parent.join(".git")));
        } else if name == "*" && git::is_in_git_folder(parent) {
            threats.push(Threat::Repository(parent.to_owned()));
        } else if git::is_in_git_folder(&target) {
            threats.push(Threat::Repository(target));
        } else {
            threats.push(Threat::Repository(target.join(".git")));
        }
    }
    threats.retain(|threat| !matches!(threat, Threat::Repository(path) if !path.is_dir()));
    threats
}

fn has_option(arguments: &[String], long: &str, short: char) -> bool {
    let is_cluster = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains(short);
    arguments.iter().any(|word| word == long || is_cluster(word))
}

struct Probe<'a> {
    call: &'a ToolContext,
    folder: &'a Path,
    /// The files that hold only the agent's work.
    agents: &'a HashSet<PathBuf>,
}

impl Probe<'_> {
    /// What would be lost, in words that complete "would throw away".
    async fn loss(&self, threat: Threat) -> Option<String> {
        let users = |files: Vec<PathBuf>| {
            let files: Vec<PathBuf> = files.into_iter().filter(|file| !self.agents.contains(file)).collect();
            (!files.is_empty()).then(|| self.call.paths().show_some(&files))
        };
        match threat {
            Threat::History => Some("history".to_owned()),
            Threat::Repository(path) => {
                let real = path.canonicalize().ok()?;
                let is_followed = self.call.paths().followed().iter().any(|root| real.starts_with(root));
                users(vec![real]).filter(|_| is_followed).map(|name| format!("the history in {name}"))
            }
            Threat::Worktree(path) => {
                let real = self
                    .folder
                    .join(path)
                    .canonicalize()
                    .ok()
                    .filter(|real| self.call.paths().may_change(real))?;
                users(vec![real]).map(|name| format!("the worktree {name}"))
            }
            Threat::Stashes => {
                let is_users =
                    self.holds_users_work(&["--walk-reflogs".to_owned(), "refs/stash".to_owned()]).await;
                is_users.then(|| "stashed work".to_owned())
            }
            Threat::Commits(range) => {
                self.holds_users_work(&range).await.then(|| "commits that no other branch has".to_owned())
            }
            Threat::Edits(paths) => {
                let top = git::top_of(self.folder)?;
                // A file that is only deleted loses nothing by coming back.
                let edited =
                    self.git("diff --name-only --no-relative --diff-filter=d HEAD --", &paths).await?;
                users(edited.lines().map(|name| top.join(name)).collect())
                    .map(|names| format!("uncommitted changes to {names}"))
            }
            Threat::Untracked(arguments) => {
                let (options, paths): (Vec<String>, Vec<String>) =
                    arguments.into_iter().partition(|word| word.starts_with('-') && word != "--");
                let listed = self
                    .git("clean --dry-run", &[options, vec!["--no-quiet".to_owned()], paths].concat())
                    .await?;
                let names = listed.lines().filter_map(|line| line.strip_prefix("Would remove "));
                let names =
                    names.filter(|name| !name.ends_with('/') || !is_named_like_build_output(Path::new(name)));
                users(names.map(|name| self.folder.join(name)).collect())
                    .map(|names| format!("the untracked {names}"))
            }
        }
    }

    /// Whether any of these commits is older than the run, or changes a file that holds more than the agent's work.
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
            file.is_some_and(|file| file.born.0 >= self.call.services.began.0)
        };
        let is_agents =
            |line: &str| line.strip_prefix('/').map_or_else(|| self.agents.contains(&top.join(line)), is_new);
        !log.lines().filter(|line| !line.is_empty()).all(is_agents)
    }

    /// What git prints, or `None` if that is nothing or if it fails, as the command itself then would.
    async fn git(&self, verb: &str, arguments: &[String]) -> Option<String> {
        let words = ["-c", "core.quotePath=false"].into_iter().chain(verb.split(' ')).map(str::to_owned);
        let job = ProcessSpec {
            program: "git".into(),
            args: words.chain(arguments.iter().cloned()).collect(),
            folder: self.folder.to_owned(),
            env: [("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..ProcessSpec::default()
        };
        let job = self.call.confine(job, Network::AsSet).ok()?;
        let (exit, output) = self.call.services.keeper_pool.run(&job).await.ok()?;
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
        let count = |line: &str| threats(line, scratch.path()).len();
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
