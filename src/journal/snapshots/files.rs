//! The queries on undo's database: the files as last seen, their contents, and the calls that may change them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{OptionalExtension, Params, Row, params};

use super::{Form, SnapshotTx, Snapshots, StoredWatch, Version};
use crate::journal::Result;
use crate::messages::{CallId, Timestamp};

/// A temporary copy of a large file that is this old was left by a crash.
const STALE_TEMP_FILE_AGE: Duration = Duration::from_secs(3_600);

impl SnapshotTx<'_> {
    /// Returns every path on record, with its stamp and version.
    pub fn files(&self) -> Result<HashMap<OsString, (i64, Version)>> {
        let read = |row: &Row| Ok((path(row, 0)?.into(), (row.get(1)?, row.get(2)?)));
        let rows: Vec<_> = self.query_all("SELECT path, stamp, version FROM files", [], read)?;
        Ok(self.bundled_files()?.into_iter().chain(rows).collect())
    }

    /// Returns the stamp and the version on record for one path.
    pub fn file(&self, path: &Path) -> Result<Option<(i64, Version)>> {
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?));
        match self.query_one("SELECT stamp, version FROM files WHERE path = ?", [bytes(path)], read)? {
            None => self.bundled_file(path),
            found => Ok(found),
        }
    }

    /// Returns the files on record in one of git's own folders. No bundle holds any of those.
    pub fn files_below(&self, folder: &Path) -> Result<Vec<(PathBuf, Version)>> {
        // `0` is the character after `/`.
        let bounds = [b"/", b"0"].map(|last| [bytes(folder), last].concat());
        self.query_all("SELECT path, version FROM files WHERE path > ? AND path < ?", bounds, |row| {
            Ok((path(row, 0)?, row.get(1)?))
        })
    }

    pub fn put_file(&self, path: &Path, stamp: i64, version: &str) -> Result<()> {
        self.unbundle(path)?;
        self.run("REPLACE INTO files VALUES (?, ?, ?)", params![bytes(path), stamp, version]).map(drop)
    }

    /// Takes a path off the record, and returns the version that it had.
    pub fn remove_file(&self, path: &Path) -> Result<Option<Version>> {
        let own =
            self.query_one("DELETE FROM files WHERE path = ? RETURNING version", [bytes(path)], |row| {
                row.get(0)
            })?;
        Ok(own.or(self.unbundle(path)?))
    }

    /// Stores contents under their digest, and returns whether they are new. `size` is that of the original file.
    pub fn put_contents(&self, digest: &str, form: Form, stored: &[u8], size: u64) -> Result<bool> {
        let values = params![digest, stored, form as u8, size as i64];
        Ok(self.run("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?)", values)? > 0)
    }

    pub fn contents(&self, digest: &str) -> Result<Option<(Form, Vec<u8>)>> {
        self.query_one("SELECT form, bytes FROM contents WHERE digest = ?", [digest], |row| {
            let number = row.get::<_, u8>(0)?;
            let form = [Form::Encrypted, Form::File].into_iter().find(|form| *form as u8 == number);
            Ok((form.unwrap_or(Form::Plain), row.get(1)?))
        })
    }

    /// Returns how many contents are stored, and their total size in bytes.
    pub fn usage(&self) -> Result<(usize, u64)> {
        let read = |row: &Row| Ok((row.get::<_, i64>(0)? as usize, row.get::<_, i64>(1)? as u64));
        Ok(self.query_one("SELECT files, bytes FROM usage", [], read)?.unwrap_or_default())
    }

    /// Drops the contents of this version of a file, unless something else needs them.
    pub fn release(&self, file: &Path, version: &str) -> Result<()> {
        let sql = "DELETE FROM contents WHERE digest = substr(?1, 1, 64)
                   AND NOT EXISTS (SELECT 1 FROM files WHERE substr(version, 1, 4) != 'git:' AND substr(version, 1, 64) = substr(?1, 1, 64))
                   AND NOT EXISTS (SELECT 1 FROM changes WHERE substr(before, 1, 64) = substr(?1, 1, 64))
                   AND NOT EXISTS (SELECT 1 FROM steps WHERE substr(before, 1, 64) = substr(?1, 1, 64))
                   AND NOT EXISTS (SELECT 1 FROM changes
                                   WHERE (session, turn) IN (SELECT session, turn FROM turns) AND path = ?2 AND after = ?1)
                   RETURNING digest, form";
        self.remove_contents(sql, params![version, bytes(file)])
    }

    /// Returns when the workspace was last scanned, and whether that scan covered ignored files and `.git`.
    pub fn last_scan(&self) -> Result<Option<(Timestamp, bool)>> {
        self.query_one("SELECT at, covers_all FROM scan", [], |row| Ok((Timestamp(row.get(0)?), row.get(1)?)))
    }

    pub fn mark_scan(&self, at: Timestamp) -> Result<()> {
        self.run("REPLACE INTO scan VALUES (1, ?, 1)", [at.0]).map(drop)
    }

    /// Drops the contents that no version needs, and the temporary files that a crash left behind.
    pub fn prune(&self) -> Result<()> {
        for file in fs::read_dir(Snapshots::large_files(self.database())).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            let is_known = self.contents(&file.file_name().to_string_lossy())?.is_some();
            if !is_known && matches!(age, Ok(Ok(age)) if age > STALE_TEMP_FILE_AGE) {
                let _ = fs::remove_file(file.path());
            }
        }
        let sql = "DELETE FROM contents WHERE digest NOT IN (
                   SELECT substr(version, 1, 64) FROM files WHERE substr(version, 1, 4) != 'git:'
                   UNION ALL SELECT substr(before, 1, 64) FROM changes WHERE before IS NOT NULL
                   UNION ALL SELECT substr(before, 1, 64) FROM steps WHERE before IS NOT NULL
                   UNION ALL SELECT substr(after, 1, 64) FROM changes WHERE after IS NOT NULL)
                   RETURNING digest, form";
        self.remove_contents(sql, [])
    }

    fn remove_contents(&self, sql: &str, values: impl Params) -> Result<()> {
        let removed: Vec<(String, u8)> = self.query_all(sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?;
        for (digest, _) in removed.iter().filter(|(_, form)| *form == Form::File as u8) {
            let _ = fs::remove_file(Snapshots::large_files(self.database()).join(digest));
        }
        Ok(())
    }

    pub(super) fn database(&self) -> &Path {
        Path::new(self.0.path().unwrap_or_default())
    }

    pub fn watches(&self) -> Result<Vec<StoredWatch>> {
        self.query_all("SELECT call, session, since, scope FROM watches", [], |row| {
            let text = |column| row.get::<_, String>(column);
            let call = text(0)?.as_str().into();
            let session = text(1)?.as_str().into();
            Ok(StoredWatch { call, session, since: Timestamp(row.get(2)?), scope: text(3)? })
        })
    }

    pub fn put_watch(&self, StoredWatch { call, session, since, scope }: &StoredWatch) -> Result<()> {
        self.run(
            "REPLACE INTO watches VALUES (?, ?, ?, ?)",
            params![call.as_str(), session.as_str(), since.0, scope],
        )
        .map(drop)
    }

    /// Marks a watch as over, so that no further change is attributed to its call.
    pub fn retire_watch(&self, call: &CallId) -> Result<()> {
        self.run("UPDATE watches SET since = 0 WHERE call = ?", [call.as_str()]).map(drop)
    }

    pub fn remove_watch(&self, call: &CallId) -> Result<()> {
        self.run("DELETE FROM watches WHERE call = ?", [call.as_str()]).map(drop)
    }

    /// Records that this call has changed this path.
    pub fn add_call_path(&self, call: &CallId, path: &Path) -> Result<()> {
        self.run("INSERT OR IGNORE INTO credits VALUES (?, ?)", params![call.as_str(), bytes(path)]).map(drop)
    }

    /// Returns the paths that this call has been seen to change.
    pub fn call_paths(&self, call: &CallId) -> Result<Vec<PathBuf>> {
        self.query_all("SELECT path FROM credits WHERE call = ? ORDER BY path", [call.as_str()], |row| {
            path(row, 0)
        })
    }

    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn query_one<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_row(values, read).optional()?)
    }

    pub(super) fn query_all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        values: impl Params,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.collect::<rusqlite::Result<C>>()?)
    }
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(super) fn path(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsStr::from_bytes(row.get_ref(column)?.as_blob()?).into())
}
