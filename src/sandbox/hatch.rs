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

    /// Follows no link and waits for no pipe.
    pub fn read(&self) -> Option<String> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (file, mut bytes) =
            (File::from(rustix::fs::open(&self.0, flags, Mode::empty()).ok()?), Vec::new());
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Hatch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
