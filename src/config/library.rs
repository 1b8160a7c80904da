//! Where skills, notes and rule files are looked for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::Url;

use super::environment::Environment;
use super::error::{ConfigError, Warnings};
use super::home::Home;
use super::language_servers::LanguageServerSettings;
use super::layers::{self, Sources};
use super::model::ModelConfig;
use super::models;
use super::network::Network;
use super::other_agents::OtherAgent;
use super::paths::{is_url, normalize, project_root};
use super::sandbox;
use super::settings::Settings;
use super::setup::{Owner, Setup};
use super::worktree::Worktree;
use crate::messages::text::clip;
use crate::messages::{Role, Roots};

/// The settings for skills, notes and rule files.
#[derive(Clone, Debug)]
pub struct LibraryConfig {
    /// The workspace and the folders above it, up to the git root.
    pub search_folders: Vec<PathBuf>,
    /// The same folders in the user's own checkout, if the workspace is in a worktree. Skills and agents come from there,
    /// since some are not committed, and since that is where they were trusted.
    pub origin_folders: Vec<PathBuf>,
    pub skill_dirs: Vec<PathBuf>,
    pub knowledge_dir: PathBuf,
    /// Whether a search of the notes also looks in the knowledge bases of other folders.
    pub knowledge_across_folders: bool,
    /// The model with which notes are also found by their meaning.
    pub embedding_model: Option<ModelConfig>,
    pub instruction_files: Vec<PathBuf>,
    pub instruction_urls: Vec<Url>,
    /// The most characters that are taken from each rule file. By default only the context window limits them.
    pub max_chars: usize,
    /// The roles that get the rules. An empty list means all of them.
    pub apply_to: Vec<Role>,
    pub roots: Roots,
    pub network: Network,
    pub setup: Arc<Setup>,
    pub language_servers: LanguageServerSettings,
}

/// A folder such as `.claude`, which holds folders of agents, commands, skills and rules.
pub struct SetupFolder {
    pub path: PathBuf,
    /// The agent whose folder it is. It is `None` for `.agents` and for hakase's home.
    pub agent: Option<OtherAgent>,
    pub owner: Owner,
}

impl LibraryConfig {
    /// Loads these settings alone, for a command that needs no model.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let settings = layers::load(sources, warnings)?;
        let network = Network::resolve(&settings, warnings)?;
        let mut config =
            Self::resolve(&settings, &sources.home.origin_of(sources.workspace), network, warnings)?;
        if let Some(worktree) = Worktree::containing(sources.home, sources.workspace) {
            config.move_into(&worktree, &worktree.origin);
        }
        Ok(config)
    }

    pub(super) fn resolve(
        settings: &Settings,
        workspace: &Path,
        network: Network,
        warnings: &mut Warnings,
    ) -> Result<Self, ConfigError> {
        let root = project_root(workspace);
        let listed = |key: &str| {
            settings
                .list(key)
                .unwrap_or_default()
                .iter()
                .map(|item| item.trim())
                .filter(|item| !item.is_empty())
        };
        let in_project = |path: &str| normalize(&settings.resolve(root, &path.replace('\\', "/")));
        let url = |text: &str| {
            let problem = |error| format!("has \"{}\", which is no address: {error}", clip(text, 60));
            Url::parse(text).map_err(|error| settings.error("instruction_files", &problem(error)))
        };
        let knowledge_dir = settings.text("knowledge_dir").unwrap_or("knowledge").replace('\\', "/");
        let search_folders: Vec<PathBuf> =
            workspace.ancestors().take_while(|folder| folder.starts_with(root)).map(Path::to_owned).collect();
        Ok(Self {
            origin_folders: search_folders.clone(),
            search_folders,
            skill_dirs: listed("skill_dirs").map(in_project).collect(),
            knowledge_dir: normalize(&settings.resolve(workspace, &knowledge_dir)),
            knowledge_across_folders: settings.get("knowledge_across_folders").is_none()
                || settings.is_on("knowledge_across_folders"),
            language_servers: LanguageServerSettings::resolve(settings, warnings),
            embedding_model: models::embedding(settings, warnings),
            instruction_files: listed("instruction_files")
                .filter(|item| !is_url(item))
                .map(in_project)
                .collect(),
            instruction_urls: listed("instruction_files")
                .filter(|item| is_url(item))
                .map(url)
                .collect::<Result<_, _>>()?,
            max_chars: settings.number("context_files.max_chars").filter(|&n| n > 0).unwrap_or(usize::MAX),
            apply_to: listed("context_files.apply_to").map(Role::named).collect(),
            roots: sandbox::roots(settings, workspace),
            network,
            setup: Arc::new(settings.setup.clone()),
        })
    }

    pub(super) fn move_into(&mut self, worktree: &Worktree, source: &Path) {
        for path in
            self.search_folders.iter_mut().chain(&mut self.instruction_files).chain([&mut self.knowledge_dir])
        {
            *path = worktree.counterpart(path, source);
        }
        self.roots.move_into_copy(source, &worktree.folder);
    }

    /// Returns the project's folders of setup, the closest first, and then the user's.
    pub fn setup_folders(&self, env: &Environment, home: &Home) -> Vec<SetupFolder> {
        let agents = &self.setup.other_agents;
        let mut folders = Vec::new();
        for project in self.origin_folders.iter().filter(|folder| Some(*folder) != env.user_home().as_ref()) {
            let folder = |path, agent| SetupFolder { path, agent, owner: Owner::Project(project.clone()) };
            folders.push(folder(project.join(".agents"), None));
            folders.extend(agents.iter().map(|agent| folder(agent.project_folder(project), Some(*agent))));
        }
        let folder = |path, agent| SetupFolder { path, agent, owner: Owner::User };
        folders.push(folder(home.path().to_owned(), None));
        folders.extend(agents.iter().filter_map(|agent| Some(folder(agent.user_folder(env)?, Some(*agent)))));
        folders
    }

    pub fn workspace(&self) -> &Path {
        self.search_folders.first().map_or(Path::new("/"), PathBuf::as_path)
    }

    /// Returns the root of the project whose skills and agents are used.
    pub fn origin_root(&self) -> &Path {
        self.origin_folders.last().map_or(Path::new("/"), PathBuf::as_path)
    }

    /// Returns the git root, or else the workspace.
    pub fn root(&self) -> &Path {
        self.search_folders.last().map_or(Path::new("/"), PathBuf::as_path)
    }
}
