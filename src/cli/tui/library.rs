//! Shows skills, rules, notes and scheduled jobs in the TUI, and finds the skill that a message invokes.

use std::path::Path;

use crate::cli::cron::report;
use crate::cli::{Context, Error, Result, knowledge, rules, skill};
use crate::messages::text::one_line;
use crate::service::UserInput;
use crate::skills::Skill;
use crate::ui::tui::{Suggestion, UiUpdate, split_slash_command, unknown_command_message};
use crate::ui::{Palette, Tone};

/// Returns what `/skills` shows.
pub fn skills(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(UiUpdate::Report("Skills".to_owned(), skill::report(&context.library(workspace)?, Palette::PLAIN)))
}

/// Lists the skills for the menu that a `/` opens. With settings that cannot be used, the list is empty.
pub fn skill_names(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    let catalog =
        context.library(workspace).map(|library| library.skill_paths().discover()).unwrap_or_default();
    let suggestion = |skill: Skill| Suggestion {
        about: one_line(&skill.description, 200),
        name: skill.slug,
        arguments: skill.argument_hint,
    };
    Ok(UiUpdate::Skills(catalog.skills.into_iter().map(suggestion).collect()))
}

/// Returns what `/rules` shows.
pub async fn rules(context: Context, workspace: impl AsRef<Path>) -> Result<UiUpdate> {
    Ok(match rules::report(&context.library(workspace.as_ref())?.rules().await, Palette::PLAIN) {
        Some(report) => UiUpdate::Report("Rules".to_owned(), report),
        None => UiUpdate::Note(Tone::Quiet, rules::NO_RULE_FILES.to_owned()),
    })
}

/// Returns the notes that match these words, for `/knowledge`.
pub fn notes(context: &Context, workspace: &Path, words: &str) -> Result<UiUpdate> {
    let vault = context.library(workspace)?.vault(None);
    Ok(UiUpdate::Report("Knowledge".to_owned(), knowledge::report(&vault, words, Palette::PLAIN)?))
}

/// Returns the scheduled jobs, the scheduler's state, and any problems.
pub fn jobs(context: &Context) -> Result<UiUpdate> {
    let status = context.schedule_status()?;
    if status.jobs.is_empty() {
        return Ok(UiUpdate::Note(Tone::Quiet, report::NO_JOBS.to_owned()));
    }
    let mut lines: Vec<String> = report::job_lines(&status).collect();
    lines.push(report::scheduler_line(&status));
    lines.extend(report::problems(&status));
    Ok(UiUpdate::Report("Jobs".to_owned(), lines.join("\n")))
}

/// Adds a skill to the input if its text begins with `/name`. An unknown name is an error, unless the text
/// has several lines.
pub fn add_invocation(context: &Context, workspace: &Path, input: &mut UserInput) -> Result<()> {
    let text = &input.text;
    let Some((name, arguments)) = split_slash_command(text) else { return Ok(()) };
    let catalog = context.library(workspace)?.skill_paths().discover();
    match catalog.find(name) {
        Ok(_) => input.skills.push((name.to_owned(), arguments.to_owned())),
        Err(problem) if catalog.skip_reason(name).is_some() => return Err(Error::Usage(problem)),
        // A message of several lines is pasted text rather than a mistyped command.
        Err(_) if text.trim_end().contains('\n') => {}
        Err(_) => {
            return Err(Error::Usage(unknown_command_message(
                name,
                catalog.skills.iter().map(|skill| skill.slug.as_str()),
            )));
        }
    }
    Ok(())
}
