//! The tools that read, write, patch and search files, and the code that they share.

pub mod apply_patch;
mod diagnostics;
pub(super) mod edit;
mod find;
mod matching;
mod navigation;
mod patch;
mod read;
mod read_document;
mod search;
mod syntax;
mod write;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

pub use apply_patch::ApplyPatch;
pub use apply_patch::format::{Operation as PatchOperation, parse as parse_patch};
use encoding_rs::Encoding;
pub use find::FindFiles;
pub use navigation::CodeNavigation;
pub use patch::Patch;
pub use read::ReadFile;
pub use search::SearchFiles;
pub(super) use search::{Found, LineSink, around_match};
pub use write::WriteFile;

use super::{ToolContext, ToolError};
use crate::documents::{NotText, encoding_named};
use crate::messages::text::did_you_mean;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Returns the contents of a regular file, or `None` if there is nothing at `path`. Errors refer to the file as
/// `name`.
pub(super) fn load(path: &Path, name: &str) -> Result<Option<Vec<u8>>, ToolError> {
    let unreadable = |error: io::Error| ToolError::from(format!("{name} cannot be read: {error}"));
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(unreadable)?,
    };
    if metadata.is_dir() {
        return Err(format!("{name} is a folder.").into());
    }
    if !metadata.is_file() {
        return Err(format!("{name} is a device, pipe or socket, not a regular file.").into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(format!(
            "{name} has {} bytes, and this tool takes files up to {} MiB. Use search_files or a command.",
            metadata.len(),
            MAX_FILE_BYTES >> 20
        )
        .into());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Ok(Some(bytes))
}

/// Returns the error for a file that does not exist. It suggests a similar name in the same folder, if there is
/// one, or the file of that name in the folder that the agent's shell is in.
pub(super) fn missing(context: &ToolContext, path: &Path, name: &str) -> ToolError {
    if let Some(meant) =
        context.shell.folder.as_ref().map(|folder| folder.join(name)).filter(|meant| meant.exists())
    {
        let meant = context.paths().show(&meant);
        return format!("{name} does not exist. The file tools ignore cd; did you mean \"{meant}\"?").into();
    }
    let neighbours =
        path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let names: Vec<String> =
        neighbours.take(1000).filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    format!("{name} does not exist{}", did_you_mean(&wanted, names.iter().map(String::as_str))).into()
}

/// Returns the encoding that a tool's `encoding` argument names, or `None` if the argument is empty.
fn named_encoding(label: &str) -> Result<Option<&'static Encoding>, ToolError> {
    if label.trim().is_empty() { Ok(None) } else { Ok(Some(encoding_named(label)?)) }
}

/// Returns a message that tells the model why a file is not text, and how to read it anyway.
fn explain_not_text(name: &str, bytes: &[u8], problem: NotText) -> String {
    let remedy = match problem {
        NotText::Malformed { .. } if Encoding::for_bom(bytes).is_some() => {
            "Its byte order mark names that encoding, so the file is damaged. Look at it with a command."
        }
        NotText::Malformed { .. } => {
            "Give its encoding in the argument encoding, such as windows-1252, gbk or shift_jis."
        }
        NotText::Nul { .. } => {
            "If it is text, give its encoding in the argument encoding: utf-16le, say, or utf-8 to allow NUL bytes."
        }
    };
    format!("{name} {}. {remedy}", problem.cause())
}

/// Formats a line with its number, as `read_file` shows it.
fn numbered(number: usize, line: &str) -> String {
    format!("{number}\t{line}\n")
}
