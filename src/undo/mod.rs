//! Notes which files a turn changes, and reverts them.
//!
//! The workspace is looked at before and after each call that can write. A difference belongs to the calls that
//! were at work when it was made, and otherwise to the user.

mod blame;
mod disk;
mod file;
mod revert;
mod scan;
mod tracker;

pub use blame::Scope;
pub use file::MAX_FILE_BYTES;
pub use revert::{Action, Plan};
pub use scan::Scanner;
pub use tracker::{Tracker, Watch};
