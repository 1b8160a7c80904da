//! Runs a scheduler in this process: for good, as the daemon does, or for one round.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Error, Result, ServerTask, Service, StopSource};
use crate::actors::SchedulerState;
use crate::config::ChannelConfig;
use crate::control::wakeup::SchedulerHost;
use crate::journal;
use crate::messages::{ChannelKind, FrontEnd, StopCause};
use crate::sandbox::{daemon, raise_open_file_limit};

/// The daemon raises its limit on open files for this many agents.
const EXPECTED_AGENTS: usize = 1024;
const PRUNE_INTERVAL: Duration = Duration::from_secs(86_400);

/// Changes come in bursts, and the settings need not be read for each.
const SETTINGS_INTERVAL: Duration = Duration::from_millis(250);

/// Serves one chat channel, and ends only with the cause of a failure. The receiver tells it to look at the inbox again.
pub type ChannelTask = fn(Service, ChannelKind, watch::Receiver<()>) -> BoxFuture<'static, String>;

/// The front ends that run inside the daemon.
pub struct FrontEnds {
    pub server: Option<ServerTask>,
    pub channel: ChannelTask,
}

impl Service {
    /// Does the daemon's work until it is told to stop, and returns the cause. All that happens becomes a notice.
    pub async fn run_daemon(&self, mut stops: StopSource, front_ends: FrontEnds) -> Result<StopCause> {
        self.require_user("daemon")?;
        let scheduler = self.scheduler(Some(SchedulerHost::Daemon))?;
        raise_open_file_limit(EXPECTED_AGENTS);
        let others = if self.is_daemon_running() { ", and shares the work with another" } else { "" };
        self.note(&format!("the daemon for {} has started{others}", self.home.path().display()));
        scheduler.start().await?;
        if let Some(server) = front_ends.server {
            self.runtime.start_server(server);
        }
        let prune_daily = async {
            loop {
                self.apply_retention().await;
                daemon::rotate_own_log(&self.home);
                sleep(PRUNE_INTERVAL).await;
            }
        };
        let end = tokio::select! {
            never = prune_daily => never,
            never = self.keep_channels_running(front_ends.channel, scheduler.changes()) => match never {},
            cause = stops.next() => Ok(cause),
            () = self.runtime.scheduler_lost() => {
                Err(Error::Failed("an actor of the daemon has crashed for good; `--debug` logs the cause".to_owned()))
            }
            // Nothing more may be written to the old database, so the runs are left as a crash would leave them.
            () = scheduler.outdated() => return Err(Error::Failed(match self.home.path().is_dir() {
                true => format!("the daemon cannot be started again: {}", daemon::restart()),
                false => format!("{} is gone", self.home.path().display()),
            })),
        };
        self.runtime.stop_server().await;
        for kind in ChannelKind::ALL {
            self.runtime.stop_channel(kind).await;
        }
        scheduler.close().await;
        self.note("the daemon has stopped");
        end
    }

    /// Gives each channel in the settings an actor, and replaces that when the channel's token or address changes.
    async fn keep_channels_running(&self, task: ChannelTask, mut changes: watch::Receiver<()>) -> Infallible {
        let service = self.in_daemon(FrontEnd::Chat);
        let mut running = HashMap::new();
        let mut told = Vec::new();
        loop {
            // Settings that are broken for a moment stop no channel.
            if let Ok((channels, _)) = service.channels() {
                channels
                    .broken
                    .iter()
                    .filter(|broken| !told.contains(*broken))
                    .for_each(|(_, problem)| self.warn(problem));
                told.clone_from(&channels.broken);
                for kind in ChannelKind::ALL {
                    let wanted = channels.get(kind).map(ChannelConfig::connection_digest);
                    if running.insert(kind, wanted.clone()).flatten() != wanted {
                        self.runtime.stop_channel(kind).await;
                        if wanted.is_some() {
                            let service = service.clone();
                            let changes = changes.clone();
                            self.runtime
                                .start_channel(kind, move || task(service.clone(), kind, changes.clone()));
                        }
                    }
                }
            }
            let _ = changes.changed().await;
            sleep(SETTINGS_INTERVAL).await;
        }
    }

    /// Runs what is due, and tries each delivery once. Returns false if it was stopped first.
    pub async fn tick(&self, stops: StopSource) -> Result<bool> {
        self.require_user("cron")?;
        let scheduler = self.scheduler(None)?;
        let has_ended = until_stopped(&scheduler, scheduler.tick(), stops).await?;
        if has_ended {
            self.apply_retention().await;
        }
        Ok(has_ended)
    }

    /// Returns a scheduler that has not started. Its sessions get the variables of `daemon.env` too.
    pub(super) fn scheduler(&self, host: Option<SchedulerHost>) -> Result<Arc<SchedulerState>> {
        let env = self.env.with_file(&self.home.daemon_env_file());
        Ok(SchedulerState::new(&self.runtime, &self.journal()?, &env, host, self.with_env(env.clone())))
    }
}

/// Returns whether the work came to its end. What a shutdown cuts off is resumed by the next scheduler.
pub(super) async fn until_stopped(
    scheduler: &SchedulerState,
    work: impl Future<Output = journal::Result<()>>,
    mut stops: StopSource,
) -> Result<bool> {
    let has_ended = tokio::select! {
        done = work => done.map(|()| true),
        cause = stops.next() => {
            scheduler.stop_with(cause);
            Ok(false)
        }
    };
    scheduler.close().await;
    Ok(has_ended?)
}
