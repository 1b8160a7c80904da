//! Checks the paths that a command line names before it runs. This only catches mistakes: a program can open
//! any path without naming it, and only the kernel can stop that.

use std::path::{Path, PathBuf};

use super::paths::is_under;
use super::{Access, PathDenied, PathPolicy, operands, shell};

/// A command line may name these places although they are not roots, unless the path lies in the user's home
/// folder.
const SCRATCH: &[&str] = &["/dev", "/tmp", "/var/tmp", "/private/tmp", "/proc/self"];

impl PathPolicy {
    /// Refuses a command line that names a path which is not open. `folder` is its working directory. With
    /// the sandbox off, every line passes.
    pub fn audit(&self, line: &str, folder: &Path) -> Result<(), PathDenied> {
        if self.surroundings.is_some() { check(line, folder, self) } else { Ok(()) }
    }

    /// Returns whether the line visibly writes a file in `/tmp`, where the user may have asked for it.
    pub(super) fn writes_to_tmp(&self, line: &str) -> bool {
        let is_in_tmp = |word: &str| self.is_in_tmp(Path::new(word)) && !self.is_in_roots(Path::new(word));
        line.contains("/tmp")
            && shell::commands(line).iter().any(|command| {
                let copied =
                    operands::paths(command).into_iter().filter(|(_, access)| *access == Access::Write);
                let mut written =
                    copied.map(|(word, _)| word).chain(command.outputs.iter().map(String::as_str));
                !matches!(command.program(), "rm" | "mkdir") && written.any(is_in_tmp)
            })
    }
}

fn check(line: &str, folder: &Path, paths: &PathPolicy) -> Result<(), PathDenied> {
    let mut audit = Audit { paths, folder: Some(folder.to_owned()) };
    for command in shell::commands(line) {
        for (path, access) in operands::paths(&command) {
            audit.check_word(path, access)?;
        }
        for path in &command.inputs {
            audit.check_word(path, Access::Read)?;
        }
        for path in &command.outputs {
            audit.check_word(path, Access::Write)?;
        }
        if matches!(command.program(), "cd" | "pushd" | "popd") {
            let target = command.arguments().last().map_or("~", String::as_str);
            let is_known = !command.is_nested && command.program() != "popd" && target != "-";
            audit.folder = audit.locate(target).filter(|_| is_known);
        }
    }
    Ok(())
}

/// The state of the check as it goes through the commands of one line.
struct Audit<'a> {
    paths: &'a PathPolicy,
    /// The working directory. It is `None` once the line has changed to a folder that only the shell can work
    /// out.
    folder: Option<PathBuf>,
}

