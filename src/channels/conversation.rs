//! Handles one stored event: a message, a command or a pressed button. Handling it a second time does nothing twice.

use std::path::Path;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::commands::{self, Command};
use super::requests::literal;
use crate::chat::{Channel, ChatError, MAX_FILE_BYTES};
use crate::images;
use crate::messages::text::size;
use crate::messages::{
    ButtonChoice, CallId, ChatAddress, ChatContent, ChatFile, Decision, InboxKind, StoredChatEvent,
};
use crate::service::{AttachedFile, Error, FileSource, InboxAnswer, Result, Service, UserInput};

/// An event that has been cut off this often may be what crashes hakase, and must not hold up those after it.
const MAX_ATTEMPTS: u32 = 20;
const DOWNLOAD_ATTEMPTS: u32 = 4;
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(2);
const UNCLEAR_ANSWER: &str =
    "I cannot tell what that answers. Press a request's button, or reply to the message that you mean.";
const ONLY_DIRECT: &str =
    "I answer only in a direct chat, since others can read the one in which you wrote. Write to me here.";

/// An error is a failure of hakase itself, and leaves the event to be handled again.
pub async fn handle(service: &Service, channel: &dyn Channel, mut stored: StoredChatEvent) -> Result<()> {
    let event = stored.event.clone();
    let (channels, _) = service.channels()?;
    let config = channels.get(event.from.channel).filter(|config| config.owners.contains(&event.from.user));
    let is_press = matches!(event.content, ChatContent::Press { .. });
    let direct_chat = Some(ChatAddress::of_user(event.from.channel, &event.from.user));
    let workspace = match (config, &event.content) {
        (None, _) if event.is_direct && !is_press => return service.offer_pairing(&stored),
        (None, _) => return service.finish_chat_event(&stored, None, None),
        (Some(_), _) if !event.is_direct => {
            let is_told = !is_press && service.is_first_in_chat(&event.from)?;
            return service.finish_chat_event(&stored, is_told.then(|| ONLY_DIRECT.to_owned()), direct_chat);
        }
        (Some(_), ChatContent::Unreadable(why)) => {
            return service.finish_chat_event(&stored, Some(why.clone()), direct_chat);
        }
        (Some(config), _) => &config.workspace,
    };
    let work = async {
        if stored.attempts > MAX_ATTEMPTS {
            return Err(Error::Failed("hakase was cut off each time that it tried".to_owned()));
        }
        match &event.content {
            ChatContent::Message { text, files, .. } => {
                message(service, channel, &mut stored, workspace, text, files).await
            }
            ChatContent::Press { message, request, choice, .. } => {
                press(service, &event.from, message, request.clone(), *choice).await
            }
            ChatContent::Unreadable(_) => Ok(None),
        }
    };
    let (handled, _) = tokio::join!(work, timeout(RECEIPT_TIMEOUT, channel.mark_seen(&event)));
    let reply = match handled {
        Ok(reply) => reply,
        Err(error @ Error::Storage(_)) => return Err(error),
        Err(error) => Some(format!("That did not work: {}", literal(&error.to_string()))),
    };
    service.finish_chat_event(&stored, reply, None)
}

async fn press(
    service: &Service,
    from: &ChatAddress,
    message: &str,
    request: Option<String>,
    choice: ButtonChoice,
) -> Result<Option<String>> {
    // A reaction to any other message is only a reaction.
    let Some(request) = request.or(service.route_of_message(from, message)?.and_then(|route| route.request))
    else {
        return Ok(None);
    };
    let answer = match choice {
        ButtonChoice::Approve | ButtonChoice::Always => {
            InboxAnswer::Approve { always: choice == ButtonChoice::Always, note: String::new() }
        }
        ButtonChoice::Deny => InboxAnswer::Deny { note: String::new() },
        ButtonChoice::Pick(number) => match service.inbox_item(&request)?.kind {
            // The choice goes as its own words, since those may be a number too.
            InboxKind::Question { choices, .. } => {
                InboxAnswer::Text(choices.get(number.wrapping_sub(1)).cloned().unwrap_or_default())
            }
            InboxKind::Approval { .. } => return Ok(None),
        },
    };
    // The request's own message is changed to show the answer.
    service.answer(&request, answer).await.map(|_| None)
}

