//! Runs a model's calls to the tools of MCP servers.

mod exchange;
mod form;
mod offer;
mod pages;
pub(super) mod prompts;
mod resources;

use std::sync::Arc;

use serde_json::{Map, Value, json};

pub use offer::{is_from_mcp, offered_specs};

use self::exchange::{Exchange, Reply};
use super::call::run_blocking;
use super::{PreparedCall, ToolContext, ToolError, ToolOutput, permission};
use crate::images;
use crate::mcp::{Output, Server, Servers};
use crate::messages::text::{clip, did_you_mean, one_line};
use crate::messages::{AgentDefinition, Effect, Rules, ToolCall, ToolResult};

const MAX_IMAGES: usize = 8;
/// The result of a call that may have reached its server before hakase stopped.
pub const INTERRUPTED: &str = "This call was interrupted because hakase stopped or crashed. Its effect is unknown: the \
                               server may have done all, part or none of it. Check before you repeat it.";

/// Prepares a call to an MCP tool, `find_tools` or `read_mcp_resource`. It returns `None` if the tool belongs to no
/// server that this agent can use. A tool can be called even if `find_tools` has not loaded it.
pub fn prepare(
    call: &ToolCall,
    servers: &Servers,
    agent: &AgentDefinition,
    rules: &Rules,
) -> Option<Result<PreparedCall, String>> {
    servers.start_those_of(agent);
    servers.of(agent).next()?;
    match call.name.as_str() {
        offer::FIND_TOOLS => return Some(offer::prepare_search(call)),
        resources::NAME => return Some(resources::prepare(call, servers, agent, rules)),
        _ => {}
    }
    let server = servers.owner(&call.name, agent)?.clone();
    let name = call.name.clone();
    Some(arguments(call).map(|arguments| {
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        PreparedCall {
            summary: one_line(&arguments.values().map(words).collect::<Vec<_>>().join(", "), 500),
            permission: permission::judge(rules, &name, None),
            action: format!("{:#}", Value::from(arguments.clone())),
            arguments: arguments.clone(),
            command: None,
            needs: None,
            subjects: Vec::new(),
            run: Box::new(move |context| Box::pin(run(context, server, name, arguments))),
        }
    }))
}

fn arguments(call: &ToolCall) -> Result<Map<String, Value>, String> {
    let parse = || serde_json::from_str(&call.arguments).map_err(|error| format!("Nothing was run: {error}"));
    call.flaw.clone().map_or_else(parse, Err)
}

async fn run(
    context: ToolContext,
    server: Arc<Server>,
    name: String,
    arguments: Map<String, Value>,
) -> Result<ToolOutput, ToolError> {
    let mut exchange = Exchange::open(&context, &server)?;
    let has_begun = context.stored_intent()?.is_some();
    if has_begun && !exchange.can_go_on() {
        exchange.keep_answers().await?;
        return Err([vec![INTERRUPTED.to_owned()], exchange.dialogue].concat().join("\n").into());
    }
    let lead = if has_begun { INTERRUPTED } else { "Nothing was run." };
    exchange.connect().await.map_err(|problem| format!("{lead} {}", describe(&server, &problem)))?;
    let Some(tool) = server.tool(&name) else {
        let hint = did_you_mean(&name, server.view().tools.iter().map(String::as_str));
        let text =
            format!("The MCP server \"{}\" has no tool \"{}\"{hint}", server.settings.name, clip(&name, 100));
        return Ok(ToolOutput::Done(ToolResult { was_invalid: !has_begun, ..ToolResult::failure(text) }));
    };
    if !tool.is_read_only {
        context.record_intent(Effect::Request)?;
    }
    let requested_url = pages::requested_url(&tool, &arguments);
    let mut params = json!({"name": tool.original_name, "arguments": arguments});
    let mut reply = exchange.run("tools/call", params.clone()).await?;
    if demands_task(&reply) {
        params["task"] = json!({});
        reply = exchange.run("tools/call", params).await?;
    }
    let mut output = output_of(&context, &server, reply, &exchange.dialogue);
    pages::record_visit(&context, &server, &tool, requested_url, &mut output)?;
    into_result(&context, &name, output).await.map(ToolOutput::Done)
}

/// Returns whether a server of the older protocol has refused a call, without running it, because the call did not ask
/// for a task. The MCP library drops the part of a tool's description that says so beforehand. Some servers give the
/// refusal as an error, and others as the tool's result.
fn demands_task(reply: &Reply) -> bool {
    let refusal = match reply {
        Ok(result) if result["isError"] == true => result["content"][0]["text"].as_str().unwrap_or_default(),
        Ok(_) => "",
        Err(problem) => problem,
    };
    let cause = ["MCP error -32601:", "answered with error -32601:"]
        .iter()
        .find_map(|lead| refusal.strip_prefix(lead));
    cause.is_some_and(|cause| cause.to_lowercase().contains("task"))
}

/// Words a problem that completes a sentence which starts with the server's name.
fn describe(server: &Server, problem: &str) -> String {
    format!("The MCP server \"{}\" {}.", server.settings.name, problem.trim_end_matches([':', ' ']))
}

/// Returns the output of an exchange, followed by what the user was asked in it, and with secrets hidden.
fn output_of(context: &ToolContext, server: &Server, reply: Reply, dialogue: &[String]) -> Output {
    let mut output = match reply {
        Ok(result) => Output::of(&result),
        Err(problem) => Output { text: describe(server, &problem), is_error: true, images: Vec::new() },
    };
    output.text.extend(dialogue.iter().map(|line| format!("\n{line}")));
    context.services.secrets.hide_in(&mut output.text);
    output
}

async fn into_result(context: &ToolContext, name: &str, output: Output) -> Result<ToolResult, ToolError> {
    let _guard = context.services.image_decode_lock.lock().await;
    let context = context.clone();
    let name = name.to_owned();
    run_blocking(move || result(&context, &name, output)).await?
}

/// Converts a server's output to a tool result, and stores its images.
fn result(
    context: &ToolContext,
    name: &str,
    Output { text, images, is_error }: Output,
) -> Result<ToolResult, ToolError> {
    let mut result = ToolResult { text, ok: !is_error, ..ToolResult::default() };
    for (bytes, number) in images.into_iter().zip(1..) {
        let note = match (number <= MAX_IMAGES).then(|| images::prepare(bytes)) {
            Some(Ok(image)) => {
                context.services.log.store_blob(&image.bytes)?;
                result.images.push(image.to_reference(&format!("image {number} of {name}"), ""));
                format!("is of {}x{} pixels", image.original.0, image.original.1)
            }
            Some(Err(problem)) => problem.to_string(),
            None => format!("is left out: a result has at most {MAX_IMAGES}"),
        };
        result.text += &format!("\n[image {number} {note}]");
    }
    if result.text.trim().is_empty() {
        result.text =
            if is_error { "The tool failed, and gave no reason." } else { "Done; the tool gave no output." }
                .to_owned();
    }
    Ok(result)
}