impl Audit<'_> {
    /// Refuses a word that names a path which the command may not access in this way.
    fn check_word(&self, word: &str, access: Access) -> Result<(), PathDenied> {
        if word.starts_with("/dev/") {
            return Ok(());
        }
        let Some(real) = self.locate(word) else { return Ok(()) };
        let paths = self.paths;
        paths.check_open(word, &real, access)?;
        let root_check = paths.check_roots(word, &real, access);
        let is_scratch =
            is_under(&real, SCRATCH) && !paths.is_in_user_home(&real) && !paths.is_in_closed_tmp(&real);
        if root_check.is_ok() || is_scratch {
            return Ok(());
        }
        let is_allowed = match access {
            // A relative word that names no file is not a path. A folder above the workspace passes too,
            // since a line that runs `cd ..` often goes straight back in.
            Access::Read
                if !word.starts_with(['/', '~', '$'])
                    && (!real.exists() || paths.workspace().starts_with(&real)) =>
            {
                true
            }
            Access::Read => {
                paths.is_readable_outside_roots(&real)
                    || paths.readable_roots().any(|root| real.starts_with(root))
            }
            Access::Write => is_under(&real, &paths.known_paths().caches),
        };
        if is_allowed || self.is_in_private_home(&real) { Ok(()) } else { root_check }
    }

    /// Returns whether this is a place for a tool's own files, which the private home can hold. The files
    /// that a person keeps in the home folder do not count, since a command that names one means the real
    /// file.
    fn is_in_private_home(&self, real: &Path) -> bool {
        let paths = self.paths;
        let name = paths.user_home.as_ref().and_then(|home| real.strip_prefix(home).ok());
        let is_hidden = name.is_some_and(|name| name.as_os_str().as_encoded_bytes().starts_with(b"."));
        let belongs_to_tool =
            (is_hidden && !real.exists()) || is_under(real, &paths.known_paths().toolchains);
        paths.private_home().is_some()
            && (belongs_to_tool || (!real.exists() && paths.in_private_home(real).is_some()))
    }

    /// Resolves a word to a real path. Returns `None` for a word that is not a path, such as `/api/v1`, and
    /// for one that only the shell can work out.
    fn locate(&self, word: &str) -> Option<PathBuf> {
        let in_home = ["$HOME", "${HOME}"].iter().find_map(|name| word.strip_prefix(name));
        let word = in_home.map_or(word.to_owned(), |rest| format!("~{rest}"));
        let folder = match word.strip_prefix('/') {
            _ if word.contains(['$', '\n']) => return None,
            Some(rest) => {
                let first = rest.split('/').next().unwrap_or_default();
                let is_path = first == "*" || (Path::new("/").join(first).exists() && !rest.starts_with('/'));
                is_path.then_some(Path::new("/"))?
            }
            None if word.starts_with('~') => Path::new(&word).starts_with("~").then_some(Path::new("/"))?,
            None => self.folder.as_deref()?,
        };
        self.paths.locate(folder, &word).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Home;
    use crate::messages::Roots;
    use crate::sandbox::surroundings::Surroundings;
    use crate::sandbox::{PrivateHome, SandboxBackend};

    fn audit(line: &str) -> Result<(), PathDenied> {
        audit_under(SandboxBackend::Paths, line)
    }

    fn audit_under(backend: SandboxBackend, line: &str) -> Result<(), PathDenied> {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path();
        let work = scratch.path().join("work");
        let roots = Roots {
            write: vec![work.clone()],
            read: vec![top.join("library")],
            deny: vec![work.join("private")],
        };
        let surroundings = Surroundings {
            backend,
            env: Default::default(),
            home: PrivateHome::of(&Home::at(top), &work, false),
            temp: top.join(".hakase/tmp"),
            known_paths: Default::default(),
        };
        let paths = PathPolicy::new(&work, &roots, &top.join(".hakase"), Some(top.to_owned()))
            .with_sandbox(&[top.join(".ssh")], surroundings);
        check(line, paths.workspace(), &paths)
    }

    #[test]
    fn under_seatbelt_a_line_that_uses_tmp_is_sent_to_tmpdir() {
        let refusal = audit_under(SandboxBackend::Seatbelt, "make > /tmp/log; rm -r build").unwrap_err();
        assert!(refusal.to_string().contains("scratch files in $TMPDIR"), "{refusal}");
        assert_eq!(audit_under(SandboxBackend::Seatbelt, "make > $TMPDIR/log"), Ok(()));
    }

    #[test]
    fn ordinary_lines_pass() {
        for line in [
            "grep /api/v1 routes.txt",
            "grep -rn '/home' . | cut -d / -f 2 | tr / _",
            "grep -A 3 -e / a.txt; git grep /home; sed -n '/var/p' a; awk -F / '/home/ {print $1}' a",
            "git commit -m '/ is the root' && git add private.txt",
            "echo / ~ $HOME > out.txt 2>/dev/null",
            "cat /etc/os-release /usr/share/dict/words ~/library/a ~/work/a > /tmp/x",
            "curl https://example.com/home --output $TMPDIR/page >/dev/stderr 2>&1",
            "cat > a.py <<'END'\nopen('/home/x') / 2\nfind /\nEND\npython3 a.py",
            "python3 -c 'print(4 / 2)'; echo $((4 / 2)); expr 4 / 2 # find /",
            "cd sub && echo x > ../a; grep -c // a.rs; ./tool //",
            "(cd /usr/share && ls); echo x > a",
            "cd /etc && ls; cd -; echo x > a",
            "[ \"$PWD\" != / ] && [[ $PWD == /* ]] && (( 4 / 2 )); for r in / /home; do echo $r; done",
            "rg --type py /home .; perl -ne '/home/ && print' a; jq --arg p / . a; xargs -d / echo",
            "vite build --base=/; docker exec c ls /var/log; ssh h ls /var",
            "cp ../a . && cp ~/library/a /tmp && ln -s /usr/bin/env e && sed -i 's/a/b/' c && rm -rf build",
            "/home/someone/bin/tool --route=/api/v1",
        ] {
            assert_eq!(audit(line), Ok(()), "{line}");
        }
    }

    #[test]
    fn a_line_that_names_a_closed_place_is_refused() {
        for line in [
            "find / -name x",
            "ls /*",
            "grep -r key /",
            "grep -e key /var",
            "rm -rf ~",
            "rm -rf ../other",
            "rm -rf ~/library",
            "cp a ../a",
            "echo x | tee ../a",
            "cd && touch made",
            "sed -i s/a/b/ /etc/hosts",
            "((find /); true)",
            "cat \"$HOME/notes\"",
            "cat ../.ssh/id",
            "cat private/a",
            "true && sudo -u root du /var",
            "bash -lc 'find /'",
            "echo \"$(find /)\"",
            "echo `find /`",
            "echo x > /etc/motd",
            "echo x >> ../a",
            "echo x > ~/library/a",
            "tar --directory=/var -c .",
            "git -C /var status",
            "wc -l < ~/.hakase/config.json",
        ] {
            assert!(audit(line).is_err(), "{line}");
        }
    }
}
