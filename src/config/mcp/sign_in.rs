//! The user's sign-in to an MCP server, as it is stored in hakase's home.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::home::Home;
use crate::messages::Digest;

/// What is stored for one server's address. It does not implement `Debug`, so that no log can show its tokens.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct McpSignIn {
    /// The client's id, the tokens and their issuer, in the form of the MCP library. It is null until a sign-in.
    pub credentials: Value,
    /// The secret that the issuer gave to the client when it registered.
    pub client_secret: Option<String>,
}

impl McpSignIn {
    /// Returns the file for the server at this address. Tokens go by the address and not by the server's name, so a
    /// project cannot get them by giving that name to a server of its own.
    pub fn file(home: &Home, url: &Url) -> PathBuf {
        folder(home).join(format!("{}.json", Digest::of(url.as_str().as_bytes()).short()))
    }

    /// Reads a sign-in. A file that is missing or damaged means that nobody has signed in.
    pub fn read(file: &Path) -> Self {
        fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn access_token(&self) -> Option<&str> {
        self.credentials["token_response"]["access_token"].as_str()
    }

    /// Returns the tokens and the client's secret, so that they can be hidden in output.
    pub fn secrets(&self) -> Vec<String> {
        let refresh_token = self.credentials["token_response"]["refresh_token"].as_str();
        [self.access_token(), refresh_token, self.client_secret.as_deref()]
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .collect()
    }

    /// Returns the secrets of every stored sign-in.
    pub(super) fn all_secrets(home: &Home) -> Vec<String> {
        let files = fs::read_dir(folder(home)).into_iter().flatten().flatten();
        files.flat_map(|file| Self::read(&file.path()).secrets()).collect()
    }
}

fn folder(home: &Home) -> PathBuf {
    home.keys().join("mcp")
}
