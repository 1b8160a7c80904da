//! The user's sign-in with ChatGPT, as it is stored in hakase's home.

use std::path::Path;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};

use super::{ConfigError, Remote, Settings};
use crate::messages::Timestamp;

/// It has no `Debug`, so that no log can show its tokens.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChatGptAccount {
    /// The server that signed the user in.
    pub issuer: String,
    /// The address of the API that the tokens are for. They go to no other.
    pub resource: String,
    /// Names this machine to the issuer. It is no credential.
    pub host_id: String,
    /// The issuer gives this at the first sign-in. It outlasts a sign-out.
    pub client_id: Option<String>,
    pub email: Option<String>,
    /// `None` while the user is signed out.
    pub tokens: Option<ChatGptTokens>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChatGptTokens {
    pub access: String,
    /// It works once, and each refresh brings the next.
    pub refresh: String,
    pub expires: Timestamp,
}

impl ChatGptAccount {
    /// A file that is missing or damaged means that nobody has signed in.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.tokens.iter().flat_map(|tokens| [tokens.access.clone(), tokens.refresh.clone()])
    }

    pub(super) fn signed_in(settings: &Settings) -> Option<Self> {
        Self::read(&settings.home.as_ref()?.chatgpt_account()).filter(|account| account.tokens.is_some())
    }
}

/// The server of provider `chatgpt`. No setting can change it, since it gets the tokens.
pub(super) fn remote(settings: &Settings) -> Result<Remote, ConfigError> {
    let base_url = ChatGptAccount::signed_in(settings).and_then(|account| Url::parse(&account.resource).ok());
    let base_url = base_url.ok_or_else(|| {
        ConfigError("provider \"chatgpt\" needs a sign-in. Run `hakase login chatgpt`".to_owned())
    })?;
    let account = settings.home.as_ref().map(|home| home.chatgpt_account());
    Ok(Remote { base_url, key: None, headers: HeaderMap::new(), account })
}
