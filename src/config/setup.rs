//! Finds the files in which other agents and plugins declare hooks and MCP servers. A file that is broken costs only
//! itself.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::environment::Environment;
use super::home::Home;
use super::other_agents::OtherAgent;
use super::paths::project_root;
use super::plugin::{self, InstalledPlugin, Plugin};
use super::read::{parse_json, parse_toml, read_text};
use super::trust::Trust;

/// What the user has set up outside hakase's own config files.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The agents whose setup is used.
    pub other_agents: Vec<OtherAgent>,
    /// The files that declare something. Of two servers with one name, that of the later file counts.
    pub files: Vec<SetupFile>,
    pub plugins: Vec<Plugin>,
    /// The files that cannot be used, each with a sentence that names it and the cause.
    pub problems: Vec<(PathBuf, String)>,
    /// What the user has trusted in the workspace.
    pub trust: Trust,
}

/// A file of settings that another agent or a plugin has.
#[derive(Clone, Debug)]
pub struct SetupFile {
    pub path: PathBuf,
    /// The agent whose form the file has.
    pub format: OtherAgent,
    pub owner: Owner,
    pub contents: Value,
    /// The file's text, in which the line of a declaration is looked up.
    pub text: String,
}

/// Who has put a file in its place, which decides whether it needs trust.
#[derive(Clone, Debug)]
pub enum Owner {
    User,
    /// The file lies in this folder of the project, so a stranger or the agent may have written it.
    Project(PathBuf),
    Plugin(Plugin),
}

/// The parts of `~/.claude.json` that concern servers. That file also holds megabytes of history, which is skipped.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaudeState {
    mcp_servers: Map<String, Value>,
    disabled_mcp_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    projects: HashMap<PathBuf, ClaudeState>,
}

impl Setup {
    pub fn find(other_agents: Vec<OtherAgent>, env: &Environment, home: &Home, trust: Trust) -> Self {
        let workspace = trust.workspace.clone();
        let root = project_root(&workspace);
        let trust = trust.with_enclosing_folders(home, root);
        let mut setup = Self { other_agents, trust, ..Self::default() };
        // Claude Code comes last, so that a server which several agents name has the form that most are written in.
        let agents: Vec<OtherAgent> = setup.other_agents.iter().rev().copied().collect();
        for &agent in &agents {
            let Some(folder) = agent.user_folder(env) else { continue };
            for name in user_files(agent) {
                setup.read(&folder.join(name), agent, Owner::User);
            }
            if agent == OtherAgent::Claude {
                let is_moved = env.get("CLAUDE_CONFIG_DIR").is_some();
                let file = if is_moved {
                    folder.join(".claude.json")
                } else {
                    folder.with_file_name(".claude.json")
                };
                setup.read_claude_state(&file, &[root, &workspace]);
            }
        }
        let folders: Vec<&Path> =
            workspace.ancestors().take_while(|folder| folder.starts_with(root)).collect();
        for folder in folders.into_iter().rev() {
            for &agent in &agents {
                for name in project_files(agent) {
                    setup.read(&folder.join(name), agent, Owner::Project(folder.to_owned()));
                }
            }
        }
        setup.add_plugins(env, home);
        setup
    }

    /// Returns what this one plugin declares.
    pub fn of_plugin(plugin: Plugin) -> Self {
        let mut setup = Self::default();
        setup.add_plugin(plugin);
        setup
    }

