//! Fetches the prompt of an MCP server that the user has invoked as a slash command.

use serde_json::{Map, Value, json};

use super::exchange::Exchange;
use crate::mcp::Prompt;
use crate::messages::ToolResult;
use crate::messages::text::{clip, did_you_mean};
use crate::skills::template::split_arguments;
use crate::tools::{ToolContext, ToolError};

/// Returns the text of the prompt that `command` names, or `None` if that names no server.
pub async fn load(
    context: &ToolContext,
    command: &str,
    arguments: &str,
) -> Result<Option<ToolResult>, ToolError> {
    let servers = &context.services.servers;
    let Some((server, name)) =
        servers.iter().find_map(|server| Some((server, server.settings.prompt_in(command)?)))
    else {
        return Ok(None);
    };
    let mut exchange = Exchange::open(context, server)?;
    let listed = tokio::time::timeout(exchange.time_limit(), server.prompts()).await;
    let prompts = listed.unwrap_or_else(|_| Err("did not answer in time".to_owned()));
    let prompts = prompts.map_err(|problem| super::describe(server, &problem))?;
    let prompt = prompts.iter().find(|prompt| prompt.name == name).ok_or_else(|| {
        let hint = did_you_mean(name, prompts.iter().map(|prompt| prompt.name.as_str()));
        format!("The MCP server \"{}\" has no prompt \"{}\"{hint}", server.settings.name, clip(name, 60))
    })?;
    let values = assign(prompt, arguments);
    if let Some((missing, _)) =
        prompt.arguments.iter().find(|(name, is_required)| *is_required && !values.contains_key(name))
    {
        return Err(format!(
            "The prompt needs its argument \"{missing}\": /{command} {}",
            prompt.argument_hint()
        )
        .into());
    }
    let reply = exchange.run("prompts/get", json!({"name": name, "arguments": values})).await?;
    let output = super::output_of(context, server, reply, &exchange.dialogue);
    super::into_result(context, command, output).await.map(Some)
}

/// Gives each word to an argument: by its name if it has the form `name=value`, and otherwise in order. The last
/// argument gets all the words that are left.
fn assign(prompt: &Prompt, arguments: &str) -> Map<String, Value> {
    let mut values = Map::new();
    let mut unnamed = Vec::new();
    for word in split_arguments(arguments) {
        match word.split_once('=').filter(|(name, _)| prompt.arguments.iter().any(|(known, _)| known == name))
        {
            Some((name, value)) => _ = values.insert(name.to_owned(), value.trim_matches(['"', '\'']).into()),
            None => unnamed.push(word),
        }
    }
    let open: Vec<&String> =
        prompt.arguments.iter().map(|(name, _)| name).filter(|name| !values.contains_key(*name)).collect();
    for (index, name) in open.iter().enumerate().take(unnamed.len()) {
        let value =
            if index + 1 == open.len() { unnamed[index..].join(" ") } else { unnamed[index].to_owned() };
        values.insert((*name).clone(), value.into());
    }
    values
}
