//! Serves the MCP server at `/mcp`, for the holders of tokens.

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;

use super::client::Client;
use super::extract::read_body;
use super::problem::Result;
use crate::mcp_server::McpServer;

pub const PATH: &str = "/mcp";

pub async fn answer(app: Client, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = read_body(Request::new(body)).await?;
    let server = McpServer {
        service: app.with_notices(|_| {}),
        workspaces: app.info.workspaces.clone(),
        may_write: app.may_write(),
        closing: Default::default(),
        starting: app.starting.clone(),
    };
    Ok(server.serve_http(Request::from_parts(head, Body::from(body))).await.map(Body::new))
}
