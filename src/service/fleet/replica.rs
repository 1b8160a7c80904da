//! A client's copy of one log's journal. It is read like a local one, and changed only by letters to the log's owner.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::letters::without_secrets;
use super::{Fleet, Letter};
use crate::config::{Home, Secrets};
use crate::fleet::{Log, LogState, Receipt, inbox};
use crate::journal::{self, Feed, Importer, Ownership};
use crate::messages::fleet::{Request, Response};
use crate::messages::{AgentId, Decision, Event, FrontEnd, Outcome, RunStatus, Seq, SessionId, Status};
use crate::sandbox::FleetProgram;
use crate::schedule::lifecycle::RunEnd;
use crate::service::{Error, JobRun, Result, Service};

/// The bucket is read often after news, and at least this often.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without news, Temporal is asked why.
const OBSTACLE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Replica {
    /// The service of the copy. Only its queries are of use.
    pub service: Service,
    pub(super) log: Log,
    pub(super) pool: String,
    pub(super) state: LogState,
    importer: Importer,
    secrets: Secrets,
    /// The letters that were waiting just before the log was last read. All others have had their effect in it.
    letters: Vec<String>,
    /// A session counts as running only while some process holds it, so the copy is held while the original may be.
    held: Vec<Ownership>,
    last_news: Instant,
    last_question: Instant,
    last_obstacle: Option<String>,
    _folder: TempDir,
    _program: Arc<FleetProgram>,
}

impl Replica {
    pub(super) fn empty(fleet: &Fleet, log: Log, pool: String) -> Result<Self> {
        let client = &fleet.service;
        // The home is closed to the commands of local agents, and a folder for temporary files may not be.
        Home::create_private(&client.home.cache())?;
        let folder = tempfile::Builder::new().prefix("fleet-").tempdir_in(client.home.cache())?;
        let service = client.for_front_end(FrontEnd::Fleet).in_home(Home::at(folder.path()));
        service.prepare_database()?;
        Ok(Self {
            importer: Importer::open(&service.home)?,
            secrets: client.secrets(client.home.path()),
            service,
            log,
            pool,
            state: LogState::default(),
            letters: Vec::new(),
            held: Vec::new(),
            last_news: Instant::now(),
            last_question: Instant::now(),
            last_obstacle: None,
            _folder: folder,
            _program: fleet.program.clone(),
        })
    }

    pub(super) fn read(fleet: &Fleet, log: Log, pool: String) -> Result<Self> {
        let mut replica = Self::empty(fleet, log, pool)?;
        replica.catch_up()?;
        Ok(replica)
    }

    /// Stores a letter and has Temporal ring for a worker. Returns the letter's name.
    pub fn post(&self, letter: &Letter) -> Result<String> {
        let name = inbox::post(&self.log, &without_secrets(letter, &self.secrets)?)?;
        let ring = Request::Ring { log: self.log.name.to_string(), pool: self.pool.clone() };
        self.log.bucket.ask(ring).map_err(|error| {
            Error::Failed(format!("it is stored, so do not send it again, but run `hakase fleet wake` once this is mended: {error}"))
        })?;
        Ok(name)
    }

    /// Answers a request for approval. Of answers that race, the first stands, and each other is an error.
    pub fn decide(&self, session: &SessionId, agent: AgentId, mut decision: Decision) -> Result<String> {
        self.secrets.hide_in(&mut decision.note);
        let first = inbox::settle(&self.log, &decision.call, &decision)?;
        // Whoever gave the first answer may have died before posting it.
        let letter =
            Letter::Decision { session: session.clone(), agent, decision: first.clone().unwrap_or(decision) };
        let name = self.post(&letter)?;
        match first {
            Some(first) => Err(journal::Error::AlreadyDecided { approved: first.approved }.into()),
            None => Ok(name),
        }
    }

