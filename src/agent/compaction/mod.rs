//! Keeps a conversation inside its model's window.

mod context;
mod hand_off;
mod plan;
mod token_estimate;

pub(super) use context::ContextItems;
pub use hand_off::SummaryInput;
pub use plan::{CompactionDecision, Plan};
pub(super) use token_estimate::TokenEstimator;
pub use token_estimate::Window;
