//! Lists the files of a vault, with a stamp for each note. No note is read.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::{io, thread};

use super::Vault;
use crate::documents::{is_markdown, stamp};
use crate::extraction::has_document_name;
use crate::messages::Timestamp;
use crate::sandbox::Access;

const MAX_FILES: usize = 500_000;
/// Entries are stamped after this many folders, because each waiting entry keeps its folder open.
const MAX_OPEN_FOLDERS: usize = 64;
const THREADS: usize = 4;
/// The fewest files that are worth a thread of their own.
const MIN_FILES_PER_THREAD: usize = 500;

/// A listing of a vault's files.
#[derive(Default)]
pub struct Scan {
    /// The vault's folder, with its links resolved.
    pub root: PathBuf,
    /// Each note's and each document's path in the vault, and its stamp. A stamp of 0 cannot be relied on.
    pub notes: Vec<(String, i64)>,
    /// Attachments and raw sources, which can be linked to.
    pub others: Vec<String>,
}

impl Scan {
    pub fn of(vault: &Vault) -> Result<Self, String> {
        let mut scan = Self { root: vault.locate("", Access::Read)?, ..Self::default() };
        let closed = vault.paths.closed_in(&scan.root);
        let now = Timestamp::now();
        let mut folders = vec![String::new()];
        let mut followed = HashSet::new();
        let mut unstamped = Vec::new();
        let mut listed = 0;
        while let Some(folder) = folders.pop() {
            listed += 1;
            if listed % MAX_OPEN_FOLDERS == 0 {
                scan.stamp(std::mem::take(&mut unstamped), now);
            }
            let entries = match fs::read_dir(scan.root.join(&folder)) {
                Ok(entries) => entries,
                Err(error) if error.kind() == io::ErrorKind::NotFound || !folder.is_empty() => continue,
                Err(error) => {
                    return Err(format!(
                        "{} cannot be read as a folder of notes: {error}",
                        vault.display_path("")
                    ));
                }
            };
            let is_raw = folder.split('/').next().is_some_and(|top| top.eq_ignore_ascii_case("raw"));
            for entry in entries.flatten() {
                let Some(name) =
                    visible_name(&entry).filter(|_| closed.is_empty() || !closed.contains(&entry.path()))
                else {
                    continue;
                };
                let Ok(kind) = entry.file_type() else { continue };
                let path = [folder.as_str(), &name].concat();
                let target = kind.is_symlink().then(|| follow(vault, &scan.root, &path, &mut followed));
                match target {
                    Some(None) => {}
                    Some(Some(ref target)) if target.is_dir() => folders.push(path + "/"),
                    None if kind.is_dir() => folders.push(path + "/"),
                    _ if has_document_name(&name) => {
                        let metadata = target.flatten().or_else(|| entry.metadata().ok());
                        scan.notes.push((
                            path.clone(),
                            metadata.and_then(|file| stamp::settled(&file, now)).unwrap_or(0),
                        ));
                        scan.others.push(path);
                    }
                    _ if is_raw || !is_markdown(&name) => scan.others.push(path),
                    Some(Some(file)) => scan.notes.push((path, stamp::settled(&file, now).unwrap_or(0))),
                    None => unstamped.push((path, entry)),
                }
                if scan.notes.len() + unstamped.len() + scan.others.len() + folders.len() > MAX_FILES {
                    let root = vault.display_path("");
                    return Err(format!(
                        "{root} holds more than {MAX_FILES} files; set knowledge_dir to a part of it"
                    ));
                }
            }
        }
        scan.stamp(unstamped, now);
        Ok(scan)
    }

    /// Adds these notes with their stamps. Reading each file's metadata takes most of a search's time, so several
    /// threads share the work.
    fn stamp(&mut self, entries: Vec<(String, DirEntry)>, now: Timestamp) {
        let stamps = |entries: &[(String, DirEntry)]| -> Vec<i64> {
            entries
                .iter()
                .map(|(_, entry)| {
                    entry.metadata().ok().and_then(|file| stamp::settled(&file, now)).unwrap_or(0)
                })
                .collect()
        };
        let stamps: Vec<i64> = thread::scope(|scope| {
            let mut chunks = entries.chunks(entries.len().div_ceil(THREADS).max(MIN_FILES_PER_THREAD));
            let own = chunks.next().unwrap_or_default();
            let others: Vec<_> = chunks.map(|chunk| scope.spawn(move || stamps(chunk))).collect();
            let others = others
                .into_iter()
                .flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            stamps(own).into_iter().chain(others).collect()
        });
        self.notes.extend(entries.into_iter().map(|(path, _)| path).zip(stamps));
    }

    /// Returns a checksum that changes with any note, whatever the order of the listing. Returns `None` if a stamp
    /// cannot be relied on.
    pub fn sum(&self) -> Option<i64> {
        self.notes.iter().try_fold(0i64, |sum, (path, stamp)| {
            (*stamp != 0)
                .then(|| sum.wrapping_add(stamp::mix(*stamp, crc32fast::hash(path.as_bytes()).into())))
        })
    }
}

/// Returns the entry's name, unless it is hidden or `node_modules`. Hidden folders hold an editor's settings and
/// its trash.
fn visible_name(entry: &DirEntry) -> Option<String> {
    entry.file_name().into_string().ok().filter(|name| !name.starts_with('.') && name != "node_modules")
}

/// Returns the metadata of a link's target, if that may be read and is not in the vault under another name.
fn follow(vault: &Vault, root: &Path, path: &str, followed: &mut HashSet<PathBuf>) -> Option<fs::Metadata> {
    let real = vault
        .locate(path, Access::Read)
        .ok()
        .filter(|real| !real.starts_with(root) && !root.starts_with(real))?;
    real.metadata().ok().filter(|_| followed.insert(real))
}
