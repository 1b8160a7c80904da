//! `hakase service`: installs, removes and inspects a user's service that keeps the daemon running.

mod launchd;
mod systemd;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::launchd::Launchd;
use self::systemd::Systemd;
use super::serve::ServerFlags;
use super::{Context, Error, Result};
use crate::config::{Config, Environment, Secrets};
use crate::messages::text::one_line;
use crate::messages::{CallId, Digest};
use crate::sandbox::{self, Exit, KeeperPool, write_atomically};
use crate::ui;

/// The variables that the service copies from the shell that installs it.
const INHERITED_VARIABLES: [&str; 5] = ["PATH", "HOME", "TZ", "LANG", "XDG_CONFIG_HOME"];
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Service {
    /// Start the daemon now, at every boot or login, and whenever it dies
    Install {
        /// Have it serve the HTTP API and the dashboard too, as `hakase serve` does
        #[arg(long)]
        serve: bool,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Stop the daemon, and take the service away. Jobs and sessions stay
    Remove,
    /// Say whether it is installed and running; exit 1 if no daemon runs
    Status,
}

/// A program that keeps a user's services running.
trait ServiceManager {
    const NAME: &str;

    /// Returns the file that defines the service with this name.
    fn file(env: &Environment, name: &str) -> Option<PathBuf>;
    /// Returns the text of that file.
    fn definition(context: &Context, unit: &Unit, command: &[String], variables: &[(&str, String)])
    -> String;
    /// Returns the part of that text which sets a variable.
    fn variable(name: &str, value: &str) -> String;
    /// Makes ready to start a service whose file has been written. The error says why this manager cannot be used.
    async fn prepare(context: &Context) -> std::result::Result<(), String>;
    /// Starts the service, and returns the lines to print.
    async fn start(context: &Context, unit: &Unit) -> Result<Vec<String>>;
    /// Stops the service, if it runs.
    async fn stop(context: &Context, unit: &Unit);
    /// Returns the lines that say how the service stands.
    async fn status(context: &Context, unit: &Unit) -> Vec<String>;
}

/// The service of one home.
struct Unit {
    name: String,
    file: PathBuf,
}

impl Service {
    pub async fn execute(self, context: &Context) -> Result {
        match context.env.programs(launchd::PROGRAM).next() {
            Some(_) => self.execute_with::<Launchd>(context).await,
            None => self.execute_with::<Systemd>(context).await,
        }
    }

    async fn execute_with<M: ServiceManager>(self, context: &Context) -> Result {
        let unit = Unit::for_home::<M>(context)?;
        let (lines, code) = match self {
            Self::Install { serve, server } => {
                let server =
                    (serve || server.is_any_given()).then(|| server.arguments(context)).transpose()?;
                (install::<M>(context, &unit, server).await?, ExitCode::SUCCESS)
            }
            Self::Remove => (remove::<M>(context, &unit).await?, ExitCode::SUCCESS),
            Self::Status => (
                status::<M>(context, &unit).await,
                if context.is_daemon_running() { ExitCode::SUCCESS } else { ExitCode::FAILURE },
            ),
        };
        ui::print(&ui::sanitize(&lines.join("\n")))?;
        Ok(code)
    }
}

impl Unit {
    /// Returns the service of this home. It is `hakase`, unless another home has taken that name. In that case the name
    /// includes a digest of this home's path.
    fn for_home<M: ServiceManager>(context: &Context) -> Result<Self> {
        let named = |name: String| {
            let file = M::file(&context.env, &name).ok_or(Error::Usage("HOME is not set".to_owned()))?;
            Result::Ok(Self { name, file })
        };
        let per_home = named(format!("hakase-{}", Digest::of_path(context.home.path()).short()))?;
        let plain = named("hakase".to_owned())?;
        let home = M::variable("HAKASE_HOME", &context.home.path().to_string_lossy());
        let is_taken = fs::read_to_string(&plain.file).is_ok_and(|text| !text.contains(&home));
        Ok(if is_taken || per_home.file.exists() { per_home } else { plain })
    }
}

/// Returns the words of the service's command. `server` holds the arguments of `hakase serve`, if it is to run that.
fn command(context: &Context, server: Option<&[String]>) -> Result<Vec<String>> {
    let mut words = vec![sandbox::daemon::executable()?.to_string_lossy().into_owned()];
    words.push(if server.is_some() { "serve" } else { "daemon" }.to_owned());
    words.extend_from_slice(server.unwrap_or_default());
    let overrides = context.overrides();
    words.extend(
        overrides.config.into_iter().flat_map(|file| ["--config".to_owned(), file.display().to_string()]),
    );
    words.extend(overrides.model.into_iter().flat_map(|model| ["--model".to_owned(), model]));
    Ok(words)
}

fn variables(context: &Context) -> Vec<(&'static str, String)> {
    let inherited =
        INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, context.env.get(name)?.to_owned())));
    inherited.chain([("HAKASE_HOME", context.home.path().to_string_lossy().into_owned())]).collect()
}

