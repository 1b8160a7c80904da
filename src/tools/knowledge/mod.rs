//! The tools that read the knowledge base. Those that change it are in [`writes`].

mod sources;
mod writes;

use schemars::JsonSchema;
use serde::Deserialize;

pub use writes::{Link, Save, Update};

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::documents::front_matter::FrontMatter;
use crate::knowledge::{Note, Query, Vault};
use crate::messages::text::{clip, count, one_line};
use crate::messages::{Digest, FileVersion, Timestamp, ToolResult, Toolset};

const MAX_HITS: usize = 10;
const MAX_NAMED: usize = 30;

/// Search the knowledge base: notes that outlast this session.
#[derive(Deserialize, JsonSchema)]
pub struct Search {
    query: String,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    include_archived: bool,
}

/// Read a note, with its backlinks.
#[derive(Deserialize, JsonSchema)]
pub struct Recall {
    name: String,
}

/// Get a citation of a note.
#[derive(Deserialize, JsonSchema)]
pub struct Cite {
    name: String,
}

/// List the notes.
#[derive(Deserialize, JsonSchema)]
pub struct List {
    #[serde(default)]
    include_archived: bool,
}

/// Find orphans and broken links.
#[derive(Deserialize, JsonSchema)]
pub struct Lint {}

/// Implements [`Tool`] for a type that has a `read` method, given the tool's name and a function for its summary.
macro_rules! reading_tool {
    ($tool:ty, $name:literal, $summary:expr) => {
        impl Tool for $tool {
            const NAME: &str = $name;
            const CONCURRENCY: Concurrency = Concurrency::Read;
            const TOOLSETS: &[Toolset] = &[Toolset::Knowledge];

            fn summary(&self) -> String {
                let summary: fn(&Self) -> &str = $summary;
                summary(self).to_owned()
            }

            async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
                context
                    .run_with_file_timeout(move |context| self.read(context, &context.services.library.vault))
                    .await
            }
        }
    };
}

reading_tool!(Search, "search_knowledge", |search| &search.query);
reading_tool!(Recall, "recall_knowledge", |recall| &recall.name);
reading_tool!(Cite, "cite_knowledge", |cite| &cite.name);
reading_tool!(List, "list_knowledge", |_| "");
reading_tool!(Lint, "lint_knowledge", |_| "");

impl Search {
    fn read(&self, _: &ToolContext, vault: &Vault) -> Result<ToolResult, ToolError> {
        let query = Query {
            text: &self.query,
            tags: &self.tags,
            includes_archived: self.include_archived,
            limit: MAX_HITS + 1,
        };
        let found = vault.search(&query)?;
        let hits = found
            .hits
            .iter()
            .take(MAX_HITS)
            .map(|(note, snippet)| format!("{}\n  {snippet}", list_item(note)));
        let lead = found
            .is_partial
            .then(|| "No note has all the words. These have some, or are close in meaning:".to_owned());
        let more = (found.hits.len() > MAX_HITS).then(|| "[more notes match; add words or tags]".to_owned());
        let text = lead.into_iter().chain(hits).chain(more).collect::<Vec<_>>().join("\n");
        Ok(ToolResult::success(match (text.as_str(), found.unsearched) {
            ("", None) => "No note matches.".to_owned(),
            ("", Some(unsearched)) => {
                format!("Nothing was found in the notes that could be read.\n[{unsearched}]")
            }
            (_, Some(unsearched)) => format!("{text}\n[{unsearched}]"),
            (_, None) => text,
        }))
    }
}

