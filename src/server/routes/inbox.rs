//! The routes that list and answer what waits for the user.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::messages::InboxItem;
use crate::server::extract::{JsonBody, Path, Query};
use crate::server::paging::{Page, Paging};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Error, InboxAnswer};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_inbox)).routes(routes!(answer_request))
}

/// An approval takes `approved`, and a question takes `answer`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    approved: Option<bool>,
    /// Whether the approval holds for the project from now on.
    always: Option<bool>,
    /// Words for the agent, such as why the call is denied.
    note: Option<String>,
    /// Words, or the numbers of choices, counted from 1.
    answer: Option<String>,
}

/// List the open approvals and questions of all sessions, the oldest first
#[utoipa::path(get, path = "/v1/inbox", tag = "inbox", params(Paging), responses((status = 200, description = "One page.", body = Page<InboxItem>)))]
async fn list_inbox(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<InboxItem>>> {
    let items = app.inbox().await?.into_iter().map(|item| ((item.asked.clone(), item.id.clone()), item));
    Ok(Json(paging.page(items)?))
}

/// Approve, deny or answer a request
///
/// Its session then goes on. Only the first answer counts, wherever it comes from, and any later one gets 409.
#[utoipa::path(
    post, path = "/v1/inbox/{id}", tag = "inbox", params(("id" = String, Path)), request_body = Answer,
    responses((status = 200, description = "The request that has been answered.", body = InboxItem))
)]
async fn answer_request(
    State(app): State<App>,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Answer>,
) -> Result<Json<InboxItem>> {
    let (field, answer) = match (body.approved, body.answer) {
        (Some(true), None) => (
            "approved",
            InboxAnswer::Approve {
                always: body.always.unwrap_or(false),
                note: body.note.unwrap_or_default(),
            },
        ),
        (Some(false), None) => ("approved", InboxAnswer::Deny { note: body.note.unwrap_or_default() }),
        (None, Some(text)) => ("answer", InboxAnswer::Text(text)),
        _ => {
            return Err(Problem::unusable(
                "approved",
                "give either this, for an approval, or `answer`, for a question",
            ));
        }
    };
    match app.answer(&id, answer).await {
        Err(Error::Invalid(cause)) => Err(Problem::unusable(field, cause)),
        answered => Ok(Json(answered?)),
    }
}
