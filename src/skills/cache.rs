//! Keeps what has been parsed of a large folder of skills, so that a launch need not read each of its files again.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Skill;
use super::skill::{codex_settings_file, is_manifest};
use crate::config::Home;
use crate::documents::stamp;
use crate::messages::{Digest, Timestamp};
use crate::sandbox::{own_executable, write_privately};

/// A folder with fewer skills is parsed in less time than a launch could notice.
const MIN_SKILLS: usize = 50;

/// The cache of one search folder.
pub struct SkillCache {
    /// This is `None` for a folder that is too small to have a cache.
    file: Option<PathBuf>,
    /// The stamp of our executable, since another build may parse a skill differently.
    program: i64,
    began: Timestamp,
    /// The stored skills that have not been asked for yet, by their stamps.
    stored: HashMap<i64, Box<Skill>>,
    /// The stamps of the skills that have been returned and may be stored, by their paths.
    stamps: HashMap<OsString, i64>,
    is_outdated: bool,
}

#[derive(Serialize, Deserialize)]
struct Contents<S> {
    program: i64,
    skills: Vec<(i64, S)>,
}

impl SkillCache {
    /// Opens the cache of a folder that holds this many skills. A cache that cannot be read counts as empty.
    pub fn open(home: &Home, folder: &Path, skills: usize) -> Self {
        let name = || format!("skills-{}.json", Digest::of_path(folder).short());
        let file = (skills >= MIN_SKILLS).then(|| home.cache().join(name()));
        let executable = file.as_ref().and_then(|_| own_executable().and_then(fs::metadata).ok());
        let program = executable.map_or(0, |executable| stamp::of(&executable));
        let contents: Option<Contents<Box<Skill>>> =
            file.as_ref().and_then(|file| serde_json::from_str(&fs::read_to_string(file).ok()?).ok());
        let skills = contents.filter(|contents| contents.program == program).map(|contents| contents.skills);
        let stored = skills.unwrap_or_default().into_iter().collect();
        Self { file, program, began: Timestamp::now(), stored, stamps: HashMap::new(), is_outdated: false }
    }

    /// Returns the stored skill if its files are unchanged, and otherwise what `parse` gives. `metadata` is that of the
    /// file at `path`, if the caller has it.
    pub fn get_or(
        &mut self,
        path: &Path,
        metadata: Option<&Metadata>,
        parse: impl FnOnce() -> Result<Skill, String>,
    ) -> Result<Skill, String> {
        let stamp = self.file.as_ref().and_then(|_| self.stamp_of(path, metadata));
        let stored = stamp.and_then(|stamp| self.stored.remove(&stamp));
        let stored = stored.filter(|skill| skill.path.as_os_str() == path);
        let is_new = stored.is_none();
        let skill = stored.map_or_else(parse, |skill| Ok(*skill))?;
        self.is_outdated |= is_new && stamp.is_some();
        self.stamps.extend(stamp.map(|stamp| (skill.path.clone().into(), stamp)));
        Ok(skill)
    }

    /// Stores the skills that [`Self::get_or`] has returned, if any is new. A failure costs the next launch only time.
    pub fn store<'a>(self, skills: impl Iterator<Item = &'a Skill>) {
        let Some(file) = self.file.filter(|_| self.is_outdated) else { return };
        let skills = skills.filter_map(|skill| Some((*self.stamps.get(skill.path.as_os_str())?, skill)));
        if let Ok(text) = serde_json::to_string(&Contents { program: self.program, skills: skills.collect() })
        {
            let _ = write_privately(&file, text.as_bytes());
        }
    }

    /// Returns a stamp of all the files that a skill is parsed from. A pack has none, since its manifest may name any
    /// file.
    fn stamp_of(&self, path: &Path, metadata: Option<&Metadata>) -> Option<i64> {
        let own = match metadata {
            Some(metadata) => stamp::settled(metadata, self.began)?,
            None if is_manifest(path) => return None,
            None => stamp::settled(&path.metadata().ok()?, self.began)?,
        };
        match codex_settings_file(path).metadata() {
            Ok(settings) => Some(stamp::mix(own, stamp::settled(&settings, self.began)?)),
            Err(_) => Some(own),
        }
    }
}
