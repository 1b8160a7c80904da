//! The front end for other agents: an MCP server with which they hand tasks over, and follow them.
//!
//! A task is a detached session, so it outlives its caller and this server, which holds nothing. `tools` has what a
//! caller may do, `tasks` says how a task stands, and `prompts` offers the skills. `transport` serves all that on lines
//! of JSON or over HTTP.
//!
//! The caller is an agent, and not the user. No tool approves a request, and none takes a command that would run without
//! the checks of a tool call.

mod knowledge;
mod prompts;
mod schedules;
mod tasks;
mod tools;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CustomRequest, CustomResult, ErrorCode,
    GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, Implementation,
    ListPromptsResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::service::{Error, Result, Service};

/// A request of one of these methods reaches the handler as a custom one if its parameters cannot be read.
const METHODS: [&str; 7] =
    ["tools/list", "tools/call", "prompts/list", "prompts/get", "tasks/get", "tasks/update", "tasks/cancel"];

#[derive(Clone)]
pub struct McpServer {
    pub service: Service,
    /// The folders in which a caller may work and look. The first is the default.
    pub workspaces: Vec<PathBuf>,
    /// Whether the caller may start, steer, stop and schedule, and not only look.
    pub may_write: bool,
    /// A call holds this while it starts work. That keeps the limit on sessions exact, and lets a repeat of a call find
    /// the key of the first.
    pub starting: Arc<Mutex<()>>,
    /// This is cancelled when the caller has closed its input. A call that waits for a task then answers at once.
    pub closing: CancellationToken,
}

impl McpServer {
    /// Returns the workspace that a call names, if the server was given it, or else the default one.
    fn workspace(&self, named: Option<&str>) -> Result<PathBuf> {
        let real = named
            .filter(|named| !named.is_empty())
            .map(|named| Path::new(named).canonicalize().unwrap_or_default());
        let found = self.workspaces.iter().find(|given| real.as_ref().is_none_or(|real| real == *given));
        found.cloned().ok_or_else(|| {
            let given = Vec::from_iter(self.workspaces.iter().map(|folder| folder.display().to_string()));
            Error::Invalid(format!(
                "this server works only in {}; the user can add a folder with its flag --workspace",
                given.join(" and ")
            ))
        })
    }

    /// Returns whether a folder is one of the server's workspaces, or a worktree of one.
    fn is_served(&self, folder: &Path) -> bool {
        self.workspaces.iter().any(|given| given == folder || *given == self.service.home.origin_of(folder))
    }

    fn require_write(&self) -> Result<()> {
        match self.may_write {
            true => Ok(()),
            false => Err(Error::Invalid("this needs a token with the scope runs:write".to_owned())),
        }
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_prompts().enable_tasks().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("hakase", env!("CARGO_PKG_VERSION")))
            .with_instructions(include_str!("instructions.md").trim_end())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Response<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(self.tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Response<CallToolResponse> {
        let has_tasks =
            context.client_capabilities().is_some_and(|capabilities| capabilities.supports_tasks());
        let server = self.clone();
        // A task of its own lets a change run to its end, even if the caller hangs up halfway.
        let call = tokio::spawn(async move { server.call(request, has_tasks).await });
        call.await.map_err(|crash| ErrorData::internal_error(crash.to_string(), None))?
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Response<ListPromptsResult> {
        Ok(ListPromptsResult::with_all_items(self.prompts().await.map_err(protocol_error)?))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Response<GetPromptResponse> {
        Ok(self.prompt(request).await.map_err(protocol_error)?.into())
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Response<GetTaskResult> {
        Ok(GetTaskResult::new(self.protocol_task(&request.task_id).await.map_err(protocol_error)?))
    }

    /// A task never asks its caller for input, so there is nothing that these responses could answer.
    async fn update_task(&self, request: UpdateTaskParams, _: RequestContext<RoleServer>) -> Response<()> {
        self.find_task(&request.task_id).map(drop).map_err(protocol_error)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: RequestContext<RoleServer>) -> Response<()> {
        self.require_write().map_err(protocol_error)?;
        self.stop(&request.task_id).await.map(drop).map_err(protocol_error)
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Response<CustomResult> {
        Err(match METHODS.contains(&request.method.as_str()) {
            true => ErrorData::invalid_params(format!("the parameters do not fit {}", request.method), None),
            false => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "this server has no such method", None),
        })
    }
}

type Response<T> = std::result::Result<T, ErrorData>;

fn protocol_error(error: Error) -> ErrorData {
    match error {
        Error::Invalid(_) | Error::NotFound(_) => ErrorData::invalid_params(error.to_string(), None),
        error => ErrorData::internal_error(error.to_string(), None),
    }
}
