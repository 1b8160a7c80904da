//! Posts a notification as plain JSON, or to Slack, Discord or ntfy. In none of them can its text trigger a
//! mention, such as `@everyone`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::multipart::{Form, Part};
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::{DeliveryError, LoadedFile, body};
use crate::config::{Home, Network};
use crate::messages::text::clip;
use crate::messages::{Digest, Notification, OutboxItem, Target, WebhookFormat};
use crate::report;
use crate::sandbox::write_privately;
use crate::web::{Clients, root_cause};

/// These are the longest texts that each service accepts, less the space for the subject.
const SLACK_CHARS: usize = 38_000;
const DISCORD_UNITS: usize = 1_750;
const NTFY_BYTES: usize = 4_000;
const DISCORD_FILE_BYTES: usize = 9 << 20;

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

pub(super) async fn send(
    item: &OutboxItem,
    files: &[LoadedFile],
    url: Url,
    format: WebhookFormat,
    network: &Network,
) -> Result<(), DeliveryError> {
    let client = Clients::new(network).for_url(&url)?;
    let post = || client.post(url.clone());
    let request = post().header("Idempotency-Key", &item.key);
    let notification = &item.letter;
    let subject = clip(&notification.subject, 120);
    match format {
        WebhookFormat::Json => deliver(with_json(request, &plain_json(item, files))).await,
        WebhookFormat::Slack => deliver(with_json(request, &for_slack(notification, &subject, files))).await,
        WebhookFormat::Discord => deliver(for_discord(request, notification, &subject, files)).await,
        WebhookFormat::Ntfy => {
            let text = report::inert_markdown(&body(notification, NTFY_BYTES, |c| {
                if "<\\[".contains(c) { 2 } else { c.len_utf8() }
            }));
            let request = request.header(CONTENT_TYPE, "text/plain; charset=utf-8").header("Markdown", "yes");
            deliver(request.header("Title", header_text(&subject)).body(text)).await?;
            // Each file is a message of its own. Another attempt would repeat the text, so none is made.
            for file in files {
                let request =
                    post().header("Title", header_text(&subject)).header("Filename", header_text(&file.name));
                let failed = |failure: DeliveryError| {
                    DeliveryError::permanent(format!(
                        "the text arrived, and {} did not: {}",
                        file.name, failure.cause
                    ))
                };
                deliver(request.body(file.bytes.clone())).await.map_err(failed)?;
            }
            Ok(())
        }
    }
}

fn with_json(request: RequestBuilder, fields: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(fields.to_string())
}

fn plain_json(item: &OutboxItem, files: &[LoadedFile]) -> Value {
    let notification = &item.letter;
    let (id, name) = notification.job.clone().unzip();
    let file = |file: &LoadedFile| json!({"name": file.name, "path": file.path, "media_type": file.media_type, "base64": STANDARD.encode(&file.bytes)});
    json!({
        "idempotency_key": item.key, "job_id": id, "job": name, "session": notification.session,
        "status": notification.status, "time": notification.at.rfc3339(), "subject": notification.subject,
        "text": body(notification, usize::MAX, |_| 1), "marks": notification.marks, "output": notification.output,
        "files": files.iter().map(file).collect::<Vec<_>>(),
    })
}

fn for_slack(notification: &Notification, subject: &str, files: &[LoadedFile]) -> Value {
    let markdown = body(notification, SLACK_CHARS, |c| if "&<>".contains(c) { 5 } else { 1 });
    let note = note_on_unattached(notification, files.iter(), "a Slack webhook takes no files");
    let text = format!(
        "{}\n\n{}{}",
        report::escape_for_slack(subject),
        report::to_slack(&markdown),
        report::escape_for_slack(&note)
    );
    json!({"text": text, "link_names": false, "unfurl_links": false, "unfurl_media": false})
}

fn for_discord(
    request: RequestBuilder,
    notification: &Notification,
    subject: &str,
    files: &[LoadedFile],
) -> RequestBuilder {
    let mut room = DISCORD_FILE_BYTES;
    let (fitting, too_large): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| room.checked_sub(file.bytes.len()).map(|left| room = left).is_some());
    let note = note_on_unattached(notification, too_large.into_iter(), "too large for Discord");
    let text = body(notification, DISCORD_UNITS - note.encode_utf16().count(), char::len_utf16);
    let fields = json!({"content": format!("{subject}\n\n{text}{note}"), "allowed_mentions": {"parse": []}});
    if fitting.is_empty() {
        return with_json(request, &fields);
    }
    let mut form = Form::new().percent_encode_noop().text("payload_json", fields.to_string());
    for (index, file) in fitting.into_iter().enumerate() {
        form = form
            .part(format!("files[{index}]"), Part::bytes(file.bytes.clone()).file_name(file.name.clone()));
    }
    request.multipart(form)
}

/// Returns a paragraph that says where these files are and why they are not attached, or nothing if there are none.
fn note_on_unattached<'a>(
    notification: &Notification,
    files: impl Iterator<Item = &'a LoadedFile>,
    reason: &str,
) -> String {
    let paths = files.map(|file| file.path.as_str()).collect::<Vec<_>>().join(", ");
    let line = format!("Not attached ({reason}): {paths}, in {}", notification.workspace.display());
    if paths.is_empty() { paths } else { format!("\n\n{}", clip(&line, 400)) }
}

/// Returns a text as the value of a header, which holds only ASCII.
fn header_text(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain { text.to_owned() } else { format!("=?UTF-8?B?{}?=", STANDARD.encode(text)) }
}

async fn deliver(request: RequestBuilder) -> Result<(), DeliveryError> {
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
