//! `hakase knowledge`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::library::Library;
use super::{Context, Error, Result, prompt};
use crate::knowledge::{Fields, Found, Note, Query, Request, Vault};
use crate::messages::CallId;
use crate::messages::text::{count, one_line};
use crate::sandbox::write_atomically;
use crate::ui::{self, Palette, Tone};

const DEFAULT_HITS: usize = 20;

#[derive(clap::Args)]
pub struct Knowledge {
    #[command(subcommand)]
    verb: Verb,
    /// The folder of notes [default: knowledge_dir, or ./knowledge]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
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
    #[arg(long, value_delimiter = ',', alias = "tag")]
    tags: Vec<String>,
    /// Also the archived notes
    #[arg(long, alias = "all")]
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
    #[arg(long, alias = "tag")]
    tags: Vec<String>,
    /// Other names, with commas between them
    #[arg(long, value_delimiter = ',', alias = "alias")]
    aliases: Vec<String>,
    /// An address or a path in raw/; may be repeated
    #[arg(long, alias = "sources")]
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
        let (vault, json) = (Library::here(context)?.vault(self.dir.as_deref()), self.json);
        if self.dir.is_some() && !vault.root().exists() && !matches!(self.verb, Verb::Create(_)) {
            return Err(Error::Usage(format!("--dir: there is no folder {}", vault.show(""))));
        }
        match self.verb {
            Verb::List(filter) => list(context, &vault, &filter.query("", usize::MAX), json)?,
            Verb::Search { query, filter, limit } => {
                list(context, &vault, &filter.query(&query.join(" "), limit), json)?
            }
            Verb::Read { name } => read(context, &vault, &name.join(" "), json)?,
            Verb::Lint { fix } => return lint(context, &vault, fix, json),
            Verb::Link { from, to, label } => {
                change(context, &vault, Request::Link { from, to, label }, json)?
            }
            Verb::Create(Create { title, content, tags, aliases, source: sources, status, confidence }) => {
                let content = prompt::read_any(content.or(Some(String::new())))?;
                let (status, confidence) = (status.unwrap_or_default(), confidence.unwrap_or_default());
                let fields = Fields { aliases, tags, sources, status, confidence };
                change(context, &vault, Request::Save { title, content, fields }, json)?;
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

/// For `/knowledge`.
pub fn report(vault: &Vault, text: &str, palette: Palette) -> Result<String> {
    let query = Query { text, tags: &[], includes_archived: false, limit: DEFAULT_HITS };
    let found = vault.search(&query).map_err(Error::Failed)?;
    let table = (!found.hits.is_empty()).then(|| table(&found, palette));
    let remark = remark(vault, &query, &found);
    Ok(table.into_iter().chain(remark).chain(found.unsearched).collect::<Vec<_>>().join("\n"))
}

fn list(context: &Context, vault: &Vault, query: &Query, json: bool) -> Result<()> {
    let found = vault.search(query).map_err(Error::Failed)?;
    found.unsearched.iter().for_each(|unsearched| context.warn(unsearched));
    if json {
        let with_snippet =
            |(note, snippet): &(Note, String)| described(vault, note, json!({"snippet": snippet}));
        return Ok(ui::print_json(&found.hits.iter().map(with_snippet).collect::<Vec<_>>())?);
    } else if !found.hits.is_empty() {
        ui::print(&table(&found, context.palette()))?;
    }
    remark(vault, query, &found).iter().for_each(|remark| context.note(remark));
    Ok(())
}

fn table(found: &Found, palette: Palette) -> String {
    let row = |(note, snippet): &(Note, String)| {
        [
            (Tone::Name, note.slug()),
            (Tone::Plain, one_line(&note.title, 50)),
            (Tone::Quiet, one_line(note.problem.as_ref().unwrap_or(snippet), 160)),
        ]
    };
    ui::table(palette, ["SLUG", "TITLE", "TEXT"], found.hits.iter().map(row).collect())
}

fn remark(vault: &Vault, query: &Query, found: &Found) -> Option<String> {
    let root = vault.show("");
    match found.hits.len() {
        0 if query.text.is_empty() && query.tags.is_empty() => {
            Some(format!("there are no notes in {root}; `hakase knowledge create` writes one"))
        }
        0 if found.unsearched.is_some() => Some(format!("nothing was found in the readable notes of {root}")),
        0 => Some(format!("no note in {root} matches")),
        _ if found.is_partial => Some("no note has all the words; these have some".to_owned()),
        hits => (hits == query.limit).then(|| format!("these are the first {hits}")),
    }
}

fn described(vault: &Vault, note: &Note, more: Value) -> Value {
    let Note { title, aliases, tags, summary, status, confidence, updated, sources, .. } = note;
    let mut fields = json!({"slug": note.slug(), "title": title, "path": vault.root().join(&note.path), "summary": summary,
        "aliases": aliases, "tags": tags, "status": status, "confidence": confidence, "updated": updated, "sources": sources});
    more.as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
    fields
}

fn read(context: &Context, vault: &Vault, name: &str, json: bool) -> Result<()> {
    let catalog = vault.catalog().map_err(Error::Failed)?;
    let (note, namesakes) = catalog.find(name, &vault.show("")).map_err(Error::Failed)?;
    let (text, dangling) = (vault.text(note).map_err(Error::Failed)?, catalog.dangling(note));
    let backlinks: Vec<String> = catalog.backlinks(note).into_iter().map(Note::slug).collect();
    for other in namesakes {
        context
            .warn(&format!("the name is ambiguous: this is {}, and there is also {}", note.path, other.path));
    }
    if json {
        let more = json!({"content": text, "backlinks": backlinks, "dangling_links": dangling});
        return Ok(ui::print_json(&described(vault, note, more))?);
    }
    let backlinks =
        if backlinks.is_empty() { String::new() } else { format!("\n\nBacklinks: {}", backlinks.join(", ")) };
    Ok(ui::print(&ui::sanitize(&format!("{}{backlinks}", text.trim_end())))?)
}

fn lint(context: &Context, vault: &Vault, fix: bool, json: bool) -> Result {
    if fix && vault.root().exists() {
        vault.rewrite_index(&write).map_err(Error::Failed)?;
    }
    let catalog = vault.catalog().map_err(Error::Failed)?;
    let findings = vault.lint(&catalog);
    let printed = if json {
        ui::print_json(&findings)
    } else {
        let lines =
            findings.iter().map(|finding| context.palette().paint(Tone::Plain, &finding.to_string()) + "\n");
        let (notes, found) = (count(catalog.notes().count(), "note"), count(findings.len(), "finding"));
        ui::print(&format!("{}{notes}, {found}", lines.collect::<String>()))
    };
    ui::unless_reader_left(printed)?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn change(context: &Context, vault: &Vault, request: Request, json: bool) -> Result<()> {
    let mut writing = vault.begin(request).map_err(Error::Failed)?;
    let said = writing.commit(&write).map_err(Error::Failed)?;
    let dangling: Vec<String> = writing.dangling().into_iter().map(str::to_owned).collect();
    let note = described(vault, writing.note(), json!({"dangling_links": dangling}));
    writing.finish(&write).err().iter().for_each(|problem| context.warn(problem));
    if json {
        return Ok(ui::print_json(&note)?);
    }
    let lines: String =
        dangling.iter().map(|name| format!("\nDangling link: [[{name}]] has no note yet.")).collect();
    Ok(ui::print(&ui::sanitize(&(said + &lines)))?)
}

fn write(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    write_atomically(path, bytes, &CallId::random())
}
