//! What is in a skill, and whether the user has verified exactly that.

use std::fs;
use std::path::{Component, Path, PathBuf};

use ignore::WalkBuilder;

use super::skill::{is_manifest, matter};
use super::{Scope, Skill, SkillPaths, builtin};
use crate::config::Home;
use crate::documents;
use crate::messages::Digest;
use crate::messages::text::size;
use crate::sandbox::write_privately;

const MAX_FILES: usize = 5_000;
const MAX_VERIFIED_BYTES: u64 = 64 << 20;

pub struct Contents {
    pub body: String,
    /// The other files in its folder, relative to it.
    pub files: Vec<PathBuf>,
    pub is_verified: bool,
    /// The text of the skill's own file, as it was read for `body`.
    source: String,
}

impl SkillPaths {
    pub fn open(&self, skill: &Skill) -> Result<Contents, String> {
        let source = match skill.scope {
            Scope::Builtin => builtin::unpack(skill)?.to_owned(),
            scope => self.read(&skill.path, scope)?,
        };
        let matter = matter(&skill.path, &source);
        let body = match is_manifest(&skill.path) {
            true => self.read(&instructions(&skill.path, &matter.text("instructions"))?, skill.scope)?,
            false => matter.body().to_owned(),
        };
        let mut contents =
            Contents { body: body.trim().to_owned(), files: files(skill), is_verified: false, source };
        let stored = fs::read_to_string(voucher(&self.home, skill));
        contents.is_verified = skill.scope == Scope::Builtin
            || stored
                .is_ok_and(|stored| contents.digest(skill).is_ok_and(|digest| digest.as_str() == stored));
        Ok(contents)
    }

    /// Costs one look-up for a skill that was never verified.
    pub fn is_verified(&self, skill: &Skill) -> bool {
        skill.scope == Scope::Builtin
            || (voucher(&self.home, skill).exists()
                && self.open(skill).is_ok_and(|contents| contents.is_verified))
    }

    /// Vouches for these contents and the skill's files, until any of them changes.
    pub fn verify(&self, skill: &Skill, contents: &Contents) -> Result<(), String> {
        let (file, digest) = (voucher(&self.home, skill), contents.digest(skill)?);
        let written = Home::create_private(self.home.path())
            .and_then(|()| write_privately(&file, digest.as_str().as_bytes()));
        written.map_err(|error| format!("{} cannot be written: {error}", file.display()))
    }

    pub fn revoke(&self, skill: &Skill) {
        let _ = fs::remove_file(voucher(&self.home, skill));
    }
}

impl Contents {
    /// Of every file, since an inline command may run any of them.
    fn digest(&self, skill: &Skill) -> Result<Digest, String> {
        let too_large =
            || format!("only up to {MAX_FILES} files and {} can be verified", size(MAX_VERIFIED_BYTES));
        if self.files.len() > MAX_FILES {
            return Err(too_large());
        }
        let mut sums = format!("{} {}", Digest::of(self.source.as_bytes()), Digest::of(self.body.as_bytes()));
        let mut room = MAX_VERIFIED_BYTES;
        for name in &self.files {
            let file = skill.folder().join(name);
            let bytes = match documents::read_bytes(&file, room) {
                Ok(bytes) => bytes,
                Err(_) if file.metadata().is_ok_and(|file| file.len() > room) => return Err(too_large()),
                Err(error) => return Err(format!("{} cannot be verified: {error}", file.display())),
            };
            room -= bytes.len() as u64;
            sums += &format!("\n{} {name:?}", Digest::of(&bytes));
        }
        Ok(Digest::of(sums.as_bytes()))
    }
}

/// Where a pack keeps its text.
pub(super) fn instructions(manifest: &Path, named: &str) -> Result<PathBuf, String> {
    let file = if named.is_empty() { manifest.with_extension("md") } else { manifest.with_file_name(named) };
    let is_inside =
        Path::new(named).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
    Some(file)
        .filter(|file| is_inside && file.is_file())
        .ok_or_else(|| "\"instructions\" names no file in its folder".to_owned())
}

fn voucher(home: &Home, skill: &Skill) -> PathBuf {
    home.voucher("skills", &skill.path.canonicalize().as_ref().unwrap_or(&skill.path).to_string_lossy())
}

/// One more than the limit, if there are too many.
fn files(skill: &Skill) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(skill.extent());
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| {
        ![".git", "__pycache__", ".DS_Store"].iter().any(|name| entry.file_name() == *name)
    });
    let found = walk.build().take(4 * MAX_FILES).flatten().filter(|entry| entry.path() != skill.path);
    let files =
        found.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).take(MAX_FILES + 1);
    files.filter_map(|entry| Some(entry.path().strip_prefix(skill.folder()).ok()?.to_owned())).collect()
}
