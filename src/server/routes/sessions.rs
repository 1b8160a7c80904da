//! The routes that start, list and describe sessions.

use std::cmp::Reverse;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::task_options::{self, KeyHeader, NewLimits};
use crate::messages::{Outcome, SessionId, Spent, Status, Timestamp};
use crate::report;
use crate::server::client::Client;
use crate::server::extract::{JsonBody, Object, Path, Query, require_words};
use crate::server::markdown;
use crate::server::paging::{Page, Paging};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Error, Planning, SessionInfo, SessionQuery, SessionRow, StartTurn, UserInput};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_sessions, start_session)).routes(routes!(get_session))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSession {
    #[schema(example = "Find the failing test and fix it")]
    prompt: String,
    /// A name of up to 80 letters, digits, `_`, `-` and `.`. By default it is random.
    id: Option<String>,
    /// One of the server's workspaces. By default it is the first.
    workspace: Option<String>,
    /// The agent that does the task.
    agent: Option<String>,
    /// The skills to load first.
    skills: Option<Vec<String>>,
    /// Whether the session works on a branch and in a checkout of its own.
    worktree: Option<bool>,
    #[schema(value_type = Option<NewLimits>)]
    limits: Option<Object<NewLimits>>,
}

#[derive(Serialize, ToSchema)]
pub struct SessionDetails {
    #[serde(flatten)]
    session: SessionRow,
    /// The answer of the last run or, at a limit, its partial result. It is empty while the session runs, and for a
    /// token without `runs:read`.
    answer: String,
    /// The answer as HTML that runs nothing and loads nothing.
    answer_html: String,
    /// The files that the answer links to.
    answer_files: Vec<String>,
    /// The answer's caveats, and what the check of its citations has found.
    warnings: Vec<String>,
    /// Why the last run gave no answer.
    reason: Option<String>,
    /// Whether it is paused at one of its limits.
    at_limit: bool,
    /// What all its turns have cost.
    cost: Spent,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only the sessions with a message, reply or result that holds all these words, and the one of this name.
    q: Option<String>,
    #[param(inline)]
    status: Option<Status>,
}

/// The order of the list, in which the most recently active session comes first.
type SortKey = Reverse<(Timestamp, SessionId)>;

/// List or search the sessions, the most recently active first
#[utoipa::path(get, path = "/v1/sessions", tag = "sessions", params(Filter, Paging), responses((status = 200, description = "One page.", body = Page<SessionRow>)))]
async fn list_sessions(
    app: Client,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<SessionRow>>> {
    let status = filter.status;
    let found: Vec<(SessionInfo, Option<String>)> = match filter.q.filter(|words| !words.trim().is_empty()) {
        Some(words) => match (app.find_session(&words.trim().into())?, app.search(words).await) {
            (_, Err(Error::Invalid(cause))) => return Err(Problem::unusable("q", cause)),
            (named, hits) => {
                let others = hits?
                    .into_iter()
                    .filter(|(session, _)| named.as_ref().is_none_or(|named| named.id != session.id));
                others
                    .map(|(session, snippet)| (session, Some(snippet)))
                    .chain(named.clone().map(|named| (named, None)))
                    .collect()
            }
        },
        None => {
            let after = paging.after::<SortKey>()?.map(|key| key.0);
            // One more than fits shows whether there is another page.
            let query = SessionQuery { after, status, limit: paging.limit()? + 1 };
            app.page_of_sessions(query).await?.into_iter().map(|session| (session, None)).collect()
        }
    };
    let wanted =
        found.into_iter().filter(|(session, _)| status.is_none_or(|status| session.status == status));
    let rows = wanted.map(|(session, snippet)| {
        (Reverse((session.updated, session.id.clone())), SessionRow::new(session, snippet))
    });
    Ok(Json(paging.page::<SortKey, _>(rows)?))
}

/// Start a session
///
/// The daemon runs it, and resumes it after a crash. It has the budget for unattended runs unless `limits` gives another.
#[utoipa::path(
    post, path = "/v1/sessions", tag = "sessions", params(KeyHeader), request_body = NewSession,
    responses((status = 201, description = "The session, also for a repeated request.", body = SessionDetails))
)]
async fn start_session(
    app: Client,
    headers: HeaderMap,
    JsonBody(body): JsonBody<NewSession>,
) -> Result<(StatusCode, Json<SessionDetails>)> {
    let request_key = KeyHeader::of(&headers)?.for_request(&body);
    let limits = task_options::limits(&app, body.limits)?;
    require_words("prompt", &body.prompt)?;
    let workspace = app.workspace(body.workspace.as_deref())?;
    let _turn = app.starting.lock().await;
    let session = match task_options::earlier_session(&app, request_key.as_ref()).await? {
        Some(session) => session,
        None => {
            app.require_room_for_session()?;
            let skills = body.skills.unwrap_or_default();
            task_options::check_names(&app, &workspace, body.agent.as_deref(), &skills).await?;
            task_options::check_worktree(&workspace, body.worktree)?;
            let request = StartTurn {
                session: task_options::new_session_id(&app, body.id.as_deref())?,
                workspace,
                input: UserInput { request_key, ..UserInput::with_skills(&body.prompt, &skills) },
                limits,
                agent: body.agent,
                planning: Planning::None,
                uses_worktree: body.worktree.unwrap_or(false),
            };
            app.start_detached(request).await?.session
        }
    };
    Ok((StatusCode::CREATED, details(&app, &session)?))
}

/// Get a session, with its latest answer
#[utoipa::path(get, path = "/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path)), responses((status = 200, description = "The session.", body = SessionDetails)))]
async fn get_session(app: Client, Path(id): Path<SessionId>) -> Result<Json<SessionDetails>> {
    details(&app, &id)
}

pub fn details(app: &Client, id: &SessionId) -> Result<Json<SessionDetails>> {
    let session = app.session(id)?;
    let outcome =
        (session.status != Status::Running && app.may_read()).then(|| app.outcome(id)).transpose()?;
    let answer = outcome.as_ref().map_or("", |outcome| outcome.text());
    Ok(Json(SessionDetails {
        session: SessionRow::new(session, None),
        answer: answer.to_owned(),
        answer_html: markdown::to_html(answer),
        answer_files: report::mentioned_files(answer),
        warnings: outcome.as_ref().map(|outcome| outcome.warnings()).unwrap_or_default(),
        reason: outcome.as_ref().and_then(|outcome| outcome.reason()).map(str::to_owned),
        at_limit: matches!(outcome, Some(Outcome::Halted { .. })),
        cost: app.spent_in_session(id)?,
    }))
}
