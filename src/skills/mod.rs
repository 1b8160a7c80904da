//! Finds, reads and validates skills. A skill is either Markdown instructions, which an agent loads when a task calls
//! for them, or a saved Python module.

pub mod allowed;
mod authoring;
mod builtin;
mod cache;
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
    /// The usable skills, in the order in which their folders are searched.
    pub skills: Vec<Skill>,
    /// The skills that are hidden by an earlier skill of the same name.
    pub shadowed: Vec<Skill>,
    /// The files that cannot be used as skills, each with the reason.
    pub broken: Vec<(PathBuf, String)>,
}

impl SkillCatalog {
    /// Looks a skill up by its name, or else by the name of its folder or file. Letter case and punctuation are
    /// ignored.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        let wanted = slug(name);
        let by_name = self.skills.iter().find(|skill| skill.slug == wanted);
        by_name.or_else(|| self.skills.iter().find(|skill| slug(&skill::name_on_disk(&skill.path)) == wanted))
    }

    /// Works like [`Self::get`], but returns an error that says why the skill is unusable or suggests similar
    /// names.
    pub fn find(&self, name: &str) -> Result<&Skill, String> {
        let unknown = || {
            let hint = suggest(3, name, self.skills.iter().map(|skill| skill.name.as_str()));
            format!("there is no skill \"{}\"{hint}", clip(name, 80))
        };
        self.get(name).ok_or_else(|| self.skip_reason(name).unwrap_or_else(unknown))
    }

    /// Returns the reason why a skill file of this name was skipped, if one was.
    pub fn skip_reason(&self, name: &str) -> Option<String> {
        let (path, reason) =
            self.broken.iter().find(|(path, _)| slug(&skill::name_on_disk(path)) == slug(name))?;
        Some(format!("the skill {} cannot be used: {reason}", path.display()))
    }

    /// Returns whether a Markdown skill hides this Python skill. If both have the same name, only the Markdown
    /// skill is offered, unless it is built in.
    pub fn shadows(&self, module: &python::Module) -> bool {
        self.get(module.name).is_some_and(|skill| skill.scope != Scope::Builtin)
    }

    /// Returns one warning for each file that was skipped.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.broken.iter().map(|(path, reason)| format!("{} is skipped: {reason}", path.display()))
    }
}
