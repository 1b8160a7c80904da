//! Files in folders that a confined program can reach too, and so may have tampered with.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::config::Home;
use crate::messages::CallId;
use crate::workspace::read_no_follow;

const MAX_BYTES: u64 = 1 << 20;

/// A short-lived file, which is removed when this is dropped.
pub struct ExchangeFile(PathBuf);

impl ExchangeFile {
    pub(super) fn within(folder: &Path) -> Self {
        Self(folder.join(format!("hakase-{}", CallId::random())))
    }

    pub fn name(&self) -> String {
        self.0.display().to_string()
    }

    pub fn holding(self, text: &str) -> io::Result<Self> {
        File::create_new(&self.0)?.write_all(text.as_bytes())?;
        Ok(self)
    }

    pub fn read(&self) -> Option<String> {
        read_no_follow(&self.0, MAX_BYTES).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for ExchangeFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Replaces the file of this name in `folder`, and follows no link on the way there.
pub(super) fn write_beneath(folder: &Path, name: &Path, contents: &[u8]) -> io::Result<()> {
    let (parent, last) = clear_beneath(folder, name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(&parent, last, flags, Mode::from_raw_mode(0o644))?).write_all(contents)
}

/// Like [`write_beneath`], for a link.
pub(super) fn link_beneath(folder: &Path, name: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(folder.join(name)).is_ok_and(|present| present == target) {
        return Ok(());
    }
    let (parent, last) = clear_beneath(folder, name)?;
    Ok(rustix::fs::symlinkat(target, &parent, last)?)
}

/// Makes the folders on the way, and removes the file. Returns its folder and its name there.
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
