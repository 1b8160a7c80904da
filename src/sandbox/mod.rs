//! The edge between the agent and the machine: which paths it may touch, and the processes it starts.

mod atomic;
mod descendants;
pub mod keeper;
mod own_process;
mod paths;
mod process;

pub use atomic::{discard_draft, write_atomically, write_privately};
pub use keeper::{Exit, Job};
pub use own_process::{is_hang_up_ignored, make_room_for_agents, survive_file_size_limit};
pub use paths::{Access, Confinement, Refusal};
pub use process::{Keepers, Output, Process, Stream, is_keeper_alive, wait_for_keeper};
