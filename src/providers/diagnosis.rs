//! Reads a server's error: what kind of failure it is, and any wait or window that it names.

use std::time::Duration;

use serde_json::{Value, json};

use super::assembly::{items, text};
use super::{Cause, Failure, Fault, Prospect};
use crate::messages::text::{head, one_line};

/// What the response headers say about trying again.
#[derive(Clone, Copy, Default)]
pub(super) struct Advice {
    pub wait: Option<Duration>,
    pub should_retry: Option<bool>,
}

const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "credit balance is too low",
    "specified api usage limits",
    "insufficient balance",
    "insufficient credits",
];
const BAD_KEY: &[&str] = &[
    "api_key_invalid",
    "api key not valid",
    "api key expired",
    "invalid_api_key",
    "invalid api key",
    "incorrect api key",
    "authentication_error",
];
const NO_SUCH_MODEL: &[&str] = &[
    "model_not_found",
    "model_decommissioned",
    "not a valid model",
    "invalid model",
    "model not exist",
    "model not found",
    "not_found_error",
    "unexpected endpoint",
    "no models loaded",
];
const OVERFLOW: &[&str] = &[
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "context limit",
    "exceed the configured limit",
    "prompt is too long",
    "maximum number of tokens allowed",
    "reduce the length of the messages",
    "too large for model with",
    "trying to keep the first",
    "request_too_large",
];
/// The size of the window follows these words.
const WINDOWS: &[&str] = &[
    "\"n_ctx\":",
    "available context size",
    "maximum context length is",
    "configured limit of",
    "maximum number of tokens allowed",
    "too large for model with",
    "context length of only",
    "context length of",
    ">",
];
/// For an error inside a stream, which has no status.
const REFUSALS: &[&str] = &[
    "invalid_request_error",
    "invalid_prompt",
    "invalid_encrypted_content",
    "_policy",
    "_image",
    "image_",
    "data_residency",
];
/// Some servers answer 500 to a request that they can never take.
const NEVER_PASSES: &[&str] = &["must alternate", "image input", "--jinja", "does not support"];

impl Failure {
    /// From an error inside a stream that began well.
    pub(super) fn in_stream(event: &Value) -> Self {
        Self::from_server(None, &event.to_string(), Advice::default())
    }

    /// From the error of a reply that has ended as failed. The rest of the reply is the model's words, and no clue.
    pub(super) fn within_reply(error: &Value) -> Self {
        if error.is_null() {
            Self::passing("the model server ended the reply with an error")
        } else {
            Self::in_stream(&json!({"error": error}))
        }
    }

    pub(super) fn from_server(status: Option<u16>, body: &str, advice: Advice) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").filter(|error| !error.is_null()).unwrap_or(json);
        let code = error["code"].as_u64().or_else(|| text(&error["code"]).parse().ok());
        let status = status.or(code.filter(|code| (400..600).contains(code)).map(|code| code as u16));
        let said = if json.is_null() { body.to_owned() } else { without_echoes(error.clone()).to_string() };
        let said = head(&said, 8000).to_lowercase();

        let cause = cause(status, &said);
        let may_pass = match cause {
            Cause::RateLimit | Cause::Other => advice.should_retry != Some(false),
            Cause::Refusal => advice.should_retry == Some(true),
            _ => false,
        };
        let wait = advice.wait.or_else(|| requested_wait(error, &said).filter(|_| cause == Cause::RateLimit));
        let is_general = match cause {
            Cause::Key | Cause::Credit | Cause::NotFound | Cause::Redirect | Cause::RateLimit => true,
            Cause::Other => matches!(status, Some(502..)) || said.contains("overloaded"),
            _ => false,
        };

