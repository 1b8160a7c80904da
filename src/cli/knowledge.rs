//! `hakase knowledge`: lists, searches, checks and writes the notes of the knowledge base.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Context, Error, Result, prompt};
use crate::knowledge::{Fields, Note, Query, SearchResults, Vault, WriteRequest};
use crate::messages::CallId;
use crate::messages::text::{count, one_line};
use crate::sandbox::write_atomically;
use crate::ui::{self, Palette, Tone};

const DEFAULT_HITS: usize = 20;

#[derive(clap::Args)]
pub struct Knowledge {
    #[command(subcommand)]
    action: Action,
    /// The folder of notes [default: knowledge_dir, or ./knowledge]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the notes
    List(Filter),
    /// Print a note, and name those that link to it
    Read {
        /// Its slug, path, file name, alias or title
        #[arg(required = true)]
        name: Vec<String>,
    },
    /// Search the notes, the best match first
    Search {
        /// Words, or a "phrase" in double quotes
        #[arg(required = true)]
        query: Vec<String>,
        #[command(flatten)]
        filter: Filter,
        /// The most notes to show
        #[arg(long, default_value_t = DEFAULT_HITS)]
        limit: usize,
    },
    /// Report orphans, dangling and ambiguous links, and a stale index; exit 1 if there are any
    Lint {
        /// First bring index.md up to date, unless a person wrote it
        #[arg(long)]
        fix: bool,
    },
    /// Write a new note
    Create(Create),
    /// Add a link under one note's "Related"
    Link {
        /// The note that gets the link
        from: String,
        /// The note that it leads to
        to: String,
        /// The link's text
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
    },
}

#[derive(clap::Args)]
struct Filter {
    /// Only notes with all of these tags
    #[arg(long, value_delimiter = ',')]
    tags: Vec<String>,
    /// Also the archived notes
    #[arg(long)]
    include_archived: bool,
}

#[derive(clap::Args)]
struct Create {
    /// In any script
    title: String,
    /// Its Markdown; `-` reads it from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    content: Option<String>,
    /// With commas between them
    #[arg(long)]
    tags: Vec<String>,
    /// Other names, with commas between them
    #[arg(long, value_delimiter = ',')]
    aliases: Vec<String>,
    /// An address or a path in raw/; may be repeated
    #[arg(long)]
    source: Vec<String>,
    /// draft, permanent or archived
    #[arg(long)]
    status: Option<String>,
    /// high, medium or low
    #[arg(long)]
    confidence: Option<String>,
}

