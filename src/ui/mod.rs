//! Front ends. They are built from events alone, and know no actor, provider or database.

pub mod keyboard;
mod line_renderer;
mod live;
mod markdown;
mod notices;
mod requests;
mod style;
mod table;
mod tree;
pub mod tui;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::SyncSender;

pub use markdown::markdown;
pub use requests::describe_request;
pub use style::{Palette, Tone, duration, sanitize};
pub use table::table;
pub use tree::tree;

use crate::config::Environment;
use crate::messages::{Event, EventKind, Status};
use line_renderer::{Detail, LineRenderer};
use live::Live;

/// Shows the events of one session, up to its `finished`.
pub struct EventSink {
    form: OutputFormat,
    /// The end of a run is history only once something follows it. Otherwise `finished` tells it.
    turn_ended: Option<Event>,
    is_finished: bool,
}

enum OutputFormat {
    /// One object a line, on standard output.
    Json,
    /// Progress on standard error, and the answer alone on standard output.
    Progress(LineRenderer, Option<Live>),
    /// Everything in full, on standard output.
    Transcript(LineRenderer),
    /// To the program that embeds the run.
    Embedded(SyncSender<Event>),
}

impl EventSink {
    /// For a run in this process.
    pub fn run(env: &Environment, json: bool) -> Self {
        Self::progress(env, json, Detail::Progress)
    }

    /// For somebody who joins a session and has not seen its prompts.
    pub fn attach(env: &Environment, json: bool) -> Self {
        Self::progress(env, json, Detail::History)
    }

    pub fn transcript(env: &Environment) -> Self {
        Self::new(OutputFormat::Transcript(LineRenderer::new(Palette::new(env, &io::stdout()), Detail::Full)))
    }

    pub fn embedded(events: SyncSender<Event>) -> Self {
        Self::new(OutputFormat::Embedded(events))
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.form, OutputFormat::Embedded(_))
    }

    fn progress(env: &Environment, json: bool, detail: Detail) -> Self {
        let palette = Palette::new(env, &io::stderr());
        let live =
            (io::stderr().is_terminal() && env.get("TERM") != Some("dumb")).then(|| Live::new(palette));
        let renderer = LineRenderer::new(palette, detail).announcing_starts(live.is_none());
        Self::new(if json { OutputFormat::Json } else { OutputFormat::Progress(renderer, live) })
    }

    fn new(form: OutputFormat) -> Self {
        Self { form, turn_ended: None, is_finished: false }
    }

    /// Fails only if standard output does. Progress that cannot be shown is no reason to stop a task.
    pub fn show(&mut self, event: Event) -> io::Result<()> {
        if self.is_finished || matches!(event.kind, EventKind::Heard { .. }) {
            return Ok(());
        }
        self.is_finished = matches!(event.kind, EventKind::Finished { .. });
        if let Some(earlier) = self.turn_ended.take().filter(|_| !self.is_finished) {
            self.form.show(&earlier)?;
        }
        if let EventKind::TurnEnded { .. } = event.kind {
            self.turn_ended = Some(event);
            return Ok(());
        }
        self.form.show(&event)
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
                    .write_all((renderer.tell(event) + &renderer.postscript(event)).as_bytes());
            }
            Self::Progress(renderer, live) => (renderer, live),
        };
        let lines = renderer.tell(event);
        match live {
            Some(live) => live.show(event, &lines, renderer.is_asking()),
            None => drop(io::stderr().write_all(lines.as_bytes())),
        }
        if let EventKind::Finished { status: Status::Completed, text, .. } = &event.kind
            && !text.is_empty()
        {
            print(sanitize(text).trim_end())?;
        }
        let _ = io::stderr().write_all(renderer.postscript(event).as_bytes());
        Ok(())
    }
}

/// Prints a text and a line end on standard output, in one write.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all([text, "\n"].concat().as_bytes())?;
    out.flush()
}

/// A reader that has gone away is no error, and must not change how a run is said to have ended.
pub fn unless_reader_left(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(&json_line(value)?)
}

/// JSON may hold characters that a terminal obeys, or that some readers take for a line end. These are escaped.
pub fn json_line(value: &impl serde::Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    let is_risky = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    if style::is_plain(&json) || !json.contains(is_risky) {
        return Ok(json);
    }
    Ok(json
        .chars()
        .map(|c| if is_risky(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect())
}

/// A labelled line on standard error, such as a warning.
pub fn say(env: &Environment, tone: Tone, label: &str, text: &str) {
    let label = Palette::new(env, &io::stderr()).paint(tone, label);
    let _ = writeln!(io::stderr(), "{label} {}", sanitize(text));
}
