//! The edge between the agent and the machine: which paths it may touch, and the processes it starts.

mod atomic;
mod audit;
mod background;
mod bubblewrap;
mod cage;
mod confine;
pub mod daemon;
mod descendants;
mod family;
mod git_guard;
mod git_settings;
mod grants;
mod hatch;
mod job_activity;
pub mod keeper;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod locks;
mod notes;
mod operands;
mod own_process;
mod paths;
mod places;
mod policy;
mod private_home;
mod process;
mod refusal;
mod roots;
mod secret_files;
pub mod shell;
mod shortcut;
mod stand_ins;
mod surroundings;
mod users_program;
mod view;
mod wall;

pub use atomic::{discard_draft, place_new, write_atomically, write_privately};
pub use background::{Background, Cause, Ending, JobFolder};
pub use confine::Network;
pub use descendants::is_run_by_agent;
pub use git_guard::GitGuard;
pub use grants::{Grants, StoredGrant};
pub use hatch::Hatch;
pub use job_activity::JobActivity;
pub use keeper::{Exit, Job};
pub use locks::{await_unlock, is_locked, until_unlocked};
pub use own_process::{
    is_hang_up_ignored, limit_own_memory, make_room_for_agents, survive_file_size_limit,
    suspend_process_group,
};
pub use paths::Confinement;
pub use policy::{GitWatch, Permit, Sandbox};
pub use private_home::PrivateHome;
pub use process::{Keepers, Output, Process, Stream, own_executable};
pub use refusal::{Access, Refusal};
pub use stand_ins::Author;
pub use wall::{Wall, is_probe, probe};