/// Checks that the service will find the model's key. A key is often in one of the shell's variables, which a
/// service does not see.
fn check_key(context: &Context) -> Result<()> {
    let home = context.home.path();
    let file = context.home.daemon_env_file();
    let load = |env: Environment| {
        context.with_env(env.with_file(&file)).config_quietly(home, &mut Default::default())
    };
    let source = |config: &Config| config.models.main.key_source().map(str::to_owned);
    let in_shell = load(context.env.clone())?;
    let problem = match (load(context.env.with_only(&INHERITED_VARIABLES)), source(&in_shell)) {
        (Ok(in_service), Some(source_here)) if source(&in_service).is_none() => {
            format!("the key is in {source_here}")
        }
        (Ok(_), _) => return Ok(()),
        (Err(error), source) => source.map_or(error.to_string(), |source| format!("the key is in {source}")),
    };
    Err(Error::Usage(format!(
        "a service could not read the key, since it has none of this shell's variables: {problem}. Store the key with \
         `hakase setup`, or write NAME=value lines in {} (chmod 600)",
        file.display()
    )))
}

/// Runs a program, and returns its output as one line. If it fails, the error is its output or the cause.
async fn run(context: &Context, program: &str, args: &[&str]) -> std::result::Result<String, String> {
    let path = context.env.programs(program).next().ok_or_else(|| format!("there is no {program}"))?;
    let keeper_pool = KeeperPool::new(&context.env, &Secrets::default());
    match tokio::time::timeout(TIMEOUT, keeper_pool.output_of(&path, args)).await {
        Ok(Ok((Exit::Code(0), printed))) => Ok(one_line(&printed, 200)),
        Ok(Ok((exit, printed))) => {
            Err(Some(one_line(&printed, 200)).filter(|text| !text.is_empty()).unwrap_or(exit.to_string()))
        }
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("{program} does not answer")),
    }
}

/// Writes the service's file and starts it, and returns the lines to print. Where the manager cannot be used, it starts
/// the daemon in the background instead.
async fn install<M: ServiceManager>(
    context: &Context,
    unit: &Unit,
    server: Option<Vec<String>>,
) -> Result<Vec<String>> {
    context.require_user("service install")?;
    check_key(context)?;
    context.prepare_database()?;
    let text = M::definition(context, unit, &command(context, server.as_deref())?, &variables(context));
    let file = unit.file.display();
    write_atomically(&unit.file, text.as_bytes(), &CallId::random())
        .map_err(|error| Error::Failed(format!("{file} cannot be written: {error}")))?;
    let mut lines = vec![format!("Wrote {file}, with this shell's PATH.")];
    if let Err(cause) = M::prepare(context).await {
        match server {
            Some(arguments) => drop(context.start_server(arguments).await?),
            None => context.start_daemon().await?,
        }
        lines.push(format!("{} cannot be used here ({cause}).", M::NAME));
        lines.push("The daemon runs in the background instead, and is started again if it dies, but not after a reboot.".to_owned());
        return Ok(lines);
    }
    // The service takes the place of one that was started some other way.
    context.stop_daemon().await?;
    lines.extend(M::start(context, unit).await?);
    Ok(lines)
}

async fn remove<M: ServiceManager>(context: &Context, unit: &Unit) -> Result<Vec<String>> {
    context.require_user("service remove")?;
    let mut lines = vec!["No service is installed.".to_owned()];
    if unit.file.exists() {
        let file = unit.file.display();
        M::stop(context, unit).await;
        fs::remove_file(&unit.file)
            .map_err(|error| Error::Failed(format!("{file} cannot be removed: {error}")))?;
        // This has the manager forget the file. Without a manager, there was only the file.
        let _ = M::prepare(context).await;
        lines = vec![format!("Removed {file}.")];
    }
    if context.stop_daemon().await? {
        lines.push("The daemon has stopped.".to_owned());
    }
    Ok(lines)
}

async fn status<M: ServiceManager>(context: &Context, unit: &Unit) -> Vec<String> {
    let mut lines = vec![format!(
        "The daemon is {}.",
        if context.is_daemon_running() { "running" } else { "not running" }
    )];
    if !unit.file.exists() {
        lines.push("No service is installed; `hakase service install` does that.".to_owned());
        return lines;
    }
    lines.extend(M::status(context, unit).await);
    lines.extend(check_key(context).err().map(|problem| problem.to_string()));
    lines
}
