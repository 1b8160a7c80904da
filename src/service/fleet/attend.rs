//! Runs one log on a worker, from its claim to its release.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::sleep;

use super::client::is_job_log;
use super::shipping::Shipper;
use crate::actors::SchedulerState;
use crate::control::wakeup::SchedulerHost;
use crate::fleet::summary::{self, Summary};
use crate::fleet::{self, Bucket, Log, Owner, Receipt, SessionFolder, inbox};
use crate::journal::Journal;
use crate::messages::fleet::{OwnUse, Request, Response, Spending};
use crate::messages::text::one_line;
use crate::messages::{FrontEnd, Outcome, SessionId, Status, Timestamp};
use crate::providers::{cool_downs, share_limits};
use crate::sandbox::{JobFolder, Lease};
use crate::schedule::lifecycle::RunEnd;
use crate::schedule::reminders;
use crate::service::{Error, Progress, PruneRequest, Result, Service, SessionInfo, StopSource, off_thread};

/// A log keeps its worker if something is due within this time.
const HOLD: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const SHARE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A job's log keeps at least this many of its latest runs, and at most twice as many.
const RUNS_KEPT: usize = 50;

struct Attendance {
    /// The service of the log's own home.
    service: Service,
    log: Log,
    shipper: Shipper,
    workspace: PathBuf,
    has_daily_budget: bool,
    /// Only one task at a time takes letters, and a release waits for it.
    reading: tokio::sync::Mutex<()>,
    stored_summary: parking_lot::Mutex<Option<Summary>>,
}

/// Why an owner lets go of its log.
enum End {
    NothingDue,
    Shutdown,
    TooLarge(fleet::Error),
}

impl Service {
    /// Does all that is due in a log, and tells the worker behind `socket` when the log needs one again.
    pub async fn attend(
        &self,
        name: SessionId,
        socket: PathBuf,
        root: &Path,
        stops: StopSource,
    ) -> Result<()> {
        self.require_user("attend")?;
        let lease = Lease::of_this_process()?
            .ok_or_else(|| Error::Invalid("only a worker starts this command".to_owned()))?;
        let log = Log { bucket: Bucket::at(socket), name };
        // A ring that came during the last attendance has mostly been dealt with, and then nothing need be restored.
        let known = if inbox::is_empty(&log)? { log.due_if_released()? } else { None };
        let due = match known.filter(|due| !is_soon(*due)) {
            Some(due) => due,
            None => Attendance::claim(self, &log, root, lease)?.run(stops).await?,
        };
        let delay_ms = due.map(|due| due.since(Timestamp::now()).as_millis() as u64);
        Ok(log.bucket.ask(Request::Finish { delay_ms }).map(drop)?)
    }
}

impl Attendance {
    fn claim(worker: &Service, log: &Log, root: &Path, lease: Lease) -> Result<Self> {
        let worker = worker.in_daemon(FrontEnd::Fleet);
        let folder = SessionFolder::lock(root, &log.name)?;
        let home = folder.home();
        let workspace = folder.workspace();
        let owner = Owner::claim(log.clone(), folder, worker.secrets(worker.home.path()))?;
        owner.folder().link_settings(&worker.home)?;
        let shipper = Shipper::start(owner, lease, &worker)?;
        let service = worker.in_home(home.clone());
        *service.journal.lock() = Some(Journal::open(&home)?.with_barrier(shipper.barrier()));
        let budget =
            service.config_quietly(&workspace, &mut Default::default()).map(|config| config.daily_budget);
        Ok(Self {
            has_daily_budget: budget.is_ok_and(|budget| budget.tokens.is_some() || budget.usd.is_some()),
            service,
            log: log.clone(),
            shipper,
            workspace,
            reading: Default::default(),
            stored_summary: Default::default(),
        })
    }

    /// Returns when the log is due again.
    async fn run(self, mut stops: StopSource) -> Result<Option<Timestamp>> {
        let scheduler = self.service.scheduler(Some(SchedulerHost::Daemon))?;
        let end = tokio::select! {
            end = self.work(&scheduler) => end?,
            _ = stops.next() => End::Shutdown,
        };
        scheduler.close().await;
        if let End::TooLarge(error) = &end {
            self.pause_all(&error.to_string())?;
        }
        self.remove_old_runs().await?;
        self.share(true).await?;
        let due = if matches!(end, End::NothingDue) { self.due()? } else { Some(Timestamp::now()) };
        self.shipper.owner().ship()?;
        self.store_summary(true)?;
        self.shipper.owner().release(due)?;
        Ok(due)
    }

