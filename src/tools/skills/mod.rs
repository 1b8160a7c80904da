//! The tools for Markdown skills: finding one, loading it, and writing one.

mod load;

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use load::{LoadSkill, invoking};

use super::files::edit::{Change, edit, marked};
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::documents::fold;
use crate::documents::front_matter::FrontMatter;
use crate::messages::text::{clip, count, one_line};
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
    const LANE: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Skills];

    fn summary(&self) -> String {
        self.query.clone()
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        call.blocking(move |call| Ok(ToolResult::success(self.list(call)))).await
    }
}

impl ListSkills {
    fn list(&self, call: &ToolContext) -> String {
        let (places, means) = (&call.services.library.places, call.services.means());
        let catalog = places.discover();
        let line = |skill: &Skill| {
            let marks = [
                (skill.scope == Scope::Project && !places.is_verified(skill))
                    .then(|| "unverified".to_owned()),
                (!skill.is_automatic).then(|| "only the user can invoke it".to_owned()),
                skill.needs.unmet(&means).map(|missing| format!("needs {missing}")),
            ];
            let marks: String = marks.iter().flatten().map(|mark| format!(" ({mark})")).collect();
            let name = format!("{} {}", skill.name, skill.argument_hint);
            format!("- {}{marks}: {}", name.trim_end(), skill.about())
        };
        let registry = call
            .paths()
            .resolve(python::REGISTRY, Access::Read)
            .ok()
            .and_then(|file| Registry::read(&file).ok());
        let registry = registry.unwrap_or_default();
        let modules = registry.usable(call.paths().workspace()).filter(|module| !catalog.covers(module));
        let modules = modules.map(|module| {
            format!(
                "- {0} (Python: from skills.{0} import ...): {1}",
                module.name,
                one_line(module.description, 500)
            )
        });
        let broken = catalog.warnings().map(|warning| format!("- {warning}"));
        let lines =
            ranked(catalog.skills.iter().map(line).chain(modules).chain(broken).collect(), &self.query);
        let mut room = call.max_output_chars();
        let fits =
            |line: &&String| room.checked_sub(line.chars().count() + 1).map(|left| room = left).is_some();
        let shown: Vec<&str> = lines.iter().take_while(fits).map(String::as_str).collect();
        match lines.len() - shown.len() {
            _ if lines.is_empty() => format!("No skill matches \"{}\".", clip(&self.query, 100)),
            0 => shown.join("\n"),
            more => format!("{}\n[{}; narrow it with query]", shown.join("\n"), count(more, "more skill")),
        }
    }
}

/// The lines with any of the words. A rare word counts for more than a common one.
fn ranked(lines: Vec<String>, query: &str) -> Vec<String> {
    let query = fold(query);
    let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(50);
    let folded: Vec<String> = lines.iter().map(|line| fold(line)).collect();
    let mut scores = vec![usize::from(words.clone().next().is_none()); lines.len()];
    for word in words.map(|word| word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word)) {
        let holders: Vec<usize> = (0..lines.len()).filter(|at| folded[*at].contains(word)).collect();
        holders.iter().for_each(|at| scores[*at] += 100 * lines.len() / holders.len());
    }
    let mut scored: Vec<(usize, String)> =
        scores.into_iter().zip(lines).filter(|(score, _)| *score > 0).collect();
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().map(|(_, line)| line).collect()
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
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::SkillWriting];

    /// Other agents' tools of this name take these.
    fn tidy(arguments: &mut Map<String, Value>) {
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
        format!("{}: {}\n{}", self.name, self.description, marked('+', &self.content))
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        call.blocking(move |call| self.create(call)).await
    }
}

impl CreateSkill {
    fn create(&self, call: &ToolContext) -> Result<ToolResult, ToolError> {
        let (name, content) = (self.name.trim(), self.content.replace("\r\n", "\n"));
        let matter = FrontMatter::of(&content);
        if matter.body().trim().is_empty() {
            return Err("The content is empty. Give the skill's instructions.".into());
        }
        let more = matter.without(&["name", "description"]);
        let text = skills::compose(name, &self.description, &more, matter.body())?;
        let places = &call.services.library.places;
        let in_folder =
            |folder: &std::path::Path| format!("{}/.agents/skills/{name}/SKILL.md", folder.display());
        let at_root = Some(in_folder(places.project()))
            .filter(|path| call.paths().resolve(path, Access::Write).is_ok());
        edit(call, &at_root.unwrap_or_else(|| in_folder(call.paths().workspace())), |target| {
            let twin = places
                .discover()
                .get(name)
                .filter(|twin| twin.scope != Scope::Builtin)
                .map(|twin| twin.path.clone());
            if let Some(path) = twin.or(target.bytes.map(|_| target.path.to_owned())) {
                let path = call.paths().show(&path);
                return Err(format!(
                    "The skill \"{name}\" exists, in {path}. Patch it, or choose another name."
                )
                .into());
            }
            let said = format!("Created {}. Its scripts and references belong in that folder.", target.name);
            Ok(Change { bytes: text.into_bytes(), said, is_whole: true, encoding: None })
        })
    }
}
