//! Uses file locks to tell whether another process is alive. The kernel releases a lock when its holder dies.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

/// The first pause between two tries of a lock. Each later pause is twice as long.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(1);
/// The longest pause, and so the longest that a released lock goes unnoticed.
const MAX_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Returns whether anybody holds a shared or exclusive lock on the file. A missing file is not locked.
pub fn is_locked(lock: &Path) -> bool {
    File::open(lock).is_ok_and(|file| is_held_elsewhere(&file))
}

/// Waits up to ten seconds for the lock to be released. Returns false if it is still held then.
pub async fn await_unlock(lock: &Path) -> bool {
    tokio::time::timeout(Duration::from_secs(10), until_unlocked(lock)).await.is_ok()
}

/// Waits until the lock is released, which may take hours. Dropping the future ends the wait.
///
/// This polls, because the kernel offers only a blocking wait for a lock. That wait cannot be cancelled, so
/// its thread would stay behind until the holder exits.
pub async fn until_unlocked(lock: &Path) {
    let Ok(file) = File::open(lock) else { return };
    let mut delay = FIRST_RETRY_DELAY;
    while is_held_elsewhere(&file) {
        tokio::time::sleep(delay).await;
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}

/// Tries to take the lock. If that succeeds, `file` holds the lock until it is closed.
fn is_held_elsewhere(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wait_lasts_until_the_lock_is_released() {
        let holder = tempfile::NamedTempFile::new().unwrap();
        holder.as_file().lock_shared().unwrap();
        let mut wait = std::pin::pin!(await_unlock(holder.path()));
        assert!(tokio::time::timeout(Duration::from_millis(20), &mut wait).await.is_err());

        holder.as_file().unlock().unwrap();
        assert!(wait.await);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_cancelled_wait_leaves_nothing_behind() {
        let holder = tempfile::NamedTempFile::new().unwrap();
        holder.as_file().lock().unwrap();
        let wait = until_unlocked(holder.path());
        assert!(tokio::time::timeout(Duration::from_millis(20), wait).await.is_err());

        // A thread that still waited for the lock would have the file open too.
        let path = holder.path().canonicalize().unwrap();
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let open_files = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
        assert_eq!(open_files.filter(|file| *file == path).count(), 1);
    }
}
