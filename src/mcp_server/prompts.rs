//! Offers the skills of the default workspace as prompts.

use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, JsonObject, Prompt, PromptArgument, PromptMessage, Role,
};

use super::McpServer;
use crate::service::{Error, Library, Result, off_thread};
use crate::skills::Skill;
use crate::skills::template::{Segment, Variables};

/// A skill that does not name its arguments has this one, which holds all that a user would type after the skill's name.
const ARGUMENTS: &str = "arguments";

impl McpServer {
    pub(super) async fn prompts(&self) -> Result<Vec<Prompt>> {
        let describe = |skill: Skill| {
            let hint = if skill.argument_hint.is_empty() { "What to do" } else { &skill.argument_hint };
            let arguments = match &skill.argument_names[..] {
                [] => vec![PromptArgument::new(ARGUMENTS).with_description(hint)],
                names => names.iter().map(PromptArgument::new).collect(),
            };
            Prompt::new(skill.command(), Some(skill.description), Some(arguments))
        };
        self.read_library(move |library| {
            let skills = library.skill_paths().discover().skills.into_iter();
            Ok(skills.filter(|skill| skill.is_in_menu).map(describe).collect())
        })
        .await
    }

    /// Returns a skill's instructions with its arguments filled in. Its inline commands are not run, since there is no
    /// session whose sandbox and rules would hold for them.
    pub(super) async fn prompt(&self, request: GetPromptRequestParams) -> Result<GetPromptResult> {
        self.read_library(move |library| {
            let paths = library.skill_paths();
            let catalog = paths.discover();
            let skill = catalog.find(&request.name).map_err(Error::NotFound)?;
            let body = paths.open(skill).map_err(Error::Failed)?.body;
            let arguments = as_typed(skill, &request.arguments.unwrap_or_default());
            let variables = Variables::new(skill, &arguments, library.config.workspace(), "");
            let as_text = |segment| match segment {
                Segment::Text(text) => text,
                Segment::Command(command) => format!("[the output of `{command}`, which has not been run]"),
            };
            let text = format!(
                "{}\n\nThis is the skill \"{}\" of hakase, whose files are in {}. To have hakase carry it out, call run_task \
                 with it in `skills`.",
                String::from_iter(variables.fill(&body).into_iter().map(as_text)).trim(),
                skill.command(),
                skill.folder().display(),
            );
            let message = PromptMessage::new_text(Role::User, library.secrets().hide(&text));
            Ok(GetPromptResult::new(vec![message]).with_description(&skill.description))
        })
        .await
    }

    async fn read_library<T: Send + 'static>(
        &self,
        read: impl FnOnce(Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.service.clone();
        let workspace = self.workspace(None)?;
        off_thread(move || read(service.library(&workspace)?)).await
    }
}

/// Returns a prompt's arguments as a user would type them after the skill's name.
fn as_typed(skill: &Skill, given: &JsonObject) -> String {
    let value = |name: &str| given.get(name).and_then(|value| value.as_str()).unwrap_or_default();
    if skill.argument_names.is_empty() {
        return value(ARGUMENTS).to_owned();
    }
    let quote = |text: &str| if text.contains('"') { format!("'{text}'") } else { format!("\"{text}\"") };
    Vec::from_iter(skill.argument_names.iter().map(|name| quote(value(name)))).join(" ")
}
