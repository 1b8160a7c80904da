//! Runs a program inside the sandbox that is no tool call, such as a hook or hakase's own use of git.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use tokio::task::spawn_blocking;

use super::process::Captured;
use super::{Author, GitGuard, KeeperPool, Network, Permit, ProcessSpec, Sandbox};
use crate::config::Home;
use crate::messages::CallId;

impl Sandbox {
    /// Runs the program to its end, confined and under the git guard like any command. Up to `max_bytes` of each of its
    /// outputs are kept.
    pub async fn run_guarded(
        self: &Arc<Self>,
        keeper_pool: &KeeperPool,
        spec: ProcessSpec,
        permit: &Arc<Permit>,
        max_bytes: usize,
    ) -> io::Result<Captured> {
        let note = self.git_notes.join(format!("{}.git", CallId::random()));
        let spec = ProcessSpec { git_note: Some(note.clone()), ..spec };
        let sandbox = self.clone();
        let permit = permit.clone();
        let prepare = move || {
            sandbox.scan_workspace(&permit, Author::User);
            let watch = sandbox.watch_git(&permit, None);
            if let (Some(watch), Some(note)) = (&watch, &spec.git_note) {
                Home::create_private(&sandbox.git_notes)?;
                sandbox.note_git(watch, &permit, &[], note)?;
            }
            io::Result::Ok((sandbox.confine(spec, &permit, Network::AsSet, Vec::new())?, watch))
        };
        let (spec, _watch) = spawn_blocking(prepare).await??;
        let captured = keeper_pool.capture(&spec, max_bytes).await;
        let listing = self.listing.clone();
        spawn_blocking(move || {
            GitGuard::enforce(&note, Some(&listing));
            let _ = fs::remove_file(GitGuard::report_path(&note));
        })
        .await?;
        captured
    }

    pub fn hide_secrets(&self, text: &str) -> String {
        self.secrets.hide(text).into_owned()
    }

    /// Returns the secret files and the denied places. A program in the sandbox does not see them as they are, so no
    /// commit may take them from it. This looks for changes on disk, and may block for long.
    pub fn concealed_paths(&self) -> Vec<PathBuf> {
        self.scan_workspace(&self.permit(&[]), Author::User);
        self.stand_ins().files().keys().chain(&self.paths.roots.deny).cloned().collect()
    }
}
