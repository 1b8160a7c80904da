//! Anthropic's Messages wire.

mod request;
mod stream;

pub use request::{beta, encode};
pub use stream::Stream;
