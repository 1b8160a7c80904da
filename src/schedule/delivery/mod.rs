//! Sends one parcel of the outbox, and decides what a failure means.

mod mail;
mod outbox;
mod webhook;

use std::fs;
use std::mem::discriminant;
use std::time::Duration;

use reqwest::Url;
use secrecy::ExposeSecret;

pub use mail::check_address;
pub use outbox::{AGENTS_MESSAGE, NOWHERE, attempt, flush_session, post, was_just_sent};
pub use webhook::{forget_addresses, store_address};

use super::digest;
use crate::config::{BASE_DELAY, Delivery, Environment, Home, NotifyTarget};
use crate::journal::{Result, ScheduleTx};
use crate::messages::text::{clip, one_line};
use crate::messages::{CronJob, DeliveryState, Notification, OutboxItem, Target, Timestamp};
use crate::sandbox::{Exit, KeeperPool, ProcessSpec, write_privately};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The wait starts at this many times `retry.base_delay_ms`, and doubles.
const RETRY_FACTOR: u32 = 5;
pub(super) const MAX_DELAY: Duration = Duration::from_secs(3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 86_400);
/// A variable holds no more than 128 KiB.
const MAX_VARIABLE_CHARS: usize = 30_000;

pub struct DeliveryError {
    pub cause: String,
    /// Another attempt would fare no better.
    pub is_lasting: bool,
    /// As the server has asked.
    pub wait: Duration,
}

impl From<String> for DeliveryError {
    fn from(cause: String) -> Self {
        Self { cause, is_lasting: false, wait: Duration::ZERO }
    }
}

impl DeliveryError {
    fn lasting(cause: impl ToString) -> Self {
        Self { is_lasting: true, ..cause.to_string().into() }
    }
}

async fn send(
    parcel: &OutboxItem,
    settings: &Delivery,
    env: &Environment,
    home: &Home,
) -> std::result::Result<(), DeliveryError> {
    let attempt = async {
        match (&parcel.target, &settings.alert_command) {
            (Target::Webhook { key, format, .. }, _) => {
                webhook::send(
                    parcel,
                    webhook::stored_address(&home.keys().join(key))?,
                    *format,
                    &settings.network,
                )
                .await
            }
            (Target::Email(address), _) => mail::send(parcel, address, settings).await,
            (Target::Command(command), _) | (Target::Alert, Some(command)) => {
                pipe(parcel, command, settings, env, home).await
            }
            (Target::Alert, None) => Err(DeliveryError::lasting("it is no longer set")),
            (Target::Notify { .. }, _) => {
                match settings.notify_targets.iter().find(|target| target.stored() == parcel.target) {
                    Some(NotifyTarget::Webhook { address, format }) => {
                        let url = Url::parse(address.expose_secret()).map_err(DeliveryError::lasting)?;
                        let format = format.unwrap_or_else(|| webhook::format_of(&url));
                        webhook::send(parcel, url, format, &settings.network).await
                    }
                    Some(NotifyTarget::Email(address)) => mail::send(parcel, address, settings).await,
                    Some(NotifyTarget::Command(command)) => pipe(parcel, command, settings, env, home).await,
                    None => Err(DeliveryError::lasting("it is no longer among notify_targets")),
                }
            }
        }
    };
    let sent = tokio::time::timeout(TIMEOUT, attempt).await;
    let sent =
        sent.unwrap_or_else(|_| Err(format!("there was no answer within {} s", TIMEOUT.as_secs()).into()));
    sent.map_err(|setback| DeliveryError {
        cause: one_line(&settings.secrets.hide(&setback.cause), 300),
        ..setback
    })
}

/// Stores how an attempt went. A digest that cannot be delivered is cause for an alert.
fn record(
    timetable: &ScheduleTx,
    mut parcel: OutboxItem,
    sent: std::result::Result<(), DeliveryError>,
    settings: Option<&Delivery>,
    now: Timestamp,
) -> Result<OutboxItem> {
    let base = settings.map_or(BASE_DELAY, |settings| settings.base_delay);
    let delay = base.saturating_mul(RETRY_FACTOR << parcel.attempts.min(20));
    // After a long downtime, one failure is too little to go by.
    let is_overdue = now.since(parcel.letter.at) > GIVE_UP_AFTER && parcel.attempts >= 10;
    let (state, due) = match &sent {
        Ok(()) => (DeliveryState::Delivered, None),
        Err(setback) if setback.is_lasting || is_overdue => (DeliveryState::Failed, None),
        Err(setback) => (DeliveryState::Pending, Some(now.after(delay.max(setback.wait).min(MAX_DELAY)))),
    };
    (parcel.state, parcel.attempts, parcel.error) =
        (state, parcel.attempts + 1, sent.err().map(|setback| setback.cause));
    let can_alert =
        !parcel.target.is_default() && settings.is_some_and(|settings| settings.default_targets().is_some());
    // It may have been withdrawn or redirected during the attempt.
    if timetable.pending_parcel(&parcel.key)?.is_none_or(|(_, stored)| stored.target != parcel.target) {
        return Ok(parcel);
    }
    if let (DeliveryState::Failed, Some(error), true) = (state, &parcel.error, can_alert) {
        let subject = format!("\"{}\" could not be delivered", parcel.letter.subject);
        let text = format!("hakase: {subject} to {}: {error}", parcel.target);
        let letter = Notification {
            subject,
            text,
            marks: Vec::new(),
            status: "undelivered".to_owned(),
            at: now,
            ..parcel.letter.clone()
        };
        post(timetable, &parcel.key, &[Target::Alert], letter)?;
    }
    timetable.update_parcel(&parcel, due).map(|()| parcel)
}

