//! Delivers the items in the outbox by webhook, mail, command or chat, and decides what a failure means.
//!
//! A temporary failure is retried with a delay that doubles. An item is given up after a permanent failure or after
//! days of retries, and the user is alerted if there is another way to reach them.

mod chat;
mod files;
mod mail;
mod outbox;
mod webhook;

use std::fs;
use std::mem::discriminant;
use std::time::Duration;

use reqwest::Url;
use secrecy::ExposeSecret;

pub use files::AnswerFiles;
use files::LoadedFile;
pub use mail::check_address;
pub use outbox::{AGENTS_MESSAGE, NO_TARGETS, attempt, chats_for, flush_session, post, was_just_sent};
pub use webhook::{forget_addresses, store_address};

use super::digest;
use crate::config::{BASE_DELAY, Delivery, Environment, Home, NotifyTarget};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::text::{clip, one_line};
use crate::messages::{CronJob, DeliveryState, Notification, OutboxItem, Target, Timestamp};
use crate::sandbox::{Exit, KeeperPool, ProcessSpec, write_privately};

const TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUT_WITH_FILES: Duration = Duration::from_secs(180);
/// The wait starts at this many times `retry.base_delay_ms`, and doubles.
const RETRY_FACTOR: u32 = 5;
pub(super) const MAX_DELAY: Duration = Duration::from_secs(3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 86_400);
/// The most characters in `HAKASE_ALERT`. An environment variable holds no more than 128 KiB.
const MAX_VARIABLE_CHARS: usize = 30_000;

/// Why an attempt at a delivery failed.
pub struct DeliveryError {
    pub cause: String,
    /// Whether another attempt would fail too.
    pub is_permanent: bool,
    /// How long the server has asked us to wait.
    pub wait: Duration,
}

impl From<String> for DeliveryError {
    fn from(cause: String) -> Self {
        Self { cause, is_permanent: false, wait: Duration::ZERO }
    }
}

impl DeliveryError {
    fn permanent(cause: impl ToString) -> Self {
        Self { is_permanent: true, ..cause.to_string().into() }
    }
}

/// Makes one attempt to send an item to its target. Secrets are removed from the text of an error.
async fn send(
    item: &mut OutboxItem,
    settings: &Delivery,
    env: &Environment,
    journal: &Journal,
) -> std::result::Result<(), DeliveryError> {
    let home = journal.home();
    let files = &files::load(journal, &item.letter);
    let without_secrets = |failure: DeliveryError| DeliveryError {
        cause: one_line(&settings.secrets.hide(&failure.cause), 300),
        ..failure
    };
    // A chat may take many messages, and each has a time limit of its own.
    if let Target::Chat(address) = item.target.clone() {
        return chat::send(item, files, &address, settings, journal).await.map_err(without_secrets);
    }
    let item = &*item;
    let attempt = async {
        match (&item.target, &settings.alert_command) {
            (Target::Webhook { key, format, .. }, _) => {
                webhook::send(
                    item,
                    files,
                    webhook::stored_address(&home.keys().join(key))?,
                    *format,
                    &settings.network,
                )
                .await
            }
            (Target::Email(address), _) => mail::send(item, files, address, settings).await,
            (Target::Command(command), _) | (Target::Alert, Some(command)) => {
                run_command(item, files, command, settings, env, home).await
            }
            (Target::Alert, None) | (Target::Chat(_), _) => {
                Err(DeliveryError::permanent("it is no longer set"))
            }
            (Target::Notify { .. }, _) => {
                match settings.targets().iter().find(|target| target.to_outbox_target() == item.target) {
                    Some(NotifyTarget::Webhook { address, format }) => {
                        let url = Url::parse(address.expose_secret()).map_err(DeliveryError::permanent)?;
                        let format = format.unwrap_or_else(|| webhook::format_of(&url));
                        webhook::send(item, files, url, format, &settings.network).await
                    }
                    Some(NotifyTarget::Email(address)) => mail::send(item, files, address, settings).await,
                    Some(NotifyTarget::Command(command)) => {
                        run_command(item, files, command, settings, env, home).await
                    }
                    Some(NotifyTarget::Channel(_)) | None => {
                        Err(DeliveryError::permanent("it is no longer among notify_targets"))
                    }
                }
            }
        }
    };
    let timeout = if files.is_empty() { TIMEOUT } else { TIMEOUT_WITH_FILES };
    let sent = tokio::time::timeout(timeout, attempt).await;
    let sent =
        sent.unwrap_or_else(|_| Err(format!("there was no answer within {} s", timeout.as_secs()).into()));
    sent.map_err(without_secrets)
}

