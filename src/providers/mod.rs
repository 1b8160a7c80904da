//! Calls models: writes the request in each provider's wire format, reads the stream, and recovers from
//! failures.
//!
//! A call passes through these layers, from the outside in:
//!
//! - `fallback` tries a role's models in order, and skips those that are down.
//! - `model` retries one model with back-off, waits for `rate_limit`, and adjusts a refused request by
//!   `quirks`.
//! - `wire` and `history` encode the conversation, through the `request` module of the format's folder.
//! - `exchange` sends the request. `sse` splits the response into events, and the format's `stream` module
//!   decodes them into a `reply_builder`.
//! - `classify` turns a server's error into a [`Failure`], by the phrases in `wordings`.

mod anthropic;
mod chat;
pub mod chatgpt;
mod classify;
mod embeddings;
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
pub mod repair;
mod reply_builder;
mod request_cache;
mod responses;
pub mod sse;
pub mod think;
mod trial;
mod wire;
mod wordings;

use std::time::Duration;

pub use embeddings::Embedder;
pub use failure::{Cause, Failure, FailureScope, Retryability};
pub use fallback::{FallbackChain, Models};
pub use history::{Conversation, ImageInput};
pub use listing::{ModelInfo, find_model, suggest_similar_names};
pub use local::{LocalQueue, LocalServer};
pub use model::Model;
pub use rate_limit::{cool_downs, share_limits};
pub use request_cache::RequestCache;
pub use trial::{TrialOutcome, TrialStep};

use crate::messages::{Timestamp, Usage};

/// The side that asks for a reply. It supplies the conversation and receives the progress.
pub trait Caller: Sync {
    /// Returns the conversation to send. This is called before each attempt, so that an attempt after a wait
    /// includes the messages that arrived meanwhile.
    fn conversation(&self, model: &Model) -> impl Future<Output = Result<Conversation, Failure>> + Send;

    fn observe(&self, progress: Progress);
}

/// An event that is reported while a call is under way.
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
    /// Some part of the reply has arrived, of whatever kind.
    ChunkReceived,
    Text(&'a str),
    Thinking(&'a str),
    /// Attempt number `attempt` follows after `delay`.
    Retrying {
        attempt: u32,
        max_attempts: u32,
        delay: Duration,
        cause: &'a Failure,
    },
    /// The call has moved on to a fallback model.
    FellBack {
        from: &'a str,
        to: &'a str,
        cause: &'a Failure,
    },
    /// Tokens were paid for that belong to no reply, as when an attempt fails after the server has begun to
    /// answer.
    Wasted {
        model: &'a str,
        usage: Usage,
    },
    /// The model should be told this before the next attempt.
    Nudge(&'static str),
    Warning(String),
}

type Observer<'a> = &'a (dyn Fn(Progress) + Sync);
