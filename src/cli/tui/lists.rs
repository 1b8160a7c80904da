//! What the TUI's choosers and its history list. Each opens the journal anew, so that no actor waits for a search.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::off_thread;
use crate::cli::{Context, Result};
use crate::config::Config;
use crate::journal::{Journal, Selection, SessionInfo};
use crate::messages::text::amount;
use crate::messages::{Entry, MessageKind, Role, Seq, SessionId, Status, Timestamp};
use crate::providers::Model;
use crate::ui::tui::{Choice, Confirmation, PickerKind, UiRequest, UiUpdate};

/// A search waits this long for the next key.
const TYPING_PAUSE: Duration = Duration::from_millis(120);
const MODELS_TIMEOUT: Duration = Duration::from_secs(10);
const HISTORY_SESSIONS: usize = 20;

/// This workspace's come first.
pub fn sessions(context: &Context, current: &SessionId, workspace: &Path) -> Result<UiUpdate> {
    let mut sessions = context.journal()?.sessions()?;
    sessions.sort_by_key(|session| session.workspace != workspace);
    Ok(UiUpdate::Choices(
        PickerKind::Sessions,
        sessions.iter().map(|session| choice(session, current, workspace)).collect(),
    ))
}

pub async fn search(
    context: Context,
    current: SessionId,
    workspace: PathBuf,
    query: String,
) -> Result<UiUpdate> {
    tokio::time::sleep(TYPING_PAUSE).await;
    off_thread(move || {
        let journal = context.journal()?;
        let hits = journal.search(&query.split_whitespace().collect::<Vec<_>>())?.into_iter();
        let found = hits.filter_map(|(id, snippet)| {
            let choice = choice(&journal.session(&id).ok()?, &current, &workspace);
            Some(Choice { detail: format!("{snippet} · {id}"), ..choice })
        });
        Ok(UiUpdate::Found(query, found.collect()))
    })
    .await
}

/// The named models of the settings, and those that the server lists.
pub async fn models(context: Context, config: Config, workspace: PathBuf) -> Result<UiUpdate> {
    let server = Model::alone(&context.connection(&workspace)?, &context.home);
    let mut offers = tokio::time::timeout(MODELS_TIMEOUT, server.list_models())
        .await
        .ok()
        .and_then(|offers| offers.ok())
        .unwrap_or_default();
    offers.sort_by(|a, b| a.id.cmp(&b.id));
    let current = &config.models.of(Role::Orchestrator).name;
    let named = config.model_names.iter().map(|name| (name.clone(), "from your settings".to_owned()));
    let offered =
        offers.into_iter().map(|offer| (offer.id, offer.context_tokens.map(amount).unwrap_or_default()));
    let mut all: Vec<(String, String)> = named.chain(offered).collect();
    if all.iter().all(|(name, _)| name != current) {
        all.insert(0, (current.clone(), String::new()));
    }
    let choice = |(label, detail): (String, String)| Choice {
        is_current: label == *current,
        wish: UiRequest::UseModel(label.clone()),
        label,
        detail,
    };
    Ok(UiUpdate::Choices(PickerKind::Models, all.into_iter().map(choice).collect()))
}

/// What the user has sent in this workspace's latest sessions.
pub fn prompts(context: &Context, workspace: &Path) -> Result<UiUpdate> {
    let (journal, mut prompts) = (context.journal()?, Vec::new());
    for session in
        journal.sessions()?.iter().filter(|session| session.workspace == workspace).take(HISTORY_SESSIONS)
    {
        journal.scan(&session.id, Selection::Kinds(&["message"], Seq::START), |record| {
            match record.entry {
                Entry::Message { kind: MessageKind::Prompt | MessageKind::Interjection, text, .. }
                    if record.agent.is_orchestrator() =>
                {
                    prompts.push((record.at, text));
                }
                _ => {}
            }
        })?;
    }
    prompts.sort_by_key(|(at, _)| *at);
    Ok(UiUpdate::History(prompts.into_iter().map(|(_, text)| text).collect()))
}

/// An offer to go on, if the latest session of this workspace was cut off.
pub fn unfinished(journal: &Journal, workspace: &Path) -> Result<Option<Confirmation>> {
    let is_free = |session: &SessionInfo| session.workspace == workspace && !journal.is_owned(&session.id);
    let latest = journal.sessions()?.into_iter().find(is_free);
    let Some(session) =
        latest.filter(|session| matches!(session.status, Status::Interrupted | Status::Paused))
    else {
        return Ok(None);
    };
    let reason = journal.outcome(&session.id)?.reason().unwrap_or_default().to_owned();
    Ok(Some(Confirmation {
        question: format!("Resume session {}?", session.id),
        details: format!("{}\n{} {}: {reason}", session.title, session.status, age(session.updated)),
        yes: UiRequest::Resume(Some(session.id)),
    }))
}

fn choice(session: &SessionInfo, current: &SessionId, workspace: &Path) -> Choice {
    let folder = session.workspace.file_name().filter(|_| session.workspace != workspace);
    let folder = folder.map(|name| format!(" · in {}", name.display())).unwrap_or_default();
    Choice {
        label: session.title.clone(),
        detail: format!("{} · {} · {}{folder}", session.id, session.status, age(session.updated)),
        is_current: session.id == *current,
        wish: UiRequest::Open(Some(session.id.clone())),
    }
}

fn age(time: Timestamp) -> String {
    match Timestamp::now().since(time).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes}m ago"),
        minutes @ 60..1_440 => format!("{}h ago", minutes / 60),
        _ => time.day(),
    }
}
