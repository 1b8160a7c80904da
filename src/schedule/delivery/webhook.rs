//! Posts a notification as plain JSON, or to Slack, Discord or ntfy. In none of them can its text trigger a
//! mention, such as `@everyone`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::json;

use super::{DeliveryError, body};
use crate::config::{Home, Network};
use crate::messages::text::clip;
use crate::messages::{Digest, OutboxItem, Target, WebhookFormat};
use crate::sandbox::write_privately;
use crate::web::{Clients, root_cause};

/// These are the longest texts that each service accepts, less the space for the subject.
const SLACK_CHARS: usize = 38_000;
const DISCORD_UNITS: usize = 1_750;
const NTFY_BYTES: usize = 4_000;

/// Stores a webhook's address in `keys/`, since it is a credential, and returns the target that refers to it. If no
/// format is given, it is guessed from the address.
pub fn store_address(
    home: &Home,
    job: &str,
    address: &str,
    format: Option<WebhookFormat>,
) -> Result<Target, String> {
    let url = Url::parse(address.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("a webhook is an address that begins with https:// or http://")?;
    let format = format.unwrap_or_else(|| format_of(&url));
    let key = format!("webhook-{job}-{}", Digest::of(url.as_str().as_bytes()).short());
    let written = Home::create_private(&home.keys())
        .and_then(|()| write_privately(&home.keys().join(&key), url.as_str().as_bytes()));
    written.map_err(|error| format!("{} cannot be written: {error}", home.keys().display()))?;
    Ok(Target::Webhook { key, origin: url.origin().ascii_serialization(), format })
}

/// Guesses the service from a webhook's address.
pub(super) fn format_of(url: &Url) -> WebhookFormat {
    let host = url.host_str().unwrap_or_default();
    let path = url.path();
    if host == "hooks.slack.com" || path.starts_with("/services/T") || path.ends_with("/slack") {
        WebhookFormat::Slack
    } else if path.starts_with("/api/") && path.contains("/webhooks/") {
        WebhookFormat::Discord
    } else if host.starts_with("ntfy.") {
        WebhookFormat::Ntfy
    } else {
        WebhookFormat::Json
    }
}

pub(super) fn stored_address(file: &Path) -> Result<Url, DeliveryError> {
    let url = fs::read_to_string(file).ok().and_then(|text| Url::parse(&text).ok());
    url.ok_or_else(|| {
        DeliveryError::permanent(format!("its address is gone from {}; give --webhook again", file.display()))
    })
}

/// Removes the webhook addresses that were stored for this job.
pub fn forget_addresses(home: &Home, job: &str) {
    let files = fs::read_dir(home.keys()).into_iter().flatten().flatten();
    let own = files.filter(|file| file.file_name().to_string_lossy().starts_with(&format!("webhook-{job}-")));
    for file in own {
        let _ = fs::remove_file(file.path());
    }
}

pub async fn send(
    item: &OutboxItem,
    url: Url,
    format: WebhookFormat,
    network: &Network,
) -> Result<(), DeliveryError> {
    let request = Clients::new(network).for_url(&url)?.post(url).header("Idempotency-Key", &item.key);
    let notification = &item.letter;
    let subject = clip(&item.letter.subject, 120);
    let fields = match format {
        WebhookFormat::Json => {
            let (id, name) = notification.job.clone().unzip();
            Some(
                json!({"idempotency_key": item.key, "job_id": id, "job": name, "session": notification.session, "status": notification.status,
                "time": notification.at.rfc3339(), "subject": notification.subject, "text": body(notification, usize::MAX, |_| 1), "marks": notification.marks,
                "output": notification.output}),
            )
        }
        WebhookFormat::Slack => {
            let text = format!(
                "{subject}\n\n{}",
                body(notification, SLACK_CHARS, |c| if "&<>".contains(c) { 5 } else { 1 })
            );
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            Some(json!({"text": text, "link_names": false, "unfurl_links": false, "unfurl_media": false}))
        }
        WebhookFormat::Discord => {
            let content = format!("{subject}\n\n{}", body(notification, DISCORD_UNITS, char::len_utf16));
            Some(json!({"content": content, "allowed_mentions": {"parse": []}}))
        }
        WebhookFormat::Ntfy => None,
    };
    let request = match fields {
        Some(fields) => request.header(CONTENT_TYPE, "application/json").body(fields.to_string()),
        None => {
            let is_plain = subject.bytes().all(|byte| (b' '..=b'~').contains(&byte));
            let title = if is_plain {
                subject.into_owned()
            } else {
                format!("=?UTF-8?B?{}?=", STANDARD.encode(&*subject))
            };
            request.header(CONTENT_TYPE, "text/plain; charset=utf-8").header("Title", title).body(body(
                notification,
                NTFY_BYTES,
                char::len_utf8,
            ))
        }
    };
    let response = request
        .send()
        .await
        .map_err(|error| format!("it cannot be reached: {}", root_cause(&error.without_url())))?;
    let status = response.status();
    let wait = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
    if status.is_success() {
        return Ok(());
    }
    let is_temporary = status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 425 | 429);
    Err(DeliveryError {
        cause: format!("it answered {status}"),
        is_permanent: !is_temporary,
        wait: Duration::from_secs(wait.unwrap_or(0)),
    })
}
