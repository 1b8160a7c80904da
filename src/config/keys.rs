//! Every key that a config file may hold, and the variables that override them.

use super::other_agents::OtherAgent;
use super::sandbox::HookConfinement;
use super::search_backend::Backend;
use super::vendors::Provider;
use crate::messages::SandboxMode;

/// The type of value that a key takes.
#[derive(Clone, Copy, Debug)]
pub enum ValueType {
    Text,
    Switch,
    /// A whole number in this range.
    Number(u64, u64),
    /// A whole number above 0, which may end in `k` or `M`.
    Count,
    /// A duration such as `30m`, which is stored in milliseconds.
    Duration,
    Dollars,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// An object of further keys.
    Section,
    /// Any JSON object.
    Object,
    /// A list of JSON objects.
    Objects,
    /// An object that gives each name a text.
    Texts,
    /// An object that gives each name a section of [`MODEL_KEYS`].
    Models,
}

const DAY: u64 = 86_400;
const MAX_TOKENS: u64 = 1_000_000_000;

/// The keys that describe a model. They stand at the top level for the main model, or in an entry of `models`.
pub const MODEL_KEYS: &[(&str, ValueType)] = &[
    ("provider", ValueType::OneOf(Provider::NAMES)),
    ("model_name", ValueType::Text),
    ("base_url", ValueType::Text),
    ("api_key", ValueType::Text),
    ("key_env", ValueType::Text),
    ("key_file", ValueType::Text),
    ("openai_api", ValueType::OneOf(&["responses", "chat"])),
    ("headers", ValueType::Object),
    ("extra_body", ValueType::Object),
    ("provider_options", ValueType::Object),
    (
        "thinking_level",
        ValueType::OneOf(&["default", "off", "on", "low", "medium", "high", "xhigh", "maximum"]),
    ),
    ("model_vision", ValueType::OneOf(&["auto", "yes", "no"])),
    ("context_tokens", ValueType::Number(1024, MAX_TOKENS)),
    ("max_output_tokens", ValueType::Number(0, MAX_TOKENS)),
    ("requests_per_minute", ValueType::Number(0, 60_000)),
];

