//! Finds and reads the files that define agents: hakase's own, those of other agents, and those of plugins.

mod parse;
mod permissions;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::config::{
    DeclaredHook, Environment, Home, LibraryConfig, McpConfig, McpServer, OtherAgent, Owner, Plugin,
    SetupFile, Trust,
};
use crate::documents::{self, definition_files};
use crate::messages::text::{clip, suggest};
use crate::messages::{AgentDefinition, Role};
use crate::sandbox::PathPolicy;

const MAX_BYTES: u64 = 1 << 20;
const BUILT_IN: [&str; 4] = [
    include_str!("builtin/general_purpose.md"),
    include_str!("builtin/code_interpreter.md"),
    include_str!("builtin/web_researcher.md"),
    include_str!("builtin/review.md"),
];

/// An agent, with the file that defines it.
#[derive(Clone, Debug)]
pub struct AgentFile {
    pub definition: AgentDefinition,
    /// The file. It is `None` for a built-in agent.
    pub path: Option<PathBuf>,
    /// Whether the orchestrator is told of the agent. An agent that is only meant for `--agent` is not.
    pub is_offered: bool,
    /// The hooks that the file declares. The definition has those among them that may run.
    pub hooks: Vec<DeclaredHook>,
    /// The hooks and the MCP servers that the file declares, if it has any.
    declarations: Option<SetupFile>,
}

/// The agents that were found at one moment.
#[derive(Default)]
pub struct AgentCatalog {
    /// The usable agents, in the order in which their folders are searched.
    pub agents: Vec<AgentFile>,
    /// The agents that are hidden by an earlier one of the same name.
    pub shadowed: Vec<AgentFile>,
    /// The files that cannot be used, each with a sentence that names it, the line and the cause.
    pub broken: Vec<(PathBuf, String)>,
}

/// A folder that is searched for agents.
struct SearchFolder {
    path: PathBuf,
    /// The agent whose folder it is. It is `None` for one of hakase's own, and for a plugin's.
    format: Option<OtherAgent>,
    owner: Owner,
}

impl AgentCatalog {
    /// Searches the project's folders, the user's and the plugins'. The built-in agents come last.
    pub fn discover(config: &LibraryConfig, env: &Environment, home: &Home, paths: &PathPolicy) -> Self {
        let mut folders = Vec::new();
        for place in config.setup_folders(env, home) {
            let names: &[&str] =
                if place.agent == Some(OtherAgent::Opencode) { &["agents", "agent"] } else { &["agents"] };
            for name in names {
                folders.push(SearchFolder {
                    path: place.path.join(name),
                    format: place.agent,
                    owner: place.owner.clone(),
                });
            }
        }
        folders.extend(config.setup.plugins.iter().flat_map(SearchFolder::of_plugin));
        let resolve = |file: &Path| {
            paths.resolve_guidance_file(file, config.origin_root()).map_err(|refusal| refusal.to_string())
        };
        let mut catalog = Self::read(&folders, &config.setup.trust, &resolve, Self::built_in().collect());
        catalog.keep_guards(&config.setup.trust);
        catalog
    }

    /// Gives each agent the guards that its file had when it was trusted, and those of the user's agents that it hides.
    /// An agent can write the project's files, and that must not be a way to lift a guard.
    fn keep_guards(&mut self, trust: &Trust) {
        for agent in &mut self.agents {
            let name = agent.definition.name.clone();
            let trusted = trust.agent_guards.iter().filter(|(owner, _)| *owner == name);
            let hidden =
                self.shadowed.iter().filter(|other| name.is(other.name())).flat_map(|other| &other.hooks);
            let users = hidden.filter(|hook| hook.is_guard() && hook.trust_key().is_none()).cloned();
            for guard in trusted.map(|(_, guard)| DeclaredHook::lapsed(guard)).chain(users) {
                let is_declared = guard.trust_key().is_some()
                    && agent.hooks.iter().any(|hook| hook.trust_key() == guard.trust_key());
                if !is_declared {
                    agent.definition.hooks.extend(guard.runnable().cloned());
                    agent.hooks.push(guard);
                }
            }
        }
    }

    /// Returns the agents of one plugin.
    pub fn of_plugin(plugin: &Plugin) -> Self {
        Self::read(
            &SearchFolder::of_plugin(plugin),
            &Trust::default(),
            &|file| Ok(file.to_owned()),
            Vec::new(),
        )
    }

    /// Returns the definition of a built-in agent. Any other name gives that of `general_purpose`.
    pub fn built_in_definition(role: &Role) -> AgentDefinition {
        let found =
            Self::built_in().find(|agent| agent.definition.name == *role).or_else(|| Self::built_in().next());
        found.map(|agent| agent.definition).unwrap_or_default()
    }

