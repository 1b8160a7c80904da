//! Makes, checks and revokes the tokens of the HTTP API.
//!
//! A token is never stored. Its digest names a file that says what it may do, so a revocation holds at once in every
//! process. A sign-in code is a token that can do one thing, once: be exchanged for a browser's token.

use std::fs;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Result, Service};
use crate::config::Home;
use crate::messages::text::{clip, did_you_mean, is_one_line};
use crate::messages::{Digest, SessionId, Timestamp};
use crate::sandbox::write_privately;

const MAX_NAME_CHARS: usize = 60;
const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const BROWSER_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// Something that a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TokenScope)]
pub enum Scope {
    #[serde(rename = "runs:read")]
    Read,
    #[serde(rename = "runs:write")]
    Write,
    #[serde(rename = "approve")]
    Approve,
}

/// What is known of a token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scopes: Vec<Scope>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub is_sign_in_code: bool,
    #[serde(skip)]
    file: PathBuf,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Approve];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "runs:read",
            Self::Write => "runs:write",
            Self::Approve => "approve",
        }
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        let known = Self::ALL.into_iter().find(|scope| scope.name().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| format!("the scopes are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Token {
    /// Returns whether it has neither been revoked nor expired since it was checked.
    pub fn is_valid(&self) -> bool {
        self.expires.is_none_or(|expires| expires > Timestamp::now()) && self.file.exists()
    }

    /// Returns whether a link of `hakase web` has given it to a browser. Only such a token expires.
    pub fn is_of_browser(&self) -> bool {
        self.expires.is_some()
    }

    pub fn revoke(&self) -> Result<()> {
        Ok(fs::remove_file(&self.file)?)
    }

    /// Reads a token's file, and removes it if the token has expired.
    fn read(file: PathBuf) -> Option<Self> {
        let stored: Self = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        let token = Self { file, ..stored };
        if !token.is_valid() {
            let _ = token.revoke();
            return None;
        }
        Some(token)
    }
}

impl Service {
    /// Returns a new token, which cannot be shown again. With no scopes, it has all.
    pub fn create_token(&self, name: &str, scopes: &[Scope]) -> Result<String> {
        self.require_user("token")?;
        let name = name.trim();
        if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || !is_one_line(name) {
            return Err(Error::Invalid(format!(
                "a token's name is one line of 1 to {MAX_NAME_CHARS} characters"
            )));
        }
        if self.tokens()?.iter().any(|token| token.name == name) {
            return Err(Error::Invalid(format!(
                "there is already a token \"{name}\"; revoke it, or choose another name"
            )));
        }
        let scopes = Scope::ALL.into_iter().filter(|scope| scopes.is_empty() || scopes.contains(scope));
        self.issue(Token { scopes: scopes.collect(), ..blank(name.to_owned(), None) })
    }

    /// Returns the tokens that are valid, the oldest first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.require_user("token")?;
        let files = fs::read_dir(self.home.tokens()).into_iter().flatten().flatten();
        let mut tokens: Vec<Token> = files.filter_map(|file| Token::read(file.path())).collect();
        tokens.retain(|token| !token.is_sign_in_code);
        tokens.sort_by_key(|token| token.created);
        Ok(tokens)
    }

    pub fn revoke_token(&self, name: &str) -> Result<()> {
        let (named, others): (Vec<_>, Vec<_>) =
            self.tokens()?.into_iter().partition(|token| token.name == name.trim());
        if named.is_empty() {
            let hint = did_you_mean(name, others.iter().map(|token| token.name.as_str()));
            return Err(Error::NotFound(format!(
                "`hakase token list` has no token \"{}\"{hint}",
                clip(name, 60)
            )));
        }
        named.iter().try_for_each(Token::revoke)
    }

    /// Returns what is known of this token, if it is valid.
    pub fn check_token(&self, secret: &str) -> Option<Token> {
        Token::read(self.token_file(secret))
    }

    /// Returns a code with which one browser can sign in. A link shows in a list of processes and in the browser's
    /// history, so it must not hold a token.
    pub fn create_sign_in_code(&self) -> Result<String> {
        self.require_user("web")?;
        // Listing removes the codes that were never used.
        self.tokens()?;
        self.issue(Token { is_sign_in_code: true, ..blank(String::new(), Some(CODE_LIFETIME)) })
    }

    /// Uses a sign-in code up, and returns a token with all scopes.
    pub fn sign_in(&self, code: &Token) -> Result<String> {
        // Of two requests with one code, only one can remove its file.
        if !code.is_sign_in_code || code.revoke().is_err() {
            return Err(Error::Conflict(
                "that is not an unused sign-in code; `hakase web` makes one".to_owned(),
            ));
        }
        let name = format!("browser-{}", SessionId::random());
        self.issue(Token { scopes: Scope::ALL.to_vec(), ..blank(name, Some(BROWSER_LIFETIME)) })
    }

    fn issue(&self, token: Token) -> Result<String> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let random =
            random.map_err(|_| Error::Failed("the system has no source of randomness".to_owned()))?;
        let mut secret = base64::engine::general_purpose::STANDARD.encode(random.expose());
        secret.retain(|character| character.is_ascii_alphanumeric());
        // The sandbox knows this prefix, and withholds a variable that holds such a token.
        let secret = format!("hakase_api_{secret}");
        Home::create_private(&self.home.tokens())?;
        write_privately(
            &self.token_file(&secret),
            &serde_json::to_vec(&token).map_err(std::io::Error::other)?,
        )?;
        Ok(secret)
    }

    fn token_file(&self, secret: &str) -> PathBuf {
        self.home.tokens().join(Digest::of(secret.as_bytes()).as_str())
    }
}

/// Returns a token that may do nothing.
fn blank(name: String, lifetime: Option<Duration>) -> Token {
    let created = Timestamp::now();
    let expires = lifetime.map(|lifetime| created.after(lifetime));
    Token { name, scopes: Vec::new(), created, expires, is_sign_in_code: false, file: PathBuf::new() }
}
