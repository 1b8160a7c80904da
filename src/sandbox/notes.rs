//! Explains to the model how the sandbox has affected a command. The kernel says only "Permission denied", or
//! nothing at all.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rustix::fs::FileType;

use super::paths::is_under;
use super::secret_files::STAND_IN;
use super::{Access, PathPolicy, Permit, Sandbox, SandboxBackend, links};
use crate::documents::stamp::CLOCK_SLACK_MS;
use crate::messages::Timestamp;

const MAX_HINTS: usize = 2;
/// The most paths in a command's output that are looked up.
const MAX_PATHS: usize = 100;

const NOT_EXECUTABLE: &str = "That file is probably not executable. Run a script through its interpreter, as in `sh FILE`, or use chmod +x.";

/// Advice that is given when a failed command's output suggests that the sandbox was the cause.
struct Hint {
    applies: fn(&Sandbox) -> bool,
    /// The phrases to look for in the output. They are in lower case, and separated by `|`.
    phrases: &'static str,
    text: &'static str,
}

const HINTS: &[Hint] = &[
    Hint {
        applies: |sandbox| !sandbox.config.allow_network,
        phrases: "network is unreachable|enetunreach|could not resolve|couldn't resolve|name resolution|eai_again|\
                name or service not known|failed to connect|couldn't connect|connection refused",
        text: "The sandbox has closed the network. Only the user can open it, with sandbox.allow_network.",
    },
    Hint {
        applies: |sandbox| sandbox.backend.is_enforced(),
        phrases: "could not read username|host key verification failed|couldn't load public key|gpg failed to sign|\
                (publickey|unable to locate credentials|auth login|not logged in|401 unauthorized|401: unauthorized|error 401|authentication failed|\
                proxy authentication|eneedauth|invalid api key|incorrect api key",
        text: "In the sandbox a command has no credentials, and those in .env are stand-ins. Ask the user for just \
               what it needs, as in needs: [\".env\", \"~/.aws\", \"$API_TOKEN\"], or use outside_sandbox.",
    },
    Hint {
        applies: |sandbox| sandbox.backend.is_enforced() && !sandbox.paths.is_read_only,
        phrases: "permission denied|read-only file system|eacces|erofs|device or resource busy",
        text: "This may be the sandbox: commands change only the workspace, $TMPDIR and a private home, and not secret \
               files or git's hooks. Ask the user for more with needs: [\"PATH\"] or [\"write:PATH\"].",
    },
    Hint {
        applies: |sandbox| {
            sandbox.backend == SandboxBackend::Kernel { landlock_abi: 1, has_namespaces: false }
        },
        phrases: "cross-device link",
        text: "This kernel's Landlock lets no file move between folders. With user namespaces the sandbox would.",
    },
    Hint {
        applies: |sandbox| sandbox.backend == SandboxBackend::Seatbelt,
        phrases: "operation not permitted|eperm",
        text: "This may be the sandbox: commands change only the workspace, $TMPDIR and a private home, and /tmp and \
               secret files such as .env are closed. Ask the user for more with needs: [\"PATH\"] or [\"write:PATH\"].",
    },
    Hint {
        applies: |sandbox| matches!(sandbox.backend, SandboxBackend::Kernel { landlock_abi: 6.., .. }),
        phrases: ") - operation not permitted|failed: operation not permitted",
        text: "In the sandbox a command can signal only what it started itself. Use system_exec_kill for a job.",
    },
];

impl Sandbox {
    /// Returns hints for a command that has failed: what the sandbox may have refused, and how to ask for it.
    /// `output` ends with the command's exit code.
    pub fn explain_failure(&self, permit: &Permit, output: &str) -> Vec<String> {
        let lower = output.to_lowercase();
        let closed = self.closed_place_in(permit, output);
        // A shell exits with 126 when it finds a program and cannot execute it.
        if closed.is_none() && lower.contains("permission denied") && lower.contains("exit code 126") {
            return vec![NOT_EXECUTABLE.to_owned()];
        }
        let fits = |hint: &&Hint| {
            (hint.applies)(self) && hint.phrases.split('|').any(|phrase| lower.contains(phrase))
        };
        let hints = HINTS.iter().filter(fits).map(|hint| hint.text.to_owned());
        let withheld = self.withheld_note(permit, |name| words(output).any(|word| word == name));
        closed.into_iter().chain(withheld).chain(hints).take(MAX_HINTS).collect()
    }

