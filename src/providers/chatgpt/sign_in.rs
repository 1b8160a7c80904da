//! Performs one sign-in: builds the address that the user opens, and exchanges the code that comes back.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Url;
use ring::digest::{SHA256, digest};

use super::id_token::{self, Expected};
use super::{Issuer, LockedAccount, TOKEN_PATH, read_tokens};
use crate::config::{ChatGptAccount, Home, Network};
use crate::messages::Digest;
use crate::messages::text::one_line;
use crate::providers::Failure;
use crate::providers::http::Http;
use crate::providers::reply_builder::text;

const AUTHORIZE_PATH: &str = "/api/accounts/authorize";
const KEYS_PATH: &str = "/.well-known/jwks.json";
/// A program that has no client id yet gives this one, and the callback brings its own.
const UNREGISTERED_CLIENT: &str = "dynamic_agent_client";
const IDENTITY_SCOPES: &str = "openid profile email offline_access resource.invoke";
/// Without this scope the tokens do not let the plan be used.
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";

/// A sign-in that has begun and waits for the browser's callback.
pub struct SignIn {
    http: Http,
    home: Home,
    /// The account that will be stored. A sign-in that fails leaves the stored tokens as they are.
    account: ChatGptAccount,
    redirect_uri: String,
    state: String,
    nonce: String,
    code_verifier: String,
}

impl SignIn {
    /// Begins a sign-in that sends the browser back to `port` on this machine.
    pub async fn begin(
        network: &Network,
        home: &Home,
        issuer: &str,
        resource: &str,
        port: u16,
    ) -> Result<Self, Failure> {
        let mut file = LockedAccount::open(&home.chatgpt_account()).await?;
        if file.account.host_id.is_empty() {
            file.account.host_id = format!("urn:uuid:{}", uuid(&random()?));
            file.save()?;
        }
        let account = ChatGptAccount {
            issuer: issuer.to_owned(),
            resource: resource.to_owned(),
            client_id: file.account.client_id.filter(|_| file.account.issuer == issuer),
            host_id: file.account.host_id,
            ..ChatGptAccount::default()
        };
        Ok(Self {
            http: Http::new(network),
            home: home.clone(),
            account,
            redirect_uri: format!("http://127.0.0.1:{port}/auth/callback"),
            state: random()?,
            nonce: random()?,
            code_verifier: random()?,
        })
    }

    /// Makes the sign-in register a new client. A client id belongs to one account, so another account needs
    /// a new one.
    pub fn forget_client(&mut self) {
        self.account.client_id = None;
    }

    /// Returns the address that the user opens in a browser.
    pub fn url(&self) -> Result<Url, Failure> {
        let mut url = self.issuer().url(AUTHORIZE_PATH)?;
        let client_id = self.account.client_id.as_deref();
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, self.code_verifier.as_bytes()));
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", client_id.unwrap_or(UNREGISTERED_CLIENT)),
                ("ext_agent_host_id", &self.account.host_id),
                ("redirect_uri", &self.redirect_uri),
                ("resource", &self.account.resource),
                ("scope", &format!("{IDENTITY_SCOPES} {PLAN_SCOPE}")),
                ("state", &self.state),
                ("nonce", &self.nonce),
                ("code_challenge", &challenge),
                ("code_challenge_method", "S256"),
            ])
            .extend_pairs(client_id.is_none().then_some(("agent_name_hint", "hakase")));
        Ok(url)
    }

    /// Returns whether this sign-in, and no other, sent the browser to the callback address.
    pub fn is_answered_by(&self, callback: &Url) -> bool {
        let is_answer = parameter(callback, "code").or(parameter(callback, "error")).is_some();
        is_answer && parameter(callback, "state").as_ref() == Some(&self.state)
    }

    /// Exchanges the code for tokens, checks whose they are, and stores them.
    pub async fn finish(mut self, callback: &Url) -> Result<ChatGptAccount, Failure> {
        if !self.is_answered_by(callback) {
            return Err(Failure::permanent("that address belongs to another sign-in"));
        }
        if let Some(error) = parameter(callback, "error") {
            return Err(Failure::permanent(format!("the sign-in was refused ({})", one_line(&error, 60))));
        }
        let client_id = match (self.account.client_id.take(), parameter(callback, "client_id")) {
            (Some(ours), Some(other)) if ours != other => {
                return Err(Failure::permanent(
                    "the sign-in came back for another client; try --new-account",
                ));
            }
            (ours, issued) => ours
                .or(issued)
                .ok_or_else(|| Failure::permanent("the sign-in came back with no client id"))?,
        };
        self.account.client_id = Some(client_id.clone());
        let granted = self.exchange(&client_id, &parameter(callback, "code").unwrap_or_default()).await;

        let mut file = LockedAccount::open(&self.home.chatgpt_account()).await?;
        // After a failure the next try uses the same client, so that the user's settings do not fill with them.
        if granted.is_ok() || file.account.tokens.is_none() {
            file.account = self.account;
            file.save()?;
        }
        granted.map(|()| file.account)
    }

    async fn exchange(&mut self, client_id: &str, code: &str) -> Result<(), Failure> {
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", client_id),
            ("code", code),
            ("code_verifier", &self.code_verifier),
            ("redirect_uri", &self.redirect_uri),
            ("resource", &self.account.resource),
        ];
        let answer = self.issuer().post(TOKEN_PATH, &form).await.map_err(|failure| {
            match failure.server_text.as_str() {
                "invalid_grant" => failure
                    .with_remedy("It needs a ChatGPT Plus or Pro plan. If you have one, sign in again."),
                _ => failure,
            }
        })?;
        let keys = self.issuer().get(KEYS_PATH).await?;
        let expected = Expected { issuer: &self.account.issuer, audience: client_id, nonce: &self.nonce };
        let claims = id_token::verify(text(&answer["id_token"]), &keys, &expected).map_err(|problem| {
            Failure::permanent(format!("the sign-in is not accepted, since its ID token {problem}"))
        })?;
        if !text(&answer["scope"]).split(' ').any(|scope| scope == PLAN_SCOPE) {
            let failure = Failure::permanent("the sign-in does not let hakase use your ChatGPT plan");
            return Err(failure.with_remedy("Sign in again with --new-account, and allow that."));
        }
        self.account.email = claims["email"].as_str().map(str::to_owned);
        self.account.tokens = Some(read_tokens(&answer, None)?);
        Ok(())
    }

    fn issuer(&self) -> Issuer<'_> {
        Issuer { http: &self.http, address: &self.account.issuer }
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
}

/// Returns 64 hexadecimal digits.
fn random() -> Result<String, Failure> {
    let digest = Digest::random()
        .map_err(|error| Failure::permanent(format!("the system gives no random numbers: {error}")))?;
    Ok(digest.to_string())
}

/// Returns a version 4 UUID that is made of these random digits.
fn uuid(digits: &str) -> String {
    let template = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".chars().zip(digits.chars());
    template.map(|(symbol, digit)| if symbol == 'x' { digit } else { symbol }).collect()
}
