//! Classifies a server's error: finds the kind of failure, and any wait or context window that the error
//! names.

use std::time::Duration;

use serde_json::{Value, json};

use super::reply_builder::{items, text};
use super::wordings::{Meaning, number_after};
use super::{Cause, Failure, FailureScope, Retryability};
use crate::messages::text::{head, one_line};

/// What the response headers say about trying again.
#[derive(Clone, Copy, Default)]
pub(super) struct RetryHint {
    pub wait: Option<Duration>,
    pub should_retry: Option<bool>,
}

impl Failure {
    /// Classifies an error that arrived inside a stream whose HTTP status was a success.
    pub(super) fn in_stream(event: &Value) -> Self {
        Self::from_server(None, &event.to_string(), RetryHint::default())
    }

    /// Classifies the `error` field of a reply that ended as failed. The rest of the reply is the model's own
    /// text, so it must not be searched for clues.
    pub(super) fn within_reply(error: &Value) -> Self {
        if error.is_null() {
            Self::transient("the model server ended the reply with an error")
        } else {
            Self::in_stream(&json!({"error": error}))
        }
    }

    /// Classifies an error by its HTTP status, if it has one, its body and the retry headers.
    pub(super) fn from_server(status: Option<u16>, body: &str, hint: RetryHint) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").filter(|error| !error.is_null()).unwrap_or(json);
        let code = error["code"].as_u64().or_else(|| text(&error["code"]).parse().ok());
        let status = status.or(code.filter(|code| (400..600).contains(code)).map(|code| code as u16));
        let server_text =
            if json.is_null() { body.to_owned() } else { without_quoted_input(error.clone()).to_string() };
        let server_text = head(&server_text, 8000).to_lowercase();

        let cause = cause(status, &server_text);
        let is_transient = match cause {
            Cause::PlanLimit => true,
            Cause::RateLimit | Cause::Other => hint.should_retry != Some(false),
            Cause::Refusal => hint.should_retry == Some(true),
            _ => false,
        };
        let wait =
            hint.wait.or_else(|| requested_wait(error, &server_text).filter(|_| cause == Cause::RateLimit));
        let affects_provider = match cause {
            Cause::Key | Cause::Credit | Cause::NotFound | Cause::Redirect => true,
            Cause::RateLimit | Cause::PlanLimit => true,
            Cause::Other => matches!(status, Some(502..)) || server_text.contains("overloaded"),
            _ => false,
        };

        let source = status.map_or("reported an error".to_owned(), |status| format!("answered {status}"));
        let explanation =
            [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str).unwrap_or(body);
        // OpenRouter keeps the words of the provider behind it here.
        let explanation = one_line(&format!("{explanation} {}", text(&error["metadata"]["raw"])), 500);
        Self {
            message: match explanation.trim_end_matches('.') {
                "" => format!("the model server {source}"),
                explanation => format!("the model server {source}: {explanation}"),
            },
            cause,
            retryability: if is_transient {
                Retryability::Transient { wait }
            } else {
                Retryability::Permanent
            },
            scope: if affects_provider { FailureScope::Provider } else { FailureScope::Request },
            server_text,
            remedy_bytes: 0,
        }
    }

    /// Returns whether the server refused the request because it holds images.
    pub(super) fn is_about_images(&self, model: &str) -> bool {
        // Short names occur in any sentence, and say nothing about vision.
        let server_text = if model.len() < 5 {
            self.server_text.clone()
        } else {
            self.server_text.replace(&model.to_lowercase(), "")
        };
        match self.cause {
            Cause::Refusal => Meaning::AboutImages.is_in(&server_text),
            Cause::NotFound => server_text.contains("image input"),
            _ => false,
        }
    }
}

/// Removes the fields in which an error quotes the request or the reply, since those may contain any phrase.
fn without_quoted_input(mut error: Value) -> Value {
    match &mut error {
        Value::Object(fields) => {
            fields
                .retain(|name, _| !matches!(name.as_str(), "failed_generation" | "input" | "flagged_input"));
            for field in fields.values_mut() {
                *field = without_quoted_input(field.take());
            }
        }
        Value::Array(items) => {
            for item in items {
                *item = without_quoted_input(item.take());
            }
        }
        _ => {}
    }
    error
}

fn cause(status: Option<u16>, server_text: &str) -> Cause {
    let says = |meaning: Meaning| meaning.is_in(server_text);
    let overflow = || Cause::Overflow {
        window: Meaning::WindowIs.number_in(server_text).filter(|&window| window >= 256),
    };
    match status {
        Some(402) => Cause::Credit,
        _ if says(Meaning::PlanLimit) => Cause::PlanLimit,
        _ if says(Meaning::NoCredit) => Cause::Credit,
        // Gemini's quota for the day is spent, or there is none.
        Some(429) if server_text.contains("perday") || number_after(server_text, "limit:") == Some(0) => {
            Cause::Credit
        }
        _ if says(Meaning::RequestExceedsRate) => overflow(),
        Some(429) => Cause::RateLimit,
        None if says(Meaning::RateLimit) => Cause::RateLimit,
        Some(408 | 409) => Cause::Other,
        _ if says(Meaning::Overflow) => overflow(),
        Some(413) => Cause::Overflow { window: None },
        Some(403) if says(Meaning::Moderated) => Cause::Refusal,
        Some(403) if says(Meaning::NoSuchModel) => Cause::NotFound,
        Some(401 | 403) => Cause::Key,
        _ if says(Meaning::BadKey) => Cause::Key,
        Some(404 | 405) => Cause::NotFound,
        Some(400..500) | None if says(Meaning::NoSuchModel) => Cause::NotFound,
        Some(300..400) => Cause::Redirect,
        _ if says(Meaning::UnreadableCall) => Cause::Other,
        Some(400..500) => Cause::Refusal,
        None if says(Meaning::Refusal) => Cause::Refusal,
        _ if says(Meaning::PermanentError) => Cause::Refusal,
        _ => Cause::Other,
    }
}

/// Returns the wait that an error's body asks for. Gemini names it in a detail. Inside a stream, OpenAI names
/// it only in the message.
fn requested_wait(error: &Value, server_text: &str) -> Option<Duration> {
    let in_detail = items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
    let mut rest = in_detail.or_else(|| server_text.split_once("try again in ").map(|(_, rest)| rest))?;
    let mut seconds = None;
    while let Some(end) = rest.find(|c: char| !c.is_ascii_digit() && c != '.')
        && let (number, tail) = rest.split_at(end)
        && let Ok(number) = number.parse::<f64>()
        && let Some((unit, after)) = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
            .into_iter()
            .find_map(|(name, unit)| Some((unit, tail.strip_prefix(name)?)))
    {
        seconds = Some(seconds.unwrap_or(0.0) + number * unit);
        rest = after;
    }
    Duration::try_from_secs_f64(seconds?).ok()
}
