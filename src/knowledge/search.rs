//! Searches a vault by words and by meaning, and then the vaults of the user's other folders.

use std::time::Duration;

use super::tokenize::{self, SearchAttempt};
use super::{Note, Scan, Vault, meaning};
use crate::documents::fold_name;
use crate::extraction::title_of_section;
use crate::journal::{self, notes::NoteIndex};
use crate::messages::text::count;

const MAX_NAMED_UNREADABLE: usize = 3;
/// The most notes that one search adds for their meaning alone, and the most that it adds from other folders.
const MAX_FURTHER_HITS: usize = 5;
/// One search spends at most about this long on reading new documents. The next one goes on.
const TIME_FOR_NEW_DOCUMENTS: Duration = Duration::from_secs(20);

/// A search for notes.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The words to find. If it is empty, every note that has the tags matches.
    pub text: &'a str,
    pub tags: &'a [String],
    pub includes_archived: bool,
    pub limit: usize,
}

/// The result of a search.
#[derive(Default)]
pub struct SearchResults {
    /// The matching notes, best first, each with a snippet. A note of another vault has its full path.
    pub hits: Vec<(Note, String)>,
    /// Whether no note has all the words, so that the hits have only some of them or are close in meaning.
    pub is_partial: bool,
    /// Says which notes were not searched, or not by meaning.
    pub unsearched: Option<String>,
}

impl Query<'_> {
    fn fits(&self, note: &Note) -> bool {
        let has_tag = |tag: &String| note.has_tag(&fold_name(tag.trim().trim_start_matches('#')));
        (self.includes_archived || !note.is_archived()) && self.tags.iter().all(has_tag)
    }

    fn pick(&self, card: &str) -> Option<Note> {
        serde_json::from_str(card).ok().filter(|note| self.fits(note))
    }
}

impl Vault {
    /// Returns the notes that have all the words, then those that are close in meaning, and then those that have some of
    /// the words. The notes of other folders come after this vault's own.
    pub fn search(&self, query: &Query) -> Result<SearchResults, String> {
        if query.text.trim().is_empty() {
            let catalog = self.catalog()?;
            let notes = catalog.notes().filter(|note| query.fits(note)).take(query.limit);
            let hits = notes.map(|note| (note.clone(), note.summary.clone())).collect();
            return Ok(SearchResults { hits, ..SearchResults::default() });
        }
        let attempts = tokenize::queries(query.text)?;
        let scan = Scan::of(self)?;
        let mut found = self.with_index(&scan, TIME_FOR_NEW_DOCUMENTS, |index| {
            let mut found = by_words(index, query, &attempts)?;
            if !scan.notes.is_empty() {
                self.add_by_meaning(index, query, &mut found)?;
            }
            if found.hits.is_empty() || found.is_partial {
                let gaps: Vec<String> =
                    self.unreadable_notes(index)?.into_iter().chain(found.unsearched).collect();
                found.unsearched = (!gaps.is_empty()).then(|| gaps.join(". "));
            }
            Ok(found)
        })?;
        self.add_from_other_folders(query, &attempts, &mut found);
        found.hits.truncate(query.limit);
        Ok(found)
    }

    /// Makes one request to the embedding model, if there is one, and returns its name.
    pub fn try_embedding_model(&self) -> Option<Result<&str, String>> {
        self.embedder.as_ref().map(|embedder| embedder.embed(&["a test"]).map(|_| embedder.name()))
    }

    fn add_by_meaning(
        &self,
        index: &NoteIndex,
        query: &Query,
        found: &mut SearchResults,
    ) -> journal::Result<()> {
        let Some(embedder) = &self.embedder else { return Ok(()) };
        let nearest = meaning::nearest(index, embedder, &self.secrets.hide(query.text))?;
        found.unsearched = nearest.gap.map(|gap| self.secrets.hide(&gap).into_owned());
        found.is_partial |= found.hits.is_empty() && !nearest.passages.is_empty();
        let with_some_words = if found.is_partial { std::mem::take(&mut found.hits) } else { Vec::new() };
        let most = found.hits.len() + MAX_FURTHER_HITS;
        let is_new =
            |hits: &[(Note, String)], note: &Note| hits.iter().all(|(known, _)| known.path != note.path);
        for (card, passage) in nearest.passages {
            if let Some(note) =
                query.pick(&card).filter(|note| found.hits.len() < most && is_new(&found.hits, note))
            {
                let snippet = located(index, &note, &passage)?;
                found.hits.push((note, snippet));
            }
        }
        for (note, snippet) in with_some_words {
            if is_new(&found.hits, &note) {
                found.hits.push((note, snippet));
            }
        }
        Ok(())
    }

