//! Calls models: writes the request for each wire, reads the stream, and copes with a provider's bad day.

mod anthropic;
mod chat;
pub mod chatgpt;
mod classify;
mod exchange;
mod failure;
mod fallback;
mod gemini;
mod history;
mod http;
mod listing;
mod local;
mod loop_guard;
mod model;
mod ollama;
mod probe;
mod quirks;
mod rate_limit;
mod repair;
mod reply_builder;
mod request_cache;
mod responses;
mod sse;
mod think;
mod trial;
mod wire;
mod wordings;

use std::time::Duration;

pub use failure::{Cause, Failure, FailureScope, Retryability};
pub use fallback::Models;
pub use history::{Conversation, ImageInput};
pub use listing::{ModelInfo, close_names, find_model};
pub use local::{LocalQueue, LocalServer};
pub use model::Model;
pub use request_cache::RequestCache;
pub use trial::{TrialOutcome, TrialStep};

use crate::messages::{Timestamp, Usage};

/// Whoever waits for a reply.
pub trait Caller: Sync {
    /// Asked before each attempt, so that one made after a wait holds what has been said meanwhile.
    fn conversation(&self, model: &Model) -> impl Future<Output = Result<Conversation, Failure>> + Send;

    fn observe(&self, progress: Progress);
}

/// What happens during a call, as it happens.
pub enum Progress<'a> {
    /// The call waits for its turn, or for the local server to load its model.
    Queued(&'static str),
    /// The call waits out a rate limit that another one ran into.
    RateLimited {
        until: Timestamp,
    },
    Sent,
    /// The server has accepted the request.
    Accepted,
    /// A piece of the reply has come, whatever it was.
    Heard,
    Text(&'a str),
    Thinking(&'a str),
    /// Attempt number `attempt` follows after `delay`.
    Retrying {
        attempt: u32,
        max_attempts: u32,
        delay: Duration,
        cause: &'a Failure,
    },
    FellBack {
        from: &'a str,
        to: &'a str,
        cause: &'a Failure,
    },
    /// Tokens that are paid for and belong to no reply, as when an attempt fails after the server has begun to answer.
    Wasted {
        model: &'a str,
        usage: Usage,
    },
    /// The model should be told this before the next attempt.
    Nudge(&'static str),
    Warning(String),
}

type Observer<'a> = &'a (dyn Fn(Progress) + Sync);
