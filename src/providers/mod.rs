//! Calls models: writes the request for each wire, reads the stream, and copes with a provider's bad day.

mod anthropic;
mod assembly;
mod catalog;
mod chat;
pub mod chatgpt;
mod degeneration;
mod diagnosis;
mod exchange;
mod failure;
mod gemini;
mod history;
mod http;
mod lineup;
mod local;
mod model;
mod ollama;
mod pace;
mod quirks;
mod repair;
mod responses;
mod sse;
mod survey;
mod think;
mod trial;
mod wire;
mod wordings;
mod written;

use std::time::Duration;

pub use catalog::{Offer, close_names, find_offer};
pub use failure::{Cause, Failure, Fault, Prospect};
pub use history::{Conversation, Sight};
pub use lineup::Models;
pub use local::{LocalLine, LocalServer};
pub use model::Model;
pub use trial::{TrialOutcome, TrialStep};
pub use written::Written;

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
