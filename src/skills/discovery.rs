//! Finds the skills in the project's folders, in the user's folders, and in the folders of other agents.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, FileType, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cache::SkillCache;
use super::skill::{FILE_NAME, MAX_BYTES};
use super::{Scope, Skill, SkillCatalog, builtin};
use crate::config::{Environment, Home, LibraryConfig, OtherAgent, Owner, Plugin, SetupFolder};
use crate::documents::{self, is_markdown, without_md};
use crate::sandbox::PathPolicy;

/// How deep the search goes. Collections of skills group them in folders by category.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 10_000;
/// Markdown files with these names describe their folder, and are not skills.
const NON_SKILL_NAMES: [&str; 7] =
    ["readme", "license", "changelog", "contributing", "agents", "claude", "description"];

/// The folders that are searched for skills, in order of precedence.
pub struct SkillPaths {
    search_folders: Vec<SearchFolder>,
    /// The folders from the `skill_dirs` setting. Unlike the others, they cause a warning if they do not exist.
    configured: Vec<PathBuf>,
    project: PathBuf,
    paths: PathPolicy,
    pub(super) home: Home,
}

struct SearchFolder {
    folder: PathBuf,
    scope: Scope,
    layout: Layout,
    plugin: Option<Arc<Plugin>>,
}

/// A file that may define a skill.
struct SkillFile {
    path: PathBuf,
    /// Its metadata, if the search has come upon that.
    metadata: Option<Box<Metadata>>,
}

impl From<PathBuf> for SkillFile {
    fn from(path: PathBuf) -> Self {
        Self { path, metadata: None }
    }
}

/// What in a folder is a skill.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Only a folder is, since other agents search here too.
    Shared,
    /// A single Markdown file is a skill too.
    Own,
    /// Each Markdown file is one of this agent's slash commands.
    Commands(OtherAgent),
}

impl SearchFolder {
    /// Returns a folder that only hakase searches.
    fn own(folder: PathBuf, scope: Scope) -> Self {
        Self { folder, scope, layout: Layout::Own, plugin: None }
    }

    /// Returns the `skills` folder in `parent`, which other agents search too.
    fn shared(parent: &Path, scope: Scope) -> Self {
        Self { folder: parent.join("skills"), scope, layout: Layout::Shared, plugin: None }
    }

    /// Returns the folders in which another agent keeps its commands and, for Codex, its skills.
    fn of_other_agent(parent: &Path, agent: OtherAgent, scope: Scope) -> Vec<Self> {
        let commands = |name: &str| Self {
            folder: parent.join(name),
            scope,
            layout: Layout::Commands(agent),
            plugin: None,
        };
        match agent {
            OtherAgent::Claude => vec![Self::shared(parent, scope), commands("commands")],
            OtherAgent::Codex => vec![Self::shared(parent, scope), commands("prompts")],
            OtherAgent::Opencode => vec![commands("commands"), commands("command")],
        }
    }

    fn of_plugin(plugin: &Plugin) -> Vec<Self> {
        let shared = Arc::new(plugin.clone());
        let folders = |key: &str, layout| {
            let folder = |folder| Self { folder, scope: Scope::User, layout, plugin: Some(shared.clone()) };
            plugin.paths(key, key).into_iter().map(folder).collect::<Vec<_>>()
        };
        folders("skills", Layout::Shared)
            .into_iter()
            .chain(folders("commands", Layout::Commands(OtherAgent::Claude)))
            .collect()
    }

    /// Returns the sub-folders, if this folder of the user's exists only to hold skills and may be opened as a whole.
    /// One with hidden files may not, since `.git` or `.env` can hold a secret. A link is no sub-folder.
    fn skill_folders(&self) -> Vec<PathBuf> {
        if self.scope != Scope::User || self.layout != Layout::Shared || self.plugin.is_some() {
            return Vec::new();
        }
        let entries: Vec<DirEntry> = fs::read_dir(&self.folder).into_iter().flatten().flatten().collect();
        if entries.iter().any(|entry| entry.file_name().as_encoded_bytes().starts_with(b".")) {
            return Vec::new();
        }
        let is_folder = |entry: &&DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        entries.iter().filter(is_folder).map(DirEntry::path).collect()
    }

    fn files(&self, visited: &mut HashSet<OsString>) -> Vec<SkillFile> {
        let mut files = Vec::new();
        match self.layout {
            Layout::Commands(_) => files
                .extend(documents::definition_files(&self.folder, &["md"]).into_iter().map(SkillFile::from)),
            layout => {
                if let Ok(real) = self.folder.canonicalize() {
                    collect(&self.folder, real, layout == Layout::Own, 0, visited, &mut files);
                }
            }
        }
        files
    }

