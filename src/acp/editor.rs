//! Sends to the editor: the updates of one session, and the responses to its requests.

use agent_client_protocol::v1::schema::{self, ClientCapabilities, SessionNotification, SessionUpdate};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Client, Error, ErrorCode};
use serde::Serialize;

use crate::service;

pub type Result<T> = std::result::Result<T, Error>;

/// The editor, as one session sees it.
#[derive(Clone)]
pub struct Editor {
    pub connection: ConnectionTo<Client>,
    pub session: schema::SessionId,
    pub capabilities: ClientCapabilities,
}

impl Editor {
    pub fn update(&self, update: SessionUpdate) {
        // A connection that has closed ends the session anyway.
        let _ = self.connection.send_notification(SessionNotification::new(self.session.clone(), update));
    }

    pub fn shows_notices(&self) -> bool {
        self.capabilities.session.as_ref().is_some_and(|session| session.notices.is_some())
    }

    pub fn shows_forms(&self) -> bool {
        self.capabilities.elicitation.as_ref().is_some_and(|elicitation| elicitation.supports_form())
    }
}

pub fn respond(responder: Responder, response: Result<impl Serialize>) {
    let _ = responder.respond_with_result(response.and_then(|response| Ok(serde_json::to_value(response)?)));
}

pub fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, problem)
}

impl From<service::Error> for Error {
    fn from(error: service::Error) -> Self {
        use service::Error::{Attachment, Config, Invalid, NotFound, UnconfirmedWorkspace};
        let code = match &error {
            Config(error) if error.wants_setup() => ErrorCode::AUTH_REQUIRED,
            Invalid(_) | Attachment(_) | UnconfirmedWorkspace { .. } => ErrorCode::INVALID_PARAMS,
            NotFound(_) => ErrorCode::RESOURCE_NOT_FOUND,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        Self::new(code, error.to_string())
    }
}
