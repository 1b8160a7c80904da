//! How a turn or a delegation ends.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CitationAudit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed {
        text: String,
        /// What the record shows against the answer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        caveats: Vec<String>,
        #[serde(default, skip_serializing_if = "CitationAudit::is_empty")]
        audit: CitationAudit,
    },
    Failed {
        reason: String,
    },
    /// Something outside the task stands in its way, and may pass.
    Paused {
        reason: String,
    },
    /// The work is unfinished, and a limit or a lack of progress has paused it.
    Halted {
        reason: String,
        partial: String,
    },
    Interrupted {
        cause: StopCause,
    },
    /// A sub-agent stalled twice.
    TimedOut {
        reason: String,
    },
    /// A sub-agent was stopped by the user or the orchestrator.
    Cancelled {
        reason: String,
    },
}

/// Who stopped a session, which decides whether it may be picked up again without asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// Ctrl-C or `hakase stop`.
    User,
    /// SIGTERM, a closed terminal or a closed pipe.
    Shutdown,
    /// The process died without a word. Inferred, never stored.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Completed,
    Failed,
    Paused,
    Interrupted,
    TimedOut,
    Cancelled,
}

impl Outcome {
    pub fn status(&self) -> Status {
        match self {
            Self::Completed { .. } => Status::Completed,
            Self::Failed { .. } => Status::Failed,
            Self::Paused { .. } | Self::Halted { .. } => Status::Paused,
            Self::Interrupted { .. } => Status::Interrupted,
            Self::TimedOut { .. } => Status::TimedOut,
            Self::Cancelled { .. } => Status::Cancelled,
        }
    }

    /// The answer, or what there is of it.
    pub fn text(&self) -> &str {
        if let Self::Completed { text, .. } | Self::Halted { partial: text, .. } = self { text } else { "" }
    }

    pub fn caveats(&self) -> &[String] {
        if let Self::Completed { caveats, .. } = self { caveats } else { &[] }
    }

    pub fn audit(&self) -> CitationAudit {
        if let Self::Completed { audit, .. } = self { audit.clone() } else { CitationAudit::default() }
    }

    /// The caveats and the citations' marks, for a reader who gets no events.
    pub fn marks(&self) -> Vec<String> {
        self.caveats().iter().cloned().chain(self.audit().marks()).collect()
    }

    /// Returns [`Self::marks`], followed by those of these lines that are not among them.
    pub fn marks_with(&self, lines: &[String]) -> Vec<String> {
        let marks = self.marks();
        let further = lines.iter().filter(|line| !marks.contains(line));
        marks.iter().chain(further).cloned().collect()
    }

    /// Why there is no answer.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Completed { .. } => None,
            Self::Failed { reason }
            | Self::Paused { reason }
            | Self::Halted { reason, .. }
            | Self::TimedOut { reason }
            | Self::Cancelled { reason } => Some(reason),
            Self::Interrupted { cause: StopCause::User } => Some("stopped by the user"),
            Self::Interrupted { cause: StopCause::Shutdown } => Some("stopped by a shutdown"),
            Self::Interrupted { cause: StopCause::Crash } => Some("the process that ran it died"),
        }
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::Interrupted => "interrupted",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
