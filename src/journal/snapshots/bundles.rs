//! Stores the files that git held at the first scan in *bundles*, each of which is one row for hundreds of files.
//!
//! A row for each file would cost the first command in a large repository more than listing the files does. A file
//! leaves its bundle when it first changes, and has a row in `files` from then on.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::params;

use super::{SnapshotTx, Version};
use crate::journal::Result;

const FILES_IN_BUNDLE: usize = 256;

impl SnapshotTx<'_> {
    /// Stores files, each with its stamp and version, as bundles. The paths must be sorted by their bytes. Returns
    /// false, and does nothing, if there are bundles already.
    pub fn add_bundles(&self, files: &[(&Path, i64, Version)]) -> Result<bool> {
        if self.query_one("SELECT 1 FROM bundles", [], |_| Ok(()))?.is_some() {
            return Ok(false);
        }
        for bundle in files.chunks(FILES_IN_BUNDLE) {
            let mut bytes = Vec::new();
            for (path, stamp, version) in bundle {
                bytes.extend_from_slice(path.as_os_str().as_bytes());
                let _ = write!(bytes, "\0{stamp} {version}\0");
            }
            self.run(
                "INSERT INTO bundles VALUES (?, ?)",
                params![bundle[0].0.as_os_str().as_bytes(), bytes],
            )?;
        }
        Ok(true)
    }

    pub(super) fn bundled_files(&self) -> Result<Vec<(OsString, (i64, Version))>> {
        let bundles: Vec<Vec<u8>> = self.query_all("SELECT files FROM bundles", [], |row| row.get(0))?;
        let files = bundles.iter().flat_map(|bundle| entries(bundle));
        Ok(files
            .filter_map(|(path, state)| Some((OsStr::from_bytes(path).to_owned(), parse(state)?)))
            .collect())
    }

    pub(super) fn bundled_file(&self, path: &Path) -> Result<Option<(i64, Version)>> {
        let Some((_, bundle)) = self.bundle_for(path)? else { return Ok(None) };
        Ok(entries(&bundle)
            .find(|(name, _)| *name == path.as_os_str().as_bytes())
            .and_then(|(_, state)| parse(state)))
    }

    /// Takes a file out of its bundle, and returns the version that it had there.
    pub(super) fn unbundle(&self, path: &Path) -> Result<Option<Version>> {
        let Some((first, bundle)) = self.bundle_for(path)? else { return Ok(None) };
        let (own, others): (Vec<_>, Vec<_>) =
            entries(&bundle).partition(|(name, _)| *name == path.as_os_str().as_bytes());
        let Some((_, state)) = own.first() else { return Ok(None) };
        let rest: Vec<&[u8]> =
            others.into_iter().flat_map(|(name, state)| [name, b"\0", state, b"\0"]).collect();
        self.run("UPDATE bundles SET files = ? WHERE first = ?", [rest.concat(), first])?;
        Ok(parse(state).map(|(_, version)| version))
    }

    /// Returns the key and the bytes of the only bundle that can hold this path.
    fn bundle_for(&self, path: &Path) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let sql = "SELECT first, files FROM bundles WHERE first <= ? ORDER BY first DESC LIMIT 1";
        self.query_one(sql, [path.as_os_str().as_bytes()], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}

/// Splits a bundle into its paths, each with the unparsed text of its stamp and version.
fn entries(bundle: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut ends = memchr::memchr_iter(0, bundle);
    let mut start = 0;
    std::iter::from_fn(move || {
        let middle = ends.next()?;
        let end = ends.next()?;
        let path = &bundle[start..middle];
        let state = &bundle[middle + 1..end];
        start = end + 1;
        Some((path, state))
    })
}

fn parse(state: &[u8]) -> Option<(i64, Version)> {
    let (stamp, version) = str::from_utf8(state).ok()?.split_once(' ')?;
    Some((stamp.parse().ok()?, version.to_owned()))
}
