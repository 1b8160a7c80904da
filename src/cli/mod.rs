//! Turns arguments into commands. Each subcommand has its own file.

mod acp;
mod agents;
mod approve;
mod attach;
mod board;
mod browser;
mod channel;
mod context;
mod cron;
mod daemon;
mod debug_log;
mod diff;
mod doctor;
mod fleet;
mod help;
mod hooks;
mod import;
mod inbox;
mod json_rpc;
mod knowledge;
mod launch;
mod limits;
mod login;
mod mcp;
mod memory;
mod models;
mod permissions;
mod piped;
mod plugin;
mod prompt;
mod prune;
mod ps;
mod report;
mod restart;
mod resume;
mod rewind;
mod rules;
mod run;
mod send;
mod serve;
mod sessions;
mod setup;
mod skill;
mod stop;
mod system_service;
mod token;
mod tree;
mod trust;
mod tui;
mod undo;
mod usage;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{ConfigError, Environment, Flags};
use crate::messages::Outcome;
use crate::service;
use crate::ui::{self, Tone};
use context::Context;

/// A terminal AI agent that you can leave alone.
#[derive(Parser)]
#[command(version, override_usage = USAGE)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    tui: tui::Open,
    /// Read these settings on top of the home folder's and the workspace's
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    config: Option<PathBuf>,
    /// Use this model
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    model: Option<String>,
    /// Write a JSON log to the logs folder in hakase's home
    #[arg(long, global = true, help_heading = "Global options")]
    debug: bool,
}

const USAGE: &str =
    "hakase [PROMPT] [--continue | --session ID]    open the TUI\n       hakase COMMAND [OPTIONS]";

#[derive(Subcommand)]
enum Command {
    /// Do a task in the current folder and print the answer
    Run(run::Run),
    /// Carry an unfinished session on, with no new prompt
    Resume(resume::Resume),
    /// Steer a session or one of its sub-agents
    Send(send::Send),
    /// Stop a session and its jobs, leaving it resumable, or one sub-agent or job
    Stop(stop::Stop),
    /// List and answer the approvals and questions that wait for you, of all sessions and jobs
    Inbox(inbox::Inbox),
    /// Let a call that waits for approval run
    Approve(approve::Approve),
    /// Refuse a call that waits for approval
    Deny(approve::Deny),
    /// List or revoke what `approve --always` has granted for this project
    Permissions(permissions::Permissions),
    /// List the background jobs that are running, of all sessions
    Ps(ps::Ps),
    /// Show what a session has changed, as a unified diff
    Diff(diff::Diff),
    /// Preview and revert the file changes of a session, one turn at a time
    Undo(undo::Undo),
    /// Show what a session has really done: its files, checks, commands, sources and cost
    Report(report::Report),
    /// Take a session's files and its conversation back to an earlier step
    Rewind(rewind::Rewind),
    /// Open the TUI on a session that another process runs, or follow it line by line
    Attach(attach::Attach),
    /// Show the supervision tree of a running session
    Tree(tree::Tree),
    /// Kill one actor; its supervisor brings it back
    Restart(restart::Restart),
    /// List, show, search, export, fork, move or delete sessions
    #[command(subcommand)]
    Sessions(sessions::Sessions),
    /// Show and change this folder's task board
    Board(board::Board),
    /// Show the tokens and cost of each session, or of one session's agents
    Usage(usage::Usage),
    /// Schedule jobs, and see what became of their runs
    #[command(subcommand)]
    Cron(Box<cron::Cron>),
    /// Run the scheduler and the detached sessions, in the foreground
    Daemon(daemon::Daemon),
    /// Run tasks and jobs on a pool of machines
    #[command(subcommand)]
    Fleet(Box<fleet::FleetCommand>),
    /// Run one log of a fleet; a worker starts this
    #[command(hide = true)]
    Attend(fleet::Attend),
    /// Add, pair, list or remove the chats in which you talk to hakase: Telegram, Slack and Matrix
    #[command(subcommand)]
    Channel(channel::ChannelCommand),
    /// Run the daemon with the HTTP API and the dashboard, in the foreground
    Serve(serve::Serve),
    /// Open the dashboard, signed in
    Web(serve::Web),
    /// Create, list or revoke the tokens of the HTTP API
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Work inside an editor, through the Agent Client Protocol on standard input and output
    Acp(acp::Acp),
    /// Keep the daemon running, as a service of systemd or launchd
    #[command(subcommand)]
    Service(system_service::Service),
    /// List, show, create, validate or verify skills
    #[command(subcommand)]
    Skill(skill::SkillCommand),
    /// Read, search, check and add to the knowledge base
    Knowledge(knowledge::Knowledge),
    /// List, add to or remove from what hakase remembers about you and this project
    Memory(memory::Memory),
    /// Show the rule files, such as AGENTS.md, that agents are given
    #[command(subcommand)]
    Rules(rules::Rules),
    /// List the agents that files define, or show one
    #[command(subcommand)]
    Agents(agents::Agents),
    /// List the hooks, and say why one does not run
    #[command(subcommand)]
    Hooks(hooks::Hooks),
    /// Add, list, update or remove plugins
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
    /// Add, list or remove MCP servers, sign in to them, or be one for another agent
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    /// Choose a provider and a model, try them, and save them
    Setup(setup::Setup),
    /// Sign in, to use your ChatGPT plan in place of a key
    Login(login::Login),
    /// Sign out of ChatGPT
    Logout(login::Logout),
    /// Let this folder's config.json, hooks and MCP servers count, as they are now
    Trust(trust::TrustCommand),
    /// Check the settings, the models and the machine
    Doctor(doctor::Doctor),
    /// List the models that the server offers, with their windows and prices
    Models(models::Models),
    /// Take over the scheduled jobs and the tasks of the Go hakase
    Import(import::Import),
    /// Remove old sessions, job history and logs
    Prune(prune::Prune),
    /// Print a shell's completion script
    Completions(help::Completions),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Failed(String),
    #[error("cancelled; nothing was saved")]
    Cancelled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T = ExitCode> = std::result::Result<T, Error>;

pub fn main() -> ExitCode {
    let Arguments { command, tui, config, model, debug } = help::parse();
    let env = Environment::of_this_process();
    crate::sandbox::survive_file_size_limit();
    match execute(command, tui, &env, Flags { config, model, debug, ..Flags::default() }) {
        Ok(code) => code,
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            ui::print_labelled(&env, Tone::Bad, "error:", &error.to_string());
            error.exit_code()
        }
    }
}

