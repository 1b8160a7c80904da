//! Speaks Anthropic's Messages API.

mod request;
mod stream;

pub use request::{beta, encode};
pub use stream::Stream;
