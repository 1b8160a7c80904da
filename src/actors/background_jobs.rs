//! Watches the background jobs, and tells an agent once when one has ended, however long ago that was.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::session::RunContext;
use super::stage::SessionHost;
use super::supervision::{ChildSpec, Tasks, Worker};
use crate::journal::{self, Guard, JobRecord, Journal};
use crate::messages::text::count;
use crate::messages::{AgentId, BackgroundJob, CallId, Entry, MessageKind, Outcome, SessionId, StopCause};
use crate::sandbox::{Cause, GitGuard, JobActivity, JobFolder};

const ID: &str = "jobs";
/// How much of a job's output the news of its end holds.
const OUTPUT_CHARS: usize = 1_500;

pub enum Message {
    /// A job may have been started.
    Look,
    /// With the files that it changed.
    Ended(CallId, Vec<String>),
}

pub struct BackgroundJobs {
    session: Arc<RunContext>,
    watched: HashSet<CallId>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    ChildSpec::worker(ID, ID, &session.registry.jobs, move || BackgroundJobs {
        session: shared.clone(),
        watched: HashSet::new(),
    })
}

impl Worker for BackgroundJobs {
    type Message = Message;

    /// What ended meanwhile is told at once, so that the first request of a resume holds it.
    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let open = self.session.log.query(Journal::open_jobs)?.into_iter();
        let (running, ended): (Vec<_>, Vec<_>) =
            open.partition(|job| folder(&self.session, &job.launch).is_running());
        for job in ended {
            let changed = self.session.services.tracker.conclude(&job.launch.call);
            self.tell(job, changed)?;
        }
        self.watch(running, tasks);
        Ok(())
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let mut open = self.session.log.query(Journal::open_jobs)?;
        if let Message::Ended(call, changed) = message
            && let Some(at) = open.iter().position(|job| job.launch.call == call)
        {
            self.tell(open.remove(at), changed)?;
        }
        self.watch(open, tasks);
        Ok(())
    }
}

impl BackgroundJobs {
    fn watch(&mut self, open: Vec<JobRecord>, tasks: &mut Tasks<Message>) {
        let step =
            if open.is_empty() { String::new() } else { format!("{} running", count(open.len(), "job")) };
        self.session.registry.progress_table.mark_waiting(ID, &step);
        for JobRecord { owner, launch, .. } in open {
            if self.watched.insert(launch.call.clone()) {
                let (folder, services) = (folder(&self.session, &launch), self.session.services.clone());
                tasks.spawn(async move {
                    folder.until_ended().await;
                    let changed = services.changes_of(&owner, &launch.call).await.unwrap_or_default();
                    Message::Ended(launch.call, changed)
                });
            }
        }
    }

    /// The orchestrator inherits the jobs of a sub-agent that has ended.
    fn tell(&self, JobRecord { owner, launch, .. }: JobRecord, changed: Vec<String>) -> journal::Result<()> {
        let (log, folder) = (&self.session.log, folder(&self.session, &launch));
        // Its keeper has done this, unless that was killed too.
        GitGuard::enforce(&folder.git_note(), Some(&self.session.services.sandbox.listing));
        let has_left = log.query(|journal, id| journal.sub_agent_ended(id, &owner))?;
        let (agent, output) =
            (if has_left { AgentId::orchestrator() } else { owner }, folder.output(OUTPUT_CHARS));
        let (number, ending) = (launch.process_id, folder.ending());
        let text =
            format!("[job {number} (`{}`) has ended: {}]\n{output}", launch.command, ending.describe());
        let entries = [ending.entry(launch, changed), Entry::message(MessageKind::Report, text)];
        log.append_all(Guard::None, &entries.map(|entry| (agent.clone(), entry))).map(drop)
    }
}

fn folder(session: &RunContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(session.log.journal().home(), &session.info.id, job.process_id)
}

/// The jobs that keep this agent from answering. The orchestrator answers for all, unless a person stays to hear of them.
pub fn unfinished(session: &RunContext, agent: &AgentId) -> journal::Result<Vec<BackgroundJob>> {
    if agent.is_orchestrator() && session.stage.is_interactive {
        return Ok(Vec::new());
    }
    let jobs = session.log.query(open)?.into_iter();
    Ok(jobs.filter(|job| agent.is_orchestrator() || job.owner == *agent).map(|job| job.launch).collect())
}

