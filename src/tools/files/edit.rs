//! The one way in which a tool changes a file: note the hashes in the journal, then replace it in one step.
//!
//! After a crash the hashes show whether the write happened, so it is neither lost nor done twice.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use encoding_rs::Encoding;

use super::diff::diff;
use super::load;
use crate::config::Secrets;
use crate::messages::text::{clip, count};
use crate::messages::{Digest, Effect, FileVersion, ToolResult};
use crate::sandbox::{Access, discard_draft};
use crate::tools::{ToolContext, ToolError};

const MAX_SHOWN_LINES: usize = 40;

/// The file as an edit finds it.
pub struct Target<'a> {
    pub path: &'a Path,
    pub name: &'a str,
    pub bytes: Option<&'a [u8]>,
    /// It has changed since this agent last read or wrote it.
    pub is_stale: bool,
    /// This agent has never read or written it.
    pub is_unread: bool,
}

pub struct Change {
    pub bytes: Vec<u8>,
    /// What to tell the model.
    pub said: String,
    /// Whether the agent knows all of the new contents without reading them.
    pub is_whole: bool,
    /// The encoding in which the diff reads the file, if one is known.
    pub encoding: Option<&'static Encoding>,
}

pub fn edit(
    call: &ToolContext,
    path: &str,
    change: impl FnOnce(&Target) -> Result<Change, ToolError>,
) -> Result<ToolResult, ToolError> {
    edit_at(call, call.paths().resolve(path, Access::Write)?, change)
}

/// For a path that has been resolved and judged.
pub fn edit_at(
    call: &ToolContext,
    path: PathBuf,
    change: impl FnOnce(&Target) -> Result<Change, ToolError>,
) -> Result<ToolResult, ToolError> {
    let name = call.paths().show(&path);
    let _alone = call.services.editing.lock().unwrap_or_else(PoisonError::into_inner);
    let bytes = load(&path, &name)?;
    let before = bytes.as_deref().map(Digest::of);
    if let Some(result) = reconcile(call, before.as_ref(), &name)? {
        return Ok(result);
    }
    if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().readonly()) {
        return Err(format!("{name} is read-only, so it was left as it is.").into());
    }

    let known = call.known_files.get(&path);
    let is_stale = known.is_some() && known != before.as_ref();
    let mut change = change(&Target {
        path: &path,
        name: &name,
        bytes: bytes.as_deref(),
        is_stale,
        is_unread: known.is_none(),
    })?;
    if call.paths().is_in_private_tmp(&path) {
        change.said += " This /tmp is private: the user does not see it, and it goes when the task ends.";
    }
    let after = Digest::of(&change.bytes);
    let is_known = change.is_whole || (known.is_some() && !is_stale);
    let result = ToolResult {
        saw: is_known.then(|| FileVersion { path: path.clone(), digest: after.clone() }),
        wrote: Some(name.clone()),
        diff: diff(
            bytes.as_deref().unwrap_or_default(),
            &change.bytes,
            change.encoding,
            &call.services.secrets,
        ),
        ..ToolResult::success(call.services.secrets.hide(&change.said))
    };
    call.record_intent(Effect::Write { path: path.clone(), before, after, result: result.clone().into() })?;
    call.write(&path, &change.bytes)
        .map_err(|error| format!("{name} cannot be written, and is as it was: {error}"))?;
    Ok(result)
}

/// The start of a text as one side of a diff, for a person who is asked to approve it.
pub fn marked(sign: char, text: &str) -> String {
    let lines = text.lines().take(MAX_SHOWN_LINES).map(|line| format!("{sign} {}\n", clip(line, 500)));
    let more = text
        .lines()
        .count()
        .checked_sub(MAX_SHOWN_LINES + 1)
        .map(|more| format!("({} more)\n", count(more + 1, "line")));
    lines.chain(more).collect()
}

/// The model is shown a mark where a file holds a key. Writing that mark back would destroy the key.
pub fn protect_secrets(call: &ToolContext, target: &Target, old: &str, new: &str) -> Result<(), ToolError> {
    if new.contains(Secrets::MARK) && call.services.secrets.occur_in(old) {
        let (name, mark) = (target.name, Secrets::MARK);
        return Err(
            format!("{name} holds a key that you see as {mark}. Use patch on the text around it.").into()
        );
    }
    Ok(())
}

/// The result of this call, if an earlier try got as far as the write. `None` if the write is still to be done.
fn reconcile(call: &ToolContext, now: Option<&Digest>, name: &str) -> Result<Option<ToolResult>, ToolError> {
    let Some(Effect::Write { path, before, after, result }) = call.earlier_intent()? else { return Ok(None) };
    discard_draft(&path, &call.id);
    if now == Some(&after) {
        return Ok(Some(*result));
    } else if now != before.as_ref() {
        return Err(ToolError::Failed(format!(
            "This call was interrupted, and {name} has been changed by something else since. \
             Whether your write happened is unknown: read the file."
        )));
    }
    Ok(None)
}
