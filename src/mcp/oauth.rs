//! Keeps the user's sign-in to a server, and gives each request its token.
//!
//! The tokens lie in a private file in hakase's home, which every process reads. A refresh token may work only once, so
//! a refresh holds a lock on that file, and is not made if another process has made it meanwhile.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
    OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest, StoredCredentials,
};
use tokio_util::task::TaskTracker;

use crate::config::{Home, McpSignIn, Network, OAuthClient, Secrets};
use crate::messages::Timestamp;
use crate::messages::text::one_line;
use crate::sandbox::write_privately;
use crate::web::{Clients, read_body, root_cause};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// A token is renewed this many seconds before it expires.
const EXPIRY_MARGIN_SECONDS: u64 = 30;

/// The sign-in to one server.
#[derive(Clone)]
pub struct Authorization {
    url: Url,
    pub(super) client: OAuthClient,
    file: PathBuf,
    http: Arc<IssuerClient>,
    secrets: Secrets,
    /// The tasks that shutdown waits for.
    cleanup_tasks: TaskTracker,
}

/// Makes the requests of a sign-in with the user's proxy and certificates.
struct IssuerClient(Clients);

impl Authorization {
    pub fn new(
        url: &Url,
        client: &OAuthClient,
        home: &Home,
        network: &Network,
        secrets: &Secrets,
        cleanup_tasks: &TaskTracker,
    ) -> Self {
        Self {
            url: url.clone(),
            client: client.clone(),
            file: McpSignIn::file(home, url),
            http: Arc::new(IssuerClient(Clients::new(network))),
            secrets: secrets.clone(),
            cleanup_tasks: cleanup_tasks.clone(),
        }
    }

    /// Returns the token for a request, after renewing one that is about to expire. It is `None` if nobody has signed in.
    pub async fn token(&self) -> Result<Option<String>, String> {
        let sign_in = self.read();
        let Some(token) = sign_in.access_token() else { return Ok(None) };
        let received = sign_in.credentials["token_received_at"].as_u64();
        let lifetime = sign_in.credentials["token_response"]["expires_in"].as_u64();
        let is_due = received.zip(lifetime).is_some_and(|(received, lifetime)| {
            (Timestamp::now().0 / 1000) as u64
                >= (received + lifetime).saturating_sub(EXPIRY_MARGIN_SECONDS.min(lifetime / 2))
        });
        match is_due {
            true => Ok(Some(self.renew(token).await?.unwrap_or_else(|| token.to_owned()))),
            false => Ok(Some(token.to_owned())),
        }
    }

    /// Returns a token in place of one that no longer works, or `None` if the user must sign in again.
    pub async fn renew(&self, stale: &str) -> Result<Option<String>, String> {
        let authorization = self.clone();
        let stale = stale.to_owned();
        // A refresh that was dropped halfway would lose the new tokens, so it runs as a task of its own.
        let renewal = self.cleanup_tasks.spawn(async move { authorization.renew_under_lock(&stale).await });
        renewal
            .await
            .map_err(|error| error.to_string())?
            .map_err(|error| format!("its sign-in could not be renewed: {}", self.describe(&error)))
    }

    /// Notes what the server has asked for in its latest refusal, so that the next sign-in asks the issuer for that.
    pub fn note_challenge(&self, challenge: &str) {
        // Without the note, a sign-in finds the issuer at its usual address.
        let _ = write_privately(&self.file.with_extension("challenge"), challenge.as_bytes());
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn challenge(&self) -> Option<String> {
        fs::read_to_string(self.file.with_extension("challenge")).ok()
    }

    /// Deletes the tokens, and returns whether there were any.
    pub async fn sign_out(&self) -> io::Result<bool> {
        let _lock = self.lock().await?;
        let _ = fs::remove_file(self.file.with_extension("challenge"));
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    pub(super) fn read(&self) -> McpSignIn {
        let sign_in = McpSignIn::read(&self.file);
        // Another process may have stored tokens since this one read its settings.
        if sign_in.access_token().is_some_and(|token| !self.secrets.occur_in(token)) {
            self.secrets.add(sign_in.secrets());
        }
        sign_in
    }

    /// Returns the library's client for the issuer, and the store in which it leaves its tokens.
    pub(super) async fn manager(&self) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.url.clone(), self.http.clone()).await?;
        let store = InMemoryCredentialStore::new();
        manager.set_credential_store(store.clone());
        let found = manager.resolve_metadata_from_challenge(self.challenge().as_deref()).await?;
        manager.set_metadata(found.metadata);
        Ok((manager, store))
    }

    /// Stores the tokens that the library has obtained. The caller must hold the lock.
    pub(super) async fn save(
        &self,
        store: &InMemoryCredentialStore,
        client_secret: Option<String>,
    ) -> Result<McpSignIn, AuthError> {
        let credentials =
            serde_json::to_value(store.load().await?).map_err(io::Error::from).map_err(self.file_error())?;
        let sign_in = McpSignIn { credentials, client_secret };
        self.secrets.add(sign_in.secrets());
        let bytes = serde_json::to_vec(&sign_in).map_err(io::Error::from).map_err(self.file_error())?;
        write_privately(&self.file, &bytes).map_err(self.file_error())?;
        Ok(sign_in)
    }

    /// Waits for the lock on the tokens, which is held until the file that is returned is closed.
    pub(super) async fn lock(&self) -> io::Result<File> {
        Home::create_private(self.file.parent().unwrap_or(&self.file))?;
        let file = File::create(self.file.with_extension("lock"))?;
        tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
    }

    pub(super) fn describe(&self, error: &AuthError) -> String {
        self.secrets.hide(&one_line(&error.to_string(), 400)).into_owned()
    }

    pub(super) fn file_error(&self) -> impl Fn(io::Error) -> AuthError {
        |error| AuthError::InternalError(format!("{} cannot be written: {error}", self.file.display()))
    }

    async fn renew_under_lock(&self, stale: &str) -> Result<Option<String>, AuthError> {
        let _lock = self.lock().await.map_err(self.file_error())?;
        let sign_in = self.read();
        if sign_in.access_token() != Some(stale) {
            return Ok(sign_in.access_token().map(str::to_owned));
        }
        let has_refresh_token = sign_in.credentials["token_response"]["refresh_token"].is_string();
        let stored = serde_json::from_value::<StoredCredentials>(sign_in.credentials).ok();
        let Some(stored) = stored.filter(|_| has_refresh_token) else { return Ok(None) };
        let (mut manager, store) = self.manager().await?;
        let mut client = OAuthClientConfig::new(&stored.client_id, self.url.as_str());
        client.client_secret = self.client.secret.clone().or(sign_in.client_secret.clone());
        manager.configure_client(client)?;
        store.save(stored).await?;
        match manager.refresh_token().await {
            Ok(_) => Ok(self.save(&store, sign_in.client_secret).await?.access_token().map(str::to_owned)),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl OAuthHttpClient for IssuerClient {
    fn execute(&self, OAuthHttpRequest { request, .. }: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let mut request = reqwest::Request::try_from(request)?;
            *request.timeout_mut() = Some(REQUEST_TIMEOUT);
            let failed = |error: reqwest::Error| root_cause(&error.without_url());
            let response = self.0.for_url(request.url())?.execute(request).await.map_err(failed)?;
            let mut answer = http::Response::new(Vec::new());
            *answer.status_mut() = response.status();
            *answer.headers_mut() = response.headers().clone();
            *answer.body_mut() = read_body(response, MAX_RESPONSE_BYTES).await.map_err(failed)?;
            Ok(answer)
        })
    }
}
