//! Keeps a conversation inside its model's window.

mod dialogue;
mod gauge;
mod hand_off;
mod plan;

pub(super) use dialogue::Dialogue;
pub(super) use gauge::Gauge;
pub use gauge::Window;
pub use hand_off::Material;
pub use plan::{Plan, Room};
