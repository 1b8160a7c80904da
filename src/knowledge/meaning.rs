//! Finds notes by their meaning. Each note is cut into passages, whose embeddings are kept in the index.

use std::time::{Duration, Instant};

use super::tokenize;
use crate::journal::{self, notes::NoteIndex};
use crate::messages::text::{count, head};
use crate::providers::Embedder;

/// A passage of this many bytes fits the smallest embedding models in any script.
const PASSAGE_BYTES: usize = 700;
const TITLE_CHARS: usize = 60;
/// The rest of a longer file is found only by its words.
const MAX_PASSAGES_PER_FILE: usize = 400;
const PASSAGES_PER_REQUEST: usize = 16;
/// One search spends at most about this long on embedding new notes. The next one goes on.
const TIME_FOR_NEW_NOTES: Duration = Duration::from_secs(20);
/// With the usual models, unrelated texts lie below this similarity.
const MIN_SIMILARITY: f32 = 0.22;
const MAX_PASSAGES_FOUND: usize = 500;

#[derive(Default)]
pub struct Nearest {
    /// The card and the text of each passage, the closest first.
    pub passages: Vec<(String, String)>,
    /// A sentence on what was not searched by meaning, and why.
    pub gap: Option<String>,
}

/// A file whose passages have yet to get their vectors.
struct PendingFile {
    id: i64,
    title: String,
    body: String,
}

pub fn nearest(index: &NoteIndex, embedder: &Embedder, query: &str) -> journal::Result<Nearest> {
    let vector = match embedder.embed(&[head(query, PASSAGE_BYTES)]) {
        Ok(vectors) => vectors.concat(),
        Err(problem) => {
            return Ok(Nearest {
                gap: Some(format!("Only words were searched, since {problem}")),
                ..Nearest::default()
            });
        }
    };
    let gap = embed_new_files(index, embedder)?;
    Ok(Nearest {
        passages: index.nearest(embedder.name(), &vector, MIN_SIMILARITY, MAX_PASSAGES_FOUND)?,
        gap,
    })
}

/// Stores the vectors of the files that have none. Returns a sentence about those that are left, if any are.
fn embed_new_files(index: &NoteIndex, embedder: &Embedder) -> journal::Result<Option<String>> {
    let deadline = Instant::now() + TIME_FOR_NEW_NOTES;
    let mut ids = index.without_vectors(embedder.name())?;
    while !ids.is_empty() {
        let left = count(ids.len(), "note");
        if Instant::now() > deadline {
            return Ok(Some(format!(
                "{left} could not yet be searched by meaning; each search prepares more of them"
            )));
        }
        // Short notes share a request.
        let mut files = Vec::new();
        let mut bytes = 0;
        while bytes < PASSAGE_BYTES * PASSAGES_PER_REQUEST
            && let Some(id) = ids.pop()
        {
            let Some((names, body)) = index.names_and_body(id)? else { continue };
            bytes += body.len().max(PASSAGE_BYTES);
            files.push(PendingFile { id, title: names.lines().next().unwrap_or_default().to_owned(), body });
        }
        let mut vectors = match embed_files(embedder, &files) {
            Ok(vectors) => vectors.into_iter(),
            Err(problem) => {
                return Ok(Some(format!("{left} could not be searched by meaning, since {problem}")));
            }
        };
        for file in &files {
            let passages: Vec<_> = passages(&file.body).into_iter().zip(vectors.by_ref()).collect();
            index.put_vectors(file.id, &file.body, embedder.name(), &passages)?;
        }
    }
    Ok(None)
}

/// Returns a vector for each passage of each file. A passage is embedded under its file's title.
fn embed_files(embedder: &Embedder, files: &[PendingFile]) -> Result<Vec<Vec<f32>>, String> {
    let mut texts = Vec::new();
    for file in files {
        let title = tokenize::plain(&file.title);
        texts.extend(
            passages(&file.body)
                .iter()
                .map(|passage| format!("{}\n{}", head(&title, TITLE_CHARS), tokenize::plain(passage))),
        );
    }
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let batches = texts.chunks(PASSAGES_PER_REQUEST).map(|batch| embedder.embed(batch));
    Ok(batches.collect::<Result<Vec<_>, _>>()?.concat())
}

/// Cuts a text at paragraphs, lines or words. An empty text gives one empty passage, which stands for the title.
fn passages(mut text: &str) -> Vec<&str> {
    let mut passages = Vec::new();
    while text.len() > PASSAGE_BYTES && passages.len() + 1 < MAX_PASSAGES_PER_FILE {
        let most = text.split_at(text.floor_char_boundary(PASSAGE_BYTES)).0;
        let cut = ["\n\n", "\n", ". ", " "]
            .iter()
            .find_map(|gap| most.rfind(gap).filter(|at| *at > PASSAGE_BYTES / 3).map(|at| at + gap.len()));
        let (passage, rest) = text.split_at(cut.unwrap_or(most.len()));
        passages.push(passage.trim());
        text = rest;
    }
    passages.push(text.split_at(text.floor_char_boundary(PASSAGE_BYTES)).0.trim());
    passages
}
