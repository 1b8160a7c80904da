//! Chooses the MCP tools that are sent with a model request.
//!
//! Tool definitions take up context, so they have a budget. Servers are included whole, the smallest first, while
//! they fit. The tools of the other servers are deferred: the model gets a `find_tools` tool, and the tools that it
//! finds with that are added to later requests.

use std::cmp::Reverse;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::resources;
use crate::mcp::{Server, Servers, Tool};
use crate::messages::text::{clip, count, one_line};
use crate::messages::{AgentDefinition, ToolCall, ToolResult, ToolSpec};
use crate::tools::{PermissionDecision, PreparedCall, ToolOutput, agent_rules, arguments};

pub(super) const FIND_TOOLS: &str = "find_tools";
/// The budget for the definitions that are always sent. Those that are loaded on demand have a second budget of
/// this size.
const BUDGET_BYTES: usize = 24_000;
/// A tool counts as at least this many bytes, so that the number of tools stays below what providers accept.
const MIN_TOOL_BYTES: usize = 500;
const FOUND_AT_ONCE: usize = 5;

/// Find and load more tools by keywords or by name. You can call them from your next reply on.
#[derive(Deserialize, JsonSchema)]
struct FindTools {
    query: String,
}

/// Returns whether the name is that of an MCP tool, or of one that exists only for MCP servers.
pub fn is_from_mcp(tool: &str) -> bool {
    tool.starts_with("mcp_") || tool == FIND_TOOLS || tool == resources::NAME
}

/// Returns the definitions of the MCP tools to send.
///
/// `loaded` names the tools that `find_tools` has loaded, the oldest first. `pinned` holds the tools that were sent
/// so far, which stand in for those of a server that has not listed its own yet.
pub fn offered_specs(
    servers: &Servers,
    agent: &AgentDefinition,
    window: Option<u64>,
    loaded: &[String],
    pinned: &[ToolSpec],
) -> Vec<ToolSpec> {
    // The budget is at most an eighth of the context window, at four bytes to a token.
    let budget = window.map_or(BUDGET_BYTES, |tokens| BUDGET_BYTES.min(tokens as usize / 2));
    let known = |server: &Arc<Server>| -> Vec<ToolSpec> {
        let belongs_to_server = |spec: &&ToolSpec| {
            servers.owner(&spec.name, agent).is_some_and(|owner| Arc::ptr_eq(owner, server))
        };
        match server.tools() {
            Some(tools) => tools
                .iter()
                .filter(|tool| agent_rules::may_use(agent, &tool.spec.name))
                .map(|tool| tool.spec.clone())
                .collect(),
            None => pinned.iter().filter(belongs_to_server).cloned().collect(),
        }
    };
    let mut lists: Vec<(&str, Vec<ToolSpec>)> =
        servers.of(agent).map(|server| (&*server.settings.name, known(server))).collect();
    lists.sort_by_key(|(_, specs)| cost_in_bytes(specs));
    let mut spent = 0;
    let (included, deferred): (Vec<_>, Vec<_>) = lists.into_iter().partition(|(_, specs)| {
        spent += cost_in_bytes(specs);
        spent <= budget
    });
    let mut specs: Vec<ToolSpec> = included.into_iter().flat_map(|(_, specs)| specs).collect();
    specs.extend(resources::spec(servers, agent));
    if deferred.is_empty() {
        return specs;
    }

    let mut finder = arguments::spec::<FindTools>(FIND_TOOLS);
    for (server, tools) in &deferred {
        let names: Vec<&str> = tools.iter().take(30).map(|tool| &*tool.name).collect();
        finder.description +=
            &format!(" {server} has {}: {}.", count(tools.len(), "tool"), clip(&names.join(", "), 300));
    }
    specs.push(finder);
    let first = specs.len();
    let mut spent = 0;
    for spec in loaded
        .iter()
        .rev()
        .filter_map(|name| deferred.iter().flat_map(|(_, tools)| tools).find(|spec| spec.name == *name))
    {
        if spent >= budget {
            break;
        }
        spent += cost_in_bytes(std::slice::from_ref(spec));
        specs.insert(first, spec.clone());
    }
    specs
}