/// Stores how an attempt went, and returns the updated item. If a digest cannot be delivered, an alert is posted.
fn record_attempt(
    tx: &ScheduleTx,
    mut item: OutboxItem,
    sent: std::result::Result<(), DeliveryError>,
    settings: Option<&Delivery>,
    now: Timestamp,
) -> Result<OutboxItem> {
    let base = settings.map_or(BASE_DELAY, |settings| settings.base_delay);
    let delay = base.saturating_mul(RETRY_FACTOR << item.attempts.min(20));
    // After a long downtime, one failure is too little to go by.
    let is_overdue = now.since(item.letter.at) > GIVE_UP_AFTER && item.attempts >= 10;
    let (state, due) = match &sent {
        Ok(()) => (DeliveryState::Delivered, None),
        Err(failure) if failure.is_permanent || is_overdue => (DeliveryState::Failed, None),
        Err(failure) => (DeliveryState::Pending, Some(now.after(delay.max(failure.wait).min(MAX_DELAY)))),
    };
    item.state = state;
    item.attempts += 1;
    item.error = sent.err().map(|failure| failure.cause);
    let can_alert =
        !item.target.is_default() && settings.is_some_and(|settings| settings.default_targets().is_some());
    // It may have been withdrawn or redirected during the attempt.
    if tx.pending_outbox_item(&item.key)?.is_none_or(|(_, stored)| stored.target != item.target) {
        return Ok(item);
    }
    if let (DeliveryState::Failed, Some(error), true) = (state, &item.error, can_alert) {
        let subject = format!("\"{}\" could not be delivered", item.letter.subject);
        let text = format!("hakase: {subject} to {}: {error}", item.target);
        let notification = Notification {
            subject,
            text,
            marks: Vec::new(),
            files: Vec::new(),
            status: "undelivered".to_owned(),
            at: now,
            ..item.letter.clone()
        };
        post(tx, &item.key, &[Target::Alert], notification)?;
    }
    tx.update_outbox_item(&item, due)?;
    Ok(item)
}

/// Follows a change of a job's targets. Each undelivered digest goes to a `given` target of the same kind. If there
/// is none, and its own target has been removed from the job, it is dropped.
pub fn redirect(tx: &ScheduleTx, job: &CronJob, given: &[Target], now: Timestamp) -> Result<()> {
    let is_own = |item: &OutboxItem| {
        !item.target.is_default() && item.letter.job.as_ref().is_some_and(|(id, _)| *id == job.id)
    };
    for item in tx.undelivered()?.into_iter().filter(is_own) {
        let of_kind = given.iter().find(|target| discriminant(*target) == discriminant(&item.target));
        match given.iter().find(|target| **target == item.target).or(of_kind) {
            Some(target) => {
                let redirected = OutboxItem {
                    target: target.clone(),
                    state: DeliveryState::Pending,
                    attempts: 0,
                    error: None,
                    ..item
                };
                tx.update_outbox_item(&redirected, Some(now))?;
            }
            None if job.targets.contains(&item.target) => {}
            None => tx.remove_outbox_item(&item.key)?,
        }
    }
    Ok(())
}

