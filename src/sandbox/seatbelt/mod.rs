//! Confines a program on macOS, by running it under `sandbox-exec` with a Seatbelt profile.
//!
//! The profile is made from the [`View`] that Linux would mount, so both systems open and close the same places. Seatbelt
//! cannot show one file in the place of another. A secret file is therefore closed instead of getting a stand-in, toolchains
//! and caches are read-only, and `/tmp` is closed, while `$TMPDIR` names the session's own folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::view::{Mount, View};
use super::{Exit, KeeperPool, PathPolicy, ProcessSpec, links};
use crate::config::Environment;
use crate::messages::text::one_line;

/// The path is fixed, since a command may have put a program of this name on `PATH`.
pub const PROGRAM: &str = "/usr/bin/sandbox-exec";
const PROBE_LIMIT: Duration = Duration::from_secs(10);
const READ_OPERATIONS: &str = "file-read* file-read-data file-read-xattr";
/// What a process does to serve on a Unix socket, and to connect to one.
const SOCKET_OPERATIONS: &str = "network-bind network-inbound network-outbound";

/// What a command may do in a place, unless a place inside it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    /// The file seems not to exist, so that a tool which would fail on reading it does without it.
    Hidden,
    Closed,
    Read,
    Write,
}

/// The rules for one command.
pub struct Profile {
    /// The places are ordered so that a folder comes before what lies in it.
    places: BTreeMap<PathBuf, Level>,
    /// The read-only places whose Unix sockets can be reached.
    sockets: Vec<PathBuf>,
    has_network: bool,
}

/// Tries whether Seatbelt works, which it does not inside another sandbox. The error is a clause that can follow "since".
pub async fn probe(keeper_pool: &KeeperPool) -> Result<(), String> {
    let places = ["/usr", "/bin", "/System/Library", "/System/Volumes/Preboot/Cryptexes"];
    let places = places.into_iter().map(|place| (place.into(), Level::Read)).collect();
    let profile = Profile { places, sockets: Vec::new(), has_network: true }.text();
    let arguments = ["-p", &profile, "/usr/bin/true"];
    match tokio::time::timeout(PROBE_LIMIT, keeper_pool.output_of(Path::new(PROGRAM), &arguments)).await {
        Ok(Ok((Exit::Code(0), _))) => Ok(()),
        Ok(Ok((exit, output))) => {
            Err(format!("sandbox-exec fails here ({exit}: {})", one_line(&output, 200)))
        }
        _ => Err("sandbox-exec does not answer".to_owned()),
    }
}

/// Returns what `mktemp` has made so far in the user's own temporary folder.
pub fn made_by_mktemp(env: &Environment) -> Vec<PathBuf> {
    let Some(folder) = env.get("TMPDIR") else { return Vec::new() };
    let entries = fs::read_dir(links::real(Path::new(folder))).into_iter().flatten().flatten();
    let made = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"tmp."));
    made.map(|entry| entry.path()).collect()
}

impl Profile {
    pub fn of(view: &View, paths: &PathPolicy, sockets: Vec<PathBuf>, has_network: bool) -> Self {
        let mut places = BTreeMap::new();
        for (target, mount) in &view.mounts {
            let (place, level) = match mount {
                // Without mounts, a private folder is used under its own name.
                Mount::Writable(source) => (source, Level::Write),
                Mount::ReadOnly(source) => (source, Level::Read),
                Mount::Toolchain | Mount::Cache => (target, Level::Read),
                Mount::Empty | Mount::Cover(_) => (target, Level::Closed),
                Mount::Link(_) => continue,
            };
            places.insert(place.clone(), level);
        }
        let mut profile = Self { places, sockets, has_network };
        profile.add_settings(paths);
        profile
    }