    /// Looks an agent up by its name, in any spelling. A plugin's agent is also found without its plugin's name.
    pub fn get(&self, name: &str) -> Option<&AgentFile> {
        let is_short_name = |agent: &&AgentFile| {
            agent.name().split_once(':').is_some_and(|(_, short)| Role::from(short).is(name))
        };
        self.agents
            .iter()
            .find(|agent| agent.definition.name.is(name))
            .or_else(|| self.agents.iter().find(is_short_name))
    }

    /// Works like [`Self::get`], but returns an error that says why the agent's file is unusable or suggests names.
    pub fn find(&self, name: &str) -> Result<&AgentFile, String> {
        self.get(name).ok_or_else(|| {
            let is_its_file = |path: &Path| {
                path.file_stem().is_some_and(|stem| Role::from(name).is(&stem.to_string_lossy()))
            };
            match self.broken.iter().find(|(path, _)| is_its_file(path)) {
                Some((_, problem)) => format!("the agent cannot be used: {problem}"),
                None => {
                    let hint = suggest(3, name, self.agents.iter().map(AgentFile::name));
                    format!("there is no agent \"{}\"{hint}", clip(name, 80))
                }
            }
        })
    }

    /// Returns the agents that the orchestrator is told of, beside those that `delegate_task` itself describes.
    pub fn offered(&self) -> impl Iterator<Item = &AgentDefinition> {
        self.agents
            .iter()
            .filter(|agent| agent.is_offered && agent.path.is_some())
            .map(|agent| &agent.definition)
    }

    /// Returns the MCP servers that the agents' files declare. Each is started once its agent needs it.
    pub fn servers(&self, config: &McpConfig) -> Vec<McpServer> {
        let mut servers: Vec<McpServer> = Vec::new();
        for agent in &self.agents {
            for mut server in agent.declarations.iter().flat_map(|file| config.servers_of(file)) {
                let is_same =
                    |other: &&mut McpServer| (&other.name, &other.written) == (&server.name, &server.written);
                let shared =
                    servers.iter_mut().find(is_same).and_then(|other| other.connection.as_mut().ok());
                if let Some(connection) = shared {
                    connection.roles.push(agent.definition.name.clone());
                } else if config.servers.iter().all(|other| other.prefix() != server.prefix()) {
                    if let Ok(connection) = &mut server.connection {
                        connection.roles = vec![agent.definition.name.clone()];
                        connection.is_on_demand = true;
                    }
                    servers.push(server);
                }
            }
        }
        servers
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.broken.iter().map(|(_, problem)| format!("{problem}; the agent is left out"))
    }

    fn built_in() -> impl Iterator<Item = AgentFile> {
        let folder = SearchFolder { path: PathBuf::new(), format: None, owner: Owner::User };
        let read = move |text| parse::agent(Path::new("built in"), text, &folder, &Trust::default()).ok();
        BUILT_IN.into_iter().filter_map(read).map(|agent| AgentFile { path: None, ..agent })
    }

    /// Reads the agents in these folders. `resolve` checks a file of the project's before it is read.
    fn read(
        folders: &[SearchFolder],
        trust: &Trust,
        resolve: &dyn Fn(&Path) -> Result<PathBuf, String>,
        last: Vec<AgentFile>,
    ) -> Self {
        let mut catalog = Self::default();
        let mut found = Vec::new();
        for folder in folders {
            for path in definition_files(&folder.path, &["md", "toml"]) {
                let real =
                    if let Owner::Project(_) = folder.owner { resolve(&path) } else { Ok(path.clone()) };
                let text = real
                    .and_then(|real| documents::read(&real, MAX_BYTES).map_err(|error| error.to_string()));
                let text = text.map_err(|cause| format!("{}: {cause}", path.display()));
                match text.and_then(|text| parse::agent(&path, &text, folder, trust)) {
                    Ok(agent) => found.push(agent),
                    Err(problem) => catalog.broken.push((path, problem)),
                }
            }
        }
        let mut names = HashSet::new();
        (catalog.agents, catalog.shadowed) =
            found.into_iter().chain(last).partition(|agent| names.insert(Role::named(agent.name())));
        catalog
    }
}

impl AgentFile {
    pub fn name(&self) -> &str {
        self.definition.name.as_str()
    }

    /// Returns the file's path, or "built in".
    pub fn location(&self) -> String {
        self.path.as_ref().map_or("built in".to_owned(), |path| path.display().to_string())
    }
}

impl SearchFolder {
    fn of_plugin(plugin: &Plugin) -> Vec<Self> {
        let folder = |path| Self { path, format: None, owner: Owner::Plugin(plugin.clone()) };
        plugin.paths("agents", "agents").into_iter().map(folder).collect()
    }
}
