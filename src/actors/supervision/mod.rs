//! Supervision over ractor, which reports crashes and restarts nothing.

mod children;
mod restart_policy;
mod supervisor;
mod worker;

pub use children::{ChildSet, ChildSpec, CrashPolicy};
pub use worker::{Address, Tasks, Worker, panic_message};
