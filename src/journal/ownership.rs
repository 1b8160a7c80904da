//! One process owns a session at a time, by a lock that the kernel releases at its death.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{Error, Journal, Result};
use crate::messages::SessionId;
use crate::sandbox::until_unlocked;

/// A listing takes the lock for an instant to see whether it is free. That must not turn an owner away.
const PATIENCE: Duration = Duration::from_millis(150);

pub struct Ownership {
    id: SessionId,
    path: PathBuf,
    _lock: File,
}

impl Ownership {
    pub fn id(&self) -> &SessionId {
        &self.id
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Journal {
    pub fn own(&self, id: &SessionId) -> Result<Ownership> {
        let path = self.home.run_file(id, "lock");
        let deadline = Instant::now() + PATIENCE;
        loop {
            let file = File::create(&path).map_err(Error::file(&path))?;
            match file.try_lock() {
                // The last owner may have removed the file between our opening and our locking it.
                Ok(())
                    if fs::metadata(&path).ok().map(|m| m.ino()) != file.metadata().ok().map(|m| m.ino()) => {
                }
                Ok(()) => return Ok(Ownership { id: id.clone(), path, _lock: file }),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => return Err(Error::Owned(id.clone())),
                Err(TryLockError::Error(source)) => return Err(Error::File { path, source }),
            }
        }
    }

    /// `None` if somebody else has it. Unlike [`Self::own`], it does not wait for a known owner.
    pub fn try_own(&self, id: &SessionId) -> Result<Option<Ownership>> {
        match (!self.is_owned(id)).then(|| self.own(id)) {
            Some(Err(Error::Owned(_))) => Ok(None),
            owned => owned.transpose(),
        }
    }

    /// Resolves once nobody owns the session.
    pub fn until_disowned(&self, id: &SessionId) -> impl Future<Output = ()> + use<> {
        let lock = self.home.run_file(id, "lock");
        async move { until_unlocked(&lock).await }
    }

    pub fn is_owned(&self, id: &SessionId) -> bool {
        File::open(self.home.run_file(id, "lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
