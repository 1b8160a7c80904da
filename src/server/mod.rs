//! The HTTP API and the dashboard: a front end that the daemon runs as its `http` actor.
//!
//! A request passes through these steps:
//!
//! 1. `connections` accepts its connection, up to a limit.
//! 2. `guard` checks its `Host`, its `Origin`, its size and its token, and adds the headers that confine the response.
//! 3. A handler in `routes` reads it with `extract`, and calls the service. An error becomes a `problem`.
//!
//! The server reaches sessions as another process would: it stores what it is sent, and the daemon's scheduler runs them.
//! So it holds nothing that a restart could lose. `openapi` describes the routes from their code, and `dashboard` serves
//! the page, which is a client of those same routes. `mcp` hands its one route to the MCP server.

mod client;
mod connections;
mod dashboard;
mod extract;
mod guard;
mod markdown;
mod mcp;
mod openapi;
mod paging;
mod problem;
mod routes;
mod state;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use futures_util::FutureExt;

use self::problem::Problem;
use self::state::App;
use crate::service::{ServerInfo, ServerTask, Service};

/// Returns the task that answers requests. The listener outlasts each run of that task, so a restart keeps the port.
pub fn task(service: &Service, listener: TcpListener, info: ServerInfo) -> ServerTask {
    let service = service.clone();
    Arc::new(move || {
        let service = service.for_server();
        let listener = listener.try_clone();
        let info = info.clone();
        async move {
            let Err(error) = serve(service, listener, info).await;
            error
        }
        .boxed()
    })
}

async fn serve(
    service: Service,
    listener: io::Result<TcpListener>,
    info: ServerInfo,
) -> io::Result<std::convert::Infallible> {
    let (api, description) = routes::all().split_for_parts();
    let app = App::new(service, info, openapi::complete(description).to_json()?);
    let router = api
        .merge(dashboard::router())
        .route(mcp::PATH, axum::routing::any(mcp::answer))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes only the methods in the Allow header",
            )
        })
        .layer(from_fn_with_state(app.clone(), guard::check))
        .with_state(app);
    connections::serve(listener?, router).await
}
