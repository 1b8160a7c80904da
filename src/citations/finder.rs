//! Finds the local documents whose pages an answer or a report cites.

use std::path::{Path, PathBuf};

use super::PageText;
use crate::extraction::{Extractor, title_of_section};
use crate::journal::{Journal, Selection};
use crate::messages::{Attachment, Entry, Seq, SessionId};
use crate::sandbox::{Access, PathPolicy};
use crate::workspace::walk_of_sources;

const MAX_PAGE_BYTES: usize = 4 << 20;
const MAX_LISTED: usize = 50_000;

/// Opens documents as the agents of one session could.
#[derive(Clone, Copy)]
pub struct DocumentFinder<'a> {
    pub paths: &'a PathPolicy,
    pub extractor: &'a Extractor,
    pub journal: &'a Journal,
    pub session: &'a SessionId,
}

impl DocumentFinder<'_> {
    /// Opens the document that a text in `folder` calls `name`: a file, or else an attachment. This blocks.
    pub fn open(self, folder: &Path, name: &str) -> Option<PageText> {
        let readable =
            |path: &Path| self.paths.resolve(path.to_str()?, Access::Read).ok().filter(|path| path.is_file());
        let open_file = |path: PathBuf| -> Option<PageText> {
            let document = self.extractor.read_file(&path).ok()?;
            Some(Box::new(move |page| {
                let text = document
                    .section(page)
                    .ok()
                    .map(|_| document.text_of_sections(page, page, MAX_PAGE_BYTES))?;
                Some(text.split_once('\n')?.1.to_owned())
            }))
        };
        let by_path = readable(&folder.join(name)).or_else(|| readable(Path::new(name)));
        by_path
            .and_then(open_file)
            .or_else(|| self.attachment(name))
            .or_else(|| open_file(readable(&self.find(name)?)?))
    }

    fn find(self, name: &str) -> Option<PathBuf> {
        let paths = self.paths;
        let walk =
            walk_of_sources(paths.workspace(), paths.closed_in(paths.workspace())).git_ignore(false).build();
        walk.take(MAX_LISTED)
            .flatten()
            .map(|entry| entry.into_path())
            .find(|path| is_called(&path.to_string_lossy(), name))
    }

    fn attachment(self, wanted: &str) -> Option<PageText> {
        let mut found = None;
        let scanned = self.journal.scan(self.session, Selection::Kinds(&["message"], Seq::START), |record| {
            let Entry::Message { attachments, .. } = record.entry else { return };
            for attachment in attachments {
                match attachment {
                    Attachment::Text { name, text } if is_called(&name, wanted) => found = Some(text),
                    _ => {}
                }
            }
        });
        let mut pages: Vec<String> = Vec::new();
        for line in scanned.ok().and(found)?.lines() {
            match pages.last_mut() {
                Some(page) if title_of_section(line).is_none() => page.extend([line, "\n"]),
                _ => pages.push(String::new()),
            }
        }
        Some(Box::new(move |page| pages.get(page.checked_sub(1)?).cloned()))
    }
}

/// Returns whether a citation's `name` is this path, or its end from a slash or a space on.
fn is_called(path: &str, name: &str) -> bool {
    path.strip_suffix(name).is_some_and(|start| start.is_empty() || start.ends_with(['/', ' ']))
}