        let source = status.map_or("reported an error".to_owned(), |status| format!("answered {status}"));
        let words =
            [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str).unwrap_or(body);
        // OpenRouter keeps the words of the provider behind it here.
        let words = one_line(&format!("{words} {}", text(&error["metadata"]["raw"])), 500);
        Self {
            message: match words.trim_end_matches('.') {
                "" => format!("the model server {source}"),
                words => format!("the model server {source}: {words}"),
            },
            cause,
            prospect: if may_pass { Prospect::Passing { wait } } else { Prospect::Lasting },
            fault: if is_general { Fault::Provider } else { Fault::Request },
            said,
            remedy_bytes: 0,
        }
    }

    pub(super) fn is_about_images(&self, model: &str) -> bool {
        // Short names occur in any sentence, and say nothing about vision.
        let said =
            if model.len() < 5 { self.said.clone() } else { self.said.replace(&model.to_lowercase(), "") };
        let words = ["image", "vision", "multimodal", "multi-modal", "content must be a string"];
        match self.cause {
            Cause::Refusal => words.iter().any(|word| said.contains(word)),
            Cause::NotFound => said.contains("image input"),
            _ => false,
        }
    }
}

/// Some errors quote the request or the reply, in which anything may be said.
fn without_echoes(mut error: Value) -> Value {
    match &mut error {
        Value::Object(fields) => {
            fields
                .retain(|name, _| !matches!(name.as_str(), "failed_generation" | "input" | "flagged_input"));
            fields.values_mut().for_each(|field| *field = without_echoes(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_echoes(item.take())),
        _ => {}
    }
    error
}

fn cause(status: Option<u16>, said: &str) -> Cause {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    match status {
        Some(402) => Cause::Credit,
        _ if says(NO_CREDIT) => Cause::Credit,
        // Gemini's quota for the day is spent, or there is none.
        Some(429) if said.contains("perday") || number_after(said, &["limit:"]) == Some(0) => Cause::Credit,
        Some(429) => Cause::RateLimit,
        None if says(&["rate_limit", "slow_down"]) => Cause::RateLimit,
        Some(408 | 409) => Cause::Other,
        _ if says(OVERFLOW) => {
            Cause::Overflow { window: number_after(said, WINDOWS).filter(|&window| window >= 256) }
        }
        Some(413) => Cause::Overflow { window: None },
        Some(403) if says(&["moderation", "flagged"]) => Cause::Refusal,
        Some(401 | 403) => Cause::Key,
        _ if says(BAD_KEY) => Cause::Key,
        Some(404 | 405) => Cause::NotFound,
        Some(400..500) | None if says(NO_SUCH_MODEL) => Cause::NotFound,
        Some(300..400) => Cause::Redirect,
        // The model wrote a call that the server could not parse.
        _ if says(&["tool_use_failed"]) => Cause::Other,
        Some(400..500) => Cause::Refusal,
        None if says(REFUSALS) => Cause::Refusal,
        _ if says(NEVER_PASSES) => Cause::Refusal,
        _ => Cause::Other,
    }
}

/// Gemini names the wait in a detail, and OpenAI, inside a stream, only in its sentence.
fn requested_wait(error: &Value, said: &str) -> Option<Duration> {
    let in_detail = items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
    let mut rest = in_detail.or_else(|| said.split_once("try again in ").map(|(_, rest)| rest))?;
    let mut seconds = None;
    while let Some(end) = rest.find(|c: char| !c.is_ascii_digit() && c != '.')
        && let (number, tail) = rest.split_at(end)
        && let Ok(number) = number.parse::<f64>()
        && let Some((unit, after)) = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
            .into_iter()
            .find_map(|(name, unit)| Some((unit, tail.strip_prefix(name)?)))
    {
        (seconds, rest) = (Some(seconds.unwrap_or(0.0) + number * unit), after);
    }
    Duration::try_from_secs_f64(seconds?).ok()
}

/// The number that directly follows the first of `markers` to have one.
pub(super) fn number_after(text: &str, markers: &[&str]) -> Option<u64> {
    markers.iter().flat_map(|marker| text.split(marker).skip(1)).find_map(|rest| {
        let digits = rest
            .trim_start_matches([' ', '(', '`'])
            .split(|c: char| !c.is_ascii_digit() && c != ',')
            .next()?;
        digits.replace(',', "").parse().ok()
    })
}