    /// Returns the files in which the user's own hooks and servers for other agents may stand.
    pub fn user_files(env: &Environment) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(env.user_home().map(|home| home.join(".claude.json")));
        for agent in OtherAgent::ALL {
            if let Some(folder) = agent.user_folder(env) {
                files.extend(
                    user_files(agent).iter().chain(&["agents", "hooks"]).map(|name| folder.join(name)),
                );
                files.push(folder);
            }
        }
        files
    }

    pub fn uses(&self, agent: OtherAgent) -> bool {
        self.other_agents.contains(&agent)
    }

    /// Adds a file if it exists. One that was read as the user's is not read again as the project's.
    fn read(&mut self, path: &Path, format: OtherAgent, owner: Owner) {
        if !path.is_file() || self.files.iter().any(|file| file.path == path) {
            return;
        }
        let parse =
            if path.extension().is_some_and(|ending| ending == "toml") { parse_toml } else { parse_json };
        let text = read_text(path).map_err(|error| format!("{}: cannot be read: {error}", path.display()));
        match text.and_then(|text| Ok((parse(path, &text)?, text))) {
            Ok((contents, text)) => {
                self.files.push(SetupFile { path: path.to_owned(), format, owner, contents, text })
            }
            Err(problem) => self.problems.push((path.to_owned(), problem)),
        }
    }

    /// Adds the servers that `claude mcp add` has stored, for the user and for these folders.
    fn read_claude_state(&mut self, path: &Path, folders: &[&Path]) {
        let Ok(bytes) = fs::read(path) else { return };
        let mut state: ClaudeState = match serde_json::from_slice(&bytes) {
            Ok(state) => state,
            Err(error) => {
                let problem = format!("{}:{}: invalid JSON: {error}", path.display(), error.line());
                return self.problems.push((path.to_owned(), problem));
            }
        };
        let mut disabled = Vec::new();
        for project in folders.iter().filter_map(|folder| state.projects.remove(*folder)) {
            state.mcp_servers.extend(project.mcp_servers);
            disabled.extend(project.disabled_mcp_servers.into_iter().chain(project.disabled_mcpjson_servers));
        }
        self.files.push(SetupFile {
            path: path.to_owned(),
            format: OtherAgent::Claude,
            owner: Owner::User,
            contents: serde_json::json!({"mcpServers": state.mcp_servers, "disabledMcpjsonServers": disabled}),
            text: String::new(),
        });
    }

    /// Adds hakase's own plugins, and then those that the user has enabled in Claude Code.
    fn add_plugins(&mut self, env: &Environment, home: &Home) {
        let list_file = InstalledPlugin::list_file(home);
        let mut found: Vec<(PathBuf, Result<Plugin, String>)> = match InstalledPlugin::all(home) {
            Ok(installed) => installed.iter().map(|plugin| (list_file.clone(), plugin.open(home))).collect(),
            Err(problem) => vec![(list_file, Err(problem))],
        };
        if let Some(folder) = OtherAgent::Claude.user_folder(env) {
            let plugins = plugin::of_claude(&folder, &self.enabled_claude_plugins(), home);
            found.extend(plugins.into_iter().map(|plugin| (folder.join("plugins"), plugin)));
        }
        for (place, plugin) in found {
            match plugin {
                Ok(plugin) if self.plugins.iter().any(|other| other.name == plugin.name) => {}
                Ok(plugin) => self.add_plugin(plugin),
                Err(problem) => self.problems.push((place, problem)),
            }
        }
    }

    /// Returns the plugins that the user's own settings enable. A project's settings cannot turn one on or off, since
    /// the agent can write those.
    fn enabled_claude_plugins(&self) -> Vec<String> {
        let users = self.files.iter().filter(|file| matches!(file.owner, Owner::User));
        let switches = users.filter_map(|file| file.contents["enabledPlugins"].as_object()).flatten();
        switches.filter(|(_, is_on)| **is_on == true).map(|(id, _)| id.clone()).collect()
    }

    fn add_plugin(&mut self, plugin: Plugin) {
        let owner = Owner::Plugin(plugin.clone());
        self.read(&plugin.manifest_file, OtherAgent::Claude, owner.clone());
        for (key, usual) in [("hooks", "hooks/hooks.json"), ("mcpServers", ".mcp.json")] {
            for path in plugin.paths(key, usual) {
                self.read(&path, OtherAgent::Claude, owner.clone());
                // A plugin's file may leave out the key around its declarations.
                let is_bare = |file: &&mut SetupFile| file.path == path && file.contents.get(key).is_none();
                if let Some(file) = self.files.last_mut().filter(is_bare) {
                    file.contents = serde_json::json!({key: file.contents});
                }
            }
        }
        self.plugins.push(plugin);
    }
}

impl SetupFile {
    /// Returns the file's path, with the line on which `words` first stand.
    pub fn origin_of(&self, words: &str) -> String {
        let quoted = Value::from(words).to_string();
        let line_with = |words: &str| self.text.lines().position(|line| line.contains(words));
        match line_with(&quoted).or_else(|| line_with(words.lines().next()?)) {
            Some(index) => format!("{}:{}", self.path.display(), index + 1),
            None => self.path.display().to_string(),
        }
    }
}

impl Owner {
    /// Returns the variables through which this owner's files name its folders.
    pub fn variables(&self) -> Vec<(String, String)> {
        match self {
            Self::User => Vec::new(),
            Self::Project(folder) => vec![("CLAUDE_PROJECT_DIR".to_owned(), folder.display().to_string())],
            Self::Plugin(plugin) => plugin.variables(),
        }
    }
}

fn user_files(agent: OtherAgent) -> &'static [&'static str] {
    match agent {
        OtherAgent::Claude => &["settings.json"],
        OtherAgent::Codex => &["config.toml", "hooks.json"],
        OtherAgent::Opencode => &["opencode.json", "opencode.jsonc"],
    }
}

fn project_files(agent: OtherAgent) -> &'static [&'static str] {
    match agent {
        OtherAgent::Claude => &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
        OtherAgent::Codex => &[".codex/config.toml", ".codex/hooks.json"],
        OtherAgent::Opencode => &["opencode.json", "opencode.jsonc", ".opencode/opencode.json"],
    }
}