    /// Opens the user's settings files, which tools also look for above the workspace, unless they hold a secret.
    fn add_settings(&mut self, paths: &PathPolicy) {
        let known = paths.known_paths();
        for file in known.settings.keys().map(|file| links::real(file)) {
            if !paths.is_root(&file) && !paths.is_closed(&file) {
                let level = if known.stand_ins.contains_key(&file) { Level::Hidden } else { Level::Read };
                self.places.insert(file, level);
            }
        }
    }

    /// Closes each of these places, unless it has been opened by name.
    pub fn close(&mut self, places: &[PathBuf]) {
        for place in places {
            self.places.entry(place.clone()).or_insert(Level::Closed);
        }
    }

    /// Returns a spec that runs the same program under this profile. `sandbox-exec` replaces itself with the program.
    pub fn wrap(&self, spec: ProcessSpec) -> ProcessSpec {
        let own =
            ["-p".to_owned(), self.text(), "--".to_owned(), spec.program.to_string_lossy().into_owned()];
        ProcessSpec { program: PROGRAM.into(), args: own.into_iter().chain(spec.args).collect(), ..spec }
    }

    fn text(&self) -> String {
        let mut rules = vec![include_str!("base.sb").to_owned()];
        for (place, level) in &self.places {
            let inside = format!("(subpath {})", quoted(place));
            // A rule for one operation outranks any for its whole family, so an opening names what a closing has named.
            let (allowed, denied) = match level {
                Level::Hidden => (String::new(), format!("{READ_OPERATIONS} file-read-metadata file-write*")),
                Level::Closed => {
                    (String::new(), format!("file-read-data file-read-xattr file-write* {SOCKET_OPERATIONS}"))
                }
                Level::Read => (READ_OPERATIONS.to_owned(), format!("file-write* {SOCKET_OPERATIONS}")),
                Level::Write => (format!("{READ_OPERATIONS} file-write* {SOCKET_OPERATIONS}"), String::new()),
            };
            for (verdict, operations) in [("allow", allowed), ("deny", denied)] {
                if !operations.is_empty() {
                    rules.push(format!("({verdict} {operations} {inside})"));
                }
            }
            if *level == Level::Read && self.sockets.contains(place) {
                rules.push(format!("(allow network-outbound {inside})"));
            }
        }
        for folder in self.folders_above(|level| level == Level::Write) {
            // Tools list the folders above the workspace in search of their settings.
            if self.level_of(folder).is_none() {
                rules.push(format!("(allow file-read-data (literal {}))", quoted(folder)));
            }
        }
        for folder in self.folders_above(|level| matches!(level, Level::Hidden | Level::Closed | Level::Read))
        {
            // A rule names a path, so it would be lost if a folder above that path were renamed.
            if self.level_of(folder) == Some(Level::Write) {
                rules.push(format!("(deny file-write-unlink (literal {}))", quoted(folder)));
            }
        }
        rules.extend(self.has_network.then(|| include_str!("network.sb").to_owned()));
        rules.join("\n")
    }

    fn level_of(&self, path: &Path) -> Option<Level> {
        path.ancestors().find_map(|place| self.places.get(place).copied())
    }

    /// Returns the folders above the places whose level is wanted.
    fn folders_above(&self, is_wanted: impl Fn(Level) -> bool) -> BTreeSet<&Path> {
        let places = self.places.iter().filter(|(_, level)| is_wanted(**level));
        places.flat_map(|(place, _)| place.ancestors().skip(1)).collect()
    }
}

