//! Tells from a locked file whether its holder lives, since the kernel lets go of it at a death.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

pub fn is_locked(lock: &Path) -> bool {
    File::open(lock).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Returns false if it is still locked after ten seconds.
pub async fn await_unlock(lock: &Path) -> bool {
    tokio::time::timeout(Duration::from_secs(10), until_unlocked(lock)).await.is_ok()
}

/// Waits on a thread of its own, since it may wait for hours.
pub async fn until_unlocked(lock: &Path) {
    let Ok(lock) = File::open(lock) else { return };
    let (sender, gone) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let _ = lock.lock();
        drop(lock);
        sender.send(())
    });
    let _ = gone.await;
}
