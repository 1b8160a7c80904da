//! Runs a model's calls to the tools of MCP servers.

mod offer;
mod pages;

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

pub use offer::{is_from_mcp, offered_specs};

use super::call::run_blocking;
use super::{PreparedCall, ToolContext, ToolError, ToolOutput, permission};
use crate::images;
use crate::mcp::{Output, Server, Servers};
use crate::messages::text::{clip, did_you_mean, one_line};
use crate::messages::{Effect, Role, Rules, ToolCall, ToolResult};

const MAX_IMAGES: usize = 8;
/// The result of a call that may have reached its server before hakase stopped.
pub const INTERRUPTED: &str = "This call was interrupted because hakase stopped or crashed. Its effect is unknown: the \
                               server may have done all, part or none of it. Check before you repeat it.";

/// Prepares a call to an MCP tool or to `find_tools`. It returns `None` if the tool belongs to no server that this
/// role can use. A tool can be called even if `find_tools` has not loaded it.
pub fn prepare(
    call: &ToolCall,
    servers: &Servers,
    role: Role,
    rules: &Rules,
) -> Option<Result<PreparedCall, String>> {
    if call.name == offer::FIND_TOOLS && servers.of(role).next().is_some() {
        return Some(offer::prepare_search(call, role));
    }
    let server = servers.owner(&call.name, role)?.clone();
    let name = call.name.clone();
    Some(arguments(call).map(|arguments| {
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        PreparedCall {
            summary: one_line(&arguments.values().map(words).collect::<Vec<_>>().join(", "), 500),
            permission: permission::judge(rules, &name, None),
            action: format!("{:#}", Value::from(arguments.clone())),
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
    let server_name = &server.settings.name;
    let limit = server.connection_config().map(|config| config.timeout).unwrap_or_default();
    let deadline = Instant::now() + limit;
    let ready = timeout_at(deadline, server.ready()).await.unwrap_or_else(|_| Err(server.view().reason));
    let ready = ready.map_err(|reason| {
        format!("Nothing was run: the MCP server \"{server_name}\" is not available: {reason}.")
    })?;
    let tool = server.tool(&name).ok_or_else(|| {
        let hint = did_you_mean(&name, server.view().tools.iter().map(String::as_str));
        format!("The MCP server \"{server_name}\" has no tool \"{}\"{hint}", clip(&name, 100))
    })?;
    if !tool.is_read_only {
        context.record_intent(Effect::Request)?;
    }
    let requested_url = pages::requested_url(&tool, &arguments);
    let output = timeout_at(deadline, ready.call(&tool, arguments)).await.unwrap_or_else(|_| {
        let seconds = limit.as_secs_f64();
        Err(format!(
            "timed out after {seconds} s (timeout_ms). The call is cancelled, and its effect is unknown"
        ))
    });
    let failure = |problem| Output {
        text: format!("The MCP server \"{server_name}\" {problem}."),
        is_error: true,
        images: Vec::new(),
    };
    let mut output = output.unwrap_or_else(failure);
    context.services.secrets.hide_in(&mut output.text);
    pages::record_visit(&context, &server, &tool, requested_url, &mut output)?;

    let services = context.services.clone();
    let _guard = services.image_decode_lock.lock().await;
    run_blocking(move || result(&context, &name, output)).await?.map(ToolOutput::Done)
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
