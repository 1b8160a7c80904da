//! The edge between the agent and the machine: which paths it may touch, and the processes it starts.

mod atomic;
mod audit;
mod backend;
mod background;
mod bubblewrap;
mod confine;
pub mod daemon;
mod descendants;
mod exchange_file;
mod git_guard;
mod git_settings;
mod grants;
mod inherited;
mod job_activity;
pub mod keeper;
mod known_paths;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod locks;
mod notes;
mod operands;
mod paths;
mod policy;
mod private_home;
mod process;
mod process_tree;
mod refusal;
mod restrictions;
mod roots;
mod secret_files;
pub mod shell;
mod shortcut;
mod stand_ins;
mod surroundings;
mod unconfined;
mod view;

pub use atomic::{discard_draft, place_new, write_atomically, write_privately};
pub use backend::{SandboxBackend, is_probe, probe};
pub use background::{Background, Cause, Ending, JobFolder};
pub use confine::Network;
pub use descendants::is_run_by_agent;
pub use exchange_file::ExchangeFile;
pub use git_guard::GitGuard;
pub use grants::{Grants, StoredGrant};
pub use inherited::{
    is_hang_up_ignored, limit_own_memory, make_room_for_agents, survive_file_size_limit,
    suspend_process_group,
};
pub use job_activity::JobActivity;
pub use keeper::{Exit, ProcessSpec};
pub use locks::{await_unlock, is_locked, until_unlocked};
pub use paths::PathPolicy;
pub use policy::{GitWatch, Permit, Sandbox};
pub use private_home::PrivateHome;
pub use process::{KeeperPool, Output, Process, Stream, own_executable};
pub use refusal::{Access, PathDenied};
pub use stand_ins::Author;
