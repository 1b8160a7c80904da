//! The TUI's dealings with skills, rules, notes and scheduled jobs.

use std::path::Path;

use crate::cli::cron::report::{self, Survey};
use crate::cli::library::{self, Library};
use crate::cli::{Context, Error, Result, knowledge, rules, skill};
use crate::journal::{Journal, Prompt};
use crate::messages::text::one_line;
use crate::skills::Skill;
use crate::ui::tui::{Suggestion, UiUpdate, slashed, unknown};
use crate::ui::{Palette, Tone};

pub fn skills(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(UiUpdate::Report(
        "Skills".to_owned(),
        skill::report(&Library::at(context, workspace)?, Palette::PLAIN),
    ))
}

/// Settings that cannot be used are no reason to complain of a `/`.
pub fn skill_names(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    let catalog =
        Library::at(context, workspace).map(|library| library.places().discover()).unwrap_or_default();
    let suggestion = |skill: Skill| Suggestion {
        about: one_line(&skill.description, 200),
        name: skill.slug,
        arguments: skill.argument_hint,
    };
    Ok(UiUpdate::Skills(catalog.skills.into_iter().map(suggestion).collect()))
}

pub async fn rules(context: Context, workspace: impl AsRef<Path>) -> Result<UiUpdate> {
    Ok(match rules::report(&Library::at(&context, workspace.as_ref())?.rulebook().await, Palette::PLAIN) {
        Some(report) => UiUpdate::Report("Rules".to_owned(), report),
        None => UiUpdate::Note(Tone::Quiet, rules::NONE.to_owned()),
    })
}

pub fn notes(context: &Context, workspace: &Path, words: &str) -> Result<UiUpdate> {
    let vault = Library::at(context, workspace)?.vault(None);
    Ok(UiUpdate::Report("Knowledge".to_owned(), knowledge::report(&vault, words, Palette::PLAIN)?))
}

pub fn jobs(journal: &Journal) -> Result<UiUpdate> {
    let survey = Survey::take(journal)?;
    if survey.jobs.is_empty() {
        return Ok(UiUpdate::Note(Tone::Quiet, report::NONE.to_owned()));
    }
    let lines: Vec<String> =
        survey.lines().chain([survey.scheduler_line()]).chain(survey.troubles()).collect();
    Ok(UiUpdate::Report("Jobs".to_owned(), lines.join("\n")))
}

/// A message that begins with `/name` invokes that skill.
pub fn take_invocation(context: &Context, workspace: &Path, mut prompt: Prompt) -> Result<Prompt> {
    let text = prompt.text.clone();
    let Some((name, arguments)) = slashed(&text) else { return Ok(prompt) };
    let catalog = Library::at(context, workspace)?.places().discover();
    match catalog.find(name) {
        Ok(skill) => library::invoke(context, &context.config(workspace)?, skill, arguments, &mut prompt)?,
        Err(problem) if catalog.flaw(name).is_some() => return Err(Error::Usage(problem)),
        // Several lines are a pasted text, and no slip of the finger.
        Err(_) if text.trim_end().contains('\n') => {}
        Err(_) => {
            return Err(Error::Usage(unknown(name, catalog.skills.iter().map(|skill| skill.slug.as_str()))));
        }
    }
    Ok(prompt)
}
