//! Signs the user in to a server, with OAuth's authorization code flow.

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationRequest, AuthorizationSession, InMemoryCredentialStore, WWWAuthenticateParams,
};

use super::oauth::Authorization;

const CLIENT_NAME: &str = "hakase";

/// A sign-in that waits for the browser to come back.
pub struct Login {
    authorization: Authorization,
    session: AuthorizationSession,
    store: InMemoryCredentialStore,
    /// The secret that the issuer has given to a client which has just registered.
    client_secret: Option<String>,
    /// The address at which the user signs in.
    pub url: Url,
}

impl Authorization {
    /// Returns the port to which the issuer must send the browser back, or 0 if any will do.
    pub fn callback_port(&self) -> u16 {
        self.client.callback_port
    }

    /// Finds the issuer, and registers with it unless the settings name a client. The browser comes back to `port`.
    pub async fn begin_login(&self, port: u16) -> Result<Login, String> {
        let login = self.try_to_begin(port).await.map_err(|error| match error {
            AuthError::RegistrationFailed(_) => format!(
                "{}. If the issuer has given you a client, put its id in the server's settings, as \"oauth\": {{\"clientId\": …}}",
                self.describe(&error)
            ),
            error => self.describe(&error),
        })?;
        let is_loopback = matches!(login.url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        match login.url.scheme() {
            "https" => Ok(login),
            "http" if is_loopback => Ok(login),
            _ => Err("its page for signing in is not at an https address".to_owned()),
        }
    }

    async fn try_to_begin(&self, port: u16) -> Result<Login, AuthError> {
        let (mut manager, store) = self.manager().await?;
        // A client that was registered for Claude Code has this form of address.
        let host = if self.client.callback_port == 0 { "127.0.0.1" } else { "localhost" };
        let redirect = format!("http://{host}:{port}/callback");
        let scopes = self.scopes_with_earlier(manager.select_initial_scopes(&[]).await);
        let mut request =
            AuthorizationRequest::new(&redirect).with_client_name(CLIENT_NAME).with_scopes(&scopes);
        let mut client_secret = None;
        match (&self.client.id, &self.client.metadata_url) {
            (Some(id), _) => request = request.with_preregistered_client(id),
            (None, Some(url)) => request = request.with_client_metadata_url(url),
            (None, None) => {
                let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
                let registered = manager.register_client(CLIENT_NAME, &redirect, &scopes).await?;
                request = request.with_preregistered_client(registered.client_id);
                client_secret = registered.client_secret;
            }
        }
        if let Some(secret) = client_secret.as_ref().or(self.client.secret.as_ref()) {
            request = request.with_client_secret(secret);
        }
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        let url = Url::parse(session.get_authorization_url())
            .map_err(|error| AuthError::OAuthError(error.to_string()))?;
        Ok(Login { authorization: self.clone(), session, store, client_secret, url })
    }

    /// Returns the scopes to ask for. Those of an earlier sign-in are kept, so that asking for more loses none.
    fn scopes_with_earlier(&self, offered: Vec<String>) -> Vec<String> {
        let demanded =
            self.challenge().and_then(|challenge| WWWAuthenticateParams::parse(&challenge, self.url()).scope);
        let mut scopes = if self.client.scopes.is_empty() { offered } else { self.client.scopes.clone() };
        let earlier: Vec<String> =
            serde_json::from_value(self.read().credentials["granted_scopes"].clone()).unwrap_or_default();
        for scope in
            earlier.into_iter().chain(demanded.unwrap_or_default().split_whitespace().map(str::to_owned))
        {
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        scopes
    }
}

impl Login {
    /// Returns whether this address is where the issuer has sent the browser at the end of this sign-in.
    pub fn is_answered_by(&self, callback: &Url) -> bool {
        parameter(callback, "state").is_some_and(|state| Some(state) == parameter(&self.url, "state"))
    }

    /// Exchanges the callback's code for tokens, and stores them.
    pub async fn finish(self, callback: &Url) -> Result<(), String> {
        let authorization = &self.authorization;
        if let Some(error) = parameter(callback, "error") {
            return Err(format!(
                "the issuer has refused it: {error} {}",
                parameter(callback, "error_description").unwrap_or_default()
            ));
        }
        let exchange = async {
            self.session.handle_callback_url(callback.as_str()).await?;
            let _lock = authorization.lock().await.map_err(authorization.file_error())?;
            authorization.save(&self.store, self.client_secret.clone()).await
        };
        exchange.await.map(drop).map_err(|error| authorization.describe(&error))
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
