//! Hands a draft's attachments to the service, and runs the user's editor.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cli::{Context, Error, Result};
use crate::config::{Environment, Home};
use crate::documents;
use crate::messages::CallId;
use crate::sandbox::{KeeperPool, write_privately};
use crate::service::{self, AttachedFile, FileSource, SessionServers, UserInput};
use crate::ui::tui::{Draft, DraftAttachment, MAX_PASTE_BYTES, UiUpdate};

/// Returns what the menu that an `@` opens offers: the workspace's files, and the resources of the MCP servers.
pub async fn attachable(context: Context, workspace: PathBuf, servers: SessionServers) -> Result<UiUpdate> {
    let files = service::off_thread(move || Ok(context.attachable_files(&workspace)));
    let (files, resources) = tokio::join!(files, servers.resources());
    Ok(UiUpdate::Files([files?, resources].concat().into()))
}

/// Tries the file now, so that a refusal does not wait for the message. Returns the refusal, if there is one.
pub fn check_attachment(context: &Context, workspace: &Path, path: String) -> Option<UiUpdate> {
    let file = AttachedFile { name: path.clone(), source: FileSource::InWorkspace(path.clone()) };
    let refusal = context.check_attachment(workspace, file).err()?;
    Some(UiUpdate::AttachmentRefused(DraftAttachment::File(path), refusal.to_string()))
}

/// Converts a draft, with its attachments, into the service's input.
pub fn user_input(draft: &Draft) -> UserInput {
    let file = |(name, attachment): (String, &DraftAttachment)| {
        let source = match attachment {
            DraftAttachment::File(path) => FileSource::InWorkspace(path.clone()),
            DraftAttachment::Output { text, .. } => FileSource::Bytes(text.as_bytes().into()),
            DraftAttachment::Image(bytes) => FileSource::Bytes(bytes.clone()),
        };
        AttachedFile { name, source }
    };
    UserInput {
        request_key: None,
        files: draft.attachment_names().into_iter().zip(&draft.attachments).map(file).collect(),
        ..UserInput::text(&draft.text)
    }
}

/// Returns the command of the user's editor.
pub fn editor(env: &Environment) -> &str {
    env.get("VISUAL").or(env.get("EDITOR")).unwrap_or("vi")
}

/// Opens the text in the user's editor, and returns what was saved.
pub async fn edit(context: &Context, keeper_pool: &KeeperPool, text: &str) -> Result<String> {
    let editor = editor(&context.env);
    let file = context.home.run().join(format!("prompt-{}.md", CallId::random()));
    Home::create_private(&context.home.run()).and_then(|()| write_privately(&file, text.as_bytes()))?;
    let status = keeper_pool.edit(editor, &file).await;
    let bytes = fs::read(&file);
    if bytes.as_ref().is_ok_and(|bytes| bytes.len() > MAX_PASTE_BYTES) {
        let limit = MAX_PASTE_BYTES >> 20;
        let file = file.display();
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
