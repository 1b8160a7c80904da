//! The route that streams a session's events.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::messages::{Event, EventKind, SessionId};
use crate::server::extract::{Path, Query, within};
use crate::server::markdown;
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Cursor, EventRange, Token};

const CURSOR_HEADER: &str = "Last-Event-ID";
const MAX_CURSOR: i64 = 1_000_000_000_000_000;
/// A stream ends within this time of its token's revocation.
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(stream_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Options {
    /// Begin after the event with this id. The header `Last-Event-ID` takes its place.
    #[param(minimum = 0, maximum = 1_000_000_000_000_000_i64)]
    after: Option<i64>,
    /// End before the event with this id.
    #[param(minimum = 0, maximum = 1_000_000_000_000_000_i64)]
    before: Option<i64>,
    /// Begin only this many journal entries before the end. A step has about four.
    #[param(minimum = 0, maximum = 1_000_000_000_000_000_i64)]
    tail: Option<i64>,
    /// With `false`, the stream ends after the stored events.
    follow: Option<bool>,
    /// Whether each `text` event also has its Markdown as `html`, which runs nothing and loads nothing.
    html: Option<bool>,
}

#[derive(Serialize)]
struct RenderedEvent {
    #[serde(flatten)]
    event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    html: Option<String>,
}

/// Stream a session's events: its history, and then each as it happens
///
/// Each `data` is an event of `hakase run --json`, and each turn ends with `finished`. The stream stays open for later
/// turns. A stored event has an `id`, after which a new stream goes on with no gap and no repeat. A preview has none.
#[utoipa::path(
    get, path = "/v1/sessions/{id}/events", tag = "sessions",
    params(
        ("id" = String, Path),
        Options,
        ("Last-Event-ID" = Option<i64>, Header, nullable = false, minimum = 0, maximum = 1_000_000_000_000_000_i64, description = "Begin after the event with this id."),
    ),
    responses((
        status = 200, description = "Server-sent events.", content_type = "text/event-stream",
        headers(("Has-Earlier" = bool, description = "Whether the session has events before this stream's first."))
    ))
)]
async fn stream_events(
    State(app): State<App>,
    Extension(token): Extension<Token>,
    Path(id): Path<SessionId>,
    Query(options): Query<Options>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let after = within("after", options.after, 0..=MAX_CURSOR)?;
    let range = EventRange {
        after: last_event_id(&headers)?.or(after).map(Cursor),
        before: within("before", options.before, 0..=MAX_CURSOR)?.map(Cursor),
        tail: within("tail", options.tail, 0..=MAX_CURSOR)?,
        follows: options.follow.unwrap_or(true),
    };
    let permit = app.admit_stream()?;
    let events = app.followers.open(&id, range).await?;
    // The second header keeps nginx from holding events back.
    let headers = [("has-earlier", events.has_earlier().to_string()), ("x-accel-buffering", "no".to_owned())];
    let batches = stream::try_unfold(events, async |mut events| {
        Ok::<_, axum::Error>(events.next().await.map_err(axum::Error::new)?.map(|batch| (batch, events)))
    });
    let wants_html = options.html.unwrap_or(false);
    let messages = futures_util::TryStreamExt::try_flatten(batches.map(move |batch| {
        batch.map(|batch| stream::iter(batch).map(move |(cursor, event)| message(cursor, event, wants_html)))
    }));
    let until_revoked = async move {
        let _open = permit;
        while token.is_valid() {
            tokio::time::sleep(TOKEN_CHECK_INTERVAL).await;
        }
    };
    Ok((headers, Sse::new(messages.take_until(until_revoked)).keep_alive(KeepAlive::new())))
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<i64>> {
    let Some(value) = headers.get(CURSOR_HEADER) else { return Ok(None) };
    let id = value.to_str().ok().and_then(|id| id.trim().parse().ok());
    let id = id.ok_or_else(|| Problem::malformed(CURSOR_HEADER, "it must be the id of an event"))?;
    within(CURSOR_HEADER, Some(id), 0..=MAX_CURSOR)
}

fn message(
    cursor: Option<Cursor>,
    event: Event,
    wants_html: bool,
) -> std::result::Result<sse::Event, axum::Error> {
    let html = match &event.kind {
        EventKind::Text { text } if wants_html => Some(markdown::to_html(text)),
        _ => None,
    };
    let message = match cursor {
        Some(Cursor(id)) => sse::Event::default().id(id.to_string()),
        None => sse::Event::default(),
    };
    message.json_data(RenderedEvent { event, html })
}
