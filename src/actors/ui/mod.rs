//! The `ui` actor in its two forms: one feeds a TUI, and the other prints a run line by line.

mod headless;
mod lines;
mod output_thread;
mod tui;

pub use headless::{HeadlessUi, run_headless};
pub use tui::TuiActor;
