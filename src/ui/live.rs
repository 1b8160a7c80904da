//! The lines at the foot of a terminal that show what each agent is doing, and for how long it has been quiet.

use std::io::Write;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{Palette, Tone};
use crate::messages::text::{one_line, tail};
use crate::messages::{AgentId, Event, EventKind};

/// The orchestrator and the default number of sub-agents. Further ones get a line as these finish.
const MAX_ROWS: usize = 9;
const TICK: Duration = Duration::from_millis(120);
const PREVIEW_CHARS: usize = 60;

pub struct Live {
    palette: Palette,
    area: MultiProgress,
    /// A blank first line. The terminal's echo of Ctrl-C moves the cursor down, which leaves that line behind.
    gap: Option<ProgressBar>,
    rows: Vec<Row>,
}

struct Row {
    agent: AgentId,
    bar: ProgressBar,
    /// The end of what the model is writing.
    preview: String,
}

impl Live {
    pub fn new(palette: Palette) -> Self {
        Self { palette, area: MultiProgress::new(), gap: None, rows: Vec::new() }
    }

    /// `lines` scroll away above the live area, which makes way while the user types an answer.
    pub fn show(&mut self, event: &Event, lines: &str, is_asking: bool) {
        match (&event.kind, &event.agent) {
            _ if is_asking => self.close(|_| true),
            (EventKind::Finished { .. } | EventKind::TurnEnded { .. }, _) => self.close(|_| true),
            (EventKind::DelegationFinished { sub_agent, .. }, _) => self.close(|agent| agent == sub_agent),
            (kind, Some(agent)) => self.update(agent, kind),
            (_, None) => {}
        }
        if !lines.is_empty() {
            let _ = self.area.suspend(|| std::io::stderr().write_all(lines.as_bytes()));
        }
    }

    fn update(&mut self, agent: &AgentId, kind: &EventKind) {
        let (step, piece) = match kind {
            EventKind::TextDelta { text } => ("writing:".to_owned(), Some(text)),
            EventKind::ThinkingDelta { text } => ("thinking:".to_owned(), Some(text)),
            EventKind::Status { text } => (text.clone(), None),
            EventKind::ToolStarted { tool, summary, .. } => (format!("{tool} {summary}"), None),
            EventKind::Retrying { until, .. } => {
                (format!("waiting until {} to try the model again", until.clock()), None)
            }
            EventKind::RateLimited { until } => (format!("rate limited until {}", until.clock()), None),
            // The line would run over what the user types.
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
    }

    fn row(&mut self, agent: &AgentId) -> Option<&mut Row> {
        if self.rows.len() < MAX_ROWS && self.rows.iter().all(|row| row.agent != *agent) {
            let blank = ProgressStyle::with_template(" ").ok()?;
            self.gap.get_or_insert_with(|| self.area.add(ProgressBar::hidden().with_style(blank))).tick();
            let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed:>3} {wide_msg}").ok()?;
            let bar = ProgressBar::hidden().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            let bar = self.area.add(bar.with_prefix(self.palette.paint(Tone::Name, agent.as_str())));
            bar.enable_steady_tick(TICK);
            self.rows.push(Row { agent: agent.clone(), bar, preview: String::new() });
        }
        self.rows.iter_mut().find(|row| row.agent == *agent)
    }

    fn close(&mut self, is_over: impl Fn(&AgentId) -> bool) {
        let mut bars: Vec<ProgressBar> =
            self.rows.extract_if(.., |row| is_over(&row.agent)).map(|row| row.bar).collect();
        bars.extend(self.gap.take_if(|_| self.rows.is_empty()));
        for bar in bars {
            bar.finish_and_clear();
            self.area.remove(&bar);
        }
    }
}
