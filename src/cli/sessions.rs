//! `hakase sessions`: lists, shows, searches, exports, forks, moves and deletes sessions.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::messages::{Event, SessionId, Status};
use crate::service::{SessionInfo, SessionRow};
use crate::ui::{self, EventSink, Tone};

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
        /// The session
        id: SessionId,
        /// Print its events as one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Find the sessions with a message, reply or result that holds all these words
    Search {
        /// The words to look for
        #[arg(required = true)]
        words: Vec<String>,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Write a session as Markdown, a report in HTML, a Jupyter notebook, JSON Lines, or a trajectory in Harbor's ATIF
    Export {
        /// The session
        id: SessionId,
        /// By default what the output file's name ends in, and otherwise markdown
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
        /// The session
        id: SessionId,
        /// The name of the copy; random by default
        name: Option<SessionId>,
    },
    /// Have a session go on in another folder, as after its own was renamed
    Move {
        /// The session
        id: SessionId,
        /// Its new workspace
        folder: PathBuf,
    },
    /// Delete sessions and their stored outputs
    Delete {
        /// The sessions
        #[arg(required = true)]
        ids: Vec<SessionId>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Markdown,
    Jsonl,
    Html,
    Ipynb,
    Atif,
}

impl Sessions {
    pub async fn execute(self, context: &Context) -> Result {
        match self {
            Self::List { json } => {
                list(context, json, context.sessions()?.into_iter().map(|info| (info, None)).collect())?
            }
            Self::Show { id, json } => show(context, &context.session(&id)?, json)?,
            Self::Search { words, json } => {
                let hits = context.search(words.join(" ")).await?;
                list(context, json, hits.into_iter().map(|(info, snippet)| (info, Some(snippet))).collect())?;
            }
            Self::Export { id, format, json, output } => {
                let extension = output.as_deref().and_then(Path::extension);
                let by_name = extension.and_then(|end| clap::ValueEnum::from_str(end.to_str()?, true).ok());
                let format = format.or(json.then_some(Format::Jsonl)).or(by_name).unwrap_or(Format::Markdown);
                export(context, &context.session(&id)?, format, output.as_deref())?;
            }
            Self::Fork { id, name } => {
                let copy = context.fork(&id, name).await?;
                if context.session(&copy)?.status != Status::Completed {
                    context.note(&format!("{id} is unfinished: if you resume both, each does the remaining work, in the same folder"));
                }
                ui::print(copy.as_str())?;
            }
            Self::Move { id, folder } => {
                context.move_session(&id, &folder).await?;
                context.note(&format!(
                    "session {id} now works in {}",
                    context.session(&id)?.workspace.display()
                ));
            }
            Self::Delete { mut ids } => {
                ids.sort();
                ids.dedup();
                context.delete(&ids).await?;
                for id in ids {
                    context.note(&format!("deleted session {id}"));
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A session, and the text around what a search has found in it.
type Found = (SessionInfo, Option<String>);

fn list(context: &Context, json: bool, rows: Vec<Found>) -> Result<()> {
    if json {
        return Ok(ui::print_json(&Vec::from_iter(
            rows.into_iter().map(|(info, snippet)| SessionRow::new(info, snippet)),
        ))?);
    }
    let Some((_, snippet)) = rows.first() else {
        context.note("no sessions found");
        return Ok(());
    };
    let header = ["ID", "STATUS", "UPDATED", if snippet.is_some() { "MATCH" } else { "TASK" }];
    let cells = |(row, snippet): Found| {
        let about = snippet.unwrap_or(row.title);
        [
            (Tone::Plain, row.id.to_string()),
            (tone_of(row.status), row.status.to_string()),
            (Tone::Quiet, row.updated.local()),
            (Tone::Plain, about),
        ]
    };
    Ok(ui::print(&ui::table(context.palette(), header, rows.into_iter().map(cells).collect()))?)
}

pub fn tone_of(status: Status) -> Tone {
    match status {
        Status::Running => Tone::Name,
        Status::Completed => Tone::Good,
        Status::Paused | Status::Interrupted => Tone::Warning,
        Status::Failed | Status::TimedOut | Status::Cancelled => Tone::Bad,
    }
}

fn show(context: &Context, session: &SessionInfo, json: bool) -> Result<()> {
    if json {
        let mut events = Vec::new();
        for_each_event(context, session, |event| {
            events.push(event);
            Ok(())
        })?;
        return Ok(ui::print_json(&events)?);
    }
    let SessionInfo { id, status, workspace, created, .. } = session;
    let heading = format!("session {id}, {status}, begun {} in {}\n", created.local(), workspace.display());
    ui::print(&context.palette().paint(Tone::Quiet, &heading))?;
    let mut screen = EventSink::transcript(&context.env);
    for_each_event(context, session, |event| screen.show(event))?;
    if *status != Status::Running {
        screen.show(Event::finished(id, &context.outcome(id)?))?;
    }
    Ok(())
}

fn export(context: &Context, session: &SessionInfo, format: Format, path: Option<&Path>) -> Result<()> {
    let Some(path) = path else {
        return write_session(context, session, format, BufWriter::new(io::stdout()));
    };
    let file = File::create_new(path).map_err(|error| {
        Error::Usage(format!("{} cannot be created: {error}; name another file", path.display()))
    })?;
    write_session(context, session, format, BufWriter::new(file)).map_err(|error| {
        let _ = std::fs::remove_file(path);
        Error::Failed(format!("{} was not written: {error}", path.display()))
    })
}

fn write_session(
    context: &Context,
    session: &SessionInfo,
    format: Format,
    mut out: impl Write,
) -> Result<()> {
    match format {
        Format::Markdown => {
            let SessionInfo { id, status, created, .. } = session;
            writeln!(out, "# Session {id}\n\nBegun {}; {status}.\n", created.rfc3339())?;
            for_each_event(context, session, |event| out.write_all(ui::markdown(&event).as_bytes()))?;
        }
        Format::Html => out.write_all(context.report_page(session)?.as_bytes())?,
        Format::Ipynb => out.write_all(context.notebook(session)?.as_bytes())?,
        Format::Atif => writeln!(out, "{}", ui::json_line(&context.trajectory(session)?)?)?,
        Format::Jsonl => {
            for batch in context.records(&session.id)? {
                for record in batch? {
                    writeln!(out, "{}", ui::json_line(&record)?)?;
                }
            }
        }
    }
    Ok(out.flush()?)
}

fn for_each_event(
    context: &Context,
    session: &SessionInfo,
    mut handle: impl FnMut(Event) -> io::Result<()>,
) -> Result<()> {
    for batch in context.history(session)? {
        for event in batch? {
            handle(event)?;
        }
    }
    Ok(())
}
