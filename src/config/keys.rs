//! Every key that a config file may hold, and the variables that override them.

use super::{Backend, Provider};
use crate::messages::SandboxMode;

/// What a key's value looks like.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Text,
    Switch,
    /// A whole number in this range.
    Number(u64, u64),
    /// A whole number above 0, which may end in `k` or `M`.
    Count,
    /// In milliseconds, from a text such as `30m`.
    Duration,
    Dollars,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// An object of further keys.
    Section,
    /// Any JSON object.
    Object,
    /// A list of them.
    Objects,
    /// An object that gives each name a section of [`MODEL_KEYS`].
    Models,
}

const DAY: u64 = 86_400;
const MAX_TOKENS: u64 = 1_000_000_000;

/// These describe a model: the main one at the top level, or a named one.
pub const MODEL_KEYS: &[(&str, Shape)] = &[
    ("provider", Shape::OneOf(Provider::NAMES)),
    ("model_name", Shape::Text),
    ("base_url", Shape::Text),
    ("api_key", Shape::Text),
    ("key_env", Shape::Text),
    ("key_file", Shape::Text),
    ("openai_api", Shape::OneOf(&["responses", "chat"])),
    ("headers", Shape::Object),
    ("extra_body", Shape::Object),
    ("provider_options", Shape::Object),
    (
        "thinking_level",
        Shape::OneOf(&["default", "off", "on", "low", "medium", "high", "xhigh", "maximum", "max"]),
    ),
    ("model_vision", Shape::OneOf(&["auto", "yes", "no"])),
    ("context_tokens", Shape::Number(1024, MAX_TOKENS)),
    ("max_output_tokens", Shape::Number(0, MAX_TOKENS)),
    ("requests_per_minute", Shape::Number(0, 60_000)),
];

pub const KEYS: &[(&str, Shape)] = &[
    ("models", Shape::Models),
    ("role_models", Shape::Section),
    ("role_models.orchestrator", Shape::Text),
    ("role_models.general_purpose", Shape::Text),
    ("role_models.code_interpreter", Shape::Text),
    ("role_models.web_researcher", Shape::Text),
    ("summary_model", Shape::Text),
    ("fallback_models", Shape::List),
    ("fallback_providers", Shape::ListOf(Provider::NAMES)),
    ("vision_model", Shape::Text),
    ("vision_provider", Shape::OneOf(Provider::NAMES)),
    ("vision_base_url", Shape::Text),
    ("vision_api_key", Shape::Text),
    ("proxy", Shape::Text),
    ("ca_file", Shape::Text),
    ("web", Shape::Section),
    ("web.allow_hosts", Shape::List),
    ("web.client_cert", Shape::Text),
    ("web.client_key", Shape::Text),
    ("web.max_per_host", Shape::Number(1, 100)),
    ("web.timeout_seconds", Shape::Number(1, 3600)),
    ("web.max_download_mb", Shape::Number(1, 1 << 20)),
    ("web.search", Shape::Section),
    ("web.search.backend", Shape::OneOf(Backend::NAMES)),
    ("web.search.url", Shape::Text),
    ("web.search.api_key", Shape::Text),
    ("mcpServers", Shape::Object),
    ("mcp", Shape::Section),
    ("mcp.servers", Shape::Object),
    ("mcp_server_url", Shape::Text),
    ("loop_guard", Shape::Section),
    ("loop_guard.max_output_tokens", Shape::Number(0, MAX_TOKENS)),
    ("loop_guard.repetition_limit", Shape::Number(0, 1_000_000)),
    ("loop_guard.max_text_without_tool", Shape::Number(0, MAX_TOKENS)),
    ("budget", Shape::Section),
    ("budget.max_steps", Shape::Count),
    ("budget.timeout", Shape::Duration),
    ("budget.tokens", Shape::Count),
    ("budget.usd", Shape::Dollars),
    ("budget.unattended_tokens", Shape::Count),
    ("notify_targets", Shape::Objects),
    ("alert_command", Shape::Text),
    ("smtp", Shape::Section),
    ("smtp.host", Shape::Text),
    ("smtp.port", Shape::Number(1, 65_535)),
    ("smtp.security", Shape::OneOf(&["starttls", "tls", "none"])),
    ("smtp.username", Shape::Text),
    ("smtp.password", Shape::Text),
    ("smtp.from", Shape::Text),
    ("daily_budget_tokens", Shape::Count),
    ("daily_budget_usd", Shape::Dollars),
    ("prices", Shape::Object),
    ("instruction", Shape::Text),
    ("instruction_files", Shape::List),
    ("context_files", Shape::Section),
    ("context_files.max_chars", Shape::Number(0, 1_000_000)),
    (
        "context_files.apply_to",
        Shape::ListOf(&["orchestrator", "web_researcher", "code_interpreter", "general_purpose"]),
    ),
    ("skill_dirs", Shape::List),
    ("knowledge_dir", Shape::Text),
    (
        "toolsets",
        Shape::ListOf(&[
            "files",
            "exec",
            "python",
            "web",
            "delegate",
            "clarify",
            "vision",
            "skills",
            "knowledge",
            "tasks",
            "schedule",
        ]),
    ),
    ("max_parallel_agents", Shape::Number(1, 10_000)),
    ("delegate_timeout_seconds", Shape::Number(0, 30 * DAY)),
    ("job_wait_seconds", Shape::Number(0, 30 * DAY)),
    ("debug", Shape::Switch),
    ("clarify", Shape::Section),
    ("clarify.expiry_seconds", Shape::Number(0, 30 * DAY)),
    ("retry", Shape::Section),
    ("retry.max_attempts", Shape::Number(1, 10_000)),
    ("retry.base_delay_ms", Shape::Number(0, 3_600_000)),
    ("retry.idle_seconds", Shape::Number(1, DAY)),
    ("local", Shape::Section),
    ("local.server", Shape::Text),
    ("local.chat_template", Shape::Text),
    ("local.args", Shape::List),
    ("sandbox", Shape::Section),
    ("sandbox.mode", Shape::OneOf(SandboxMode::NAMES)),
    ("sandbox.allow_fallback", Shape::Switch),
    ("sandbox.allow_network", Shape::Switch),
    ("sandbox.allow_pip_install", Shape::Switch),
    ("sandbox.pass_env", Shape::List),
    ("sandbox.landlock_abi", Shape::Number(0, 255)),
    ("sandbox.namespaces", Shape::Switch),
    ("sandbox.workspace_roots", Shape::List),
    ("sandbox.read_roots", Shape::List),
    ("sandbox.deny_roots", Shape::List),
    ("sandbox.permissions", Shape::Object),
    ("sandbox.allowed_commands", Shape::List),
    ("sandbox.deny_patterns", Shape::List),
    ("sandbox.ask_commands", Shape::List),
    ("approval", Shape::Section),
    ("approval.mode", Shape::OneOf(&["interactive", "allow", "deny"])),
    ("approval.expiry_seconds", Shape::Number(0, 30 * DAY)),
    ("show_thinking", Shape::Switch),
    ("notify", Shape::Switch),
    ("theme", Shape::Text),
    ("retention_days", Shape::Number(0, 36_500)),
    ("undo", Shape::Section),
    ("undo.max_files", Shape::Number(0, 10_000_000)),
    ("undo.max_mb", Shape::Number(1, 1 << 30)),
];

