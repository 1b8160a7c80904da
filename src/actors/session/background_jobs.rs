//! Watches the background jobs, and tells an agent once when one has ended, however long ago that was.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::channel::SessionChannel;
use super::context::RunContext;
use super::mailboxes::JobsMessage;
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::journal::{self, Guard, JobRecord, Journal};
use crate::messages::text::count;
use crate::messages::{AgentId, BackgroundJob, CallId, Entry, MessageKind, Outcome, SessionId, StopCause};
use crate::sandbox::{EndCause, GitGuard, JobActivity, JobFolder};

const ID: &str = "jobs";
/// The number of characters of a job's output that the report of its end holds.
const OUTPUT_CHARS: usize = 1_500;

/// The `jobs` actor, which waits for each open job to end.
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
    type Message = JobsMessage;

    fn has_stopped(&self) -> bool {
        self.session.has_ended()
    }

    fn span(&self) -> tracing::Span {
        self.session.span.clone()
    }

    fn start(&mut self, tasks: &mut Tasks<JobsMessage>) -> journal::Result<()> {
        self.handle(JobsMessage::Wake, tasks)
    }

    fn handle(&mut self, message: JobsMessage, tasks: &mut Tasks<JobsMessage>) -> journal::Result<()> {
        let mut open = self.session.log.query(open_jobs)?;
        if let JobsMessage::Ended(call, changed) = message
            && let Some(at) = open.iter().position(|job| job.job.call == call)
        {
            report(&self.session, open.remove(at), changed)?;
        }
        self.watch(open, tasks);
        Ok(())
    }
}

impl BackgroundJobs {
    /// Starts a task that waits for each open job that is not watched yet.
    fn watch(&mut self, open: Vec<JobRecord>, tasks: &mut Tasks<JobsMessage>) {
        let step =
            if open.is_empty() { String::new() } else { format!("{} running", count(open.len(), "job")) };
        self.session.registry.progress_table.mark_waiting(ID, &step);
        for JobRecord { owner, job: launch, .. } in open {
            if self.watched.insert(launch.call.clone()) {
                let folder = folder(&self.session, &launch);
                let services = self.session.services.clone();
                tasks.spawn(async move {
                    folder.until_ended().await;
                    let changed = services.changed_files(&owner, &launch.call).await.unwrap_or_default();
                    JobsMessage::Ended(launch.call, changed)
                });
            }
        }
    }
}

/// Reports the jobs that have ended while the session was not running, so that the first request of a resume holds them.
pub async fn report_ended(session: &RunContext) -> journal::Result<()> {
    for job in session.log.query(open_jobs)? {
        if !folder(session, &job.job).is_running() {
            let changed = session.services.changed_files(&job.owner, &job.job.call).await.unwrap_or_default();
            report(session, job, changed)?;
        }
    }
    Ok(())
}

/// Tells a job's owner that it has ended. The orchestrator inherits the jobs of a sub-agent that has ended.
fn report(
    session: &RunContext,
    JobRecord { owner, job: launch, .. }: JobRecord,
    changed: Vec<String>,
) -> journal::Result<()> {
    let log = &session.log;
    let folder = folder(session, &launch);
    // The job's keeper has already done this, unless it was killed too.
    GitGuard::enforce(&folder.git_note(), Some(&session.services.sandbox.listing));
    let has_owner_ended = log.query(|journal, id| journal.sub_agent_ended(id, &owner))?;
    let agent = if has_owner_ended { AgentId::orchestrator() } else { owner };
    let output = folder.output(OUTPUT_CHARS);
    let number = launch.process_id;
    let ending = folder.ending();
    let text = format!("[job {number} (`{}`) has ended: {}]\n{output}", launch.command, ending.describe());
    let entries = [ending.entry(launch, changed), Entry::message(MessageKind::Report, text)];
    log.append_all(Guard::None, &entries.map(|entry| (agent.clone(), entry))).map(drop)
}

fn folder(session: &RunContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(session.log.journal().home(), &session.info.id, job.process_id)
}

