//! Keeps track of the secret files in a workspace, and of the redacted copies, or *stand-ins*, that commands
//! see in their place.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::FileType;

use super::PathPolicy;
use super::secret_files::{self, Redacted};
use crate::config::secret_values::random_parts;
use crate::config::{Home, Secrets};
use crate::messages::Digest;
use crate::workspace::git::{self, ObjectStore};
use crate::workspace::{Entry, Listing, Reader, Status, read_no_follow};

const MAX_BYTES: u64 = 1 << 20;
/// The most entries that are examined in a folder outside the listing.
const MAX_NAMES: usize = 500;

/// The secret files of one workspace, as of the last refresh.
#[derive(Default)]
pub struct StandIns {
    /// The contents that commands see for each of the user's secret files.
    files: BTreeMap<PathBuf, Vec<u8>>,
    /// The secret files that git would add, each with the top of its work tree.
    unignored: BTreeMap<PathBuf, PathBuf>,
    /// The secret files into which a command has written stand-ins, and about which the model has not been
    /// told yet.
    pub overwritten: Vec<PathBuf>,
    /// The symbolic links that are named like secret files.
    links: BTreeSet<PathBuf>,
    /// The digests of contents that have belonged to the user, so that moving a file does not make it the
    /// agent's.
    users_contents: HashSet<Digest>,
}

/// Who made the changes that a refresh finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Author<'a> {
    /// The agent made them, with this command line or code. A key that it generated, or a `.env` that it
    /// wrote, holds nothing that it does not already know, and so is not hidden.
    Agent(&'a str),
    User,
}

impl Author<'_> {
    /// Returns whether the agent counts as this file's author. People paste a key into `.env` while a command
    /// runs, so such a file is the agent's only if the command names it.
    fn may_have_written(self, path: &Path, redacted: &Redacted) -> bool {
        let Self::Agent(text) = self else { return false };
        let is_named = path.file_name().is_some_and(|name| text.contains(&*name.to_string_lossy()));
        let holds_key = random_looking(redacted.values.clone()).next().is_some();
        is_named || !holds_key || !secret_files::is_environment_file(path)
    }
}

impl StandIns {
    pub fn files(&self) -> &BTreeMap<PathBuf, Vec<u8>> {
        &self.files
    }