/// Writes a path as a string of the profile's language, so that no name of a file can add a rule.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Home;
    use crate::messages::Roots;
    use crate::sandbox::surroundings::Surroundings;
    use crate::sandbox::view::Protections;
    use crate::sandbox::{PrivateHome, SandboxBackend};

    /// Returns the profile of a workspace in a user's home folder, and that folder.
    fn profile(scratch: &Path, has_network: bool) -> (Profile, PathBuf) {
        let user = scratch.canonicalize().unwrap();
        let work = user.join("work");
        for folder in
            ["work/private", "work/app", "work/.git/hooks", ".ssh", ".hakase/tmp", "library", ".cargo"]
        {
            fs::create_dir_all(user.join(folder)).unwrap();
        }
        fs::write(user.join(".cargo/config.toml"), "[registry]\ntoken = \"cio0123456789abcdefXYZ\"\n")
            .unwrap();
        fs::write(user.join(".yarnrc"), "color false\n").unwrap();
        let roots = Roots {
            write: vec![work.clone()],
            read: vec![user.join("library")],
            deny: vec![work.join("private")],
        };
        let home = PrivateHome::of(&Home::at(&user.join(".hakase")), &work, false);
        let surroundings = Surroundings {
            backend: SandboxBackend::Seatbelt,
            env: [("HOME".into(), user.clone().into())].into_iter().collect(),
            home: home.clone(),
            temp: user.join(".hakase/tmp"),
            known_paths: Default::default(),
        };
        let paths = PathPolicy::new(&work, &roots, &user.join(".hakase"), Some(user.clone()))
            .with_sandbox(&[user.join(".ssh")], surroundings);
        let secret = work.join("app/\") (allow default) \\.env");
        let protections = Protections {
            stand_ins: vec![(&secret, b"x")],
            read_only: vec![work.join(".git/hooks")],
            writable: Vec::new(),
            origin: None,
        };
        (
            Profile::of(&View::plan(&paths, &home, &protections).unwrap(), &paths, Vec::new(), has_network),
            user,
        )
    }

    #[test]
    fn the_profile_opens_and_closes_what_the_mounts_would() {
        let scratch = tempfile::tempdir().unwrap();
        let (profile, user) = profile(scratch.path(), true);
        let level = |path: &str| profile.level_of(&user.join(path)).unwrap_or(Level::Closed);
        for path in ["work/a", "work/app/b", ".hakase/tmp/c"] {
            assert_eq!(level(path), Level::Write, "{path}");
        }
        for path in ["library/a", ".yarnrc", ".cargo/registry", "work/.git/hooks/pre-commit", "/usr/bin/env"]
        {
            assert_eq!(level(path), Level::Read, "{path}");
        }
        for path in
            ["Documents/a", ".ssh/id_rsa", ".hakase/journal.db", "work/private/a", "/tmp/a", "/var/tmp/a"]
        {
            assert_eq!(level(path), Level::Closed, "{path}");
        }
        assert_eq!(level(".cargo/config.toml"), Level::Hidden);
        let private_home =
            PrivateHome::of(&Home::at(&user.join(".hakase")), &user.join("work"), false).path();
        assert_eq!(profile.level_of(&private_home), Some(Level::Write));
    }

    #[test]
    fn what_mktemp_has_made_for_other_programs_is_closed() {
        let scratch = tempfile::tempdir().unwrap();
        let (mut profile, user) = profile(scratch.path(), true);
        fs::create_dir(user.join("tmp.a1")).unwrap();
        profile.close(&made_by_mktemp(&[("TMPDIR".into(), user.clone().into())].into_iter().collect()));
        assert_eq!(profile.level_of(&user.join("tmp.a1/key")), Some(Level::Closed));
        assert_eq!(profile.level_of(&user.join("tmp.b2")), None);
    }

    #[test]
    fn a_secret_file_is_closed_after_its_folder_is_opened_and_its_name_stays_text() {
        let scratch = tempfile::tempdir().unwrap();
        let (profile, user) = profile(scratch.path(), false);
        let text = profile.text();
        let folder = user.join("work/app").display().to_string();
        let opened = text
            .find(&format!("file-write* {SOCKET_OPERATIONS} (subpath \"{}\"))", user.join("work").display()))
            .unwrap();
        let closed = text.find(&format!(r#"(subpath "{folder}/\") (allow default) \\.env"))"#)).unwrap();
        assert!(opened < closed);
        assert!(text.contains(&format!("(deny file-write-unlink (literal \"{folder}\"))")));
        assert!(!text.contains("(remote ip)"));
    }
}
