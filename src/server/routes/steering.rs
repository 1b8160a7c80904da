//! The routes that steer, stop, resume, undo and fork a session.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::sessions::{SessionDetails, details};
use super::task_options::{self, KeyHeader, NewLimits};
use crate::messages::{AgentId, SessionId, Status};
use crate::server::client::Client;
use crate::server::extract::{JsonBody, Object, Path, require_words, within};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Error, UndoLine, UndoRequest, UserInput};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(send_message))
        .routes(routes!(stop_session))
        .routes(routes!(resume_session))
        .routes(routes!(undo_turn))
        .routes(routes!(fork_session))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Message {
    #[schema(example = "Leave the docs alone")]
    text: String,
    /// The sub-agent to steer. By default the orchestrator gets the message.
    agent: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Stop {
    /// The one sub-agent to end. By default the whole session stops.
    agent: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resume {
    /// These replace the limits of the turn.
    #[schema(value_type = Option<NewLimits>)]
    limits: Option<Object<NewLimits>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Undo {
    /// The turn, counted from 1. By default it is the latest that has something to undo.
    #[schema(minimum = 1, maximum = 1_000_000)]
    turn: Option<usize>,
    /// Whether to revert changes that may be the user's own too.
    all: Option<bool>,
    /// Whether only to say what would be done.
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Undone {
    /// It is null if nothing is left to undo.
    turn: Option<usize>,
    /// Each file's `action` is `restore`, `remove`, `keep`, `lost` or `failed`.
    files: Vec<UndoLine>,
    /// Why the turn may have changed more than `files` shows.
    gap: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Fork {
    /// The name of the copy. By default it is random.
    id: Option<String>,
}

/// Send a message
///
/// A running agent hears it at its next model call. Any other session goes on with it, unless it waits for an
/// approval. For a session that was stopped, it is a new prompt.
#[utoipa::path(
    post, path = "/v1/sessions/{id}/messages", tag = "sessions", params(("id" = String, Path), KeyHeader), request_body = Message,
    responses((status = 202, description = "The message is stored.", body = SessionDetails))
)]
async fn send_message(
    app: Client,
    Path(id): Path<SessionId>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<Message>,
) -> Result<(StatusCode, Json<SessionDetails>)> {
    let request_key = KeyHeader::of(&headers)?.for_request(&(&id, &body));
    require_words("text", &body.text)?;
    let agent = find_agent(&app, &id, body.agent.as_deref())?;
    app.require_workspace_of(&id)?;
    let _turn = if request_key.is_some() { Some(app.sending.lock().await) } else { None };
    if task_options::earlier_session(&app, request_key.as_ref()).await?.is_none() {
        if !app.is_held(&id) {
            app.require_room_for_session()?;
        }
        let input = UserInput { request_key, ..UserInput::text(body.text) };
        match agent.is_orchestrator() {
            true => app.converse(&id, input).await?,
            false => app.carrying_on(&id, app.send(&id, agent, input)).await?,
        }
    }
    Ok((StatusCode::ACCEPTED, details(&app, &id)?))
}

/// Stop a session and its background jobs, or one sub-agent
///
/// The session can be resumed. Until then, its requests are not in the inbox.
#[utoipa::path(
    post, path = "/v1/sessions/{id}/stop", tag = "sessions", params(("id" = String, Path)), request_body = Option<Stop>,
    responses((status = 200, description = "The session.", body = SessionDetails))
)]
async fn stop_session(
    app: Client,
    Path(id): Path<SessionId>,
    JsonBody(body): JsonBody<Stop>,
) -> Result<Json<SessionDetails>> {
    match find_agent(&app, &id, body.agent.as_deref())? {
        agent if agent.is_orchestrator() => drop(app.stop(&id).await?),
        agent => app.carrying_on(&id, app.cancel_agent(&id, agent)).await?,
    }
    details(&app, &id)
}

/// Carry an unfinished session on
#[utoipa::path(
    post, path = "/v1/sessions/{id}/resume", tag = "sessions", params(("id" = String, Path)), request_body = Option<Resume>,
    responses((status = 200, description = "The session. One that is complete stays so.", body = SessionDetails))
)]
async fn resume_session(
    app: Client,
    Path(id): Path<SessionId>,
    JsonBody(body): JsonBody<Resume>,
) -> Result<Json<SessionDetails>> {
    let limits = task_options::limits(&app, body.limits)?;
    require_idle(&app, &id).await?;
    let _turn = app.starting.lock().await;
    app.require_room_for_session()?;
    app.resume_detached(&id, limits).await?;
    details(&app, &id)
}

/// Revert the file changes of a turn
#[utoipa::path(
    post, path = "/v1/sessions/{id}/undo", tag = "sessions", params(("id" = String, Path)), request_body = Option<Undo>,
    responses((status = 200, description = "What was done, or would be.", body = Undone))
)]
async fn undo_turn(
    app: Client,
    Path(id): Path<SessionId>,
    JsonBody(body): JsonBody<Undo>,
) -> Result<Json<Undone>> {
    let request = UndoRequest {
        turn: within("turn", body.turn, 1..=1_000_000)?,
        includes_doubtful: body.all.unwrap_or(false),
    };
    require_idle(&app, &id).await?;
    let Some(preview) = app.preview_undo(&id, request).await? else {
        return Ok(Json(Undone { turn: None, files: Vec::new(), gap: None }));
    };
    let turn = Some(preview.turn.0);
    let gap = preview.gap.clone();
    let files = if body.dry_run.unwrap_or(false) { preview.lines } else { app.undo(preview).await?.lines };
    Ok(Json(Undone { turn, files, gap }))
}

/// Copy a session that is not running
///
/// The copy works in the same folder, and waits for a message or a resume.
#[utoipa::path(
    post, path = "/v1/sessions/{id}/fork", tag = "sessions", params(("id" = String, Path)), request_body = Option<Fork>,
    responses((status = 201, description = "The copy.", body = SessionDetails))
)]
async fn fork_session(
    app: Client,
    Path(id): Path<SessionId>,
    JsonBody(body): JsonBody<Fork>,
) -> Result<(StatusCode, Json<SessionDetails>)> {
    require_idle(&app, &id).await?;
    let name = task_options::new_session_id(&app, body.id.as_deref())?;
    Ok((StatusCode::CREATED, details(&app, &app.fork(&id, Some(name)).await?)?))
}

fn find_agent(app: &Client, session: &SessionId, name: Option<&str>) -> Result<AgentId> {
    app.session(session)?;
    app.find_agent(session, name).map_err(|error| match error {
        Error::NotFound(cause) => Problem::unusable("agent", cause),
        error => error.into(),
    })
}

async fn require_idle(app: &Client, id: &SessionId) -> Result<()> {
    app.require_workspace_of(id)?;
    app.await_release(id).await?;
    match app.session(id)?.status {
        Status::Running => {
            Err(Problem::conflict(format!("session \"{id}\" is running; stop it, or wait for its end")))
        }
        _ if app.is_held(id) => Err(Problem::conflict(format!(
            "session \"{id}\" is open in a terminal; do that there, or close it"
        ))),
        _ => Ok(()),
    }
}