impl Knowledge {
    pub fn execute(self, context: &Context) -> Result {
        let vault = context.current_library()?.vault(self.dir.as_deref());
        let json = self.json;
        if self.dir.is_some() && !vault.root().exists() && !matches!(self.action, Action::Create(_)) {
            return Err(Error::Usage(format!("--dir: there is no folder {}", vault.display_path(""))));
        }
        match self.action {
            Action::List(filter) => list(context, &vault, &filter.query("", usize::MAX), json)?,
            Action::Search { query, filter, limit } => {
                list(context, &vault, &filter.query(&query.join(" "), limit), json)?
            }
            Action::Read { name } => {
                let name = name.join(" ");
                read(context, vault.other_with(&name).as_ref().unwrap_or(&vault), &name, json)?
            }
            Action::Lint { fix } => return lint(context, &vault, fix, json),
            Action::Link { from, to, label } => {
                write_note(context, &vault, WriteRequest::Link { from, to, label }, json)?
            }
            Action::Create(Create { title, content, tags, aliases, source: sources, status, confidence }) => {
                let content = prompt::read_allowing_empty(content.or(Some(String::new())))?;
                let status = status.unwrap_or_default();
                let confidence = confidence.unwrap_or_default();
                let fields = Fields { aliases, tags, sources, status, confidence };
                write_note(context, &vault, WriteRequest::Save { title, content, fields }, json)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Filter {
    fn query<'a>(&'a self, text: &'a str, limit: usize) -> Query<'a> {
        Query { text, tags: &self.tags, includes_archived: self.include_archived, limit }
    }
}

/// Searches the notes, and returns the text that `/knowledge` shows in the TUI.
pub fn report(vault: &Vault, text: &str, palette: Palette) -> Result<String> {
    let query = Query { text, tags: &[], includes_archived: false, limit: DEFAULT_HITS };
    let found = vault.search(&query).map_err(Error::Failed)?;
    let table = (!found.hits.is_empty()).then(|| table(&found, palette));
    let remark = remark(vault, &query, &found);
    Ok(table.into_iter().chain(remark).chain(found.unsearched).collect::<Vec<_>>().join("\n"))
}

fn list(context: &Context, vault: &Vault, query: &Query, json: bool) -> Result<()> {
    let found = vault.search(query).map_err(Error::Failed)?;
    if let Some(unsearched) = &found.unsearched {
        context.warn(unsearched);
    }
    if json {
        let with_snippet =
            |(note, snippet): &(Note, String)| note_json(vault, note, json!({"snippet": snippet}));
        return Ok(ui::print_json(&found.hits.iter().map(with_snippet).collect::<Vec<_>>())?);
    } else if !found.hits.is_empty() {
        ui::print(&table(&found, context.palette()))?;
    }
    if let Some(remark) = remark(vault, query, &found) {
        context.note(&remark);
    }
    Ok(())
}

fn table(found: &SearchResults, palette: Palette) -> String {
    let row = |(note, snippet): &(Note, String)| {
        [
            (Tone::Name, if Path::new(&note.path).is_absolute() { note.path.clone() } else { note.slug() }),
            (Tone::Plain, one_line(&note.title, 50)),
            (Tone::Quiet, one_line(note.problem.as_ref().unwrap_or(snippet), 160)),
        ]
    };
    ui::table(palette, ["SLUG", "TITLE", "TEXT"], found.hits.iter().map(row).collect())
}

/// Returns a line that explains why the results are empty, only partial matches, or cut off at the limit.
fn remark(vault: &Vault, query: &Query, found: &SearchResults) -> Option<String> {
    let root = vault.display_path("");
    match found.hits.len() {
        0 if query.text.is_empty() && query.tags.is_empty() => {
            Some(format!("there are no notes in {root}; `hakase knowledge create` writes one"))
        }
        0 if found.unsearched.is_some() => Some(format!("nothing was found in the readable notes of {root}")),
        0 => Some(format!("no note in {root} matches")),
        _ if found.is_partial => {
            Some("no note has all the words; these have some, or are close in meaning".to_owned())
        }
        hits => (hits == query.limit).then(|| format!("these are the first {hits}")),
    }
}

/// Returns a note's metadata as a JSON object, with the fields of the object `extra_fields` added.
fn note_json(vault: &Vault, note: &Note, extra_fields: Value) -> Value {
    let Note { title, aliases, tags, summary, status, confidence, updated, sources, .. } = note;
    let mut fields = json!({"slug": note.slug(), "title": title, "path": vault.root().join(&note.path), "summary": summary,
        "aliases": aliases, "tags": tags, "status": status, "confidence": confidence, "updated": updated, "sources": sources});
    if let Value::Object(extra_fields) = extra_fields {
        for (key, value) in extra_fields {
            fields[key] = value;
        }
    }
    fields
}

fn read(context: &Context, vault: &Vault, name: &str, json: bool) -> Result<()> {
    let catalog = vault.catalog().map_err(Error::Failed)?;
    let (note, same_name) = catalog.find(name, &vault.display_path("")).map_err(Error::Failed)?;
    let text = vault.text(note).map_err(Error::Failed)?;
    let dangling = catalog.dangling(note);
    let backlinks: Vec<String> = catalog.backlinks(note).into_iter().map(Note::slug).collect();
    for other in same_name {
        context
            .warn(&format!("the name is ambiguous: this is {}, and there is also {}", note.path, other.path));
    }
    if json {
        let extra_fields = json!({"content": text, "backlinks": backlinks, "dangling_links": dangling});
        return Ok(ui::print_json(&note_json(vault, note, extra_fields))?);
    }
    let backlinks =
        if backlinks.is_empty() { String::new() } else { format!("\n\nBacklinks: {}", backlinks.join(", ")) };
    Ok(ui::print(&ui::sanitize(&format!("{}{backlinks}", text.trim_end())))?)
}

fn lint(context: &Context, vault: &Vault, fix: bool, json: bool) -> Result {
    if fix && vault.root().exists() {
        vault.rewrite_index(&write_file).map_err(Error::Failed)?;
    }
    let catalog = vault.catalog().map_err(Error::Failed)?;
    let findings = vault.lint(&catalog);
    let printed = if json {
        ui::print_json(&findings)
    } else {
        let lines =
            findings.iter().map(|finding| context.palette().paint(Tone::Plain, &finding.to_string()) + "\n");
        let notes = count(catalog.notes().count(), "note");
        let found = count(findings.len(), "finding");
        ui::print(&format!("{}{notes}, {found}", lines.collect::<String>()))
    };
    ui::ignore_broken_pipe(printed)?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Creates or changes a note, and reports its links to notes that do not exist.
fn write_note(context: &Context, vault: &Vault, request: WriteRequest, json: bool) -> Result<()> {
    let mut pending = vault.begin(request).map_err(Error::Failed)?;
    let message = pending.commit(&write_file).map_err(Error::Failed)?;
    let dangling: Vec<String> = pending.dangling().into_iter().map(str::to_owned).collect();
    let note = note_json(vault, pending.note(), json!({"dangling_links": dangling}));
    if let Err(problem) = pending.finish(&write_file) {
        context.warn(&problem);
    }
    if json {
        return Ok(ui::print_json(&note)?);
    }
    let lines: String =
        dangling.iter().map(|name| format!("\nDangling link: [[{name}]] has no note yet.")).collect();
    Ok(ui::print(&ui::sanitize(&(message + &lines)))?)
}

fn write_file(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    write_atomically(path, bytes, &CallId::random())
}
