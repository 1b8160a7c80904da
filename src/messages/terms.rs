//! The tools, permissions and limits of a turn. They are stored with its prompt, so a resume keeps them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Limits;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The orchestrator's tools.
    pub toolsets: Vec<Toolset>,
    pub roots: Roots,
    pub instruction: String,
    pub context_tokens: Option<u64>,
    pub max_parallel_agents: usize,
    pub delegate_timeout_seconds: u64,
    pub clarify_expiry_seconds: u64,
    #[serde(default)]
    pub limits: Limits,
}

impl Terms {
    /// The most characters in one tool result, however large the window.
    const MAX_RESULT_CHARS: usize = 32_000;
    const MIN_RESULT_CHARS: usize = 2_000;

    /// Whether a window is so small that the prompt and the default tools must shrink.
    pub fn is_small(context_tokens: Option<u64>) -> bool {
        context_tokens.is_some_and(|tokens| tokens < 16_000)
    }

    /// The most characters in one tool result: about a quarter of the window, at three to a token.
    pub fn result_chars(context_tokens: Option<u64>) -> usize {
        let share = context_tokens.and_then(|tokens| usize::try_from(tokens / 4 * 3).ok());
        share.unwrap_or(usize::MAX).clamp(Self::MIN_RESULT_CHARS, Self::MAX_RESULT_CHARS)
    }
}

/// A family of tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Toolset {
    Files,
    Exec,
    Delegate,
    Clarify,
    Vision,
    Tasks,
}

/// Where the file tools may go, as absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roots {
    pub write: Vec<PathBuf>,
    /// Readable in addition to `write`.
    pub read: Vec<PathBuf>,
    /// Wins over both.
    pub deny: Vec<PathBuf>,
}
