//! Sends requests to a model's server, with the key in the header that its API expects.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::classify::RetryHint;
use super::{Cause, Failure, FailureScope, wire};
use crate::config::{Network, Remote};
use crate::messages::Api;
use crate::web::{Clients, read_body, root_cause};

const ANTHROPIC_VERSION: &str = "2026-10-21";
const MAX_ERROR_BYTES: usize = 64 * 1024;
const MAX_LISTING_BYTES: usize = 32 << 20;
const LISTING_TIME_LIMIT: Duration = Duration::from_secs(15);

/// The HTTP clients that all models of a process share.
pub struct Http {
    clients: Clients,
    /// Whether the last request was answered, so that the next one may go over the same connection.
    may_reuse: AtomicBool,
}

/// A server, and the API that hakase speaks to it.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub http: &'a Http,
    pub remote: &'a Remote,
    pub api: Api,
}

impl Http {
    pub fn new(network: &Network) -> Self {
        Self { clients: Clients::new(network), may_reuse: AtomicBool::new(false) }
    }

    pub fn client_for(&self, url: &Url) -> Result<Client, Failure> {
        self.clients
            .for_url(url)
            .map_err(|cause| Failure::permanent(cause).with_scope(FailureScope::Provider))
    }

    /// Sends a request, and repeats it once at once if a reused connection fails. A server may close an idle
    /// connection just as it is used again, and that needs no back-off.
    async fn send(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let second_try = request.try_clone().filter(|_| self.may_reuse.load(Ordering::Relaxed));
        let response = match (request.send().await, second_try) {
            (Err(error), Some(second_try)) if !error.is_connect() && !error.is_timeout() => {
                second_try.send().await
            }
            (response, _) => response,
        };
        self.may_reuse.store(response.is_ok(), Ordering::Relaxed);
        response
    }
}

impl Endpoint<'_> {
    /// Returns the address to which model calls are posted.
    pub fn call_url(self, model: &str) -> Url {
        let mut url = self.url(&match self.api {
            Api::Chat => "/chat/completions".to_owned(),
            Api::Responses => "/responses".to_owned(),
            Api::Anthropic => "/messages".to_owned(),
            Api::Gemini => format!("/models/{}:streamGenerateContent", model.trim_start_matches("models/")),
        });
        if self.api == Api::Gemini {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    /// Posts a model call, and returns the response whose body is still to be read.
    pub async fn call(self, url: Url, body: Bytes) -> Result<Response, Failure> {
        let mut request = self.request(Method::POST, url)?.header(ACCEPT, "text/event-stream");
        if let Some(beta) = wire::beta(self.api, &body) {
            request = request.header("anthropic-beta", beta);
        }
        self.send(request.body(body)).await
    }

    /// Sends a GET, or a POST if there is a body, and returns the JSON answer.
    pub async fn request_json(self, url: Url, body: Option<Value>) -> Result<Value, Failure> {
        let request = match body {
            Some(body) => self.request(Method::POST, url)?.body(body.to_string()),
            None => self.request(Method::GET, url)?,
        };
        let response = self.send(request.timeout(LISTING_TIME_LIMIT)).await?;
        let body = read_body(response, MAX_LISTING_BYTES).await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|_| self.wrong_address())
    }

    /// Returns the address of a path below the API's version. `base_url` may end in that version, or in the
    /// path of a call.
    pub fn url(self, path: &str) -> Url {
        let mut url = self.remote.base_url.clone();
        let mut base = url.path().trim_end_matches('/');
        for ending in ["/chat/completions", "/responses", "/messages"] {
            base = base.strip_suffix(ending).unwrap_or(base);
        }
        let is_vertex = url.host_str().is_some_and(|host| host.ends_with("aiplatform.googleapis.com"));
        let is_azure = self.remote.service() == Some("azure");
        let version = match self.api {
            Api::Gemini if base.ends_with("/publishers/google") => "",
            Api::Gemini if is_vertex && base.is_empty() => "/v1/publishers/google",
            Api::Gemini if is_vertex => "/publishers/google",
            Api::Chat | Api::Responses if is_azure && base.is_empty() => "/openai/v1",
            _ if base.ends_with("/v1") => "",
            Api::Anthropic => "/v1",
            Api::Gemini if !base.ends_with("/v1beta") => "/v1beta",
            Api::Chat | Api::Responses | Api::Gemini => "",
        };
        url.set_path(&format!("{base}{version}{path}"));
        url
    }

    /// Returns the address of a path beside `/v1`, where local servers keep their own API.
    pub fn native_url(self, path: &str) -> Url {
        let mut url = self.url("");
        url.set_path(&format!("{}{path}", url.path().trim_end_matches("/v1").trim_end_matches('/')));
        url
    }

    /// Returns the failure for a server that answers with a web page.
    pub fn wrong_address(self) -> Failure {
        let server = self.remote.origin();
        Failure::permanent(format!("{server} answered with a web page, not as a model server"))
            .with_remedy("Check \"base_url\", which usually ends in /v1.")
            .with_scope(FailureScope::Provider)
    }

    fn request(self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let client = self.http.client_for(&url)?;
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if self.api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let (name, scheme) = match self.api {
            _ if self.remote.service() == Some("amazon-bedrock") => (AUTHORIZATION, "Bearer "),
            Api::Chat | Api::Responses => (AUTHORIZATION, "Bearer "),
            Api::Anthropic => (HeaderName::from_static("x-api-key"), ""),
            Api::Gemini => (HeaderName::from_static("x-goog-api-key"), ""),
        };
        let key = self.remote.key.as_ref().map(|key| [scheme, key.value.expose_secret()].concat());
        if let Some(Ok(mut value)) = key.map(HeaderValue::try_from) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(client.request(method, url).headers(headers).headers(self.remote.headers.clone()))
    }

    async fn send(self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = self.http.send(request).await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        let retry_hint = retry_hint(response.headers());
        if status.is_success() {
            return Ok(response);
        }
        let body = read_body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        Err(Failure::from_server(Some(status.as_u16()), &String::from_utf8_lossy(&body), retry_hint))
    }

    fn unreachable(self, error: &reqwest::Error) -> Failure {
        let server = self.remote.origin();
        let cause = root_cause(error);
        let message = format!("the model server at {server} cannot be reached: {cause}");
        let failure = if cause.contains("UnknownIssuer") {
            Failure::permanent(message)
                .with_remedy("If a private CA signed its certificate, name that in \"ca_file\".")
        } else {
            Failure::transient(message)
        };
        failure.caused_by(Cause::Unreachable).with_scope(FailureScope::Provider)
    }
}

fn retry_hint(headers: &HeaderMap) -> RetryHint {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name: &str| header(name)?.parse::<f64>().ok();
    let until_date = || {
        let date = chrono::DateTime::parse_from_rfc2822(header("retry-after")?).ok()?;
        Some((date.to_utc() - chrono::Utc::now()).as_seconds_f64())
    };
    let seconds =
        number("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| number("retry-after")).or_else(until_date);
    RetryHint {
        wait: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        should_retry: header("x-should-retry").and_then(|word| word.parse().ok()),
    }
}
