//! Reads what is on disk in a workspace: its files, kept current as they change, and its git repositories.
//!
//! The sandbox reads the [`Listing`] to find secret files and repositories, and undo reads it to find
//! changes.

pub mod git;
mod ignored;
mod listing;
mod notifier;
mod overview;
mod status;
mod walk;

pub use ignored::{blocks_walk, read_text, walk_of_project, walk_of_sources};
pub use listing::{Listing, MAX_ENTRIES, Reader, Update};
pub use overview::Overview;
pub use status::{Status, kind_of, open_no_follow, open_without_links, read_no_follow};
pub use walk::{Entry, is_cache, is_named_like_build_output};
