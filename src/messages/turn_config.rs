//! Defines the tools, permissions and limits of a turn. They are stored with its prompt, so a resume keeps
//! them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{AgentDefinition, Limits, Rules};

/// The settings that are fixed when a turn begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnConfig {
    /// The orchestrator's tools.
    pub toolsets: Vec<Toolset>,
    pub roots: Roots,
    pub instruction: String,
    pub context_tokens: Option<u64>,
    pub max_parallel_agents: usize,
    pub delegate_timeout_seconds: u64,
    /// With 0, a question never expires.
    pub clarify_expiry_seconds: u64,
    /// How long a run that has its answer waits for its background jobs.
    #[serde(default = "TurnConfig::default_job_wait_seconds")]
    pub job_wait_seconds: u64,
    /// How long a command that has set no time-out runs before it becomes a background job.
    #[serde(default = "TurnConfig::default_command_wait_seconds")]
    pub command_wait_seconds: u64,
    pub limits: Limits,
    pub sandbox: SandboxConfig,
    pub rules: Rules,
    /// The agent that the user has chosen to be the orchestrator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<AgentDefinition>>,
    /// Whether the turn only proposes a plan. Its roots are then read-only, whatever is approved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_plan: bool,
}

impl TurnConfig {
    /// The most characters in one tool result, however large the window.
    const MAX_RESULT_CHARS: usize = 32_000;
    const MIN_RESULT_CHARS: usize = 2_000;

    pub fn default_job_wait_seconds() -> u64 {
        3_600
    }

    pub fn default_command_wait_seconds() -> u64 {
        120
    }

    /// Returns whether a context window is so small that the prompt and the default tools must shrink.
    pub fn is_small(context_tokens: Option<u64>) -> bool {
        context_tokens.is_some_and(|tokens| tokens < 16_000)
    }

    /// Returns whether a context window is small enough for the full prompt and the rarely needed tools to crowd out the
    /// work.
    pub fn is_tight(context_tokens: Option<u64>) -> bool {
        context_tokens.is_some_and(|tokens| tokens < 24_000)
    }

    /// Returns the most characters in one tool result. That is about a quarter of the window, at three
    /// characters to a token.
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
    Python,
    Web,
    /// This is added to `Exec`, unless the context window is small.
    Jobs,
    Skills,
    /// This is added to the orchestrator's `Skills`.
    SkillWriting,
    Knowledge,
    Memory,
    /// This is added to the orchestrator's `Files` and `Skills`, unless the context window is tight.
    Reports,
    Schedule,
    /// This is added to `Schedule`, and replaces it in a scheduled job's run.
    Notify,
}

/// The folders that tools and commands may use, as absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roots {
    pub write: Vec<PathBuf>,
    /// The folders that are readable in addition to `write`.
    pub read: Vec<PathBuf>,
    /// The folders that are closed, even inside `write` or `read`.
    pub deny: Vec<PathBuf>,
}

impl Roots {
    /// Has the roots inside a folder stand for the same places in a copy of it. What was denied stays denied in both.
    pub fn move_into_copy(&mut self, original: &Path, copy: &Path) {
        let denied: Vec<PathBuf> =
            self.deny.iter().filter(|root| root.starts_with(original)).cloned().collect();
        // A root that holds the original stays, and opens the copy too.
        for roots in [&mut self.write, &mut self.read] {
            if roots.iter().any(|root| root != original && original.starts_with(root)) {
                roots.push(copy.to_owned());
            }
        }
        self.follow_move(original, copy);
        self.deny.extend(denied);
    }

    /// Updates the roots that lie inside a folder which has moved.
    pub fn follow_move(&mut self, from: &Path, to: &Path) {
        for root in self.write.iter_mut().chain(&mut self.read).chain(&mut self.deny) {
            if let Ok(inside) = root.strip_prefix(from) {
                *root = to.join(inside).components().collect();
            }
        }
    }
}

/// How commands are confined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxConfig {
    pub mode: SandboxMode,
    pub allow_network: bool,
    pub allow_pip_install: bool,
    /// Whether a mode that cannot start gives way to the best one that can.
    pub allow_fallback: bool,
    /// The names of the variables that commands may see, or patterns such as `AWS_*` and `*_TOKEN`.
    pub pass_env: Vec<String>,
    /// The newest version of Landlock to use, whatever the kernel offers.
    pub landlock_abi: Option<u8>,
    /// Whether to use namespaces where the system offers them.
    pub namespaces: bool,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            mode: SandboxMode::Auto,
            allow_network: true,
            allow_pip_install: true,
            allow_fallback: false,
            pass_env: Vec::new(),
            landlock_abi: None,
            namespaces: true,
        }
    }
}

impl SandboxConfig {
    /// Returns whether `pass_env` lets this variable through to commands.
    pub fn passes(&self, variable: &str) -> bool {
        self.pass_env.iter().any(|pattern| WildMatch::new(pattern).matches(variable))
    }
}

/// The sandbox that the user has asked for. The variants are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxMode {
    Off,
    Paths,
    Auto,
    Landlock,
    Bubblewrap,
}

impl SandboxMode {
    pub const NAMES: &[&str] = &["off", "paths", "auto", "landlock", "bubblewrap"];

    pub fn named(name: Option<&str>) -> Self {
        let all = [Self::Off, Self::Paths, Self::Auto, Self::Landlock, Self::Bubblewrap];
        all.into_iter().find(|mode| Some(mode.name()) == name).unwrap_or(Self::Auto)
    }

    /// Returns whether the network is open in this mode, unless `sandbox.allow_network` says otherwise.
    pub fn opens_network(self) -> bool {
        self <= Self::Auto
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
