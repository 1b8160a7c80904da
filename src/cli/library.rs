//! A workspace's skills, notes and rules, as the commands that need no model see them.

use std::path::Path;

use super::{Context, Error, Result};
use crate::config::{Config, LibraryConfig, Secrets};
use crate::journal::Prompt;
use crate::knowledge::Vault;
use crate::messages::{Attachment, Invocation};
use crate::rules::RuleSet;
use crate::sandbox::PathPolicy;
use crate::skills::{Capabilities, Skill, SkillPaths};

pub struct Library {
    context: Context,
    pub config: LibraryConfig,
    paths: PathPolicy,
}

impl Library {
    pub fn of(context: &Context, config: LibraryConfig) -> Self {
        let paths = PathPolicy::of_workspace(config.workspace(), &config.roots, &context.home, &context.env);
        Self { context: context.clone(), config, paths }
    }

    pub fn at(context: &Context, workspace: &Path) -> Result<Self> {
        Ok(Self::of(context, context.library(workspace)?))
    }

    pub fn here(context: &Context) -> Result<Self> {
        Self::at(context, &context.current_folder()?)
    }

    pub fn places(&self) -> SkillPaths {
        SkillPaths::new(&self.config, &self.context.env, &self.context.home, &self.paths)
    }

    pub async fn rulebook(&self) -> RuleSet {
        let book = RuleSet::new(&self.config, &self.context.home, &self.paths);
        book.fetch().await;
        book
    }

    /// A person may open any folder.
    pub fn vault(&self, folder: Option<&Path>) -> Vault {
        let root =
            folder.map_or(self.config.knowledge_dir.clone(), |folder| self.config.workspace().join(folder));
        Vault::new(&root, self.paths.clone().writing(&root), &self.context.home, &self.secrets())
    }

    pub fn secrets(&self) -> Secrets {
        self.context.secrets(self.config.workspace())
    }

    /// Short, where it lies in the workspace.
    pub fn show(&self, path: &Path) -> String {
        self.paths.show(path)
    }
}

/// Has the skill loaded before the prompt is heard, if it has all that it needs.
pub fn invoke(
    context: &Context,
    config: &Config,
    skill: &Skill,
    arguments: &str,
    prompt: &mut Prompt,
) -> Result<()> {
    let servers: Vec<String> = config.mcp_servers.iter().map(|server| server.name.clone()).collect();
    // Whether a server is a browser shows once it runs.
    let means = Capabilities {
        env: &context.env,
        toolsets: &config.terms.toolsets,
        has_browser: !servers.is_empty(),
        servers,
    };
    if let Some(missing) = skill.needs.unmet(&means) {
        return Err(Error::Usage(format!("the skill \"{}\" needs {missing}", skill.name)));
    }
    prompt.attachments.push(Attachment::Skill(Invocation::new(&skill.name, &config.secrets.hide(arguments))));
    Ok(())
}

/// For `--skill`: each skill gets the prompt as its arguments.
pub fn invoke_all(context: &Context, config: &Config, names: &[String], prompt: &mut Prompt) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let (catalog, arguments) =
        (Library::of(context, config.library.clone()).places().discover(), prompt.text.clone());
    for name in names {
        let skill = catalog.find(name).map_err(|problem| Error::Usage(format!("--skill: {problem}")))?;
        invoke(context, config, skill, &arguments, prompt)?;
    }
    if prompt.text.trim().is_empty() {
        prompt.text = names.iter().map(|name| format!("/{name}")).collect::<Vec<_>>().join(" ");
    }
    Ok(())
}
