//! `hakase service`: installs, removes and inspects a systemd user unit that keeps the daemon running.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::serve::ServerFlags;
use super::{Context, Error, Result};
use crate::config::{Config, Environment, Secrets};
use crate::messages::text::one_line;
use crate::messages::{CallId, Digest};
use crate::sandbox::{self, Exit, KeeperPool, write_atomically};
use crate::ui;

/// The variables that the unit copies from the shell that installs it.
const INHERITED_VARIABLES: [&str; 5] = ["PATH", "HOME", "TZ", "LANG", "XDG_CONFIG_HOME"];
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Service {
    /// Start the daemon now, at every boot, and whenever it dies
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

struct Unit {
    name: String,
    file: PathBuf,
}

impl Service {
    pub async fn execute(self, context: &Context) -> Result {
        let unit = Unit::for_home(context)?;
        let (lines, code) = match self {
            Self::Install { serve, server } => {
                let server =
                    (serve || server.is_any_given()).then(|| server.arguments(context)).transpose()?;
                (install(context, &unit, server).await?, ExitCode::SUCCESS)
            }
            Self::Remove => (remove(context, &unit).await?, ExitCode::SUCCESS),
            Self::Status => (
                status(context, &unit).await,
                if context.is_daemon_running() { ExitCode::SUCCESS } else { ExitCode::FAILURE },
            ),
        };
        ui::print(&ui::sanitize(&lines.join("\n")))?;
        Ok(code)
    }
}

impl Unit {
    /// Returns the unit of this home. It is `hakase.service`, unless another home has taken that name. In
    /// that case the name includes a digest of this home's path.
    fn for_home(context: &Context) -> Result<Self> {
        let folder =
            context.env.config_home().ok_or(Error::Usage("HOME is not set".to_owned()))?.join("systemd/user");
        let named = |name: String| Self { file: folder.join(&name), name };
        let per_home = named(format!("hakase-{}.service", Digest::of_path(context.home.path()).short()));
        let plain = named("hakase.service".to_owned());
        let home_line = environment_line("HAKASE_HOME", &context.home.path().to_string_lossy());
        let is_taken = fs::read_to_string(&plain.file).is_ok_and(|text| !text.contains(&home_line));
        Ok(if is_taken || per_home.file.exists() { per_home } else { plain })
    }
}

/// Quotes text as one word of a unit file, in which systemd expands no specifiers.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".to_owned(),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn environment_line(name: &str, value: &str) -> String {
    format!("Environment={}\n", quoted(&format!("{name}={value}")))
}

/// `server` holds the arguments of `hakase serve`, if the service is to run that.
fn unit_text(context: &Context, server: Option<&[String]>) -> Result<String> {
    let overrides = context.overrides();
    let program = sandbox::daemon::executable()?;
    let flags =
        [("--config", overrides.config.map(|file| file.display().to_string())), ("--model", overrides.model)];
    let flags: String = flags
        .iter()
        .filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted(value.as_ref()?).replace('$', "$$"))))
        .collect();
    let inherited =
        INHERITED_VARIABLES.iter().filter_map(|name| Some(environment_line(name, context.env.get(name)?)));
    let variables: String =
        inherited.chain([environment_line("HAKASE_HOME", &context.home.path().to_string_lossy())]).collect();
    let subcommand = match server {
        Some(arguments) => arguments
            .iter()
            .fold("serve".to_owned(), |line, word| format!("{line} {}", quoted(word).replace('$', "$$"))),
        None => "daemon".to_owned(),
    };
    let command = format!("{} {subcommand}{flags}", quoted(&program.to_string_lossy()));
    Ok(format!(include_str!("templates/hakase.service"), command = command, variables = variables.trim_end()))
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

async fn systemctl(context: &Context, args: &[&str]) -> std::result::Result<String, String> {
    run(context, "systemctl", &[&["--user"], args].concat()).await
}

/// Writes the unit and starts it, and returns the lines to print. Where systemd cannot be used, it starts the
/// daemon in the background instead.
async fn install(
    context: &Context,
    Unit { name, file }: &Unit,
    server: Option<Vec<String>>,
) -> Result<Vec<String>> {
    context.require_user("service install")?;
    check_key(context)?;
    context.prepare_database()?;
    write_atomically(file, unit_text(context, server.as_deref())?.as_bytes(), &CallId::random())
        .map_err(|error| Error::Failed(format!("{} cannot be written: {error}", file.display())))?;
    let mut lines = vec![format!("Wrote {}, with this shell's PATH.", file.display())];
    if let Err(cause) = systemctl(context, &["daemon-reload"]).await {
        match server {
            Some(arguments) => drop(context.start_server(arguments).await?),
            None => context.start_daemon().await?,
        }
        lines.push(format!("systemd cannot be used here ({cause})."));
        lines.push("The daemon runs in the background instead, and is started again if it dies, but not after a reboot.".to_owned());
        return Ok(lines);
    }
    // The service takes the place of one that was started some other way.
    context.stop_daemon().await?;
    let started = systemctl(context, &["enable", "--now", name]).await;
    started.map_err(|cause| Error::Failed(format!("systemd did not start {name}: {cause}")))?;
    lines.push(match systemctl(context, &["is-active", name]).await {
        Ok(_) => format!("{name} is enabled and started. Its log: journalctl --user -u {name}"),
        Err(state) => {
            return Err(Error::Failed(format!("{name} is {state}; `journalctl --user -u {name}` says why")));
        }
    });
    lines.push(match run(context, "loginctl", &["enable-linger"]).await {
        Ok(_) => "Linger is on, so it runs from boot, also while you are logged out.".to_owned(),
        Err(cause) => format!(
            "It stops when you log out, since linger is off ({cause}). Run: sudo loginctl enable-linger $USER"
        ),
    });
    Ok(lines)
}

async fn remove(context: &Context, Unit { name, file }: &Unit) -> Result<Vec<String>> {
    context.require_user("service remove")?;
    let mut lines = vec!["No service is installed.".to_owned()];
    if file.exists() {
        // Without systemd, there is only the file.
        let _ = systemctl(context, &["disable", "--now", name]).await;
        fs::remove_file(file)
            .map_err(|error| Error::Failed(format!("{} cannot be removed: {error}", file.display())))?;
        let _ = systemctl(context, &["daemon-reload"]).await;
        lines = vec![format!("Removed {}.", file.display())];
    }
    if context.stop_daemon().await? {
        lines.push("The daemon has stopped.".to_owned());
    }
    Ok(lines)
}

async fn status(context: &Context, Unit { name, file }: &Unit) -> Vec<String> {
    let mut lines = vec![format!(
        "The daemon is {}.",
        if context.is_daemon_running() { "running" } else { "not running" }
    )];
    if !file.exists() {
        lines.push("No service is installed; `hakase service install` does that.".to_owned());
        return lines;
    }
    let state = systemctl(context, &["is-active", name]).await.unwrap_or_else(|state| state);
    lines.push(format!("{} is installed. systemd says: {state}", file.display()));
    let user = rustix::process::getuid().as_raw().to_string();
    lines.extend(run(context, "loginctl", &["show-user", &user, "--property=Linger"]).await.ok());
    lines.extend(check_key(context).err().map(|problem| problem.to_string()));
    lines
}
