//! Describes why a model call failed, and whether trying again can help.

use std::time::Duration;

use crate::config::Secrets;

/// A failed model call, with a message for the user and what the retry and fallback logic need to know.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    pub cause: Cause,
    pub retryability: Retryability,
    pub scope: FailureScope,
    /// The server's whole error in lower case, which is searched for known phrases.
    pub(super) server_text: String,
    /// The length of the advice at the end of `message`.
    pub(super) remedy_bytes: usize,
}

/// The kind of a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The key or the sign-in is missing or was refused.
    Key,
    /// The account's balance or quota is used up.
    Credit,
    /// The model, or the address, does not exist.
    NotFound,
    Redirect,
    Unreachable,
    RateLimit,
    /// A subscription has reached its usage limit, which lifts after some hours.
    PlanLimit,
    /// The request does not fit the model's window, which the server may have named.
    Overflow {
        window: Option<u64>,
    },
    /// The server will not take the request as it is.
    Refusal,
    /// The server sent no reply at all.
    Empty,
    /// The model ended its turn with no text and no call.
    EmptyTurn,
    /// The model wrote a call that the server could not read, perhaps because it was too long.
    MalformedCall,
    /// The reply reached the output limit with nothing but thinking.
    OutputLimit,
    /// The loop guard stopped the reply.
    Degenerate,
    /// The caller could not put the conversation together.
    Caller,
    Other,
}

/// What a failure says about other requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureScope {
    /// The provider is down or the account is closed, so every request would fail.
    Provider,
    /// Something in this conversation may be the cause.
    Request,
    /// The server said nothing at all.
    Silence,
}

/// Whether the same request may succeed later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retryability {
    /// There is an outage or a rate limit. `wait` is the delay that the server asked for.
    Transient { wait: Option<Duration> },
    /// The same request would fail again.
    Permanent,
}

impl Failure {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self { retryability: Retryability::Transient { wait: None }, ..Self::permanent(message) }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            cause: Cause::Other,
            retryability: Retryability::Permanent,
            scope: FailureScope::Request,
            server_text: String::new(),
            remedy_bytes: 0,
        }
    }

    pub(super) fn with_scope(self, scope: FailureScope) -> Self {
        Self { scope, ..self }
    }

    pub(super) fn caused_by(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Ends the message with what the user can do.
    pub(super) fn with_remedy(self, remedy: &str) -> Self {
        Self {
            message: format!("{}. {remedy}", self.message_without_remedy()),
            remedy_bytes: remedy.len(),
            ..self
        }
    }

    /// Starts the message with what the call was for.
    pub fn with_context(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Returns the message without its remedy.
    pub fn message_without_remedy(&self) -> &str {
        self.message.split_at(self.message.len() - self.remedy_bytes).0.trim_end_matches(". ")
    }

    /// Returns the advice at the end of the message, if there is any.
    pub fn remedy(&self) -> Option<&str> {
        (self.remedy_bytes > 0).then(|| self.message.split_at(self.message.len() - self.remedy_bytes).1)
    }

    /// Hides secrets in the message, since servers often quote the key that they refuse.
    pub(super) fn redacted(self, secrets: &Secrets) -> Self {
        let remedy = self.remedy().unwrap_or_default();
        let symptom = self.message.strip_suffix(remedy).unwrap_or_default();
        Self { message: [secrets.hide_clipped(symptom).as_str(), remedy].concat(), ..self }
    }
}