    fn parse(&self, path: &Path, text: &str) -> Result<Skill, String> {
        match self.layout {
            Layout::Commands(agent) => Skill::parse_command(path, text, &self.folder, self.scope, agent),
            Layout::Shared | Layout::Own => Skill::parse(path, text, &self.folder, self.scope),
        }
    }
}

impl SkillPaths {
    pub fn new(config: &LibraryConfig, env: &Environment, home: &Home, paths: &PathPolicy) -> Self {
        let mut search_folders = Vec::new();

        let setup_folders = config.setup_folders(env, home);
        let of_other_agents = |scope: Scope| {
            let is_in_scope = move |place: &&SetupFolder| {
                matches!(place.owner, Owner::Project(_)) == (scope == Scope::Project)
            };
            let places = setup_folders.iter().filter(is_in_scope);
            places
                .filter_map(move |place| Some(SearchFolder::of_other_agent(&place.path, place.agent?, scope)))
                .flatten()
        };
        let user_home = env.user_home();
        for folder in config.origin_folders.iter().filter(|folder| Some(*folder) != user_home.as_ref()) {
            for tool in [".agents", ".claude", ".opencode", ".gemini"] {
                search_folders.push(SearchFolder::shared(&folder.join(tool), Scope::Project));
            }
        }
        search_folders.push(SearchFolder::own(config.setup.trust.workspace.join("skills"), Scope::Project));
        search_folders.extend(of_other_agents(Scope::Project));
        for folder in &config.skill_dirs {
            let scope = if folder.starts_with(config.origin_root()) { Scope::Project } else { Scope::User };
            search_folders.push(SearchFolder::own(folder.clone(), scope));
        }
        search_folders.push(SearchFolder::own(home.path().join("skills"), Scope::User));
        if let Some(user_home) = &user_home {
            for tool in [".agents", ".claude", ".gemini"] {
                search_folders.push(SearchFolder::shared(&user_home.join(tool), Scope::User));
            }
        }
        if let Some(config_home) = env.config_home() {
            search_folders.push(SearchFolder::shared(&config_home.join("opencode"), Scope::User));
        }
        search_folders.extend(of_other_agents(Scope::User));
        search_folders.extend(config.setup.plugins.iter().flat_map(SearchFolder::of_plugin));
        let mut seen = HashSet::new();
        search_folders.retain(|each| seen.insert((each.folder.clone(), each.layout == Layout::Shared)));
        Self {
            search_folders,
            configured: config.skill_dirs.clone(),
            project: config.origin_root().to_owned(),
            paths: paths.clone(),
            home: home.clone(),
        }
    }

    /// Returns paths that search one plugin alone.
    pub fn of_plugin(self, plugin: &Plugin) -> Self {
        Self { search_folders: SearchFolder::of_plugin(plugin), configured: Vec::new(), ..self }
    }

    /// Returns the root of the git repository, or the workspace if there is none.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// Searches all the folders. If two skills have the same name, the first one wins. The built-in skills come
    /// last.
    pub fn discover(&self) -> SkillCatalog {
        let mut catalog = SkillCatalog::default();
        let mut visited = HashSet::new();
        let mut names = HashSet::new();
        let mut add = |catalog: &mut SkillCatalog, skill: Skill| {
            if names.insert(skill.slug.clone()) {
                catalog.skills.push(skill)
            } else {
                catalog.shadowed.push(skill)
            }
        };
        for folder in &self.search_folders {
            let files = folder.files(&mut visited);
            catalog.skills.reserve(files.len());
            for (skill, file) in self.parse_all(folder, &files).into_iter().zip(files) {
                match skill {
                    Ok(skill) => add(&mut catalog, folder.plugin.iter().fold(skill, Skill::of_plugin)),
                    Err(reason) => catalog.broken.push((file.path, reason)),
                }
            }
        }
        for skill in builtin::skills(&self.home) {
            add(&mut catalog, skill);
        }
        let missing = self.configured.iter().filter(|folder| !folder.is_dir());
        catalog.broken.extend(
            missing.map(|folder| (folder.clone(), "skill_dirs names it, and it is no folder".to_owned())),
        );
        if visited.len() >= MAX_FOLDERS {
            catalog.broken.push(("folders".into(), format!("no more than {MAX_FOLDERS} are searched")));
        }
        catalog
    }

    /// Returns the skill in each of these files of one folder.
    fn parse_all(&self, folder: &SearchFolder, files: &[SkillFile]) -> Vec<Result<Skill, String>> {
        let mut cache = SkillCache::open(&self.home, &folder.folder, files.len());
        let parse = |SkillFile { path, metadata }: &SkillFile| {
            let real = self.resolve(path, folder.scope)?;
            let skill =
                cache.get_or(path, metadata.as_deref(), || folder.parse(path, &read_resolved(&real)?))?;
            // One folder can be the project's in one workspace, and the user's in another.
            Ok(Skill { scope: folder.scope, ..skill })
        };
        let skills: Vec<_> = files.iter().map(parse).collect();
        cache.store(skills.iter().flatten());
        skills
    }

