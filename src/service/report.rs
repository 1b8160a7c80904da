//! Says what a session has really done.

use super::{Result, Service};
use crate::actors;
use crate::messages::{FileChange, SessionId, SessionReport};

impl Service {
    /// Returns the session's report. The session may be running, and its workspace may be gone.
    pub async fn report(&self, id: &SessionId) -> Result<SessionReport> {
        let session = id.clone();
        let mut report = self.query(move |journal| Ok(actors::session_report(journal, &session)?)).await?;
        // The journal has each turn's counts. Undo's record, while it lasts, has the exact ones over several turns.
        for exact in self.diff(id, None).await.map(|diff| diff.files).unwrap_or_default() {
            if let Some(file) = report.work.files.iter_mut().find(|file| file.path == exact.path) {
                *file = FileChange { diff: None, ..exact };
            }
        }
        Ok(report)
    }
}
