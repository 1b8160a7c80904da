//! Reads a command line for the paths that it names. This catches mistakes; only the kernel stops a program.

use std::path::{Path, PathBuf};

use super::paths::is_under;
use super::places::Outside;
use super::shell::{self, Simple};
use super::{Access, Confinement, Refusal};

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

/// Their arguments are text.
const TAKE_NO_PATHS: &[&str] =
    &["echo", "printf", "tr", "expr", "basename", "dirname", "df", "export", "case"];
/// Their first argument is a pattern or a script, unless an option gives one.
const TAKE_A_PATTERN: &[&str] = &["grep", "egrep", "fgrep", "rg", "ag", "sed", "awk", "gawk", "jq"];
/// Programs, and those of their options that take text.
const TEXT_OPTIONS: &[(&str, &str)] = &[
    ("grep egrep fgrep rg ag", "-e --regexp -A -B -C -m -g -t --glob --include --exclude --exclude-dir"),
    ("sed", "-e --expression"),
    ("awk gawk", "-F -v"),
    ("cut paste sort join column", "-d -t -s --delimiter"),
    ("git", "-m -am --message --grep -S -G -b"),
    ("find", "-name -iname -path -ipath -regex -printf"),
    ("python python3 node perl ruby", "-c -e"),
];

pub fn check(line: &str, folder: &Path, paths: &Confinement, outside: &Outside) -> Result<(), Refusal> {
    let mut audit = Audit { paths, outside, folder: Some(folder.to_owned()) };
    for command in shell::commands(line) {
        for path in path_arguments(&command).chain(command.inputs.iter().map(String::as_str)) {
            audit.judge(path, Access::Read)?;
        }
        command.outputs.iter().try_for_each(|path| audit.judge(path, Access::Write))?;
        if matches!(command.program(), "cd" | "pushd" | "popd") {
            audit.folder = command.arguments().last().and_then(|target| audit.locate(target));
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

fn path_arguments(command: &Simple) -> impl Iterator<Item = &str> {
    let (program, arguments) = (command.program(), command.arguments());
    let options = TEXT_OPTIONS.iter().find(|(programs, _)| programs.split(' ').any(|name| name == program));
    let takes_text =
        move |option: &str| options.is_some_and(|(_, known)| known.split(' ').any(|name| name == option));
    let gives_pattern = |word: &String| {
        ["-e", "-f", "--regexp", "--expression"]
            .iter()
            .any(|name| word.starts_with(name) && !word.starts_with("--exclude"))
    };
    let searches = TAKE_A_PATTERN.contains(&program)
        || (program == "git" && arguments.iter().any(|word| word == "grep"));
    let mut texts_ahead =
        usize::from(searches && !arguments.iter().any(gives_pattern)) + usize::from(program == "git");
    let mut is_value = false;
    let arguments = if TAKE_NO_PATHS.contains(&program) { &[] } else { arguments };
    arguments.iter().filter_map(move |word| {
        if std::mem::replace(&mut is_value, takes_text(word)) {
            None
        } else if word.starts_with('-') {
            word.split_once('=').filter(|(option, _)| !takes_text(option)).map(|(_, value)| value)
        } else if texts_ahead > 0 && !(program == "git" && word.starts_with(['/', '~']) && !searches) {
            texts_ahead -= 1;
            None
        } else {
            Some(word.as_str())
        }
    })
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
