//! Finds the files that have changed since the last segment, and packs their contents.
//!
//! A log carries what git would not ignore, with `.git` itself and `outputs/`. A file with secrets is carried as its
//! stand-in.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use ignore::WalkBuilder;

use super::log::segment_name;
use super::segment::{Base, Extent, FileKind, FileRecord, Manifest, Origin, Segment, escape, unescape};
use super::session_folder::{CARRIED_IN_HOME, RULES_ABOVE, WORK};
use super::{Error, Log, LogState, Result};
use crate::config::Secrets;
use crate::messages::{CallId, Digest, Timestamp};
use crate::sandbox::{is_link_to_secret, redact_file, redact_linked, redact_settings};
use crate::workspace::git::{self, Index};
use crate::workspace::{Status, open_without_links, read_text, walk_of_project};

/// Contents are uploaded in objects of about this size, so that neither many small files nor a large one are a problem.
const PACK_BYTES: usize = 8 << 20;
/// Up to this much goes into the segment itself, which saves a write.
const INLINE_BYTES: usize = 128 << 10;

/// The files on disk that are to be carried, by their names in the manifest.
type Listing = BTreeMap<String, (PathBuf, Status)>;
/// The files that have changed. One that is gone has no record.
type Changes = BTreeMap<String, Option<FileRecord>>;

/// Collects the contents of the files of one segment.
pub struct Packer<'a> {
    log: &'a Log,
    secrets: &'a Secrets,
    /// The key of the pack that is being filled.
    pack: String,
    contents: Vec<u8>,
    files: Changes,
    /// What stands in for the files whose own names do not show that they hold secrets.
    stand_ins: HashMap<PathBuf, Vec<u8>>,
}

/// Creates a log whose workspace is a copy of this folder or, with no folder, a clone that its first worker makes.
/// Returns false if there is a log of that name already. The `closed` places are left out.
pub fn upload(
    log: &Log,
    origin: Origin,
    folder: Option<(&Path, Base)>,
    closed: &[PathBuf],
    secrets: &Secrets,
    limit: u64,
) -> Result<bool> {
    let mut listing = Listing::new();
    let mut packer = Packer::new(log, secrets);
    if let Some((folder, _)) = &folder {
        let mut walk = walk(folder, closed);
        // The rules of the repository's folders above this one count too.
        let is_inside_repository = git::top_of(folder).is_some_and(|top| top != *folder);
        walk.parents(is_inside_repository).require_git(is_inside_repository);
        list_workspace(folder, &walk, Path::new(WORK), closed, &mut listing);
        listing.retain(|_, (path, _)| !is_link_to_secret(path, folder));
        packer.stand_ins = targets_of_secret_links(&listing);
        // The repository of a linked worktree or of a submodule lies elsewhere on this machine.
        listing.retain(|name, (_, status)| name != "work/.git" || status.is_folder());
    }
    let sizes =
        listing.values().filter(|(_, status)| status.is_file()).map(|(path, status)| (status.size, path));
    let bytes = sizes.clone().map(|(size, _)| size).sum();
    if let Some((_, largest)) = sizes.max().filter(|_| bytes > limit) {
        return Err(Error::TooLarge { bytes, limit, largest: largest.display().to_string() });
    }
    packer.add_changes(listing, &Manifest::new(), &mut HashMap::new())?;
    let (files, contents) = packer.finish(0)?;
    let base = folder.map(|(folder, base)| Base { ignored: rules_above(folder), ..base });
    let first = Segment {
        writer: CallId::random().to_string(),
        origin: Some(origin),
        base,
        files,
        ..Segment::default()
    };
    log.append(&mut LogState::default(), first, &contents)
}

/// Lists what is carried of a session's folder.
pub fn list_session(folder: &Path, base_files: &Manifest) -> Listing {
    let mut listing = Listing::new();
    for place in CARRIED_IN_HOME.into_iter().chain([WORK]) {
        let root = folder.join(place);
        let mut walk = walk(&root, &[]);
        if place == WORK {
            // A line that is no pattern costs only itself.
            let _ = walk.add_ignore(folder.join(RULES_ABOVE));
        }
        list_workspace(&root, &walk, Path::new(place), &[], &mut listing);
    }
    // The rules here may ignore a file that the user's repository tracks.
    for name in base_files.keys() {
        if !listing.contains_key(name) {
            add_with_parents(folder, Path::new(""), &unescape(name), &mut listing);
        }
    }
    listing
}

/// Returns the stamps of files that have just been restored, so that the first scan need not read them all again.
pub fn stamps_of_restored(folder: &Path, manifest: &Manifest) -> HashMap<String, i64> {
    let stamp = |name: &String| {
        let status =
            Status::at(&folder.join(unescape(name))).filter(|status| status.is_settled(Timestamp::now()))?;
        Some((name.clone(), status.stamp))
    };
    manifest.keys().filter_map(stamp).collect()
}

