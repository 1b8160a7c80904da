//! Compares two versions of a file, for the user to read. The model never sees these diffs.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use similar::{DiffTag, TextDiff};

use crate::config::Secrets;
use crate::documents::TextFile;
use crate::messages::text::{clip, count, is_in, size};
use crate::messages::{ChangeExtent, ChangeKind, FileChange};

/// A larger file is not compared.
pub const MAX_FILE_BYTES: u64 = 2 << 20;
const BINARY_FORMATS: &str = "png jpg jpeg gif webp pdf docx xlsx xls pptx odt ods odp parquet";
const MAX_PREVIEW_LINES: usize = 400;
const MAX_LINE_CHARS: usize = 500;
/// The time limit of the diff algorithm. A diff that takes longer is still correct, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_millis(30);

/// What a file held at one moment.
#[derive(Clone, Debug, PartialEq)]
pub enum FileState {
    Missing,
    Bytes(Vec<u8>),
    /// The file existed, and is too large or has no copy.
    Unknown,
}

/// A file before and after a change.
pub struct FileVersions {
    /// The absolute path.
    pub path: PathBuf,
    pub before: FileState,
    pub after: FileState,
    /// The file at the start of the turn, if the turn had changed it before.
    pub before_turn: Option<FileState>,
}

/// Turns versions of a file into a diff.
pub struct Differ<'a> {
    pub secrets: &'a Secrets,
    /// The encoding of the file, if it is known.
    pub encoding: Option<&'static Encoding>,
    /// Whether the file may hold secrets that `secrets` does not know, so that its lines must not be shown.
    pub is_secret: bool,
}

impl FileState {
    pub fn of(bytes: Option<&[u8]>) -> Self {
        match bytes {
            None => Self::Missing,
            Some(bytes) if bytes.len() as u64 > MAX_FILE_BYTES => Self::Unknown,
            Some(bytes) => Self::Bytes(bytes.to_vec()),
        }
    }
}

impl Differ<'_> {
    /// Returns the change with a short diff of the decoded text, as it is shown beside a call.
    pub fn preview(&self, name: String, versions: &FileVersions) -> FileChange {
        let (extent, hunks) = self.compare(&versions.before, &versions.after, Style::Preview);
        let in_turn =
            versions.before_turn.as_ref().map(|first| self.compare(first, &versions.after, Style::Preview).0);
        let mut lines = hunks.lines();
        let mut shown: Vec<_> =
            lines.by_ref().take(MAX_PREVIEW_LINES).map(|line| clip(line, MAX_LINE_CHARS)).collect();
        let omitted = lines.count();
        if omitted > 0 {
            shown.push(format!("({} more)", count(omitted, "line")).into());
        }
        // Nobody needs to be told that a chart or an office file is not text.
        let extension = name.rsplit('.').next().unwrap_or_default().to_lowercase();
        shown.retain(|_| !is_in(BINARY_FORMATS, &extension));
        FileChange { path: name, extent, diff: (!shown.is_empty()).then(|| shown.join("\n")), in_turn }
    }

    /// Returns the change with a whole diff that keeps the file's line ends, so that `git apply` takes it.
    pub fn exact(&self, name: String, versions: &FileVersions) -> FileChange {
        let (extent, hunks) = self.compare(&versions.before, &versions.after, Style::Exact);
        FileChange { path: name, extent, diff: (!hunks.is_empty()).then_some(hunks), in_turn: None }
    }

    /// Returns the extent of a change, and its hunks or a note on why there are none.
    fn compare(&self, before: &FileState, after: &FileState, style: Style) -> (ChangeExtent, String) {
        let kind = match (before, after) {
            (before, after) if before == after && *before != FileState::Unknown => ChangeKind::Unchanged,
            (FileState::Missing, _) => ChangeKind::Created,
            (_, FileState::Missing) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let mut extent = ChangeExtent { kind, added: 0, removed: 0 };
        let (old, new) = match (self.text_of(before, style), self.text_of(after, style)) {
            (Ok(old), Ok(new)) => (old, new),
            (Err(cause), _) => return (extent, format!("(no diff: the earlier version {cause})")),
            (_, Err(cause)) => return (extent, format!("(no diff: the new version {cause})")),
        };
        let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(&old, &new);
        for change in diff.ops().iter().filter(|change| change.tag() != DiffTag::Equal) {
            extent.removed += change.old_range().len();
            extent.added += change.new_range().len();
        }
        let is_exact = style == Style::Exact;
        let hunks = diff
            .unified_diff()
            .context_radius(if is_exact { 3 } else { 2 })
            .missing_newline_hint(is_exact)
            .to_string();
        (extent, hunks)
    }

    /// Returns the text with its secrets hidden. The error completes a sentence about the version.
    fn text_of(&self, state: &FileState, style: Style) -> Result<String, String> {
        let bytes = match state {
            FileState::Missing => return Ok(String::new()),
            FileState::Unknown => return Err(format!("is over {}, or has no copy", size(MAX_FILE_BYTES))),
            FileState::Bytes(bytes) => bytes,
        };
        let file = TextFile::decode_as(bytes, self.encoding).map_err(|problem| problem.cause())?;
        let text = str::from_utf8(bytes).ok().filter(|_| style == Style::Exact).unwrap_or(file.text());
        if self.is_secret
            || text.lines().any(|line| line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY"))
        {
            return Err("may hold secrets".to_owned());
        }
        Ok(self.secrets.hide(text).into_owned())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Preview,
    Exact,
}
