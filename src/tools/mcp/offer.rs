//! Which MCP tools a request carries. Past a budget, a server's tools are found with `find_tools` and then loaded.

use std::cmp::Reverse;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::mcp::{Server, Servers, Tool};
use crate::messages::text::{clip, count, one_line};
use crate::messages::{Role, ToolCall, ToolResult, ToolSpec};
use crate::tools::{PermissionDecision, Prepared, ToolOutput, arguments};

pub(super) const FIND_TOOLS: &str = "find_tools";
/// Of definitions. Those that are loaded on demand have as much again.
const BUDGET_BYTES: usize = 24_000;
/// A tool counts as at least this, so that their number stays below what providers take.
const LEAST_BYTES: usize = 500;
const FOUND_AT_ONCE: usize = 5;

/// Find and load more tools by keywords or by name. You can call them from your next reply on.
#[derive(Deserialize, JsonSchema)]
struct FindTools {
    query: String,
}

pub fn is_from_mcp(tool: &str) -> bool {
    tool.starts_with("mcp_") || tool == FIND_TOOLS
}

/// `pinned` are the tools so far, which stand in for those of a server that has not listed its own yet.
pub fn offer(
    servers: &Servers,
    role: Role,
    window: Option<u64>,
    loaded: &[String],
    pinned: &[ToolSpec],
) -> Vec<ToolSpec> {
    // An eighth of the window, at four bytes to a token.
    let budget = window.map_or(BUDGET_BYTES, |tokens| BUDGET_BYTES.min(tokens as usize / 2));
    let known = |server: &Arc<Server>| -> Vec<ToolSpec> {
        let is_its = |spec: &&ToolSpec| {
            servers.owner(&spec.name, role).is_some_and(|owner| Arc::ptr_eq(owner, server))
        };
        match server.tools() {
            Some(tools) => tools.iter().map(|tool| tool.spec.clone()).collect(),
            None => pinned.iter().filter(is_its).cloned().collect(),
        }
    };
    let mut lists: Vec<(&str, Vec<ToolSpec>)> =
        servers.of(role).map(|server| (&*server.settings.name, known(server))).collect();
    lists.sort_by_key(|(_, specs)| weight(specs));
    let mut spent = 0;
    let (given, held): (Vec<_>, Vec<_>) = lists.into_iter().partition(|(_, specs)| {
        spent += weight(specs);
        spent <= budget
    });
    let mut specs: Vec<ToolSpec> = given.into_iter().flat_map(|(_, specs)| specs).collect();
    if held.is_empty() {
        return specs;
    }

    let mut finder = arguments::spec::<FindTools>(FIND_TOOLS);
    for (server, tools) in &held {
        let names: Vec<&str> = tools.iter().take(30).map(|tool| &*tool.name).collect();
        finder.description +=
            &format!(" {server} has {}: {}.", count(tools.len(), "tool"), clip(&names.join(", "), 300));
    }
    specs.push(finder);
    let (first, mut spent) = (specs.len(), 0);
    for spec in loaded
        .iter()
        .rev()
        .filter_map(|name| held.iter().flat_map(|(_, tools)| tools).find(|spec| spec.name == *name))
    {
        if spent >= budget {
            break;
        }
        spent += weight(std::slice::from_ref(spec));
        specs.insert(first, spec.clone());
    }
    specs
}

fn weight(specs: &[ToolSpec]) -> usize {
    specs
        .iter()
        .map(|spec| LEAST_BYTES.max(spec.name.len() + spec.description.len() + spec.parameters.len()))
        .sum()
}

pub(super) fn prepare_search(call: &ToolCall, role: Role) -> Result<Prepared, String> {
    let FindTools { query } =
        arguments::parse(&arguments::spec::<FindTools>(FIND_TOOLS), &call.arguments, |_| {})?;
    Ok(Prepared {
        summary: one_line(&query, 500),
        ruling: PermissionDecision::Run,
        action: String::new(),
        command: None,
        needs: None,
        subject: Default::default(),
        run: Box::new(move |call| {
            Box::pin(async move { Ok(ToolOutput::Done(search(&call.services.servers, role, &query))) })
        }),
    })
}

/// A word counts for more the fewer tools have it, and double in a name.
fn search(servers: &Servers, role: Role, query: &str) -> ToolResult {
    let lists: Vec<Arc<[Tool]>> = servers.of(role).filter_map(|server| server.tools()).collect();
    let tools: Vec<&Tool> = lists.iter().flat_map(|tools| tools.iter()).collect();
    let texts: Vec<[String; 2]> = tools
        .iter()
        .map(|tool| [&tool.spec.name, &tool.spec.description].map(|text| text.to_lowercase()))
        .collect();
    let (query, mut scores) = (query.to_lowercase(), vec![0; tools.len()]);
    for word in query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(30) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let hits = texts
            .iter()
            .map(|[name, about]| 2 * usize::from(name.contains(stem)) + usize::from(about.contains(stem)));
        let hits: Vec<usize> = hits.collect();
        let rarity = 1_000_000 / hits.iter().filter(|hit| **hit > 0).count().max(1);
        scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += hit * rarity);
    }
    let is_named = |tool: &Tool| {
        query
            .split([' ', ','])
            .any(|word| [&tool.own_name, &tool.spec.name].iter().any(|name| name.eq_ignore_ascii_case(word)))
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
    // The best one last, where it is the last to be unloaded.
    ToolResult {
        loads: found.iter().rev().map(|(_, tool)| tool.spec.name.clone()).collect(),
        ..ToolResult::success(text)
    }
}