    async fn work(&self, scheduler: &std::sync::Arc<SchedulerState>) -> Result<End> {
        if let Some(error) = self.clone_if_new().await? {
            let receipt = Receipt { error: Some(error.to_string()), ..Receipt::default() };
            for name in inbox::names(&self.log)? {
                self.shipper.owner().ship_receipt(&name, receipt.clone())?;
                inbox::remove(&self.log, &name)?;
            }
            return Ok(End::NothingDue);
        }
        // A stop that has waited here must be stored before anything runs.
        self.take_letters().await?;
        if !is_soon(self.due()?) {
            return Ok(End::NothingDue);
        }
        self.service.set_up_workspace(&self.workspace).await?;
        self.take_letters().await?;
        self.share(false).await?;
        scheduler.start().await?;
        tokio::select! {
            end = self.watch(scheduler) => end,
            Err(error) = self.answer_rings() => Err(error),
            Err(error) = self.keep_sharing() => Err(error),
            () = self.service.runtime.scheduler_lost() => Err(Error::Failed("an actor has crashed for good".to_owned())),
        }
    }

    /// Returns why the repository cannot be cloned. A failure of the bucket is an error instead, and refuses no letter.
    async fn clone_if_new(&self) -> Result<Option<Error>> {
        let repository = {
            let owner = self.shipper.owner();
            owner
                .state()
                .origin
                .clone()
                .filter(|_| owner.state().base.is_none())
                .and_then(|origin| origin.repository)
        };
        let Some(repository) = repository else { return Ok(None) };
        match self.service.clone_workspace(&repository, &self.workspace).await {
            Ok(base) => self.shipper.owner().ship_base(base)?,
            Err(error) => return Ok(Some(error)),
        }
        Ok(None)
    }

    /// Keeps the summary up to date, until there is a reason to let go of the log.
    async fn watch(&self, scheduler: &SchedulerState) -> Result<End> {
        let limit = self.service.fleet_config(self.service.home.path())?.max_workspace_bytes;
        // A session that was paused for its size must be able to go on, in order to clean up.
        let allowed = limit.max(self.shipper.owner().carried_bytes());
        let mut segments = 0;
        loop {
            sleep(LOOK_INTERVAL).await;
            let _reading = self.reading.lock().await;
            if scheduler.is_idle() && !self.needs_worker()? {
                return Ok(End::NothingDue);
            }
            let Some(owner) = self.shipper.idle_owner().filter(|owner| owner.state().next > segments) else {
                continue;
            };
            segments = owner.state().next;
            if owner.carried_bytes() > allowed {
                return Ok(End::TooLarge(owner.too_large(limit)));
            }
            drop(owner);
            self.store_summary(false)?;
        }
    }

    /// A session that sleeps may be waiting for a background job of its own, which would end with the lease.
    fn needs_worker(&self) -> Result<bool> {
        let due = self.due()?;
        let has_job = |session: &SessionInfo| {
            JobFolder::running(&self.service.home, &session.id).iter().any(|job| !job.is_kept())
        };
        Ok(is_soon(due) || (due.is_some() && self.service.sessions()?.iter().any(has_job)))
    }

    fn due(&self) -> Result<Option<Timestamp>> {
        Ok(self.service.journal()?.read_schedule(|schedule| {
            Ok(schedule.earliest_due_time()?.into_iter().chain(reminders::next_direct(schedule)?).min())
        })?)
    }

    async fn answer_rings(&self) -> Result<Infallible> {
        loop {
            let bucket = self.log.bucket.clone();
            off_thread(move || Ok(bucket.ask(Request::AwaitRing)?)).await?;
            self.take_letters().await?;
        }
    }

    async fn take_letters(&self) -> Result<()> {
        let _reading = self.reading.lock().await;
        for name in inbox::names(&self.log)? {
            while !self.shipper.owner().state().receipts.contains_key(&name) {
                let Some(letter) = inbox::read(&self.log, &name)? else { break };
                match self.service.take_letter(&name, letter, &self.workspace).await {
                    Some(receipt) => self.shipper.owner().ship_receipt(&name, receipt)?,
                    None => sleep(RETRY_INTERVAL).await,
                }
            }
            // The client may list the sessions or the jobs as soon as its letter is gone.
            self.store_summary(false)?;
            inbox::remove(&self.log, &name)?;
        }
        Ok(())
    }

