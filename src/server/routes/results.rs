//! The routes that show what a session is doing and has done: its actors, its diff, its report and its files.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::messages::{ActorView, FileChange, SessionId, SessionReport};
use crate::report::media_type;
use crate::server::client::Client;
use crate::server::extract::{Path, Query, within};
use crate::server::problem::Result;
use crate::server::state::App;
use crate::service::Error;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(get_tree))
        .routes(routes!(get_diff))
        .routes(routes!(get_report))
        .routes(routes!(get_file))
}

#[derive(Serialize, ToSchema)]
struct Tree {
    /// Parents come before their children. It is empty unless the session is running.
    actors: Vec<ActorView>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Turn {
    /// Only this turn, counted from 1.
    #[param(minimum = 1, maximum = 1_000_000)]
    turn: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Diff {
    files: Vec<FileChange>,
    /// Each way in which the diff may be incomplete.
    warnings: Vec<String>,
}

/// Get the supervision tree
#[utoipa::path(get, path = "/v1/sessions/{id}/tree", tag = "sessions", params(("id" = String, Path)), responses((status = 200, description = "The actors.", body = Tree)))]
async fn get_tree(State(app): State<App>, Path(id): Path<SessionId>) -> Result<Json<Tree>> {
    match app.tree(&id).await {
        // A run that is just ending refuses the question.
        Err(Error::NotRunning { .. } | Error::Failed(_)) => Ok(Json(Tree { actors: Vec::new() })),
        actors => Ok(Json(Tree { actors: actors? })),
    }
}

/// Get what the session has changed
#[utoipa::path(get, path = "/v1/sessions/{id}/diff", tag = "sessions", params(("id" = String, Path), Turn), responses((status = 200, description = "The changes.", body = Diff)))]
async fn get_diff(
    State(app): State<App>,
    Path(id): Path<SessionId>,
    Query(query): Query<Turn>,
) -> Result<Json<Diff>> {
    let diff = app.diff(&id, within("turn", query.turn, 1..=1_000_000)?).await?;
    Ok(Json(Diff { warnings: diff.warnings(), files: diff.files }))
}

/// Get what the session has really done
#[utoipa::path(get, path = "/v1/sessions/{id}/report", tag = "sessions", params(("id" = String, Path)), responses((status = 200, description = "The report.", body = SessionReport)))]
async fn get_report(State(app): State<App>, Path(id): Path<SessionId>) -> Result<Json<SessionReport>> {
    Ok(Json(app.report(&id).await?))
}

/// Download a file of the session's workspace, as it is now
///
/// It must be a file that the agent may read, with at most 15 MiB.
#[utoipa::path(
    get, path = "/v1/sessions/{id}/files/{*path}", tag = "sessions", params(("id" = String, Path), ("path" = String, Path)),
    responses((status = 200, description = "The file.", content_type = "*/*"))
)]
async fn get_file(app: Client, Path((id, path)): Path<(SessionId, String)>) -> Result<impl IntoResponse> {
    app.require_workspace_of(&id)?;
    let headers = [(header::CONTENT_TYPE, media_type(&path)), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, app.session_file(&id, path).await?))
}
