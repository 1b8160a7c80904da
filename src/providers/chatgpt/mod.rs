//! Signs in with ChatGPT, by OpenAI's flow for open-source programs, and keeps the tokens fresh.
//!
//! An access token lasts an hour. A refresh token works once, so every process that shares hakase's home changes the
//! account's file only while it holds the lock beside it, and reads the file again after taking that lock.

mod id_token;
mod sign_in;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use secrecy::ExposeSecret;
use serde_json::Value;

pub use self::sign_in::SignIn;
use super::http::Http;
use super::reply_builder::text;
use super::{Cause, Failure, FailureScope, Model};
use crate::config::{ChatGptAccount, ChatGptTokens, Home, Key, Network, Remote};
use crate::messages::Timestamp;
use crate::messages::text::one_line;
use crate::sandbox::write_privately;
use crate::web::{read_body, root_cause};

pub const ISSUER: &str = "https://auth.openai.com";
pub const RESOURCE: &str = "https://api.openai.com/v1";
const TOKEN_PATH: &str = "/api/accounts/oauth/token";
const REVOKE_PATH: &str = "/api/accounts/oauth/revoke";
/// A token with less than this left is refreshed. The issuer allows that from about six minutes before its end.
const REFRESH_MARGIN: Duration = Duration::from_secs(300);
const DEFAULT_LIFETIME_SECONDS: u64 = 3_600;
const REQUEST_TIME_LIMIT: Duration = Duration::from_secs(30);
/// The wait for the account's lock. No holder takes this long, unless its process is suspended.
const LOCK_TIME_LIMIT: Duration = Duration::from_secs(45);
const LOCK_POLL: Duration = Duration::from_millis(25);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The errors that say a refresh token will never work again.
const DEAD_TOKEN_ERRORS: &[&str] = &[
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
];

impl Model {
    /// Returns the server with the key to use now, and refreshes the access token first if necessary.
    /// `refused` is an access token that the server has just refused.
    pub(super) async fn signed_in(&self, remote: &Remote, refused: Option<&Key>) -> Result<Remote, Failure> {
        let Some(file) = remote.account.clone() else { return Ok(remote.clone()) };
        let refused = refused.map(|key| key.value.expose_secret().to_owned());
        let mut account = ChatGptAccount::read(&file).ok_or_else(signed_out)?;
        if needs_refresh(&account, refused.as_deref()) {
            let shared = self.shared.clone();
            // A task of its own goes on when the call is cancelled, which would otherwise lose the new refresh token.
            let task = tokio::spawn(async move { refresh(&shared.http, &file, refused.as_deref()).await });
            account = task.await.map_err(|error| Failure::transient(error.to_string()))??;
        }
        self.shared.secrets.add(account.secrets());
        // The user may have signed in elsewhere since the settings were read.
        let is_for_server = Url::parse(&account.resource).is_ok_and(|resource| resource == remote.base_url);
        let tokens = account.tokens.filter(|_| is_for_server).ok_or_else(signed_out)?;
        let key = Key { value: tokens.access.into(), source: "the sign-in".to_owned() };
        Ok(Remote { key: Some(key), ..remote.clone() })
    }
}

/// The result of a sign-out.
pub enum SignOut {
    WasNotSignedIn,
    Revoked,
    /// The tokens are gone from this machine, and the issuer could not be told.
    NotRevoked(Failure),
}

/// Removes the stored tokens, and asks the issuer to revoke them.
pub async fn sign_out(network: &Network, home: &Home) -> Result<SignOut, Failure> {
    let mut file = LockedAccount::open(&home.chatgpt_account()).await?;
    let Some(tokens) = file.account.tokens.take() else { return Ok(SignOut::WasNotSignedIn) };
    let http = Http::new(network);
    let client_id = file.account.client_id.as_deref().unwrap_or_default();
    let form =
        [("token", tokens.refresh.as_str()), ("token_type_hint", "refresh_token"), ("client_id", client_id)];
    let revoked = Issuer { http: &http, address: &file.account.issuer }.post(REVOKE_PATH, &form).await;
    file.save()?;
    Ok(revoked.map_or_else(SignOut::NotRevoked, |_| SignOut::Revoked))
}

fn needs_refresh(account: &ChatGptAccount, refused: Option<&str>) -> bool {
    account.tokens.as_ref().is_some_and(|tokens| {
        tokens.expires.since(Timestamp::now()) < REFRESH_MARGIN || refused == Some(&tokens.access)
    })
}

