//! Makes the HTTP requests of a channel, and says what their failures mean.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use super::{ChatError, Result};
use crate::config::{ChannelConfig, Network};
use crate::messages::text::{one_line, size};
use crate::web::{Clients, read_body, root_cause};

/// This is the most that Telegram hands to a bot.
pub const MAX_FILE_BYTES: usize = 20 << 20;
/// How long a service may hold a request for news open.
pub const LONG_POLL: Duration = Duration::from_secs(50);
const TIMEOUT: Duration = Duration::from_secs(90);
const USUAL_PAUSE: Duration = Duration::from_secs(5);

pub struct Api {
    clients: Clients,
    base: Url,
}

impl Api {
    pub fn new(config: &ChannelConfig, network: &Network) -> Self {
        Self { clients: Clients::for_service(network), base: config.api_url.clone() }
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// Starts a request to the path of these segments, below the API's address.
    pub fn request(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        self.request_to(method, url)
    }

    pub fn request_to(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        Ok(self.clients.for_url(&url).map_err(ChatError::Temporary)?.request(method, url).timeout(TIMEOUT))
    }
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json; charset=utf-8").body(body.to_string())
}

pub async fn json(request: RequestBuilder) -> Result<Value> {
    serde_json::from_slice(&bytes(request).await?)
        .map_err(|_| ChatError::Temporary("its answer is not JSON; check \"api_url\"".to_owned()))
}

/// Sends a request, and returns the body of an answer that is a success.
pub async fn bytes(request: RequestBuilder) -> Result<Vec<u8>> {
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let asked_pause =
        response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let body = read_body(response, MAX_FILE_BYTES).await.map_err(unreachable)?;
    if body.len() > MAX_FILE_BYTES {
        return Err(ChatError::Refused(format!("it is larger than {}", size(MAX_FILE_BYTES as u64))));
    }
    if status.is_success() {
        return Ok(body);
    }
    Err(failure(status, &serde_json::from_slice(&body).unwrap_or_default(), asked_pause))
}

/// Returns the meaning of a status, and of the body in which Telegram or Matrix explains it.
pub fn failure(status: StatusCode, body: &Value, asked_seconds: Option<u64>) -> ChatError {
    let cause =
        one_line(body["description"].as_str().or(body["error"].as_str()).unwrap_or(status.as_str()), 200);
    match status {
        StatusCode::UNAUTHORIZED => ChatError::Unauthorized(cause),
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds =
                body["parameters"]["retry_after"].as_u64().or(asked_seconds).map(Duration::from_secs);
            ChatError::RateLimited(
                body["retry_after_ms"].as_u64().map(Duration::from_millis).or(seconds).unwrap_or(USUAL_PAUSE),
            )
        }
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT => ChatError::Temporary(cause),
        _ if status.is_client_error() => ChatError::Refused(cause),
        _ => ChatError::Temporary(format!("it answered with status {}", status.as_u16())),
    }
}

/// The outer errors name the address, which for Telegram holds the token.
pub fn unreachable(error: reqwest::Error) -> ChatError {
    ChatError::Temporary(format!("it cannot be reached: {}", root_cause(&error.without_url())))
}

/// Returns a string or a number as text.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn list_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
