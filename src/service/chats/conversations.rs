//! Finds the session that a message in a chat is for, and gives the message to it.

use std::path::Path;

use crate::journal::RequestKey;
use crate::messages::text::{head, tail};
use crate::messages::{
    CallId, ChatAddress, ChatContent, ChatEvent, ChatRoute, Decision, Digest, InboxItem, InboxKind,
    SessionId, StoredChatEvent,
};
use crate::sandbox::{Access, write_atomically};
use crate::service::{Error, Planning, Result, Service, StartTurn, UserInput};

const MAX_NAME_CHARS: usize = 50;

impl Service {
    /// Returns the session that the messages of a chat or a thread go to. It need not exist yet.
    fn session_of_chat(&self, address: &ChatAddress) -> Result<Option<SessionId>> {
        Ok(self.journal()?.read_schedule(|tx| tx.session_of_chat(address))?)
    }

    /// Returns the session that a command is about: that of the message which it replies to, or else the chat's own.
    pub fn session_named_by(&self, event: &ChatEvent) -> Result<Option<SessionId>> {
        let own = self.session_of_chat(&event.from)?;
        Ok(self.replied_to(event, own.is_some())?.map(|route| route.session).or(own))
    }

    /// Every message in a thread counts as a reply to its first, which says nothing once the thread has a session.
    fn replied_to(&self, event: &ChatEvent, has_session: bool) -> Result<Option<ChatRoute>> {
        match &event.content {
            ChatContent::Message { reply_to: Some(message), .. }
                if !has_session || event.from.thread.as_ref() != Some(message) =>
            {
                self.route_of_message(&event.from, message)
            }
            _ => Ok(None),
        }
    }

    /// Returns whether some model of this workspace can look at a picture.
    pub fn can_see_images(&self, workspace: &Path) -> bool {
        let config = self.config_quietly(workspace, &mut Default::default());
        config.is_ok_and(|config| {
            config.models.orchestrator().has_vision != Some(false) || config.models.vision.is_some()
        })
    }

    /// Returns the session and the request of a message that hakase has sent.
    pub fn route_of_message(&self, address: &ChatAddress, message: &str) -> Result<Option<ChatRoute>> {
        let sent = self.journal()?.read_schedule(|tx| tx.chat_message(address, message))?;
        Ok(sent.map(|sent| ChatRoute {
            session: if sent.alert.is_some() { SessionId::random() } else { sent.session },
            request: sent.request.map(|(request, _)| request),
        }))
    }

    /// Returns the text of the alert that a message replies to, if no session holds that.
    pub fn alert_replied_to(&self, event: &ChatEvent) -> Result<Option<String>> {
        let ChatContent::Message { reply_to: Some(message), .. } = &event.content else { return Ok(None) };
        Ok(self
            .journal()?
            .read_schedule(|tx| tx.chat_message(&event.from, message))?
            .and_then(|sent| sent.alert))
    }

    /// Returns the request that was hakase's last word in the chat when an event came, if there is one.
    pub fn request_before(&self, stored: &StoredChatEvent) -> Result<Option<String>> {
        let last = self.journal()?.read_schedule(|tx| tx.last_chat_message(&stored.event.from, stored.at))?;
        Ok(last.and_then(|last| last.request).map(|(request, _)| request))
    }

