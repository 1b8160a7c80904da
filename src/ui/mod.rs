//! The front ends: progress lines, JSON, transcripts and the TUI. They are built from events alone, and know
//! nothing of actors, providers or the database.

pub mod keyboard;
mod line_renderer;
mod live;
mod markdown;
mod notices;
mod requests;
pub mod session_report;
mod style;
mod table;
mod tree;
pub mod tui;
mod work;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::SyncSender;

pub use markdown::markdown;
pub use notices::notice;
pub use requests::describe_request;
pub use style::{Palette, Tone, sanitize};
pub use table::table;
pub use tree::tree;
pub use work::{change_verb, diff_tone};

use crate::config::Environment;
pub use crate::messages::text::duration;
use crate::messages::{Event, EventKind, Status};
use line_renderer::{Detail, LineRenderer};
use live::ProgressLines;

/// Shows the events of one session in the chosen format, up to and including its `finished` event.
pub struct EventSink {
    format: OutputFormat,
    /// A `TurnEnded` event that is held back, and the events of the run's clean-up that have followed it. The former is
    /// shown only if the session goes on, because otherwise the `finished` event reports the same thing.
    held: Vec<Event>,
    is_finished: bool,
}

enum OutputFormat {
    /// Prints one JSON object per line on standard output.
    Json,
    /// Prints progress on standard error, and only the answer on standard output.
    Progress(LineRenderer, Option<ProgressLines>),
    /// Prints everything in full on standard output.
    Transcript(LineRenderer),
    /// Sends each event to the program that embeds the run.
    Embedded(SyncSender<Event>),
}

impl EventSink {
    /// Creates the sink for a run in this process.
    pub fn run(env: &Environment, json: bool) -> Self {
        Self::progress(env, json, Detail::Progress)
    }

    /// Creates the sink for a user who joins a session. It also shows the prompts, which that user has not
    /// seen.
    pub fn attach(env: &Environment, json: bool) -> Self {
        Self::progress(env, json, Detail::History)
    }

    /// Creates a sink that prints a whole session on standard output.
    pub fn transcript(env: &Environment) -> Self {
        Self::new(OutputFormat::Transcript(LineRenderer::new(Palette::new(env, &io::stdout()), Detail::Full)))
    }

    /// Creates a sink that forwards events to the program that embeds the run.
    pub fn embedded(events: SyncSender<Event>) -> Self {
        Self::new(OutputFormat::Embedded(events))
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.format, OutputFormat::Embedded(_))
    }

    fn progress(env: &Environment, json: bool, detail: Detail) -> Self {
        let palette = Palette::new(env, &io::stderr());
        let live = (io::stderr().is_terminal() && env.get("TERM") != Some("dumb"))
            .then(|| ProgressLines::new(palette));
        let renderer = LineRenderer::new(palette, detail).announcing_starts(live.is_none());
        Self::new(if json { OutputFormat::Json } else { OutputFormat::Progress(renderer, live) })
    }

    fn new(format: OutputFormat) -> Self {
        Self { format, held: Vec::new(), is_finished: false }
    }

    /// Shows one event. This fails only if standard output or the embedding program's channel does, because
    /// progress that cannot be shown is no reason to stop a task.
    pub fn show(&mut self, event: Event) -> io::Result<()> {
        if self.is_finished || matches!(event.kind, EventKind::Heard { .. }) {
            return Ok(());
        }
        self.is_finished = matches!(event.kind, EventKind::Finished { .. });
        let is_clean_up = matches!(event.kind, EventKind::JobEnded { .. } | EventKind::Warning { .. });
        if is_clean_up && !self.held.is_empty() {
            self.held.push(event);
            return Ok(());
        }
        for earlier in self.held.drain(..).skip(usize::from(self.is_finished)) {
            self.format.show(&earlier)?;
        }
        if let EventKind::TurnEnded { .. } = event.kind {
            self.held.push(event);
            return Ok(());
        }
        self.format.show(&event)
    }
}

impl OutputFormat {
    fn show(&mut self, event: &Event) -> io::Result<()> {
        let (renderer, live) = match self {
            Self::Json => return print_json(event),
            Self::Embedded(events) => {
                return events.send(event.clone()).map_err(|_| io::ErrorKind::BrokenPipe.into());
            }
            Self::Transcript(renderer) => {
                return io::stdout()
                    .write_all((renderer.render(event) + &renderer.render_footer(event)).as_bytes());
            }
            Self::Progress(renderer, live) => (renderer, live),
        };
        let lines = renderer.render(event);
        match live {
            Some(live) => live.show(event, &lines, renderer.is_asking()),
            None => {
                let _ = io::stderr().write_all(lines.as_bytes());
            }
        }
        if let EventKind::Finished { status: Status::Completed, text, .. } = &event.kind
            && !text.is_empty()
        {
            print(sanitize(text).trim_end())?;
        }
        let _ = io::stderr().write_all(renderer.render_footer(event).as_bytes());
        Ok(())
    }
}

/// Prints a text and a line end on standard output, in one write.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all([text, "\n"].concat().as_bytes())?;
    out.flush()
}

/// Turns a broken pipe into success. A reader that has gone away is not an error, and must not change the
/// reported outcome of a run.
pub fn ignore_broken_pipe(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Prints a value as one line of JSON on standard output.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(&json_line(value)?)
}

/// Serialises a value as one line of JSON. Valid JSON may hold characters that a terminal obeys, or that some
/// readers take for a line end, so those are escaped too.
pub fn json_line(value: &impl serde::Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    let is_risky = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    if style::is_printable_ascii(&json) || !json.contains(is_risky) {
        return Ok(json);
    }
    Ok(json
        .chars()
        .map(|c| if is_risky(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect())
}

/// Prints a labelled line, such as a warning, on standard error.
pub fn print_labelled(env: &Environment, tone: Tone, label: &str, text: &str) {
    let label = Palette::new(env, &io::stderr()).paint(tone, label);
    let _ = writeln!(io::stderr(), "{label} {}", sanitize(text));
}
