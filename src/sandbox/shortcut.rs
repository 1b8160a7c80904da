//! Tells the command lines for which bash would only look up a program and start it. As in make, those skip the
//! shell, which takes longer to start than many a command.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{KeeperPool, ProcessSpec};

/// Builtins whose programs in `/bin` do the same, if they are given no option.
const TWINS: &[&str] = &["echo", "true", "false"];
/// Bash's other builtins, and its keywords.
const OF_THE_SHELL: &str = ". : alias bg bind break builtin caller case cd command compgen complete compopt continue \
    coproc declare dirs disown do done elif else enable esac eval exec exit export fc fg fi for function getopts hash \
    help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select \
    set shift shopt source suspend test then time times trap type typeset ulimit umask unalias unset until wait while";
/// With one of these set, bash runs more than the line, or runs it otherwise.
const CHANGE_THE_SHELL: &[&str] = &["BASH", "SHELLOPTS", "POSIXLY_CORRECT", "EXECIGNORE"];

impl KeeperPool {
    /// Gives a job that is `bash -c LINE` its shortcut, if it has one.
    pub fn with_shortcut(&self, job: ProcessSpec) -> ProcessSpec {
        let inherited = self.env.iter().map(|(name, _)| name.to_str().unwrap_or_default());
        let mut names = inherited.chain(job.env.iter().map(|(name, _)| name.as_str()));
        let is_usual = job.program.ends_with("bash")
            && job.unset.iter().all(|name| name != "PATH")
            && !names.any(|name| CHANGE_THE_SHELL.iter().any(|start| name.starts_with(start)));
        let shortcut = match job.args.as_slice() {
            [option, line] if option == "-c" && is_usual => words(line).unwrap_or_default(),
            _ => Vec::new(),
        };
        ProcessSpec { shortcut, ..job }
    }
}

/// In the keeper: the job's shortcut, if its program can be found.
pub(super) fn command(job: &ProcessSpec, streams: &[OwnedFd; 2]) -> Option<Command> {
    let (name, args) = job.shortcut.split_first()?;
    let program = if name.contains('/') {
        job.folder.join(name)
    } else if TWINS.contains(&name.as_str()) {
        Path::new("/bin").join(name)
    } else {
        let own = job.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| OsString::from(path));
        // Bash expands a tilde there.
        let path = own
            .or_else(|| std::env::var_os("PATH"))
            .filter(|path| !path.as_encoded_bytes().contains(&b'~'))?;
        std::env::split_paths(&path)
            .map(|folder| job.folder.join(folder).join(name))
            .find(|file| file.is_file())?
    };
    let mut command = job.command(&program, args, streams).ok()?;
    command.arg0(name).env("PWD", &job.folder);
    Some(command)
}

fn words(line: &str) -> Option<Vec<String>> {
    let words: Vec<&str> = line.split(' ').filter(|word| !word.is_empty()).collect();
    let (program, args) = words.split_first()?;
    let is_plain = line.chars().all(|c| c.is_ascii_alphanumeric() || " -_./:,+@=".contains(c))
        && !program.contains('=')
        && OF_THE_SHELL.split(' ').all(|word| word != *program)
        && !(TWINS.contains(program) && args.first().is_some_and(|first| first.starts_with('-')));
    is_plain.then(|| words.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_words_that_name_a_program_skip_the_shell() {
        assert_eq!(words(" cargo  test --jobs=2 a/b.rs").unwrap(), ["cargo", "test", "--jobs=2", "a/b.rs"]);
        for line in [
            "",
            "A=1 make",
            "time make",
            "pwd",
            "echo --help",
            "ls *",
            "ls ~",
            "a\nb",
            "a;b",
            "echo $A",
            "a 'b'",
            "a #b",
        ] {
            assert_eq!(words(line), None, "{line}");
        }
    }

    #[test]
    fn no_builtin_of_this_bash_is_overlooked() {
        let known = std::process::Command::new("bash").args(["-c", "compgen -bk"]).output().unwrap().stdout;
        let known = String::from_utf8(known).unwrap();
        let skipping: Vec<&str> = known.lines().filter(|word| words(word).is_some()).collect();
        assert_eq!(skipping, ["echo", "false", "true"]);
    }
}
