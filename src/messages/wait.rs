//! Defines the wait of a `wait_for` call. It is stored, so that any process can make its next check.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::one_line;
use super::{CallId, ShellState, Timestamp};

/// Without an interval of its own, a wait is checked after a tenth of the time that it has lasted, within these bounds.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub call: CallId,
    pub command: String,
    /// The folder and the variables with which the command runs.
    pub shell: ShellState,
    pub every_ms: Option<u64>,
    pub since: Timestamp,
    /// The time of the last check. If that fails too, the call fails.
    pub until: Timestamp,
}

impl Wait {
    /// This is how the reason of a session that sleeps ends.
    pub const GOES_ON: &str = "and then goes on by itself";
    pub const MAX_INTERVAL: Duration = Duration::from_secs(86_400);

    /// Returns the time of the check after one that has failed just now.
    pub fn next_check(&self, now: Timestamp) -> Timestamp {
        let growing = (now.since(self.since) / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        now.after(self.every_ms.map_or(growing, Duration::from_millis)).min(self.until)
    }

    pub fn as_reason_to_pause(&self) -> String {
        format!(
            "it sleeps until `{}` succeeds, at most until {}, {}",
            one_line(&self.command, 200),
            self.until.local(),
            Self::GOES_ON
        )
    }
}
