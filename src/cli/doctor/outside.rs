//! The checks of what lies outside: the search service and the MCP servers.

use std::time::Duration;

use super::{Finding, Verdict};
use crate::cli::Context;
use crate::cli::mcp::TIMEOUT_SECONDS;
use crate::config::{Config, Search};
use crate::mcp::Servers;
use crate::messages::{ServerState, ServerView};

/// No search is made, since it could cost money.
pub fn web(config: &Config) -> Finding {
    let (Search { backend, endpoint, key }, hosts) = (&config.search, &config.network.allow_hosts);
    let hosts = if hosts.is_empty() { "none".to_owned() } else { hosts.join(", ") };
    let place = endpoint.origin().ascii_serialization();
    let detail =
        format!("searches go to {} at {place} (not tried); private hosts allowed: {hosts}", backend.name());
    match backend.key_variable().filter(|_| key.is_none()) {
        Some(variable) => {
            Verdict::Failed.of("web", detail).remedy(format!("Set \"web.search.api_key\" or {variable}."))
        }
        None => Verdict::Ok.of("web", detail),
    }
}

/// Starts each server.
pub async fn mcp(context: &Context, config: &Config) -> Vec<Finding> {
    let servers = Servers::default().renewed(&config.tooling(), &context.env);
    let finding = |view: ServerView| {
        let detail = view.summary();
        match view.state {
            ServerState::Ready => Verdict::Ok.of("mcp", detail),
            ServerState::Disabled => Verdict::Skipped.of("mcp", detail),
            ServerState::Starting => {
                Verdict::Warning.of("mcp", detail).remedy("`hakase mcp list --wait 120` gives it longer.")
            }
            _ => Verdict::Warning
                .of("mcp", detail)
                .remedy("Runs go on without its tools. Start it, or mend or remove its settings."),
        }
    };
    match servers.probe(Duration::from_secs(TIMEOUT_SECONDS)).await {
        views if views.is_empty() => vec![Verdict::Ok.of("mcp", "no MCP servers are configured")],
        views => views.into_iter().map(finding).collect(),
    }
}
