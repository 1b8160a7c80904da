//! The routes about the server itself: its health, its description, signing in and out, and what it has cost.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::server::extract::{Query, within};
use crate::server::problem::Result;
use crate::server::state::App;
use crate::service::{Scope, Token, UsageSummary};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(get_health))
        .routes(routes!(get_openapi))
        .routes(routes!(get_server))
        .routes(routes!(sign_in))
        .routes(routes!(sign_out))
        .routes(routes!(get_usage))
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
struct Server {
    version: &'static str,
    /// The folders in which a request may start work. The first is the default.
    workspaces: Vec<String>,
    /// The name of the caller's token.
    token: String,
    scopes: Vec<Scope>,
}

#[derive(Serialize, ToSchema)]
struct SignedIn {
    token: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// How many days to sum up, today included.
    #[param(minimum = 1, maximum = 366, default = 30)]
    days: Option<u64>,
}

/// Say that the server is up
#[utoipa::path(get, path = "/healthz", tag = "server", responses((status = 200, description = "It is up.", body = Health)))]
async fn get_health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Get this description
#[utoipa::path(get, path = "/openapi.json", tag = "server", responses((status = 200, description = "An OpenAPI document.", body = Object)))]
async fn get_openapi(State(app): State<App>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], app.openapi.to_string())
}

/// Get the server's workspaces, and what the token may do
#[utoipa::path(get, path = "/v1/server", tag = "server", responses((status = 200, description = "The server.", body = Server)))]
async fn get_server(State(app): State<App>, Extension(token): Extension<Token>) -> Json<Server> {
    let workspaces = app.info.workspaces.iter().map(|folder| folder.display().to_string()).collect();
    Json(Server { version: env!("CARGO_PKG_VERSION"), workspaces, token: token.name, scopes: token.scopes })
}

/// Exchange a sign-in code for a token
///
/// The code from a link of `hakase web` is sent in place of a token. It works once.
#[utoipa::path(post, path = "/v1/sign-in", tag = "server", responses((status = 200, description = "A token that lasts 30 days.", body = SignedIn)))]
async fn sign_in(State(app): State<App>, Extension(code): Extension<Token>) -> Result<Json<SignedIn>> {
    Ok(Json(SignedIn { token: app.sign_in(&code)? }))
}

/// Revoke a browser's token
///
/// A token from `hakase token create` stays valid, since programs may be using it.
#[utoipa::path(post, path = "/v1/sign-out", tag = "server", responses((status = 204, description = "The browser can forget the token.")))]
async fn sign_out(Extension(token): Extension<Token>) -> Result<StatusCode> {
    if token.is_of_browser() {
        token.revoke()?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Get the tokens and the cost by day, model and job
#[utoipa::path(get, path = "/v1/usage", tag = "usage", params(Period), responses((status = 200, description = "The sums.", body = UsageSummary)))]
async fn get_usage(State(app): State<App>, Query(period): Query<Period>) -> Result<Json<UsageSummary>> {
    Ok(Json(app.usage(within("days", period.days, 1..=366)?.unwrap_or(30)).await?))
}
