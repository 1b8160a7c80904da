//! Builds the diff of an edit, which is shown to the user. The model never reads it.

use std::time::Duration;

use encoding_rs::Encoding;
use similar::TextDiff;

use crate::config::Secrets;
use crate::documents::{NotText, TextFile};
use crate::messages::text::{clip, count};

const MAX_FILE_BYTES: usize = 2 << 20;
const MAX_LINES: usize = 400;
const MAX_LINE_CHARS: usize = 500;
/// The time limit of the diff algorithm. A diff that takes longer is still correct, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_millis(30);

/// Returns the hunks of a unified diff, or a note that one version is not text. It returns `None` if the file is
/// large or if nothing changed.
pub fn diff(
    old: &[u8],
    new: &[u8],
    encoding: Option<&'static Encoding>,
    secrets: &Secrets,
) -> Option<String> {
    if old.len().max(new.len()) > MAX_FILE_BYTES {
        return None;
    }
    let decode = |bytes: &[u8]| -> Result<String, NotText> {
        Ok(secrets.hide(TextFile::decode_as(bytes, encoding)?.text()).into_owned())
    };
    let (old, new) = match (decode(old), decode(new)) {
        (Ok(old), Ok(new)) => (old, new),
        (Err(problem), _) => return Some(format!("(no diff: the earlier version {})", problem.cause())),
        (_, Err(problem)) => return Some(format!("(no diff: the new version {})", problem.cause())),
    };
    let changes = TextDiff::configure().timeout(TIMEOUT).diff_lines(&old, &new);
    let whole = changes.unified_diff().context_radius(2).missing_newline_hint(false).to_string();
    let mut lines = whole.lines();
    let mut shown: Vec<_> = lines.by_ref().take(MAX_LINES).map(|line| clip(line, MAX_LINE_CHARS)).collect();
    let omitted = lines.count();
    if omitted > 0 {
        shown.push(format!("({} more)", count(omitted, "line")).into());
    }
    (!shown.is_empty()).then(|| shown.join("\n"))
}