/// All other keys. A key inside a section is written with a dot.
pub const KEYS: &[(&str, ValueType)] = &[
    ("models", ValueType::Models),
    ("role_models", ValueType::Texts),
    ("summary_model", ValueType::Text),
    ("fallback_models", ValueType::List),
    ("fallback_providers", ValueType::ListOf(Provider::NAMES)),
    ("vision_model", ValueType::Text),
    ("vision_provider", ValueType::OneOf(Provider::NAMES)),
    ("vision_base_url", ValueType::Text),
    ("vision_api_key", ValueType::Text),
    ("proxy", ValueType::Text),
    ("ca_file", ValueType::Text),
    ("web", ValueType::Section),
    ("web.allow_hosts", ValueType::List),
    ("web.client_cert", ValueType::Text),
    ("web.client_key", ValueType::Text),
    ("web.max_per_host", ValueType::Number(1, 100)),
    ("web.timeout_seconds", ValueType::Number(1, 3600)),
    ("web.max_download_mb", ValueType::Number(1, 1 << 20)),
    ("web.search", ValueType::Section),
    ("web.search.backend", ValueType::OneOf(Backend::NAMES)),
    ("web.search.url", ValueType::Text),
    ("web.search.api_key", ValueType::Text),
    ("mcpServers", ValueType::Object),
    ("mcp", ValueType::Section),
    ("mcp.servers", ValueType::Object),
    ("mcp_server_url", ValueType::Text),
    ("hooks", ValueType::Object),
    ("lsp", ValueType::Object),
    ("other_agents", ValueType::ListOf(OtherAgent::NAMES)),
    ("loop_guard", ValueType::Section),
    ("loop_guard.max_output_tokens", ValueType::Number(0, MAX_TOKENS)),
    ("loop_guard.repetition_limit", ValueType::Number(0, 1_000_000)),
    ("loop_guard.max_text_without_tool", ValueType::Number(0, MAX_TOKENS)),
    ("budget", ValueType::Section),
    ("budget.max_steps", ValueType::Count),
    ("budget.timeout", ValueType::Duration),
    ("budget.tokens", ValueType::Count),
    ("budget.usd", ValueType::Dollars),
    ("budget.unattended_tokens", ValueType::Count),
    ("notify_targets", ValueType::Objects),
    ("channels", ValueType::Object),
    ("alert_command", ValueType::Text),
    ("smtp", ValueType::Section),
    ("smtp.host", ValueType::Text),
    ("smtp.port", ValueType::Number(1, 65_535)),
    ("smtp.security", ValueType::OneOf(&["starttls", "tls", "none"])),
    ("smtp.username", ValueType::Text),
    ("smtp.password", ValueType::Text),
    ("smtp.from", ValueType::Text),
    ("fleet", ValueType::Section),
    ("fleet.store", ValueType::Text),
    ("fleet.s3", ValueType::Section),
    ("fleet.s3.endpoint", ValueType::Text),
    ("fleet.s3.region", ValueType::Text),
    ("fleet.s3.access_key_id", ValueType::Text),
    ("fleet.s3.secret_access_key", ValueType::Text),
    ("fleet.encryption_key", ValueType::Text),
    ("fleet.temporal", ValueType::Section),
    ("fleet.temporal.address", ValueType::Text),
    ("fleet.temporal.namespace", ValueType::Text),
    ("fleet.temporal.api_key", ValueType::Text),
    ("fleet.temporal.ca_file", ValueType::Text),
    ("fleet.temporal.client_cert", ValueType::Text),
    ("fleet.temporal.client_key", ValueType::Text),
    ("fleet.pool", ValueType::Text),
    ("fleet.slots", ValueType::Number(1, 1024)),
    ("fleet.lease_seconds", ValueType::Number(4, 3600)),
    ("fleet.root", ValueType::Text),
    ("fleet.setup", ValueType::Text),
    ("fleet.max_workspace_bytes", ValueType::Count),
    ("fleet.task_memory", ValueType::Count),
    ("fleet.timezone", ValueType::Text),
    ("daily_budget_tokens", ValueType::Count),
    ("daily_budget_usd", ValueType::Dollars),
    ("prices", ValueType::Object),
    ("instruction", ValueType::Text),
    ("instruction_files", ValueType::List),
    ("context_files", ValueType::Section),
    ("context_files.max_chars", ValueType::Number(0, 1_000_000)),
    ("context_files.apply_to", ValueType::List),
    ("skill_dirs", ValueType::List),
    ("knowledge_dir", ValueType::Text),
    ("knowledge_across_folders", ValueType::Switch),
    ("embedding_model", ValueType::Text),
    (
        "toolsets",
        ValueType::ListOf(&[
            "files",
            "exec",
            "python",
            "web",
            "delegate",
            "clarify",
            "vision",
            "skills",
            "knowledge",
            "memory",
            "tasks",
            "schedule",
        ]),
    ),
    ("max_parallel_agents", ValueType::Number(1, 10_000)),
    ("delegate_timeout_seconds", ValueType::Number(0, 30 * DAY)),
    ("command_wait_seconds", ValueType::Number(1, DAY)),
    ("job_wait_seconds", ValueType::Number(0, 30 * DAY)),
    ("debug", ValueType::Switch),
    ("clarify", ValueType::Section),
    ("clarify.expiry_seconds", ValueType::Number(0, 30 * DAY)),
    ("retry", ValueType::Section),
    ("retry.max_attempts", ValueType::Number(1, 10_000)),
    ("retry.base_delay_ms", ValueType::Number(0, 3_600_000)),
    ("retry.idle_seconds", ValueType::Number(1, DAY)),
    ("local", ValueType::Section),
    ("local.server", ValueType::Text),
    ("local.chat_template", ValueType::Text),
    ("local.args", ValueType::List),
    ("sandbox", ValueType::Section),
    ("sandbox.mode", ValueType::OneOf(SandboxMode::NAMES)),
    ("sandbox.hooks", ValueType::OneOf(HookConfinement::NAMES)),
    ("sandbox.allow_fallback", ValueType::Switch),
    ("sandbox.allow_network", ValueType::Switch),
    ("sandbox.allow_pip_install", ValueType::Switch),
    ("sandbox.pass_env", ValueType::List),
    ("sandbox.landlock_abi", ValueType::Number(0, 255)),
    ("sandbox.namespaces", ValueType::Switch),
    ("sandbox.workspace_roots", ValueType::List),
    ("sandbox.read_roots", ValueType::List),
    ("sandbox.deny_roots", ValueType::List),
    ("sandbox.permissions", ValueType::Object),
    ("sandbox.allowed_commands", ValueType::List),
    ("sandbox.deny_patterns", ValueType::List),
    ("sandbox.ask_commands", ValueType::List),
    ("approval", ValueType::Section),
    ("approval.mode", ValueType::OneOf(&["interactive", "allow", "deny"])),
    ("approval.expiry_seconds", ValueType::Number(0, 30 * DAY)),
    ("show_thinking", ValueType::Switch),
    ("notify", ValueType::Switch),
    ("theme", ValueType::Text),
    ("retention_days", ValueType::Number(0, 36_500)),
    ("worktree", ValueType::Section),
    ("worktree.prepare", ValueType::Text),
    ("undo", ValueType::Section),
    ("undo.max_files", ValueType::Number(0, 10_000_000)),
    ("undo.max_mb", ValueType::Number(1, 1 << 30)),
];

/// Keys that many other programs use too. Such a key marks a project's `config.json` as ours only if it contains
/// one of the inner keys that are listed with it.
pub const GENERIC_KEYS: &[(&str, &[&str])] = &[
    ("models", &["model_name"]),
    ("web", &["allow_hosts", "backend", "client_cert", "max_per_host", "max_download_mb"]),
    ("budget", &["max_steps", "timeout", "tokens", "usd", "unattended_tokens"]),
    ("smtp", &[]),
    ("channels", &[]),
    ("hooks", &["command", "url"]),
    ("lsp", &["command"]),
    ("prices", &["input"]),
    ("worktree", &["prepare"]),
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

/// The environment variables that override a setting, each with its key.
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

/// Returns the type of a key, which may be written in any letter case.
pub fn find(name: &str) -> Option<ValueType> {
    MODEL_KEYS
        .iter()
        .chain(KEYS)
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value_type)| *value_type)
}

/// Returns all known keys, including those in [`NOT_HONOURED`].
pub fn recognised() -> impl Iterator<Item = &'static str> {
    MODEL_KEYS.iter().chain(KEYS).map(|(key, _)| *key).chain(NOT_HONOURED.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_key_and_variable() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
        let keys = recognised().filter(|key| !matches!(find(key), Some(ValueType::Section)));
        for name in keys.chain(VARIABLES.iter().map(|(variable, _)| *variable)) {
            assert!(manual.contains(&format!("`{name}`")), "{name} is not in docs/settings.md");
        }
    }
}
