//! Speaks the Chat Completions API, as OpenAI-compatible servers implement it.

mod request;
mod stream;

pub use request::{Tool, encode, has_reasoning, tools};
pub use stream::Stream;