fn execute(command: Option<Command>, tui: tui::Open, env: &Environment, flags: Flags) -> Result {
    let context = Context::new(env, flags)?;
    service::block_on(async {
        let Some(command) = command else { return tui.execute(&context).await };
        tui.refuse_beside_command()?;
        match command {
            Command::Run(run) => run.execute(&context).await,
            Command::Resume(resume) => resume.execute(&context).await,
            Command::Send(send) => send.execute(&context).await,
            Command::Stop(stop) => stop.execute(&context).await,
            Command::Approve(approve) => approve.execute(&context, None).await,
            Command::Deny(deny) => deny.execute(&context, None).await,
            Command::Permissions(permissions) => permissions.execute(&context),
            Command::Ps(ps) => ps.execute(&context).await,
            Command::Diff(diff) => diff.execute(&context).await,
            Command::Undo(undo) => undo.execute(&context).await,
            Command::Report(report) => report.execute(&context).await,
            Command::Rewind(rewind) => rewind.execute(&context).await,
            Command::Attach(attach) => attach.execute(&context).await,
            Command::Tree(tree) => tree.execute(&context).await,
            Command::Restart(restart) => restart.execute(&context).await,
            Command::Sessions(sessions) => sessions.execute(&context).await,
            Command::Board(board) => board.execute(&context),
            Command::Usage(usage) => usage.execute(&context),
            Command::Cron(cron) => cron.execute(&context).await,
            Command::Daemon(daemon) => daemon.execute(&context).await,
            Command::Fleet(fleet) => fleet.execute(&context).await,
            Command::Attend(attend) => attend.execute(&context).await,
            Command::Inbox(inbox) => inbox.execute(&context).await,
            Command::Channel(channel) => channel.execute(&context).await,
            Command::Serve(serve) => serve.execute(&context).await,
            Command::Web(web) => web.execute(&context).await,
            Command::Token(token) => token.execute(&context),
            Command::Acp(acp) => acp.execute(&context).await,
            Command::Service(service) => service.execute(&context).await,
            Command::Skill(skill) => skill.execute(&context),
            Command::Knowledge(knowledge) => knowledge.execute(&context),
            Command::Memory(memory) => memory.execute(&context),
            Command::Rules(rules) => rules.execute(&context).await,
            Command::Agents(agents) => agents.execute(&context),
            Command::Hooks(hooks) => hooks.execute(&context),
            Command::Plugin(plugin) => plugin.execute(&context).await,
            Command::Mcp(mcp) => mcp.execute(&context).await,
            Command::Setup(setup) => setup.execute(&context).await,
            Command::Login(login) => login.execute(&context).await,
            Command::Logout(logout) => logout.execute(&context).await,
            Command::Trust(trust) => trust.execute(&context),
            Command::Doctor(doctor) => doctor.execute(&context).await,
            Command::Models(models) => models.execute(&context).await,
            Command::Import(import) => import.execute(&context),
            Command::Prune(prune) => prune.execute(&context).await,
            Command::Completions(completions) => completions.execute(&context),
        }
    })?
}

impl Error {
    fn exit_code(&self) -> ExitCode {
        match self {
            Self::Usage(_) | Self::Config(_) => ExitCode::from(2),
            Self::Failed(_) | Self::Io(_) => ExitCode::FAILURE,
            Self::Cancelled => ExitCode::from(130),
        }
    }
}

impl From<service::Error> for Error {
    fn from(error: service::Error) -> Self {
        use service::Error::{Attachment, Forbidden, Invalid, NotFound, UnconfirmedWorkspace};
        match error {
            Invalid(_) | Attachment(_) | NotFound(_) | Forbidden(_) | UnconfirmedWorkspace { .. } => {
                Self::Usage(error.to_string())
            }
            service::Error::Config(error) => Self::Config(error),
            service::Error::Io(error) => Self::Io(error),
            error => Self::Failed(error.to_string()),
        }
    }
}

fn exit_code(outcome: &Outcome) -> ExitCode {
    match outcome {
        Outcome::Completed { .. } => ExitCode::SUCCESS,
        Outcome::Failed { .. } | Outcome::TimedOut { .. } | Outcome::Cancelled { .. } => ExitCode::FAILURE,
        Outcome::Paused { .. } | Outcome::Halted { .. } => ExitCode::from(3),
        Outcome::Interrupted { .. } => ExitCode::from(130),
    }
}
