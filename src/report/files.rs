//! Finds the files that a text refers to, and takes copies of them for delivery.

use std::path::Path;

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Tag, TextMergeStream};

use super::parser;
use crate::config::Secrets;
use crate::documents;
use crate::journal::Journal;
use crate::messages::text::size;
use crate::messages::{DeliveredFile, Digest, SessionId};
use crate::sandbox::{Access, PathPolicy};

pub const UNKNOWN_MEDIA_TYPE: &str = "application/octet-stream";
const MAX_FILES: usize = 10;
const MAX_NAME_WORDS: usize = 4;
/// The size of all the files of one message. In base64 that is still below what mail servers take.
const MAX_BYTES: u64 = 15 << 20;

/// Returns the paths that a text links to, and those in `outputs/` that it only names, in order.
pub fn mentioned_files(markdown: &str) -> Vec<String> {
    let mut files: Vec<String> = Vec::new();
    for event in TextMergeStream::new(parser(markdown)) {
        let found = match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Vec::from_iter(local_path(&dest_url))
            }
            Event::Code(code) => Vec::from_iter(is_output(&code).then(|| code.to_string())),
            Event::Text(text) => outputs_named_in(&text),
            _ => continue,
        };
        for file in found {
            if !files.contains(&file) {
                files.push(file);
            }
        }
    }
    files
}

/// Returns whether a text is the path of something in `outputs/`, as opposed to a pattern or anything else.
fn is_output(text: &str) -> bool {
    (text.starts_with("outputs/") || (text.starts_with('/') && text.contains("/outputs/")))
        && !text.contains('*')
}

/// Finds such paths in running text. One with spaces is taken to end with the first word that has an extension.
fn outputs_named_in(text: &str) -> Vec<String> {
    let words: Vec<&str> = text.split(|c: char| c.is_whitespace() || "([".contains(c)).collect();
    let bare = |text: &str| {
        let text =
            text.trim_start_matches("./").trim_start_matches(|c: char| !c.is_alphanumeric() && c != '/');
        text.trim_end_matches(|c: char| !c.is_alphanumeric()).to_owned()
    };
    let path_at = |start: usize| {
        let ends = start + 1..=words.len().min(start + MAX_NAME_WORDS);
        let mut candidates = ends.map(|end| bare(&words[start..end].join(" ")));
        candidates
            .find(|path| Path::new(path).extension().is_some())
            .filter(|path| path.matches("outputs/").count() == 1)
    };
    (0..words.len()).filter(|start| is_output(&bare(words[*start]))).filter_map(path_at).collect()
}

/// Returns the path that a link leads to, unless it leads to the web or to a cited page of a document.
pub(super) fn local_path(target: &str) -> Option<String> {
    let path = target.trim_start_matches("file://").trim_start_matches("sandbox:").trim_start_matches("./");
    let is_local = !path.is_empty() && !path.contains([':', '#']) && !path.starts_with("//");
    is_local.then(|| percent_decode_str(path).decode_utf8_lossy().into_owned())
}

/// Reads a file that an agent may read. The error is a clause about the file.
pub fn read_file(paths: &PathPolicy, secrets: &Secrets, name: &str) -> Result<Vec<u8>, String> {
    let path = paths.resolve(name, Access::Read).map_err(|refusal| refusal.to_string())?;
    let bytes =
        documents::read_bytes(&path, MAX_BYTES).map_err(|error| format!("{name} cannot be read: {error}"))?;
    if secrets.occur_in(&String::from_utf8_lossy(&bytes)) {
        Err(format!("{name} holds a secret"))
    } else {
        Ok(bytes)
    }
}

/// Stores copies of these files, so that a later attempt sends what the first did. Also returns why each of the others
/// cannot go.
pub fn store_files(
    journal: &Journal,
    session: &SessionId,
    paths: &PathPolicy,
    secrets: &Secrets,
    names: &[String],
) -> (Vec<DeliveredFile>, Vec<String>) {
    let mut files = Vec::new();
    let mut problems = Vec::new();
    let mut room = MAX_BYTES;
    for name in names {
        let stored = read_file(paths, secrets, name).and_then(|bytes| {
            let left = room.checked_sub(bytes.len() as u64).filter(|_| files.len() < MAX_FILES);
            room = left.ok_or(format!(
                "{name} does not fit: a message takes {MAX_FILES} files, of {} in all",
                size(MAX_BYTES)
            ))?;
            let digest = Digest::of(&bytes);
            journal.store_blobs(session, &[bytes]).map(|()| digest).map_err(|error| error.to_string())
        });
        match stored {
            Ok(digest) => files.push(DeliveredFile { path: name.clone(), digest }),
            Err(problem) => problems.push(problem),
        }
    }
    (files, problems)
}

pub fn media_type(name: &str) -> &'static str {
    match &*Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "gif" => "image/gif",
        "webp" => "image/webp",
        "svg" => "image/svg+xml",
        "pdf" => "application/pdf",
        "csv" => "text/csv",
        "md" | "txt" => "text/plain",
        "html" | "htm" => "text/html",
        "docx" => "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "xlsx" => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "pptx" => "application/vnd.openxmlformats-officedocument.presentationml.presentation",
        _ => UNKNOWN_MEDIA_TYPE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_however_it_is_named() {
        let text = "See /w/outputs/a.pdf, outputs/Q1 report.pdf and ![c](outputs/my chart.png), but not `outputs/*.csv` or outputs/old.";
        assert_eq!(
            mentioned_files(text),
            ["/w/outputs/a.pdf", "outputs/Q1 report.pdf", "outputs/my chart.png"]
        );
    }
}
