//! The `read_mcp_resource` tool, which lists and reads the resources of MCP servers. It is offered only while a server
//! has some.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::exchange::Exchange;
use crate::mcp::{Server, Servers};
use crate::messages::text::{clip, one_line};
use crate::messages::{AgentDefinition, Rules, ToolCall, ToolResult, ToolSpec};
use crate::tools::{
    PreparedCall, ToolContext, ToolError, ToolOutput, agent_rules, arguments, permission, ranking,
};

pub const NAME: &str = "read_mcp_resource";

/// Read a resource of an MCP server. Without a uri, list the server's resources.
#[derive(Deserialize, JsonSchema)]
struct ReadResource {
    server: String,
    #[serde(default)]
    uri: String,
    /// Words that narrow the list.
    #[serde(default)]
    query: String,
}

/// Returns the tool's definition, if the agent may read the resources of some server.
pub fn spec(servers: &Servers, agent: &AgentDefinition) -> Option<ToolSpec> {
    let with_resources = readable(servers, agent).filter(|server| server.has_resources());
    let names: Vec<&str> = with_resources.map(|server| server.settings.name.as_str()).collect();
    let mut spec = arguments::spec::<ReadResource>(NAME);
    spec.description += &format!(" Servers: {}.", clip(&names.join(", "), 500));
    (!names.is_empty()).then_some(spec)
}

pub fn prepare(
    call: &ToolCall,
    servers: &Servers,
    agent: &AgentDefinition,
    rules: &Rules,
) -> Result<PreparedCall, String> {
    let (tool, arguments) =
        arguments::parse::<ReadResource>(&arguments::spec::<ReadResource>(NAME), &call.arguments, |_| {})?;
    let server = readable(servers, agent).find(|server| server.settings.name == tool.server.trim()).cloned();
    let server = server.ok_or_else(|| format!("You have no MCP server \"{}\".", clip(&tool.server, 60)))?;
    let summary = one_line(&format!("{} {}{}", tool.server, tool.uri, tool.query), 500);
    Ok(PreparedCall {
        action: summary.clone(),
        summary,
        permission: permission::judge(rules, &name_in_rules(&server), None),
        arguments,
        command: None,
        needs: None,
        subjects: Vec::new(),
        run: Box::new(move |context| Box::pin(run(context, server, tool))),
    })
}

async fn run(context: ToolContext, server: Arc<Server>, tool: ReadResource) -> Result<ToolOutput, ToolError> {
    let mut exchange = Exchange::open(&context, &server)?;
    if tool.uri.trim().is_empty() {
        let listed = tokio::time::timeout(exchange.time_limit(), server.resources()).await;
        let resources = listed.unwrap_or_else(|_| Err("did not answer in time".to_owned()));
        let resources = resources.map_err(|problem| super::describe(&server, &problem))?;
        let lines: Vec<String> =
            resources.iter().map(|resource| format!("- {} ({})", resource.uri, resource.about)).collect();
        return Ok(ToolOutput::Done(ToolResult::success(ranking::search(
            &lines,
            &tool.query,
            "resource",
            context.max_output_chars(),
        ))));
    }
    let reply = exchange.run("resources/read", json!({"uri": tool.uri.trim()})).await?;
    let output = super::output_of(&context, &server, reply, &exchange.dialogue);
    super::into_result(&context, NAME, output).await.map(ToolOutput::Done)
}

fn readable<'a>(servers: &'a Servers, agent: &'a AgentDefinition) -> impl Iterator<Item = &'a Arc<Server>> {
    servers.of(agent).filter(|server| agent_rules::may_use(agent, &name_in_rules(server)))
}

/// Returns the name by which rules know the reading of a server's resources, so that `mcp_docs_*` covers it.
fn name_in_rules(server: &Server) -> String {
    format!("{}read_resource", server.settings.prefix())
}