/// Many programs have settings of these names. One shows that a project's file is ours only with one of these inside.
pub const COMMONPLACE: &[(&str, &[&str])] = &[
    ("models", &["model_name"]),
    ("web", &["allow_hosts", "backend", "client_cert", "max_per_host", "max_download_mb"]),
    ("budget", &["max_steps", "timeout", "tokens", "usd", "unattended_tokens"]),
    ("smtp", &[]),
    ("prices", &["input"]),
    ("undo", &["max_files", "max_mb"]),
    ("headers", &[]),
    ("notify", &[]),
    ("retention_days", &[]),
    ("theme", &[]),
    ("proxy", &[]),
    ("key_file", &[]),
    ("ca_file", &[]),
];

/// Keys of the Go hakase that this version reads past. Each gets a notice, so that nobody relies on it.
pub const NOT_HONOURED: &[&str] =
    &["chat_buffer_size", "env_overrides", "sandbox.risk_threshold", "task_checkpoint"];

pub const VARIABLES: &[(&str, &str)] = &[
    ("HAKASE_PROVIDER", "provider"),
    ("HAKASE_MODEL", "model_name"),
    ("HAKASE_BASE_URL", "base_url"),
    ("HAKASE_API_KEY", "api_key"),
    ("HAKASE_DEBUG", "debug"),
    ("HAKASE_SUMMARY_MODEL", "summary_model"),
    ("HAKASE_VISION_MODEL", "vision_model"),
    ("HAKASE_VISION_BASE_URL", "vision_base_url"),
    ("HAKASE_VISION_API_KEY", "vision_api_key"),
    ("HAKASE_VISION_PROVIDER", "vision_provider"),
    ("HAKASE_MODEL_VISION", "model_vision"),
    ("HAKASE_MAX_OUTPUT_TOKENS", "loop_guard.max_output_tokens"),
];

pub fn find(name: &str) -> Option<Shape> {
    MODEL_KEYS.iter().chain(KEYS).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, shape)| *shape)
}

/// The keys that we honour and those that we only recognise.
pub fn recognised() -> impl Iterator<Item = &'static str> {
    MODEL_KEYS.iter().chain(KEYS).map(|(key, _)| *key).chain(NOT_HONOURED.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_key_and_variable() {
        let manual = concat!(
            include_str!("../../docs/configuration.md"),
            include_str!("../../docs/models.md"),
            include_str!("../../docs/sandbox.md"),
            include_str!("../../docs/approvals.md"),
            include_str!("../../docs/tui.md"),
            include_str!("../../docs/research.md"),
            include_str!("../../docs/mcp.md"),
            include_str!("../../docs/skills.md"),
            include_str!("../../docs/knowledge.md"),
            include_str!("../../docs/rules.md"),
            include_str!("../../docs/schedules.md"),
            include_str!("../../docs/daemon.md"),
            include_str!("../../docs/notifications.md"),
            include_str!("../../docs/tools.md"),
            include_str!("../../docs/data.md"),
            include_str!("../../docs/long-tasks.md")
        );
        let keys = recognised().filter(|key| !matches!(find(key), Some(Shape::Section)));
        for name in keys.chain(VARIABLES.iter().map(|(variable, _)| *variable)) {
            assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
        }
    }
}
