//! The `apply_patch` tool, which changes several files with one patch in OpenAI's format.
//!
//! The whole patch is worked out in memory first, so one that does not apply changes nothing. The digests of all the
//! files are then stored as one intent, from which a crash between two writes can be told exactly.

pub mod format;
mod text_edits;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::format::Operation;
pub(super) use self::text_edits::{TextEdits, apply_text_edits};
use super::edit::{describe_change, diff_preview};
use super::syntax::{self, EditedFile};
use super::{explain_not_text, load, missing};
use crate::config::Secrets;
use crate::documents::TextFile;
use crate::messages::{
    ChangeKind, Digest, Effect, FileChange, PlannedWrite, ShellState, ToolResult, Toolset,
};
use crate::sandbox::{Access, discard_draft};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_FILES: usize = 100;

/// Edit, add, move and delete files with one patch, which applies wholly or not at all.
#[derive(Deserialize, JsonSchema)]
pub struct ApplyPatch {
    /// From the line "*** Begin Patch" to "*** End Patch". Each file has "*** Add File: PATH" (then + lines),
    /// "*** Delete File: PATH" or "*** Update File: PATH" (then optionally "*** Move to: PATH", and hunks). A hunk is
    /// "@@", optionally with the line of its enclosing class or function, and then lines that begin with a space
    /// (3 of context on each side), - or +.
    input: String,
}

/// One file as the patch finds it and leaves it. `None` means that it does not exist.
struct Revision {
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    /// A moved file keeps its permissions.
    permissions: Option<std::fs::Permissions>,
}

impl Tool for ApplyPatch {
    const NAME: &str = "apply_patch";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        if let Some(patch) = arguments.shift_remove("patch") {
            arguments.entry("input").or_insert(patch);
        }
    }

    fn summary(&self) -> String {
        let mut files = self.files();
        files.dedup();
        files.join(", ")
    }

    fn action(&self, _: &ShellState) -> String {
        let preview = diff_preview(' ', &self.input);
        let lines: Vec<&str> = preview.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect();
        format!("{}\n{}", self.summary(), lines.join("\n"))
    }

    fn files(&self) -> Vec<String> {
        format::parse(&self.input).unwrap_or_default().iter().flat_map(Operation::paths).collect()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let operations =
            format::parse(&self.input).map_err(|problem| format!("Nothing was changed: {problem}."))?;
        if operations.len() > MAX_FILES {
            return Err(format!("Nothing was changed: one patch takes at most {MAX_FILES} files.").into());
        }
        let (result, edited) = context.with_file_timeout(move |context| apply(context, &operations)).await?;
        Ok(ToolOutput::Done(syntax::add_errors(&context, result, edited).await))
    }
}

fn apply(
    context: &ToolContext,
    operations: &[Operation],
) -> Result<(ToolResult, Vec<EditedFile>), ToolError> {
    let _guard = context.services.edit_lock.lock();
    if let Some(result) = reconcile(context)? {
        return Ok((result, Vec::new()));
    }
    let mut plan = Plan { context, files: BTreeMap::new() };
    for operation in operations {
        plan.add(operation).map_err(|error| match error {
            ToolError::Failed(problem) => {
                format!("Nothing was changed, so send the whole patch again. {problem}").into()
            }
            other => other,
        })?;
    }
    commit(plan)
}

/// Stores what the plan is about to write, and writes it. The caller must hold the lock for edits.
fn commit(plan: Plan) -> Result<(ToolResult, Vec<EditedFile>), ToolError> {
    let context = plan.context;
    let mut files: Vec<(PathBuf, Revision)> =
        plan.files.into_iter().filter(|(_, file)| file.before != file.after).collect();
    if files.is_empty() {
        return Err("The patch changes nothing.".into());
    }
    // Deletions come last, so that a crash cannot lose a file that is being moved.
    files.sort_by_key(|(_, file)| file.after.is_none());

    let changes = files.iter().map(|(path, file)| {
        describe_change(context, path, file.before.as_deref(), file.after.as_deref(), None)
    });
    let result = success(changes.collect());
    let digest = |bytes: &Option<Vec<u8>>| bytes.as_deref().map(Digest::of);
    let planned = files.iter().map(|(path, file)| PlannedWrite {
        path: path.clone(),
        before: digest(&file.before),
        after: digest(&file.after),
    });
    context.record_intent(Effect::Writes { files: planned.collect(), result: result.clone().into() })?;

    let mut edited = Vec::new();
    for (done, (path, file)) in files.iter().enumerate() {
        let name = context.paths().show(path);
        if let Err(error) = write(context, path, file) {
            let text = format!("{name} cannot be written: {error}.");
            return Ok((partial(&result, |index| index < done, &text), Vec::new()));
        }
        edited.extend(
            file.after.as_ref().and_then(|after| EditedFile::of(&name, file.before.as_deref(), after)),
        );
    }
    Ok((result, edited))
}

fn write(context: &ToolContext, path: &Path, file: &Revision) -> std::io::Result<()> {
    let Some(bytes) = &file.after else { return context.remove(path) };
    context.change(path, || {
        crate::sandbox::write_atomically(path, bytes, &context.id)?;
        file.permissions.clone().map_or(Ok(()), |permissions| std::fs::set_permissions(path, permissions))
    })
}

/// The files that the operations so far have touched, as those have left them.
struct Plan<'a> {
    context: &'a ToolContext,
    files: BTreeMap<PathBuf, Revision>,
}

