//! `hakase undo` and `/undo`: preview the file changes of a turn, and revert them.

use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::messages::SessionId;
use crate::messages::text::count;
use crate::service::{UndoLine, UndoPreview, UndoReport, UndoRequest};
use crate::ui::tui::{Confirmation, UiRequest, UiUpdate};
use crate::ui::{self, Palette, Tone, keyboard};

/// At most this many of the files that are reverted are named. Those that are not reverted are all named.
const MAX_NAMED: usize = 100;
const NO_RECORD: &str = "nothing to undo: no change is on record";

#[derive(clap::Args)]
pub struct Undo {
    /// The session; by default this folder's latest
    id: Option<SessionId>,
    /// The prompt whose changes to revert, counted from 1; by default the latest that has any left
    #[arg(long, value_name = "N")]
    turn: Option<usize>,
    /// Revert without asking
    #[arg(long, short)]
    yes: bool,
    /// Also revert changes that may be your own, such as those made while a job ran
    #[arg(long)]
    all: bool,
    /// Print the files as one JSON array
    #[arg(long)]
    json: bool,
}

impl Undo {
    pub async fn execute(self, context: &Context) -> Result {
        let request = UndoRequest { turn: self.turn, includes_doubtful: self.all };
        let id = match &self.id {
            Some(id) => id.clone(),
            None => context.latest_session_in(&context.current_folder()?)?.id,
        };
        let Some(preview) = context.preview_undo(&id, request).await? else {
            self.show(context, &[])?;
            context.note(NO_RECORD);
            return Ok(ExitCode::SUCCESS);
        };
        if let Some(gap) = &preview.gap {
            context.warn(gap);
        }
        if !self.yes && !self.confirm(context, &id, &preview).await? {
            return Ok(ExitCode::SUCCESS);
        }
        let previewed = preview.lines.clone();
        let report = context.undo(preview).await?;
        if self.yes || report.lines != previewed {
            self.show(context, &report.lines)?;
        }
        for line in summary(&report).lines() {
            context.note(line);
        }
        if report.has_failures() {
            return Err(Error::Failed(
                "some files could not be reverted; mend the cause and run this again".to_owned(),
            ));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Shows the preview, and returns whether the user wants it carried out.
    async fn confirm(&self, context: &Context, id: &SessionId, preview: &UndoPreview) -> Result<bool> {
        self.show(context, &preview.lines)?;
        let number = count_reverted(&preview.lines);
        if number > 0
            && !self.json
            && keyboard::is_interactive()
            && keyboard::confirm(&question(preview)).await
        {
            return Ok(true);
        }
        let suffix = turn_suffix(preview.turn);
        let turn_flag = self.turn.map(|turn| format!(" --turn {turn}")).unwrap_or_default();
        context.note(&match number {
            0 if suffix.is_empty() => "nothing to undo".to_owned(),
            0 => format!("nothing to undo{suffix}; --turn N chooses another"),
            _ => format!("nothing was changed; `hakase undo {id}{turn_flag} --yes` reverts this{suffix}"),
        });
        Ok(false)
    }

    fn show(&self, context: &Context, lines: &[UndoLine]) -> Result<()> {
        if self.json {
            return Ok(ui::ignore_broken_pipe(ui::print_json(&lines))?);
        }
        Ok(ui::ignore_broken_pipe(rows(context.palette(), lines).iter().try_for_each(|row| ui::print(row)))?)
    }
}

/// Returns what `/undo` shows first: the files, with the question whether to revert them.
pub fn preview_in_tui(preview: Option<&UndoPreview>) -> UiUpdate {
    let Some(preview) = preview else { return UiUpdate::Note(Tone::Quiet, NO_RECORD.to_owned()) };
    let mut lines = rows(Palette::PLAIN, &preview.lines);
    lines.extend(preview.gap.clone());
    let details = lines.join("\n");
    match count_reverted(&preview.lines) {
        0 => UiUpdate::Report("Nothing to undo".to_owned(), details),
        _ => UiUpdate::Confirm(Confirmation {
            question: question(preview),
            details,
            yes: UiRequest::ConfirmUndo,
        }),
    }
}

/// Returns what `/undo` shows afterwards: the files that were not reverted, and a summary.
pub fn report_in_tui(report: &UndoReport) -> UiUpdate {
    let kept: Vec<UndoLine> = report.lines.iter().filter(|line| line.reason.is_some()).cloned().collect();
    let mut lines = rows(Palette::PLAIN, &kept);
    lines.push(summary(report));
    UiUpdate::Note(Tone::Quiet, lines.join("\n"))
}

fn question(preview: &UndoPreview) -> String {
    format!("Revert {}{}?", count(count_reverted(&preview.lines), "file"), turn_suffix(preview.turn))
}

fn summary(report: &UndoReport) -> String {
    let mut summary =
        format!("reverted {}{}", count(count_reverted(&report.lines), "file"), turn_suffix(report.turn));
    if report.jobs_running > 0 {
        summary += &format!(
            "; {} went on running, and may need a restart",
            count(report.jobs_running, "background job")
        );
    }
    if let Some(copies) = &report.copies {
        summary += &format!("\nwhat was removed or overwritten is in {}", copies.display());
    }
    summary
}

/// Returns ` (turn 2 of 3)`, or nothing for a session of one turn.
fn turn_suffix((number, turns): (usize, usize)) -> String {
    if turns > 1 { format!(" (turn {number} of {turns})") } else { String::new() }
}

pub(super) fn count_reverted(lines: &[UndoLine]) -> usize {
    lines.iter().filter(|line| line.reason.is_none()).count()
}

/// Returns a line for each file. Those that are reverted come first, and then those that are kept, each with
/// its reason.
pub(super) fn rows(palette: Palette, lines: &[UndoLine]) -> Vec<String> {
    let (reverted, kept): (Vec<&UndoLine>, Vec<&UndoLine>) =
        lines.iter().partition(|line| line.reason.is_none());
    let paint = |line: &&UndoLine| {
        let tone = if line.reason.is_some() { Tone::Warning } else { Tone::Good };
        let details = line.reason.iter().chain(&line.moves).cloned().collect::<Vec<_>>().join("; ");
        let details = if details.is_empty() { details } else { format!(" ({details})") };
        let text = format!("{}{details}", line.path.replace('\n', "\\n"));
        format!(
            "{} {}",
            palette.paint(tone, &format!("{:7}", line.action)),
            palette.paint(Tone::Plain, &text)
        )
    };
    let more = (reverted.len() > MAX_NAMED)
        .then(|| format!("and {} more; --json lists all", reverted.len() - MAX_NAMED));
    reverted.iter().take(MAX_NAMED).map(paint).chain(more).chain(kept.iter().map(paint)).collect()
}