async fn message(
    service: &Service,
    channel: &dyn Channel,
    stored: &mut StoredChatEvent,
    workspace: &Path,
    text: &str,
    files: &[ChatFile],
) -> Result<Option<String>> {
    let (starts_afresh, text) = match commands::parse(text) {
        Some((Command::New, task)) => (true, task),
        Some((command, words)) => {
            let reply = commands::run(service, command, service.session_named_by(&stored.event)?).await?;
            let unused =
                if words.is_empty() { "" } else { "\n\nThe words after the command were not passed on." };
            return Ok(Some(reply + unused));
        }
        None => (false, text),
    };
    let route = service.route_message(stored, starts_afresh).await?;
    if text.trim().is_empty() && files.is_empty() {
        return commands::run(service, Command::New, None).await.map(|reply| starts_afresh.then_some(reply));
    }
    if let Some(request) = &route.request {
        let answer = match (service.inbox_item(request)?.kind, Decision::typed(CallId::random(), text)) {
            _ if !files.is_empty() => {
                return Ok(Some(
                    "A file cannot answer a request. Send it in a message of its own.".to_owned(),
                ));
            }
            (InboxKind::Question { .. }, _) => InboxAnswer::Text(text.to_owned()),
            (_, Decision { approved: true, always, note, .. }) => InboxAnswer::Approve { always, note },
            (_, Decision { note, .. }) => InboxAnswer::Deny { note },
        };
        return service.answer(request, answer).await.map(|_| None);
    }
    let mut approvals = service.inbox().await?;
    approvals.retain(|item| matches!(item.kind, InboxKind::Approval { .. }));
    let waits_for_approval = approvals.iter().any(|item| item.session == route.session);
    let last_request = service.request_before(stored)?;
    let is_reply = matches!(stored.event.content, ChatContent::Message { reply_to: Some(_), .. });
    let follows_request = !is_reply && approvals.iter().any(|item| Some(&item.id) == last_request.as_ref());
    let is_yes_or_no = files.is_empty() && Decision::typed(CallId::random(), text).note.is_empty();
    if is_yes_or_no && (waits_for_approval || follows_request) {
        return Ok(Some(UNCLEAR_ANSWER.to_owned()));
    }
    let input = match service.find_session(&route.session)? {
        Some(session) => {
            // A job's run may have had a worktree, whose checkout is gone by now.
            service.restore_checkout(&session.workspace).await?;
            with_files(service, channel, stored, &session.workspace, text, files).await?
        }
        None => {
            let alert = service
                .alert_replied_to(&stored.event)?
                .map(|alert| format!("\n\n[That is my reply to this alert:]\n{alert}"));
            with_files(
                service,
                channel,
                stored,
                workspace,
                &format!("{text}{}", alert.unwrap_or_default()),
                files,
            )
            .await?
        }
    };
    service.give_message(stored, &route.session, workspace, input).await?;
    Ok(waits_for_approval
        .then(|| "Noted. The agent reads that once you have approved or denied its request.".to_owned()))
}

/// Saves the message's files in the workspace, where tools can read them. The model is also shown each picture.
async fn with_files(
    service: &Service,
    channel: &dyn Channel,
    stored: &StoredChatEvent,
    workspace: &Path,
    text: &str,
    files: &[ChatFile],
) -> Result<UserInput> {
    let mut input = UserInput::text(text);
    for (number, file) in files.iter().enumerate() {
        let bytes = download(channel, file).await.map_err(|error| {
            Error::Attachment(format!(
                "{} could not be fetched ({error}). A file may have up to {}",
                file.name,
                size(MAX_FILE_BYTES as u64)
            ))
        })?;
        let path =
            service.save_upload(workspace, &format!("{} {number}", stored.event.id), &file.name, &bytes)?;
        input.text =
            format!("{}\n\n[I have sent a file. It is saved as {path}]", input.text).trim_start().to_owned();
        if images::is_image(&bytes) && service.can_see_images(workspace) {
            input.files.push(AttachedFile { name: path, source: FileSource::Bytes(bytes.into()) });
        }
    }
    Ok(input)
}

async fn download(channel: &dyn Channel, file: &ChatFile) -> std::result::Result<Vec<u8>, ChatError> {
    for attempt in 1..DOWNLOAD_ATTEMPTS {
        match channel.download(file).await {
            Err(ChatError::Temporary(_) | ChatError::RateLimited(_)) => {
                sleep(Duration::from_secs(attempt.into())).await
            }
            downloaded => return downloaded,
        }
    }
    channel.download(file).await
}
