//! Reads a skill's instructions and lists its files, and checks whether the user has verified exactly those.
//!
//! Verifying a skill stores a digest of all its files in hakase's home. The skill counts as verified for as long as
//! its files have that digest.

use std::fs;
use std::path::{Component, Path, PathBuf};

use ignore::WalkBuilder;

use super::skill::{front_matter, is_manifest};
use super::template::{Segment, Variables};
use super::{Scope, Skill, SkillPaths, builtin};
use crate::config::Home;
use crate::documents;
use crate::messages::text::size;
use crate::messages::{Digest, Timestamp};
use crate::sandbox::write_privately;

const MAX_FILES: usize = 5_000;
const MAX_VERIFIED_BYTES: u64 = 64 << 20;

/// A skill's instructions and files, as they were when it was opened.
pub struct Contents {
    pub body: String,
    /// The other files in the skill's folder, relative to that folder.
    pub files: Vec<PathBuf>,
    pub is_verified: bool,
    /// When these contents were verified, in RFC 3339, and by whom, as far as that is on record.
    pub verified_at: Option<String>,
    pub verified_by: Option<String>,
    /// The text of the skill's own file, as it was read for `body`.
    source: String,
}

impl SkillPaths {
    /// Reads a skill's contents from disk. A built-in skill is unpacked first.
    pub fn open(&self, skill: &Skill) -> Result<Contents, String> {
        let source = match skill.scope {
            Scope::Builtin => builtin::unpack(skill)?.to_owned(),
            scope => self.read(&skill.path, scope)?,
        };
        let front_matter = front_matter(&skill.path, &source);
        let body = match is_manifest(&skill.path) {
            true => {
                self.read(&instructions(&skill.path, &front_matter.text("instructions"))?, skill.scope)?
            }
            false => front_matter.body().to_owned(),
        };
        let mut contents = Contents {
            body: body.trim().to_owned(),
            files: files(skill),
            is_verified: skill.is_installed_by_user(),
            verified_at: None,
            verified_by: None,
            source,
        };
        let stored = fs::read_to_string(verification_file(&self.home, skill)).unwrap_or_default();
        let mut lines = stored.lines().map(str::to_owned);
        let is_current =
            |stored: String| contents.digest(skill).is_ok_and(|digest| digest.as_str() == stored);
        if lines.next().is_some_and(is_current) {
            contents.is_verified = true;
            contents.verified_at = lines.next();
            contents.verified_by = lines.next();
        }
        Ok(contents)
    }

    /// Returns whether the skill is built in or verified. For a skill that was never verified, this costs one file
    /// look-up.
    pub fn is_verified(&self, skill: &Skill) -> bool {
        skill.is_installed_by_user()
            || (verification_file(&self.home, skill).exists()
                && self.open(skill).is_ok_and(|contents| contents.is_verified))
    }

    /// Records that the user trusts these contents and the skill's files, until any of them changes.
    pub fn verify(&self, skill: &Skill, contents: &Contents, by: &str) -> Result<(), String> {
        let file = verification_file(&self.home, skill);
        let record = format!("{}\n{}\n{by}", contents.digest(skill)?, Timestamp::now().rfc3339());
        let written =
            Home::create_private(self.home.path()).and_then(|()| write_privately(&file, record.as_bytes()));
        written.map_err(|error| format!("{} cannot be written: {error}", file.display()))
    }

    /// Removes the record of the skill's verification, if there is one.
    pub fn revoke(&self, skill: &Skill) {
        let _ = fs::remove_file(verification_file(&self.home, skill));
    }
}

impl Contents {
    /// Returns the inline commands of the instructions.
    pub fn commands(&self) -> Vec<String> {
        let command = |segment| {
            if let Segment::Command(command) = segment { Some(String::from(command)) } else { None }
        };
        Variables::default().fill(&self.body).into_iter().filter_map(command).collect()
    }

    /// Returns a digest that covers every file of the skill, since an inline command may run any of them.
    fn digest(&self, skill: &Skill) -> Result<Digest, String> {
        let too_large =
            || format!("only up to {MAX_FILES} files and {} can be verified", size(MAX_VERIFIED_BYTES));
        if self.files.len() > MAX_FILES {
            return Err(too_large());
        }
        let mut sums = format!("{} {}", Digest::of(self.source.as_bytes()), Digest::of(self.body.as_bytes()));
        let mut bytes_left = MAX_VERIFIED_BYTES;
        for name in &self.files {
            let file = skill.folder().join(name);
            let bytes = match documents::read_bytes(&file, bytes_left) {
                Ok(bytes) => bytes,
                Err(_) if file.metadata().is_ok_and(|file| file.len() > bytes_left) => {
                    return Err(too_large());
                }
                Err(error) => return Err(format!("{} cannot be verified: {error}", file.display())),
            };
            bytes_left -= bytes.len() as u64;
            sums += &format!("\n{} {name:?}", Digest::of(&bytes));
        }
        Ok(Digest::of(sums.as_bytes()))
    }
}

/// Returns the file that holds a pack's instructions. `named` is the manifest's `instructions` value, which may be
/// empty.
pub(super) fn instructions(manifest: &Path, named: &str) -> Result<PathBuf, String> {
    let file = if named.is_empty() { manifest.with_extension("md") } else { manifest.with_file_name(named) };
    let is_inside =
        Path::new(named).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
    if is_inside && file.is_file() {
        Ok(file)
    } else {
        Err("\"instructions\" names no file in its folder".to_owned())
    }
}

/// Returns the file whose three lines hold the digest of a verified skill, when it was verified, and by whom.
fn verification_file(home: &Home, skill: &Skill) -> PathBuf {
    home.approval_file("skills", &skill.path.canonicalize().as_ref().unwrap_or(&skill.path).to_string_lossy())
}

/// Lists the skill's other files. If there are too many, it returns one more than [`MAX_FILES`].
fn files(skill: &Skill) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(skill.root_path());
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| {
        ![".git", "__pycache__", ".DS_Store"].iter().any(|name| entry.file_name() == *name)
    });
    let found = walk.build().take(4 * MAX_FILES).flatten().filter(|entry| entry.path() != skill.path);
    let files =
        found.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).take(MAX_FILES + 1);
    files.filter_map(|entry| Some(entry.path().strip_prefix(skill.folder()).ok()?.to_owned())).collect()
}
