//! Adds, lists, updates and removes plugins.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Error, Result, Service};
use crate::agent_files::AgentCatalog;
use crate::config::{InstalledPlugin, Plugin, Setup, hooks_of_setup, servers_written_in};
use crate::documents::slug;
use crate::messages::text::{clip, did_you_mean};
use crate::plugins::{self, StagedPlugin};
use crate::sandbox::KeeperPool;

/// A plugin, with all that it brings.
#[derive(Serialize)]
pub struct PluginReport {
    pub name: String,
    pub version: Option<String>,
    pub description: Option<String>,
    /// Where it came from. It is `None` for a plugin that Claude Code has installed.
    pub source: Option<String>,
    pub commit: Option<String>,
    pub path: PathBuf,
    pub skills: Vec<String>,
    pub commands: Vec<String>,
    pub agents: Vec<String>,
    /// Each program that it would run, and when.
    pub runs: Vec<String>,
    /// The parts that cannot be used, each with the reason.
    pub problems: Vec<String>,
}

/// A plugin that has been fetched, and that waits for [`Service::install_plugin`].
pub struct PluginOffer {
    pub report: PluginReport,
    /// The installed plugin that it would replace.
    pub replaces: Option<InstalledPlugin>,
    /// Whether the installed plugin has the same files and the same commit.
    pub is_unchanged: bool,
    /// What the installed plugin brings.
    pub before: Option<PluginReport>,
    staged: StagedPlugin,
}

impl Service {
    /// Fetches a plugin, and returns what it would bring. Nothing of it runs, and nothing is installed.
    pub async fn fetch_plugin(&self, source: &str) -> Result<PluginOffer> {
        self.require_user("plugin")?;
        let config = self.mcp_config(self.home.path())?;
        let keeper_pool =
            KeeperPool::new(&self.env, &config.secrets).with_passed_variables(&self.env, &config.sandbox);
        let staged =
            plugins::stage(source, &self.env, &self.home, &keeper_pool).await.map_err(Error::Invalid)?;
        let mut report = self.describe_plugin(&staged.plugin)?;
        if [&report.skills, &report.commands, &report.agents, &report.runs, &report.problems]
            .iter()
            .all(|items| items.is_empty())
        {
            return Err(Error::Invalid(format!(
                "{source} is no plugin: it has no skills, commands, agents, hooks or MCP servers"
            )));
        }
        report.source = Some(staged.source.clone());
        report.commit.clone_from(&staged.commit);
        let replaces = self.installed_plugins()?.into_iter().find(|installed| installed.name == report.name);
        let is_same = |old: &InstalledPlugin| {
            old.commit == staged.commit && staged.is_same_as(&self.home.plugins().join(&old.folder))
        };
        let before = replaces.as_ref().and_then(|old| self.describe_plugin(&old.open(&self.home).ok()?).ok());
        Ok(PluginOffer {
            is_unchanged: replaces.as_ref().is_some_and(is_same),
            report,
            before,
            replaces,
            staged,
        })
    }

    pub fn install_plugin(&self, offer: PluginOffer) -> Result<InstalledPlugin> {
        self.require_user("plugin")?;
        offer.staged.install(&self.home).map_err(Error::Failed)
    }

    pub fn remove_plugin(&self, name: &str) -> Result<InstalledPlugin> {
        self.require_user("plugin")?;
        let plugin = self.installed_plugin(name)?;
        plugins::remove(&self.home, &plugin).map_err(Error::Failed)?;
        Ok(plugin)
    }

    /// Returns the plugins that `plugin add` has installed.
    pub fn installed_plugins(&self) -> Result<Vec<InstalledPlugin>> {
        InstalledPlugin::all(&self.home).map_err(Error::Failed)
    }

    pub fn installed_plugin(&self, name: &str) -> Result<InstalledPlugin> {
        let all = self.installed_plugins()?;
        let wanted = slug(name.split('@').next().unwrap_or(name));
        all.iter().find(|plugin| plugin.name == wanted).cloned().ok_or_else(|| {
            let hint = did_you_mean(name, all.iter().map(|plugin| plugin.name.as_str()));
            Error::NotFound(format!(
                "`hakase plugin add` has installed no plugin \"{}\"{hint}\nTurn one of Claude Code's off in \"enabledPlugins\" of its settings.",
                clip(name, 60)
            ))
        })
    }

    /// Returns the plugins that are in use: hakase's own, and those that are enabled in Claude Code.
    pub fn plugins(&self, workspace: &Path) -> Result<Vec<PluginReport>> {
        let installed = self.installed_plugins()?;
        let report = |plugin: &Plugin| {
            let record = installed.iter().find(|record| plugin.root.ends_with(&record.folder));
            let source = record.map(|record| record.source.clone());
            Ok(PluginReport {
                source,
                commit: record.and_then(|record| record.commit.clone()),
                ..self.describe_plugin(plugin)?
            })
        };
        self.library_config(workspace)?.setup.plugins.iter().map(report).collect()
    }

    fn describe_plugin(&self, plugin: &Plugin) -> Result<PluginReport> {
        let skill_paths =
            self.with_notices(|_| {}).library(self.home.path())?.skill_paths().of_plugin(plugin);
        let mut skills = skill_paths.discover();
        skills.skills.retain(|skill| skill.plugin.is_some());
        let agents = AgentCatalog::of_plugin(plugin);
        let setup = Setup::of_plugin(plugin.clone());
        let mut runs = Vec::new();
        let mut problems: Vec<String> = skills.warnings().chain(agents.warnings()).collect();
        problems.extend(setup.problems.iter().map(|(_, problem)| problem.clone()));
        for hook in hooks_of_setup(&setup) {
            match hook.runnable() {
                Some(_) => runs.push(hook.describe()),
                None => problems
                    .push(format!("{}: the {} hook is left out: {}", hook.origin, hook.event, hook.reason)),
            }
        }
        runs.extend(
            servers_written_in(&setup)
                .iter()
                .map(|(name, command)| format!("the MCP server {name}: {command}")),
        );
        for skill in &skills.skills {
            let commands = skill_paths.open(skill).map(|contents| contents.commands()).unwrap_or_default();
            runs.extend(
                commands.iter().map(|command| format!("in the sandbox, for /{}: {command}", skill.command())),
            );
        }
        let root = format!("{}/", plugin.root.display());
        let names = |are_commands: bool| {
            skills
                .skills
                .iter()
                .filter(|skill| skill.command_of.is_some() == are_commands)
                .map(|skill| skill.command())
                .collect()
        };
        let text = |key: &str| plugin.manifest[key].as_str().map(str::to_owned);
        Ok(PluginReport {
            name: plugin.name.clone(),
            version: text("version"),
            description: text("description"),
            source: None,
            commit: None,
            path: plugin.root.clone(),
            skills: names(false),
            commands: names(true),
            agents: agents.agents.iter().map(|agent| agent.name().to_owned()).collect(),
            runs: runs.iter().map(|line| line.replace(&root, "${CLAUDE_PLUGIN_ROOT}/")).collect(),
            problems: problems.iter().map(|line| line.replace(&root, "")).collect(),
        })
    }
}
