//! Lets the pages that an earlier session read for a note count as read in this one.

use std::collections::{BTreeMap, HashSet};

use crate::citations::{canonical_url, urls};
use crate::journal::{self, Guard};
use crate::knowledge::Note;
use crate::messages::{EarlierVisit, Entry, Visit, VisitResult};
use crate::tools::ToolContext;

const MAX_SOURCES: usize = 100;

/// Stores a visit for each address in a note's text that some session has read, so that a quotation from it is checked
/// against that copy. Returns those addresses, each with its date.
pub fn recall(context: &ToolContext, note: &Note, text: &str) -> journal::Result<Vec<String>> {
    let cited: HashSet<String> = urls(text).take(MAX_SOURCES).map(canonical_url).collect();
    if cited.is_empty() {
        return Ok(Vec::new());
    }
    let log = &context.services.log;
    let is_cited =
        |visit: &Visit| [&visit.url, &visit.final_url].iter().any(|url| cited.contains(&canonical_url(url)));
    let visits = log.query(|journal, _| journal.pages_read_anywhere(is_cited))?;
    let latest: BTreeMap<_, _> =
        visits.into_iter().map(|(visit, at)| (visit.url.clone(), (visit, at))).collect();
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    for (visit, at) in latest.into_values() {
        if let VisitResult::Page(digest) | VisitResult::View(digest) = &visit.found {
            // This session claims the text too, since the other may be deleted.
            let Some(text) = log.journal().blob(digest) else { continue };
            log.store_blob(&text)?;
        }
        lines.push(format!("{} (on {})", visit.url, at.day()));
        let earlier = Some(EarlierVisit { date: at.day(), note: note.title.clone() });
        entries.push((context.agent.clone(), Entry::Visited(Visit { earlier, ..visit })));
    }
    if !entries.is_empty() {
        log.append_all(Guard::None, &entries)?;
    }
    Ok(lines)
}
