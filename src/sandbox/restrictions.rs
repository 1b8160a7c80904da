//! Describes what the keeper has the kernel enforce on a program and on everything that it starts.

use std::io;
use std::path::PathBuf;
use std::process::Child;

use serde::{Deserialize, Serialize};

pub(super) use super::system::{
    Prepared, can_broker, hide_own_memory, landlock_abi, probe_namespaces, withhold_inherited_files,
};
use super::view::View;

/// The restrictions on one job. The default restricts nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KernelRestrictions {
    /// The mounts that the program sees, if it gets a mount namespace.
    pub(super) view: Option<View>,
    #[serde(rename = "fence")]
    pub(super) landlock_rules: Option<LandlockRules>,
    pub(super) brokered: Option<Brokered>,
    pub(super) closes_network: bool,
    /// Whether the program must be unable to continue by itself once it is stopped. This binds only a program that is
    /// restricted in some other way too.
    pub(super) forbids_self_waking: bool,
}

/// The rules for Landlock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LandlockRules {
    pub abi: u8,
    pub write: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    /// The paths that are closed inside `read`. Landlock cannot close anything inside `write`.
    pub hidden: Vec<PathBuf>,
    /// The Unix sockets in these places can be reached.
    pub sockets: Vec<PathBuf>,
}

/// The rules for the system calls that the keeper makes on a command's behalf.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Brokered {
    /// The Unix sockets in these folders can be reached, unless they lie in a read-only mount inside one.
    pub own_sockets: Vec<PathBuf>,
    /// The Unix sockets in these places can always be reached.
    pub opened_sockets: Vec<PathBuf>,
    /// Whether the keeper checks that a signal goes to one of the job's own processes.
    pub checks_signals: bool,
    /// Whether the broker makes up for missing mounts. It then also opens pseudo-terminals, and changes the
    /// modes and times of files in `writable`.
    pub replaces_mounts: bool,
    pub writable: Vec<PathBuf>,
}

impl Brokered {
    pub fn of_sockets(own_sockets: Vec<PathBuf>, opened_sockets: Vec<PathBuf>) -> Self {
        Self {
            own_sockets,
            opened_sockets,
            checks_signals: false,
            replaces_mounts: false,
            writable: Vec::new(),
        }
    }

    pub fn all_sockets(&self) -> Vec<PathBuf> {
        [self.own_sockets.as_slice(), &self.opened_sockets].concat()
    }
}

impl KernelRestrictions {
    /// Returns whether the program's access to files is restricted, which also keeps it from reading the
    /// keeper's memory.
    pub(super) fn confines_files(&self) -> bool {
        self.view.is_some() || self.landlock_rules.is_some()
    }

    /// Calls `start` on a new thread that has these restrictions. They bind only that thread and its
    /// children, so the keeper's main thread stays unconfined and out of their reach.
    pub(super) fn spawn(
        &self,
        prepared: &mut Prepared,
        start: impl FnOnce() -> io::Result<Child> + Send,
    ) -> io::Result<Child> {
        if !self.confines_files() && self.brokered.is_none() && !self.closes_network {
            return start();
        }
        let start_confined = || {
            prepared.enter(self).map_err(failure)?;
            start()
        };
        std::thread::scope(|scope| scope.spawn(start_confined).join())
            .unwrap_or_else(|_| Err(failure("it crashed")))
    }
}

pub(super) fn failure(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the sandbox failed: {cause}"))
}
