//! Restarts the actors that crash. ractor reports crashes but restarts nothing, so this module adds that.
//!
//! - `worker` has the trait that an actor implements, its address, and the tasks that end with it.
//! - `children` describes a supervisor's children as data.
//! - `supervisor` starts those children, and restarts each one that crashes.
//! - `restart_policy` decides how long a restart waits, and when to give up.
//!
//! An *instance* of an actor lasts from one start to the next crash or stop.

mod children;
mod restart_policy;
mod supervisor;
mod worker;

pub use children::{ChildSet, ChildSpec, CrashPolicy};
pub use worker::{Address, Tasks, Worker, off_thread, panic_message};
