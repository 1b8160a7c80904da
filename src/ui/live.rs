//! Draws the progress lines at the bottom of a terminal, which show what each agent is doing and for how long
//! it has been silent.

use std::io::Write;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{Palette, Tone, work};
use crate::messages::text::{one_line, tail};
use crate::messages::{AgentId, Event, EventKind};

/// This is enough for the orchestrator and the default number of sub-agents. Further agents get a line as
/// these finish.
const MAX_ROWS: usize = 9;
const TICK: Duration = Duration::from_millis(120);
const PREVIEW_CHARS: usize = 60;

/// The lines that are redrawn in place, one for each agent at work.
pub struct ProgressLines {
    palette: Palette,
    bars: MultiProgress,
    /// A blank first line. The terminal's echo of Ctrl-C moves the cursor down, which leaves the first line
    /// behind on the screen.
    blank_line: Option<ProgressBar>,
    rows: Vec<Row>,
}

struct Row {
    agent: AgentId,
    bar: ProgressBar,
    /// The end of what the model is writing.
    preview: String,
    step: String,
}

impl ProgressLines {
    pub fn new(palette: Palette) -> Self {
        Self { palette, bars: MultiProgress::new(), blank_line: None, rows: Vec::new() }
    }

    /// Updates the progress lines for an event, and prints `lines` above them, where they scroll away. While
    /// `is_asking` is set, the progress lines are removed so that the user can type an answer.
    pub fn show(&mut self, event: &Event, lines: &str, is_asking: bool) {
        match (&event.kind, &event.agent) {
            _ if is_asking => self.close(|_| true),
            (EventKind::Finished { .. } | EventKind::TurnEnded { .. }, _) => self.close(|_| true),
            (EventKind::DelegationFinished { sub_agent, .. }, _) => self.close(|agent| agent == sub_agent),
            (kind, Some(agent)) => self.update(agent, kind),
            (_, None) => {}
        }
        if !lines.is_empty() {
            let _ = self.bars.suspend(|| std::io::stderr().write_all(lines.as_bytes()));
        }
    }

    fn update(&mut self, agent: &AgentId, kind: &EventKind) {
        let (step, piece) = match kind {
            EventKind::TextDelta { text } => ("writing:".to_owned(), Some(text)),
            EventKind::ThinkingDelta { text } => ("thinking:".to_owned(), Some(text)),
            EventKind::Status { text } => (text.clone(), None),
            EventKind::ToolStarted { tool, summary, .. } => (work::step(tool, summary), None),
            EventKind::ToolOutput { text, .. } => return self.show_output(agent, text),
            EventKind::Retrying { until, .. } => {
                (format!("waiting until {} to try the model again", until.clock()), None)
            }
            EventKind::RateLimited { until } => (format!("rate limited until {}", until.clock()), None),
            // A progress line would overwrite what the user types.
            EventKind::Question { .. } => return self.close(|_| true),
            _ => return,
        };
        let palette = self.palette;
        let Some(row) = self.row(agent) else { return };
        row.preview = piece
            .map(|piece| tail(&format!("{}{piece}", row.preview), PREVIEW_CHARS).to_owned())
            .unwrap_or_default();
        row.bar.reset_elapsed();
        row.bar.set_message(palette.paint(Tone::Quiet, &one_line(&format!("{step} {}", row.preview), 200)));
        row.step = step;
    }

    /// Shows the last line that the agent's command has printed, after the command.
    fn show_output(&mut self, agent: &AgentId, output: &str) {
        let palette = self.palette;
        let Some(row) = self.row(agent) else { return };
        let text = format!(
            "{} │ {}",
            one_line(&row.step, PREVIEW_CHARS),
            one_line(output.lines().last().unwrap_or_default(), 200)
        );
        row.bar.set_message(palette.paint(Tone::Quiet, &text));
    }

    /// Returns the agent's row, and adds one first if the agent has none and there is room.
    fn row(&mut self, agent: &AgentId) -> Option<&mut Row> {
        if self.rows.len() < MAX_ROWS && self.rows.iter().all(|row| row.agent != *agent) {
            let blank = ProgressStyle::with_template(" ").ok()?;
            self.blank_line
                .get_or_insert_with(|| self.bars.add(ProgressBar::hidden().with_style(blank)))
                .tick();
            let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed:>3} {wide_msg}").ok()?;
            let bar = ProgressBar::hidden().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            let bar = self.bars.add(bar.with_prefix(self.palette.paint(Tone::Name, agent.as_str())));
            bar.enable_steady_tick(TICK);
            self.rows.push(Row { agent: agent.clone(), bar, preview: String::new(), step: String::new() });
        }
        self.rows.iter_mut().find(|row| row.agent == *agent)
    }

    /// Removes the rows of the agents for which `is_over` returns true.
    fn close(&mut self, is_over: impl Fn(&AgentId) -> bool) {
        let mut bars: Vec<ProgressBar> =
            self.rows.extract_if(.., |row| is_over(&row.agent)).map(|row| row.bar).collect();
        bars.extend(self.blank_line.take_if(|_| self.rows.is_empty()));
        for bar in bars {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
    }
}
