//! The user's sign-in with ChatGPT, as it is stored in hakase's home.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::messages::Timestamp;

/// A stored ChatGPT sign-in. It does not implement `Debug`, so that no log can show its tokens.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChatGptAccount {
    /// The server that signed the user in.
    pub issuer: String,
    /// The address of the API that the tokens are for. They go to no other.
    pub resource: String,
    /// An id by which the issuer knows this machine. It is not a credential.
    pub host_id: String,
    /// The id that the issuer gives at the first sign-in. It is kept after a sign-out.
    pub client_id: Option<String>,
    pub email: Option<String>,
    /// The tokens, which are `None` while the user is signed out.
    pub tokens: Option<ChatGptTokens>,
}

/// The OAuth tokens of a sign-in.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChatGptTokens {
    pub access: String,
    /// The refresh token. It works only once, and each refresh returns the next one.
    pub refresh: String,
    pub expires: Timestamp,
}

impl ChatGptAccount {
    /// Reads the stored account. A file that is missing or damaged means that nobody has signed in.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    /// Returns the tokens, so that they can be hidden in output.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.tokens.iter().flat_map(|tokens| [tokens.access.clone(), tokens.refresh.clone()])
    }

    pub(super) fn signed_in(settings: &Settings) -> Option<Self> {
        Self::read(&settings.home.as_ref()?.chatgpt_account()).filter(|account| account.tokens.is_some())
    }
}
