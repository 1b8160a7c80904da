//! `hakase sessions`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Error, Result, prune};
use crate::journal::{Feed, Journal, Selection, SessionInfo};
use crate::messages::{Event, Seq, SessionId, Status};
use crate::ui::{self, EventSink, Tone};

const MAX_SEARCH_WORDS: usize = 32;
const EXPORT_BATCH: i64 = 256;

#[derive(clap::Subcommand)]
pub enum Sessions {
    /// List sessions, the most recently active first
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show a session's conversation and steps
    Show {
        id: SessionId,
        /// Print its events as one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Find the sessions with a message, reply or result that holds all these words
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Write a session as Markdown, or its journal entries as JSON Lines
    Export {
        id: SessionId,
        /// By default jsonl if the output file ends in .jsonl, and otherwise markdown
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<Format>,
        /// The same as --format jsonl
        #[arg(long, conflicts_with = "format")]
        json: bool,
        /// Write to this new file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Copy a session, and print the name of the copy
    Fork {
        id: SessionId,
        /// The name of the copy; random by default
        name: Option<SessionId>,
    },
    /// Have a session go on in another folder, as after its own was renamed
    Move { id: SessionId, folder: PathBuf },
    /// Delete sessions and their stored outputs
    Delete {
        #[arg(required = true)]
        ids: Vec<SessionId>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "json")]
    Jsonl,
}

impl Sessions {
    pub async fn execute(self, context: &Context) -> Result {
        let journal = match self {
            Self::List { .. } | Self::Delete { .. } => Journal::open_for_cleanup(&context.home)?,
            _ => context.journal()?,
        };
        match self {
            Self::List { json } => {
                list(context, json, journal.sessions()?.into_iter().map(|info| (info, None)).collect())?;
            }
            Self::Show { id, json } => show(context, &journal, &journal.session(&id)?, json)?,
            Self::Search { words, json } => list(context, json, search(&journal, &words)?)?,
            Self::Export { id, format, json, output } => {
                let is_jsonl =
                    |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl"));
                let implied = if json || output.as_ref().is_some_and(is_jsonl) {
                    Format::Jsonl
                } else {
                    Format::Markdown
                };
                export(&journal, &journal.session(&id)?, format.unwrap_or(implied), output.as_deref())?;
            }
            Self::Fork { id, name } => {
                // A copy of a call in flight could be run by both sessions.
                let (_ownership, copy) = (journal.own(&id)?, name.unwrap_or_else(SessionId::random));
                journal.fork(&id, &copy)?;
                if journal.session(&id)?.status != Status::Completed {
                    context.note(&format!("{id} is unfinished: if you resume both, each does the remaining work, in the same folder"));
                }
                ui::print(copy.as_str())?;
            }
            Self::Move { id, folder } => {
                context.refuse_agents("sessions move")?;
                let folder = context.folder(Some(&folder))?;
                journal.move_session(&journal.own(&id)?, &folder)?;
                context.note(&format!("session {id} now works in {}", folder.display()));
            }
            Self::Delete { mut ids } => {
                ids.sort();
                ids.dedup();
                let claim = |id| journal.session(id).and_then(|_| journal.own(id));
                let owned = ids.iter().map(claim).collect::<std::result::Result<Vec<_>, _>>()?;
                prune::delete(context, &journal, &owned).await?;
                journal.scrub()?;
                ids.iter().for_each(|id| context.note(&format!("deleted session {id}")));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A session, and the text around what a search has found in it.
type Found = (SessionInfo, Option<String>);

#[derive(Serialize)]
struct Row {
    id: SessionId,
    status: Status,
    title: String,
    workspace: PathBuf,
    created: String,
    updated: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    snippet: Option<String>,
}

impl From<Found> for Row {
    fn from((SessionInfo { id, workspace, title, status, created, updated }, snippet): Found) -> Self {
        Self { id, status, title, workspace, created: created.rfc3339(), updated: updated.rfc3339(), snippet }
    }
}

fn list(context: &Context, json: bool, rows: Vec<Found>) -> Result<()> {
    if json {
        return Ok(ui::print_json(&Vec::from_iter(rows.into_iter().map(Row::from)))?);
    }
    let Some((_, snippet)) = rows.first() else {
        context.note("no sessions found");
        return Ok(());
    };
    let header = ["ID", "STATUS", "UPDATED", if snippet.is_some() { "MATCH" } else { "TASK" }];
    let cells = |(row, snippet): Found| {
        let tone = match row.status {
            Status::Running => Tone::Name,
            Status::Completed => Tone::Good,
            Status::Paused | Status::Interrupted => Tone::Warning,
            Status::Failed | Status::TimedOut | Status::Cancelled => Tone::Bad,
        };
        let about = snippet.unwrap_or(row.title);
        [
            (Tone::Plain, row.id.to_string()),
            (tone, row.status.to_string()),
            (Tone::Quiet, row.updated.local()),
            (Tone::Plain, about),
        ]
    };
    Ok(ui::print(&ui::table(context.palette(), header, rows.into_iter().map(cells).collect()))?)
}

fn search(journal: &Journal, arguments: &[String]) -> Result<Vec<Found>> {
    let words: Vec<&str> = arguments.iter().flat_map(|argument| argument.split_whitespace()).collect();
    if !(1..=MAX_SEARCH_WORDS).contains(&words.len()) {
        return Err(Error::Usage(format!("search for 1 to {MAX_SEARCH_WORDS} words")));
    }
    journal
        .search(&words)?
        .into_iter()
        .map(|(id, snippet)| Ok((journal.session(&id)?, Some(snippet))))
        .collect()
}

fn show(context: &Context, journal: &Journal, session: &SessionInfo, json: bool) -> Result<()> {
    if json {
        let mut events = Vec::new();
        each_event(journal, session, |event| {
            events.push(event);
            Ok(())
        })?;
        return Ok(ui::print_json(&events)?);
    }
    let SessionInfo { id, status, workspace, created, .. } = session;
    let heading = format!("session {id}, {status}, begun {} in {}\n", created.local(), workspace.display());
    ui::print(&context.palette().paint(Tone::Quiet, &heading))?;
    let mut screen = EventSink::transcript(&context.env);
    each_event(journal, session, |event| screen.show(event))?;
    if *status != Status::Running {
        screen.show(Event::finished(id, &journal.outcome(id)?))?;
    }
    Ok(())
}

fn export(journal: &Journal, session: &SessionInfo, format: Format, path: Option<&Path>) -> Result<()> {
    let Some(path) = path else {
        return write_session(journal, session, format, BufWriter::new(io::stdout()));
    };
    let file = File::create_new(path).map_err(|error| {
        Error::Usage(format!("{} cannot be created: {error}; name another file", path.display()))
    })?;
    write_session(journal, session, format, BufWriter::new(file)).map_err(|error| {
        let _ = std::fs::remove_file(path);
        Error::Failed(format!("{} was not written: {error}", path.display()))
    })
}

fn write_session(
    journal: &Journal,
    session: &SessionInfo,
    format: Format,
    mut out: impl Write,
) -> Result<()> {
    match format {
        Format::Markdown => {
            let SessionInfo { id, status, created, .. } = session;
            writeln!(out, "# Session {id}\n\nBegun {}; {status}.\n", created.rfc3339())?;
            each_event(journal, session, |event| out.write_all(ui::markdown(&event).as_bytes()))?;
        }
        Format::Jsonl => {
            // In batches, so that a slow reader keeps no transaction open.
            for after in (0..journal.last_seq(&session.id)?.0).step_by(EXPORT_BATCH as usize) {
                for record in
                    journal.read(&session.id, Selection::Between(Seq(after), Seq(after + EXPORT_BATCH)))?
                {
                    writeln!(out, "{}", ui::json_line(&record)?)?;
                }
            }
        }
    }
    Ok(out.flush()?)
}

fn each_event(
    journal: &Journal,
    session: &SessionInfo,
    mut take: impl FnMut(Event) -> io::Result<()>,
) -> Result<()> {
    let mut feed = Feed::new(journal, session, Seq::START);
    while let Some(events) = feed.advance(Seq::END)? {
        events.into_iter().try_for_each(&mut take)?;
    }
    Ok(())
}
