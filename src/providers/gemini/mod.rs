//! Speaks Gemini's `streamGenerateContent` API.

mod request;
mod stream;

pub use request::encode;
pub use stream::Stream;

/// The value that Gemini accepts in place of a signature, for a call that it did not make itself.
pub const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