impl Recall {
    fn read(&self, context: &ToolContext, vault: &Vault) -> Result<ToolResult, ToolError> {
        let other = vault.other_with(&self.name);
        let vault = other.as_ref().unwrap_or(vault);
        let catalog = vault.catalog()?;
        let (note, same_name) = catalog.find(&self.name, &vault.display_path(""))?;
        if note.is_document {
            return Ok(ToolResult::success(format!(
                "{}\n\n{}",
                vault.display_path(&note.path),
                vault.text(note)?
            )));
        }
        let (path, bytes) = vault.read(&note.path)?;
        let text = vault.decode(&note.path, &bytes)?;
        let backlinks =
            catalog.backlinks(note).into_iter().map(|note| format!("{} ({})", note.title, note.slug()));
        let facts = [
            labelled("Other notes of this name", same_name.iter().map(|note| note.path.clone())),
            labelled("Backlinks", backlinks),
            dangling(&catalog.dangling(note)),
            labelled(
                "Sources that were read earlier, and may be cited",
                sources::recall(context, note, &text)?.into_iter(),
            ),
        ];
        let saw = Some(FileVersion { path, digest: Digest::of(&bytes) });
        let text = format!("{} ({}){}\n\n{text}", note.title, vault.display_path(&note.path), facts.concat());
        Ok(ToolResult { saw, ..ToolResult::success(text) })
    }
}

impl Cite {
    fn read(&self, context: &ToolContext, vault: &Vault) -> Result<ToolResult, ToolError> {
        let other = vault.other_with(&self.name);
        let vault = other.as_ref().unwrap_or(vault);
        let catalog = vault.catalog()?;
        let (note, _) = catalog.find(&self.name, &vault.display_path(""))?;
        let text = vault.text(note)?;
        sources::recall(context, note, &text)?;
        let excerpt = one_line(FrontMatter::of(&text).body(), 300);
        let source = note.sources.iter().find(|source| source.contains("://")).or(note.sources.first());
        let source = source.map_or("n/a", String::as_str);
        let today = Timestamp::now().day();
        Ok(ToolResult::success(format!(
            "[1] {} ({}), source: {source}, accessed {today}\nExcerpt: {excerpt}",
            note.title, note.path
        )))
    }
}

impl List {
    fn read(&self, _: &ToolContext, vault: &Vault) -> Result<ToolResult, ToolError> {
        let catalog = vault.catalog()?;
        let notes: Vec<&Note> =
            catalog.notes().filter(|note| self.include_archived || !note.is_archived()).collect();
        let links = notes.iter().map(|note| catalog.dangling(note).len()).sum();
        let lines: String =
            notes.iter().map(|note| format!("\n{}: {}", list_item(note), clip(&note.summary, 100))).collect();
        Ok(ToolResult::success(format!(
            "{}, {}{lines}",
            count(notes.len(), "note"),
            count(links, "dangling link")
        )))
    }
}

impl Lint {
    fn read(&self, _: &ToolContext, vault: &Vault) -> Result<ToolResult, ToolError> {
        let catalog = vault.catalog()?;
        let findings = vault.lint(&catalog);
        let lines: String = findings.iter().map(|finding| format!("\n- {finding}")).collect();
        let notes = count(catalog.notes().count(), "note");
        let archived = catalog.notes().filter(|note| note.is_archived()).count();
        Ok(ToolResult::success(format!(
            "{notes} ({archived} archived), {}{lines}",
            count(findings.len(), "finding")
        )))
    }
}

/// Formats a note as one item of a list.
fn list_item(note: &Note) -> String {
    let tags: String = note.tags.iter().take(10).map(|tag| format!(" #{tag}")).collect();
    let facts = [&note.path, &note.status, &note.updated].into_iter().filter(|fact| !fact.is_empty());
    let problem =
        note.problem.as_ref().map(|problem| format!(" [unreadable: {problem}]")).unwrap_or_default();
    format!("- {} ({}){tags}{problem}", note.title, facts.map(String::as_str).collect::<Vec<_>>().join(", "))
}

/// Returns a new line with the label and the items, or an empty string if there are no items.
fn labelled(label: &str, items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MAX_NAMED);
    let mut items: Vec<String> = items.take(MAX_NAMED).collect();
    if more > 0 {
        items.push(format!("and {more} more"));
    }
    if items.is_empty() { String::new() } else { format!("\n{label}: {}", items.join(", ")) }
}

/// Returns a line that names the links to notes which do not exist, or an empty string if there are none.
fn dangling(names: &[&str]) -> String {
    let label = "Dangling links (tell the user, and create their notes only if the user agrees)";
    labelled(label, names.iter().map(|name| format!("[[{name}]]")))
}
