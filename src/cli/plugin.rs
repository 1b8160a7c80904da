//! `hakase plugin`: adds, lists, updates and removes plugins.

use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::messages::text::{count, head, one_line};
use crate::service::{PluginOffer, PluginReport};
use crate::ui::{self, Palette, Tone, keyboard};

pub const NONE: &str = "no plugins are installed; `hakase plugin add` adds one";

#[derive(clap::Subcommand)]
pub enum PluginCommand {
    /// Show what a plugin would run, and install a copy of it
    Add {
        /// A folder, a git address with an optional #ref, or NAME@MARKETPLACE
        source: String,
        /// Do not ask at a terminal
        #[arg(long, short)]
        yes: bool,
    },
    /// List the plugins that are in use
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Fetch plugins again from their sources, and show what they would run now
    Update {
        /// The plugin [default: all of them]
        name: Option<String>,
        /// Do not ask at a terminal
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove a plugin
    Remove {
        /// The plugin
        name: String,
    },
}

impl PluginCommand {
    pub async fn execute(self, context: &Context) -> Result {
        match self {
            Self::Add { source, yes } => {
                let offer = context.fetch_plugin(&source).await?;
                if let Some(old) =
                    offer.replaces.as_ref().filter(|old| Some(&old.source) != offer.report.source.as_ref())
                {
                    let name = &old.name;
                    return Err(Error::Usage(format!(
                        "a plugin \"{name}\" from {} is installed; `hakase plugin remove {name}` makes room",
                        old.source
                    )));
                }
                install(context, offer, yes).await?;
            }
            Self::List { json } => match context.plugins(&context.current_folder()?)? {
                plugins if json => ui::print_json(&plugins)?,
                plugins if plugins.is_empty() => context.note(NONE),
                plugins => ui::print(&table(&plugins, context.palette()))?,
            },
            Self::Update { name, yes } => return update(context, name, yes).await,
            Self::Remove { name } => ui::print(&format!("Removed {}.", context.remove_plugin(&name)?.name))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Updates each plugin. One that cannot be fetched stays as it is, and does not stop the others.
async fn update(context: &Context, name: Option<String>, yes: bool) -> Result {
    let plugins = match name {
        Some(name) => vec![context.installed_plugin(&name)?],
        None => context.installed_plugins()?,
    };
    if plugins.is_empty() {
        context.note(NONE);
    }
    let mut code = ExitCode::SUCCESS;
    for plugin in plugins {
        let problem = match context.fetch_plugin(&plugin.source).await {
            Ok(offer) if offer.report.name == plugin.name => match install(context, offer, yes).await {
                Err(Error::Usage(problem)) => problem,
                installed => {
                    installed?;
                    continue;
                }
            },
            Ok(offer) => format!("its source now holds the plugin \"{}\"", offer.report.name),
            Err(error) => error.to_string(),
        };
        context.warn(&format!("{} stays as it is: {problem}", plugin.name));
        code = ExitCode::FAILURE;
    }
    Ok(code)
}

/// Shows what a plugin brings, and installs it. At a terminal, one that runs anything is installed only after a yes.
async fn install(context: &Context, offer: PluginOffer, yes: bool) -> Result<()> {
    let name = offer.report.name.clone();
    if offer.is_unchanged {
        return Ok(ui::print(&format!("{name} is up to date."))?);
    }
    ui::print(&ui::sanitize(&describe(&offer.report)))?;
    if let Some(before) = &offer.before {
        let lost = before.runs.iter().filter(|line| !offer.report.runs.contains(line));
        let added = offer.report.runs.iter().filter(|line| !before.runs.contains(line));
        for line in lost
            .clone()
            .map(|line| format!("No longer: {line}"))
            .chain(added.map(|line| format!("New: {line}")))
        {
            ui::print(&ui::sanitize(&line))?;
        }
        if !yes && lost.count() > 0 && offer.report.problems.len() > before.problems.len() {
            return Err(Error::Usage(
                "the new version has a broken file; --yes installs it anyway".to_owned(),
            ));
        }
    }
    if !yes
        && !offer.report.runs.is_empty()
        && keyboard::is_interactive()
        && !keyboard::confirm("Install it?").await
    {
        return Err(Error::Cancelled);
    }
    let verb = if offer.replaces.is_some() { "Updated" } else { "Installed" };
    let commit = context.install_plugin(offer)?.commit.map(|commit| format!(" at commit {commit}"));
    Ok(ui::print(&format!(
        "{verb} {name}{}. It stays so until `hakase plugin update`.",
        commit.unwrap_or_default()
    ))?)
}

fn describe(plugin: &PluginReport) -> String {
    let title = [Some(&plugin.name), plugin.version.as_ref()]
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ");
    let mut lines = vec![
        plugin
            .description
            .as_ref()
            .map_or(title.clone(), |about| format!("{title}: {}", one_line(about, 300))),
    ];
    for (label, names) in
        [("Skills", &plugin.skills), ("Commands", &plugin.commands), ("Agents", &plugin.agents)]
    {
        lines.extend((!names.is_empty()).then(|| format!("{label}: {}", names.join(", "))));
    }
    let lead = if plugin.runs.is_empty() {
        "It runs no program by itself."
    } else {
        "It runs these. Hooks and servers run outside the sandbox, with your rights:"
    };
    lines.push(lead.to_owned());
    lines.extend(plugin.runs.iter().map(|line| format!("  {}", line.replace('\n', "\n    "))));
    lines.extend(plugin.problems.iter().map(|problem| format!("Not used: {problem}")));
    lines.join("\n")
}

pub fn table(plugins: &[PluginReport], palette: Palette) -> String {
    let row = |plugin: &PluginReport| {
        let kinds = [
            (&plugin.skills, "skill"),
            (&plugin.commands, "command"),
            (&plugin.agents, "agent"),
            (&plugin.runs, "program"),
        ];
        let brings: Vec<String> = kinds
            .iter()
            .filter(|(items, _)| !items.is_empty())
            .map(|(items, noun)| count(items.len(), noun))
            .collect();
        [
            (Tone::Name, plugin.name.clone()),
            (Tone::Plain, plugin.version.clone().unwrap_or_default()),
            (Tone::Quiet, head(plugin.commit.as_deref().unwrap_or("-"), 12).to_owned()),
            (Tone::Plain, brings.join(", ")),
            (Tone::Quiet, plugin.source.clone().unwrap_or("Claude Code".to_owned())),
        ]
    };
    ui::table(palette, ["NAME", "VERSION", "COMMIT", "BRINGS", "SOURCE"], plugins.iter().map(row).collect())
}
