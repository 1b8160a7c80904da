//! Writes the files of a merge, under the same rules as the file tools.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use crate::config::Worktree;
use crate::messages::{Effect, FileChange, ToolResult};
use crate::sandbox::{Access, PathPolicy, discard_draft, place_link, write_atomically};
use crate::tools::programs::describe_changes;
use crate::tools::{ToolContext, ToolError};
use crate::undo::{FileState, FileVersions};
use crate::workspace::git::is_in_git_folder;
use crate::workspace::{Status, read_no_follow};
use crate::worktrees::{self, Contents, Git, MAX_BYTES, Merge, MergedFile};

/// Checks all the files, stores the intent unless the call has one, and writes them. Returns `None`, and writes nothing,
/// if one of them has changed since the merge read it.
pub fn write_all(
    context: &ToolContext,
    merge: &Merge,
    mut files: Vec<MergedFile>,
    has_intent: bool,
) -> Result<Option<Vec<FileChange>>, ToolError> {
    let _lock = context.services.edit_lock.lock();
    if !files.iter().all(|file| merge.is_current_for(file)) {
        return Ok(None);
    }
    files.retain(|file| {
        file.contents == Contents::Deleted || read(&file.path).is_none_or(|now| now != file.contents)
    });
    files.iter().try_for_each(|file| check(context, file))?;
    let changes = describe(context, &files);
    if !has_intent && !files.is_empty() {
        let intent = Effect::Merge {
            before: merge.before.clone(),
            after: merge.after.clone(),
            changes: changes.clone(),
        };
        context.record_intent(intent)?;
    }
    files.iter().try_for_each(|file| write(context, file))?;
    Ok(Some(changes))
}

/// Copies the files that a sub-agent has made and git ignores, such as its outputs, and adds them to the result. Returns
/// a few words on what is then still in the checkout alone, if anything is.
pub async fn copy_uncommitted(
    context: &ToolContext,
    checkout: &Git,
    worktree: &Worktree,
    result: &mut ToolResult,
) -> Result<Option<String>, ToolError> {
    let originals = worktrees::uncommitted_files(checkout, worktree).await?;
    let top = context.services.git()?.top;
    let own = checkout.clone();
    let record = worktree.clone();
    let copy_all = move |context: &ToolContext| {
        let _lock = context.services.edit_lock.lock();
        let mut changes = Vec::new();
        let mut left = Vec::new();
        for original in originals {
            let path = top.join(original.strip_prefix(&own.top).unwrap_or(&original));
            match copy(context, own.paths(), &original, &path) {
                Ok(copied) => changes.extend(copied),
                // The workspace has its own build.
                Err(_) if path.exists() && worktrees::build_folder_of(&original, &record).is_some() => {}
                Err(_) => left.push(original),
            }
        }
        Ok((changes, left))
    };
    let (changes, left) = context.with_file_timeout(copy_all).await?;
    if !changes.is_empty() {
        result.text += " Its files that git does not track were copied.";
    }
    result.changed.extend(changes.iter().map(|change| change.path.clone()));
    result.changes.extend(changes);
    if !left.is_empty() {
        return Ok(Some(format!(
            "files that git does not track and that were not copied ({})",
            checkout.paths().show_some(&left)
        )));
    }
    Ok(worktrees::unsaved_tracked_work(checkout, worktree).await?)
}

/// Removes the drafts that a crash in the middle of a write has left.
pub fn discard_drafts(context: &ToolContext, changes: &[FileChange]) {
    for change in changes {
        discard_draft(&context.paths().workspace().join(&change.path), &context.id);
    }
}

/// Copies one file, unless it is there already. It overwrites nothing.
fn copy(
    context: &ToolContext,
    own: &PathPolicy,
    original: &Path,
    path: &Path,
) -> Result<Vec<FileChange>, ToolError> {
    if is_in_git_folder(path) {
        return Err("it is a part of a repository".into());
    }
    check_place(own, original, Access::Read)?;
    let contents = read(original).ok_or("it cannot be read")?;
    if read(path).is_some_and(|now| now == contents) {
        return Ok(Vec::new());
    }
    let file = MergedFile { path: path.to_owned(), is_new: true, contents };
    check(context, &file)?;
    let changes = describe(context, std::slice::from_ref(&file));
    write(context, &file).map(|()| changes)
}

