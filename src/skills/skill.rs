//! Parses a skill's metadata. A skill takes one of three forms: a folder with a `SKILL.md`, a single Markdown file,
//! or a pack, which is a folder with a YAML manifest and a separate file of instructions.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::requirements::Requirements;
use crate::config::{OtherAgent, Plugin};
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, Outline, is_markdown, slug};
use crate::messages::text::one_line;

pub const FILE_NAME: &str = "SKILL.md";
const CODEX_SETTINGS: &str = "agents/openai.yaml";
pub const MAX_BYTES: u64 = 1 << 20;
pub const MAX_DESCRIPTION_CHARS: usize = 1024;

/// Where a skill comes from, which decides how far it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The skill lies in the project, so it may have come with a stranger's repository.
    Project,
    User,
    Builtin,
}

/// A skill's metadata. [`SkillPaths::open`](super::SkillPaths::open) reads its instructions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    /// The name that the user types after `/` to invoke the skill.
    pub slug: String,
    pub description: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_to_use: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub argument_hint: String,
    /// The file that holds the skill's name and description.
    pub path: PathBuf,
    /// The search folder in which the skill was found.
    pub search_folder: PathBuf,
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_tools: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requirements: Requirements,
    /// The name of the sub-agent that runs the skill, if it has `context: fork`. An empty name means the usual one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork: Option<String>,
    /// The names by which the body refers to its arguments, in their order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub argument_names: Vec<String>,
    /// The agent whose command file this is. It is `None` for any other skill.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command_of: Option<OtherAgent>,
    /// The plugin that has brought the skill.
    #[serde(skip)]
    pub plugin: Option<Arc<Plugin>>,
    /// Whether the menu of slash commands lists the skill.
    pub is_in_menu: bool,
    /// Whether the skill declares hooks, which hakase does not run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_hooks: bool,
    /// Whether the model may load the skill without the user invoking it.
    pub is_automatic: bool,
    /// Whether the skill has no description of its own, so that its first paragraph is used instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_description: bool,
}

impl Skill {
    /// Parses the text of a skill's file, leniently. The error says why the file cannot be used at all.
    pub(super) fn parse(path: &Path, text: &str, place: &Path, scope: Scope) -> Result<Self, String> {
        let front_matter = front_matter(path, text);
        if front_matter.is_unclosed {
            return Err(
                "its front matter is never closed; add a line with --- to match the one on line 1".to_owned()
            );
        }
        let line = |key: &str| one_line(&front_matter.text(key), MAX_DESCRIPTION_CHARS);
        let name = Some(one_line(&line("name"), 100))
            .filter(|name| !slug(name).is_empty())
            .unwrap_or_else(|| name_on_disk(path));
        let mut description = line("description");
        let mut when_to_use = line("when_to_use");
        if description.is_empty() {
            description = std::mem::take(&mut when_to_use);
        }
        let is_undescribed = description.is_empty();
        let is_single_file = !has_folder(path) || path.parent() == Some(place);
        if is_undescribed && (front_matter.source().is_none() || is_single_file) {
            let Outline { heading, lead, .. } = Outline::of(front_matter.body());
            description = if lead.is_empty() { heading } else { lead };
        }
        if description.is_empty() {
            return Err("it has no description; add one to its front matter".to_owned());
        }
        if is_manifest(path) {
            super::contents::instructions(path, &line("instructions"))?;
        }
        let switch = |key: &str| front_matter.get(key).switch();
        Ok(Self {
            slug: slug(&name),
            name,
            description,
            when_to_use,
            argument_hint: one_line(&line("argument-hint"), 100),
            path: path.to_owned(),
            search_folder: place.to_owned(),
            scope,
            allowed_tools: front_matter.get("allowed-tools").words(),
            requirements: Requirements::of(&front_matter),
            fork: line("context").eq_ignore_ascii_case("fork").then(|| line("agent")),
            argument_names: front_matter.get("arguments").words(),
            command_of: None,
            plugin: None,
            is_in_menu: switch("user-invocable") != Some(false),
            has_hooks: front_matter.has("hooks"),
            is_automatic: switch("auto-invoke") != Some(false)
                && switch("disable-model-invocation") != Some(true)
                && !codex_forbids_implicit_use(path)?,
            lacks_description: is_undescribed,
        })
    }

