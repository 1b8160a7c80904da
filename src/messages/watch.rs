//! Defines what a job looks at before it calls a model. It is stored with the job.

use serde::{Deserialize, Serialize};

use super::Grant;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub kind: WatchKind,
    /// A shell command, or the address of a page or a feed.
    pub source: String,
    /// What the user has opened for this command alone. The job's agents do not get it.
    pub grants: Vec<Grant>,
    /// Whether an agent has chosen the source. It then gets no more than that agent's own tools would.
    pub is_agents: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchKind {
    /// The job runs when the source's text differs from what its last successful run saw.
    IfChanged,
    /// The job has one run for each new item that the source prints.
    Each,
}

impl Watch {
    /// Returns the address, if the source is one and no command.
    pub fn address(&self) -> Option<&str> {
        let lower = self.source.to_ascii_lowercase();
        let is_address = ["http://", "https://"].iter().any(|scheme| lower.starts_with(scheme));
        (is_address && !self.source.contains(char::is_whitespace)).then_some(&self.source)
    }
}
