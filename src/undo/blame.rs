//! Decides which calls a difference belongs to.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::file::is_folder;
use super::scan::Difference;
use crate::journal::Result;
use crate::journal::snapshots::{Ledger, StoredWatch};
use crate::messages::Timestamp;
use crate::sandbox::is_keeper_alive;

/// How long the write of a file tool that a crash cut off may have taken.
const WRITE_TIME: Duration = Duration::from_secs(2);

/// What a call may change.
#[derive(Serialize, Deserialize)]
pub enum Scope {
    File(PathBuf),
    /// `text` is the command or the code. Its keeper holds `lock`, and touches it when all is over.
    Workspace {
        text: String,
        lock: PathBuf,
    },
}

/// A call that may have changed something since the last look.
pub struct Suspect {
    pub watch: StoredWatch,
    scope: Scope,
    /// `None` while it is at work.
    pub until: Option<Timestamp>,
}

impl Suspect {
    /// `is_open` if some hakase is still running the call.
    pub fn new(is_open: bool, watch: StoredWatch) -> Option<Self> {
        let scope = serde_json::from_str(&watch.scope).ok()?;
        let until = match &scope {
            _ if is_open => None,
            Scope::File(_) => Some(watch.since.after(WRITE_TIME)),
            Scope::Workspace { lock, .. } if is_keeper_alive(lock) => None,
            Scope::Workspace { lock, .. } => Some(touched(lock).unwrap_or(watch.since)),
        };
        Some(Self { watch, scope, until })
    }

    fn could_have_made(&self, Difference { change, at }: &Difference, workspace: &Path) -> bool {
        let is_in_time = self.until.zip(*at).is_none_or(|(until, at)| at.0 <= until.0);
        match &self.scope {
            Scope::File(file) => is_in_time && at.is_some() && file.starts_with(workspace.join(&change.path)),
            Scope::Workspace { .. } => is_in_time && change.path.is_relative(),
        }
    }

    /// Commands that run side by side cannot be told apart, except by what they name.
    fn likelihood(&self, path: &Path) -> u8 {
        let Scope::Workspace { text, .. } = &self.scope else { return 3 };
        let names = |part: &std::ffi::OsStr| {
            let part = part.to_string_lossy();
            text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).any(|word| word == part)
        };
        match path.iter().filter(|part| names(part)).count() {
            0 => 0,
            named => 1 + u8::from(named == path.iter().count()),
        }
    }
}

/// Records each difference for the likeliest of the calls that could have made it. The rest are the user's.
pub fn assign(
    ledger: &Ledger,
    differences: &[Difference],
    suspects: &[Suspect],
    workspace: &Path,
) -> Result<()> {
    for difference @ Difference { change, .. } in differences {
        let possible = suspects.iter().filter(|suspect| suspect.could_have_made(difference, workspace));
        let ranked: Vec<(u8, &StoredWatch)> =
            possible.map(|suspect| (suspect.likelihood(&change.path), &suspect.watch)).collect();
        let best = ranked.iter().map(|(likelihood, _)| *likelihood).max();
        let mut sessions = Vec::new();
        for (_, watch) in ranked.iter().filter(|(likelihood, _)| Some(*likelihood) == best) {
            if !sessions.contains(&&watch.session) {
                sessions.push(&watch.session);
                ledger.add_change(&watch.session, change)?;
            }
            if ![&change.before, &change.after].into_iter().flatten().all(|version| is_folder(version)) {
                ledger.credit(&watch.call, &change.path)?;
            }
        }
    }
    Ok(())
}

fn touched(file: &Path) -> Option<Timestamp> {
    let time = file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(Timestamp(time.as_millis() as i64))
}
