//! The tools that list, load and create Markdown skills.

mod load;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use load::{LoadSkill, invocation_call};

use super::files::edit::{Change, diff_preview, edit_at};
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput, ranking};
use crate::documents::front_matter::FrontMatter;
use crate::messages::text::one_line;
use crate::messages::{ShellState, ToolResult, Toolset};
use crate::sandbox::Access;
use crate::skills::python::{self, Registry};
use crate::skills::{self, Scope, Skill};

/// List or search all skills.
#[derive(Deserialize, JsonSchema)]
pub struct ListSkills {
    #[serde(default)]
    query: String,
}

impl Tool for ListSkills {
    const NAME: &str = "list_skills";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Skills];

    fn summary(&self) -> String {
        self.query.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| Ok(ToolResult::success(self.list(context)))).await
    }
}

impl ListSkills {
    fn list(&self, context: &ToolContext) -> String {
        let skill_paths = &context.services.library.skill_paths;
        let capabilities = context.services.capabilities();
        let catalog = skill_paths.discover();
        let line = |skill: &Skill| {
            let labels = [
                (skill.scope == Scope::Project && !skill_paths.is_verified(skill))
                    .then(|| "unverified".to_owned()),
                (!skill.is_automatic).then(|| "only the user can invoke it".to_owned()),
                skill.requirements.unmet(&capabilities).map(|missing| format!("needs {missing}")),
            ];
            let labels: String = labels.iter().flatten().map(|label| format!(" ({label})")).collect();
            let name = format!("{} {}", skill.name, skill.argument_hint);
            format!("- {}{labels}: {}", name.trim_end(), skill.full_description())
        };
        let registry = context
            .paths()
            .resolve(python::REGISTRY, Access::Read)
            .ok()
            .and_then(|file| Registry::read(&file).ok());
        let registry = registry.unwrap_or_default();
        let modules = registry.usable(context.paths().workspace()).filter(|module| !catalog.shadows(module));
        let modules = modules.map(|module| {
            format!(
                "- {0} (Python: from skills.{0} import ...): {1}",
                module.name,
                one_line(module.description, 500)
            )
        });
        let broken = catalog.warnings().map(|warning| format!("- {warning}"));
        let lines: Vec<String> = catalog.skills.iter().map(line).chain(modules).chain(broken).collect();
        ranking::search(&lines, &self.query, "skill", context.max_output_chars())
    }
}

/// Save a reusable procedure as a skill.
#[derive(Deserialize, JsonSchema)]
pub struct CreateSkill {
    /// kebab-case.
    name: String,
    /// What it does, and when to use it.
    description: String,
    content: String,
}

impl Tool for CreateSkill {
    const NAME: &str = "create_skill";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::SkillWriting];

    /// Accepts the arguments that other agents' tools of this name take.
    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.remove("tags");
        if let Some(body) = arguments.remove("body") {
            arguments.entry("content").or_insert(body);
        }
        if let (Some(Value::String(trigger)), Some(Value::String(description))) =
            (arguments.remove("trigger"), arguments.get_mut("description"))
            && !trigger.trim().is_empty()
        {
            *description += &format!(" Trigger: {trigger}");
        }
    }

    fn summary(&self) -> String {
        self.name.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("{}: {}\n{}", self.name, self.description, diff_preview('+', &self.content))
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| self.create(context)).await
    }
}

impl CreateSkill {
    fn create(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        let name = self.name.trim();
        let content = self.content.replace("\r\n", "\n");
        let front_matter = FrontMatter::of(&content);
        if front_matter.body().trim().is_empty() {
            return Err("The content is empty. Give the skill's instructions.".into());
        }
        let more = front_matter.without(&["name", "description"]);
        let text = skills::compose(name, &self.description, &more, front_matter.body())?;
        let skill_paths = &context.services.library.skill_paths;
        let in_folder =
            |folder: &std::path::Path| format!("{}/.agents/skills/{name}/SKILL.md", folder.display());
        let at_root = Some(in_folder(skill_paths.project()))
            .filter(|path| context.paths().resolve(path, Access::Write).is_ok());
        let path = at_root.unwrap_or_else(|| in_folder(context.paths().workspace()));
        edit_at(context, context.paths().resolve(&path, Access::Write)?, |target| {
            let existing = skill_paths
                .discover()
                .get(name)
                .filter(|existing| existing.scope != Scope::Builtin)
                .map(|existing| existing.path.clone());
            if let Some(path) = existing.or(target.bytes.map(|_| target.path.to_owned())) {
                let path = context.paths().show(&path);
                return Err(format!(
                    "The skill \"{name}\" exists, in {path}. Patch it, or choose another name."
                )
                .into());
            }
            let message =
                format!("Created {}. Its scripts and references belong in that folder.", target.name);
            Ok(Change { bytes: text.into_bytes(), message, is_whole: true, encoding: None })
        })
    }
}