/// Returns the target of each link with a name such as `.env` in the listed folders, with its stand-in. The link itself
/// is mostly ignored, and its target may not be.
fn targets_of_secret_links(listing: &Listing) -> HashMap<PathBuf, Vec<u8>> {
    let folders = listing.values().filter(|(_, status)| status.is_folder());
    let entries = folders.filter_map(|(folder, _)| fs::read_dir(folder).ok()).flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links
        .filter_map(|link| redact_linked(&link.path()))
        .map(|(target, redacted)| (target, redacted.contents))
        .collect()
}

/// Returns the rules for a folder that the repository's folders above it have, in the form that holds on a worker.
fn rules_above(folder: &Path) -> Vec<String> {
    let Some(top) = git::top_of(folder) else { return Vec::new() };
    let mut rules = Vec::new();
    for above in
        Vec::from_iter(folder.ancestors().skip(1).filter(|above| above.starts_with(top))).into_iter().rev()
    {
        let steps = Vec::from_iter(
            folder.strip_prefix(above).into_iter().flatten().map(|step| step.to_string_lossy()),
        );
        for line in
            (read_text(&above.join(".git/info/exclude")) + "\n" + &read_text(&above.join(".gitignore")))
                .lines()
        {
            let (negation, pattern) = line.strip_prefix('!').map_or(("", line), |pattern| ("!", pattern));
            let mut parts = pattern.trim_start_matches('/').split('/');
            if pattern.starts_with("**/") || !pattern.trim_end().trim_end_matches('/').contains('/') {
                rules.push(line.to_owned());
            } else if steps.iter().all(|step| parts.next().is_some_and(|part| part == step || part == "*")) {
                let inside = Vec::from_iter(parts).join("/");
                rules.extend((!inside.is_empty()).then(|| format!("{negation}**/{WORK}/{inside}")));
            }
        }
    }
    rules
}

/// Returns a walk that goes by the `.gitignore` files in and below `root`.
fn walk(root: &Path, closed: &[PathBuf]) -> WalkBuilder {
    let mut walk = walk_of_project(root, closed.to_vec());
    walk.ignore(false).require_git(false).parents(false);
    walk
}

/// Lists the files below `root` under the name `prefix`.
fn list_workspace(
    root: &Path,
    project: &WalkBuilder,
    prefix: &Path,
    closed: &[PathBuf],
    listing: &mut Listing,
) {
    let whole = |folder: PathBuf| {
        WalkBuilder::new(folder).standard_filters(false).build().flatten().map(|entry| entry.into_path())
    };
    let is_real = |folder: &PathBuf| Status::at(folder).is_some_and(|status| status.is_folder());
    if !is_real(&root.to_owned()) {
        return;
    }
    let mut paths = Vec::from_iter(Some(root.join("outputs")).filter(is_real).into_iter().flat_map(whole));
    let mut tops = Vec::from_iter(git::top_of(root).map(Path::to_owned));
    for entry in project.build().flatten() {
        let marker = entry.path().join(".git");
        if entry.file_type().is_some_and(|kind| kind.is_dir()) && marker.symlink_metadata().is_ok() {
            tops.extend((entry.depth() > 0).then(|| entry.path().to_owned()));
            // A lock that a command holds now would block git on the next machine.
            let is_lock = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "lock");
            match is_real(&marker) {
                true => paths.extend(whole(marker).filter(|path| !is_lock(path))),
                false => paths.push(marker),
            }
        }
        paths.push(entry.into_path());
    }
    let is_open = |path: &PathBuf| !closed.iter().any(|place| path.starts_with(place));
    for path in paths.into_iter().filter(is_open) {
        if let (Ok(inside), Some(status)) = (path.strip_prefix(root), Status::at(&path)) {
            listing.insert(name_of(prefix, inside), (path, status));
        }
    }
    for index in tops.iter().filter_map(|top| Index::of_work_tree(top)) {
        for tracked in index.files().map(|(path, _)| path).filter(is_open) {
            if let Ok(inside) = tracked.strip_prefix(root) {
                add_with_parents(root, prefix, inside, listing);
            }
        }
    }
}

/// Adds a path that the walk may have left out, unless a link or a file lies on the way to it.
fn add_with_parents(root: &Path, prefix: &Path, inside: &Path, listing: &mut Listing) -> Option<()> {
    if listing.contains_key(&name_of(prefix, inside)) {
        return None;
    }
    let mut part = PathBuf::new();
    for component in inside.components() {
        let Component::Normal(name) = component else { return None };
        part.push(name);
        let path = root.join(&part);
        let status = Status::at(&path)?;
        listing.insert(name_of(prefix, &part), (path, status));
        status.is_folder().then_some(())?;
    }
    Some(())
}

fn name_of(prefix: &Path, inside: &Path) -> String {
    escape(&prefix.components().chain(inside.components()).collect::<PathBuf>())
}

