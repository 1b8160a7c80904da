//! Chooses the files that go with an answer, and loads their stored copies for one attempt at a delivery.

use std::collections::HashSet;

use crate::config::Secrets;
use crate::journal::{Journal, Result, Selection};
use crate::messages::{DeliveredFile, Entry, Notification, Seq, SessionId};
use crate::report::{self, UNKNOWN_MEDIA_TYPE, media_type};
use crate::sandbox::{Access, PathPolicy};

/// The files that go with an answer.
#[derive(Clone, Default)]
pub struct AnswerFiles {
    pub stored: Vec<DeliveredFile>,
    /// A line for each file that the answer refers to, and that cannot go with it.
    pub problems: Vec<String>,
}

impl AnswerFiles {
    /// Stores the files that an answer refers to, if they are results: they lie in `outputs/`, or are charts and
    /// documents that the session has made. A link that a page has dictated therefore sends none of the user's own files.
    pub fn of(
        journal: &Journal,
        session: &SessionId,
        answer: &str,
        paths: &PathPolicy,
        secrets: &Secrets,
    ) -> Result<Self> {
        let mut names = report::mentioned_files(answer);
        if names.is_empty() {
            return Ok(Self::default());
        }
        let mut made = HashSet::new();
        journal.scan(session, Selection::Kinds(&["call_finished"], Seq::START), |record| {
            if let Entry::CallFinished { result, .. } = record.entry {
                made.extend(result.wrote.into_iter().chain(result.changed));
            }
        })?;
        names.retain(|name| {
            let Ok(path) = paths.resolve(name, Access::Read) else { return false };
            let shown = paths.show(&path);
            !path.is_dir()
                && (shown.starts_with("outputs/")
                    || (made.contains(&shown) && media_type(name) != UNKNOWN_MEDIA_TYPE))
        });
        let (stored, problems) = report::store_files(journal, session, paths, secrets, &names);
        Ok(Self {
            stored,
            problems: problems.iter().map(|problem| format!("not attached: {problem}")).collect(),
        })
    }
}

/// A file of a notification, with its contents.
pub(super) struct LoadedFile {
    pub path: String,
    /// The last part of the path, which is safe in a header and differs from that of the other files.
    pub name: String,
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

/// Loads a notification's files. One whose copy has gone with its session is left out.
pub(super) fn load(journal: &Journal, notification: &Notification) -> Vec<LoadedFile> {
    let mut files: Vec<LoadedFile> = Vec::new();
    for DeliveredFile { path, digest } in &notification.files {
        let Some(bytes) = journal.blob(digest) else { continue };
        let mut name = path
            .rsplit('/')
            .next()
            .unwrap_or(path)
            .replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
        if files.iter().any(|file| file.name == name) {
            name = format!("{}-{name}", files.len() + 1);
        }
        files.push(LoadedFile { path: path.clone(), name, media_type: media_type(path), bytes });
    }
    files
}
