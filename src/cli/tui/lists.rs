//! Fills the TUI's pickers and its history of prompts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cli::{Context, Result};
use crate::config::Config;
use crate::messages::text::one_line;
use crate::messages::{InboxItem, SessionId, Status, Timestamp};
use crate::service::{ModelChoice, SessionInfo};
use crate::ui::tui::{Choice, Confirmation, PickerKind, UiRequest, UiUpdate};

/// A search starts only after this delay, so that the next key can replace it.
const TYPING_PAUSE: Duration = Duration::from_millis(120);

/// Lists the sessions, with those of this workspace first.
pub fn sessions(context: &Context, current: &SessionId, workspace: &Path) -> Result<UiUpdate> {
    let mut sessions = context.sessions()?;
    sessions.sort_by_key(|session| !context.is_in_folder(session, workspace));
    Ok(UiUpdate::Choices(
        PickerKind::Sessions,
        sessions.iter().map(|session| session_choice(session, current, workspace)).collect(),
    ))
}

/// Lists what waits for the user. Opening an item's session shows the request there.
pub async fn inbox(context: Context) -> Result<UiUpdate> {
    let choice = |item: InboxItem| Choice {
        label: one_line(&item.text, 200),
        detail: format!("{} · {} · {}", item.kind.name(), item.session, item.title),
        is_current: false,
        request: match context.is_held(&item.session) {
            true => UiRequest::Open(Some(item.session)),
            false => UiRequest::Resume(Some(item.session)),
        },
    };
    Ok(UiUpdate::Choices(PickerKind::Inbox, context.inbox().await?.into_iter().map(choice).collect()))
}

/// Searches the sessions for what the user has typed in the picker.
pub async fn search(
    context: Context,
    current: SessionId,
    workspace: PathBuf,
    query: String,
) -> Result<UiUpdate> {
    tokio::time::sleep(TYPING_PAUSE).await;
    let hits = if query.trim().is_empty() { Vec::new() } else { context.search(query.clone()).await? };
    let with_snippet = |(session, snippet): &(SessionInfo, String)| Choice {
        detail: format!("{snippet} · {}", session.id),
        ..session_choice(session, &current, &workspace)
    };
    Ok(UiUpdate::SearchResults(query, hits.iter().map(with_snippet).collect()))
}

/// Lists the named models of the settings, and those that the server lists.
pub async fn models(context: Context, config: Config, workspace: PathBuf) -> Result<UiUpdate> {
    let current = &config.models.orchestrator().name;
    let all = ModelChoice::with_current(context.model_choices(&config, &workspace).await?, current);
    let choice = |ModelChoice { name, detail }| Choice {
        is_current: name == *current,
        request: UiRequest::UseModel(name.clone()),
        label: name,
        detail,
    };
    Ok(UiUpdate::Choices(PickerKind::Models, all.into_iter().map(choice).collect()))
}

/// Loads the workspace's recent prompts, for the history of the input line.
pub async fn prompts(context: Context, workspace: PathBuf) -> Result<UiUpdate> {
    Ok(UiUpdate::History(context.recent_prompts(&workspace).await?))
}

/// Returns the question whether to resume this workspace's latest session, if that is interrupted or paused.
/// It passes over the sessions that a process holds.
pub fn offer_to_resume(context: &Context, workspace: &Path) -> Result<Option<Confirmation>> {
    let is_candidate =
        |session: &SessionInfo| context.is_in_folder(session, workspace) && !context.is_held(&session.id);
    let latest = context.sessions()?.into_iter().find(is_candidate);
    let Some(session) =
        latest.filter(|session| matches!(session.status, Status::Interrupted | Status::Paused))
    else {
        return Ok(None);
    };
    let reason = context.outcome(&session.id)?.reason().unwrap_or_default().to_owned();
    Ok(Some(Confirmation {
        question: format!("Resume session {}?", session.id),
        details: format!("{}\n{} {}: {reason}", session.title, session.status, age(session.updated)),
        yes: UiRequest::Resume(Some(session.id)),
    }))
}

fn session_choice(session: &SessionInfo, current: &SessionId, workspace: &Path) -> Choice {
    let folder = session.workspace.file_name().filter(|_| session.workspace != workspace);
    let folder = folder.map(|name| format!(" · in {}", name.display())).unwrap_or_default();
    Choice {
        label: session.title.clone(),
        detail: format!("{} · {} · {}{folder}", session.id, session.status, age(session.updated)),
        is_current: session.id == *current,
        request: UiRequest::Open(Some(session.id.clone())),
    }
}

/// Says how long ago a time was. From a day on, it gives the date.
fn age(time: Timestamp) -> String {
    match Timestamp::now().since(time).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes}m ago"),
        minutes @ 60..1_440 => format!("{}h ago", minutes / 60),
        _ => time.day(),
    }
}
