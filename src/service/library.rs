//! A workspace's skills, notes and rules, as the commands that need no model see them.

use std::path::Path;

use super::{Error, Result, Service, SessionServers, UserInput};
use crate::agent_files::AgentCatalog;
use crate::config::{Config, LibraryConfig, Secrets};
use crate::journal::Prompt;
use crate::knowledge::Vault;
use crate::memory::Memory;
use crate::messages::{Attachment, Invocation};
use crate::rules::RuleSet;
use crate::sandbox::PathPolicy;
use crate::skills::{Capabilities, SkillPaths};

pub struct Library {
    service: Service,
    pub config: LibraryConfig,
    paths: PathPolicy,
}

impl Service {
    pub fn library(&self, workspace: &Path) -> Result<Library> {
        Ok(self.library_with(self.library_config(workspace)?))
    }

    pub fn library_with(&self, config: LibraryConfig) -> Library {
        let paths = PathPolicy::of_workspace(config.workspace(), &config.roots, &self.home, &self.env);
        Library { service: self.clone(), config, paths }
    }

    /// Has the input invoke the skill or the server's prompt that `/name` stands for. Fails if a skill of that name is
    /// broken. If there is none at all, this returns the names of those that there are.
    pub fn add_invocation(
        &self,
        workspace: &Path,
        servers: &SessionServers,
        (name, arguments): (&str, &str),
        input: &mut UserInput,
    ) -> Result<Option<Vec<String>>> {
        let catalog = self.library(workspace)?.skill_paths().discover();
        match catalog.find(name) {
            Ok(_) => {}
            Err(_) if servers.is_prompt(name) => {}
            Err(problem) if catalog.skip_reason(name).is_some() => return Err(Error::Invalid(problem)),
            Err(_) => return Ok(Some(catalog.skills.into_iter().map(|skill| skill.slug).collect())),
        }
        input.skills.push((name.to_owned(), arguments.to_owned()));
        Ok(None)
    }

    /// Has the input's skills loaded before the prompt is heard, if each has all that it needs.
    pub(super) fn add_skills(&self, config: &Config, input: &UserInput, prompt: &mut Prompt) -> Result<()> {
        if input.skills.is_empty() {
            return Ok(());
        }
        let catalog = self.library_with(config.library.clone()).skill_paths().discover();
        let servers: Vec<String> = config.mcp_servers.iter().map(|server| server.name.clone()).collect();
        // Whether a server is a browser shows only once it runs.
        let capabilities = Capabilities {
            env: &self.env,
            toolsets: &config.turn_config.toolsets,
            has_browser: !servers.is_empty(),
            servers,
        };
        for (name, arguments) in &input.skills {
            // Which prompts a server has shows only once it runs.
            if catalog.get(name).is_none()
                && config.mcp_servers.iter().any(|server| server.prompt_in(name).is_some())
            {
                prompt
                    .attachments
                    .push(Attachment::Skill(Invocation::new(name, &config.secrets.hide(arguments))));
                continue;
            }
            let skill = catalog.find(name).map_err(Error::Invalid)?;
            if let Some(missing) = skill.requirements.unmet(&capabilities) {
                return Err(Error::Invalid(format!("the skill \"{}\" needs {missing}", skill.name)));
            }
            prompt
                .attachments
                .push(Attachment::Skill(Invocation::new(&skill.name, &config.secrets.hide(arguments))));
        }
        if prompt.text.trim().is_empty() {
            prompt.text =
                input.skills.iter().map(|(name, _)| format!("/{name}")).collect::<Vec<_>>().join(" ");
        }
        Ok(())
    }
}

impl Library {
    pub fn skill_paths(&self) -> SkillPaths {
        SkillPaths::new(&self.config, &self.service.env, &self.service.home, &self.paths)
    }

    pub fn agents(&self) -> AgentCatalog {
        AgentCatalog::discover(&self.config, &self.service.env, &self.service.home, &self.paths)
    }

    pub async fn rules(&self) -> RuleSet {
        let rules = RuleSet::new(&self.config, &self.service.env, &self.service.home, &self.paths);
        rules.fetch().await;
        rules
    }

    /// Returns the knowledge base, or the notes in another folder. A person may open any folder.
    pub fn vault(&self, folder: Option<&Path>) -> Vault {
        let root =
            folder.map_or(self.config.knowledge_dir.clone(), |folder| self.config.workspace().join(folder));
        let config = LibraryConfig {
            knowledge_across_folders: self.config.knowledge_across_folders && folder.is_none(),
            ..self.config.clone()
        };
        Vault::new(&root, self.paths.clone().with_write_root(&root), &self.service.home, &self.secrets())
            .with_search_settings(&config)
    }

    pub fn memory(&self) -> Memory {
        Memory::new(&self.service.home, self.config.root())
    }

    pub fn secrets(&self) -> Secrets {
        self.service.secrets(self.config.workspace())
    }

    /// Returns a path for display, which is relative if it lies in the workspace.
    pub fn show(&self, path: &Path) -> String {
        self.paths.show(path)
    }
}
