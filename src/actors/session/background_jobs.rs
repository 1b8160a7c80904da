//! Watches the background jobs, and tells an agent once when one has ended, however long ago that was.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::channel::SessionChannel;
use super::context::RunContext;
use super::mailboxes::JobsMessage;
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::journal::{self, Guard, JobRecord, Journal};
use crate::messages::text::count;
use crate::messages::{AgentId, BackgroundJob, CallId, Entry, MessageKind, Outcome, SessionId};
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
                let services = self.session.services_of(&owner);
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
            let changed = session
                .services_of(&job.owner)
                .changed_files(&job.owner, &job.job.call)
                .await
                .unwrap_or_default();
            report(session, job, changed)?;
        }
    }
    Ok(())
}

fn report(session: &RunContext, job: JobRecord, changed: Vec<String>) -> journal::Result<()> {
    // The job's keeper has already done this, unless it was killed too.
    GitGuard::enforce(
        &folder(session, &job.job).git_note(),
        Some(&session.services_of(&job.owner).sandbox.listing),
    );
    let entries = session.log.query(|journal, id| end_entries(journal, id, job, changed))?;
    session.log.append_all(Guard::None, &entries).map(drop)
}

/// Returns the entries that record a job's end and tell its owner. The orchestrator inherits the jobs of a sub-agent that
/// has ended.
fn end_entries(
    journal: &Journal,
    id: &SessionId,
    record: JobRecord,
    changed: Vec<String>,
) -> journal::Result<[(AgentId, Entry); 2]> {
    let JobRecord { owner, job, .. } = record;
    let folder = JobFolder::of(journal.home(), id, job.process_id);
    let agent = if journal.sub_agent_ended(id, &owner)? { AgentId::orchestrator() } else { owner };
    let output = folder.output(OUTPUT_CHARS);
    let ending = folder.ending();
    let text =
        format!("[job {} (`{}`) has ended: {}]\n{output}", job.process_id, job.command, ending.describe());
    Ok([ending.entry(job, changed), Entry::message(MessageKind::Report, text)]
        .map(|entry| (agent.clone(), entry)))
}

/// Stores the ends of the jobs of a session that is unfinished and not running. Its agents hear of them when it goes on.
pub fn store_job_ends(journal: &Journal, id: &SessionId) -> journal::Result<()> {
    for job in open_jobs(journal, id)? {
        let folder = JobFolder::of(journal.home(), id, job.job.process_id);
        if !folder.is_running() {
            GitGuard::enforce(&folder.git_note(), None);
            journal.append(id, Guard::None, &end_entries(journal, id, job, Vec::new())?)?;
        }
    }
    Ok(())
}

/// Stops one job at the user's request, and stores its end. A run that is under way may be quicker to store it.
pub async fn stop_job(journal: &Journal, id: &SessionId, job: BackgroundJob) -> journal::Result<()> {
    let folder = JobFolder::of(journal.home(), id, job.process_id);
    folder.stop().await;
    let mut entry = folder.ending().entry(job, Vec::new());
    if let Entry::JobEnded { is_unannounced, .. } = &mut entry {
        *is_unannounced = true;
    }
    journal.append(id, Guard::None, &[(AgentId::orchestrator(), entry)]).map(drop)
}

/// Stops the jobs that an agent has started, and stores their ends.
pub async fn end_those_of(session: &RunContext, agent: &AgentId) -> journal::Result<()> {
    for job in session.log.query(open_jobs)?.into_iter().filter(|job| job.owner == *agent) {
        stop_job(session.log.journal(), &session.info.id, job.job).await?;
    }
    Ok(())
}

fn folder(session: &RunContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(session.log.journal().home(), &session.info.id, job.process_id)
}

/// Returns the jobs that keep this agent from answering. A sub-agent waits for its own. The orchestrator waits for
/// all of them, except in a TUI, where the user stays to hear how they end. Nobody waits for a job that is kept.
pub fn unfinished(session: &RunContext, agent: &AgentId) -> journal::Result<Vec<BackgroundJob>> {
    if agent.is_orchestrator() && session.channel.is_interactive {
        return Ok(Vec::new());
    }
    let jobs = session.log.query(open_jobs)?.into_iter().filter(|job| !job.job.is_kept);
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

/// Which of a session's jobs to stop.
#[derive(Clone, Copy, PartialEq)]
pub enum Selected {
    All,
    /// All but those that are to outlast their run.
    Unkept,
}

/// Stops jobs of a session that is not running, and stores their ends.
pub async fn end(journal: &Journal, channel: &SessionChannel, id: &SessionId, selected: Selected) {
    let stop_each = async {
        let jobs =
            open_jobs(journal, id)?.into_iter().filter(|job| selected == Selected::All || !job.job.is_kept);
        join_all(jobs.map(|job| stop_job(journal, id, job.job)))
            .await
            .into_iter()
            .collect::<journal::Result<()>>()
    };
    if let Err(error) = stop_each.await {
        // The next run finds the jobs ended, and stores that.
        tracing::warn!(%error, "the ends of the background jobs could not be stored");
    }
    channel.notify_stored();
}

/// Deals with the jobs at the end of a run, and returns whether any may be left. A headless run that completes stops
/// those that are not kept. No other end of a run stops a job.
pub async fn clean_up_after_run(session: &RunContext, outcome: &Outcome) -> bool {
    let journal = session.log.journal();
    let id = &session.info.id;
    let is_completed = matches!(outcome, Outcome::Completed { .. });
    if !session.channel.is_interactive {
        if is_completed {
            end(journal, &session.channel, id, Selected::Unkept).await;
        }
        let running = JobFolder::running(journal.home(), id).len();
        if running > 0 {
            let jobs = count(running, "background job");
            let text = format!("{jobs} left running. List with `hakase ps`, and end with `hakase stop {id}`");
            let _ = journal.append(id, Guard::None, &[(AgentId::orchestrator(), Entry::Warned(text))]);
        }
    }
    !open_jobs(journal, id).is_ok_and(|jobs| jobs.is_empty())
}
