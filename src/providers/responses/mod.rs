//! Speaks OpenAI's Responses API, without storage on the server.

mod request;
mod stream;

pub use request::encode;
pub use stream::Stream;
