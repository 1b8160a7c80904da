//! `hakase mcp`: adds MCP servers to the settings in home, removes them, shows their state, and signs in to them.
//! `serve` makes hakase one itself.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Map, Value, json};

use tokio::net::TcpListener;

use super::json_rpc::{self, UnknownId};
use super::{Context, Error, Result, browser, debug_log, setup};
use crate::config::{McpServer, mcp_edit};
use crate::mcp::{Authorization, Servers};
use crate::mcp_server;
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{Role, ServerState, ServerView};
use crate::ui::{self, Tone};

pub const NONE: &str = "no MCP servers are configured; `hakase mcp add` adds one";
/// How long a listing waits by default for the servers to start.
pub const TIMEOUT_SECONDS: u64 = 5;
const LOGIN_WAIT: Duration = Duration::from_secs(30);
const EXAMPLES: &str = "Examples:\n  hakase mcp add time -- uvx mcp-server-time\n  \
                        hakase mcp add docs https://example.com/mcp --header 'Authorization: Bearer ${DOCS_TOKEN}'";

#[derive(clap::Subcommand)]
pub enum Mcp {
    /// Add a server to the settings in hakase's home
    #[command(after_help = EXAMPLES)]
    Add(Add),
    /// Start each server, and show its state and its tools
    List {
        /// Seconds to wait for a server that is slow to start
        #[arg(long, default_value_t = TIMEOUT_SECONDS, value_parser = clap::value_parser!(u64).range(..=3600))]
        wait: u64,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Sign in to a server with your browser
    Login {
        /// The server
        name: String,
    },
    /// Delete the tokens of a server's sign-in
    Logout {
        /// The server
        name: String,
    },
    /// Remove a server from the settings in hakase's home
    Remove {
        /// The server
        name: String,
    },
    /// Be an MCP server on standard input and output, so that another agent can hand tasks over
    Serve {
        /// Let the other agent work in this folder; may be repeated [default: the current one]
        #[arg(long, value_name = "FOLDER")]
        workspace: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// Its tools are named mcp_NAME_TOOL
    name: String,
    /// Its address, or its command and arguments after --
    #[arg(value_name = "URL | COMMAND", required_unless_present = "url", conflicts_with = "url")]
    target: Vec<String>,
    /// Its address
    #[arg(long)]
    url: Option<String>,
    /// A variable for its process; ${VAR} in a value is filled in at each start
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for its address; ${VAR} works here too
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// An agent that gets its tools [default: orchestrator, web_researcher and your own agents]
    #[arg(long)]
    role: Vec<String>,
}

impl Mcp {
    pub async fn execute(self, context: &Context) -> Result {
        let here = context.current_folder()?;
        match self {
            Self::Add(add) => add.execute(context, &context.mcp_config(&here)?.servers)?,
            Self::Serve { workspace } => serve(context, &workspace).await?,
            Self::Remove { name } => remove(context, &name)?,
            Self::Login { name } => login(context, &name).await?,
            Self::Logout { name } => logout(context, &name).await?,
            Self::List { wait, json } => {
                let servers = Servers::default().reconfigured(&context.all_servers(&here)?, &context.env);
                match servers.probe(Duration::from_secs(wait)).await {
                    views if json => ui::print_json(&views)?,
                    views if views.is_empty() => context.note(NONE),
                    views => ui::print(&table(context, &views))?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn serve(context: &Context, folders: &[PathBuf]) -> Result<()> {
    context.require_user("mcp serve")?;
    if io::stdin().is_terminal() {
        context.note(
            "this waits for another agent's messages; name `hakase mcp serve` in that agent's MCP settings",
        );
    }
    debug_log::start_for_server(context);
    let server = mcp_server::McpServer {
        service: context.0.clone(),
        workspaces: context.folders(folders)?,
        may_write: true,
        starting: Default::default(),
        closing: Default::default(),
    };
    Ok(json_rpc::serve(UnknownId::Omitted, async |incoming, outgoing| {
        server.serve_lines(incoming, outgoing).await
    })
    .await?)
}

impl Add {
    fn execute(self, context: &Context, configured: &[McpServer]) -> Result<()> {
        context.require_user("mcp add")?;
        let name = &self.name;
        if name.is_empty() || name.len() > 32 || McpServer::sanitize_name(name) != *name {
            return Err(Error::Usage(format!(
                "\"{}\" is no name; use up to 32 letters, digits, - and _",
                clip(name, 60)
            )));
        } else if let Some(existing) = configured
            .iter()
            .find(|server| McpServer::sanitize_name(&server.name) == *name && server.trust_key.is_none())
        {
            return Err(Error::Usage(format!(
                "{} has a server \"{name}\"; remove it, or choose another name",
                existing.origin
            )));
        }
        let agents = context.current_library()?.agents();
        for role in self.role.iter().filter(|role| !Role::orchestrator().is(role)) {
            agents.find(role).map_err(|problem| Error::Usage(format!("--role: {problem}")))?;
        }
        let text = mcp_edit::add(&context.env, &context.home, name, &self.settings()?)?;
        let file = context.home.config_file();
        setup::write_settings(&file, &text)?;
        Ok(ui::print(&ui::sanitize(&format!(
            "Added {name} to {}. `hakase mcp list` tries it.",
            file.display()
        )))?)
    }

    /// Returns the server's entry for `config.json`, without the fields that are empty.
    fn settings(&self) -> Result<Value> {
        let pairs = |given: &[String], separator: char, flag: &str| -> Result<Map<String, Value>> {
            let pair = |text: &String| {
                text.split_once(separator)
                    .map(|(name, value)| (name.trim().to_owned(), value.trim_start().into()))
            };
            let pairs: Option<_> = given.iter().map(pair).collect();
            pairs.ok_or_else(|| {
                Error::Usage(format!("{flag} takes a name and a value, with \"{separator}\" between them"))
            })
        };
        let env = pairs(&self.env, '=', "--env")?;
        let headers = pairs(&self.header, ':', "--header")?;
        let url = self
            .url
            .as_ref()
            .or(self.target.first().filter(|word| self.target.len() == 1 && word.contains("://")));
        let mut settings = match (url, self.target.split_first()) {
            (Some(url), _) if env.is_empty() => json!({"url": url, "headers": headers}),
            (None, Some((command, args))) if headers.is_empty() => {
                let args: Vec<String> = args.iter().map(|arg| absolute_if_relative(arg)).collect();
                json!({"command": absolute_if_relative(command), "args": args, "env": env})
            }
            _ => return Err(Error::Usage("--env goes with a command, and --header with a URL".to_owned())),
        };
        settings["roles"] = self.role.clone().into();
        if let Some(fields) = settings.as_object_mut() {
            fields.retain(|_, value| *value != json!([]) && *value != json!({}));
        }
        Ok(settings)
    }
}

/// Makes a word that starts with `./` or `../` an absolute path, since the server is started in the workspace of
/// each session, not in the current folder.
fn absolute_if_relative(word: &str) -> String {
    if (word.starts_with("./") || word.starts_with("../"))
        && let Ok(path) = std::path::absolute(word)
    {
        return path.display().to_string();
    }
    word.to_owned()
}

/// Removes a server from the settings in home. It fails if another file also defines that server.
fn remove(context: &Context, name: &str) -> Result<()> {
    context.require_user("mcp remove")?;
    let changed = mcp_edit::remove(&context.home, name)?;
    for (file, text) in &changed {
        setup::write_settings(file, text)?;
        ui::print(&ui::sanitize(&format!("Removed {name} from {}.", file.display())))?;
    }
    let configured = context.mcp_config(&context.current_folder()?)?.servers;
    match configured.iter().find(|server| server.name == name) {
        Some(server) => {
            Err(Error::Failed(format!("{} has a server \"{name}\" too; remove it there", server.origin)))
        }
        None if changed.is_empty() => {
            let hint = did_you_mean(name, configured.iter().map(|server| server.name.as_str()));
            Err(Error::Usage(format!("`hakase mcp list` has no server \"{}\"{hint}", clip(name, 60))))
        }
        None => Ok(()),
    }
}

/// Returns the server of this name, alone and not started yet, with its sign-in.
fn find_for_sign_in(context: &Context, name: &str) -> Result<(Servers, Authorization)> {
    context.require_user("mcp login")?;
    let mut config = context.all_servers(&context.current_folder()?)?;
    let hint = did_you_mean(name, config.servers.iter().map(|server| server.name.as_str()));
    let mut named = config.servers.iter().filter(|server| server.name == name);
    let server = named.clone().find(|server| server.connection.is_ok()).or(named.next()).cloned();
    let mut server = server.ok_or_else(|| {
        Error::Usage(format!("`hakase mcp list` has no server \"{}\"{hint}", clip(name, 60)))
    })?;
    match &mut server.connection {
        Ok(connection) => connection.is_on_demand = false,
        Err((_, reason)) => {
            return Err(Error::Usage(format!("the server \"{name}\" is not in use: {reason}")));
        }
    }
    config.servers = vec![server];
    let servers = Servers::default().reconfigured(&config, &context.env);
    let authorization = servers.iter().find_map(|server| server.authorization.clone()).ok_or_else(|| {
        Error::Usage(format!(
            "\"{name}\" takes no sign-in, since it is a command or its \"headers\" hold a token"
        ))
    })?;
    Ok((servers, authorization))
}

async fn login(context: &Context, name: &str) -> Result<()> {
    let (servers, authorization) = find_for_sign_in(context, name)?;
    // The server's refusal says where to sign in, and for which rights.
    let is_ready = servers.probe(LOGIN_WAIT).await.iter().all(|view| view.state == ServerState::Ready);
    let port = authorization.callback_port();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| {
        Error::Failed(format!("port {port}, to which the browser comes back, cannot be used: {error}"))
    })?;
    let failed = |problem: String| Error::Failed(format!("the sign-in to \"{name}\" has failed: {problem}"));
    let login = match authorization.begin_login(listener.local_addr()?.port()).await {
        Ok(login) => login,
        Err(problem) if is_ready => {
            return Err(failed(format!("{problem}. The server answers as it is, and may need no sign-in")));
        }
        Err(problem) => return Err(failed(problem)),
    };
    let callback = browser::sign_in(context, &ui::sanitize(name), &login.url, &listener, &|url| {
        login.is_answered_by(url)
    })
    .await?;
    login.finish(&callback).await.map_err(failed)?;
    Ok(ui::print(&ui::sanitize(&format!(
        "Signed in to {name}. Sessions get its tools from their next turn on."
    )))?)
}

async fn logout(context: &Context, name: &str) -> Result<()> {
    let (_, authorization) = find_for_sign_in(context, name)?;
    match authorization.sign_out().await? {
        true => ui::print(&ui::sanitize(&format!("Signed out of {name}.")))?,
        false => context.note("you were not signed in"),
    }
    Ok(())
}

fn table(context: &Context, views: &[ServerView]) -> String {
    let row = |view: &ServerView| {
        let tone = match view.state {
            ServerState::Ready => Tone::Good,
            ServerState::Disabled | ServerState::Idle => Tone::Quiet,
            ServerState::Starting
            | ServerState::Restarting
            | ServerState::Untrusted
            | ServerState::NeedsLogin => Tone::Warning,
            ServerState::Failed | ServerState::Invalid => Tone::Bad,
        };
        let name = view.name.clone();
        let target = clip(&view.target, 40).into_owned();
        [
            (Tone::Name, name),
            (tone, view.state.name().to_owned()),
            (Tone::Quiet, target),
            (Tone::Plain, view.detail()),
        ]
    };
    ui::table(context.palette(), ["NAME", "STATE", "SERVER", "DETAIL"], views.iter().map(row).collect())
}
