//! Stores what a running program prints, and shows the user its last lines.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Redactor;
use crate::documents::Screen;
use crate::journal::Spool;
use crate::messages::EventKind;
use crate::messages::text::{clip, duration};
use crate::sandbox::Stream;
use crate::tools::{ToolContext, ToolError};

/// The model is told how long a program took if it was at least this slow.
const MIN_DURATION_TOLD: Duration = Duration::from_secs(3);
/// The user is shown the last lines of a running program at most this often.
const PREVIEW_INTERVAL: Duration = Duration::from_millis(250);
const PREVIEW_LINES: usize = 5;
const PREVIEW_LINE_CHARS: usize = 300;

/// Turns the bytes of stdout and stderr into stored text, rendered as a terminal would show it and with secrets
/// redacted.
pub struct OutputRecorder<'a> {
    context: &'a ToolContext,
    spool: Spool,
    streams: [Redactor; 2],
    current: Stream,
    screen: Screen,
    preview_due: Option<Instant>,
}

impl<'a> OutputRecorder<'a> {
    /// Creates the call's spool file, which its keeper also locks.
    pub fn new(context: &'a ToolContext) -> Result<Self, ToolError> {
        let secrets = &context.services.secrets;
        Ok(Self {
            context,
            spool: context.services.log.create_spool(&context.id)?,
            streams: [secrets.redactor(), secrets.redactor()],
            current: Stream::Stdout,
            screen: Screen::default(),
            preview_due: None,
        })
    }

    pub fn record(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), ToolError> {
        self.preview_due.get_or_insert_with(|| Instant::now() + PREVIEW_INTERVAL);
        self.store(stream, bytes, false)
    }

    /// Waits until a preview is due, and shows it. This is cancel-safe.
    pub async fn show_next_preview(&mut self) {
        sleep_until(self.preview_due).await;
        self.preview_due = None;
        let lines = self.screen.last_lines(PREVIEW_LINES).lines();
        let text = lines.map(|line| clip(line, PREVIEW_LINE_CHARS)).collect::<Vec<_>>().join("\n");
        let ToolContext { services, agent, id, .. } = self.context;
        (services.preview)(agent, EventKind::ToolOutput { call: id.clone(), text });
    }

    /// Returns the output as the model reads it, followed by how the program ended and, if it was slow, how long it took.
    pub fn finish(mut self, end: &str, time: Option<Duration>) -> Result<String, ToolError> {
        self.store(Stream::Stdout, &[], true)?;
        self.store(Stream::Stderr, &[], true)?;
        self.spool.finish()?;
        let note =
            self.streams.iter().find_map(Redactor::encoding_note).or(self.screen.note().map(str::to_owned));
        let note = note.map(|note| format!("\n[{note}]")).unwrap_or_default();
        let output =
            self.context.services.log.spool_excerpt(&self.context.id, self.context.max_output_chars())?;
        let output =
            if output.is_empty() { "(no output)" } else { output.strip_suffix('\n').unwrap_or(&output) };
        let time =
            time.filter(|time| *time >= MIN_DURATION_TOLD).map(|time| format!("\n[took {}]", duration(time)));
        Ok(format!("{output}{note}\n[{end}]{}", time.unwrap_or_default()))
    }

    fn store(&mut self, stream: Stream, bytes: &[u8], is_last: bool) -> Result<(), ToolError> {
        let text = self.streams[usize::from(stream == Stream::Stderr)].push_bytes(bytes, is_last);
        if text.is_empty() {
            return Ok(());
        }
        if std::mem::replace(&mut self.current, stream) != stream {
            self.spool.write(if stream == Stream::Stderr { "\n[stderr]\n" } else { "\n[stdout]\n" })?;
            // One stream must not draw over the other.
            self.screen = Screen::default();
        }
        let update = self.screen.print(&text, |text| self.context.services.secrets.hide(text));
        self.spool.erase(update.erased)?;
        Ok(self.spool.write(&update.text)?)
    }
}

/// Resolves at this time, and never if there is none.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
