//! Runs sessions on a fleet. [`crate::fleet`] says how a session is kept in the bucket.
//!
//! A `client` never runs a session. It posts `letters`, and reads a `replica` of the log. A worker runs `attend` in a
//! process of its own for each log, with a home of its own. That is a daemon for this one log, which ends when nothing is
//! due. `shipping` keeps the bucket up with its journal, and `workspace` prepares its folder. `pull` brings changes back.

mod attend;
mod client;
mod letters;
mod pull;
mod replica;
mod shipping;
mod workspace;

use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

pub use self::client::{Fleet, Placement};
pub use self::letters::Letter;
pub use self::replica::Replica;
use super::{Error, Result, Service, StopSource, off_thread};
use crate::config::FleetConfig;
use crate::fleet::{self, SessionFolder};
use crate::messages::FrontEnd;
use crate::messages::fleet::{Check, FleetSettings, Mode, PROTOCOL_VERSION, Start};
use crate::sandbox::{FleetProgram, daemon};

const NOT_INSTALLED: &str = "a fleet needs the program hakase-fleet, which is a package of its own; install it with \
                             `cargo install --locked --path fleet` in hakase's source";
/// A worker keeps the folder of a released log for this long, so that the next turn downloads nothing.
const KEEP_FOLDERS: Duration = Duration::from_secs(3_600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

impl Service {
    /// Returns the settings of the fleet, as they hold in this workspace.
    pub fn fleet_config(&self, workspace: &Path) -> Result<FleetConfig> {
        let service = self.with_env(self.env.with_file(&self.home.daemon_env_file()));
        Ok(self.telling_warnings(|warnings| FleetConfig::load(service.sources(workspace), warnings))?)
    }

    /// Fails unless `hakase-fleet` is installed.
    pub fn require_fleet_program(&self) -> Result<std::path::PathBuf> {
        FleetProgram::find(&self.env).ok_or_else(|| Error::Invalid(NOT_INSTALLED.to_owned()))
    }

    /// Reaches both services, and tries whether the bucket lets only one of several writers win.
    pub async fn check_fleet(&self) -> Result<Vec<Check>> {
        let mut program = self.start_fleet_program(Mode::Doctor(self.fleet_settings()?)).await?;
        let checks = serde_json::from_str(&program.first_line().await?);
        checks.map_err(|_| Error::Failed("hakase-fleet has ended without its findings".to_owned()))
    }

    /// Runs sessions until it is told to stop, and then hands them on. Returns whether it has ended in good order.
    pub async fn run_fleet_worker(
        &self,
        pool: Option<String>,
        slots: Option<usize>,
        stops: StopSource,
    ) -> Result<bool> {
        let mut settings = self.fleet_settings()?;
        settings.pool = pool.unwrap_or(settings.pool);
        settings.slots = slots.unwrap_or(settings.slots);
        self.require_ready_for_sessions()?;
        let root = settings.root.clone();
        let sweep = async {
            loop {
                let root = root.clone();
                let _ = off_thread(move || Ok(SessionFolder::remove_unused(&root, KEEP_FOLDERS)?)).await;
                sleep(SWEEP_INTERVAL).await;
            }
        };
        let mode = Mode::Worker { settings, hakase: daemon::executable()? };
        tokio::select! {
            biased;
            is_in_order = self.run_fleet_program(mode, stops) => is_in_order,
            never = sweep => never,
        }
    }

    /// Runs both services and some workers on this machine, until it is told to stop.
    pub async fn run_fleet_trial(&self, workers: usize, stops: StopSource) -> Result<bool> {
        let config = self.fleet_config(self.home.path())?;
        if config.services.is_some() && !config.is_trial {
            let problem =
                "\"fleet.store\" names a fleet already; take it out, or try one with another HAKASE_HOME";
            return Err(Error::Invalid(problem.to_owned()));
        }
        self.require_ready_for_sessions()?;
        self.prepare_database()?;
        let mode = Mode::Trial { folder: self.home.fleet_trial(), hakase: daemon::executable()?, workers };
        self.run_fleet_program(mode, stops).await
    }

    /// Returns whether this is a worker's service for one log, or a client's for its replica.
    pub(super) fn is_in_fleet(&self) -> bool {
        self.caller.front_end == FrontEnd::Fleet
    }

    /// A worker that can run no session would take them from those that can.
    fn require_ready_for_sessions(&self) -> Result<()> {
        if self.overrides() != Default::default() {
            let problem =
                "a worker's sessions go by the settings in its home, so leave out --config and --model";
            return Err(Error::Invalid(problem.to_owned()));
        }
        self.in_daemon(FrontEnd::Fleet).connection(self.home.path()).map(drop)
    }

    fn fleet_settings(&self) -> Result<FleetSettings> {
        let problem =
            "no fleet is set up; set \"fleet.store\", or start one on this machine with `hakase fleet trial`";
        self.fleet_config(self.home.path())?.services.ok_or_else(|| Error::Invalid(problem.to_owned()))
    }

    async fn run_fleet_program(&self, mode: Mode, mut stops: StopSource) -> Result<bool> {
        let mut program = self.start_fleet_program(mode).await?;
        let status = tokio::select! {
            status = program.wait() => status,
            _ = stops.next() => program.shut_down().await,
        };
        Ok(status?.success())
    }

    async fn start_fleet_program(&self, mode: Mode) -> Result<FleetProgram> {
        self.require_user("fleet")?;
        let is_read = matches!(mode, Mode::Client(_) | Mode::Doctor(_));
        let line = serde_json::to_string(&Start { version: PROTOCOL_VERSION, mode })
            .map_err(std::io::Error::from)?;
        let env = self.env.with_file(&self.home.daemon_env_file());
        Ok(FleetProgram::start(self.require_fleet_program()?, &env, line, is_read).await?)
    }
}

impl From<fleet::Error> for Error {
    fn from(error: fleet::Error) -> Self {
        match error {
            fleet::Error::TooLarge { .. } => Self::Invalid(error.to_string()),
            fleet::Error::Journal(error) => error.into(),
            error => Self::Failed(error.to_string()),
        }
    }
}
