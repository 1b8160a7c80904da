//! Wraps the HTTP client of a connection, so that it also understands servers that answer a lost session with
//! status 400.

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

use crate::messages::text::one_line;

type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, StreamableHttpError<reqwest::Error>>;
type Events = BoxStream<'static, std::result::Result<Sse, SseError>>;

#[derive(Clone)]
pub struct Client(pub reqwest::Client);

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let has_session = session.is_some();
        check_response(self.0.post_message(uri, message, session, auth, headers).await?, has_session)
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse> {
        let has_session = session.is_some();
        check_response(
            self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits).await?,
            has_session,
        )
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<Events> {
        self.0.get_stream(uri, session, last_event, auth, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Result<Events> {
        self.0.get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, limit).await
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
