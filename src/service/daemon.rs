//! Starts, finds and stops the daemon, which is another process.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::remote::RETRY_INTERVAL;
use super::{Error, Result, Service};
use crate::config;
use crate::control::wakeup::{self, SchedulerHost};
use crate::sandbox::daemon::Supervised;
use crate::sandbox::{await_unlock, daemon};

const TIMEOUT: Duration = Duration::from_secs(10);

impl Service {
    pub fn is_daemon_running(&self) -> bool {
        !self.daemon_pids().is_empty()
    }

    /// Starts the daemon unless it is running. One that is started here is started again whenever it dies.
    pub async fn start_daemon(&self) -> Result<()> {
        // The caller's own daemon does not show while its scheduler is restarting.
        if !self.is_daemon_running() && !self.is_in_daemon() {
            daemon::start(&self.home, Supervised::Daemon, &[])?;
        }
        if self.wait_until(Self::is_daemon_running).await {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the daemon did not start; {} says why",
            daemon::log_file(&self.home).display()
        )))
    }

    /// Has the daemon read which channels there are again.
    pub fn reload_daemon(&self) {
        wakeup::wake_schedulers(&self.home);
    }

    /// Stops the daemon, and returns whether there was one.
    pub async fn stop_daemon(&self) -> Result<bool> {
        self.require_user("daemon")?;
        // The supervisor goes first, or it would start again a daemon that has just died.
        let supervisors = Supervised::ALL.into_iter().filter_map(|kind| daemon::supervisor(&self.home, kind));
        let pids: Vec<i32> = supervisors.chain(self.daemon_pids()).collect();
        for pid in &pids {
            daemon::terminate(*pid);
        }
        for kind in Supervised::ALL {
            await_unlock(&daemon::lock_file(&self.home, kind)).await;
        }
        match self.wait_until(|service| !service.is_daemon_running()).await {
            true => Ok(!pids.is_empty()),
            false => Err(Error::Failed(
                "the daemon was told to stop, and is still running; it may be suspended".to_owned(),
            )),
        }
    }

    /// Runs a daemon as a child of this process, and starts it again whenever it dies.
    pub async fn supervise_daemon(&self, kind: Supervised) -> Result<()> {
        self.require_user("daemon")?;
        Ok(daemon::supervise(&self.home, kind).await?)
    }

    /// A daemon that is running already has the variables of wherever it was started, which may not be the caller's.
    pub(super) fn warn_of_daemons_variables(&self) {
        if self.is_in_daemon() {
            return;
        }
        let Some(theirs) = self.daemon_pids().first().and_then(|pid| daemon::environment(*pid)) else {
            return;
        };
        let file = self.home.daemon_env_file();
        let theirs = theirs.with_file(&file);
        let differs = |name: &&str| self.env.get(name).is_some_and(|ours| theirs.get(name) != Some(ours));
        let names: Vec<&str> = config::variables().filter(differs).collect();
        if !names.is_empty() {
            self.warn(&format!(
                "the daemon does not have this shell's {}, and goes by its own settings. Put what it needs in {} and \
                 start it again",
                names.join(" and "),
                file.display()
            ));
        }
    }

    fn daemon_pids(&self) -> Vec<i32> {
        let schedulers = wakeup::schedulers(&self.home).into_iter();
        schedulers
            .filter(|scheduler| scheduler.host == SchedulerHost::Daemon)
            .map(|daemon| daemon.pid)
            .collect()
    }

    /// Returns whether the condition came to hold in time.
    pub(super) async fn wait_until(&self, holds: fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + TIMEOUT;
        while !holds(self) && Instant::now() < deadline {
            sleep(RETRY_INTERVAL).await;
        }
        holds(self)
    }
}
