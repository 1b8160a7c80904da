//! The activity `attend`: one worker's attempt at a log, which runs `hakase attend` for as long as its lease holds.
//!
//! Temporal gives the log to another worker after a whole lease without a heartbeat. Each answered heartbeat lets this
//! attempt act for half a lease from when it was sent, so it has stopped well before that.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bucket::Bucket;
use crate::lease::{self, Lease};
use crate::protocol::{FleetSettings, Request, Response};
use crate::say;
use crate::sharing::Sharing;
use crate::socket::Socket;
use crate::temporal::{Heartbeat, Temporal};

const HEARTBEATS_PER_LEASE: u32 = 12;
/// An owner looks at its inbox this often, even if nobody rings.
const RING_TIMEOUT: Duration = Duration::from_secs(30);
/// A log whose attempts keep failing is tried a second later each time, up to this many.
const MAX_RETRY_SECONDS: u32 = 30;

/// What all attempts of a worker share.
pub struct Attendant {
    pub settings: FleetSettings,
    /// The program and its first arguments, which start hakase.
    pub command: Vec<std::ffi::OsString>,
    pub leases: PathBuf,
    pub bucket: Arc<Bucket>,
    pub temporal: Temporal,
    pub sharing: Arc<Sharing>,
    pub closing: CancellationToken,
}

struct Attempt<'a> {
    worker: &'a Attendant,
    activity: &'a ActivityContext,
    log: &'a str,
    /// Half of the time that Temporal waits for a heartbeat.
    term: Duration,
    bell: Notify,
    /// What the owner has said in [`Request::Finish`].
    delay_ms: OnceLock<Option<u64>>,
}

#[activities]
impl Attendant {
    /// Returns the milliseconds after which the log needs a worker again, if it does.
    #[activity]
    pub async fn attend(
        self: Arc<Self>,
        activity: ActivityContext,
        log: String,
    ) -> Result<Option<u64>, ActivityError> {
        if self.closing.is_cancelled() {
            return Ok(Some(0));
        }
        let term =
            activity.info().heartbeat_timeout.unwrap_or(Duration::from_secs(self.settings.lease_seconds)) / 2;
        let attempt = Attempt {
            worker: &self,
            activity: &activity,
            log: &log,
            term,
            bell: Notify::new(),
            delay_ms: OnceLock::new(),
        };
        let ended = attempt.run().await;
        self.sharing.leave(&log).await;
        ended.map_err(|error| {
            say(&format!("{log}: the attempt has failed: {error:#}"));
            let delay = Duration::from_secs(activity.info().attempt.min(MAX_RETRY_SECONDS).into());
            ApplicationFailure::builder(anyhow!("{error:#}")).next_retry_delay(delay).build().into()
        })
    }
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Option<u64>> {
        let lease = Lease::new(&self.worker.leases, self.confirm().await?)?;
        let socket = Socket::bind()?;
        let mut child = self.command(&lease, &socket)?.spawn().context("hakase cannot be started")?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("hakase has ended at once")?;
        let output = child.stderr.take().context("hakase has no standard error")?;
        let hand_on = async {
            self.worker.closing.cancelled().await;
            let _ = kill_process(pid, Signal::TERM);
            std::future::pending().await
        };
        let last_words = tokio::select! {
            last_words = self.relay_output(output) => Ok(last_words),
            Err(error) = self.keep(&lease) => Err(error),
            Err(error) = socket.serve(pid.as_raw_nonzero().get(), |request, bytes| self.answer(request, bytes)) => Err(error),
            never = self.worker.temporal.relay_rings(self.log, &self.bell) => match never {},
            never = hand_on => never,
        };
        // The keepers now end what is left, background jobs too.
        drop(lease);
        let _ = child.start_kill();
        let status = child.wait().await?;
        match (self.delay_ms.get(), last_words?) {
            (Some(delay_ms), _) => Ok(*delay_ms),
            _ if self.worker.closing.is_cancelled() => Ok(Some(0)),
            (None, last_words) if status.code().is_some() => {
                bail!("{}", last_words.trim_start_matches("error: "))
            }
            (None, _) => bail!(
                "its process has ended with {status}; if that keeps happening, it may need more \"fleet.task_memory\""
            ),
        }
    }

    fn command(&self, lease: &Lease, socket: &Socket) -> Result<Command> {
        let Attendant { settings, command, .. } = self.worker;
        let (program, arguments) = command.split_first().context("there is no command")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg("attend")
            .arg("--socket")
            .arg(&socket.path)
            .arg("--root")
            .arg(&settings.root)
            .args(["--", self.log]);
        // The daily budget goes by the same day on all workers.
        command.env(Lease::VARIABLE, lease.path()).env("TZ", &settings.timezone);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(name);
        }
        command
            .current_dir(&settings.root)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Ok(command)
    }

    /// Sends a heartbeat, and returns the deadline that its answer allows.
    async fn confirm(&self) -> Result<Duration> {
        self.heartbeat().await?.context("Temporal does not answer")
    }

    /// Returns `None` if there is no answer.
    async fn heartbeat(&self) -> Result<Option<Duration>> {
        let sent = lease::now();
        // Without a heartbeat of its own, the SDK would cancel the activity.
        let _ = self.activity.record_heartbeat(()).await;
        let answer = self.worker.temporal.heartbeat(&self.activity.info().task_token, self.term / 2).await;
        ensure!(answer != Heartbeat::Refused, "Temporal has taken the session from this worker");
        Ok((answer == Heartbeat::Confirmed).then_some(sent + self.term))
    }

    /// Extends the lease, and fails when it has ended.
    async fn keep(&self, lease: &Lease) -> Result<std::convert::Infallible> {
        loop {
            sleep(self.term * 2 / HEARTBEATS_PER_LEASE).await;
            if let Some(deadline) = self.heartbeat().await? {
                lease.extend(deadline)?;
            }
            ensure!(
                !lease.remaining().is_zero(),
                "the lease has ended, since Temporal has not confirmed it in time"
            );
        }
    }

    async fn answer(&self, request: Request, bytes: Vec<u8>) -> Result<(Response, Vec<u8>)> {
        match request {
            Request::Confirm => _ = self.confirm().await?,
            Request::AwaitRing => _ = timeout(RING_TIMEOUT, self.bell.notified()).await,
            Request::Finish { delay_ms } => _ = self.delay_ms.set(delay_ms),
            Request::Share(own) => {
                return Ok((
                    Response::Shared(self.worker.sharing.exchange(self.log, own).await?),
                    Vec::new(),
                ));
            }
            request => return self.worker.bucket.answer(request, bytes).await,
        }
        Ok((Response::Done, Vec::new()))
    }

    /// Prints the owner's lines until it has ended, and returns the last.
    async fn relay_output(&self, output: ChildStderr) -> String {
        let mut lines = BufReader::new(output).split(b'\n');
        let mut last = String::new();
        while let Ok(Some(line)) = lines.next_segment().await {
            last = String::from_utf8_lossy(&line).into_owned();
            say(&format!("{}: {last}", self.log));
        }
        last
    }
}
