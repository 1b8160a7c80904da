//! Lists the server's tools, and runs a call. Each tool is a type whose fields are its arguments, and whose comments are
//! what the calling model reads.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CreateTaskResult, JsonObject,
    ToolAnnotations,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::knowledge::{ReadKnowledge, SearchKnowledge};
use super::schedules::{ChangeSchedule, ListSchedules, ScheduleTask};
use super::tasks::{ListTasks, RunTask, SteerTask, StopTask, TaskStatus};
use super::{McpServer, Response, protocol_error};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{Digest, SessionId, ToolSpec};
use crate::service::{Error, RequestKey, Result};
use crate::tools::arguments;

const TOOLS: [ToolEntry; 10] = [
    ToolEntry::of::<RunTask>(),
    ToolEntry::of::<TaskStatus>(),
    ToolEntry::of::<ListTasks>(),
    ToolEntry::of::<SteerTask>(),
    ToolEntry::of::<StopTask>(),
    ToolEntry::of::<SearchKnowledge>(),
    ToolEntry::of::<ReadKnowledge>(),
    ToolEntry::of::<ScheduleTask>(),
    ToolEntry::of::<ListSchedules>(),
    ToolEntry::of::<ChangeSchedule>(),
];

pub trait Tool: JsonSchema + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const IS_READ_ONLY: bool;

    fn run(self, server: &McpServer) -> impl Future<Output = Result<Output>> + Send;
}

/// What a tool gives back.
pub struct Output {
    /// An object.
    pub value: Value,
    pub is_error: bool,
    /// The session that the call has started, if that goes on. A caller that knows MCP's tasks gets it as one.
    pub unfinished: Option<SessionId>,
}

struct ToolEntry {
    name: &'static str,
    is_read_only: bool,
    spec: fn(&str) -> ToolSpec,
    run: fn(&McpServer, String) -> BoxFuture<'_, Result<Output>>,
}

impl ToolEntry {
    const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            is_read_only: T::IS_READ_ONLY,
            spec: arguments::spec::<T>,
            run: parse_and_run::<T>,
        }
    }
}

fn parse_and_run<T: Tool>(server: &McpServer, given: String) -> BoxFuture<'_, Result<Output>> {
    let run = async move {
        let (call, _) =
            arguments::parse::<T>(&arguments::spec::<T>(T::NAME), &given, |_| {}).map_err(Error::Invalid)?;
        call.run(server).await
    };
    run.boxed()
}

impl Output {
    pub fn of(value: Value) -> Self {
        Self { value, is_error: false, unfinished: None }
    }

    pub fn into_result(self) -> CallToolResult {
        if self.is_error {
            CallToolResult::structured_error(self.value)
        } else {
            CallToolResult::structured(self.value)
        }
    }
}

impl McpServer {
    /// Returns the tools that the caller may use.
    pub(super) fn tools(&self) -> Vec<rmcp::model::Tool> {
        let describe = |tool: &ToolEntry| {
            let ToolSpec { name, description, parameters } = (tool.spec)(tool.name);
            let schema: JsonObject = serde_json::from_str(&parameters).unwrap_or_default();
            rmcp::model::Tool::new(name, description, schema)
                .with_annotations(ToolAnnotations::new().read_only(tool.is_read_only))
        };
        TOOLS.iter().filter(|tool| tool.is_read_only || self.may_write).map(describe).collect()
    }

    /// Runs a call. Whatever the calling model could put right is a result, and not an error of the protocol.
    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
        has_tasks: bool,
    ) -> Response<CallToolResponse> {
        let Some(tool) = TOOLS.iter().find(|tool| tool.name == request.name) else {
            let hint = did_you_mean(&request.name, TOOLS.iter().map(|tool| tool.name));
            return Err(ErrorData::invalid_params(
                format!("there is no tool \"{}\"{hint}", clip(&request.name, 80)),
                None,
            ));
        };
        let run = async {
            if !tool.is_read_only {
                self.require_write()?;
            }
            (tool.run)(self, Value::Object(request.arguments.unwrap_or_default()).to_string()).await
        };
        Ok(match run.await {
            Ok(Output { unfinished: Some(session), .. }) if has_tasks => {
                let task = self.protocol_task(session.as_str()).await.map_err(protocol_error)?;
                CallToolResponse::Task(CreateTaskResult::new(task.task))
            }
            Ok(output) => output.into_result().into(),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]).into(),
        })
    }
}

/// Returns the key under which a call with this `request_id` is stored, so that a repeat of it does nothing.
pub fn request_key(request_id: Option<&str>, call: &impl Serialize) -> Option<RequestKey> {
    let key = Digest::of(format!("mcp {}", request_id.filter(|id| !id.is_empty())?).as_bytes());
    Some(RequestKey { key, content: Digest::of(&serde_json::to_vec(call).ok()?) })
}
