//! OpenAI's Responses wire, used without storage on the server.

mod request;
mod stream;

pub use request::encode;
pub use stream::Stream;