    /// Waits a moment and reads on. If nothing has happened for a while, warns of what is in the way.
    pub async fn poll(&mut self) -> Result<()> {
        sleep((self.last_news.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        self.catch_up()?;
        if self.last_news.max(self.last_question).elapsed() > OBSTACLE_INTERVAL {
            self.last_question = Instant::now();
            let obstacle = self.obstacle();
            if let Some(text) = obstacle.as_ref().filter(|_| obstacle != self.last_obstacle) {
                self.service.warn(text);
            }
            self.last_obstacle = obstacle;
        }
        Ok(())
    }

    /// Waits until a worker has taken a letter, and fails if it has refused it. Returns `None` if the time is up first,
    /// or if there is no worker.
    pub async fn await_receipt(&mut self, letter: &str, limit: Duration) -> Result<Option<Receipt>> {
        let deadline = Instant::now() + limit;
        self.catch_up()?;
        self.last_obstacle = self.obstacle();
        let has_worker = self.last_obstacle.is_none();
        self.last_obstacle.iter().for_each(|obstacle| self.service.warn(obstacle));
        while has_worker && self.letters.iter().any(|name| name == letter) && Instant::now() < deadline {
            self.poll().await?;
        }
        self.receipt(letter)
    }

    /// Returns a letter's receipt if there is one, passes its warnings on, and fails if the letter was refused.
    pub fn receipt(&self, letter: &str) -> Result<Option<Receipt>> {
        let Some(receipt) = self.state.receipts.get(letter) else { return Ok(None) };
        receipt.warnings.iter().for_each(|warning| self.service.warn(warning));
        self.refusal_in(receipt).map_or(Ok(Some(receipt.clone())), Err)
    }

    /// Warns if the latest letter to an existing session was refused, which its sender may not have waited for.
    pub fn warn_of_last_refusal(&self, session: &SessionId) {
        let refusal = self.state.receipts.values().next_back().and_then(|receipt| self.refusal_in(receipt));
        if let Some(refusal) =
            refusal.filter(|_| self.last_entry(session).is_ok_and(|last| last > Seq::START))
        {
            self.service.warn(&format!("the last request for this session was refused: {refusal}"));
        }
    }

    /// Returns the last entry of a session, which need not exist yet.
    pub fn last_entry(&self, session: &SessionId) -> Result<Seq> {
        Ok(self.service.journal()?.last_seq(session)?)
    }

    /// Returns the events after `shown`, and moves that on.
    pub fn events(&self, session: &SessionId, shown: &mut Seq) -> Result<Vec<Event>> {
        let Some(info) = self.service.find_session(session)? else { return Ok(Vec::new()) };
        let mut feed = Feed::new(&self.service.journal()?, &info, *shown);
        let mut events = Vec::new();
        while let Some(batch) = feed.advance(Seq::END)? {
            events.extend(batch);
        }
        *shown = feed.upto();
        Ok(events)
    }

    /// Returns whether a worker has something to do for the session now, or after the wait in which it sleeps.
    pub fn goes_on(&self, session: &SessionId) -> Result<bool> {
        let journal = self.service.journal()?;
        let is_managed = journal.read_schedule(|schedule| schedule.managed_session(session))?.is_some();
        if !self.letters.is_empty() {
            return Ok(true);
        } else if journal.find_session(session)?.is_none() {
            let refusal = self.state.last_refusal().filter(|_| self.log.name == *session);
            return refusal.and_then(|receipt| self.refusal_in(receipt)).map_or(Ok(is_managed), Err);
        }
        let end = RunEnd::of(&journal, session)?;
        let sleeps = end.wait.is_some() && !end.awaits_user;
        Ok(end.was_cut_off() || (is_managed && !end.was_stopped() && (end.has_news || sleeps)))
    }

    /// Returns whether a job's run has yet to get its status and its digest.
    pub fn is_run_open(&self, session: &SessionId) -> Result<bool> {
        let JobRun { status, outcome } = self.service.job_run(session)?;
        Ok(status == Some(RunStatus::Running) && !matches!(outcome, Outcome::Paused { .. }))
    }

    fn catch_up(&mut self) -> Result<()> {
        let known = self.state.next;
        self.letters = inbox::names(&self.log)?;
        self.log.catch_up(&mut self.state, &self.importer)?;
        if self.state.next == known {
            return Ok(());
        }
        self.last_news = Instant::now();
        self.held.clear();
        let journal = self.service.journal()?;
        for session in journal.sessions()?.into_iter().filter(|session| session.status == Status::Interrupted)
        {
            if RunEnd::of(&journal, &session.id)?.was_cut_off() {
                self.held.extend(journal.try_own(&session.id)?);
            }
        }
        Ok(())
    }

    fn obstacle(&self) -> Option<String> {
        match self
            .log
            .bucket
            .ask(Request::Describe { log: self.log.name.to_string(), pool: self.pool.clone() })
        {
            Ok(Response::Obstacle(obstacle)) => obstacle,
            Ok(_) => None,
            Err(error) => Some(error.to_string()),
        }
    }

    fn refusal_in(&self, receipt: &Receipt) -> Option<Error> {
        let text = self.log.name.with_fleet_commands(receipt.error.as_deref()?);
        Some(if receipt.is_invalid { Error::Invalid(text) } else { Error::Failed(text) })
    }
}
