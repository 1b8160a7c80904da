//! Wraps the HTTP client of a connection, so that it sends the token of the user's sign-in, and also understands servers
//! that answer a lost session with status 400.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use sse_stream::Sse;

use super::oauth::Authorization;
use crate::messages::text::one_line;

pub type Error = StreamableHttpError<reqwest::Error>;
pub type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, Error>;
pub type Events = BoxStream<'static, std::result::Result<Sse, SseError>>;

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub authorization: Option<Authorization>,
}

impl Client {
    /// Makes a request with the stored token. If the server refuses that, the request is made once more with a new one.
    pub async fn authorized<T, F>(&self, request: impl Fn(Option<String>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(authorization) = &self.authorization else { return request(None).await };
        let not_renewed = |problem: String| StreamableHttpError::UnexpectedServerResponse(problem.into());
        let token = authorization.token().await.map_err(not_renewed)?;
        let mut answer = request(token.clone()).await;
        if let Some(token) =
            token.filter(|_| answer.as_ref().is_err_and(|error| status_of(error) == Some(401)))
            && let Some(renewed) = authorization.renew(&token).await.map_err(not_renewed)?
        {
            answer = request(Some(renewed)).await;
        }
        match &answer {
            Err(StreamableHttpError::AuthRequired(refusal)) => {
                authorization.note_challenge(&refusal.www_authenticate_header)
            }
            Err(StreamableHttpError::InsufficientScope(refusal)) => {
                authorization.note_challenge(&refusal.www_authenticate_header)
            }
            _ => {}
        }
        answer
    }
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let post = |token| {
            self.http.post_message(uri.clone(), message.clone(), session.clone(), token, headers.clone())
        };
        check_response(self.authorized(post).await?, session.is_some())
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse> {
        let post = |token| {
            self.http.post_message_with_response_limits(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        };
        check_response(self.authorized(post).await?, session.is_some())
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.authorized(|token| {
            self.http.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events> {
        self.authorized(|token| {
            self.http.get_stream(uri.clone(), session.clone(), last_event.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Result<Events> {
        let get = |token| {
            self.http.get_stream_with_max_sse_event_size(
                uri.clone(),
                session.clone(),
                last_event.clone(),
                token,
                headers.clone(),
                limit,
            )
        };
        self.authorized(get).await
    }
}

/// Returns the HTTP status of the server's answer, if there was one.
pub fn status_of(error: &Error) -> Option<u16> {
    match error {
        StreamableHttpError::HttpStatus(answer) => Some(answer.status),
        StreamableHttpError::UnexpectedServerResponse(text) => {
            text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
        }
        StreamableHttpError::Client(error) => error.status().map(|status| status.as_u16()),
        StreamableHttpError::AuthRequired(_) => Some(401),
        StreamableHttpError::InsufficientScope(_) => Some(403),
        _ => None,
    }
}

/// Turns certain JSON-RPC errors into transport errors.
///
/// An expired session makes the request be sent again, so only an error from before the tool ran may count as
/// one. An error with no id matches no request, so the request would otherwise wait until its time-out.
fn check_response(
    response: StreamableHttpPostResponse,
    has_session: bool,
) -> Result<StreamableHttpPostResponse> {
    let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), _) = &response else {
        return Ok(response);
    };
    let message_text = refusal.error.message.to_lowercase();
    let is_early = refusal.id.is_none() || message_text.starts_with("bad request");
    if has_session
        && is_early
        && (message_text.contains("session") || message_text.contains("not initialized"))
    {
        Err(StreamableHttpError::SessionExpired)
    } else if has_session && refusal.id.is_none() {
        Err(StreamableHttpError::UnexpectedServerResponse(one_line(&refusal.error.message, 200).into()))
    } else {
        Ok(response)
    }
}
