//! Anthropic's Messages wire.

mod request;
mod stream;

pub use request::encode;
pub use stream::Stream;
