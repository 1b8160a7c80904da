//! The route with which a webhook starts a job. Its signature takes the place of a token.

use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use secrecy::ExposeSecret;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::messages::{Digest, Timestamp};
use crate::server::extract::{Path, read_body};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;

/// A signed time may differ from ours by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(receive_webhook))
}

#[derive(Serialize, ToSchema)]
struct Received {
    /// It is false for a repeat, and for GitHub's ping.
    fired: bool,
}

/// Start a job from a webhook
///
/// The request is signed with the secret from `hakase cron trigger`, either as GitHub does or as Standard Webhooks
/// does. A request that has been taken before does nothing.
#[utoipa::path(
    post, path = "/v1/hooks/{job}", tag = "jobs",
    params(
        ("job" = String, Path),
        ("X-Hub-Signature-256" = Option<String>, Header, nullable = false),
        ("webhook-id" = Option<String>, Header, nullable = false),
        ("webhook-timestamp" = Option<String>, Header, nullable = false),
        ("webhook-signature" = Option<String>, Header, nullable = false),
    ),
    request_body(content = Option<String>, content_type = "text/plain", description = "Any text, which is usually JSON."),
    responses((status = 202, description = "The request is stored.", body = Received))
)]
async fn receive_webhook(
    State(app): State<App>,
    Path(job): Path<String>,
    request: Request,
) -> Result<(StatusCode, Json<Received>)> {
    let headers = request.headers().clone();
    let body = read_body(request).await?;
    let signed = app.trigger_of(&job).and_then(|(job, secret)| {
        let secret = secret.expose_secret();
        Some((
            job,
            key_from_github(&headers, &body, secret)
                .or_else(|| key_from_standard(&headers, &body, secret))?,
        ))
    });
    // A stranger does not learn whether the job exists.
    let (job, key) = signed.ok_or_else(|| {
        let detail = "the signature is missing, wrong or too old, or the job has no webhook; `hakase cron trigger JOB` makes its secret";
        Problem::new(StatusCode::UNAUTHORIZED, detail)
    })?;
    let fired = text(&headers, "x-github-event") != Some("ping")
        && app.fire_trigger(&job, &key, &String::from_utf8_lossy(&body))?;
    Ok((StatusCode::ACCEPTED, Json(Received { fired })))
}

/// Checks GitHub's signature, and returns the request's key. That follows from the body, since nothing else is signed.
fn key_from_github(headers: &HeaderMap, body: &[u8], secret: &str) -> Option<String> {
    let digits = text(headers, "x-hub-signature-256")?.strip_prefix("sha256=")?;
    let pairs = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    let signature: Vec<u8> = pairs.collect::<Option<_>>()?;
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body, &signature).ok()?;
    Some(Digest::of(body).to_string())
}

/// Checks a signature of Standard Webhooks, and returns the request's id as its key.
fn key_from_standard(headers: &HeaderMap, body: &[u8], secret: &str) -> Option<String> {
    let id = text(headers, "webhook-id")?;
    let seconds = text(headers, "webhook-timestamp")?;
    let sent = Timestamp(seconds.parse::<i64>().ok()?.checked_mul(1000)?);
    let now = Timestamp::now();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?);
    let message = [format!("{id}.{seconds}.").as_bytes(), body].concat();
    let mut signatures = text(headers, "webhook-signature")?
        .split(' ')
        .filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
    let is_signed = signatures.any(|signature| hmac::verify(&key, &message, &signature).is_ok());
    (is_signed && now.since(sent).max(sent.since(now)) <= CLOCK_TOLERANCE).then(|| id.to_owned())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}
