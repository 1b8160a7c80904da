//! The file from which an owner and its keepers read until when they may act.
//!
//! It holds a deadline in milliseconds of [`CLOCK`], as eight bytes with the lowest first. Once that has passed, it is
//! never moved again, since the keepers have by then ended their commands.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tempfile::NamedTempFile;

/// This clock goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// The lease ends when this is dropped.
pub struct Lease {
    file: NamedTempFile<File>,
    deadline_ms: AtomicU64,
}

impl Lease {
    pub const VARIABLE: &str = "HAKASE_LEASE";

    pub fn new(folder: &Path, deadline: Duration) -> io::Result<Self> {
        let lease = Self { file: NamedTempFile::new_in(folder)?, deadline_ms: AtomicU64::new(0) };
        lease.set(deadline)?;
        Ok(lease)
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Returns the time that is left, which is zero once the lease has ended.
    pub fn remaining(&self) -> Duration {
        Duration::from_millis(self.deadline_ms.load(Ordering::SeqCst)).saturating_sub(now())
    }

    /// Moves the deadline, unless it has passed.
    pub fn extend(&self, deadline: Duration) -> io::Result<()> {
        if self.remaining().is_zero() { Ok(()) } else { self.set(deadline) }
    }

    fn set(&self, deadline: Duration) -> io::Result<()> {
        let milliseconds = deadline.as_millis() as u64;
        self.deadline_ms.store(milliseconds, Ordering::SeqCst);
        self.file.as_file().write_all_at(&milliseconds.to_le_bytes(), 0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.set(Duration::ZERO);
    }
}

pub fn now() -> Duration {
    Duration::try_from(clock_gettime(CLOCK)).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_has_ended_stays_so() {
        let folder = tempfile::tempdir().unwrap();
        let later = now() + Duration::from_secs(600);
        let ended = Lease::new(folder.path(), now()).unwrap();
        ended.extend(later).unwrap();
        assert!(ended.remaining().is_zero());

        let lease = Lease::new(folder.path(), later).unwrap();
        let as_a_keeper_has_it = File::open(lease.path()).unwrap();
        let read = || {
            let mut bytes = [0; 8];
            as_a_keeper_has_it.read_exact_at(&mut bytes, 0).unwrap();
            u64::from_le_bytes(bytes)
        };
        assert_eq!(u128::from(read()), later.as_millis());
        drop(lease);
        assert_eq!(read(), 0);
    }
}
