//! One skill, read from any of its forms: a folder with `SKILL.md`, a single file, or a pack's manifest.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::requirements::Requirements;
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, Outline, is_markdown, slug};
use crate::messages::Role;
use crate::messages::text::one_line;

pub const FILE_NAME: &str = "SKILL.md";
pub const MAX_BYTES: u64 = 1 << 20;
pub const MAX_DESCRIPTION_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// It may have come with a stranger's repository.
    Project,
    User,
    Builtin,
}

#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    /// What follows the `/` that invokes it.
    pub slug: String,
    pub description: String,
    pub when_to_use: String,
    pub argument_hint: String,
    /// The file with its name and description.
    pub path: PathBuf,
    /// The place in which it was found.
    pub place: PathBuf,
    pub scope: Scope,
    pub allowed_tools: Vec<String>,
    pub needs: Requirements,
    /// The sub-agent that it runs in.
    pub fork: Option<Role>,
    /// The model may load it unasked.
    pub is_automatic: bool,
    /// It has no description, and its first paragraph stands in.
    pub is_undescribed: bool,
}

impl Skill {
    /// The error says why it is beyond repair.
    pub(super) fn parse(path: &Path, text: &str, place: &Path, scope: Scope) -> Result<Self, String> {
        let matter = matter(path, text);
        if matter.is_unclosed {
            return Err("its front matter is never closed; add a line with ---".to_owned());
        }
        let line = |key: &str| one_line(&matter.text(key), MAX_DESCRIPTION_CHARS);
        let name = Some(one_line(&line("name"), 100))
            .filter(|name| !slug(name).is_empty())
            .unwrap_or_else(|| name_on_disk(path));
        let (mut description, mut when_to_use) = (line("description"), line("when_to_use"));
        if description.is_empty() {
            description = std::mem::take(&mut when_to_use);
        }
        let is_undescribed = description.is_empty();
        if is_undescribed && (matter.source().is_none() || !has_folder(path)) {
            let Outline { heading, lead, .. } = Outline::of(matter.body());
            description = if lead.is_empty() { heading } else { lead };
        }
        if description.is_empty() {
            return Err("it has no description; add one to its front matter".to_owned());
        }
        if is_manifest(path) {
            super::contents::instructions(path, &line("instructions"))?;
        }
        let switch = |key: &str| matter.get(key).switch();
        Ok(Self {
            slug: slug(&name),
            name,
            description,
            when_to_use,
            argument_hint: one_line(&line("argument-hint"), 100),
            path: path.to_owned(),
            place: place.to_owned(),
            scope,
            allowed_tools: matter.get("allowed-tools").words(),
            needs: Requirements::of(&matter),
            fork: line("context").eq_ignore_ascii_case("fork").then(|| role(&line("agent"))),
            is_automatic: switch("auto-invoke") != Some(false)
                && switch("disable-model-invocation") != Some(true)
                && !is_kept_from_codex(path)?,
            is_undescribed,
        })
    }

    /// For a single file, the folder in which it lies.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Its folder or, if it has none of its own, its file.
    pub fn extent(&self) -> &Path {
        if has_folder(&self.path) { self.folder() } else { &self.path }
    }

    pub fn location(&self) -> String {
        if self.scope == Scope::Builtin { "built in".to_owned() } else { self.place.display().to_string() }
    }

    /// What it is for.
    pub fn about(&self) -> String {
        match self.when_to_use.as_str() {
            "" => self.description.clone(),
            when => format!("{} Use when: {when}", self.description),
        }
    }
}

pub(super) fn matter<'a>(path: &Path, text: &'a str) -> FrontMatter<'a> {
    if is_manifest(path) { FrontMatter::of_yaml(text) } else { FrontMatter::of(text) }
}

pub(super) fn is_manifest(path: &Path) -> bool {
    !is_markdown(&path.to_string_lossy())
}

pub(super) fn has_folder(path: &Path) -> bool {
    is_manifest(path) || path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
}

pub(super) fn name_on_disk(path: &Path) -> String {
    let name = if has_folder(path) { path.parent().and_then(Path::file_name) } else { path.file_stem() };
    name.unwrap_or_default().to_string_lossy().into_owned()
}

/// Codex has this switch in a file of its own.
fn is_kept_from_codex(path: &Path) -> Result<bool, String> {
    const FILE: &str = "agents/openai.yaml";
    let bytes = documents::read_bytes(&path.with_file_name(FILE), MAX_BYTES).unwrap_or_default();
    let settings =
        documents::decode(&bytes).map_err(|problem| format!("its {FILE} cannot be read: {problem}"))?;
    Ok(FrontMatter::of_yaml(&settings).get("policy").get("allow_implicit_invocation").switch() == Some(false))
}

/// Other agents have sub-agents of other names.
fn role(agent: &str) -> Role {
    let has = |words: &[&str]| words.iter().any(|word| agent.to_lowercase().contains(word));
    match () {
        () if has(&["web", "research", "browser"]) => Role::WebResearcher,
        () if has(&["interpreter", "python", "data", "analyst"]) => Role::CodeInterpreter,
        () => Role::GeneralPurpose,
    }
}
