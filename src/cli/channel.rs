//! `hakase channel`: sets up, pairs, lists and removes the chat channels.

use std::fs;
use std::io::{self, BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};

use super::setup::{write_private_file, write_settings};
use super::{Context, Error, Result};
use crate::channels::HELP;
use crate::chat;
use crate::config::{ChannelConfig, Channels};
use crate::messages::ChannelKind;
use crate::service::ChannelStatus;
use crate::ui::{self, Tone, keyboard};

const TOKEN_FIELDS: [&str; 2] = ["token", "app_token"];

#[derive(clap::Subcommand)]
pub enum ChannelCommand {
    /// Set a channel up step by step, or give it a new token. Without a terminal, it reads each token from a line of
    /// input
    Add {
        /// telegram, slack or matrix
        kind: ChannelKind,
        /// The folder in which its messages start work [default: this one]
        #[arg(long, value_name = "FOLDER")]
        workspace: Option<PathBuf>,
        /// The address of the service's API; for Matrix, that of the homeserver
        #[arg(long, value_name = "URL")]
        api_url: Option<String>,
    },
    /// Make the person to whom the bot has sent this code an owner
    Pair {
        /// The code
        code: String,
    },
    /// List the channels, their owners, and what is amiss
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Take a channel away, with its tokens. Its sessions stay
    Remove {
        /// telegram, slack or matrix
        kind: ChannelKind,
    },
}

