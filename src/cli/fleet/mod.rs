//! `hakase fleet`: the twins of the local commands, for sessions and jobs that run on a pool of machines.

mod cron;
mod following;
mod sessions;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::cron::FleetCron;
use self::following::{Attach, Resume, Run};
use self::sessions::{List, Pull};
use super::{Context, Error, Result, approve, doctor, launch, report, send, stop};
use crate::messages::SessionId;
use crate::messages::text::count;
use crate::service::{Placement, Replica, StopSource};

/// How long a command waits for a worker to take its letter.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum FleetCommand {
    /// Start a whole fleet on this machine: Temporal, a bucket and workers
    Trial {
        /// How many workers to start
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=64))]
        workers: u8,
    },
    /// Reach Temporal and the bucket, and check that only one of several writers wins
    Doctor {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Run the sessions of a pool, in the foreground. A signal hands them on at once
    Worker {
        /// The pool to work for [default: the setting "fleet.pool"]
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
        /// How many sessions to run at once [default: the setting "fleet.slots"]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        slots: Option<u16>,
    },
    /// Have a worker do a task in a copy of this folder, and print the answer
    Run(Box<Run>),
    /// List sessions, the most recently active first
    List(List),
    /// Follow a session line by line
    Attach(Attach),
    /// Steer a session or one of its sub-agents
    Send(send::Send),
    /// Let a call that waits for approval run
    Approve(approve::Approve),
    /// Refuse a call that waits for approval
    Deny(approve::Deny),
    /// Stop a session, leaving it resumable, or one sub-agent or job
    Stop(stop::Stop),
    /// Carry an unfinished session on, with no new prompt
    Resume(Resume),
    /// Show what a session has really done
    #[command(mut_arg("id", |id| id.required(true).help("The session")))]
    Report(report::Report),
    /// Bring a session's changes here, as the branch hakase/ID
    Pull(Pull),
    /// Schedule jobs, and see what became of their runs
    Cron(Box<FleetCron>),
    /// Have a worker look at all that is unfinished, as after Temporal has lost its database
    Wake,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where it runs")]
pub struct PlacementFlags {
    /// The pool of workers [default: the setting "fleet.pool"]
    #[arg(long, global = true, value_name = "NAME")]
    pool: Option<String>,
    /// Have the worker clone this repository, and upload nothing
    #[arg(long, global = true, value_name = "URL")]
    repo: Option<String>,
    /// The branch, tag or commit of that repository
    #[arg(long = "ref", global = true, value_name = "REF", requires = "repo")]
    reference: Option<String>,
}

#[derive(clap::Args)]
pub struct Attend {
    /// The log
    log: SessionId,
    /// The worker's socket
    #[arg(long)]
    socket: PathBuf,
    /// The folder that holds the logs' folders
    #[arg(long)]
    root: PathBuf,
}

impl FleetCommand {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("fleet")?;
        context.require_fleet_program()?;
        let exit_code = |is_in_order| if is_in_order { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        match self {
            Self::Trial { workers } => {
                Ok(exit_code(context.run_fleet_trial(workers.into(), StopSource::listen()?).await?))
            }
            Self::Worker { pool, slots } => Ok(exit_code(
                context.run_fleet_worker(pool, slots.map(usize::from), StopSource::listen()?).await?,
            )),
            Self::Doctor { json } => doctor::fleet::execute(context, json).await,
            Self::Run(run) => run.execute(context).await,
            Self::List(list) => list.execute(context).await,
            Self::Attach(attach) => attach.execute(context).await,
            Self::Send(send) => sessions::send(context, send).await,
            Self::Stop(stop) => sessions::stop(context, stop).await,
            Self::Resume(resume) => resume.execute(context).await,
            Self::Pull(pull) => pull.execute(context).await,
            Self::Cron(cron) => cron.execute(context).await,
            Self::Approve(approve) => {
                let replica = context.connect_to_fleet().await?.open(&approve.selection.id)?;
                approve.execute(&reading(&replica), Some(&replica)).await
            }
            Self::Deny(deny) => {
                let replica = context.connect_to_fleet().await?.open(&deny.selection.id)?;
                deny.execute(&reading(&replica), Some(&replica)).await
            }
            Self::Report(report) => {
                let id = report.id.clone().ok_or(Error::Usage("name the session".to_owned()))?;
                let replica = context.connect_to_fleet().await?.open(&id)?;
                report.execute(&reading(&replica)).await
            }
            Self::Wake => {
                let woken = context.connect_to_fleet().await?.wake_all()?;
                context.note(&format!("a worker looks at {}", count(woken, "unfinished log")));
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

impl Attend {
    /// The worker puts the time and the log's name before each line that this prints.
    pub async fn execute(self, context: &Context) -> Result {
        launch::install_panic_hook(|| true);
        let service = context
            .with_notices(|notice| _ = writeln!(io::stderr(), "{}", crate::ui::sanitize(notice.text())));
        service.attend(self.log, self.socket, &self.root, StopSource::listen()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}

impl From<PlacementFlags> for Placement {
    fn from(PlacementFlags { pool, repo, reference }: PlacementFlags) -> Self {
        Self { pool, repository: repo, reference }
    }
}

/// Returns a context in which a local command reads this replica.
fn reading(replica: &Replica) -> Context {
    Context(replica.service.clone())
}
