//! The oldest transport over HTTP. One stream of events carries all that the server sends, and its first event names
//! the address to which the client posts.

use std::sync::Arc;

use futures_util::StreamExt;
use reqwest::Url;
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpError};

use super::http::{Client, Error, Events, Headers};

const MAX_EVENT_BYTES: usize = 64 << 20;

pub struct LegacySse {
    client: Client,
    headers: Headers,
    endpoint: Url,
    events: Events,
}

impl LegacySse {
    pub async fn connect(client: Client, url: &Url, headers: Headers) -> Result<Self, Error> {
        let address: Arc<str> = url.as_str().into();
        let mut events = client
            .get_stream_with_max_sse_event_size(address, None, None, None, headers.clone(), MAX_EVENT_BYTES)
            .await?;
        let first = events
            .next()
            .await
            .and_then(Result::ok)
            .filter(|event| event.event.as_deref() == Some("endpoint"));
        // The headers hold the user's credentials, so they go to no other server.
        let endpoint = first
            .and_then(|event| url.join(event.data?.trim()).ok())
            .filter(|to| to.origin() == url.origin());
        let endpoint = endpoint
            .ok_or(StreamableHttpError::UnexpectedServerResponse("it named no address to post to".into()))?;
        Ok(Self { client, headers, endpoint, events })
    }
}

impl Transport<RoleClient> for LegacySse {
    type Error = Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let client = self.client.clone();
        let request = client
            .http
            .post(self.endpoint.clone())
            .headers(self.headers.clone().into_iter().collect())
            .json(&message);
        async move {
            let post = |token: Option<String>| {
                let request = request.try_clone().map(|request| {
                    token.into_iter().fold(request, |request, token| request.bearer_auth(token))
                });
                async move {
                    let sent = request.ok_or(StreamableHttpError::TransportChannelClosed)?.send().await;
                    sent.and_then(reqwest::Response::error_for_status)
                        .map(drop)
                        .map_err(StreamableHttpError::Client)
                }
            };
            client.authorized(post).await
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            let event = self.events.next().await?.ok()?;
            if let Some(message) = event.data.and_then(|data| serde_json::from_str(&data).ok()) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.events = futures_util::stream::empty().boxed();
        Ok(())
    }
}
