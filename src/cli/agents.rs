//! `hakase agents`: lists the agents that files define, and shows one as it would run.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Error, Result};
use crate::agent_files::AgentFile;
use crate::config::Config;
use crate::messages::text::one_line;
use crate::messages::{Permission, ToolRule};
use crate::service::Library;
use crate::tools;
use crate::ui::{self, Palette, Tone};

#[derive(clap::Subcommand)]
pub enum Agents {
    /// List the agents, and the files that could not be used
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show an agent's prompt, and the tools and the model that it gets here
    Show {
        /// The agent
        name: String,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

/// An agent as it would run as a sub-agent.
#[derive(Serialize)]
struct AgentRow<'a> {
    name: &'a str,
    description: &'a str,
    path: Option<&'a Path>,
    /// The model that it runs with. It is `None` if the settings name no model.
    model: Option<String>,
    tools: Vec<&'static str>,
    max_steps: Option<u64>,
    skills: &'a [String],
    servers: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<&'a str>,
}

impl Agents {
    pub fn execute(self, context: &Context) -> Result {
        let library = context.current_library()?;
        let config = context.config_quietly(library.config.workspace(), &mut Default::default()).ok();
        match self {
            Self::List { json: false } => ui::print(&report(&library, context.palette()))?,
            Self::List { json: true } => {
                let catalog = library.agents();
                catalog.warnings().for_each(|warning| context.warn(&warning));
                ui::print_json(
                    &catalog.agents.iter().map(|agent| row(agent, config.as_ref())).collect::<Vec<_>>(),
                )?;
            }
            Self::Show { name, json } => {
                let catalog = library.agents();
                let agent = catalog.find(&name).map_err(Error::Usage)?;
                tools::agent_rules::unknown_tools(agent).iter().for_each(|warning| context.warn(warning));
                let row = AgentRow { prompt: Some(&agent.definition.prompt), ..row(agent, config.as_ref()) };
                match json {
                    true => ui::print_json(&row)?,
                    false => ui::print(&ui::sanitize(&describe(agent, &row)))?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns a table of the agents, with the files that are not in use below it.
pub fn report(library: &Library, palette: Palette) -> String {
    let catalog = library.agents();
    let place = |agent: &AgentFile| agent.path.as_ref().map_or(agent.location(), |path| library.show(path));
    let row = |agent: &AgentFile| {
        [
            (Tone::Name, agent.name().to_owned()),
            (Tone::Quiet, place(agent)),
            (Tone::Plain, one_line(&agent.definition.description, 70)),
        ]
    };
    let table = ui::table(palette, ["NAME", "PATH", "DESCRIPTION"], catalog.agents.iter().map(row).collect());
    let hidden = catalog.shadowed.iter().filter(|agent| agent.path.is_some()).map(|agent| {
        format!(
            "{} is hidden by {}, which has the same name",
            place(agent),
            catalog.get(agent.name()).map(place).unwrap_or_default()
        )
    });
    catalog
        .warnings()
        .chain(catalog.agents.iter().flat_map(tools::agent_rules::unknown_tools))
        .chain(hidden)
        .fold(table, |text, line| format!("{text}\n{}", palette.paint(Tone::Warning, &line)))
}

fn row<'a>(agent: &'a AgentFile, config: Option<&Config>) -> AgentRow<'a> {
    let definition = &agent.definition;
    AgentRow {
        name: agent.name(),
        description: &definition.description,
        path: agent.path.as_deref(),
        model: config.map(|config| {
            config.model_of(definition).map_or(config.models.main.name.clone(), |model| model.name)
        }),
        tools: tools::agent_rules::tools_of_sub_agent(definition),
        max_steps: definition.max_steps,
        skills: &definition.skills,
        servers: &definition.servers,
        prompt: None,
    }
}

fn describe(agent: &AgentFile, row: &AgentRow) -> String {
    let definition = &agent.definition;
    let mut model = row.model.clone().unwrap_or_default();
    model.extend(
        definition
            .model
            .iter()
            .filter(|written| Some(*written) != row.model.as_ref())
            .map(|written| format!(" (its file says {written})")),
    );
    // The list of tools already shows the rules that allow a whole tool.
    let limited = definition.tool_rules.iter().filter(|rule| {
        let is_for_all = rule.entry == ToolRule::ALL;
        rule.entry.contains('(')
            || rule.entry.starts_with("mcp_")
            || (rule.permission != Permission::Allow && !is_for_all)
    });
    let rules: Vec<String> =
        limited.map(|rule| format!("{} {}", rule.permission.name(), rule.entry)).collect();
    let hooks: Vec<String> =
        agent.hooks.iter().map(|hook| format!("{} ({})", hook.describe(), hook.state.name())).collect();
    let facts = [
        ("File", agent.location()),
        ("Model", model),
        ("Tools", format!("as a sub-agent, {}", row.tools.join(", "))),
        ("Rules", rules.join("; ")),
        ("Steps", row.max_steps.map(|steps| format!("at most {steps}")).unwrap_or_default()),
        ("Skills", row.skills.join(", ")),
        ("Servers", row.servers.join(", ")),
        ("Hooks", hooks.join("; ")),
    ];
    let facts: String = facts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("{label:8}{value}\n"))
        .collect();
    format!("{}: {}\n{facts}\n{}", row.name, row.description, definition.prompt)
}
