//! The Chat Completions wire, as OpenAI-compatible servers speak it.

mod request;
mod stream;

pub use request::{Tool, encode, has_reasoning, tools};
pub use stream::Stream;
