//! Works out what a merge would make of a work tree's files. It writes none of them.

use std::path::PathBuf;

use memchr::memmem;

use super::create::CLOCK_LAG;
use super::git::{Git, MAX_BYTES, blocking, too_large};
use super::{Error, Result};
use crate::messages::Timestamp;
use crate::workspace::{Status, read_no_follow};

/// The first version of git that can merge without a checkout.
const MIN_GIT_VERSION: [u32; 2] = [2, 38];
/// The contents of this many files are read with one command.
const FILES_AT_ONCE: usize = 200;

/// A three-way merge of some changes with the files on disk.
pub struct Merge {
    /// A commit of the files as they were on disk.
    pub before: String,
    /// A commit of the result. It has conflict markers if there are conflicts.
    pub after: String,
    /// The files that conflict, relative to the top of the work tree.
    pub conflicts: Vec<String>,
    began: Timestamp,
}

/// A file that a merge changes.
pub struct MergedFile {
    pub path: PathBuf,
    /// Whether git knew no such file before.
    pub is_new: bool,
    pub contents: Contents,
}

#[derive(PartialEq)]
pub enum Contents {
    Deleted,
    File {
        bytes: Vec<u8>,
        is_executable: bool,
    },
    /// The path is a symbolic link with this target.
    Link(Vec<u8>),
}

/// Fails unless git can merge. That must be known before a sub-agent begins its work.
pub async fn require_merge_support(git: &Git) -> Result<()> {
    let version = git.text(&["version"]).await?;
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|word| word.parse().ok()).collect();
    let [major, minor] = MIN_GIT_VERSION;
    match numbers.as_slice() >= MIN_GIT_VERSION.as_slice() {
        true => Ok(()),
        false => {
            Err(Error::Failed(format!("merging a worktree needs git {major}.{minor}, and this is {version}")))
        }
    }
}

impl Merge {
    /// Merges what the commit `theirs` has changed since `base` with the files on disk.
    pub async fn of(git: &Git, base: &str, theirs: &str) -> Result<Self> {
        // The wait lets `is_current_for` tell a file that was written just before from one that is written later.
        let began = Timestamp::now();
        tokio::time::sleep(CLOCK_LAG).await;
        let output = git.text_of_files(&["merge", base, theirs], &[]).await?;
        let mut words = output.split_terminator('\0').map(str::to_owned);
        let (before, after) = words.next().zip(words.next()).ok_or_else(unreadable)?;
        Ok(Self { before, after, conflicts: words.collect(), began })
    }

    /// Returns the files that the merge changes, with the deleted ones first.
    pub async fn files(&self, git: &Git) -> Result<Vec<MergedFile>> {
        let differences = git.text(&["differences", &self.before, &self.after]).await?;
        let words: Vec<&str> = differences.split_terminator('\0').collect();
        let mut files = Vec::new();
        let mut written = Vec::new();
        // Each difference is a line such as ":100644 100755 ID ID M", followed by the file's name.
        for [modes, name] in words.as_chunks().0 {
            let is_new = modes.ends_with('A');
            match modes.split(' ').nth(1).ok_or_else(unreadable)? {
                _ if modes.split(' ').take(2).any(|mode| mode.ends_with("160000")) => {
                    return Err(Error::Failed(format!("it changes the submodule {name}")));
                }
                "000000" => {
                    files.push(MergedFile { path: git.top.join(name), is_new, contents: Contents::Deleted })
                }
                mode => written.push((*name, mode, is_new)),
            }
        }
        let names: Vec<&str> = written.iter().map(|(name, ..)| *name).collect();
        for ((name, mode, is_new), bytes) in
            written.into_iter().zip(contents(git, &self.after, &names).await?)
        {
            let contents = match mode {
                "120000" => Contents::Link(bytes),
                mode => {
                    let bytes =
                        if is_new { bytes } else { self.with_own_line_ends(git, name, bytes).await? };
                    Contents::File { bytes, is_executable: mode == "100755" }
                }
            };
            files.push(MergedFile { path: git.top.join(name), is_new, contents });
        }
        Ok(files)
    }

    /// Gives a file's new contents the line ends that it has on disk, if it is only git's conversion that would change
    /// them.
    async fn with_own_line_ends(&self, git: &Git, name: &str, new: Vec<u8>) -> Result<Vec<u8>> {
        let has_crlf = |bytes: &[u8]| memmem::find(bytes, b"\r\n").is_some();
        let path = git.top.join(name);
        let on_disk = blocking(move || read_no_follow(&path, MAX_BYTES as u64).unwrap_or_default()).await?;
        let wants_crlf = has_crlf(&on_disk);
        if wants_crlf == has_crlf(&new)
            || has_crlf(&contents(git, &self.before, &[name]).await?.concat()) == wants_crlf
        {
            return Ok(new);
        }
        let lines =
            new.split_inclusive(|&byte| byte == b'\n').flat_map(|line| match line.strip_suffix(b"\n") {
                Some(text) => {
                    [text.strip_suffix(b"\r").unwrap_or(text), if wants_crlf { b"\r\n" } else { b"\n" }]
                }
                None => [line, b""],
            });
        Ok(lines.flatten().copied().collect())
    }

    /// Returns whether nobody has changed this file since the merge read it.
    pub fn is_current_for(&self, file: &MergedFile) -> bool {
        Status::at(&file.path).map_or(file.is_new, |status| status.changed.0 <= self.began.0)
    }
}

/// Returns these files of a commit, as a checkout would write them.
async fn contents(git: &Git, commit: &str, names: &[&str]) -> Result<Vec<Vec<u8>>> {
    let mut files = Vec::new();
    let mut total = 0;
    for batch in names.chunks(FILES_AT_ONCE) {
        let output = git.bytes(&[&["contents", commit], batch].concat()).await?;
        total += output.len();
        if total > MAX_BYTES {
            return Err(too_large());
        }
        let mut rest = output.as_slice();
        for _ in batch {
            files.push(take_sized(&mut rest).ok_or_else(unreadable)?.to_vec());
        }
    }
    Ok(files)
}

/// Takes a line with a size, and then that many bytes.
fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let line = rest.split_off(..=rest.iter().position(|&byte| byte == b'\n')?)?;
    let size: usize = str::from_utf8(line).ok()?.trim().parse().ok()?;
    rest.split_off(..size)
}

fn unreadable() -> Error {
    Error::Failed("git's answer cannot be read".to_owned())
}
