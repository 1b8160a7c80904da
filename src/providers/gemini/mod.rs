//! Gemini's `streamGenerateContent` wire.

mod request;
mod stream;

pub use request::encode;
pub use stream::Stream;

/// What Gemini accepts in place of the signature of a call that it did not make.
pub const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