/// Returns the jobs that keep this agent from answering. A sub-agent waits for its own. The orchestrator waits for
/// all of them, except in a TUI, where the user stays to hear how they end.
pub fn unfinished(session: &RunContext, agent: &AgentId) -> journal::Result<Vec<BackgroundJob>> {
    if agent.is_orchestrator() && session.channel.is_interactive {
        return Ok(Vec::new());
    }
    let jobs = session.log.query(open_jobs)?.into_iter();
    Ok(jobs.filter(|job| agent.is_orchestrator() || job.owner == *agent).map(|job| job.job).collect())
}

/// Resolves once each of these jobs is a server, or else after `max_wait`, with the numbers of those that are
/// servers. `is_server` is given two samples of a job's activity, the later one first.
pub fn until_only_servers(
    session: &RunContext,
    jobs: &[BackgroundJob],
    max_wait: Duration,
    is_server: fn(&JobActivity, &JobActivity) -> bool,
) -> impl Future<Output = Vec<u32>> + use<> {
    let numbers: Vec<u32> = jobs.iter().map(|job| job.process_id).collect();
    let folders: Arc<[JobFolder]> = jobs.iter().map(|job| folder(session, job)).collect();
    let sample = move || {
        let folders = folders.clone();
        tokio::task::spawn_blocking(move || Vec::from_iter(folders.iter().map(JobActivity::of)))
    };
    let deadline = Instant::now() + max_wait;
    async move {
        let mut earlier = sample().await.unwrap_or_default();
        loop {
            tokio::time::sleep(JobActivity::INTERVAL).await;
            let now = sample().await.unwrap_or_default();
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

/// Returns the jobs whose end has not been stored.
fn open_jobs(journal: &Journal, id: &SessionId) -> journal::Result<Vec<JobRecord>> {
    // Most sessions start none, and need not be searched.
    if journal.home().jobs(id).exists() { journal.open_jobs(id) } else { Ok(Vec::new()) }
}

/// Resolves when a job whose end has not been stored is over. It never resolves if there is no such job.
pub async fn until_a_job_ends(journal: &Journal, id: &SessionId) -> journal::Result<()> {
    let ends = open_jobs(journal, id)?.into_iter().map(|job| async move {
        let folder = JobFolder::of(journal.home(), id, job.job.process_id);
        folder.until_ended().await;
        // Whoever stopped the job stores its end.
        if folder.ending().cause == EndCause::Stopped {
            std::future::pending::<()>().await;
        }
    });
    if ends.collect::<FuturesUnordered<_>>().next().await.is_none() {
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// Stops the jobs of a session that is not running, and stores their ends.
pub async fn end_all(journal: &Journal, channel: &SessionChannel, id: &SessionId) {
    JobFolder::stop_all(journal.home(), id).await;
    let store_ends = || {
        for JobRecord { job: launch, .. } in open_jobs(journal, id)? {
            let entry =
                JobFolder::of(journal.home(), id, launch.process_id).ending().entry(launch, Vec::new());
            journal.append(id, Guard::None, &[(AgentId::orchestrator(), entry)])?;
        }
        journal::Result::Ok(())
    };
    if let Err(error) = store_ends() {
        // The next run finds the jobs ended, and stores that.
        tracing::warn!(%error, "the ends of the background jobs could not be stored");
    }
    channel.notify_stored();
}

/// Deals with the jobs at the end of a run, and returns whether any may be left. Jobs are stopped when a headless run
/// completes, and when the user stops a run. Otherwise they keep running.
pub async fn clean_up_after_run(session: &RunContext, outcome: &Outcome) -> bool {
    let journal = session.log.journal();
    let id = &session.info.id;
    match outcome {
        Outcome::Completed { .. } if session.channel.is_interactive => {
            return !open_jobs(journal, id).is_ok_and(|jobs| jobs.is_empty());
        }
        Outcome::Completed { .. } => end_all(journal, &session.channel, id).await,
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
