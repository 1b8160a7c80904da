//! The Chat Completions wire, as OpenAI-compatible servers speak it.

mod request;
mod stream;

pub use request::{encode, has_reasoning};
pub use stream::Stream;