/// After a job's targets have changed, its undelivered digests go to the `given` ones of their kind, or to none.
pub fn redirect(timetable: &ScheduleTx, job: &CronJob, given: &[Target], now: Timestamp) -> Result<()> {
    let is_own = |parcel: &OutboxItem| {
        !parcel.target.is_default() && parcel.letter.job.as_ref().is_some_and(|(id, _)| *id == job.id)
    };
    for parcel in timetable.undelivered()?.into_iter().filter(is_own) {
        let of_kind = given.iter().find(|target| discriminant(*target) == discriminant(&parcel.target));
        match given.iter().find(|target| **target == parcel.target).or(of_kind) {
            Some(target) => {
                let anew = OutboxItem {
                    target: target.clone(),
                    state: DeliveryState::Pending,
                    attempts: 0,
                    error: None,
                    ..parcel
                };
                timetable.update_parcel(&anew, Some(now))?;
            }
            None if job.targets.contains(&parcel.target) => {}
            None => timetable.remove_parcel(&parcel.key)?,
        }
    }
    Ok(())
}

/// With its marks, which no cut may take.
fn body(letter: &Notification, limit: usize, length: fn(char) -> usize) -> String {
    let fit = |text: &str, mut room: usize| -> String {
        text.chars().take_while(|c| room.checked_sub(length(*c)).map(|left| room = left).is_some()).collect()
    };
    let size = |text: &str| text.chars().map(length).sum::<usize>();
    let marks = digest::marks(&letter.marks);
    if size(&letter.text) + size(&marks) <= limit {
        return letter.text.clone() + &marks;
    }
    let place = letter
        .output
        .as_ref()
        .map(|file| format!("; all of it is in {}", clip(&file.to_string_lossy(), 200)));
    let end = format!("{}\n[cut here{}]", fit(&marks, limit / 3), place.unwrap_or_default());
    fit(&letter.text, limit.saturating_sub(size(&end) + size("…"))) + "…" + &end
}

/// The text is the command's standard input, and never a part of its line.
async fn pipe(
    parcel: &OutboxItem,
    command: &str,
    settings: &Delivery,
    env: &Environment,
    home: &Home,
) -> std::result::Result<(), DeliveryError> {
    let (letter, input) = (&parcel.letter, home.run().join(format!("{}.letter", parcel.key)));
    let text = body(letter, usize::MAX, |_| 1);
    write_privately(&input, format!("{text}\n").as_bytes())
        .map_err(|error| format!("{} cannot be written: {error}", input.display()))?;
    let alert = parcel.target.is_default().then(|| clip(&text, MAX_VARIABLE_CHARS).into_owned());
    let variables = [
        ("HAKASE_ALERT", alert),
        ("HAKASE_SUBJECT", Some(letter.subject.clone())),
        ("HAKASE_STATUS", Some(letter.status.clone())),
        ("HAKASE_JOB", letter.job.as_ref().map(|(_, label)| label.clone())),
        ("HAKASE_SESSION", Some(letter.session.to_string())),
        ("HAKASE_OUTPUT", letter.output.as_ref().map(|file| file.display().to_string())),
        ("HAKASE_IDEMPOTENCY_KEY", Some(parcel.key.clone())),
    ];
    let job = ProcessSpec {
        program: "/bin/sh".into(),
        args: ["-c", "exec /bin/sh -c \"$1\" <\"$0\"", &input.to_string_lossy(), command]
            .map(str::to_owned)
            .into(),
        folder: if letter.workspace.is_dir() { letter.workspace.clone() } else { "/".into() },
        env: variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.replace('\0', ""))))
            .collect(),
        hatches: vec![input.clone()],
        ..ProcessSpec::default()
    };
    let ran = KeeperPool::new(env, &settings.secrets).passing(env, &settings.sandbox).run(&job).await;
    let _ = fs::remove_file(input);
    match ran.map_err(|error| format!("it could not be started: {error}"))? {
        (Exit::Code(0), _) => Ok(()),
        (exit, printed) => Err(format!("it ended with {exit}: {printed}").into()),
    }
}
