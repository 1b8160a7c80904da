//! Runs a shell line of the user's in a workspace's sandbox, outside any session.

use std::path::Path;
use std::sync::Arc;

use super::{Result, Service};
use crate::config::Config;
use crate::messages::SessionId;
use crate::sandbox::{Captured, KeeperPool, Permit, ProcessSpec, Sandbox, shell};

impl Service {
    /// Returns the first `max_bytes` that the line has printed, and the sandbox that can hide the secrets in them.
    pub(super) async fn run_line(
        &self,
        config: &Config,
        keeper_pool: &KeeperPool,
        workspace: &Path,
        line: &str,
        permit: impl FnOnce(&Sandbox) -> Permit,
        max_bytes: usize,
    ) -> Result<(Captured, Arc<Sandbox>)> {
        let backend = self.choose_sandbox(config, workspace, Default::default()).await?;
        let name = SessionId::random();
        let sandbox = Arc::new(Sandbox::new(backend, config, &self.env, &self.home, (&name, workspace)));
        let spec = ProcessSpec {
            program: shell::program(),
            args: vec!["-c".to_owned(), line.to_owned()],
            folder: workspace.to_owned(),
            ..ProcessSpec::default()
        };
        let _leftovers = Leftovers { service: self, name };
        let captured = sandbox.run_guarded(keeper_pool, spec, &permit(&sandbox).into(), max_bytes).await?;
        Ok((captured, sandbox))
    }
}

/// Removes the temporary files of a sandbox that belongs to no session.
struct Leftovers<'a> {
    service: &'a Service,
    name: SessionId,
}

impl Drop for Leftovers<'_> {
    fn drop(&mut self) {
        if let Ok(journal) = self.service.journal() {
            journal.discard_leftovers(&self.name);
        }
    }
}