    /// Returns the contents that commands see for each repository's `info/exclude`. They list the secret
    /// files, so that `git add -A` and `git stash -u` skip the stand-ins.
    pub fn exclude_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = BTreeMap::new();
        for (path, top) in &self.unignored {
            let file = git::folder_of(top).map(|folder| git::common_folder(&folder).join("info/exclude"));
            let Some((own, file)) =
                file.and_then(|file| Some((read_no_follow(&file, MAX_BYTES).ok()?, file)))
            else {
                continue;
            };
            let name = path.strip_prefix(top).unwrap_or(path).to_string_lossy().replace('[', r"\[");
            files.entry(file).or_insert(own).extend(format!("\n/{name}\n").bytes());
        }
        files
    }

    /// Examines what has changed on disk, and adds the secret values that it finds to `secrets`.
    pub fn refresh(&mut self, listing: &Listing, paths: &PathPolicy, secrets: &Secrets, author: Author) {
        let update = listing.update(Reader::Sandbox);
        let author = if update.is_full { Author::User } else { author };
        let mut found = Vec::new();
        let mut was_covered = HashSet::new();
        let mut plain = Vec::new();
        for (path, entry) in update.entries {
            // Most files of a large workspace end here.
            if update.is_full
                && entry.is_some_and(|entry| entry.blob.is_some())
                && !secret_files::is_named_like_secret(&path)
            {
                continue;
            }
            if self.files.remove(&path).is_some() {
                was_covered.insert(path.clone());
            }
            self.links.remove(&path);
            self.unignored.remove(&path);
            match entry {
                Some(entry)
                    if entry.status.kind() == FileType::Symlink
                        && secret_files::is_named_like_secret(&path) =>
                {
                    self.links.insert(path);
                }
                Some(entry) => match redact(&path, &entry, secrets) {
                    Some(redacted) => found.push((path, redacted)),
                    None => plain.push((path, entry.status.stamp)),
                },
                None => {}
            }
        }
        let linked = self.links.iter().filter_map(|link| secret_files::redact_linked(link));
        found.extend(
            linked.filter(|(target, _)| !self.files.contains_key(target) && paths.is_in_roots(target)),
        );

        for (path, redacted) in found {
            let contents = read_no_follow(&path, MAX_BYTES).unwrap_or_default();
            let digest = Digest::of(&contents);
            if !update.is_full && String::from_utf8_lossy(&contents).contains(secret_files::STAND_IN) {
                self.overwritten.push(path.clone());
            }
            let is_known_as_users = was_covered.contains(&path) || self.users_contents.contains(&digest);
            if !is_known_as_users && author.may_have_written(&path, &redacted) {
                paths.mark_written_by_agent(&digest);
            }
            if paths.is_written_by_agent(&digest) {
                continue;
            }
            self.users_contents.insert(digest);
            let index = listing.index_above(&path);
            let staged = index.as_ref().and_then(|index| index.blob(&path));
            if staged.is_some_and(|blob| git::is_blob_of(blob, &contents)) {
                // The file gets no stand-in: git would show it anyway, and tests need their keys. Its values
                // are only hidden from the model.
                secrets.add(random_looking(redacted.values));
                continue;
            }
            secrets.add(redacted.values);
            let top = git::top_of(&path);
            if let Some(top) = top
                .filter(|_| staged.is_none() && !git::is_in_git_folder(&path) && !listing.is_ignored(&path))
            {
                self.unignored.insert(path.clone(), top.to_owned());
            }
            // Commands see a tracked file as it is staged, so that no commit picks up the stand-ins.
            let committed = index
                .zip(staged)
                .and_then(|(index, blob)| ObjectStore::open(&index.objects, blob)?.read(blob));
            self.files.insert(path, committed.unwrap_or(redacted.contents));
        }
        self.cover_hard_links(plain);
    }

    /// Gives a stand-in to each of these files that is a hard link to a secret file. Two names of one file
    /// have the same stamp.
    fn cover_hard_links(&mut self, others: Vec<(PathBuf, i64)>) {
        if others.is_empty() {
            return;
        }
        let covered = self.files.iter();
        let by_stamp: HashMap<i64, Vec<u8>> =
            covered.filter_map(|(path, shown)| Some((Status::at(path)?.stamp, shown.clone()))).collect();
        self.files.extend(
            others.into_iter().filter_map(|(path, stamp)| Some((path, by_stamp.get(&stamp)?.clone()))),
        );
    }
}

/// Returns only the values that look random. A value such as "change-me-please" may appear in the project's
/// code and documents too.
pub fn random_looking(values: Vec<String>) -> impl Iterator<Item = String> {
    values.into_iter().filter(|value| random_parts(value).next().is_some())
}

fn redact(path: &Path, entry: &Entry, secrets: &Secrets) -> Option<Redacted> {
    if path.ends_with("config") && path.parent().is_some_and(git::is_git_folder) {
        // The address of a remote may hold a token.
        return secret_files::redact_settings(path)
            .filter(|redacted| redacted.values.iter().any(|value| value.len() >= 8));
    }
    if git::is_in_git_folder(path) || (entry.blob.is_some() && !secret_files::is_named_like_secret(path)) {
        return None;
    }
    // hakase's own settings for the project may hold a provider's key.
    let holds_key = |redacted: &Redacted| redacted.values.iter().any(|value| secrets.occur_in(value));
    let own_settings = || path.ends_with("config.json").then(|| secret_files::redact_settings(path))?;
    secret_files::redact_file(path, &entry.status).or_else(|| own_settings().filter(holds_key))
}

/// Returns the secret files directly in a folder. It serves places that are open but outside the listing,
/// such as a toolchain. With `has_settings`, every settings file in the folder is searched for credentials
/// too.
pub fn directly_in(folder: &Path, has_settings: bool) -> Vec<(PathBuf, Redacted)> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NAMES);
    let redact = |path: PathBuf| {
        let redacted = if secret_files::is_named_like_secret(&path) {
            secret_files::redact_file(&path, &Status::at(&path)?)
        } else if has_settings && secret_files::is_named_like_settings(&path) {
            secret_files::redact_settings(&path)
        } else {
            None
        };
        Some((path, redacted?))
    };
    names.filter_map(|name| redact(name.path())).collect()
}

/// Returns a file in `folder` that has these contents, for mounting over another file. It is created if
/// necessary.
pub fn store(folder: &Path, contents: &[u8]) -> io::Result<PathBuf> {
    let file = folder.join(Digest::of(contents).short());
    if !file.exists() {
        Home::create_private(folder)?;
        super::write_privately(&file, contents)?;
    }
    Ok(file)
}
