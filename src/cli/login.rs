//! `hakase login` and `hakase logout`: sign in to a ChatGPT plan, and out again.
//!
//! The user signs in with a browser, which is then redirected to a callback address on a loopback port of
//! this process. A browser on another machine cannot reach that port, so the user can also paste the address.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{Context, Error, Result, setup};
use crate::config::{ChatGptAccount, Network, Provider};
use crate::providers::Failure;
use crate::providers::chatgpt::{self, SignIn, SignOut};
use crate::sandbox::KeeperPool;
use crate::ui::{self, keyboard};

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
const MAX_REQUEST_BYTES: u64 = 64 * 1024;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Service {
    #[default]
    Chatgpt,
}

#[derive(Default, clap::Args)]
pub struct Login {
    /// The subscription to use
    #[arg(ignore_case = true)]
    service: Service,
    /// Sign in with another account or workspace than the last time
    #[arg(long)]
    new_account: bool,
    /// The sign-in server, in place of OpenAI's
    #[arg(long, hide = true, value_name = "URL", requires = "resource")]
    issuer: Option<String>,
    /// The API that its tokens are for
    #[arg(long, hide = true, value_name = "URL", requires = "issuer")]
    resource: Option<String>,
}

#[derive(clap::Args)]
pub struct Logout {
    /// The subscription; there is only one kind
    #[arg(ignore_case = true)]
    service: Option<Service>,
}

impl Login {
    pub async fn execute(self, context: &Context) -> Result {
        self.sign_in(context).await?;
        let in_use =
            context.connection(&context.current_folder()?).map(|connection| connection.model.provider);
        ui::print(match in_use {
            Ok(Provider::ChatGpt) => setup::TRY_IT,
            _ => {
                "Your settings or a key in the environment choose another provider. To use the plan: hakase setup --provider chatgpt"
            }
        })?;
        Ok(ExitCode::SUCCESS)
    }

    async fn sign_in(self, context: &Context) -> Result<()> {
        context.require_user("login")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let issuer = self.issuer.as_deref().unwrap_or(chatgpt::ISSUER).trim_end_matches('/');
        let resource = self.resource.as_deref().unwrap_or(chatgpt::RESOURCE);
        let network = network(context)?;
        let port = listener.local_addr()?.port();
        let mut sign_in =
            SignIn::begin(&network, &context.home, issuer, resource, port).await.map_err(to_error)?;
        if self.new_account {
            sign_in.forget_client();
        }
        let url = sign_in.url().map_err(to_error)?;
        eprintln!(
            "Continue with ChatGPT at this address:\n\n{url}\n\nIf your browser is on another machine, it ends at a page \
             that does not load. Paste that page's address here."
        );
        if keyboard::is_interactive() && context.env.get("SSH_CONNECTION").is_none() {
            KeeperPool::new(&context.env, &context.secrets(context.home.path()))
                .open_in_browser(url.as_str());
        }
        let callback = tokio::select! {
            callback = callback_from_browser(&listener, &sign_in) => callback?,
            callback = callback_from_paste(context, &sign_in) => callback,
            () = tokio::time::sleep(TIME_LIMIT) => {
                return Err(Error::Failed("nobody signed in within 15 minutes; run this again".to_owned()));
            }
        };
        let account = sign_in.finish(&callback).await.map_err(to_error)?;
        let who = account.email.map(|email| format!(" as {}", ui::sanitize(&email))).unwrap_or_default();
        Ok(ui::print(&format!(
            "Signed in{who}. Provider \"chatgpt\" now uses your plan; you manage that at https://chatgpt.com/settings/usage"
        ))?)
    }
}

/// Signs the user in, unless tokens are already stored. `hakase setup` calls this.
pub async fn sign_in_if_needed(context: &Context) -> Result<()> {
    match ChatGptAccount::read(&context.home.chatgpt_account()).and_then(|account| account.tokens) {
        Some(_) => Ok(()),
        None => Login::default().sign_in(context).await,
    }
}

impl Logout {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("logout")?;
        match chatgpt::sign_out(&network(context)?, &context.home).await.map_err(to_error)? {
            SignOut::WasNotSignedIn => context.note("you were not signed in"),
            SignOut::Revoked => ui::print("Signed out of ChatGPT.")?,
            SignOut::NotRevoked(failure) => context.warn(&format!(
                "you are signed out on this machine, but {failure}. Disconnect hakase in ChatGPT's settings too"
            )),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn network(context: &Context) -> Result<Network> {
    Ok(context.mcp_config(&context.current_folder()?)?.network)
}

fn to_error(failure: Failure) -> Error {
    Error::Failed(failure.message)
}

/// Waits until the browser requests the callback address. It serves connections concurrently, since a browser
/// opens spare ones on which it sends nothing.
async fn callback_from_browser(listener: &TcpListener, sign_in: &SignIn) -> io::Result<Url> {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => connections.push(answer_request(accepted?.0, sign_in)),
            Some(callback) = connections.next() => if let Some(callback) = callback {
                return Ok(callback);
            },
        }
    }
}

/// Answers one request. Returns its address if that is the sign-in's callback.
async fn answer_request(mut connection: TcpStream, sign_in: &SignIn) -> Option<Url> {
    let mut lines = BufReader::new((&mut connection).take(MAX_REQUEST_BYTES)).lines();
    let first_line = lines.next_line().await.ok()??;
    // Skip the headers.
    while !lines.next_line().await.ok()??.is_empty() {}
    let callback = Url::parse(&format!("http://127.0.0.1{}", first_line.split(' ').nth(1)?)).ok();
    let callback = callback.filter(|callback| sign_in.is_answered_by(callback));
    let (status, text) = match callback {
        Some(_) => ("200 OK", "You can close this page, and go back to hakase."),
        None => ("400 Bad Request", "This is not the sign-in that hakase is waiting for."),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}",
        text.len()
    );
    let _ = connection.write_all(response.as_bytes()).await;
    callback
}

/// Waits until the user pastes the callback address. If standard input ends first, this never resolves, since
/// the browser may still call.
async fn callback_from_paste(context: &Context, sign_in: &SignIn) -> Url {
    while let Some(line) = next_line().await {
        // Some browsers leave the scheme out of an address that is copied.
        let address = line.trim().trim_matches(['"', '\'', '<', '>']).trim_start_matches("http://");
        match Url::parse(&format!("http://{address}"))
            .ok()
            .filter(|callback| sign_in.is_answered_by(callback))
        {
            Some(callback) => return callback,
            None => context.warn(
                "that is not where this sign-in ended; paste the whole address, from http://127.0.0.1 on",
            ),
        }
    }
    std::future::pending().await
}

async fn next_line() -> Option<String> {
    if io::stdin().is_terminal() {
        return keyboard::read_line().await;
    }
    tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await.ok()?
}
