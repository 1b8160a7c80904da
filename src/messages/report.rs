//! Defines the report of what a session has really done. Nothing in it is a model's claim.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

use super::text::{count, one_line};
use super::{AgentId, FileChange, SessionId, Spent, Status};

/// The short form names at most this many files.
const MAX_NAMED_FILES: usize = 5;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SessionReport {
    pub session: SessionId,
    pub title: String,
    #[schema(value_type = String)]
    pub workspace: PathBuf,
    pub status: Status,
    #[serde(flatten)]
    pub work: ReportedWork,
    pub cost: Spent,
    /// The running time of all turns.
    pub duration_ms: u64,
}

/// What the agents of a session have done, over all its turns.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct ReportedWork {
    /// Why the last run gave no answer.
    pub reason: Option<String>,
    pub caveats: Vec<String>,
    /// The branch to which a session in a worktree has committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The branches of the sub-agents whose work hakase has not merged.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unmerged_branches: BTreeSet<String>,
    pub files: Vec<FileChange>,
    pub commands: Vec<ReportedCommand>,
    /// The latest result of each check.
    pub checks: Vec<ReportedCheck>,
    pub sources: Vec<ReportedSource>,
    pub approvals: Vec<ReportedApproval>,
    /// The calls that were cut off after they had begun to act.
    pub unknown_effects: Vec<ReportedCall>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ReportedCall {
    pub agent: AgentId,
    pub tool: String,
    pub summary: String,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ReportedCommand {
    pub agent: AgentId,
    pub command: String,
    /// It is `None` while the command runs, and if it was cut off.
    pub ok: Option<bool>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ReportedCheck {
    pub command: String,
    pub ok: bool,
    /// Whether no file but prose has been changed since.
    pub after_last_edit: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ReportedSource {
    pub url: String,
    /// Why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ReportedApproval {
    pub action: String,
    pub reason: String,
    /// It is `None` while the request waits.
    pub approved: Option<bool>,
}

impl ReportedCheck {
    pub fn verdict(&self) -> &'static str {
        match (self.ok, self.after_last_edit) {
            (true, true) => "passed",
            (true, false) => "passed, but before the last edit",
            (false, true) => "failed",
            (false, false) => "failed, before the last edit",
        }
    }
}

impl SessionReport {
    /// Returns a line for the end of an alert. It is empty if the session has neither changed nor run anything.
    pub fn short_form(&self) -> String {
        let ReportedWork { files, commands, checks, unknown_effects, .. } = &self.work;
        let mut parts = Vec::new();
        if !files.is_empty() {
            let names: Vec<&str> =
                files.iter().take(MAX_NAMED_FILES).map(|file| file.path.as_str()).collect();
            let more = if files.len() > MAX_NAMED_FILES { ", …" } else { "" };
            let place = self
                .work
                .branch
                .as_ref()
                .map(|branch| format!(" on the branch {branch}"))
                .unwrap_or_default();
            parts.push(format!(
                "changed {} ({}{more}){place}",
                count(files.len(), "file"),
                one_line(&names.join(", "), 300)
            ));
        }
        parts.extend((!commands.is_empty()).then(|| format!("ran {}", count(commands.len(), "command"))));
        parts.extend(
            checks.iter().map(|check| format!("{} {}", one_line(&check.command, 60), check.verdict())),
        );
        parts.extend(
            (!unknown_effects.is_empty())
                .then(|| format!("left {}", count(unknown_effects.len(), "unknown effect"))),
        );
        if parts.is_empty() {
            return String::new();
        }
        format!(
            "\n\nIt {}; cost {}. See `hakase report {}`.",
            parts.join("; "),
            self.cost.cost(),
            self.session
        )
    }
}
