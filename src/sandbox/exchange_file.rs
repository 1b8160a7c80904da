//! Reads and writes files in folders that a confined program can reach too. The program may have tampered
//! with them, so no symbolic link is followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::config::Home;
use crate::messages::CallId;
use crate::workspace::read_no_follow;

const MAX_BYTES: u64 = 1 << 20;

/// A temporary file through which hakase and a confined program pass data. Dropping this removes the file.
pub struct ExchangeFile(PathBuf);

impl ExchangeFile {
    /// Picks a random name in `folder`. It does not create the file.
    pub(super) fn within(folder: &Path) -> Self {
        Self(folder.join(format!("hakase-{}", CallId::random())))
    }

    /// Returns the file's full path.
    pub fn name(&self) -> String {
        self.0.display().to_string()
    }

    /// Creates the file with this text in it.
    pub fn with_contents(self, text: &str) -> io::Result<Self> {
        File::create_new(&self.0)?.write_all(text.as_bytes())?;
        Ok(self)
    }

    /// Returns up to 1 MiB of the file's text, or `None` if it cannot be read.
    pub fn read(&self) -> Option<String> {
        read_no_follow(&self.0, MAX_BYTES).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for ExchangeFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Replaces the file at the relative path `name` in `folder`, without following any link on the way.
pub(super) fn write_beneath(folder: &Path, name: &Path, contents: &[u8]) -> io::Result<()> {
    let (parent, last) = clear_beneath(folder, name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(&parent, last, flags, Mode::from_raw_mode(0o644))?).write_all(contents)
}

/// Works like [`write_beneath`], but creates a symbolic link to `target`.
pub(super) fn link_beneath(folder: &Path, name: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(folder.join(name)).is_ok_and(|present| present == target) {
        return Ok(());
    }
    let (parent, last) = clear_beneath(folder, name)?;
    Ok(rustix::fs::symlinkat(target, &parent, last)?)
}

/// Creates the folders on the way to `name`, and removes any file of that name. Returns the open parent
/// folder and the file's name in it.
fn clear_beneath<'a>(folder: &Path, name: &'a Path) -> io::Result<(OwnedFd, &'a Path)> {
    Home::create_private(folder)?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut parent = rustix::fs::open(folder, flags, Mode::empty())?;
    for step in name.parent().into_iter().flatten() {
        let _ = rustix::fs::mkdirat(&parent, step, Mode::from_raw_mode(0o755));
        parent = rustix::fs::openat(&parent, step, flags, Mode::empty())?;
    }
    let last = Path::new(name.file_name().ok_or(io::ErrorKind::InvalidInput)?);
    let _ = rustix::fs::unlinkat(&parent, last, AtFlags::empty());
    Ok((parent, last))
}