/// Resolves once each of these jobs is a server, or else after `patience`. Gives the numbers of those that are servers.
/// `is_server` is given two looks at a job, the later first.
pub fn until_only_servers(
    session: &RunContext,
    jobs: &[BackgroundJob],
    patience: Duration,
    is_server: fn(&JobActivity, &JobActivity) -> bool,
) -> impl Future<Output = Vec<u32>> + use<> {
    let numbers: Vec<u32> = jobs.iter().map(|job| job.process_id).collect();
    let folders: Arc<[JobFolder]> = jobs.iter().map(|job| folder(session, job)).collect();
    let look = move || {
        let folders = folders.clone();
        tokio::task::spawn_blocking(move || Vec::from_iter(folders.iter().map(JobActivity::of)))
    };
    let deadline = Instant::now() + patience;
    async move {
        let mut earlier = look().await.unwrap_or_default();
        loop {
            tokio::time::sleep(JobActivity::INTERVAL).await;
            let now = look().await.unwrap_or_default();
            let verdicts = now.iter().zip(&earlier).map(|(now, earlier)| is_server(now, earlier));
            let servers: Vec<u32> = verdicts
                .zip(&numbers)
                .filter(|(is_server, _)| *is_server)
                .map(|(_, number)| *number)
                .collect();
            if servers.len() == numbers.len() || Instant::now() >= deadline {
                return servers;
            }
            earlier = now;
        }
    }
}

fn open(journal: &Journal, id: &SessionId) -> journal::Result<Vec<JobRecord>> {
    // Most sessions start none, and need not be searched.
    if journal.home().jobs(id).exists() { journal.open_jobs(id) } else { Ok(Vec::new()) }
}

/// Resolves when a job whose end nobody has heard of is over, and never if there is none.
pub async fn until_one_ends(journal: &Journal, id: &SessionId) {
    let ends = open(journal, id).unwrap_or_default().into_iter().map(|job| async move {
        let folder = JobFolder::of(journal.home(), id, job.launch.process_id);
        folder.until_ended().await;
        // Whoever stopped it stores that.
        if folder.ending().cause == Cause::Stopped {
            std::future::pending::<()>().await;
        }
    });
    if ends.collect::<FuturesUnordered<_>>().next().await.is_none() {
        std::future::pending::<()>().await;
    }
}

/// Stops the jobs of a session that is not running, and stores their ends.
pub async fn end_all(stage: &SessionHost, id: &SessionId) {
    let journal = &stage.journal;
    JobFolder::stop_all(journal.home(), id).await;
    for JobRecord { launch, .. } in open(journal, id).unwrap_or_default() {
        let entry = JobFolder::of(journal.home(), id, launch.process_id).ending().entry(launch, Vec::new());
        let _ = journal.append(id, Guard::None, &[(AgentId::orchestrator(), entry)]);
    }
    stage.announce();
}

/// Jobs end with a headless run that is complete, and when the user stops a run. Returns whether any may be left.
pub async fn wind_up(session: &RunContext, outcome: &Outcome) -> bool {
    let (journal, id) = (session.log.journal(), &session.info.id);
    match outcome {
        Outcome::Completed { .. } if session.stage.is_interactive => {
            return !open(journal, id).is_ok_and(|jobs| jobs.is_empty());
        }
        Outcome::Completed { .. } => end_all(&session.stage, id).await,
        Outcome::Interrupted { cause: StopCause::User } => _ = JobFolder::stop_all(journal.home(), id).await,
        _ => {
            let running = JobFolder::running(journal.home(), id).len();
            if running > 0 {
                let text = format!(
                    "{} left running; `hakase stop {id}` ends that",
                    count(running, "background job")
                );
                let _ = journal.append(id, Guard::None, &[(AgentId::orchestrator(), Entry::Warned(text))]);
            }
            return true;
        }
    }
    false
}
