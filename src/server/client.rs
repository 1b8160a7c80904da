//! Says what the holder of a token may reach, beyond the scope that its route asks for.

use std::ops::Deref;
use std::path::Path;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use super::problem::{Problem, Result};
use super::state::App;
use crate::messages::SessionId;
use crate::service::{Scope, Token};

/// The server as one token sees it. It dereferences to [`App`].
pub struct Client {
    app: App,
    token: Token,
}

impl FromRequestParts<App> for Client {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        let token = request
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this needs a token"))?;
        Ok(Self { app: app.clone(), token })
    }
}

impl Client {
    pub fn may_read(&self) -> bool {
        self.token.scopes.contains(&Scope::Read)
    }

    pub fn may_write(&self) -> bool {
        self.token.scopes.contains(&Scope::Write)
    }

    /// Refuses a field whose command would run with no request for approval, unless the token could approve that anyway.
    pub fn require_approver(&self, field: &str, is_given: bool) -> Result<()> {
        if !is_given || self.token.scopes.contains(&Scope::Approve) {
            return Ok(());
        }
        let detail =
            format!("{field}: its command runs without asking, so the token also needs the scope approve");
        Err(Problem::new(StatusCode::FORBIDDEN, detail).about(field))
    }

    /// Refuses to work in, or read files of, a folder that the server was not given. The user's own browser may, since it
    /// shows all their sessions.
    pub fn require_workspace(&self, folder: &Path) -> Result<()> {
        if self.token.is_of_browser() || self.info.workspaces.contains(&self.home.origin_of(folder)) {
            return Ok(());
        }
        let detail =
            "that works in a folder which the server was not given; `hakase serve --workspace` adds one";
        Err(Problem::new(StatusCode::FORBIDDEN, detail).about("workspace"))
    }

    pub fn require_workspace_of(&self, session: &SessionId) -> Result<()> {
        self.require_workspace(&self.session(session)?.workspace)
    }
}

impl Deref for Client {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}
