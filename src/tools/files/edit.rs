//! Changes a file in a way that survives a crash.
//!
//! An edit stores the file's old and new hashes in the journal, and then replaces the file atomically. After a crash
//! the hashes show whether the write happened, so it is neither lost nor done twice.

use std::fs;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;

use super::{load, syntax};
use crate::config::Secrets;
use crate::messages::{ChangeExtent, ChangeKind, Digest, Effect, FileChange, FileVersion, ToolResult};
use crate::sandbox::{Access, discard_draft};
use crate::tools::{ToolContext, ToolError, ToolOutput};
use crate::undo::{Differ, FileState, FileVersions};

/// The state of a file before an edit.
pub struct Target<'a> {
    pub path: &'a Path,
    /// The path as it is shown to the model.
    pub name: &'a str,
    /// The contents, or `None` if the file does not exist.
    pub bytes: Option<&'a [u8]>,
    /// Whether the file has changed since this agent last read or wrote it.
    pub is_stale: bool,
    /// Whether this agent has never read or written the file.
    pub is_unread: bool,
}

/// The new contents of a file, and how to report them.
pub struct Change {
    pub bytes: Vec<u8>,
    /// The text of the result for the model.
    pub message: String,
    /// Whether the agent knows all of the new contents without reading them.
    pub is_whole: bool,
    /// The encoding in which the diff reads the file, if one is known.
    pub encoding: Option<&'static Encoding>,
}

/// Checks that `path` may be written, replaces the file with what `change` makes of its current state, and then checks
/// its syntax.
pub async fn edit(
    context: ToolContext,
    path: String,
    change: impl FnOnce(&ToolContext, &Target) -> Result<Change, ToolError> + Send + 'static,
) -> Result<ToolOutput, ToolError> {
    let write = move |context: &ToolContext| {
        let mut edited = Vec::new();
        let path = context.paths().resolve(&path, Access::Write)?;
        let result = edit_at(context, path.clone(), |target| {
            let change = change(context, target)?;
            edited.extend(syntax::EditedFile::of(target.name, target.bytes, &change.bytes));
            Ok(change)
        })?;
        Ok((context.attach_rules(&[&path], result), edited))
    };
    let (result, edited) = context.with_file_timeout(write).await?;
    Ok(ToolOutput::Done(syntax::add_errors(&context, result, edited).await))
}

/// Replaces the file at a path that the caller has resolved and checked.
pub fn edit_at(
    context: &ToolContext,
    path: PathBuf,
    change: impl FnOnce(&Target) -> Result<Change, ToolError>,
) -> Result<ToolResult, ToolError> {
    let name = context.paths().show(&path);
    let _guard = context.services.edit_lock.lock();
    let bytes = load(&path, &name)?;
    let before = bytes.as_deref().map(Digest::of);
    if let Some(result) = reconcile(context, before.as_ref(), &name)? {
        return Ok(result);
    }
    if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().readonly()) {
        return Err(format!("{name} is read-only, so it was left as it is.").into());
    }

    let known = context.known_files.get(&path);
    let is_stale = known.is_some() && known != before.as_ref();
    let mut change = change(&Target {
        path: &path,
        name: &name,
        bytes: bytes.as_deref(),
        is_stale,
        is_unread: known.is_none(),
    })?;
    if context.paths().has_private_tmp() && context.paths().is_scratch_file(&path) {
        change.message += " This /tmp is private: the user does not see it, and it goes when the task ends.";
    }
    let after = Digest::of(&change.bytes);
    let is_known = change.is_whole || (known.is_some() && !is_stale);
    let result = ToolResult {
        saw: is_known.then(|| FileVersion { path: path.clone(), digest: after.clone() }),
        wrote: Some(name.clone()),
        changes: vec![describe_change(
            context,
            &path,
            bytes.as_deref(),
            Some(&change.bytes),
            change.encoding,
        )],
        ..ToolResult::success(context.services.secrets.hide(&change.message))
    };
    context.record_intent(Effect::Write {
        path: path.clone(),
        before,
        after,
        result: result.clone().into(),
    })?;
    context
        .write(&path, &change.bytes)
        .map_err(|error| format!("{name} cannot be written, and is as it was: {error}"))?;
    Ok(result)
}

/// Returns the diff of an edit that is about to be made.
pub fn describe_change(
    context: &ToolContext,
    path: &Path,
    before: Option<&[u8]>,
    after: Option<&[u8]>,
    encoding: Option<&'static Encoding>,
) -> FileChange {
    let is_scratch = context.paths().is_scratch_file(path);
    let versions = FileVersions {
        path: path.to_owned(),
        before: FileState::of(before),
        after: FileState::of(after),
        before_turn: if is_scratch { None } else { context.services.tracker.state_before_turn(path) },
    };
    let differ = Differ { secrets: &context.services.secrets, encoding, is_secret: false };
    let change = differ.preview(context.paths().show(path), &versions);
    // A scratch file is gone when the turn ends, so it is no part of what the turn has changed.
    let unchanged = ChangeExtent { kind: ChangeKind::Unchanged, added: 0, removed: 0 };
    if is_scratch { FileChange { in_turn: Some(unchanged), ..change } } else { change }
}

/// Formats a text as one side of a diff, with `sign` before each line, for an approval request. Nothing is left out,
/// since the user approves all of it.
pub fn diff_preview(sign: char, text: &str) -> String {
    text.lines().map(|line| format!("{sign} {line}\n")).collect()
}

/// Refuses to write the redaction marker to a file that holds a key. The model sees the marker in place of the key,
/// so writing it back would destroy the key.
pub fn protect_secrets(
    context: &ToolContext,
    target: &Target,
    old: &str,
    new: &str,
) -> Result<(), ToolError> {
    if new.contains(Secrets::MARK) && context.services.secrets.occur_in(old) {
        let name = target.name;
        let mark = Secrets::MARK;
        return Err(
            format!("{name} holds a key that you see as {mark}. Use patch on the text around it.").into()
        );
    }
    Ok(())
}

/// Returns the stored result if an earlier attempt at this call completed its write, or `None` if the write is
/// still to be done. `now` is the file's current hash. It fails if something else has changed the file since.
fn reconcile(
    context: &ToolContext,
    now: Option<&Digest>,
    name: &str,
) -> Result<Option<ToolResult>, ToolError> {
    let Some(Effect::Write { path, before, after, result }) = context.stored_intent()? else {
        return Ok(None);
    };
    discard_draft(&path, &context.id);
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
