//! A short-lived file that a confined program can reach too, and so may have tampered with.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::messages::CallId;

const MAX_BYTES: u64 = 1 << 20;

/// The file is removed when this is dropped.
pub struct Hatch(PathBuf);

impl Hatch {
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
        read_plainly(&self.0, MAX_BYTES).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The start of a file that a command may have replaced. Follows no link and waits for no pipe.
pub fn read_plainly(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut bytes = Vec::new();
    File::from(rustix::fs::open(path, flags, Mode::empty())?).take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Drop for Hatch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
