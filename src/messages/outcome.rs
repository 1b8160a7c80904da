//! Defines the ways in which a turn or a delegation ends.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CitationAudit;

/// How an agent's run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed {
        text: String,
        /// Warnings about the answer, which come from the journal and not from the model.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        caveats: Vec<String>,
        #[serde(default, skip_serializing_if = "CitationAudit::is_empty")]
        audit: CitationAudit,
    },
    Failed {
        reason: String,
    },
    /// Something outside the task blocks it, and may go away.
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
    /// The user pressed Ctrl-C or ran `hakase stop`.
    User,
    /// The process got SIGTERM, or its terminal or pipe was closed.
    Shutdown,
    /// The process died without recording an end. This is inferred, and never stored.
    Crash,
}

/// The state of a session or a sub-agent, as the user sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

    /// Returns whether the run has ended without anybody wanting its work to end, as at a limit or a shutdown.
    pub fn leaves_work_to_resume(&self) -> bool {
        matches!(
            self,
            Self::Paused { .. }
                | Self::Halted { .. }
                | Self::Interrupted { cause: StopCause::Shutdown | StopCause::Crash }
        )
    }

    /// Returns the answer, or the partial result of a halted run.
    pub fn text(&self) -> &str {
        if let Self::Completed { text, .. } | Self::Halted { partial: text, .. } = self { text } else { "" }
    }

    pub fn caveats(&self) -> &[String] {
        if let Self::Completed { caveats, .. } = self { caveats } else { &[] }
    }

    pub fn audit(&self) -> CitationAudit {
        if let Self::Completed { audit, .. } = self { audit.clone() } else { CitationAudit::default() }
    }

    /// Returns the caveats and the citation warnings, for a reader who gets no events.
    pub fn warnings(&self) -> Vec<String> {
        self.caveats().iter().cloned().chain(self.audit().warnings()).collect()
    }

    /// Returns [`Self::marks`], followed by those of these lines that are not among them.
    pub fn warnings_with(&self, lines: &[String]) -> Vec<String> {
        let marks = self.warnings();
        let further = lines.iter().filter(|line| !marks.contains(line));
        marks.iter().chain(further).cloned().collect()
    }

    /// Returns the reason why there is no answer.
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
