//! Answers the requests that concern no open session, and passes the others to their session.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{self as acp, ClientRequest};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Client, Error, ErrorCode, schema::ProtocolVersion};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_util::task::TaskTracker;

use super::editor::{Editor, Result, invalid, respond};
use super::input;
use super::session::{self, Opening, SessionRequest};
use crate::messages::text::clip;
use crate::messages::{SessionId, Timestamp};
use crate::service::{self, Service, SessionInfo, off_thread, real_folder};

const MAX_OPEN_SESSIONS: usize = 64;
const SESSIONS_PER_PAGE: usize = 100;

pub struct EditorAgent {
    service: Service,
    capabilities: Mutex<acp::ClientCapabilities>,
    /// A session's task closes the session once its sender is dropped.
    sessions: Mutex<HashMap<SessionId, UnboundedSender<SessionRequest>>>,
    tasks: TaskTracker,
}

impl EditorAgent {
    pub fn new(service: Service) -> Self {
        Self {
            service,
            capabilities: Mutex::default(),
            sessions: Mutex::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// Takes one request. This never waits, since the connection reads nothing meanwhile.
    pub fn handle(&self, request: ClientRequest, responder: Responder, connection: ConnectionTo<Client>) {
        match request {
            ClientRequest::InitializeRequest(request) => respond(responder, Ok(self.initialize(request))),
            ClientRequest::AuthenticateRequest(_) => respond(responder, self.authenticate()),
            ClientRequest::NewSessionRequest(request) => {
                let id = SessionId::random();
                self.open(id, Opening::New, &request.cwd, &request.mcp_servers, responder, connection);
            }
            ClientRequest::LoadSessionRequest(request) => {
                let id = id_of(&request.session_id);
                self.open(id, Opening::Load, &request.cwd, &request.mcp_servers, responder, connection);
            }
            ClientRequest::ResumeSessionRequest(request) => {
                let id = id_of(&request.session_id);
                self.open(id, Opening::Resume, &request.cwd, &request.mcp_servers, responder, connection);
            }
            ClientRequest::ListSessionsRequest(request) => {
                let service = self.service.clone();
                self.tasks.spawn(async move { respond(responder, list_sessions(service, request).await) });
            }
            ClientRequest::DeleteSessionRequest(request) => {
                self.delete(id_of(&request.session_id), responder)
            }
            ClientRequest::CloseSessionRequest(request) => {
                self.pass_on(&request.session_id, responder, SessionRequest::Close);
            }
            ClientRequest::PromptRequest(acp::PromptRequest { session_id, prompt, .. }) => {
                self.pass_on(&session_id, responder, |responder| SessionRequest::Prompt(prompt, responder));
            }
            ClientRequest::SetSessionModeRequest(acp::SetSessionModeRequest {
                session_id, mode_id, ..
            }) => {
                self.pass_on(&session_id, responder, |responder| {
                    SessionRequest::SetMode(mode_id.to_string(), responder)
                });
            }
            ClientRequest::SetSessionConfigOptionRequest(request) => {
                self.pass_on(&request.session_id.clone(), responder, |responder| {
                    SessionRequest::SetOption(request, responder)
                });
            }
            _ => respond(responder, Result::<()>::Err(Error::method_not_found())),
        }
    }

    pub fn cancel(&self, session: &acp::SessionId) {
        if let Some(open) = self.open_session(&id_of(session)) {
            let _ = open.send(SessionRequest::Cancel);
        }
    }

    /// Closes all sessions, and waits for them. A run that this cuts off goes on when its session is loaded.
    pub async fn shut_down(&self) {
        self.sessions.lock().clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Reads no settings and opens no database, so that the editor is answered at once.
    fn initialize(&self, request: acp::InitializeRequest) -> acp::InitializeResponse {
        let name = "Choose a model provider";
        let sign_in = if request.client_capabilities.auth.terminal {
            acp::AuthMethod::Terminal(
                acp::AuthMethodTerminal::new("setup", name).args(vec!["--setup".to_owned()]),
            )
        } else {
            let description = "Run `hakase setup` in a terminal, and then try again.";
            acp::AuthMethod::Agent(acp::AuthMethodAgent::new("setup", name).description(description))
        };
        *self.capabilities.lock() = request.client_capabilities;
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .resume(acp::SessionResumeCapabilities::new())
            .close(acp::SessionCloseCapabilities::new())
            .delete(acp::SessionDeleteCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true).sse(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .auth_methods(vec![sign_in])
            .agent_info(acp::Implementation::new("hakase", env!("CARGO_PKG_VERSION")))
    }

    /// The user signs in outside the protocol, so this only checks that they have.
    fn authenticate(&self) -> Result<acp::AuthenticateResponse> {
        self.service.connection(self.service.home.path())?;
        Ok(acp::AuthenticateResponse::new())
    }

    fn open(
        &self,
        id: SessionId,
        opening: Opening,
        folder: &Path,
        servers: &[acp::McpServer],
        responder: Responder,
        connection: ConnectionTo<Client>,
    ) {
        let request = |responder| SessionRequest::Open(opening, responder);
        if let Some(open) = self.open_session(&id) {
            let _ = open.send(request(responder));
            return;
        }
        let workspace = match self.workspace_for(&id, opening, folder) {
            Ok(workspace) => workspace,
            Err(error) => return respond(responder, Result::<()>::Err(error)),
        };
        let editor = Editor {
            connection,
            session: acp::SessionId::new(id.as_str()),
            capabilities: self.capabilities.lock().clone(),
        };
        let service = self.service.with_editor_servers(input::mcp_servers(servers));
        let (sender, requests) = mpsc::unbounded_channel();
        let _ = sender.send(request(responder));
        self.sessions.lock().insert(id.clone(), sender);
        self.tasks.spawn(session::run(service, editor, id, workspace, requests));
    }

    /// Returns the folder of a session that is to be opened. One that exists keeps its own.
    fn workspace_for(&self, id: &SessionId, opening: Opening, folder: &Path) -> Result<PathBuf> {
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, open| !open.is_closed());
        if sessions.len() >= MAX_OPEN_SESSIONS {
            return Err(invalid(format!("at most {MAX_OPEN_SESSIONS} sessions are open at once; close one")));
        }
        match opening {
            Opening::New if folder.is_absolute() => Ok(real_folder(folder)?),
            Opening::New => Err(invalid("cwd must be an absolute path")),
            Opening::Load | Opening::Resume => Ok(self.service.session(id)?.workspace),
        }
    }

    fn delete(&self, id: SessionId, responder: Responder) {
        let open = self.sessions.lock().remove(&id).filter(|open| !open.is_closed());
        let service = self.service.clone();
        self.tasks.spawn(async move {
            if let Some(open) = open {
                let _ = open.send(SessionRequest::Stop);
                open.closed().await;
            }
            let deleted = match service.delete(&[id]).await {
                Ok(()) | Err(service::Error::NotFound(_)) => Ok(acp::DeleteSessionResponse::new()),
                Err(error) => Err(error.into()),
            };
            respond(responder, deleted);
        });
    }

    fn pass_on(
        &self,
        session: &acp::SessionId,
        responder: Responder,
        request: impl FnOnce(Responder) -> SessionRequest,
    ) {
        match self.open_session(&id_of(session)) {
            Some(open) => _ = open.send(request(responder)),
            None => {
                let problem = format!("session \"{}\" is not open; load it first", clip(&session.0, 80));
                respond(responder, Result::<()>::Err(Error::new(ErrorCode::RESOURCE_NOT_FOUND, problem)));
            }
        }
    }

    fn open_session(&self, id: &SessionId) -> Option<UnboundedSender<SessionRequest>> {
        self.sessions.lock().get(id).filter(|open| !open.is_closed()).cloned()
    }
}

fn id_of(session: &acp::SessionId) -> SessionId {
    SessionId::from(&*session.0)
}

/// Lists one page, the most recently active session first. A cursor names the last session of the page before.
async fn list_sessions(
    service: Service,
    request: acp::ListSessionsRequest,
) -> Result<acp::ListSessionsResponse> {
    let after =
        request.cursor.map(|cursor| serde_json::from_str::<(Timestamp, SessionId)>(&cursor)).transpose();
    let after = after.map_err(|_| invalid("the cursor is not one that this list has given"))?;
    let folder = request.cwd.map(|folder| folder.canonicalize().unwrap_or(folder));
    let key = |session: &SessionInfo| (session.updated, session.id.clone());
    let mut sessions = off_thread(move || {
        let mut sessions = service.sessions()?;
        sessions.retain(|session| folder.as_ref().is_none_or(|folder| service.is_in_folder(session, folder)));
        Ok(sessions)
    })
    .await?;
    sessions.retain(|session| after.as_ref().is_none_or(|after| key(session) < *after));
    sessions.sort_by_key(|session| std::cmp::Reverse(key(session)));
    let has_more = sessions.len() > SESSIONS_PER_PAGE;
    sessions.truncate(SESSIONS_PER_PAGE);
    let cursor =
        sessions.last().filter(|_| has_more).map(|last| serde_json::to_string(&key(last))).transpose()?;
    let describe = |session: SessionInfo| {
        acp::SessionInfo::new(session.id.to_string(), session.workspace)
            .title(session.title)
            .updated_at(session.updated.rfc3339())
    };
    Ok(acp::ListSessionsResponse::new(sessions.into_iter().map(describe).collect()).next_cursor(cursor))
}
