//! Stores blobs: files in `blobs/` that are named by the hash of their contents. Each session claims the blobs that
//! it uses, and a blob is removed with the last session that claims it.

use std::fs;

use rusqlite::Connection;

use super::{Error, Journal, Result, SessionJournal};
use crate::config::Home;
use crate::messages::{Digest, SessionId};
use crate::sandbox::write_privately;

impl Journal {
    /// Returns a blob's contents, or `None` if its file is missing or has changed.
    pub fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        fs::read(self.home.blobs().join(digest.as_str())).ok().filter(|bytes| Digest::of(bytes) == *digest)
    }

    /// Stores the images or files of a message that is about to be appended or posted.
    pub fn store_blobs(&self, session: &SessionId, blobs: &[Vec<u8>]) -> Result<()> {
        blobs.iter().try_for_each(|bytes| self.store_blob(&self.connection(), session, bytes))
    }

    /// Stores a blob for a session. The claim comes first, so that deleting another session cannot take the file
    /// away.
    pub(super) fn store_blob(
        &self,
        connection: &Connection,
        session: &SessionId,
        bytes: &[u8],
    ) -> Result<()> {
        let digest = Digest::of(bytes);
        claim(connection, session, &digest)?;
        if self.blob(&digest).is_some() {
            return Ok(());
        }
        let path = self.home.blobs().join(digest.as_str());
        Home::create_private(&self.home.blobs())
            .and_then(|()| write_privately(&path, bytes))
            .map_err(Error::file(&path))
    }
}

impl SessionJournal {
    pub fn store_blob(&self, bytes: &[u8]) -> Result<()> {
        let stored = self.journal.store_blob(&self.journal.connection(), &self.session, bytes);
        self.or_pause(stored)
    }
}

/// Records that the session uses this blob.
pub(super) fn claim(connection: &Connection, session: &SessionId, digest: &Digest) -> Result<()> {
    connection.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [session.as_str(), digest.as_str()])?;
    Ok(())
}
