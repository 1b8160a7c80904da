//! Shows skills, agents, hooks, plugins, rules, notes and scheduled jobs in the TUI, and finds the skill that a message
//! invokes.

use std::path::{Path, PathBuf};

use tokio::sync::mpsc::UnboundedSender;

use crate::cli::cron::report;
use crate::cli::{Context, Error, Result, agents, hooks, knowledge, plugin, rules, skill};
use crate::messages::text::one_line;
use crate::service::{self, SessionServers, UserInput};
use crate::skills::Skill;
use crate::ui::tui::{Suggestion, UiUpdate, split_slash_command, unknown_command_message};
use crate::ui::{Palette, Tone};

/// Returns what `/skills` shows.
pub fn skills(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(UiUpdate::Report("Skills".to_owned(), skill::report(&context.library(workspace)?, Palette::PLAIN)))
}

/// Lists the skills and the servers' prompts for the menu that a `/` opens. The skills are sent ahead, since a server
/// may be slow. With settings that cannot be used, there are no skills.
pub async fn slash_commands(
    context: Context,
    workspace: PathBuf,
    servers: SessionServers,
    updates: UnboundedSender<UiUpdate>,
) -> Result<UiUpdate> {
    let discover = move || {
        Ok(context.library(&workspace).map(|library| library.skill_paths().discover()).unwrap_or_default())
    };
    let suggestion = |skill: Skill| Suggestion {
        about: one_line(&skill.description, 200),
        name: skill.command(),
        arguments: skill.argument_hint,
    };
    let skills = service::off_thread(discover).await?.skills.into_iter().filter(|skill| skill.is_in_menu);
    let mut suggestions: Vec<Suggestion> = skills.map(suggestion).collect();
    let _ = updates.send(UiUpdate::Skills(suggestions.clone()));
    for (name, prompt) in servers.prompts().await {
        suggestions.push(Suggestion { name, arguments: prompt.argument_hint(), about: prompt.description });
    }
    Ok(UiUpdate::Skills(suggestions))
}

/// Returns what `/agent` shows.
pub fn agents(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(UiUpdate::Report("Agents".to_owned(), agents::report(&context.library(workspace)?, Palette::PLAIN)))
}

/// Returns what `/hooks` shows.
pub fn hooks(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(match hooks::declared(context, workspace)? {
        hooks if hooks.is_empty() => UiUpdate::Note(Tone::Quiet, hooks::NONE.to_owned()),
        declared => UiUpdate::Report("Hooks".to_owned(), hooks::report(&declared, Palette::PLAIN)),
    })
}

/// Returns what `/plugins` shows.
pub fn plugins(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    Ok(match context.plugins(workspace)? {
        plugins if plugins.is_empty() => UiUpdate::Note(Tone::Quiet, plugin::NONE.to_owned()),
        plugins => UiUpdate::Report("Plugins".to_owned(), plugin::table(&plugins, Palette::PLAIN)),
    })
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
pub fn add_invocation(
    context: &Context,
    workspace: &Path,
    servers: &SessionServers,
    input: &mut UserInput,
) -> Result<()> {
    let text = input.text.clone();
    let Some(command @ (name, _)) = split_slash_command(&text) else { return Ok(()) };
    match context.add_invocation(workspace, servers, command, input)? {
        // A message of several lines is pasted text rather than a mistyped command.
        Some(skills) if !text.trim_end().contains('\n') => {
            Err(Error::Usage(unknown_command_message(name, skills.iter().map(String::as_str))))
        }
        _ => Ok(()),
    }
}
