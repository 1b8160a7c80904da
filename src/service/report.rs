//! Says what a session has really done.

use super::{Result, Service};
use crate::actors;
use crate::messages::{SessionId, SessionReport};

impl Service {
    /// Returns the session's report. The session may be running, and its workspace may be gone.
    pub async fn report(&self, id: &SessionId) -> Result<SessionReport> {
        let session = id.clone();
        self.query(move |journal| Ok(actors::session_report(journal, &session)?)).await
    }
}
