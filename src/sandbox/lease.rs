//! The time until which a worker of a fleet may run a session's commands.
//!
//! The worker moves the deadline on for as long as Temporal confirms that the session is its own. Each keeper reads the
//! deadline itself, so its command ends before another machine takes over even if the rest of hakase is frozen.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The file holds the deadline in milliseconds of [`CLOCK`], as eight bytes with the lowest first.
pub struct Lease(File);

/// This clock goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

impl Lease {
    /// The variable that names the file.
    pub const VARIABLE: &str = "HAKASE_LEASE";
    /// The worker can end a lease at any time, so it is read this often.
    pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

    /// Opens the lease of this process, if it works for a fleet.
    pub fn of_this_process() -> io::Result<Option<Self>> {
        std::env::var_os(Self::VARIABLE).map(|path| File::open(path).map(Self)).transpose()
    }

    pub fn has_ended(&self) -> bool {
        let mut deadline = [0; 8];
        let now = Duration::try_from(clock_gettime(CLOCK)).unwrap_or(Duration::MAX);
        self.0.read_exact_at(&mut deadline, 0).is_err()
            || now >= Duration::from_millis(u64::from_le_bytes(deadline))
    }
}
