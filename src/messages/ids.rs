//! Defines the identifiers of sessions, agents, calls, entries and contents, and timestamps.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::Timelike;
use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(transparent)]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id! {
    /// A session's name: chosen by the user, or random.
    SessionId
}

text_id! {
    /// An agent within its session: `orchestrator`, or a role and a number.
    AgentId
}

text_id! {
    /// The name of an agent's definition, such as `web_researcher`.
    Role
}

text_id! {
    /// A tool call within its session. hakase generates these ids, because providers omit and reuse theirs.
    CallId
}

text_id! {
    /// The SHA-256 of some content, in hexadecimal.
    Digest
}

impl SessionId {
    const MAX_CHARS: usize = 80;

    pub fn random() -> Self {
        // The alphabet leaves out the letters and digits that are mistaken for one another.
        let letters = std::iter::repeat_with(|| fastrand::choice(b"abcdefghjkmnpqrstuvwxyz23456789"));
        Self(letters.flatten().take(8).map(|&letter| char::from(letter)).collect::<String>().into())
    }
}

impl SessionId {
    /// Returns a text in which each command for this session is its twin for a fleet.
    pub fn with_fleet_commands(&self, text: &str) -> String {
        ["approve", "deny", "resume", "send", "stop", "attach", "report"].iter().fold(
            text.to_owned(),
            |text, command| {
                text.replace(&format!("`hakase {command} {self}"), &format!("`hakase fleet {command} {self}"))
            },
        )
    }
}

impl FromStr for SessionId {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_valid = name.chars().count() <= Self::MAX_CHARS
            && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        is_valid.then(|| name.into()).ok_or_else(|| {
            format!(
                "a session name has 1 to {} letters, digits, \"_\", \"-\" or \".\", and starts with \
                 neither of the last two",
                Self::MAX_CHARS
            )
        })
    }
}

impl Role {
    const ORCHESTRATOR: &str = "orchestrator";
    pub const GENERAL_PURPOSE: &str = "general_purpose";
    pub const WEB_RESEARCHER: &str = "web_researcher";

    pub fn orchestrator() -> Self {
        Self::ORCHESTRATOR.into()
    }

    /// Returns the form of a name in which letter case does not count, and spaces and hyphens are underscores.
    pub fn named(name: &str) -> Self {
        name.trim().to_lowercase().replace(['-', ' '], "_").as_str().into()
    }

    /// Returns whether the two names are spellings of one.
    pub fn is(&self, other: &str) -> bool {
        Self::named(self.as_str()) == Self::named(other)
    }

    pub fn is_orchestrator(&self) -> bool {
        self.as_str() == Self::ORCHESTRATOR
    }
}

impl Default for Role {
    fn default() -> Self {
        Self::orchestrator()
    }
}

impl AgentId {
    pub fn orchestrator() -> Self {
        Role::ORCHESTRATOR.into()
    }

    pub fn sub_agent(role: &Role, number: usize) -> Self {
        Self(format!("{role}-{number}").into())
    }

    pub fn is_orchestrator(&self) -> bool {
        self.as_str() == Role::ORCHESTRATOR
    }
}

impl CallId {
    /// Returns an id that follows from this text alone, for a step that a resume must find again.
    pub fn derived(text: &str) -> Self {
        Digest::of(text.as_bytes()).short().into()
    }

    /// Returns nine random letters and digits, which is the one form that every provider accepts.
    pub fn random() -> Self {
        Self(std::iter::repeat_with(fastrand::alphanumeric).take(9).collect::<String>().into())
    }
}

impl Digest {
    /// Returns a digest that nobody can guess.
    pub fn random() -> std::io::Result<Self> {
        let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        Ok(Self::of(
            &bytes.map_err(|_| std::io::Error::other("the system has no source of randomness"))?.expose(),
        ))
    }

    pub fn of_path(path: &std::path::Path) -> Self {
        Self::of(path.as_os_str().as_encoded_bytes())
    }

    pub fn of(content: &[u8]) -> Self {
        ring::digest::digest(&ring::digest::SHA256, content).into()
    }

    /// Returns enough digits to tell contents apart, and few enough for a model to copy.
    pub fn short(&self) -> &str {
        self.0.get(..16).unwrap_or(&self.0)
    }
}

impl From<ring::digest::Digest> for Digest {
    fn from(digest: ring::digest::Digest) -> Self {
        let digits = digest.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
        Self(digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>().into())
    }
}

/// An entry's place in its session, counted from 1 across all agents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seq(pub i64);

impl Seq {
    /// The position before the first entry.
    pub const START: Self = Self(0);
    /// The position after every entry.
    pub const END: Self = Self(i64::MAX);

    /// Returns the handle by which `read_output` finds the message at this entry.
    pub fn handle(self) -> String {
        format!("message-{}", self.0)
    }

    pub fn of_handle(handle: &str) -> Option<Self> {
        handle.strip_prefix("message-")?.parse().ok().filter(|&seq| seq > 0).map(Self)
    }
}

/// An instant, in milliseconds since 1970 UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).after(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Returns the time from `earlier` to this instant, or zero if the clock has been set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    pub fn after(self, time: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(time.as_millis()).unwrap_or(i64::MAX)))
    }

    pub fn before(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(i64::try_from(time.as_millis()).unwrap_or(i64::MAX)))
    }

    pub fn utc(self) -> chrono::DateTime<chrono::Utc> {
        chrono::DateTime::from_timestamp_millis(self.0).unwrap_or_default()
    }

    /// Formats the date and time to the minute, in the user's time zone.
    pub fn local(self) -> String {
        // A listing has thousands of these, and a format string would be parsed for each.
        let local = self.utc().with_timezone(&chrono::Local).naive_local();
        format!("{} {:02}:{:02}", local.date(), local.hour(), local.minute())
    }

    /// Formats the date, in the user's time zone.
    pub fn day(self) -> String {
        self.format_local("%Y-%m-%d")
    }

    /// Returns the start of the next day, in the user's time zone.
    pub fn next_midnight(self) -> Self {
        // Every zone's day begins at a whole quarter of an hour, also where a change of the clocks skips midnight.
        const QUARTER_HOUR: i64 = 900_000;
        let today = self.day();
        let mut time = Self(self.0 - self.0.rem_euclid(QUARTER_HOUR));
        while time.day() == today {
            time.0 += QUARTER_HOUR;
        }
        time
    }

    /// Formats the time of day, in the user's time zone.
    pub fn clock(self) -> String {
        self.format_local("%H:%M:%S")
    }

    fn format_local(self, format: &str) -> String {
        self.utc().with_timezone(&chrono::Local).format(format).to_string()
    }

    pub fn rfc3339(self) -> String {
        self.utc().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
    }
}
