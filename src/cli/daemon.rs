//! `hakase daemon`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Context, Error, Result, debug_log, launch, prune, remote, unattended};
use crate::actors::StopSource;
use crate::config;
use crate::control::wakeup::{self, SchedulerHost};
use crate::messages::{StopCause, Timestamp};
use crate::sandbox::{await_unlock, daemon, make_room_for_agents};
use crate::ui;

const TIMEOUT: Duration = Duration::from_secs(10);
/// By which the limit on open files is raised.
const EXPECTED_AGENTS: usize = 1024;

#[derive(clap::Args)]
pub struct Daemon {
    /// Stop the daemon that is running. Its sessions go on when one is started again
    #[arg(long)]
    stop: bool,
    /// Start the daemon again whenever it dies
    #[arg(long, hide = true, conflicts_with = "stop")]
    supervise: bool,
}

impl Daemon {
    pub async fn execute(self, context: &Context) -> Result {
        context.refuse_agents("daemon")?;
        if self.stop {
            context.note(if stop(context).await? {
                "the daemon has stopped"
            } else {
                "no daemon is running"
            });
        } else if self.supervise {
            daemon::supervise(&context.home).await?;
        } else {
            return serve(context).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn serve(context: &Context) -> Result {
    let (journal, mut stops) = (context.journal()?, StopSource::listen()?);
    if let Some(config) = context
        .config_quietly(context.home.path(), &mut Default::default())
        .ok()
        .filter(|config| config.debug)
    {
        debug_log::start(context, &config.secrets)?;
    }
    launch::install_panic_hook(|| true);
    make_room_for_agents(EXPECTED_AGENTS);
    let say = |text: &str| {
        let now = Timestamp::now();
        let _ = writeln!(io::stderr(), "{} {} {}", now.day(), now.clock(), ui::sanitize(text));
    };
    let company = if is_running(context) { ", and shares the work with another" } else { "" };
    say(&format!("the daemon for {} has started{company}", context.home.path().display()));
    let office = unattended::office(context, &journal, Some(SchedulerHost::Daemon), move |_, text| say(text));
    let stage = office.open().await?;
    let prune_daily = async {
        loop {
            prune::as_set(&context.with_notices(move |_, text| say(text))).await;
            daemon::rotate_own_log(&context.home);
            sleep(Duration::from_secs(86_400)).await;
        }
    };
    let end = tokio::select! {
        never = prune_daily => never,
        cause = stops.next() => Ok(if cause == StopCause::User { ExitCode::from(130) } else { ExitCode::SUCCESS }),
        () = stage.ui_lost() => Err(Error::Failed("the scheduler has crashed for good; `--debug` logs the cause".to_owned())),
        // Nothing more may be written to the old database, so the runs are left as a crash would leave them.
        () = office.outdated.cancelled() => return Err(Error::Failed(match context.home.path().is_dir() {
            true => format!("the daemon cannot be started again: {}", daemon::restart()),
            false => format!("{} is gone", context.home.path().display()),
        })),
    };
    office.close().await;
    stage.close().await;
    say("the daemon has stopped");
    end
}

pub fn is_running(context: &Context) -> bool {
    !pids(context).is_empty()
}

fn pids(context: &Context) -> Vec<i32> {
    let schedulers = wakeup::schedulers(&context.home).into_iter();
    schedulers.filter(|scheduler| scheduler.host == SchedulerHost::Daemon).map(|daemon| daemon.pid).collect()
}

/// A daemon that is running already has the variables of wherever it was started.
pub fn warn_of_other_variables(context: &Context) {
    let Some(theirs) = pids(context).first().and_then(|pid| daemon::environment(*pid)) else { return };
    let file = context.home.daemon_variables();
    let theirs = theirs.with_file(&file);
    let differs = |name: &&str| context.env.get(name).is_some_and(|ours| theirs.get(name) != Some(ours));
    let names: Vec<&str> = config::variables().filter(differs).collect();
    if !names.is_empty() {
        context.warn(&format!(
            "the daemon does not have this shell's {}, and goes by its own settings. Put what it needs in {} and \
             start it again",
            names.join(" and "),
            file.display()
        ));
    }
}

/// One that is started here is started again whenever it dies.
pub async fn ensure_running(context: &Context) -> Result<()> {
    if !is_running(context) {
        daemon::start(&context.home)?;
    }
    if await_state(context, true).await {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "the daemon did not start; {} says why",
        daemon::log_file(&context.home).display()
    )))
}

/// Returns whether there was one.
pub async fn stop(context: &Context) -> Result<bool> {
    // First, or it would start again a daemon that has just died.
    let supervisor = daemon::supervisor(&context.home).inspect(|pid| daemon::terminate(*pid));
    let daemons = pids(context);
    daemons.iter().copied().for_each(daemon::terminate);
    await_unlock(&daemon::lock_file(&context.home)).await;
    match await_state(context, false).await {
        true => Ok(!daemons.is_empty() || supervisor.is_some()),
        false => Err(Error::Failed(
            "the daemon was told to stop, and is still running; it may be suspended".to_owned(),
        )),
    }
}

/// Returns whether it came about in time.
async fn await_state(context: &Context, is_wanted: bool) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while is_running(context) != is_wanted && Instant::now() < deadline {
        sleep(remote::RETRY_INTERVAL).await;
    }
    is_running(context) == is_wanted
}
