//! Where skills, notes and rule files are looked for.

use std::path::{Component, Path, PathBuf};

use reqwest::Url;

use super::{ConfigError, Network, Settings, Sources, Warnings, sandbox};
use crate::messages::text::clip;
use crate::messages::{Role, Roots};

#[derive(Clone, Debug)]
pub struct LibraryConfig {
    /// The workspace and the folders above it, up to the git root.
    pub walk: Vec<PathBuf>,
    pub skill_dirs: Vec<PathBuf>,
    pub knowledge_dir: PathBuf,
    pub instruction_files: Vec<PathBuf>,
    pub instruction_urls: Vec<Url>,
    /// Of each rule file. By default only the window limits them.
    pub max_chars: usize,
    /// The agents that get the rules. Empty means all.
    pub apply_to: Vec<Role>,
    pub roots: Roots,
    pub network: Network,
}

impl LibraryConfig {
    /// For a command that needs no model.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let settings = Settings::load(sources, warnings)?;
        Self::resolve(&settings, sources.workspace, Network::resolve(&settings, warnings)?)
    }

    pub(super) fn resolve(
        settings: &Settings,
        workspace: &Path,
        network: Network,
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
        let in_project = |path: &str| plain(&settings.resolve(root, &path.replace('\\', "/")));
        let url = |text: &str| {
            let problem = |error| format!("has \"{}\", which is no address: {error}", clip(text, 60));
            Url::parse(text).map_err(|error| settings.error("instruction_files", &problem(error)))
        };
        let knowledge_dir = settings.text("knowledge_dir").unwrap_or("knowledge").replace('\\', "/");
        Ok(Self {
            walk: workspace
                .ancestors()
                .take_while(|folder| folder.starts_with(root))
                .map(Path::to_owned)
                .collect(),
            skill_dirs: listed("skill_dirs").map(in_project).collect(),
            knowledge_dir: plain(&settings.resolve(workspace, &knowledge_dir)),
            instruction_files: listed("instruction_files")
                .filter(|item| !is_url(item))
                .map(in_project)
                .collect(),
            instruction_urls: listed("instruction_files")
                .filter(|item| is_url(item))
                .map(url)
                .collect::<Result<_, _>>()?,
            max_chars: settings.number("context_files.max_chars").filter(|&n| n > 0).unwrap_or(usize::MAX),
            apply_to: listed("context_files.apply_to").filter_map(Role::named).collect(),
            roots: sandbox::roots(settings, workspace),
            network,
        })
    }

    pub fn workspace(&self) -> &Path {
        self.walk.first().map_or(Path::new("/"), PathBuf::as_path)
    }

    /// The git root, or else the workspace.
    pub fn root(&self) -> &Path {
        self.walk.last().map_or(Path::new("/"), PathBuf::as_path)
    }
}

pub(super) fn project_root(workspace: &Path) -> &Path {
    workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace)
}

pub(super) fn is_url(text: &str) -> bool {
    let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
}

/// Without `.` and `..`, so that its start shows where it lies.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |so_far, step| match step {
        Component::ParentDir => so_far.parent().unwrap_or(&so_far).to_owned(),
        step => so_far.join(step),
    })
}