    /// Returns notes on where a command saw or wrote something other than the user's real files and
    /// variables. They apply whether or not it failed. `text` is the command line or the code that ran.
    pub fn caveats(&self, permit: &Permit, text: &str, output: &str, began: Timestamp) -> Vec<String> {
        let paths = &permit.paths;
        let mut notes = Vec::new();
        let is_named = |path: &Path| words(text).any(|word| path.ends_with(word.trim_start_matches("./")));
        let has_stand_ins = self.backend.has_mounts()
            && self.stand_ins().files().keys().any(|path| is_named(path) && !paths.is_opened(path));
        if (has_stand_ins && !self.has_told_of_stand_ins.swap(true, Ordering::Relaxed))
            || output.contains(STAND_IN)
        {
            notes.push(format!(
                "Secret values such as {STAND_IN}… are stand-ins, and their files are read-only. For the real ones, \
                 name the file in needs."
            ));
        }
        let overwritten = std::mem::take(&mut self.stand_ins().overwritten);
        if !overwritten.is_empty() {
            notes.push(format!(
                "{} now holds stand-ins, and not the user's real values.",
                paths.show_some(&overwritten)
            ));
        }
        notes.extend(self.withheld_note(permit, |name| {
            text.contains(&format!("${name}")) || text.contains(&format!("${{{name}"))
        }));
        if paths.has_private_tmp()
            && paths.writes_to_tmp(text)
            && !self.has_told_of_tmp.swap(true, Ordering::Relaxed)
        {
            notes.push(
                "This /tmp is private: the user does not see it, and it goes when the task ends.".to_owned(),
            );
        }
        let written = self.written_to_private_home(paths, text, began);
        if !written.is_empty() {
            notes.push(format!(
                "Written only to this project's private home, so the user's real files are unchanged: {}.",
                paths.show_some(&written)
            ));
        }
        notes
    }

    /// Returns the files that the command wrote to the private home, except those that tools keep for
    /// themselves.
    fn written_to_private_home(&self, paths: &PathPolicy, text: &str, began: Timestamp) -> Vec<PathBuf> {
        let Some((home, seen)) = paths.private_home().zip(paths.user_home.as_deref()) else {
            return Vec::new();
        };
        let is_meant_for_user = |path: &PathBuf| {
            let is_hidden = path.strip_prefix(seen).is_ok_and(|name| name.to_string_lossy().starts_with('.'));
            let is_named = path.file_name().is_some_and(|name| text.contains(&*name.to_string_lossy()));
            let is_installed =
                is_under(path, &paths.known_paths().toolchains) || path.iter().any(|name| name == "bin");
            !is_hidden || is_named || is_installed || path.exists()
        };
        let mut known = self.home_files.lock();
        let Some(known) = known.as_mut() else { return Vec::new() };
        let mut written = Vec::new();
        for (path, status) in home.own_files(paths.known_paths(), seen) {
            let is_link_to_root =
                status.kind() == FileType::Symlink && paths.is_in_roots(&links::real(&path));
            let is_recent = status.changed.0 + CLOCK_SLACK_MS >= began.0 && !is_link_to_root;
            if is_recent && known.insert((path.clone(), status.stamp)) && is_meant_for_user(&path) {
                written.push(path);
            }
        }
        written.sort();
        written
    }

    /// Returns a note on the first withheld variable that is mentioned.
    fn withheld_note(&self, permit: &Permit, is_mentioned: impl Fn(&str) -> bool) -> Option<String> {
        let mut names =
            self.env.iter().filter_map(|(name, _)| name.to_str()).filter(|name| is_mentioned(name));
        let name =
            names.find(|name| self.withholds(name) && permit.variables().all(|granted| granted != *name))?;
        Some(format!(
            "The user's ${name} is secret, and is not set for commands. needs: [\"${name}\"] asks for it."
        ))
    }

    /// Returns a note on the first closed path that the output names. With mounts, a closed path seems not to
    /// exist, which would mislead the model.
    fn closed_place_in(&self, permit: &Permit, output: &str) -> Option<String> {
        let paths = &permit.paths;
        let named =
            words(output).filter(|word| word.starts_with('/') || word.starts_with("../")).take(MAX_PATHS);
        let mut places = named.map(|word| links::real(&paths.workspace().join(word.trim_end_matches('.'))));
        let closed = places.find(|real| {
            let is_open =
                paths.check_roots("", real, Access::Read).is_ok() || paths.is_readable_outside_roots(real);
            let is_private = ["/dev", "/tmp", "/var/tmp"]
                .iter()
                .any(|own| real.starts_with(own) && !paths.is_in_user_home(real));
            let is_on_the_way = paths.workspace().starts_with(real) || Some(real) == paths.user_home.as_ref();
            !is_open && !is_private && !is_on_the_way && real.exists() && paths.may_be_granted(real).is_ok()
        });
        let closed = closed.filter(|_| self.backend.is_enforced())?;
        Some(format!(
            "{0} exists, and the sandbox closes it. needs: [\"{0}\"] asks the user to open it.",
            closed.display()
        ))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`‘’=:;,<>|&()[]".contains(c))
        .filter(|word| !word.trim_start_matches("./").is_empty())
}