impl<'a> Packer<'a> {
    pub fn new(log: &'a Log, secrets: &'a Secrets) -> Self {
        Self {
            log,
            secrets,
            pack: new_pack_name(),
            contents: Vec::new(),
            files: BTreeMap::new(),
            stand_ins: HashMap::new(),
        }
    }

    /// Adds each file of the listing that differs from the manifest, and notes those that are gone. A file whose stamp is
    /// in `stamps` is known to be as the manifest has it.
    pub fn add_changes(
        &mut self,
        listing: Listing,
        manifest: &Manifest,
        stamps: &mut HashMap<String, i64>,
    ) -> Result<()> {
        self.files.extend(
            manifest.keys().filter(|name| !listing.contains_key(*name)).map(|name| (name.clone(), None)),
        );
        stamps.retain(|name, _| listing.contains_key(name));
        for (name, (path, status)) in listing {
            if stamps.get(&name) == Some(&status.stamp) {
                continue;
            }
            let is_settled = status.is_settled(Timestamp::now());
            match self.add(&name, &path, &status, manifest.get(&name)) {
                Ok(()) if is_settled => _ = stamps.insert(name, status.stamp),
                Ok(()) => _ = stamps.remove(&name),
                // A command has removed it since the listing, or has closed it to its owner.
                Err(Error::Io(_)) if manifest.contains_key(&name) && Status::at(&path).is_none() => {
                    _ = self.files.insert(name, None)
                }
                Err(Error::Io(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns the changes, and the bytes that go into the segment with this number.
    pub fn finish(mut self, segment: u64) -> Result<(Changes, Vec<u8>)> {
        if self.contents.len() > INLINE_BYTES {
            self.flush()?;
        }
        let extents = self.files.values_mut().flatten().flat_map(|record| &mut record.extents);
        extents
            .filter(|extent| extent.object == self.pack)
            .for_each(|extent| extent.object = segment_name(segment));
        Ok((self.files, self.contents))
    }

    fn add(&mut self, name: &str, path: &Path, status: &Status, known: Option<&FileRecord>) -> Result<()> {
        let (kind, mut contents) = match self.stand_ins.remove(path) {
            Some(bytes) => (FileKind::StandIn, in_memory(bytes)),
            None => open(path, status)?,
        };
        let mut record =
            FileRecord { kind, mode: status.mode & 0o777, digest: Digest::of(&[]), extents: Vec::new() };
        loop {
            let mut piece = Vec::new();
            contents.by_ref().take(PACK_BYTES as u64).read_to_end(&mut piece)?;
            // A stand-in that has been restored holds no secret any more, and must not come to count as the real file.
            let was_stand_in = known.is_some_and(|known| known.kind == FileKind::StandIn);
            if kind != FileKind::Folder
                && kind != FileKind::Link
                && (self.secrets.mask(&mut piece) || was_stand_in)
            {
                record.kind = FileKind::StandIn;
            }
            record.digest = Digest::of(format!("{} {}", record.digest, Digest::of(&piece)).as_bytes());
            let is_last = piece.len() < PACK_BYTES;
            if is_last && known.is_some_and(|known| known.is_same(&record)) {
                return Ok(());
            }
            record.extents.extend((!piece.is_empty()).then(|| self.store(&piece)).transpose()?);
            if is_last {
                self.files.insert(name.to_owned(), Some(record));
                return Ok(());
            }
        }
    }

    fn store(&mut self, bytes: &[u8]) -> Result<Extent> {
        let extent = Extent { object: self.pack.clone(), offset: self.contents.len(), length: bytes.len() };
        self.contents.extend_from_slice(bytes);
        if self.contents.len() >= PACK_BYTES {
            self.flush()?;
        }
        Ok(extent)
    }

    fn flush(&mut self) -> Result<()> {
        let pack = std::mem::replace(&mut self.pack, new_pack_name());
        self.log.bucket.put(&self.log.key(&pack), &(), &std::mem::take(&mut self.contents))
    }
}

/// Returns what is carried of a path: a file's contents or its stand-in, or a link's target.
fn open(path: &Path, status: &Status) -> io::Result<(FileKind, Box<dyn Read>)> {
    if status.is_folder() {
        return Ok((FileKind::Folder, in_memory(Vec::new())));
    } else if !status.is_file() {
        return Ok((FileKind::Link, in_memory(fs::read_link(path)?.into_os_string().into_vec())));
    }
    let file = open_without_links(path)?;
    let is_git_settings = path.ends_with("config") && git::is_in_git_folder(path);
    Ok(match if is_git_settings { redact_settings(path) } else { redact_file(path, status) } {
        Some(redacted) => (FileKind::StandIn, in_memory(redacted.contents)),
        None => (FileKind::File, Box::new(file)),
    })
}

fn in_memory(bytes: Vec<u8>) -> Box<dyn Read> {
    Box::new(io::Cursor::new(bytes))
}

fn new_pack_name() -> String {
    format!("packs/{:032x}", fastrand::u128(..))
}
