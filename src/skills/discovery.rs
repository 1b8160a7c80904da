//! Finds the skills in all their places.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::skill::{FILE_NAME, MAX_BYTES};
use super::{Scope, Skill, SkillCatalog, builtin};
use crate::config::{Environment, Home, LibraryConfig};
use crate::documents::{self, is_markdown, without_md};
use crate::sandbox::PathPolicy;

/// Collections keep their skills in folders by category.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 10_000;
/// These describe the folder, and are no skills.
const NO_SKILLS: [&str; 7] =
    ["readme", "license", "changelog", "contributing", "agents", "claude", "description"];

pub struct SkillPaths {
    places: Vec<Place>,
    /// `skill_dirs`, which are missed if they are not there.
    named: Vec<PathBuf>,
    project: PathBuf,
    paths: PathPolicy,
    pub(super) home: Home,
}

struct Place {
    folder: PathBuf,
    scope: Scope,
    /// A single Markdown file in it is a skill too.
    is_ours: bool,
}

impl SkillPaths {
    pub fn new(config: &LibraryConfig, env: &Environment, home: &Home, paths: &PathPolicy) -> Self {
        let place = |folder: PathBuf, scope, is_ours| Place { folder, scope, is_ours };
        let user_home = env.user_home();
        let walk = config.walk.iter().filter(|folder| Some(*folder) != user_home.as_ref());
        let shared = walk
            .flat_map(|folder| [".agents", ".claude", ".opencode", ".gemini"].map(|tool| folder.join(tool)));
        let custom = config.skill_dirs.iter().map(|folder| {
            place(
                folder.clone(),
                if folder.starts_with(config.root()) { Scope::Project } else { Scope::User },
                true,
            )
        });
        let users =
            user_home.iter().flat_map(|home| [".agents", ".claude", ".gemini"].map(|tool| home.join(tool)));
        let users = users.chain(env.config_home().map(|folder| folder.join("opencode")));
        let places = (shared.map(|folder| place(folder.join("skills"), Scope::Project, false)))
            .chain([place(config.workspace().join("skills"), Scope::Project, true)])
            .chain(custom)
            .chain([place(home.path().join("skills"), Scope::User, true)])
            .chain(users.map(|folder| place(folder.join("skills"), Scope::User, false)));
        Self {
            places: places.collect(),
            named: config.skill_dirs.clone(),
            project: config.root().to_owned(),
            paths: paths.clone(),
            home: home.clone(),
        }
    }

    /// The git root, or else the workspace.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// Of two with one name, the first wins. The built-in ones come last.
    pub fn discover(&self) -> SkillCatalog {
        let (mut catalog, mut visited, mut names) = (SkillCatalog::default(), HashSet::new(), HashSet::new());
        let mut found = Vec::new();
        for place in &self.places {
            let mut files = Vec::new();
            collect(&place.folder, place.is_ours, 0, &mut visited, &mut files);
            for path in files {
                let text = self.read(&path, place.scope);
                match text.and_then(|text| Skill::parse(&path, &text, &place.folder, place.scope)) {
                    Ok(skill) => found.push(skill),
                    Err(reason) => catalog.broken.push((path, reason)),
                }
            }
        }
        let missing = self.named.iter().filter(|folder| !folder.is_dir());
        catalog.broken.extend(
            missing.map(|folder| (folder.clone(), "skill_dirs names it, and it is no folder".to_owned())),
        );
        if visited.len() >= MAX_FOLDERS {
            catalog.broken.push(("folders".into(), format!("no more than {MAX_FOLDERS} are searched")));
        }
        (catalog.skills, catalog.shadowed) = found
            .into_iter()
            .chain(builtin::skills(&self.home))
            .partition(|skill| names.insert(skill.slug.clone()));
        catalog
    }

    /// What an agent must be able to read in order to use these skills.
    pub fn extents(&self, catalog: &SkillCatalog) -> Vec<PathBuf> {
        let is_open = |skill: &&Skill| match skill.scope {
            Scope::Project => skill.extent().canonicalize().is_ok_and(|real| !self.paths.is_closed(&real)),
            Scope::User | Scope::Builtin => true,
        };
        catalog.skills.iter().filter(is_open).map(|skill| skill.extent().to_owned()).collect()
    }

    pub(super) fn read(&self, path: &Path, scope: Scope) -> Result<String, String> {
        let real = match scope {
            Scope::Project => self.paths.admit(path, &self.project).map_err(|refusal| refusal.to_string())?,
            Scope::User | Scope::Builtin => path.to_owned(),
        };
        documents::read(&real, MAX_BYTES).map_err(|error| error.to_string())
    }
}

fn collect(
    folder: &Path,
    takes_files: bool,
    depth: usize,
    visited: &mut HashSet<PathBuf>,
    files: &mut Vec<PathBuf>,
) {
    let Ok(entries) = fs::read_dir(folder) else { return };
    if visited.len() >= MAX_FOLDERS || !folder.canonicalize().is_ok_and(|real| visited.insert(real)) {
        return;
    }
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> =
        names.filter(|name| !name.starts_with('.') && name != "node_modules").collect();
    names.sort();
    if let Some(name) = main_file(folder, &names) {
        files.push(folder.join(name));
        if depth > 0 {
            return;
        }
    }
    let is_single = |name: &str| {
        is_markdown(name)
            && !NO_SKILLS.contains(&without_md(name).to_lowercase().as_str())
            && !name.eq_ignore_ascii_case(FILE_NAME)
    };
    let takes_files = takes_files && main_file(folder, &names).is_none();
    for name in names {
        let path = folder.join(&name);
        if takes_files && is_single(&name) && !path.is_dir() {
            files.push(path);
        } else if depth < MAX_DEPTH {
            collect(&path, false, depth + 1, visited, files);
        }
    }
}

/// The file that makes a folder a skill. A pack's manifest has the name of its folder.
pub(super) fn main_file<'a>(folder: &Path, names: &'a [String]) -> Option<&'a String> {
    let own = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_pack = folder.parent().is_some_and(|parent| parent.ends_with("packs"))
        || names.iter().any(|name| is_markdown(name));
    let manifests = [format!("{own}.yaml"), format!("{own}.yml")].into_iter().filter(|_| is_pack);
    let mut wanted = [FILE_NAME.to_owned()].into_iter().chain(manifests);
    wanted.find_map(|wanted| names.iter().find(|name| name.eq_ignore_ascii_case(&wanted)))
}
