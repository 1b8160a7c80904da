//! Hands out a file of a session's workspace.

use super::{Error, Result, Service, off_thread};
use crate::messages::SessionId;
use crate::messages::text::clip;
use crate::report;
use crate::sandbox::Access;

impl Service {
    /// Returns a file that lies in the workspace, that the agent could read, and that holds none of the user's keys.
    pub async fn session_file(&self, id: &SessionId, name: String) -> Result<Vec<u8>> {
        let workspace = self.session(id)?.workspace;
        self.restore_checkout(&workspace).await?;
        let service = self.clone();
        off_thread(move || {
            let paths = service.path_policy(&workspace);
            let is_there = paths
                .resolve(&name, Access::Read)
                .is_ok_and(|real| real.starts_with(&workspace) && real.is_file());
            if !is_there {
                return Err(Error::NotFound(format!(
                    "the workspace has no file \"{}\" that an agent may read",
                    clip(&name, 200)
                )));
            }
            report::read_file(&paths, &service.secrets(&workspace), &name).map_err(Error::Invalid)
        })
        .await
    }
}