/// Fails if the file tools could not write the file, or if it would replace one that git does not know.
fn check(context: &ToolContext, file: &MergedFile) -> Result<(), ToolError> {
    check_place(context.paths(), &file.path, Access::Write)?;
    let name = context.paths().show(&file.path);
    if file.is_new && Status::at(&file.path).is_some_and(|status| !status.is_folder()) {
        return Err(format!("it adds {name}, where you have a file that git ignores").into());
    }
    match context
        .paths_without_backup()
        .iter()
        .find(|place| file.path.starts_with(place) && file.path.exists())
    {
        Some(place) => Err(context.explain_missing_backup(place).into()),
        None => Ok(()),
    }
}

/// Fails unless the path is open, and leads through no link. A link at its end is itself the file.
fn check_place(paths: &PathPolicy, path: &Path, access: Access) -> Result<(), ToolError> {
    let place = if path.is_symlink() { path.parent().unwrap_or(path) } else { path };
    match paths.resolve(&paths.show(place), access)? == place {
        true => Ok(()),
        false => Err(format!("the path {} leads through a link", paths.show(path)).into()),
    }
}

/// Returns what is at this path, or `None` if that is nothing, a folder or too large.
fn read(path: &Path) -> Option<Contents> {
    if let Ok(target) = fs::read_link(path) {
        return Some(Contents::Link(target.into_os_string().into_vec()));
    }
    let status = Status::at(path).filter(|status| status.is_file() && status.size <= MAX_BYTES as u64)?;
    let bytes = read_no_follow(path, MAX_BYTES as u64).ok()?;
    Some(Contents::File { bytes, is_executable: status.mode & 0o100 != 0 })
}

fn describe(context: &ToolContext, files: &[MergedFile]) -> Vec<FileChange> {
    let state = |contents: Option<&Contents>| match contents {
        Some(Contents::File { bytes, .. } | Contents::Link(bytes)) => FileState::of(Some(bytes)),
        Some(Contents::Deleted) | None => FileState::Missing,
    };
    let versions = |file: &MergedFile| FileVersions {
        path: file.path.clone(),
        before: state(read(&file.path).as_ref()),
        after: state(Some(&file.contents)),
        before_turn: context.services.tracker.state_before_turn(&file.path),
    };
    let versions: Vec<FileVersions> = files.iter().map(versions).collect();
    describe_changes(&versions, context.paths(), &context.services.secrets)
}

fn write(context: &ToolContext, MergedFile { path, contents, .. }: &MergedFile) -> Result<(), ToolError> {
    let written = match contents {
        Contents::Deleted => context.remove(path).map(|()| remove_empty_folders_above(context, path)),
        Contents::Link(target) => {
            context.change(path, || place_link(OsStr::from_bytes(target).as_ref(), path, &context.id))
        }
        Contents::File { bytes, is_executable } => context.change(path, || {
            if path.is_symlink() {
                fs::remove_file(path)?;
            }
            write_atomically(path, bytes, &context.id)?;
            set_executable(path, *is_executable)
        }),
    };
    Ok(written.map_err(|error| format!("{} cannot be written: {error}", context.paths().show(path)))?)
}

/// Git keeps no empty folder, and a file may be about to take its name.
fn remove_empty_folders_above(context: &ToolContext, path: &Path) {
    let workspace = context.paths().workspace();
    let mut folders =
        path.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace) && *folder != workspace);
    let _ = folders.try_for_each(fs::remove_dir);
}

/// Lets all who may read a file run it, or nobody.
fn set_executable(path: &Path, is_executable: bool) -> io::Result<()> {
    let mode = path.metadata()?.permissions().mode();
    if (mode & 0o100 != 0) == is_executable {
        return Ok(());
    }
    let mode = if is_executable { mode | ((mode & 0o444) >> 2) } else { mode & !0o111 };
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}