    /// Decides what a message is for, and stores that. With `starts_afresh`, it is for a new session.
    ///
    /// A reply goes to the session of the message that it replies to, and the chat then stays with that session. Any
    /// other message goes to the chat's own session, and answers the request that the chat has been shown for it, if it
    /// can.
    pub async fn route_message(
        &self,
        stored: &mut StoredChatEvent,
        starts_afresh: bool,
    ) -> Result<ChatRoute> {
        let ChatContent::Message { text, files, reply_to, .. } = &stored.event.content else {
            return Err(Error::Invalid("that is no message".to_owned()));
        };
        if let Some(route) = &stored.route {
            return Ok(route.clone());
        }
        let from = &stored.event.from;
        let inbox = self.inbox().await?;
        let own = self.session_of_chat(from)?;
        let is_in_thread = *reply_to == from.thread;
        let replied_to = self.replied_to(&stored.event, own.is_some())?;
        let is_open = |request: &String| inbox.iter().any(|item| item.id == *request);
        let (route, joins_chat) = match (replied_to, own) {
            _ if starts_afresh => (ChatRoute { session: SessionId::random(), request: None }, true),
            (Some(route), _)
                if route.request.as_ref().is_some_and(|request| is_open(request) || !is_in_thread) =>
            {
                (route, is_in_thread)
            }
            (Some(route), _) => (ChatRoute { request: None, ..route }, true),
            (None, own) => {
                let session = own.unwrap_or_else(SessionId::random);
                let request =
                    self.request_answered_by(stored, text, &session, &inbox)?.filter(|_| files.is_empty());
                (ChatRoute { session, request }, true)
            }
        };
        stored.route = Some(route.clone());
        self.journal()?.change_schedule(|tx| {
            if joins_chat {
                tx.link_chat(&route.session, &stored.event.from)?;
            }
            tx.update_chat_event(stored, false)
        })?;
        Ok(route)
    }

    /// Returns the session's request that a plain message answers: its question, or its one approval if the message is
    /// a bare yes or no. The chat must have been shown that request before the message came. A yes may be meant for any
    /// later message, so an approval must have been the last.
    fn request_answered_by(
        &self,
        stored: &StoredChatEvent,
        text: &str,
        session: &SessionId,
        inbox: &[InboxItem],
    ) -> Result<Option<String>> {
        let from = &stored.event.from;
        let mut shown = self.journal()?.read_schedule(|tx| tx.messages_with_buttons(from.channel))?;
        shown.retain(|message| message.to.chat == from.chat && message.at <= stored.at);
        let was_shown = |item: &InboxItem| {
            shown
                .iter()
                .any(|message| message.request.as_ref().is_some_and(|(request, _)| *request == item.id))
        };
        let open: Vec<&InboxItem> = inbox.iter().filter(|item| item.session == *session).collect();
        let is_yes_or_no = Decision::typed(CallId::random(), text).note.is_empty();
        let [item] = open.as_slice() else { return Ok(None) };
        let is_answer = match item.kind {
            InboxKind::Question { .. } => was_shown(item),
            InboxKind::Approval { .. } => {
                is_yes_or_no && self.request_before(stored)?.as_ref() == Some(&item.id)
            }
        };
        Ok(is_answer.then(|| item.id.clone()))
    }

    /// Saves a file from a chat in a workspace, and returns its path there. The same event always gives the same path.
    pub fn save_upload(&self, workspace: &Path, event: &str, name: &str, bytes: &[u8]) -> Result<String> {
        let safe = |character: char| {
            if character.is_alphanumeric() || "._-".contains(character) { character } else { '_' }
        };
        let name: String = tail(name, MAX_NAME_CHARS).chars().map(safe).collect();
        let path = format!("uploads/{}-{name}", head(Digest::of(event.as_bytes()).as_str(), 6));
        let real = self
            .path_policy(workspace)
            .resolve(&path, Access::Write)
            .map_err(|refusal| Error::Attachment(refusal.to_string()))?;
        write_atomically(&real, bytes, &CallId::random())?;
        Ok(path)
    }

    /// Starts the session with this message or, if it exists, has it go on with the message. A repeat does nothing.
    pub async fn give_message(
        &self,
        stored: &StoredChatEvent,
        session: &SessionId,
        workspace: &Path,
        input: UserInput,
    ) -> Result<()> {
        let key = Digest::of(format!("{} {}", stored.event.from.channel, stored.event.id).as_bytes());
        let key = RequestKey { content: key.clone(), key };
        if self.repeat_request(&key).await?.is_some() {
            return Ok(());
        }
        let input = UserInput { request_key: Some(key), ..input };
        if self.find_session(session)?.is_some() {
            return self.converse(session, input).await;
        }
        let request = StartTurn {
            session: session.clone(),
            workspace: workspace.to_owned(),
            input,
            limits: Default::default(),
            agent: None,
            planning: Planning::None,
            uses_worktree: false,
        };
        self.start_detached(request).await.map(drop)
    }
}