impl ChannelCommand {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("channel")?;
        match self {
            Self::Add { kind, workspace, api_url } => {
                add(context, kind, workspace.as_deref(), api_url).await?
            }
            Self::Pair { code } => pair(context, &code)?,
            Self::List { json: true } => ui::print_json(&context.channel_statuses()?)?,
            Self::List { json: false } => list(context)?,
            Self::Remove { kind } => remove(context, kind)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn add(
    context: &Context,
    kind: ChannelKind,
    workspace: Option<&Path>,
    api_url: Option<String>,
) -> Result<()> {
    let (channels, network) = context.channels()?;
    let earlier = channels.get(kind);
    let workspace = context.folder(workspace.or(earlier.map(|earlier| earlier.workspace.as_path())))?;
    context.check_ready_to_work(&workspace)?;
    eprintln!("{}", instructions(kind));
    let known_url = api_url
        .or(earlier.map(|earlier| earlier.api_url.to_string()))
        .or(ChannelConfig::usual_url(kind).map(str::to_owned));
    let api_url = match known_url {
        Some(url) => url,
        None => read_answer("The homeserver's address: ", false).await?,
    };
    let config = ChannelConfig {
        kind,
        api_url: ChannelConfig::parse_url(&api_url).map_err(Error::Usage)?,
        token: read_answer("The bot's token: ", true).await?.into(),
        app_token: match kind {
            ChannelKind::Slack => Some(read_answer("The app-level token: ", true).await?.into()),
            _ => None,
        },
        owners: earlier.map(|earlier| earlier.owners.clone()).unwrap_or_default(),
        workspace,
    };
    let bot = chat::open(&config, &network).identify().await;
    let bot = bot.map_err(|error| Error::Failed(format!("{kind} was not added, since {error}")))?;
    save(context, &config)?;
    if earlier.is_some_and(|earlier| earlier.api_url != config.api_url) {
        context.forget_channel(kind)?;
    }
    context.prepare_database()?;
    context.start_daemon().await?;
    context.reload_daemon();
    ui::print(&ui::sanitize(&format!(
        "Added {kind} as {bot}. Its tasks work in {}.",
        config.workspace.display()
    )))?;
    if !config.owners.is_empty() {
        return Ok(());
    }
    context
        .note(&format!("send {bot} a direct message. It answers with a code for `hakase channel pair CODE`"));
    if keyboard::is_interactive() {
        pair(context, &read_answer("The code: ", false).await?)?;
    }
    Ok(())
}

fn instructions(kind: ChannelKind) -> &'static str {
    match kind {
        ChannelKind::Telegram => include_str!("templates/telegram.txt"),
        ChannelKind::Slack => include_str!("templates/slack.txt"),
        ChannelKind::Matrix => include_str!("templates/matrix.txt"),
    }
}

async fn read_answer(question: &str, is_secret: bool) -> Result<String> {
    let answer = match (io::stdin().is_terminal(), is_secret) {
        (true, true) => keyboard::read_secret(question)?.ok_or(Error::Cancelled)?,
        (true, false) => {
            eprint!("{question}");
            keyboard::read_line().await.ok_or(Error::Cancelled)?
        }
        (false, _) => io::stdin().lock().lines().next().transpose()?.unwrap_or_default(),
    };
    match answer.trim().trim_start_matches('\u{feff}') {
        "" => {
            Err(Error::Usage(format!("{} is missing", question.trim_end_matches([':', ' ']).to_lowercase())))
        }
        answer => Ok(answer.to_owned()),
    }
}

fn token_file(context: &Context, kind: ChannelKind, field: &str) -> PathBuf {
    context.home.keys().join(format!("{kind}-{field}"))
}

/// Writes the tokens to files that only the user can read, and the rest to the home's settings.
fn save(context: &Context, config: &ChannelConfig) -> Result<()> {
    let mut fields = Map::from_iter([("workspace".to_owned(), json!(config.workspace))]);
    let url = config.api_url.as_str().trim_end_matches('/');
    fields.insert(
        "api_url".to_owned(),
        json!(Some(url).filter(|url| ChannelConfig::usual_url(config.kind) != Some(url))),
    );
    let tokens: [Option<&SecretString>; 2] = [Some(&config.token), config.app_token.as_ref()];
    for (field, token) in TOKEN_FIELDS.into_iter().zip(tokens) {
        let Some(token) = token else { continue };
        let file = token_file(context, config.kind, field);
        write_private_file(&file, token.expose_secret().as_bytes())?;
        fields.insert(field.to_owned(), Value::Null);
        fields.insert(format!("{field}_file"), json!(file));
    }
    write_settings(&context.home.config_file(), &Channels::edited(&context.home, config.kind, Some(fields))?)
}

fn pair(context: &Context, code: &str) -> Result<()> {
    // People paste the whole command that the bot has sent.
    let pairing = context.find_pairing(code.split_whitespace().last().unwrap_or_default())?;
    let kind = pairing.from.channel;
    let (channels, _) = context.channels()?;
    let channel = channels.get(kind).ok_or_else(|| {
        Error::Usage(format!("{kind} is no longer set up; run `hakase channel add {kind}`"))
    })?;
    let mut owners = channel.owners.clone();
    owners.retain(|owner| *owner != pairing.from.user);
    owners.push(pairing.from.user.clone());
    let ids = owners.into_iter().map(|id| id.parse::<i64>().map_or(json!(id), Value::from));
    let fields = Map::from_iter([("allow".to_owned(), ids.collect())]);
    write_settings(&context.home.config_file(), &Channels::edited(&context.home, kind, Some(fields))?)?;
    context.finish_pairing(&pairing, format!("You are paired. {HELP}"))?;
    let person = format!("{} ({})", pairing.user_name, pairing.from.user);
    Ok(ui::print(&ui::sanitize(&format!(
        "{} can now run tasks and approve requests through {kind}.",
        person.trim()
    )))?)
}

/// Says in a few words how a channel stands, and whether that is as it should be.
pub fn describe(status: &ChannelStatus) -> (bool, String) {
    match &status.problem {
        Some(problem) => (false, problem.clone()),
        None if !status.running => {
            (false, "no daemon serves it; `hakase service install` keeps one running".to_owned())
        }
        None if status.owners.is_empty() => {
            (false, "it has no owner; write to the bot to get a code".to_owned())
        }
        None => (true, "connected".to_owned()),
    }
}

fn list(context: &Context) -> Result<()> {
    let statuses = context.channel_statuses()?;
    if statuses.is_empty() {
        context.note("there are no channels; `hakase channel add telegram` sets one up");
        return Ok(());
    }
    let row = |status: &ChannelStatus| {
        let (is_well, state) = describe(status);
        [
            (Tone::Name, status.kind.clone()),
            (Tone::Plain, status.owners.join(", ")),
            (
                Tone::Quiet,
                status.workspace.as_ref().map(|folder| folder.display().to_string()).unwrap_or_default(),
            ),
            (if is_well { Tone::Good } else { Tone::Warning }, state),
        ]
    };
    Ok(ui::print(&ui::table(
        context.palette(),
        ["CHANNEL", "OWNERS", "WORKSPACE", "STATE"],
        statuses.iter().map(row).collect(),
    ))?)
}

fn remove(context: &Context, kind: ChannelKind) -> Result<()> {
    if context.channel_statuses()?.iter().all(|status| status.kind != kind.name()) {
        return Err(Error::Usage(format!("{kind} is not set up; `hakase channel list` shows what is")));
    }
    write_settings(&context.home.config_file(), &Channels::edited(&context.home, kind, None)?)?;
    for field in TOKEN_FIELDS {
        let _ = fs::remove_file(token_file(context, kind, field));
    }
    context.forget_channel(kind)?;
    Ok(ui::print(&format!("Removed {kind}. Its token stays valid until you revoke it there."))?)
}
