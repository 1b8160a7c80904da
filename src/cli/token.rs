//! `hakase token`: creates, lists and revokes the tokens of the HTTP API.

use std::process::ExitCode;

use serde_json::json;

use super::{Context, Result};
use crate::messages::Timestamp;
use crate::service::{Scope, Token};
use crate::ui::{self, Tone};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a new token; it cannot be shown again
    Create {
        /// What to call it
        name: String,
        /// Allow only runs:read, runs:write or approve; may be repeated [default: all three]
        #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
        scope: Vec<Scope>,
    },
    /// List the tokens, and the browsers that are signed in
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make a token invalid at once
    Revoke {
        /// Its name
        name: String,
    },
}

impl TokenCommand {
    pub fn execute(self, context: &Context) -> Result {
        match self {
            Self::Create { name, scope } => ui::print(&context.create_token(&name, &scope)?)?,
            Self::List { json } => list(context, json)?,
            Self::Revoke { name } => {
                context.revoke_token(&name)?;
                context.note(&format!("the token \"{name}\" is revoked"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(context: &Context, json: bool) -> Result<()> {
    let tokens = context.tokens()?;
    let to_json = |Token { name, scopes, created, expires, .. }: &Token| json!({"name": name, "scopes": scopes, "created": created.rfc3339(), "expires": expires.map(Timestamp::rfc3339)});
    let row = |token: &Token| {
        let scopes: Vec<&str> = token.scopes.iter().map(|scope| scope.name()).collect();
        [
            (Tone::Name, token.name.clone()),
            (Tone::Plain, scopes.join(", ")),
            (Tone::Quiet, token.created.local()),
            (Tone::Quiet, token.expires.map_or("never".to_owned(), Timestamp::local)),
        ]
    };
    if json {
        ui::print_json(&Vec::from_iter(tokens.iter().map(to_json)))?;
    } else if tokens.is_empty() {
        context.note("there are no tokens; `hakase token create NAME` makes one");
    } else {
        let header = ["NAME", "SCOPES", "CREATED", "EXPIRES"];
        ui::print(&ui::table(context.palette(), header, tokens.iter().map(row).collect()))?;
    }
    Ok(())
}
