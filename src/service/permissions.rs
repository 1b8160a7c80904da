//! Lists and revokes what the user has granted to the agents of a project.

use std::path::Path;

use super::{Error, Result, Service};
use crate::messages::text::clip;
use crate::sandbox::{Grants, StoredGrant};

impl Service {
    pub fn grants(&self, workspace: &Path) -> Vec<StoredGrant> {
        Grants::of(&self.home, workspace).list()
    }

    /// Revokes the grants with these ids, or all if none is given, and returns them. With an unknown id, none is revoked.
    pub fn revoke_grants(&self, workspace: &Path, ids: &[String]) -> Result<Vec<StoredGrant>> {
        let store = Grants::of(&self.home, workspace);
        let mut grants = store.list();
        if let Some(unknown) = ids.iter().find(|id| grants.iter().all(|grant| grant.id != **id)) {
            return Err(Error::NotFound(format!(
                "{} has no grant \"{}\"; `hakase permissions` lists them",
                workspace.display(),
                clip(unknown, 60)
            )));
        }
        grants.retain(|grant| ids.is_empty() || ids.contains(&grant.id));
        for grant in &grants {
            store.revoke(grant)?;
        }
        Ok(grants)
    }
}
