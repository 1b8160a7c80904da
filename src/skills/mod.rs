//! Skills: instructions in Markdown that an agent loads when a task calls for them, and saved Python modules.

pub mod allowed;
mod authoring;
mod builtin;
mod contents;
mod discovery;
pub mod python;
mod requirements;
mod skill;
pub mod template;

use std::path::PathBuf;

pub use authoring::{compose, validate};
pub use contents::Contents;
pub use discovery::SkillPaths;
pub use requirements::Capabilities;
pub use skill::{Scope, Skill};

use crate::documents::slug;
use crate::messages::text::{clip, suggest};

/// The skills that were found at one moment.
#[derive(Default)]
pub struct SkillCatalog {
    /// In the order of their places.
    pub skills: Vec<Skill>,
    /// Each has the name of one that was found before it.
    pub shadowed: Vec<Skill>,
    /// The files that are beyond repair, and why.
    pub broken: Vec<(PathBuf, String)>,
}

impl SkillCatalog {
    /// By its name, or else by that of its folder or file. Letter case and punctuation do not count.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        let wanted = slug(name);
        let by_name = self.skills.iter().find(|skill| skill.slug == wanted);
        by_name.or_else(|| self.skills.iter().find(|skill| slug(&skill::name_on_disk(&skill.path)) == wanted))
    }

    pub fn find(&self, name: &str) -> Result<&Skill, String> {
        let unknown = || {
            let hint = suggest(3, name, self.skills.iter().map(|skill| skill.name.as_str()));
            format!("there is no skill \"{}\"{hint}", clip(name, 80))
        };
        self.get(name).ok_or_else(|| self.flaw(name).unwrap_or_else(unknown))
    }

    /// Why a file of this name was skipped, if one was.
    pub fn flaw(&self, name: &str) -> Option<String> {
        let (path, reason) =
            self.broken.iter().find(|(path, _)| slug(&skill::name_on_disk(path)) == slug(name))?;
        Some(format!("the skill {} cannot be used: {reason}", path.display()))
    }

    /// Of a Markdown skill and a Python one with the same name, only the former is offered.
    pub fn covers(&self, module: &python::Module) -> bool {
        self.get(module.name).is_some_and(|skill| skill.scope != Scope::Builtin)
    }

    /// One line for each file that was skipped.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.broken.iter().map(|(path, reason)| format!("{} is skipped: {reason}", path.display()))
    }
}
