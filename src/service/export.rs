//! Gives a session's results in forms that can be handed on.

use super::{Error, Result, Service, SessionInfo};
use crate::citations::DocumentFinder;
use crate::extraction::Extractor;
use crate::report;
use crate::tools;
use crate::traces;

impl Service {
    /// Returns the session's reports and answers as one HTML page.
    pub fn report_page(&self, session: &SessionInfo) -> Result<String> {
        let secrets = self.secrets(&session.workspace);
        let finder = DocumentFinder {
            paths: &self.path_policy(&session.workspace),
            extractor: &Extractor::new(&self.home, &secrets),
            journal: &self.journal()?,
            session: &session.id,
        };
        let parts = report::parts_of_session(finder, &secrets)?;
        if parts.is_empty() {
            let id = &session.id;
            return Err(Error::Failed(format!(
                "session {id} has no answer or report yet; `hakase sessions show {id}` shows its steps"
            )));
        }
        Ok(report::render(&parts, finder, &secrets)?.html)
    }

    /// Returns the session as a trajectory in Harbor's format, ATIF.
    pub fn trajectory(&self, session: &SessionInfo) -> Result<serde_json::Value> {
        Ok(traces::trajectory(&self.journal()?, &session.id)?)
    }

    /// Returns the session as a Jupyter notebook.
    pub fn notebook(&self, session: &SessionInfo) -> Result<String> {
        Ok(format!("{:#}\n", tools::notebook_of(&self.journal()?, session)?))
    }
}
