//! Reads a command line for the paths that it names. This catches mistakes; only the kernel stops a program.

use std::path::{Path, PathBuf};

use super::paths::is_under;
use super::places::Outside;
use super::{Access, Confinement, Refusal, operands, shell};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    "/opt",
    "/nix",
    "/proc",
    "/sys",
    "/run",
    "/private/etc",
];
const SCRATCH: &[&str] = &["/dev", "/tmp", "/var/tmp", "/private/tmp", "/proc/self"];

pub fn check(line: &str, folder: &Path, paths: &Confinement, outside: &Outside) -> Result<(), Refusal> {
    let mut audit = Audit { paths, outside, folder: Some(folder.to_owned()) };
    for command in shell::commands(line) {
        operands::paths(&command).into_iter().try_for_each(|(path, access)| audit.judge(path, access))?;
        command.inputs.iter().try_for_each(|path| audit.judge(path, Access::Read))?;
        command.outputs.iter().try_for_each(|path| audit.judge(path, Access::Write))?;
        if matches!(command.program(), "cd" | "pushd" | "popd") {
            let target = command.arguments().last().map_or("~", String::as_str);
            let is_known = !command.is_nested && command.program() != "popd" && target != "-";
            audit.folder = audit.locate(target).filter(|_| is_known);
        }
    }
    Ok(())
}

struct Audit<'a> {
    paths: &'a Confinement,
    outside: &'a Outside,
    /// `None` once the line has changed to a folder that only the shell knows.
    folder: Option<PathBuf>,
}

impl Audit<'_> {
    fn judge(&self, word: &str, access: Access) -> Result<(), Refusal> {
        if word.starts_with("/dev/") {
            return Ok(());
        }
        let Some(real) = self.locate(word) else { return Ok(()) };
        self.paths.check_open(word, &real, access)?;
        let is_in_user_home = self
            .paths
            .user_home
            .as_ref()
            .is_some_and(|home| home.parent().is_some() && real.starts_with(home));
        let is_common = |places: &[&str]| is_under(&real, places) && !is_in_user_home;
        let is_readable = !word.starts_with(['/', '~', '$'])
            || is_common(SYSTEM)
            || is_under(&real, &self.outside.toolchains);
        if is_common(SCRATCH)
            || is_under(&real, &self.outside.caches)
            || (access == Access::Read && is_readable)
        {
            return Ok(());
        }
        self.paths.check_roots(word, &real, access)
    }

    /// `None` for a word that is no path, such as `/api/v1`, or that only the shell can work out.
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
    use crate::messages::Roots;

    fn audit(line: &str) -> Result<(), Refusal> {
        let scratch = tempfile::tempdir().unwrap();
        let (top, work) = (scratch.path(), scratch.path().join("work"));
        let roots = Roots {
            write: vec![work.clone()],
            read: vec![top.join("library")],
            deny: vec![work.join("private")],
        };
        let paths = Confinement::new(&work, &roots, &top.join(".hakase"), Some(top.to_owned()))
            .guarding(&[top.join(".ssh")], &top.join(".hakase/tmp"));
        check(line, paths.workspace(), &paths, &Outside { caches: Vec::new(), toolchains: Vec::new() })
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
