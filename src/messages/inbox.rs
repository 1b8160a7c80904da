//! Defines the items of the inbox, which holds every request that waits for the user.

use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

use super::{AgentId, CallId, SessionId, Timestamp};

/// A request for approval or a question that has no answer yet.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct InboxItem {
    /// It has only ASCII letters, digits and `-`, and never comes to stand for another request.
    pub id: String,
    pub session: SessionId,
    /// The start of the session's first prompt.
    pub title: String,
    #[schema(value_type = String)]
    pub workspace: PathBuf,
    /// The agent that asks.
    pub agent: AgentId,
    pub call: CallId,
    /// When it was asked, in RFC 3339.
    pub asked: String,
    #[serde(skip)]
    pub at: Timestamp,
    /// The question, or the whole command or change that is to be approved.
    pub text: String,
    #[serde(flatten)]
    pub kind: InboxKind,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum InboxKind {
    Approval {
        tool: String,
        /// Why the call needs approval.
        reason: String,
        /// What `always` would allow in this project from now on. It is empty if that is no more than a plain yes.
        always_allows: Vec<String>,
    },
    Question {
        choices: Vec<String>,
        multi_select: bool,
    },
}

impl InboxKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Approval { .. } => "approval",
            Self::Question { .. } => "question",
        }
    }
}