    /// Returns the paths that an agent must be able to read in order to use these skills.
    pub fn readable_paths(&self, catalog: &SkillCatalog) -> Vec<PathBuf> {
        // A command is a single file, all of which is loaded. A plugin is readable as a whole.
        let is_open = |skill: &&Skill| match skill.scope {
            _ if skill.command_of.is_some() || skill.plugin.is_some() => false,
            Scope::Project => skill.root_path().canonicalize().is_ok_and(|real| !self.paths.is_closed(&real)),
            Scope::User | Scope::Builtin => true,
        };
        let mut paths: BTreeSet<&OsStr> =
            catalog.skills.iter().filter(is_open).map(|skill| skill.root_path().as_os_str()).collect();
        // Each path costs every command a rule in the sandbox, so a folder of skills stands for those in it.
        for search_folder in &self.search_folders {
            let covered =
                search_folder.skill_folders().into_iter().filter(|folder| paths.remove(folder.as_os_str()));
            if covered.count() > 0 {
                paths.insert(search_folder.folder.as_os_str());
            }
        }
        paths.into_iter().map(PathBuf::from).collect()
    }

    /// Reads a skill's file.
    pub(super) fn read(&self, path: &Path, scope: Scope) -> Result<String, String> {
        read_resolved(&self.resolve(path, scope)?)
    }

    /// Returns the path at which a skill's file is read. A file of the project's is checked against the sandbox's path
    /// policy.
    fn resolve(&self, path: &Path, scope: Scope) -> Result<PathBuf, String> {
        match scope {
            Scope::Project => {
                self.paths.resolve_guidance_file(path, &self.project).map_err(|refusal| refusal.to_string())
            }
            Scope::User | Scope::Builtin => Ok(path.to_owned()),
        }
    }
}

fn read_resolved(real: &Path) -> Result<String, String> {
    documents::read(real, MAX_BYTES).map_err(|error| error.to_string())
}

/// Adds the skill files in and below `folder`, whose path without links is `real`, to `files`. `visited` holds the
/// folders seen so far, so that none is searched twice.
fn collect(
    folder: &Path,
    real: PathBuf,
    allows_single_files: bool,
    depth: usize,
    visited: &mut HashSet<OsString>,
    files: &mut Vec<SkillFile>,
) {
    if visited.len() >= MAX_FOLDERS || !visited.insert(real.clone().into()) {
        return;
    }
    // Most folders are a plain skill, which needs no listing.
    let usual_file = folder.join(FILE_NAME);
    if depth > 0
        && let Some(metadata) = usual_file.metadata().ok().filter(Metadata::is_file)
    {
        return files.push(SkillFile { path: usual_file, metadata: Some(metadata.into()) });
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let kinds: BTreeMap<String, FileType> = entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.file_type().ok()?)))
        .filter(|(name, _)| !name.starts_with('.') && name != "node_modules")
        .collect();
    let names: Vec<String> = kinds.keys().cloned().collect();
    if let Some(name) = main_file(folder, &names) {
        files.push(folder.join(name).into());
        if depth > 0 {
            return;
        }
    }
    let is_single = |name: &str| {
        is_markdown(name)
            && !NON_SKILL_NAMES.contains(&without_md(name).to_lowercase().as_str())
            && !name.eq_ignore_ascii_case(FILE_NAME)
    };
    let allows_single_files = allows_single_files && main_file(folder, &names).is_none();
    for (name, kind) in kinds {
        let path = folder.join(&name);
        let real_folder = match kind.is_symlink() {
            true => path.canonicalize().ok().filter(|target| target.is_dir()),
            false => kind.is_dir().then(|| real.join(&name)),
        };
        match real_folder {
            Some(real) if depth < MAX_DEPTH => collect(&path, real, false, depth + 1, visited, files),
            None if allows_single_files && is_single(&name) => files.push(path.into()),
            _ => {}
        }
    }
}

/// Returns the name, among a folder's `names`, of the file that makes the folder a skill. That is `SKILL.md` or a
/// pack's manifest, which is named after its folder.
pub(super) fn main_file<'a>(folder: &Path, names: &'a [String]) -> Option<&'a String> {
    let own = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_pack = folder.parent().is_some_and(|parent| parent.ends_with("packs"))
        || names.iter().any(|name| is_markdown(name));
    let manifests = [format!("{own}.yaml"), format!("{own}.yml")].into_iter().filter(|_| is_pack);
    let mut wanted = [FILE_NAME.to_owned()].into_iter().chain(manifests);
    wanted.find_map(|wanted| names.iter().find(|name| name.eq_ignore_ascii_case(&wanted)))
}
