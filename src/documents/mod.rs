//! Reads text as people save it and as programs print it: encodings, escape sequences, front matter and Markdown.

mod decoding;
mod figures;
pub mod front_matter;
mod markdown;
mod screen;
pub mod stamp;
mod text_file;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub use decoding::{BadBytes, NotText, StreamDecoder, encoding_named, first_malformed};
pub use figures::normalize_keeping_figures;
pub use markdown::{Outline, code_ranges, fenced_blocks, is_within, list_items};
pub use screen::{Screen, Update};
pub use text_file::{NotEncodable, TextFile, encode_new_file};

use crate::messages::text::{is_one_line, one_line, size};

/// A byte range of a text, and the string that replaces it.
pub type Edit = (Range<usize>, String);

/// Decodes UTF-8, or UTF-16 with a byte order mark, into text whose lines end in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    Ok(TextFile::decode(bytes)?.text().to_owned())
}

/// Reads a regular file. Fails if it is larger than `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Without these flags, opening a named pipe would wait for a writer, and a terminal could become ours.
    let opened = File::options()
        .read(true)
        .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32)
        .open(path)?;
    let file = opened.metadata()?;
    if !file.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    } else if file.len() > limit {
        return Err(io::Error::other(format!("it is larger than {}", size(limit))));
    }
    let mut bytes = Vec::with_capacity(file.len() as usize + 1);
    opened.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a regular file of at most `limit` bytes, and decodes it like [`decode`].
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    Ok(decode(&read_bytes(path, limit)?)?)
}

/// Returns the files with one of these endings in and below a folder, in order, or the path itself if it is such a file.
/// Hidden files and a `README` are left out, since they define nothing.
pub fn definition_files(path: &Path, endings: &[&str]) -> Vec<PathBuf> {
    const MAX_DEPTH: usize = 4;
    const MAX_ENTRIES: usize = 10_000;
    if !path.exists() {
        return Vec::new();
    }
    let mut walk = ignore::WalkBuilder::new(path);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .max_depth(Some(MAX_DEPTH))
        .sort_by_file_name(Ord::cmp);
    let is_definition = |file: &PathBuf| {
        file.extension()
            .is_some_and(|ending| endings.iter().any(|wanted| ending.eq_ignore_ascii_case(wanted)))
            && !file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("readme"))
    };
    let files = walk
        .build()
        .take(MAX_ENTRIES)
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    files.map(ignore::DirEntry::into_path).filter(is_definition).collect()
}

pub fn is_markdown(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("md"))
}

/// Returns the name without its `.md`, if it has one.
pub fn without_md(name: &str) -> &str {
    name.rsplit_once('.').filter(|_| is_markdown(name)).map_or(name, |(stem, _)| stem)
}

/// Normalises a name for comparison. Names that differ only in letter case, Unicode form or spacing give the same
/// result.
pub fn fold_name(name: &str) -> String {
    let lower = fold_case(name);
    if is_one_line(&lower) { lower } else { one_line(&lower, usize::MAX) }
}

/// Works like [`fold_name`], but leaves the spacing as it is.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Going through upper case makes ß equal to ss, and the two forms of sigma equal to each other.
    text.nfkc().flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

/// Returns the words of a name, in any script, in lower case and joined by hyphens.
pub fn slug(name: &str) -> String {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    if name.split('-').all(is_word) {
        return name.to_owned();
    }
    let lower = if name.is_ascii() { name.to_owned() } else { name.nfkc().collect() }.to_lowercase();
    // C, C++ and C# must get different slugs.
    let lower = format!("{lower} ").replace("++", "pp").replace("c# ", "csharp ").replace("f# ", "fsharp ");
    let words = lower.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c));
    words.filter(|word| word.chars().any(char::is_alphanumeric)).collect::<Vec<_>>().join("-")
}

/// Returns the text with the edits made. They must be in ascending order, and must not overlap.
pub fn apply(text: &str, edits: &[(Range<usize>, impl AsRef<str>)]) -> String {
    let mut edited = String::new();
    let mut copied = 0;
    for (range, new) in edits {
        edited.extend([text.get(copied..range.start).unwrap_or_default(), new.as_ref()]);
        copied = range.end;
    }
    edited + text.get(copied..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_meet_across_case_and_unicode_form() {
        for (one, other) in
            [("Café  Noir", "CAFE\u{301} noir"), ("Straße", "STRASSE"), ("ＡＢ", "ab"), ("ΟΔΟΣ", "οδος")]
        {
            assert_eq!(fold_name(one), fold_name(other));
        }
        for (name, expected) in [
            ("Spring Tides!", "spring-tides"),
            ("量子もつれ", "量子もつれ"),
            ("हिन्दी भाषा", "हिन्दी-भाषा"),
            ("C++ or C#", "cpp-or-csharp"),
            ("../❤️", ""),
        ] {
            assert_eq!(slug(name), expected);
        }
    }
}
