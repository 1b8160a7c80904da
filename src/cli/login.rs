//! `hakase login` and `hakase logout`: sign in to a ChatGPT plan, and out again.

use std::net::Ipv4Addr;
use std::process::ExitCode;

use tokio::net::TcpListener;

use super::{Context, Error, Result, browser, setup};
use crate::config::{ChatGptAccount, Network, Provider};
use crate::providers::Failure;
use crate::providers::chatgpt::{self, SignIn, SignOut};
use crate::ui;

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
        let callback =
            browser::sign_in(context, "ChatGPT", &url, &listener, &|url| sign_in.is_answered_by(url)).await?;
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
