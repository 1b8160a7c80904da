//! Shows what a session has changed, from undo's record.

use super::{Error, Result, Service, off_thread};
use crate::journal::snapshots::Snapshots;
use crate::messages::text::{clip, count};
use crate::messages::{ChangeKind, FileChange, SessionId};
use crate::undo::{Differ, FileVersions};

/// The changes of a session or of one of its turns.
pub struct SessionDiff {
    pub files: Vec<FileChange>,
    /// The files that are left out because their changes may be the user's own.
    pub doubtful: Vec<String>,
    /// Why more may have changed than `files` shows.
    pub gap: Option<String>,
}

impl SessionDiff {
    /// Returns a sentence for each way in which the diff may be incomplete.
    pub fn warnings(&self) -> Vec<String> {
        let doubtful = (!self.doubtful.is_empty()).then(|| {
            let files = count(self.doubtful.len(), "file");
            format!(
                "this leaves out {files} that you may have changed yourself: {}",
                clip(&self.doubtful.join(", "), 500)
            )
        });
        self.gap.clone().into_iter().chain(doubtful).collect()
    }
}

impl Service {
    /// Returns the changes of the turn with this number, counted from 1, or else those of all turns together. The
    /// session may be running.
    pub async fn diff(&self, id: &SessionId, turn: Option<usize>) -> Result<SessionDiff> {
        self.restore_checkout(&self.session(id)?.workspace).await?;
        let service = self.clone();
        let session = id.clone();
        off_thread(move || {
            let start = turn.map(|number| service.start_of_turn(&session, number)).transpose()?;
            let (tracker, paths) = service.tracker(&session)?;
            let database = Snapshots::file(&service.home, paths.workspace());
            let changes = tracker
                .session_changes(start)
                .map_err(|error| Error::Failed(Snapshots::explain(&database, &error)))?;
            let secrets = service.secrets(paths.workspace());
            let compare = |file: &FileVersions| {
                let differ = Differ {
                    secrets: &secrets,
                    encoding: None,
                    is_secret: paths.may_have_held_secrets(&file.path),
                };
                differ.exact(paths.show(&file.path), file)
            };
            let files =
                changes.files.iter().map(compare).filter(|file| file.extent.kind != ChangeKind::Unchanged);
            let doubtful = changes.doubtful.iter().map(|path| path.display().to_string());
            Ok(SessionDiff { files: files.collect(), doubtful: doubtful.collect(), gap: changes.gap })
        })
        .await
    }
}