    async fn keep_sharing(&self) -> Result<Infallible> {
        loop {
            sleep(SHARE_INTERVAL).await;
            self.share(false).await?;
        }
    }

    /// Tells the fleet what this log has used of the daily budget and the rate limits, and learns what the others have.
    async fn share(&self, is_final: bool) -> Result<()> {
        let Service { home, .. } = &self.service;
        let journal = self.service.journal()?;
        let day = Timestamp::now().day();
        let spent = journal.spent_here_today()?;
        let own = OwnUse {
            spending: self
                .has_daily_budget
                .then(|| (day.clone(), Spending { tokens: spent.tokens(), usd: spent.cost_usd })),
            cool_downs: cool_downs(home).into_iter().map(|(key, until)| (key, until.0)).collect(),
            is_final,
        };
        let bucket = self.log.bucket.clone();
        if let Response::Shared(shared) = off_thread(move || Ok(bucket.ask(Request::Share(own))?)).await? {
            if self.has_daily_budget {
                journal.set_spent_elsewhere(&day, shared.spending.tokens, shared.spending.usd)?;
            }
            let cool_downs =
                shared.cool_downs.into_iter().map(|(key, until)| (key, Timestamp(until))).collect();
            share_limits(home, &cool_downs, shared.sharers)?;
        }
        Ok(())
    }

    fn pause_all(&self, reason: &str) -> Result<()> {
        let journal = self.service.journal()?;
        for session in journal.sessions()? {
            if RunEnd::of(&journal, &session.id)?.was_cut_off() {
                journal.store_end(&session.id, Outcome::Paused { reason: reason.to_owned() }, false)?;
            }
        }
        Ok(())
    }

    async fn remove_old_runs(&self) -> Result<()> {
        let sessions = self.service.sessions()?;
        if let Some(oldest) = sessions.get(RUNS_KEPT).filter(|_| sessions.len() > 2 * RUNS_KEPT) {
            let older_than = Some(Timestamp::now().since(oldest.updated));
            self.service
                .prune(PruneRequest { older_than, includes_unfinished: false, is_dry_run: false })
                .await?;
        }
        Ok(())
    }

    /// Stores the summary if more than a time of activity has changed, or if it is the last.
    fn store_summary(&self, is_last: bool) -> Result<()> {
        let summary = self.summary()?;
        let statuses = |summary: &Summary| {
            Vec::from_iter(summary.sessions.iter().map(|session| (session.id.clone(), session.status)))
        };
        let mut stored = self.stored_summary.lock();
        let is_current = |stored: &Summary| {
            if is_last {
                *stored == summary
            } else {
                stored.jobs == summary.jobs && statuses(stored) == statuses(&summary)
            }
        };
        if !stored.as_ref().is_some_and(is_current) {
            summary::store(&self.log, &summary, is_job_log(&self.log.name))?;
            *stored = Some(summary);
        }
        Ok(())
    }

    fn summary(&self) -> Result<Summary> {
        let mut sessions = self.service.sessions()?;
        for session in &mut sessions {
            if let Progress::Running | Progress::Scheduled(None) = self.service.progress(&session.id)? {
                session.status = Status::Running;
            }
        }
        let jobs = self.service.schedule_status()?.jobs;
        let owner = self.shipper.owner();
        // A first prompt that was refused has made no session, and its user must still find out.
        if let Some(refusal) =
            owner.state().last_refusal().filter(|_| sessions.is_empty() && !is_job_log(&self.log.name))
        {
            let title = one_line(refusal.error.as_deref().unwrap_or_default(), 200);
            sessions.push(SessionInfo {
                status: Status::Failed,
                ..summary::placeholder(&self.log.name, &self.workspace, title)
            });
        }
        let pool = owner.state().origin.as_ref().map(|origin| origin.pool.clone()).unwrap_or_default();
        Ok(Summary { log: self.log.name.clone(), pool, sessions, jobs })
    }
}

fn is_soon(due: Option<Timestamp>) -> bool {
    due.is_some_and(|due| due <= Timestamp::now().after(HOLD))
}
