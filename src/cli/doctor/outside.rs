//! Checks the external services: web search, the MCP servers, the collector of traces, and what editors and other
//! agents need.

use std::time::Duration;

use super::{Finding, Verdict};
use crate::cli::Context;
use crate::cli::mcp::TIMEOUT_SECONDS;
use crate::config::{Config, Search};
use crate::mcp::Servers;
use crate::messages::{ServerState, ServerView};

/// Checks the settings for web search. It makes no search, since that could cost money.
pub fn web(config: &Config) -> Finding {
    let Search { backend, endpoint, key } = &config.search;
    let hosts = &config.network.allow_hosts;
    let hosts = if hosts.is_empty() { "none".to_owned() } else { hosts.join(", ") };
    let origin = endpoint.origin().ascii_serialization();
    let detail =
        format!("searches go to {} at {origin} (not tried); private hosts allowed: {hosts}", backend.name());
    match backend.key_variable().filter(|_| key.is_none()) {
        Some(variable) => Verdict::Failed
            .finding("web", detail)
            .with_remedy(format!("Set \"web.search.api_key\" or {variable}.")),
        None => Verdict::Ok.finding("web", detail),
    }
}

/// Says where traces go, if a collector is set.
pub fn traces(config: &Config) -> Option<Finding> {
    let traces = config.traces.as_ref()?;
    let content = if traces.captures_content { "with" } else { "without" };
    Some(Verdict::Ok.finding(
        "traces",
        format!("go to {} (not tried), {content} the texts of prompts and calls", traces.origin()),
    ))
}

/// Gives the commands with which an editor or another agent starts hakase. Such a program may not have the shell's `PATH`
/// and variables.
pub fn editors(context: &Context, config: &Config) -> Finding {
    let program = std::env::current_exe().unwrap_or_else(|_| "hakase".into());
    let program = program.display();
    let finding = Verdict::Ok.finding(
        "editors",
        format!("an editor starts `{program} acp`, and another agent `{program} mcp serve`"),
    );
    match config.models.main.key_source().filter(|source| context.env.get(source).is_some()) {
        Some(variable) => finding
            .with_remedy(format!("They may not see {variable}. `hakase setup` stores the key in a file.")),
        None => finding,
    }
}

/// Starts each MCP server, and reports its state.
pub async fn mcp(context: &Context, config: &Config) -> Vec<Finding> {
    let servers = Servers::default().reconfigured(&config.mcp_config(), &context.env);
    let finding = |view: ServerView| {
        let detail = view.summary();
        match view.state {
            ServerState::Ready => Verdict::Ok.finding("mcp", detail),
            ServerState::Disabled | ServerState::Untrusted => Verdict::Skipped.finding("mcp", detail),
            ServerState::NeedsLogin => Verdict::Warning.finding("mcp", detail),
            ServerState::Starting => Verdict::Warning
                .finding("mcp", detail)
                .with_remedy("`hakase mcp list --wait 120` gives it longer."),
            _ => Verdict::Warning
                .finding("mcp", detail)
                .with_remedy("Runs go on without its tools. Start it, or mend or remove its settings."),
        }
    };
    match servers.probe(Duration::from_secs(TIMEOUT_SECONDS)).await {
        views if views.is_empty() => vec![Verdict::Ok.finding("mcp", "no MCP servers are configured")],
        views => views.into_iter().map(finding).collect(),
    }
}
