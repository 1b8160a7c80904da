//! Reads a server's error: what kind of failure it is, and any wait or window that it names.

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
    /// From an error inside a stream that began well.
    pub(super) fn in_stream(event: &Value) -> Self {
        Self::from_server(None, &event.to_string(), RetryHint::default())
    }

    /// From the error of a reply that has ended as failed. The rest of the reply is the model's words, and no clue.
    pub(super) fn within_reply(error: &Value) -> Self {
        if error.is_null() {
            Self::transient("the model server ended the reply with an error")
        } else {
            Self::in_stream(&json!({"error": error}))
        }
    }

    pub(super) fn from_server(status: Option<u16>, body: &str, advice: RetryHint) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").filter(|error| !error.is_null()).unwrap_or(json);
        let code = error["code"].as_u64().or_else(|| text(&error["code"]).parse().ok());
        let status = status.or(code.filter(|code| (400..600).contains(code)).map(|code| code as u16));
        let said = if json.is_null() { body.to_owned() } else { without_echoes(error.clone()).to_string() };
        let said = head(&said, 8000).to_lowercase();

        let cause = cause(status, &said);
        let may_pass = match cause {
            Cause::PlanLimit => true,
            Cause::RateLimit | Cause::Other => advice.should_retry != Some(false),
            Cause::Refusal => advice.should_retry == Some(true),
            _ => false,
        };
        let wait = advice.wait.or_else(|| requested_wait(error, &said).filter(|_| cause == Cause::RateLimit));
        let is_general = match cause {
            Cause::Key | Cause::Credit | Cause::NotFound | Cause::Redirect => true,
            Cause::RateLimit | Cause::PlanLimit => true,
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
            retryability: if may_pass { Retryability::Transient { wait } } else { Retryability::Permanent },
            scope: if is_general { FailureScope::Provider } else { FailureScope::Request },
            said,
            remedy_bytes: 0,
        }
    }

    pub(super) fn is_about_images(&self, model: &str) -> bool {
        // Short names occur in any sentence, and say nothing about vision.
        let said =
            if model.len() < 5 { self.said.clone() } else { self.said.replace(&model.to_lowercase(), "") };
        match self.cause {
            Cause::Refusal => Meaning::AboutImages.is_in(&said),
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
    let says = |meaning: Meaning| meaning.is_in(said);
    let overflow =
        || Cause::Overflow { window: Meaning::WindowIs.number_in(said).filter(|&window| window >= 256) };
    match status {
        Some(402) => Cause::Credit,
        _ if says(Meaning::PlanLimit) => Cause::PlanLimit,
        _ if says(Meaning::NoCredit) => Cause::Credit,
        // Gemini's quota for the day is spent, or there is none.
        Some(429) if said.contains("perday") || number_after(said, "limit:") == Some(0) => Cause::Credit,
        _ if says(Meaning::OverRate) => overflow(),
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
        _ if says(Meaning::NeverPasses) => Cause::Refusal,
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
