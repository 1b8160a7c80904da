//! The routes that search and read a workspace's knowledge base.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::skills::InWorkspace;
use crate::knowledge;
use crate::server::extract::{Path, Query};
use crate::server::markdown;
use crate::server::paging::{Page, Paging};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;

/// A search gives at most this many notes, over all its pages.
const MAX_HITS: usize = 500;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_notes)).routes(routes!(get_note))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// The words to search for.
    q: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Note {
    /// The name by which to read it.
    name: String,
    title: String,
    /// The text around what a search has found, or else its summary.
    snippet: String,
    tags: Vec<String>,
    updated: String,
}

#[derive(Serialize, ToSchema)]
struct NoteDetails {
    #[serde(flatten)]
    note: Note,
    /// Its whole text.
    content: String,
    /// Its body as HTML that runs nothing and loads nothing.
    html: String,
    sources: Vec<String>,
    /// The names of the notes that link to it.
    backlinks: Vec<String>,
}

/// List the notes, or search them with the best first
#[utoipa::path(get, path = "/v1/knowledge", tag = "knowledge", params(Search, InWorkspace, Paging), responses((status = 200, description = "One page.", body = Page<Note>)))]
async fn list_notes(
    State(app): State<App>,
    Query(search): Query<Search>,
    Query(place): Query<InWorkspace>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Note>>> {
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let text = search.q.as_deref().unwrap_or_default().trim();
        let limit = if text.is_empty() { usize::MAX } else { MAX_HITS };
        let query = knowledge::Query { text, tags: &[], includes_archived: false, limit };
        let found = library.vault(None).search(&query).map_err(|cause| Problem::unusable("q", cause))?;
        let with_key = |(rank, (note, snippet)): (usize, (knowledge::Note, String))| {
            let rank = if text.is_empty() { 0 } else { rank };
            ((rank, note.path.clone()), summary(&note, snippet))
        };
        Ok(Json(paging.page(found.hits.into_iter().enumerate().map(with_key))?))
    })
    .await
}

/// Read a note, by its name, its title or an alias
#[utoipa::path(get, path = "/v1/knowledge/{*name}", tag = "knowledge", params(("name" = String, Path), InWorkspace), responses((status = 200, description = "The note.", body = NoteDetails)))]
async fn get_note(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(place): Query<InWorkspace>,
) -> Result<Json<NoteDetails>> {
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let own = library.vault(None);
        let vault = own.other_with(&name).unwrap_or(own);
        let catalog = vault.catalog().map_err(Problem::conflict)?;
        let (note, _) = catalog.find(&name, &vault.display_path("")).map_err(Problem::not_found)?;
        let content = vault.text(note).map_err(Problem::conflict)?;
        Ok(Json(NoteDetails {
            note: summary(note, note.summary.clone()),
            html: markdown::to_html(knowledge::Note::parse(&note.path, &content).1),
            content,
            sources: note.sources.clone(),
            backlinks: catalog.backlinks(note).into_iter().map(|note| note.path.clone()).collect(),
        }))
    })
    .await
}

fn summary(note: &knowledge::Note, snippet: String) -> Note {
    Note {
        name: note.path.clone(),
        title: note.title.clone(),
        snippet,
        tags: note.tags.clone(),
        updated: note.updated.clone(),
    }
}