/// Returns the number of bytes that these definitions count against the budget.
fn cost_in_bytes(specs: &[ToolSpec]) -> usize {
    specs
        .iter()
        .map(|spec| MIN_TOOL_BYTES.max(spec.name.len() + spec.description.len() + spec.parameters.len()))
        .sum()
}

/// Prepares a call to `find_tools`.
pub(super) fn prepare_search(call: &ToolCall) -> Result<PreparedCall, String> {
    let (FindTools { query }, arguments) =
        arguments::parse(&arguments::spec::<FindTools>(FIND_TOOLS), &call.arguments, |_| {})?;
    Ok(PreparedCall {
        summary: one_line(&query, 500),
        permission: PermissionDecision::Run,
        action: String::new(),
        arguments,
        command: None,
        needs: None,
        subjects: Vec::new(),
        run: Box::new(move |context| {
            Box::pin(async move {
                Ok(ToolOutput::Done(search(&context.services.servers, &context.grants.agent, &query)))
            })
        }),
    })
}

/// Finds the tools that best match the query, and loads them. A word counts for more the fewer tools have it, and
/// counts double in a tool's name.
fn search(servers: &Servers, agent: &AgentDefinition, query: &str) -> ToolResult {
    let lists: Vec<Arc<[Tool]>> = servers.of(agent).filter_map(|server| server.tools()).collect();
    let tools: Vec<&Tool> = lists
        .iter()
        .flat_map(|tools| tools.iter())
        .filter(|tool| agent_rules::may_use(agent, &tool.spec.name))
        .collect();
    let texts: Vec<[String; 2]> = tools
        .iter()
        .map(|tool| [&tool.spec.name, &tool.spec.description].map(|text| text.to_lowercase()))
        .collect();
    let query = query.to_lowercase();
    let mut scores = vec![0; tools.len()];
    for word in query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(30) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let hits = texts
            .iter()
            .map(|[name, about]| 2 * usize::from(name.contains(stem)) + usize::from(about.contains(stem)));
        let hits: Vec<usize> = hits.collect();
        let rarity = 1_000_000 / hits.iter().filter(|hit| **hit > 0).count().max(1);
        for (score, hit) in scores.iter_mut().zip(hits) {
            *score += hit * rarity;
        }
    }
    let is_named = |tool: &Tool| {
        query.split([' ', ',']).any(|word| {
            [&tool.original_name, &tool.spec.name].iter().any(|name| name.eq_ignore_ascii_case(word))
        })
    };
    let mut found: Vec<(usize, &Tool)> =
        scores.into_iter().zip(tools).filter(|(score, _)| *score > 0).collect();
    found.sort_by_key(|(score, tool)| (!is_named(tool), Reverse(*score), tool.spec.name.len()));
    if found.is_empty() {
        return ToolResult::failure("No tool matches. Try other words.");
    }
    let more = found.split_off(found.len().min(FOUND_AT_ONCE));
    let line = |(_, tool): &(usize, &Tool)| {
        format!("\n- {}: {}", tool.spec.name, one_line(&tool.spec.description, 200))
    };
    let mut text = format!("Loaded:{}", found.iter().map(line).collect::<String>());
    if !more.is_empty() {
        let names: Vec<&str> = more.iter().take(20).map(|(_, tool)| &*tool.spec.name).collect();
        text += &format!(
            "\nThe next of {} that also match, which you can load by name: {}",
            more.len(),
            names.join(", ")
        );
    }
    // The best match comes last, because the oldest tools are unloaded first.
    ToolResult {
        loads: found.iter().rev().map(|(_, tool)| tool.spec.name.clone()).collect(),
        ..ToolResult::success(text)
    }
}
