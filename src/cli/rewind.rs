//! `hakase rewind` and `/rewind`: take a session's files and its conversation back to an earlier step.

use std::process::ExitCode;

use serde_json::json;

use super::undo::{count_reverted, rows};
use super::{Context, Error, Result};
use crate::messages::SessionId;
use crate::messages::text::count;
use crate::service::{RewindPreview, RewindReport, RewindRequest};
use crate::ui::tui::{Confirmation, UiRequest, UiUpdate};
use crate::ui::{self, Palette, Tone, keyboard};

/// A preview names at most this many effects that remain. The JSON has all.
const MAX_NAMED_EFFECTS: usize = 20;

#[derive(clap::Args)]
pub struct Rewind {
    /// The session; by default this folder's latest
    id: Option<SessionId>,
    /// Go back to just before this reply of the orchestrator, counted from 1; without it, the steps are listed
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Go on under this name, and leave the session's own conversation as it is
    #[arg(long, value_name = "NAME", requires = "step")]
    fork: Option<SessionId>,
    /// Rewind without asking
    #[arg(long, short, requires = "step")]
    yes: bool,
    /// Also revert changes that may be your own, such as those made while a job ran
    #[arg(long, requires = "step")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Rewind {
    pub async fn execute(self, context: &Context) -> Result {
        let id = match self.id {
            Some(id) => id,
            None => context.latest_session_in(&context.current_folder()?)?.id,
        };
        let Some(step) = self.step else { return list_steps(context, &id, self.json) };
        let request = RewindRequest { step, fork: self.fork, includes_doubtful: self.all };
        let preview = context.preview_rewind(&id, request).await?;
        let mut printed = json!({"step": step, "files": preview.lines, "lasting_effects": preview.lasting_effects, "gap": preview.gap});
        if !self.json {
            ui::print(&describe(&preview, context.palette()))?;
        }
        let may_ask = !self.json && keyboard::is_interactive();
        if self.yes || (may_ask && keyboard::confirm(&question(&preview)).await) {
            let report = context.rewind(preview).await?;
            context.note(&summary(&report));
            printed["files"] = json!(report.lines);
            printed["session"] = json!(report.session);
            printed["whole_session"] = json!(report.whole);
        } else {
            context.note("nothing was changed; --yes does this");
        }
        if self.json {
            ui::print_json(&printed)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list_steps(context: &Context, id: &SessionId, is_json: bool) -> Result {
    if is_json {
        let numbered =
            context.steps(id)?.into_iter().zip(1..).map(|(text, step)| json!({"step": step, "text": text}));
        ui::print_json(&numbered.collect::<Vec<_>>())?;
    } else {
        ui::print(&ui::sanitize(&steps(context, id)?))?;
        context.note(&format!("`hakase rewind {id} --step N` goes back to just before step N"));
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the session's steps, each on a line with its number.
pub fn steps(context: &Context, id: &SessionId) -> Result<String> {
    let lines = context.steps(id)?.into_iter().zip(1..).map(|(text, step)| format!("{step:>4}  {text}"));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// Parses the words after `/rewind`.
pub fn parse_request(words: &str) -> Result<RewindRequest> {
    let mut request = RewindRequest { step: 0, fork: None, includes_doubtful: false };
    for word in words.split_whitespace() {
        match (word, word.parse()) {
            (_, Ok(step)) => request.step = step,
            ("fork", _) => request.fork = Some(SessionId::random()),
            ("all", _) => request.includes_doubtful = true,
            _ => {
                return Err(Error::Usage(
                    "/rewind takes a step's number, and \"fork\" or \"all\" after it".to_owned(),
                ));
            }
        }
    }
    Ok(request)
}

pub fn preview_in_tui(preview: &RewindPreview) -> UiUpdate {
    UiUpdate::Confirm(Confirmation {
        question: question(preview),
        details: describe(preview, Palette::PLAIN),
        yes: UiRequest::ConfirmRewind,
    })
}

pub fn summary(RewindReport { lines, session, whole, copies }: &RewindReport) -> String {
    let files = count(count_reverted(lines), "file");
    let copies =
        copies.as_ref().map(|folder| format!("\nwhat was removed or overwritten is in {}", folder.display()));
    format!(
        "reverted {files}; session {session} goes on from there, and session {whole} has the whole conversation{}",
        copies.unwrap_or_default()
    )
}

fn question(preview: &RewindPreview) -> String {
    format!("Go back to before step {}?", preview.request.step)
}

fn describe(preview: &RewindPreview, palette: Palette) -> String {
    let steps = count(preview.steps + 1 - preview.request.step, "step");
    let mut lines =
        vec![format!("This takes back {steps} of {}, and ends any background jobs.", preview.steps)];
    lines.extend(rows(palette, &preview.lines));
    let effects = &preview.lasting_effects;
    let more =
        (effects.len() > MAX_NAMED_EFFECTS).then(|| format!("{} more", effects.len() - MAX_NAMED_EFFECTS));
    let named = effects
        .iter()
        .take(MAX_NAMED_EFFECTS)
        .chain(&more)
        .map(|effect| format!("cannot take back {effect}"));
    lines.extend(named.chain(preview.gap.clone()).map(|line| palette.paint(Tone::Warning, &line)));
    lines.join("\n")
}
