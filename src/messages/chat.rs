//! Defines what comes from a chat service and where a message goes in one. These are stored formats.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{SessionId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelKind {
    Telegram,
    Slack,
    Matrix,
}

/// A direct chat with one person, or a thread in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatAddress {
    pub channel: ChannelKind,
    pub user: String,
    /// With `None`, the chat is looked up when a message is sent.
    pub chat: Option<String>,
    pub thread: Option<String>,
}

/// Something that a person has done in a chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatEvent {
    /// It is the same whenever the service delivers this event again.
    pub id: String,
    pub from: ChatAddress,
    pub user_name: String,
    /// Whether only the sender and hakase can read the chat.
    pub is_direct: bool,
    pub content: ChatContent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatContent {
    Message {
        id: String,
        text: String,
        files: Vec<ChatFile>,
        /// The message that it replies to, or that its thread hangs from.
        reply_to: Option<String>,
    },
    /// A button has been pressed, or a reaction given in its place.
    Press {
        message: String,
        /// The item of the inbox, if the service passes that on.
        request: Option<String>,
        choice: ButtonChoice,
        /// The id under which the service wants to be told that the press has arrived.
        receipt: Option<String>,
    },
    /// A message that hakase cannot read. The text says why.
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatFile {
    pub name: String,
    /// The service's own name or address for it.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ButtonChoice {
    Approve,
    Always,
    Deny,
    /// One of a question's choices, counted from 1.
    Pick(usize),
}

/// An event that waits to be handled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredChatEvent {
    pub event: ChatEvent,
    pub at: Timestamp,
    /// This is stored before anything is done, so that a second attempt does the same as the first.
    pub route: Option<ChatRoute>,
    pub attempts: u32,
}

/// What a message is meant for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChatRoute {
    pub session: SessionId,
    /// The item of the inbox that it answers.
    pub request: Option<String>,
}

/// The buttons under a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatButtons {
    /// The item of the inbox.
    pub request: String,
    pub choices: Vec<(ButtonChoice, String)>,
}

/// What makes a notification more than a text in a chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatForm {
    /// It is a turn in a conversation, and needs no subject.
    Reply,
    /// It is a reply that may go to somebody who is no owner.
    Pairing,
    Request(ChatButtons),
    /// It says that this channel does not work, and would be stale by the time that it arrived there.
    Outage(ChannelKind),
    /// It takes the place of the text and the buttons of this earlier message.
    Edit(String),
}

/// A message that hakase has sent about a session or a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentChatMessage {
    pub id: String,
    pub to: ChatAddress,
    pub session: SessionId,
    pub at: Timestamp,
    /// If it has had buttons, their item of the inbox and its own text.
    pub request: Option<(String, String)>,
    /// Its text, if it is about a job's run that has no session.
    pub alert: Option<String>,
}

/// A person who has been given a code, with which the user can make them an owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pairing {
    pub code: String,
    pub from: ChatAddress,
    pub user_name: String,
}

impl ChannelKind {
    pub const ALL: [Self; 3] = [Self::Telegram, Self::Slack, Self::Matrix];

    pub fn name(self) -> &'static str {
        ["telegram", "slack", "matrix"][self as usize]
    }
}

impl FromStr for ChannelKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| format!("the channels are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for ChannelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl ChatAddress {
    /// Returns the address of a person's direct chat.
    pub fn of_user(channel: ChannelKind, user: &str) -> Self {
        Self { channel, user: user.to_owned(), chat: None, thread: None }
    }
}

impl ChatButtons {
    /// Returns what a button carries. It stays far below the 64 bytes that Telegram allows.
    pub fn data(&self, choice: ButtonChoice) -> String {
        let code = match choice {
            ButtonChoice::Approve => "yes".to_owned(),
            ButtonChoice::Always => "always".to_owned(),
            ButtonChoice::Deny => "no".to_owned(),
            ButtonChoice::Pick(number) => number.to_string(),
        };
        format!("{}:{code}", self.request)
    }

    /// Returns the request and the choice in what a button has carried.
    pub fn read_data(data: &str) -> Option<(String, ButtonChoice)> {
        let (request, code) = data.split_once(':')?;
        let choice = match code {
            "yes" => ButtonChoice::Approve,
            "always" => ButtonChoice::Always,
            "no" => ButtonChoice::Deny,
            number => ButtonChoice::Pick(number.parse().ok()?),
        };
        Some((request.to_owned(), choice))
    }
}
