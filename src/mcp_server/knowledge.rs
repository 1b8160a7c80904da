//! The tools that search and read a workspace's knowledge base.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::McpServer;
use super::tools::{Output, Tool};
use crate::knowledge::{Note, Query};
use crate::service::{Error, Result, off_thread};

const DEFAULT_HITS: usize = 10;
const MAX_HITS: usize = 50;

/// Searches the notes that hakase and its user have kept, the best match first.
#[derive(Deserialize, JsonSchema)]
pub struct SearchKnowledge {
    /// The words to search for.
    query: String,
    /// How many notes to list, up to 50. The default is 10.
    limit: Option<usize>,
    /// The absolute path of the folder whose notes are searched, if it is not the usual one.
    workspace: Option<String>,
}

/// Reads one note in full.
#[derive(Deserialize, JsonSchema)]
pub struct ReadKnowledge {
    /// Its name, as search_knowledge gives it, or its title.
    name: String,
    /// The absolute path of the folder that has the note, if it is not the usual one.
    workspace: Option<String>,
}

impl Tool for SearchKnowledge {
    const NAME: &str = "search_knowledge";
    const IS_READ_ONLY: bool = true;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let workspace = server.workspace(self.workspace.as_deref())?;
        let service = server.service.clone();
        let limit = self.limit.unwrap_or(DEFAULT_HITS);
        if !(1..=MAX_HITS).contains(&limit) {
            return Err(Error::Invalid(format!("limit must be from 1 to {MAX_HITS}")));
        }
        off_thread(move || {
            let query = Query { text: self.query.trim(), tags: &[], includes_archived: false, limit };
            let found = service.library(&workspace)?.vault(None).search(&query).map_err(Error::Invalid)?;
            let describe = |(note, snippet): &(Note, String)| {
                json!({"name": note.path, "title": note.title, "snippet": snippet, "updated": note.updated})
            };
            let mut value = json!({"notes": Vec::from_iter(found.hits.iter().map(describe))});
            let partial = (found.is_partial && !found.hits.is_empty()).then(|| "No note has all the words.".to_owned());
            let remarks = Vec::from_iter(partial.into_iter().chain(found.unsearched));
            if !remarks.is_empty() {
                value["note"] = json!(remarks.join(" "));
            }
            Ok(Output::of(value))
        })
        .await
    }
}

impl Tool for ReadKnowledge {
    const NAME: &str = "read_knowledge";
    const IS_READ_ONLY: bool = true;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let workspace = server.workspace(self.workspace.as_deref())?;
        let service = server.service.clone();
        off_thread(move || {
            let own = service.library(&workspace)?.vault(None);
            let vault = own.other_with(&self.name).unwrap_or(own);
            let catalog = vault.catalog().map_err(Error::Failed)?;
            let (note, _) = catalog.find(&self.name, &vault.display_path("")).map_err(Error::NotFound)?;
            let content = vault.text(note).map_err(Error::Failed)?;
            Ok(Output::of(json!({"name": note.path, "content": content})))
        })
        .await
    }
}
