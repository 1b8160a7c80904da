//! Decides which paths the agent may touch, and starts and confines every process that it runs.
//!
//! # Paths
//!
//! A [`PathPolicy`] holds a session's *roots*, the folders that are open for reading or writing. The file
//! tools run inside hakase and ask it about each path. A [`Permit`] adds what the user has granted for one
//! call. Everything that is not listed as open is closed.
//!
//! # Commands
//!
//! A [`Sandbox`] turns a [`ProcessSpec`] into a confined one. The [`SandboxBackend`] says how: with our own
//! mounts, Landlock and seccomp (`linux`), with `bwrap`, with Seatbelt on macOS, or only with a check of the command
//! line (`audit`). The [`KeeperPool`] then hands the spec to a *keeper*, a helper process that starts the program and
//! later ends everything that the program has started. See [`keeper`].
//!
//! # What a command sees
//!
//! A command gets a [`PrivateHome`] instead of the user's home folder. With mounts it also sees a *stand-in*
//! for each secret file, which is a copy with placeholders instead of the secret values. After the command,
//! the [`GitGuard`] reverts the changes to git's hooks and settings that would run code outside the sandbox.

mod atomic;
mod audit;
mod backend;
mod background;
mod bubblewrap;
mod confine;
pub mod daemon;
mod descendants;
mod exchange_file;
mod fleet_program;
mod git_command;
mod git_guard;
mod git_settings;
mod grants;
mod inherited;
mod job_activity;
mod job_log;
pub mod keeper;
mod keeper_pool;
mod known_paths;
mod lease;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod locks;
#[cfg(target_os = "macos")]
mod macos;
mod no_prompts;
mod notes;
mod operands;
mod own_copy;
mod own_programs;
mod paths;
mod pausing;
mod policy;
mod private_home;
mod process;
mod process_tree;
mod refusal;
mod restrictions;
mod roots;
mod seatbelt;
pub mod secret_files;
mod shared_repository;
pub mod shell;
mod stand_ins;
mod surroundings;
mod terminal;
mod unconfined;
mod view;

pub use atomic::{discard_draft, place_link, place_new, write_atomically, write_privately};
pub use backend::{NamespaceProbe, SandboxBackend, is_probe, probe};
pub use background::{BackgroundSpec, EndCause, JobEnd, JobFolder};
pub use confine::Network;
pub use exchange_file::ExchangeFile;
pub use fleet_program::FleetProgram;
pub use git_guard::GitGuard;
pub use grants::{Grants, StoredGrant};
pub use inherited::{
    CLAIM_MEMORY_ON_USE, is_hang_up_ignored, limit_own_memory, limit_own_processor_time,
    raise_open_file_limit, survive_file_size_limit, suspend_process_group,
};
pub use job_activity::JobActivity;
pub use keeper::{Exit, Handover, ProcessSpec};
pub use keeper_pool::{KeeperPool, own_executable};
pub use lease::Lease;
pub use locks::{await_unlock, is_locked, until_unlocked};
pub use no_prompts::TERMINAL_VARIABLES;
pub use own_copy::run_own_copy;
pub use paths::PathPolicy;
pub use policy::{GitWatch, Permit, Sandbox};
pub use private_home::{PrivateHome, remove_tree};
pub use process::{Captured, Output, Process, Stream};
pub use refusal::{Access, PathDenied};
pub use secret_files::{is_link_to_secret, redact_file, redact_linked, redact_settings};
pub use stand_ins::Author;
pub use system::processes::is_run_by_agent;
pub use terminal::TerminalOwner;

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(target_os = "macos")]
use self::macos as system;
