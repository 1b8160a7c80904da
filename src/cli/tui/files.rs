//! The TUI's dealings with files: the picker's list, attachments, and the user's editor.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::cli::{Context, Error, Result, attachments};
use crate::config::{Environment, Home};
use crate::documents;
use crate::journal::Prompt;
use crate::messages::{CallId, Roots};
use crate::sandbox::{Access, KeeperPool, PathDenied, PathPolicy, write_privately};
use crate::ui::tui::{Draft, DraftAttachment, MAX_PASTE_BYTES, UiUpdate};
use crate::workspace::walk_of_project;

/// A file beyond these can still be attached by its whole path.
const MAX_LISTED: usize = 500_000;

/// What git would not ignore.
pub fn list(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    let closed = confinement(context, workspace).closed_in(workspace);
    let mut walk = walk_of_project(workspace, closed);
    walk.require_git(false);
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    let paths =
        files.filter_map(|entry| Some(entry.path().strip_prefix(workspace).ok()?.to_str()?.to_owned()));
    Ok(UiUpdate::Files(paths.take(MAX_LISTED).collect()))
}

/// Tries the file now, so that a refusal does not wait for the message.
pub fn try_attachment(context: &Context, workspace: &Path, path: String) -> Option<UiUpdate> {
    let chip = DraftAttachment::File(path);
    let refusal =
        read(context, workspace, &Draft { text: String::new(), chips: vec![chip.clone()] }).err()?;
    Some(UiUpdate::Refused(chip, refusal.to_string()))
}

pub fn read(context: &Context, workspace: &Path, draft: &Draft) -> Result<Prompt> {
    let paths = std::cell::LazyCell::new(|| confinement(context, workspace));
    let files = draft.names().into_iter().zip(&draft.chips).map(|(name, chip)| match chip {
        DraftAttachment::File(path) => (name, open(&paths, path).and_then(|real| attachments::read(&real))),
        DraftAttachment::Image(bytes) => (name, Ok(bytes.to_vec())),
    });
    attachments::gather(&draft.text, files, &context.secrets(workspace)).map_err(Error::Usage)
}

pub fn editor(env: &Environment) -> &str {
    env.get("VISUAL").or(env.get("EDITOR")).unwrap_or("vi")
}

pub async fn edit(context: &Context, keeper_pool: &KeeperPool, text: &str) -> Result<String> {
    let (editor, file) =
        (editor(&context.env), context.home.run().join(format!("prompt-{}.md", CallId::random())));
    Home::create_private(&context.home.run()).and_then(|()| write_privately(&file, text.as_bytes()))?;
    let (status, bytes) = (keeper_pool.edit(editor, &file).await, fs::read(&file));
    if bytes.as_ref().is_ok_and(|bytes| bytes.len() > MAX_PASTE_BYTES) {
        let (limit, file) = (MAX_PASTE_BYTES >> 20, file.display());
        return Err(Error::Failed(format!(
            "a prompt holds at most {limit} MiB; what you wrote is kept in {file}"
        )));
    }
    let _ = fs::remove_file(&file);
    if !status.as_ref().is_ok_and(|status| status.success()) {
        let cause = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        return Err(Error::Failed(format!(
            "`{editor}` failed ({cause}), so the draft is as it was; $EDITOR names your editor"
        )));
    }
    let text = documents::decode(&bytes?)
        .map_err(|problem| Error::Failed(format!("what the editor saved cannot be used: {problem}")))?;
    Ok(text.replace("\r\n", "\n").trim_end_matches('\n').to_owned())
}

fn open(paths: &PathPolicy, path: &str) -> io::Result<PathBuf> {
    let real = paths.resolve(path, Access::Read).map_err(|refusal| match refusal {
        PathDenied::Outside(_, access) => io::Error::other(format!(
            "it is outside the workspace; copy it in, or add its folder to {}",
            access.setting()
        )),
        PathDenied::Secret(_, access) => {
            io::Error::other(format!("it holds secrets; naming it in {} opens it", access.setting()))
        }
        other => io::Error::other(other),
    })?;
    if fs::metadata(&real)?.is_file() { Ok(real) } else { Err(io::Error::other("it is not a file")) }
}

/// What the agent's file tools could read. Where the settings cannot be used, that is the workspace.
fn confinement(context: &Context, workspace: &Path) -> PathPolicy {
    let roots = match context.config_quietly(workspace, &mut Default::default()) {
        Ok(config) => {
            Roots { deny: [config.terms.roots.deny, config.key_files].concat(), ..config.terms.roots }
        }
        Err(_) => Roots { write: vec![workspace.to_owned()], ..Roots::default() },
    };
    PathPolicy::of_workspace(workspace, &roots, &context.home, &context.env)
}