/// Returns the notification's text followed by its warnings, cut to `limit` in the units that `length` gives for a
/// character. A cut shortens the text first, so that the warnings are not lost.
fn body(notification: &Notification, limit: usize, length: fn(char) -> usize) -> String {
    let fit = |text: &str, mut room: usize| {
        let mut fitted = String::new();
        for character in text.chars() {
            let Some(left) = room.checked_sub(length(character)) else { break };
            room = left;
            fitted.push(character);
        }
        fitted
    };
    let size = |text: &str| text.chars().map(length).sum::<usize>();
    let marks = digest::marks(&notification.marks);
    if size(&notification.text) + size(&marks) <= limit {
        return notification.text.clone() + &marks;
    }
    let place = notification
        .output
        .as_ref()
        .map(|file| format!("; all of it is in {}", clip(&file.to_string_lossy(), 200)));
    let end = format!("{}\n[cut here{}]", fit(&marks, limit / 3), place.unwrap_or_default());
    fit(&notification.text, limit.saturating_sub(size(&end) + size("…"))) + "…" + &end
}

/// Runs the user's command for an item. The text is the command's standard input, and never a part of its command
/// line.
async fn run_command(
    item: &OutboxItem,
    files: &[LoadedFile],
    command: &str,
    settings: &Delivery,
    env: &Environment,
    home: &Home,
) -> std::result::Result<(), DeliveryError> {
    let notification = &item.letter;
    let input = home.run().join(format!("{}.letter", item.key));
    let text = body(notification, usize::MAX, |_| 1);
    write_privately(&input, format!("{text}\n").as_bytes())
        .map_err(|error| format!("{} cannot be written: {error}", input.display()))?;
    let folder = home.run().join(format!("{}.files", item.key));
    let copy = |file: &LoadedFile| {
        let path = folder.join(&file.name);
        let written = Home::create_private(&folder).and_then(|()| write_privately(&path, &file.bytes));
        written
            .map(|()| path.display().to_string())
            .map_err(|error| format!("{} cannot be written: {error}", path.display()))
    };
    let copies = files.iter().map(copy).collect::<std::result::Result<Vec<_>, _>>()?;
    let alert = item.target.is_default().then(|| clip(&text, MAX_VARIABLE_CHARS).into_owned());
    let variables = [
        ("HAKASE_ALERT", alert),
        ("HAKASE_SUBJECT", Some(notification.subject.clone())),
        ("HAKASE_STATUS", Some(notification.status.clone())),
        ("HAKASE_JOB", notification.job.as_ref().map(|(_, label)| label.clone())),
        ("HAKASE_SESSION", Some(notification.session.to_string())),
        ("HAKASE_OUTPUT", notification.output.as_ref().map(|file| file.display().to_string())),
        ("HAKASE_FILES", (!copies.is_empty()).then(|| copies.join("\n"))),
        ("HAKASE_IDEMPOTENCY_KEY", Some(item.key.clone())),
    ];
    let process = ProcessSpec {
        program: "/bin/sh".into(),
        args: ["-c", "exec /bin/sh -c \"$1\" <\"$0\"", &input.to_string_lossy(), command]
            .map(str::to_owned)
            .into(),
        folder: if notification.workspace.is_dir() { notification.workspace.clone() } else { "/".into() },
        env: variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.replace('\0', ""))))
            .collect(),
        exchange_files: vec![input.clone()],
        ..ProcessSpec::default()
    };
    let ran = KeeperPool::new(env, &settings.secrets)
        .with_passed_variables(env, &settings.sandbox)
        .run(&process)
        .await;
    let _ = fs::remove_file(input);
    let _ = fs::remove_dir_all(folder);
    match ran.map_err(|error| format!("it could not be started: {error}"))? {
        (Exit::Code(0), _) => Ok(()),
        (exit, printed) => Err(format!("it ended with {exit}: {printed}").into()),
    }
}
