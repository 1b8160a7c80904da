//! The skills, notes and rule files that a run can draw on besides its conversation.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::{ToolContext, ToolServices};
use crate::agent_files::AgentCatalog;
use crate::config::{Config, Delivery, Environment, Home, LibraryConfig, Secrets};
use crate::knowledge::Vault;
use crate::memory::{Memory, Recollection};
use crate::messages::{ConfigOverrides, Digest, ToolResult, TurnConfig};
use crate::rules::{self, RuleSet};
use crate::sandbox::PathPolicy;
use crate::skills::{Capabilities, SkillCatalog, SkillPaths};

/// The most rule files that are attached to one result. Any others come with a later result.
const MAX_ATTACHED: usize = 5;

/// A run's skills, rule files and notes, with the settings that its tools need.
pub struct Library {
    pub skill_paths: SkillPaths,
    /// The skills that were found when the run began.
    pub catalog: SkillCatalog,
    /// The agents that were found when the run began.
    pub agents: AgentCatalog,
    pub rules: RuleSet,
    pub vault: Vault,
    pub memory: Memory,
    /// What the memory held when the run began.
    pub recollection: Recollection,
    /// The overrides of this run, which the jobs and reminders that it creates inherit.
    pub overrides: ConfigOverrides,
    pub delivery: Delivery,
    pub(super) turn_config: TurnConfig,
    pub env: Environment,
}

/// The search for skills and agents. A user may have hundreds of each, and the first request waits for them all, so it
/// runs on threads of its own while the turn is being set up.
pub struct CatalogSearch {
    skills: JoinHandle<(SkillCatalog, Vec<PathBuf>)>,
    agents: JoinHandle<AgentCatalog>,
}

impl CatalogSearch {
    pub fn start(config: &Config, env: &Environment, home: &Home) -> Self {
        let mut library = config.library.clone();
        library.roots.deny.extend_from_slice(&config.key_files);
        let paths = PathPolicy::of_workspace(library.workspace(), &library.roots, home, env);
        let skill_paths = SkillPaths::new(&library, env, home, &paths);
        let env = env.clone();
        let home = home.clone();
        Self {
            skills: thread::spawn(move || {
                let catalog = skill_paths.discover();
                let readable = skill_paths.readable_paths(&catalog);
                (catalog, readable)
            }),
            agents: thread::spawn(move || AgentCatalog::discover(&library, &env, &home, &paths)),
        }
    }
}

impl Library {
    /// Opens the rules and the notes, and waits for the search. It also returns `paths` with read access to the skills
    /// and the notes, wherever they lie.
    pub fn open(
        config: &Config,
        env: &Environment,
        home: &Home,
        search: CatalogSearch,
        paths: PathPolicy,
    ) -> (Self, PathPolicy) {
        let Config { library, secrets, turn_config, .. } = config;
        let skill_paths = SkillPaths::new(library, env, home, &paths);
        let vault = Self::vault(library, home, secrets, &paths);
        let rules = RuleSet::new(library, env, home, &paths);
        let (catalog, mut readable) = search.skills.join().unwrap_or_else(|panic| resume_unwind(panic));
        let agents = search.agents.join().unwrap_or_else(|panic| resume_unwind(panic));
        readable.extend(external_notes_folder(library).map(Path::to_owned));
        readable.extend(library.setup.plugins.iter().map(|plugin| plugin.root.clone()));
        let memory = Memory::new(home, library.root());
        let library = Self {
            recollection: memory
                .recall(turn_config.context_tokens.map_or(usize::MAX, |tokens| tokens as usize / 6)),
            memory,
            skill_paths,
            catalog,
            agents,
            rules,
            vault,
            overrides: config.overrides.clone(),
            delivery: config.delivery.clone(),
            turn_config: turn_config.clone(),
            env: env.clone(),
        };
        (library, paths.with_read_roots(readable))
    }

    fn vault(config: &LibraryConfig, home: &Home, secrets: &Secrets, paths: &PathPolicy) -> Vault {
        let paths = match external_notes_folder(config) {
            Some(folder) => paths.clone().with_write_root(folder),
            None => paths.clone(),
        };
        Vault::new(&config.knowledge_dir, paths, home, secrets).with_search_settings(config)
    }
}

/// Returns the notes folder if it lies outside the workspace. Only the user can have named such a folder, so it is
/// safe to open. A folder in the workspace may be a link that a command planted.
fn external_notes_folder(config: &LibraryConfig) -> Option<&Path> {
    Some(config.knowledge_dir.as_path()).filter(|folder| !folder.starts_with(config.workspace()))
}

impl ToolServices {
    /// Returns what this session can offer to a skill that has requirements.
    pub fn capabilities(&self) -> Capabilities<'_> {
        let servers = || self.servers.iter().filter(|server| server.connection_config().is_some());
        Capabilities {
            env: &self.library.env,
            toolsets: &self.library.turn_config.toolsets,
            servers: servers().map(|server| server.settings.name.clone()).collect(),
            has_browser: servers().any(|server| server.is_browser()),
        }
    }
}

impl ToolContext {
    /// Attaches to `result` the nested rule files that apply to these paths and that the agent has not been given
    /// yet.
    pub(super) fn attach_rules(&self, paths: &[&Path], result: ToolResult) -> ToolResult {
        let rule_set = &self.services.library.rules;
        let nested = paths
            .iter()
            .filter(|_| rule_set.applies_to(&self.grants.agent))
            .flat_map(|path| rule_set.nested(path));
        // A small context window has short results, and a rule file then takes at most half of one.
        let has_small_results = self.max_result_chars < TurnConfig::result_chars(None);
        let max_chars = if has_small_results {
            self.max_result_chars / 2
        } else {
            rules::max_total_chars(self.services.library.turn_config.context_tokens) / 2
        };
        let mut rules = Vec::new();
        for rule in nested {
            let Some(text) = rule.render(rule_set.max_chars().min(max_chars)) else { continue };
            let text = self.services.secrets.hide(&text).into_owned();
            let is_known = rules.contains(&text) || self.grants.rules.contains(&Digest::of(text.as_bytes()));
            if is_known || rules.len() >= MAX_ATTACHED {
                continue;
            }
            if let Some(warning) = rule.warning() {
                self.warn(&warning);
            }
            rules.push(text);
        }
        ToolResult { rules, ..result }
    }
}
