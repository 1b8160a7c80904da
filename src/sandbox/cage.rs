//! What the keeper has the kernel enforce on a program and on all that it starts.

use std::io;
use std::path::PathBuf;
use std::process::Child;

use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
use super::linux::enter;
#[cfg(target_os = "linux")]
pub(super) use super::linux::{Prepared, hide_own_memory, landlock_abi, withhold_inherited_files};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cage {
    pub(super) fence: Option<Fence>,
    pub(super) closes_network: bool,
}

/// The rules for Landlock. Everything that is not hidden can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fence {
    pub abi: u8,
    pub write: Vec<PathBuf>,
    /// Readable even inside a hidden folder.
    pub read: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

impl Cage {
    /// Restrictions bind a thread and its children. The keeper's main thread stays free, and out of their reach.
    pub(super) fn spawn(
        &self,
        prepared: &mut Prepared,
        start: impl FnOnce() -> io::Result<Child> + Send,
    ) -> io::Result<Child> {
        if self.fence.is_none() && !self.closes_network {
            return start();
        }
        let caged = || {
            enter(self, prepared)
                .map_err(|error| io::Error::other(format!("the sandbox failed: {error}")))?;
            start()
        };
        std::thread::scope(|scope| scope.spawn(caged).join())
            .unwrap_or_else(|_| Err(io::Error::other("the sandbox failed")))
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub(super) struct Prepared;

#[cfg(not(target_os = "linux"))]
fn enter(_: &Cage, _: &mut Prepared) -> Result<(), &'static str> {
    Err("it needs Linux")
}

#[cfg(not(target_os = "linux"))]
pub(super) fn landlock_abi() -> u8 {
    0
}

#[cfg(not(target_os = "linux"))]
pub(super) fn hide_own_memory() {}

#[cfg(not(target_os = "linux"))]
pub(super) fn withhold_inherited_files() {}
