//! `hakase service`: a systemd user unit for the daemon.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::{Context, Error, Result, daemon};
use crate::config::{Config, Environment, Secrets};
use crate::messages::text::one_line;
use crate::messages::{CallId, Digest};
use crate::sandbox::{self, Exit, KeeperPool, write_atomically};
use crate::ui;

/// What the unit passes on from the shell that installs it.
const RECORDED: [&str; 5] = ["PATH", "HOME", "TZ", "LANG", "XDG_CONFIG_HOME"];
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Service {
    /// Start the daemon now, at every boot, and whenever it dies
    Install,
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
        let unit = Unit::of(context)?;
        let (lines, code) = match self {
            Self::Install => (install(context, &unit).await?, ExitCode::SUCCESS),
            Self::Remove => (remove(context, &unit).await?, ExitCode::SUCCESS),
            Self::Status => (
                status(context, &unit).await,
                if daemon::is_running(context) { ExitCode::SUCCESS } else { ExitCode::FAILURE },
            ),
        };
        ui::print(&ui::sanitize(&lines.join("\n")))?;
        Ok(code)
    }
}

impl Unit {
    /// The plain name, unless another home has taken it.
    fn of(context: &Context) -> Result<Self> {
        let folder =
            context.env.config_home().ok_or(Error::Usage("HOME is not set".to_owned()))?.join("systemd/user");
        let named = |name: String| Self { file: folder.join(&name), name };
        let own = named(format!("hakase-{}.service", Digest::of_path(context.home.path()).short()));
        let (plain, line) = (
            named("hakase.service".to_owned()),
            variable("HAKASE_HOME", &context.home.path().to_string_lossy()),
        );
        let is_taken = fs::read_to_string(&plain.file).is_ok_and(|text| !text.contains(&line));
        Ok(if is_taken || own.file.exists() { own } else { plain })
    }
}

/// One word of a unit file, in which nothing is expanded.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".to_owned(),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn variable(name: &str, value: &str) -> String {
    format!("Environment={}\n", quoted(&format!("{name}={value}")))
}

fn unit_text(context: &Context) -> Result<String> {
    let (setup, program) = (context.setup(), sandbox::daemon::executable()?);
    let flags = [("--config", setup.config.map(|file| file.display().to_string())), ("--model", setup.model)];
    let flags: String = flags
        .iter()
        .filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted(value.as_ref()?).replace('$', "$$"))))
        .collect();
    let recorded = RECORDED.iter().filter_map(|name| Some(variable(name, context.env.get(name)?)));
    let variables: String =
        recorded.chain([variable("HAKASE_HOME", &context.home.path().to_string_lossy())]).collect();
    let command = format!("{} daemon{flags}", quoted(&program.to_string_lossy()));
    Ok(format!(include_str!("templates/hakase.service"), command = command, variables = variables.trim_end()))
}

/// A service sees none of the shell's variables, which is where a key often is.
fn check_key(context: &Context) -> Result<()> {
    let (home, file) = (context.home.path(), context.home.daemon_variables());
    let load = |env: Environment| {
        context.with_env(env.with_file(&file)).config_quietly(home, &mut Default::default())
    };
    let source = |config: &Config| config.models.main.key_source().map(str::to_owned);
    let ours = load(context.env.clone())?;
    let problem = match (load(context.env.keeping(&RECORDED)), source(&ours)) {
        (Ok(theirs), Some(source_here)) if source(&theirs).is_none() => {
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

/// What it prints. The error is what it prints when it fails.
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

async fn install(context: &Context, Unit { name, file }: &Unit) -> Result<Vec<String>> {
    context.refuse_agents("service install")?;
    check_key(context)?;
    context.journal()?;
    write_atomically(file, unit_text(context)?.as_bytes(), &CallId::random())
        .map_err(|error| Error::Failed(format!("{} cannot be written: {error}", file.display())))?;
    let mut lines = vec![format!("Wrote {}, with this shell's PATH.", file.display())];
    if let Err(cause) = systemctl(context, &["daemon-reload"]).await {
        daemon::ensure_running(context).await?;
        lines.push(format!("systemd cannot be used here ({cause})."));
        lines.push("The daemon runs in the background instead, and is started again if it dies, but not after a reboot.".to_owned());
        return Ok(lines);
    }
    // The service takes the place of one that was started some other way.
    daemon::stop(context).await?;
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
    context.refuse_agents("service remove")?;
    let mut lines = vec!["No service is installed.".to_owned()];
    if file.exists() {
        // Without systemd, there is only the file.
        let _ = systemctl(context, &["disable", "--now", name]).await;
        fs::remove_file(file)
            .map_err(|error| Error::Failed(format!("{} cannot be removed: {error}", file.display())))?;
        let _ = systemctl(context, &["daemon-reload"]).await;
        lines = vec![format!("Removed {}.", file.display())];
    }
    lines.extend(daemon::stop(context).await?.then(|| "The daemon has stopped.".to_owned()));
    Ok(lines)
}

async fn status(context: &Context, Unit { name, file }: &Unit) -> Vec<String> {
    let mut lines = vec![format!(
        "The daemon is {}.",
        if daemon::is_running(context) { "running" } else { "not running" }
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
