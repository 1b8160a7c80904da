//! Writes the files of a manifest into an empty folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use serde::de::IgnoredAny;

use super::segment::{Extent, FileKind, Manifest, unescape};
use super::{Error, Log, Result};

/// Restores the files below `prefix`, for which `is_wanted` holds, into `folder`.
///
/// Links are made last, so nothing is ever written through one.
pub fn restore(
    log: &Log,
    manifest: &Manifest,
    prefix: &str,
    folder: &Path,
    is_wanted: impl Fn(&Path, FileKind) -> bool,
) -> Result<()> {
    let mut files = Vec::new();
    for (name, record) in manifest {
        let path = unescape(name);
        let Ok(inside) = path.strip_prefix(prefix) else { continue };
        if !inside.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::damaged(&log.key("log"), "a path leads out of its folder"));
        } else if is_wanted(inside, record.kind) {
            files.push((folder.join(inside), record));
        }
    }
    // For each object, the extents that it holds, each with its file and its place in that.
    let mut wanted: BTreeMap<String, Vec<(&PathBuf, u64, &Extent)>> = BTreeMap::new();
    for (path, record) in &files {
        if record.kind == FileKind::Folder {
            fs::create_dir_all(path)?;
            continue;
        }
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        File::create_new(path)?;
        let mut place = 0;
        for extent in &record.extents {
            wanted.entry(log.key(&extent.object)).or_default().push((path, place, extent));
            place += extent.length as u64;
        }
    }
    log.bucket.get_each::<IgnoredAny>(&Vec::from_iter(wanted.keys().cloned()), |key, found| {
        let (_, contents) = found.ok_or_else(|| Error::damaged(key, "it is gone"))?;
        for (path, place, extent) in wanted.get(key).into_iter().flatten() {
            let bytes = contents.get(extent.offset..).and_then(|rest| rest.get(..extent.length));
            let bytes = bytes.ok_or_else(|| Error::damaged(key, "it is too short"))?;
            File::options().write(true).open(path)?.write_all_at(bytes, *place)?;
        }
        Ok(())
    })?;
    for (path, record) in &files {
        match record.kind {
            FileKind::Link => {
                let target = OsString::from_vec(fs::read(path)?);
                fs::remove_file(path)?;
                symlink(target, path)?;
            }
            FileKind::Folder => {
                fs::set_permissions(path, Permissions::from_mode(record.mode & 0o777 | 0o700))?
            }
            FileKind::File | FileKind::StandIn => {
                fs::set_permissions(path, Permissions::from_mode(record.mode & 0o777))?
            }
        }
    }
    Ok(())
}
