//! Makes sure that one process owns a session at a time, by file locks that the kernel releases when the process
//! dies.
//!
//! An owner holds two locks, in different folders. People clear `run/` to free space, and a lock whose file is gone
//! keeps nobody out.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Error, Journal, Result};
use crate::config::Home;
use crate::messages::SessionId;
use crate::sandbox::until_unlocked;

/// How long to wait for a lock. A listing takes the lock for an instant to see whether it is free, and that must
/// not turn an owner away.
const TIMEOUT: Duration = Duration::from_millis(150);

/// Proof that this process owns a session. Dropping it releases the session.
pub struct Ownership {
    id: SessionId,
    _locks: [Lock; 2],
}

impl Ownership {
    pub fn id(&self) -> &SessionId {
        &self.id
    }
}

/// An exclusive lock on a file, which is removed when the lock is dropped.
struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    fn take(path: PathBuf, id: &SessionId) -> Result<Self> {
        let deadline = Instant::now() + TIMEOUT;
        let create_with_folder =
            |_| Home::create_private(path.parent().unwrap_or(&path)).and_then(|()| File::create(&path));
        loop {
            let file = File::create(&path).or_else(create_with_folder).map_err(Error::file(&path))?;
            match file.try_lock() {
                Ok(()) => {
                    // The last owner may have removed the file between our opening and our locking it.
                    let inode_at_path = fs::metadata(&path).ok().map(|metadata| metadata.ino());
                    let locked_inode = file.metadata().ok().map(|metadata| metadata.ino());
                    if inode_at_path == locked_inode {
                        return Ok(Self { path, _file: file });
                    }
                }
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => return Err(Error::Owned(id.clone())),
                Err(TryLockError::Error(source)) => return Err(Error::File { path, source }),
            }
        }
    }

    fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Journal {
    /// Takes ownership of a session. Fails with [`Error::Owned`] if it already has an owner.
    pub fn own(&self, id: &SessionId) -> Result<Ownership> {
        let [first, second] = self.lock_files(id);
        Ok(Ownership { id: id.clone(), _locks: [Lock::take(first, id)?, Lock::take(second, id)?] })
    }

    /// Takes ownership of a session, or returns `None` if it has an owner. Unlike [`Self::own`], it does not wait
    /// when the session is already known to be owned.
    pub fn try_own(&self, id: &SessionId) -> Result<Option<Ownership>> {
        if self.is_owned(id) {
            return Ok(None);
        }
        match self.own(id) {
            Err(Error::Owned(_)) => Ok(None),
            owned => owned.map(Some),
        }
    }

    /// Resolves once nobody owns the session.
    pub fn until_released(&self, id: &SessionId) -> impl Future<Output = ()> + use<> {
        let [first, second] = self.lock_files(id);
        async move {
            until_unlocked(&first).await;
            until_unlocked(&second).await;
        }
    }

    pub fn is_owned(&self, id: &SessionId) -> bool {
        self.lock_files(id).iter().any(|path| Lock::is_held(path))
    }

    fn lock_files(&self, id: &SessionId) -> [PathBuf; 2] {
        [self.home.run_file(id, "lock"), self.home.owner_lock(id)]
    }
}