    /// Parses the file of another agent's slash command. It is named by its path in `folder`, with a colon between the
    /// steps.
    pub(super) fn parse_command(
        path: &Path,
        text: &str,
        folder: &Path,
        scope: Scope,
        agent: OtherAgent,
    ) -> Result<Self, String> {
        let skill = Self::parse(path, text, folder, scope)?;
        let front_matter = FrontMatter::of(text);
        let inside = path.strip_prefix(folder).ok().and_then(Path::parent).unwrap_or(Path::new(""));
        let steps = inside.iter().map(|step| step.to_string_lossy().into_owned());
        // A `SKILL.md` in a sub-folder takes that folder's name.
        let last = path.file_stem().filter(|_| !has_folder(path) || path.parent() == Some(folder));
        let name =
            steps.chain(last.map(|stem| stem.to_string_lossy().into_owned())).collect::<Vec<_>>().join(":");
        // opencode runs a command in a sub-agent unless that is one of its two primary agents.
        let names_sub_agent = !["", "build", "plan"].contains(&front_matter.text("agent").as_str());
        let is_subtask =
            agent == OtherAgent::Opencode && front_matter.get("subtask").switch().unwrap_or(names_sub_agent);
        Ok(Self {
            slug: slug(&name),
            name,
            // In a command, this list only spares approvals, which no file may do here.
            allowed_tools: Vec::new(),
            fork: skill.fork.clone().or_else(|| is_subtask.then(|| front_matter.text("agent"))),
            is_automatic: skill.is_automatic && agent == OtherAgent::Claude,
            command_of: Some(agent),
            ..skill
        })
    }

    /// Returns the skill as this plugin offers it, under the plugin's name.
    pub(super) fn of_plugin(self, plugin: &Arc<Plugin>) -> Self {
        let name = plugin.qualify(&self.name);
        Self { slug: slug(&name), name, allowed_tools: Vec::new(), plugin: Some(plugin.clone()), ..self }
    }

    /// Returns whether the user has put the skill in its place themselves, so that it needs no verifying.
    pub(super) fn is_installed_by_user(&self) -> bool {
        self.scope == Scope::Builtin
            || (self.scope == Scope::User && (self.command_of.is_some() || self.plugin.is_some()))
    }

    /// Returns the word that invokes the skill after a `/`.
    pub fn command(&self) -> String {
        self.name.split(':').map(slug).collect::<Vec<_>>().join(":")
    }

    /// Returns the skill's folder. For a single file, this is the folder that contains it.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Returns the path that covers all of the skill: its folder, or its file if it has no folder of its own.
    pub fn root_path(&self) -> &Path {
        if has_folder(&self.path) && self.command_of.is_none() { self.folder() } else { &self.path }
    }

    /// Returns where the skill was found, in words for the user.
    pub fn location(&self) -> String {
        if self.scope == Scope::Builtin {
            "built in".to_owned()
        } else {
            self.search_folder.display().to_string()
        }
    }

    /// Returns the description, followed by when to use the skill if that is given.
    pub fn full_description(&self) -> Cow<'_, str> {
        match self.when_to_use.as_str() {
            "" => self.description.as_str().into(),
            when => format!("{} Use when: {when}", self.description).into(),
        }
    }
}

/// Most skills leave most fields unset, and the cache is read faster without those.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn front_matter<'a>(path: &Path, text: &'a str) -> FrontMatter<'a> {
    if is_manifest(path) { FrontMatter::of_yaml(text) } else { FrontMatter::of(text) }
}

/// Returns whether a skill's file is a pack's YAML manifest.
pub(super) fn is_manifest(path: &Path) -> bool {
    !is_markdown(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Returns whether the skill with this file has a folder of its own.
pub(super) fn has_folder(path: &Path) -> bool {
    is_manifest(path) || path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
}

/// Returns the name of the skill's folder, or that of its file without the extension.
pub(super) fn name_on_disk(path: &Path) -> String {
    let name = if has_folder(path) { path.parent().and_then(Path::file_name) } else { path.file_stem() };
    name.unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn codex_settings_file(path: &Path) -> PathBuf {
    path.with_file_name(CODEX_SETTINGS)
}

/// Returns whether the skill forbids the model to invoke it in the file where Codex keeps that setting.
fn codex_forbids_implicit_use(path: &Path) -> Result<bool, String> {
    let Ok(bytes) = documents::read_bytes(&codex_settings_file(path), MAX_BYTES) else { return Ok(false) };
    let settings = documents::decode(&bytes)
        .map_err(|problem| format!("its {CODEX_SETTINGS} cannot be read: {problem}"))?;
    Ok(FrontMatter::of_yaml(&settings).get("policy").get("allow_implicit_invocation").switch() == Some(false))
}