async fn refresh(http: &Http, path: &Path, refused: Option<&str>) -> Result<ChatGptAccount, Failure> {
    let mut file = LockedAccount::open(path).await?;
    let account = &file.account;
    // Another process may have refreshed it while this one waited for the lock.
    let Some(old) = account.tokens.clone().filter(|_| needs_refresh(account, refused)) else {
        return Ok(file.account);
    };
    let form = [
        ("grant_type", "refresh_token"),
        ("client_id", account.client_id.as_deref().unwrap_or_default()),
        ("refresh_token", &old.refresh),
        ("resource", &account.resource),
    ];
    file.account.tokens = match (Issuer { http, address: &account.issuer }).post(TOKEN_PATH, &form).await {
        Ok(answer) => Some(read_tokens(&answer, Some(&old.refresh))?),
        Err(failure) if DEAD_TOKEN_ERRORS.contains(&failure.server_text.as_str()) => None,
        // The old token still serves for some minutes.
        Err(_) if refused != Some(&old.access) && old.expires > Timestamp::now() => return Ok(file.account),
        Err(failure) => return Err(failure),
    };
    file.save()?;
    Ok(file.account)
}

fn read_tokens(answer: &Value, last_refresh: Option<&str>) -> Result<ChatGptTokens, Failure> {
    let tokens = answer["access_token"].as_str().zip(answer["refresh_token"].as_str().or(last_refresh));
    let (access, refresh) = tokens.ok_or_else(|| Failure::permanent("the sign-in server sent no tokens"))?;
    let lifetime =
        Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(DEFAULT_LIFETIME_SECONDS).min(86_400));
    Ok(ChatGptTokens {
        access: access.to_owned(),
        refresh: refresh.to_owned(),
        expires: Timestamp::now().after(lifetime),
    })
}

fn signed_out() -> Failure {
    Failure::permanent("the sign-in with ChatGPT has ended")
        .caused_by(Cause::Key)
        .with_scope(FailureScope::Provider)
}

/// The account's file, which no other process changes until this is dropped.
struct LockedAccount {
    account: ChatGptAccount,
    path: PathBuf,
    _lock: File,
}

impl LockedAccount {
    async fn open(path: &Path) -> Result<Self, Failure> {
        let cannot_lock = |error| Failure::permanent(format!("{} cannot be locked: {error}", path.display()));
        Home::create_private(path.parent().unwrap_or(path)).map_err(cannot_lock)?;
        let lock = File::create(path.with_extension("lock")).map_err(cannot_lock)?;
        let acquire = async {
            loop {
                match lock.try_lock() {
                    Ok(()) => return Ok(()),
                    Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                    Err(TryLockError::Error(error)) => return Err(cannot_lock(error)),
                }
            }
        };
        let busy = |_| {
            Failure::transient(format!(
                "another hakase, perhaps a suspended one, has locked {}",
                path.display()
            ))
        };
        tokio::time::timeout(LOCK_TIME_LIMIT, acquire).await.map_err(busy)??;
        Ok(Self {
            account: ChatGptAccount::read(path).unwrap_or_default(),
            path: path.to_owned(),
            _lock: lock,
        })
    }

    fn save(&self) -> Result<(), Failure> {
        let written = serde_json::to_vec(&self.account).map_err(std::io::Error::other);
        let written = written.and_then(|json| write_privately(&self.path, &json));
        written.map_err(|error| {
            Failure::permanent(format!("{} cannot be written: {error}", self.path.display()))
        })
    }
}

/// The server that signs users in.
#[derive(Clone, Copy)]
struct Issuer<'a> {
    http: &'a Http,
    address: &'a str,
}

impl Issuer<'_> {
    fn url(self, path: &str) -> Result<Url, Failure> {
        Url::parse(&format!("{}{path}", self.address)).map_err(|error| {
            Failure::permanent(format!("the sign-in server's address is not valid: {error}"))
        })
    }

    async fn get(self, path: &str) -> Result<Value, Failure> {
        self.send(path, Client::get).await
    }

    async fn post(self, path: &str, form: &[(&str, &str)]) -> Result<Value, Failure> {
        self.send(path, |client, url| client.post(url).form(form)).await
    }

    /// Sends a request and returns its JSON answer. For a refusal, the failure's `server_text` is the OAuth
    /// error code. The error's description is not shown, since it may quote a token.
    async fn send(
        self,
        path: &str,
        request: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<Value, Failure> {
        let url = self.url(path)?;
        let unreachable = |error: reqwest::Error| {
            let message =
                format!("the sign-in server at {} cannot be reached: {}", self.address, root_cause(&error));
            Failure::transient(message).caused_by(Cause::Unreachable).with_scope(FailureScope::Provider)
        };
        let request = request(&self.http.client_for(&url)?, url).timeout(REQUEST_TIME_LIMIT);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = read_body(response, MAX_ANSWER_BYTES).await.map_err(unreachable)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let code = one_line(answer["error"].as_str().unwrap_or(text(&answer["error"]["code"])), 60);
        let message = format!("the sign-in server answered {} {code}", status.as_u16()).trim_end().to_owned();
        let failure = match status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            true => Failure::transient(message),
            false => Failure { server_text: code, ..Failure::permanent(message).caused_by(Cause::Key) },
        };
        Err(failure.with_scope(FailureScope::Provider))
    }
}
