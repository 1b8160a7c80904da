//! Records which files a turn changes, and reverts them.
//!
//! # Recording
//!
//! The *record* is the last seen version of every file in the workspace, kept in `journal::snapshots`. [`Tracker`]
//! brings it up to date before and after each tool call that can write. A *difference* between the record and the
//! disk is attributed to the calls that were running when it was made, and otherwise to the user. A file's *stamp*
//! sums up its size, times and inode, so a file with the same stamp need not be read again.
//!
//! A repository's own files are followed like any others, which is how a commit, a branch switch and a deleted
//! `.git` are undone.
//!
//! # Reverting
//!
//! [`Plan`] compares a turn's changes with what is on disk now, and decides on an [`Action`] for each. A file that
//! has changed again since is kept. So is a change that has a *doubt*, which is a reason to think that it may be
//! the user's work, unless the user asks for everything.

mod attribution;
mod budget;
mod capture;
mod diff;
mod difference;
mod disk;
mod history;
mod objects;
mod references;
mod repository;
mod revert;
mod rewind;
mod scan;
mod store;
mod tracker;
mod version;

pub use attribution::Scope;
pub use budget::Estimate;
pub use diff::{Differ, FileState, FileVersions};
pub use revert::{Action, Item, Plan};
pub use tracker::{CallChanges, Tracker, Watch};
