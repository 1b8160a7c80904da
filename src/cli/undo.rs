//! `hakase undo`.

use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Error, Result};
use crate::journal::snapshots::Snapshots;
use crate::journal::{Guard, Journal};
use crate::messages::text::count;
use crate::messages::{AgentId, Entry, SessionId, Timestamp};
use crate::sandbox::{JobFolder, PathPolicy};
use crate::ui::tui::{Confirmation, UiRequest, UiUpdate};
use crate::ui::{self, Palette, Tone, keyboard};
use crate::undo::{Action, Item, Plan, Tracker};

/// Of the files that are reverted. Those that are not are all named.
const MAX_NAMED: usize = 100;
const NO_RECORD: &str = "nothing to undo: no change is on record";

#[derive(clap::Args)]
pub struct Undo {
    /// The session
    id: SessionId,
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

#[derive(PartialEq, Serialize)]
struct Line {
    path: String,
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// For a repository, which references go where.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    moves: Vec<String>,
}

impl Undo {
    pub async fn execute(self, context: &Context) -> Result {
        context.refuse_agents("undo")?;
        let (journal, id) = (context.journal()?, &self.id);
        journal.session(id)?;
        let _ownership = journal.own(id)?;
        let Some(mut plan) = plan(context, &journal, id, self.turn, self.all)? else {
            self.show(context, &[])?;
            context.note(NO_RECORD);
            return Ok(ExitCode::SUCCESS);
        };
        plan.gap.iter().for_each(|gap| context.warn(gap));

        let preview = lines(&plan);
        let number = reverted(&preview);
        if !self.yes {
            self.show(context, &preview)?;
            let of_turn = which_turn(&journal, id, &plan)?;
            let question = format!("Revert {}{of_turn}?", count(number, "file"));
            if number == 0 || self.json || !keyboard::is_ours() || !keyboard::confirm(&question).await {
                let turn = self.turn.map(|turn| format!(" --turn {turn}")).unwrap_or_default();
                context.note(&match number {
                    0 if of_turn.is_empty() => "nothing to undo".to_owned(),
                    0 => format!("nothing to undo{of_turn}; --turn N chooses another"),
                    _ => format!("nothing was changed; `hakase undo {id}{turn} --yes` reverts this{of_turn}"),
                });
                return Ok(ExitCode::SUCCESS);
            }
        }
        let (outcome, summary) = revert(context, &journal, id, &mut plan)?;
        if self.yes || outcome != preview {
            self.show(context, &outcome)?;
        }
        summary.lines().for_each(|line| context.note(line));
        if outcome.iter().any(|line| line.action == "failed") {
            return Err(Error::Failed(
                "some files could not be reverted; mend the cause and run this again".to_owned(),
            ));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn show(&self, context: &Context, lines: &[Line]) -> Result<()> {
        if self.json {
            return Ok(ui::unless_reader_left(ui::print_json(&lines))?);
        }
        Ok(ui::unless_reader_left(rows(context.palette(), lines).iter().try_for_each(|row| ui::print(row)))?)
    }
}

/// `/undo`: an offer that lists the files or, once it is confirmed, what was done.
pub fn in_tui(
    context: &Context,
    journal: &Journal,
    id: &SessionId,
    all: bool,
    is_confirmed: bool,
) -> Result<UiUpdate> {
    let Some(mut plan) = plan(context, journal, id, None, all)? else {
        return Ok(UiUpdate::Note(Tone::Quiet, NO_RECORD.to_owned()));
    };
    if is_confirmed {
        let (mut outcome, summary) = revert(context, journal, id, &mut plan)?;
        outcome.retain(|line| line.reason.is_some());
        return Ok(UiUpdate::Note(
            Tone::Quiet,
            [rows(Palette::PLAIN, &outcome), vec![summary]].concat().join("\n"),
        ));
    }
    let preview = lines(&plan);
    let details = [rows(Palette::PLAIN, &preview), plan.gap.iter().cloned().collect()].concat().join("\n");
    Ok(match reverted(&preview) {
        0 => UiUpdate::Report("Nothing to undo".to_owned(), details),
        number => {
            let question = format!("Revert {}{}?", count(number, "file"), which_turn(journal, id, &plan)?);
            let yes = UiRequest::Undo { all, is_confirmed: true };
            UiUpdate::Offer(Confirmation { question, details, yes })
        }
    })
}

/// Returns what became of each file, and a summary.
fn revert(
    context: &Context,
    journal: &Journal,
    id: &SessionId,
    plan: &mut Plan,
) -> Result<(Vec<Line>, String)> {
    let copies = context.home.copies(id).join(Timestamp::now().0.to_string());
    plan.apply(&copies)?;
    let outcome = lines(plan);
    record(journal, id, plan)?;
    let mut summary =
        format!("reverted {}{}", count(reverted(&outcome), "file"), which_turn(journal, id, plan)?);
    let jobs = JobFolder::running(journal.home(), id).len();
    if jobs > 0 {
        summary += &format!("; {} went on running, and may need a restart", count(jobs, "background job"));
    }
    if copies.exists() {
        summary += &format!("\nwhat was removed or overwritten is in {}", copies.display());
    }
    Ok((outcome, summary))
}

/// Returns ` (turn 2 of 3)`, or nothing for a session of one turn.
fn which_turn(journal: &Journal, id: &SessionId, plan: &Plan) -> Result<String> {
    let starts = journal.turn_starts(id)?;
    Ok(match starts.iter().position(|start| *start == plan.turn) {
        Some(index) if starts.len() > 1 => format!(" (turn {} of {})", index + 1, starts.len()),
        _ => String::new(),
    })
}

fn reverted(lines: &[Line]) -> usize {
    lines.iter().filter(|line| line.reason.is_none()).count()
}

fn rows(palette: Palette, lines: &[Line]) -> Vec<String> {
    let (reverted, left): (Vec<&Line>, Vec<&Line>) = lines.iter().partition(|line| line.reason.is_none());
    let paint = |line: &&Line| {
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
    reverted.iter().take(MAX_NAMED).map(paint).chain(more).chain(left.iter().map(paint)).collect()
}

fn plan(
    context: &Context,
    journal: &Journal,
    id: &SessionId,
    turn: Option<usize>,
    all: bool,
) -> Result<Option<Plan>> {
    let starts = journal.turn_starts(id)?;
    let start_of = |number: usize| {
        let missing = || format!("session {id} has {}, counted from 1", count(starts.len(), "turn"));
        number
            .checked_sub(1)
            .and_then(|index| starts.get(index).copied())
            .ok_or_else(|| Error::Usage(missing()))
    };
    let turn = turn.map(start_of).transpose()?;
    let (workspace, (_, terms)) = (journal.session(id)?.workspace, journal.last_turn(id)?);
    if !workspace.is_dir() {
        return Err(Error::Failed(format!(
            "the workspace {} is gone; make that folder again",
            workspace.display()
        )));
    }
    let roots = terms.map(|terms| terms.roots).unwrap_or_default();
    let paths = PathPolicy::of_workspace(&workspace, &roots, &context.home, &context.env);
    let config = context.config_quietly(&workspace, &mut Default::default());
    let limits = config.map(|config| config.undo).unwrap_or_default();
    let tracker = Tracker::new(journal, id, &paths, paths.listing().into(), limits)?;
    let database = Snapshots::file(&context.home, paths.workspace());
    Plan::new(tracker, turn, all).map_err(|error| Error::Failed(Snapshots::explain(&database, &error)))
}

fn lines(plan: &Plan) -> Vec<Line> {
    let line = |Item { name, action, moves }| {
        let (action, reason) = match action {
            Action::Nothing => return None,
            Action::Restore => ("restore", None),
            Action::Remove => ("remove", None),
            Action::Keep(reason) => ("keep", Some(reason.clone())),
            Action::Lost(reason) => ("lost", Some(reason.clone())),
            Action::Failed(cause) => ("failed", Some(cause.clone())),
        };
        Some(Line { path: name, action, reason, moves: moves.to_vec() })
    };
    plan.items().filter_map(line).collect()
}

/// The model hears of it at its next call. That covers what an earlier undo did before it was cut off.
fn record(journal: &Journal, id: &SessionId, plan: &mut Plan) -> Result<()> {
    let mut reverted = plan.items().filter(|item| item.action.reverts());
    let describe = |item: Item| {
        [item.name]
            .into_iter()
            .chain(item.moves.iter().map(|each| format!("({each})")))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let files: Vec<String> = reverted.by_ref().take(MAX_NAMED).map(describe).collect();
    let more = reverted.count();
    if !files.is_empty() {
        journal.append(id, Guard::None, &[(AgentId::orchestrator(), Entry::Undone { files, more })])?;
    }
    Ok(plan.finish()?)
}
