//! Says where rule files lie: in the project, in hakase's home, and in the folders of other agents.

use std::path::{Path, PathBuf};

use super::{RuleSet, Scope};
use crate::config::{OtherAgent, Owner};
use crate::documents::definition_files;

/// The accepted spellings of the file's name. Checking each one costs less than listing a large folder before every
/// model call.
pub const AGENTS: [&str; 5] = ["AGENTS.override.md", "AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"];
pub const CLAUDE: [&str; 5] = ["CLAUDE.md", "claude.md", "Claude.md", "CLAUDE.MD", ".claude/CLAUDE.md"];

impl RuleSet {
    /// Returns the rule files on disk. The project's `CLAUDE.md` files are used only if it has no `AGENTS.md`.
    pub(super) fn files(&self) -> Vec<(PathBuf, Scope)> {
        let setup = &self.config.setup;
        let mut project = Some(self.find_in_project(&AGENTS))
            .filter(|files| !files.is_empty())
            .unwrap_or_else(|| self.find_in_project(&CLAUDE));
        if setup.uses(OtherAgent::Claude) {
            project.extend(self.find_in_project(&["CLAUDE.local.md"]));
        }
        let mut files: Vec<(PathBuf, Scope)> =
            project.into_iter().map(|path| (path, Scope::Project)).collect();
        for place in &self.setup_folders {
            let scope = if let Owner::Project(_) = place.owner { Scope::Project } else { Scope::User };
            let is_claudes = place.agent == Some(OtherAgent::Claude);
            let main_file = (scope == Scope::User)
                .then(|| find_in(&place.path, if is_claudes { &CLAUDE } else { &AGENTS }));
            let rules_folder = is_claudes.then(|| definition_files(&place.path.join("rules"), &["md"]));
            files.extend(
                main_file
                    .flatten()
                    .into_iter()
                    .chain(rules_folder.unwrap_or_default())
                    .map(|path| (path, scope)),
            );
        }
        files.extend(self.config.instruction_files.iter().map(|path| (path.clone(), Scope::Custom)));
        files
    }

    /// Returns the files with one of these names in the workspace and the project's folders above it.
    pub(super) fn find_in_project(&self, spellings: &[&str]) -> Vec<PathBuf> {
        let found = self.config.search_folders.iter().filter_map(|folder| find_in(folder, spellings));
        // If the workspace is the user's home, `.claude/CLAUDE.md` there is their own file.
        found
            .filter(|file| self.env.user_home().is_none_or(|home| !file.starts_with(home.join(".claude"))))
            .collect()
    }
}

/// Returns the first non-empty file in `folder` that has one of these names.
pub fn find_in(folder: &Path, spellings: &[&str]) -> Option<PathBuf> {
    spellings
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0))
}
