//! `hakase daemon`: runs the daemon in the foreground, or stops it.

use std::io::{self, Write};
use std::process::ExitCode;

use super::{Context, Result, debug_log, launch};
use crate::channels;
use crate::messages::{StopCause, Timestamp};
use crate::sandbox::daemon::Supervised;
use crate::service::{FrontEnds, ServerTask, Service, StopSource};
use crate::ui;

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
        if self.stop {
            let was_running = context.stop_daemon().await?;
            context.note(if was_running { "the daemon has stopped" } else { "no daemon is running" });
        } else if self.supervise {
            context.supervise_daemon(Supervised::Daemon).await?;
        } else {
            return run(context, None).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the daemon in this process.
pub async fn run(context: &Context, server: Option<ServerTask>) -> Result {
    let stops = StopSource::listen()?;
    if let Ok(config) = context.config_quietly(context.home.path(), &mut Default::default()) {
        debug_log::start_if_wanted(context, &config)?;
    }
    launch::install_panic_hook(|| true);
    Ok(
        match with_timed_notices(context)
            .run_daemon(stops, FrontEnds { server, channel: channels::serve })
            .await?
        {
            StopCause::User => ExitCode::from(130),
            _ => ExitCode::SUCCESS,
        },
    )
}

/// Returns the service with notices that each start with the time.
pub fn with_timed_notices(context: &Context) -> Service {
    context.with_notices(|notice| {
        let now = Timestamp::now();
        let _ = writeln!(io::stderr(), "{} {} {}", now.day(), now.clock(), ui::sanitize(notice.text()));
    })
}
