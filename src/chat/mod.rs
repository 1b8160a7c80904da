//! Speaks the protocols of the chat services: Telegram, Slack and Matrix.
//!
//! Each is a [`Channel`], which only moves messages, and decides nothing. Every connection is made from here, so none
//! needs a public address. What a message means is up to `channels/`, and what is sent comes from the outbox.

mod api;
mod matrix;
mod slack;
mod split;
mod telegram;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use self::api::MAX_FILE_BYTES;
pub use self::split::split;
use crate::config::{ChannelConfig, Network};
use crate::messages::{ChannelKind, ChatAddress, ChatButtons, ChatEvent, ChatFile};

pub type Result<T> = std::result::Result<T, ChatError>;

/// Stores events, and the cursor from which to go on after them. A channel acknowledges an event only once this has
/// succeeded.
pub type Store<'a> = &'a (dyn Fn(Vec<ChatEvent>, Option<String>) -> Result<()> + Sync);

/// One chat service.
pub trait Channel: Send + Sync {
    /// Checks the token, and returns the name by which people find the bot.
    fn identify(&self) -> BoxFuture<'_, Result<String>>;
    /// Passes on all that comes after the cursor, until the connection fails.
    fn listen<'a>(&'a self, cursor: Option<String>, store: Store<'a>) -> BoxFuture<'a, Result<Infallible>>;
    /// Shows the sender that an event has arrived.
    fn mark_seen<'a>(&'a self, event: &'a ChatEvent) -> BoxFuture<'a, Result<()>>;
    fn download<'a>(&'a self, file: &'a ChatFile) -> BoxFuture<'a, Result<Vec<u8>>>;
    /// Returns the chat for an address, which only its person and hakase can read.
    fn chat_for<'a>(&'a self, address: &'a ChatAddress) -> BoxFuture<'a, Result<String>>;
    /// Sends one message, and returns its id if it has one.
    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<Option<String>>>;
}

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub chat: &'a str,
    pub thread: Option<&'a str>,
    /// It is the same in every attempt, for a service that can drop a repeat.
    pub key: &'a str,
    pub part: Part<'a>,
}

/// One message's worth of a notification. A text is Markdown that [`split`] has cut to size.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Text(&'a str, Option<&'a ChatButtons>),
    File {
        name: &'a str,
        media_type: &'a str,
        bytes: &'a [u8],
    },
    /// This takes the place of an earlier message's text and buttons.
    Edit {
        message: &'a str,
        text: &'a str,
    },
}

/// Why a service has not done what it was asked. No text holds a token.
#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("its token is refused ({0})")]
    Unauthorized(String),
    #[error("it asks for a pause of {} s", .0.as_secs())]
    RateLimited(Duration),
    /// The same request would be refused again.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Temporary(String),
}

pub fn open(config: &ChannelConfig, network: &Network) -> Box<dyn Channel> {
    match config.kind {
        ChannelKind::Telegram => Box::new(telegram::Telegram::new(config, network)),
        ChannelKind::Slack => Box::new(slack::Slack::new(config, network)),
        ChannelKind::Matrix => Box::new(matrix::Matrix::new(config, network)),
    }
}
