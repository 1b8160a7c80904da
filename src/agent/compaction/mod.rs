//! Keeps a conversation inside its model's context window.
//!
//! There are three ways to make room, from the mildest to the harshest:
//!
//! - A *snip* shortens the long results of old steps.
//! - A *hand-off* replaces old steps with a summary that a model writes.
//! - A *cut* shortens the latest results, or a huge message that the model has not seen yet.
//!
//! `token_estimate` says when room is needed, `plan` chooses the way, and `hand_off` prepares the request for
//! a summary. The choice is stored as an entry, which `context` applies to the conversation. The journal
//! keeps every original text.

mod context;
mod hand_off;
mod plan;
mod token_estimate;

pub(super) use context::ContextItems;
pub use hand_off::SummaryInput;
pub use plan::{CompactionDecision, SummaryPlan};
pub use token_estimate::ContextWindow;
pub(super) use token_estimate::TokenEstimator;
