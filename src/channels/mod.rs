//! The front end for chats. The daemon runs [`serve`] as one actor for each channel.
//!
//! It has three loops, which meet only in the journal. One stores what the service sends, before that is acknowledged.
//! One handles the stored events in order, in `conversation`. One keeps the chat in step with the inbox, in the words
//! of `requests`. All that they say goes through the outbox. After a crash, each goes on from what is stored.

mod commands;
mod conversation;
mod requests;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

pub use self::commands::HELP;
use crate::chat::{self, Channel, ChatError};
use crate::messages::{ChannelKind, Timestamp};
use crate::service::{Error, Result, Service};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// Changes come in bursts, and the inbox need not be read for each.
const INBOX_INTERVAL: Duration = Duration::from_millis(200);

pub fn serve(
    service: Service,
    kind: ChannelKind,
    changes: watch::Receiver<()>,
) -> BoxFuture<'static, String> {
    async move {
        // A full disk or broken settings may pass, and must not use up the actor's restarts.
        loop {
            let Err(error) = run(&service, kind, changes.clone()).await;
            service.warn(&format!("the channel {kind} waits, since {error}"));
            sleep(MAX_RETRY_DELAY / 2).await;
        }
    }
    .boxed()
}

async fn run(service: &Service, kind: ChannelKind, changes: watch::Receiver<()>) -> Result<Infallible> {
    let _lock = service.lock_channel(kind).await?;
    let (channels, network) = service.channels()?;
    let config = channels.get(kind).ok_or_else(|| Error::NotFound("it is no longer set up".to_owned()))?;
    let channel = chat::open(config, &network);
    let stored = Notify::new();
    tokio::select! {
        failed = receive(service, kind, &*channel, &stored) => failed,
        failed = handle_events(service, kind, &*channel, &stored) => failed,
        failed = follow_inbox(service, kind, changes) => failed,
    }
}

/// Listens to the service, and connects again whenever that fails.
async fn receive(
    service: &Service,
    kind: ChannelKind,
    channel: &dyn Channel,
    stored: &Notify,
) -> Result<Infallible> {
    let store = |events, cursor| {
        service
            .store_chat_events(kind, events, cursor)
            .map_err(|error| ChatError::Temporary(error.to_string()))?;
        stored.notify_one();
        Ok(())
    };
    let mut delay = FIRST_RETRY_DELAY;
    loop {
        let began = Instant::now();
        let Err(error) = channel.listen(service.chat_cursor(kind)?, &store).await;
        let needs_user = matches!(error, ChatError::Unauthorized(_) | ChatError::Refused(_));
        service.report_channel_problem(kind, &error.to_string(), needs_user)?;
        if began.elapsed() > MAX_RETRY_DELAY {
            delay = FIRST_RETRY_DELAY;
        }
        sleep(if let ChatError::RateLimited(pause) = error { pause.max(delay) } else { delay }).await;
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}

async fn handle_events(
    service: &Service,
    kind: ChannelKind,
    channel: &dyn Channel,
    stored: &Notify,
) -> Result<Infallible> {
    loop {
        match service.next_chat_event(kind)? {
            Some(event) => conversation::handle(service, channel, event).await?,
            None => stored.notified().await,
        }
    }
}

async fn follow_inbox(
    service: &Service,
    kind: ChannelKind,
    mut changes: watch::Receiver<()>,
) -> Result<Infallible> {
    loop {
        changes.mark_unchanged();
        let next_time = service.mirror_inbox(kind, requests::describe).await?;
        let _ =
            timeout(next_time.map_or(Duration::MAX, |time| time.since(Timestamp::now())), changes.changed())
                .await;
        sleep(INBOX_INTERVAL).await;
    }
}
