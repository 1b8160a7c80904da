//! Notes which files a turn changes, and reverts them.
//!
//! The record of the workspace is brought up to date before and after each call that can write. A difference belongs
//! to the calls that were at work when it was made, and otherwise to the user. A repository's own files are followed
//! like any others, which is how a commit, a branch switch and a deleted `.git` are undone.

mod attribution;
mod budget;
mod capture;
mod difference;
mod disk;
mod objects;
mod references;
mod repository;
mod revert;
mod scan;
mod store;
mod tracker;
mod version;

pub use attribution::Scope;
pub use budget::Estimate;
pub use revert::{Action, Item, Plan};
pub use tracker::{Tracker, Watch};