    /// Adds the notes of other vaults that have all the words. Those with only some are added if nothing else is found.
    fn add_from_other_folders(&self, query: &Query, attempts: &[SearchAttempt], found: &mut SearchResults) {
        if found.hits.len() >= query.limit && !found.is_partial {
            return;
        }
        let query = &Query { limit: MAX_FURTHER_HITS, ..*query };
        let mut with_all = Vec::new();
        let mut with_some = Vec::new();
        for other in self.others() {
            let searched = Scan::of(&other).and_then(|scan| {
                other.with_index(&scan, Duration::ZERO, |index| by_words(index, query, attempts))
            });
            let Ok(theirs) = searched else { continue };
            let with_full_path = |(note, snippet): (Note, String)| {
                (Note { path: other.root.join(&note.path).display().to_string(), ..note }, snippet)
            };
            let list = if theirs.is_partial { &mut with_some } else { &mut with_all };
            list.extend(theirs.hits.into_iter().map(with_full_path));
        }
        with_all.truncate(MAX_FURTHER_HITS);
        with_some.truncate(MAX_FURTHER_HITS);
        if !with_all.is_empty() {
            let place = if std::mem::take(&mut found.is_partial) { 0 } else { found.hits.len() };
            found.hits.splice(place..place, with_all);
        } else if found.hits.is_empty() && !with_some.is_empty() {
            found.hits = with_some;
            found.is_partial = true;
        }
    }

    /// Returns a sentence about the notes and documents whose text is not in the index, if there are any.
    fn unreadable_notes(&self, index: &NoteIndex) -> journal::Result<Option<String>> {
        let describe = |card: &String| {
            let note: Note = serde_json::from_str(card).ok()?;
            Some(format!("{}: {}", self.display_path(&note.path), note.problem?))
        };
        let mut notes: Vec<String> = index.cards()?.iter().filter_map(describe).collect();
        notes.sort();
        let total = notes.len();
        notes.truncate(MAX_NAMED_UNREADABLE);
        Ok((total > 0)
            .then(|| format!("{} could not be searched. {}", count(total, "note"), notes.join(". "))))
    }
}

/// Tries ever looser forms of the query, and returns the hits of the first that has any.
fn by_words(index: &NoteIndex, query: &Query, attempts: &[SearchAttempt]) -> journal::Result<SearchResults> {
    let pick = |card: &str| query.pick(card);
    for attempt in attempts {
        let hits = match attempt {
            SearchAttempt::All(words) | SearchAttempt::Any(words) => {
                index.search(words, query.limit, pick)?
            }
            SearchAttempt::Within(text) => index.scan(text, query.limit, pick)?,
        };
        if !hits.is_empty() {
            let hits = hits
                .into_iter()
                .map(|(note, snippet)| located(index, &note, &snippet).map(|snippet| (note, snippet)));
            let is_partial = matches!(attempt, SearchAttempt::Any(_));
            return Ok(SearchResults {
                hits: hits.collect::<journal::Result<_>>()?,
                is_partial,
                unsearched: None,
            });
        }
    }
    Ok(SearchResults::default())
}

/// Returns a snippet as one line. A document's begins with the page on which the snippet begins.
fn located(index: &NoteIndex, note: &Note, snippet: &str) -> journal::Result<String> {
    let line = tokenize::readable(snippet);
    if !note.is_document || snippet.lines().next().and_then(title_of_section).is_some() {
        return Ok(line);
    }
    let before = index.body_before(&note.path, snippet.trim_matches('…'))?;
    Ok(before
        .lines()
        .rev()
        .find_map(title_of_section)
        .map_or(line.clone(), |title| format!("[{title}] {line}")))
}