impl Plan<'_> {
    fn add(&mut self, operation: &Operation) -> Result<(), ToolError> {
        match operation {
            Operation::Add { path, text } => _ = self.create(path, text.clone().into_bytes())?,
            Operation::Delete { path } => _ = self.take(path, true)?,
            Operation::Update { path, move_to, hunks } => {
                let (real, bytes) = self.take(path, move_to.is_some())?;
                let file = TextFile::decode(&bytes).map_err(|problem| {
                    format!(
                        "{} Use the tool patch(path, old_string, new_string, encoding).",
                        explain_not_text(path, &bytes, problem)
                    )
                })?;
                let text =
                    format::apply(file.text(), hunks).map_err(|problem| format!("In {path}, {problem}"))?;
                if text.matches(Secrets::MARK).count() > file.text().matches(Secrets::MARK).count()
                    && self.context.services.secrets.occur_in(file.text())
                {
                    return Err(format!(
                        "{path} holds a key that you see as {}. Leave its line alone.",
                        Secrets::MARK
                    )
                    .into());
                }
                let updated = file.update(&text).map_err(|problem| format!("In {path}, {problem}."))?;
                let permissions = move_to.as_ref().and_then(|_| Some(real.metadata().ok()?.permissions()));
                self.create(move_to.as_ref().unwrap_or(path), updated)?.permissions = permissions;
            }
        }
        Ok(())
    }

    /// Returns a file's real path and its contents, and leaves it deleted.
    fn take(&mut self, path: &str, stays_deleted: bool) -> Result<(PathBuf, Vec<u8>), ToolError> {
        let context = self.context;
        // Every path is resolved, so this would delete the file that the link leads to.
        if stays_deleted && context.paths().workspace().join(path).is_symlink() {
            return Err(format!("{path} is a symbolic link. Move or remove it with a command.").into());
        }
        let (real, file) = self.open(path)?;
        let bytes = file.after.take().ok_or_else(|| missing(context, &real, path))?;
        Ok((real, bytes))
    }

    fn create(&mut self, path: &str, bytes: Vec<u8>) -> Result<&mut Revision, ToolError> {
        let context = self.context;
        let (real, file) = self.open(path)?;
        let is_known = |old: &[u8]| {
            old.is_empty()
                || context.known_files.get(&real) == Some(&Digest::of(old))
                || context.services.tracker.has_made(&real)
        };
        let may_lose_key = |old: &[u8]| context.services.secrets.occur_in(&String::from_utf8_lossy(old));
        if file.after.as_deref().is_some_and(|old| !is_known(old) || may_lose_key(old)) {
            return Err(format!("{path} already exists. Change it with `*** Update File`.").into());
        }
        file.after = Some(bytes);
        Ok(file)
    }

    fn open(&mut self, path: &str) -> Result<(PathBuf, &mut Revision), ToolError> {
        let real = self.context.paths().resolve(path, Access::Write)?;
        if real.metadata().is_ok_and(|metadata| metadata.permissions().readonly()) {
            return Err(format!("{path} is read-only.").into());
        }
        let before = load(&real, path)?;
        let untouched = || Revision { after: before.clone(), before, permissions: None };
        Ok((real.clone(), self.files.entry(real).or_insert_with(untouched)))
    }
}

fn success(changes: Vec<FileChange>) -> ToolResult {
    let line = |change: &FileChange| match change.extent.kind {
        ChangeKind::Created => format!("Created {}.", change.path),
        ChangeKind::Deleted => format!("Deleted {}.", change.path),
        ChangeKind::Modified | ChangeKind::Unchanged => format!("Patched {}.", change.path),
    };
    let text = changes.iter().map(line).collect::<Vec<_>>().join("\n");
    ToolResult {
        changed: changes.iter().map(|change| change.path.clone()).collect(),
        changes,
        ..ToolResult::success(text)
    }
}

/// Returns the result of a patch of which only some files were written. `is_done` is given each file's index.
fn partial(whole: &ToolResult, is_done: impl Fn(usize) -> bool, cause: &str) -> ToolResult {
    let (done, left): (Vec<_>, Vec<_>) =
        whole.changes.iter().enumerate().partition(|(index, _)| is_done(*index));
    let left: Vec<&str> = left.into_iter().map(|(_, change)| change.path.as_str()).collect();
    let done = success(done.into_iter().map(|(_, change)| change.clone()).collect());
    let text = format!("{cause}\n{}\nThe patch was not applied to: {}.", done.text, left.join(", "));
    ToolResult { text, ok: false, ..done }
}

/// Returns the result of an earlier attempt at this call, or `None` if that has changed nothing.
pub(super) fn reconcile(context: &ToolContext) -> Result<Option<ToolResult>, ToolError> {
    let Some(Effect::Writes { files, result }) = context.stored_intent()? else { return Ok(None) };
    let mut now = Vec::new();
    for file in &files {
        discard_draft(&file.path, &context.id);
        now.push(load(&file.path, &context.paths().show(&file.path))?.as_deref().map(Digest::of));
    }
    let is_done = |index: usize| now[index] == files[index].after;
    Ok(if files.iter().zip(&now).all(|(file, now)| file.before == *now) {
        None
    } else if (0..files.len()).all(is_done) {
        Some(*result)
    } else {
        Some(partial(
            &result,
            is_done,
            "This call was interrupted. Read the files that are left before you patch them.",
        ))
    })
}
