//! Watches the background jobs, and tells an agent once when one has ended, however long ago that was.

use std::collections::HashSet;
use std::sync::Arc;

use super::session::Session;
use super::supervision::{Child, Tasks, Worker};
use crate::journal::{self, Guard, JobRecord, Journal};
use crate::messages::text::count;
use crate::messages::{AgentId, CallId, Entry, Launch, MessageKind, Outcome, StopCause};
use crate::sandbox::JobFolder;

const ID: &str = "jobs";
/// How much of a job's output the news of its end holds.
const OUTPUT_CHARS: usize = 1_500;

pub enum Message {
    /// A job may have been started.
    Look,
    /// With the files that it changed.
    Ended(CallId, Vec<String>),
}

pub struct Jobs {
    session: Arc<Session>,
    watched: HashSet<CallId>,
}

pub fn child(session: &Arc<Session>) -> Child {
    let shared = session.clone();
    Child::worker(ID, ID, &session.board.jobs, move || Jobs {
        session: shared.clone(),
        watched: HashSet::new(),
    })
}

impl Worker for Jobs {
    type Message = Message;

    /// What ended meanwhile is told at once, so that the first request of a resume holds it.
    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let open = self.session.log.ask(Journal::open_jobs)?.into_iter();
        let (running, ended): (Vec<_>, Vec<_>) =
            open.partition(|job| folder(&self.session, &job.launch).is_running());
        for job in ended {
            let changed = self.session.bench.tracker.conclude(&job.launch.call);
            self.tell(job, changed)?;
        }
        self.watch(running, tasks);
        Ok(())
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let mut open = self.session.log.ask(Journal::open_jobs)?;
        if let Message::Ended(call, changed) = message
            && let Some(at) = open.iter().position(|job| job.launch.call == call)
        {
            self.tell(open.remove(at), changed)?;
        }
        self.watch(open, tasks);
        Ok(())
    }
}

impl Jobs {
    fn watch(&mut self, open: Vec<JobRecord>, tasks: &mut Tasks<Message>) {
        let step =
            if open.is_empty() { String::new() } else { format!("{} running", count(open.len(), "job")) };
        self.session.board.pulses.excuse(ID, &step);
        for JobRecord { owner, launch, .. } in open {
            if self.watched.insert(launch.call.clone()) {
                let (folder, bench) = (folder(&self.session, &launch), self.session.bench.clone());
                tasks.spawn(async move {
                    folder.until_ended().await;
                    let changed = bench.changes_of(&owner, &launch.call).await.unwrap_or_default();
                    Message::Ended(launch.call, changed)
                });
            }
        }
    }

    /// The orchestrator inherits the jobs of a sub-agent that has ended.
    fn tell(&self, JobRecord { owner, launch, .. }: JobRecord, changed: Vec<String>) -> journal::Result<()> {
        let (log, folder) = (&self.session.log, folder(&self.session, &launch));
        let has_left = log.ask(|journal, id| journal.has_left(id, &owner))?;
        let (agent, output) =
            (if has_left { AgentId::orchestrator() } else { owner }, folder.output(OUTPUT_CHARS));
        let (number, ending) = (launch.process_id, folder.ending());
        let text =
            format!("[job {number} (`{}`) has ended: {}]\n{output}", launch.command, ending.describe());
        let entries = [ending.entry(launch, changed), Entry::message(MessageKind::Report, text)];
        log.append_all(Guard::None, &entries.map(|entry| (agent.clone(), entry))).map(drop)
    }
}

fn folder(session: &Session, job: &Launch) -> JobFolder {
    JobFolder::of(session.log.journal().home(), &session.info.id, job.process_id)
}

/// The jobs whose end this agent has yet to hear of. The orchestrator answers for all.
pub fn unfinished(session: &Session, agent: &AgentId) -> journal::Result<Vec<Launch>> {
    // Most sessions start none, and need not be searched.
    if !session.log.journal().home().jobs(&session.info.id).exists() {
        return Ok(Vec::new());
    }
    let jobs = session.log.ask(Journal::open_jobs)?.into_iter();
    Ok(jobs.filter(|job| agent.is_orchestrator() || job.owner == *agent).map(|job| job.launch).collect())
}

/// Jobs end with a run that is complete or that the user stopped. They outlive any other end.
pub async fn wind_up(session: &Session, outcome: &Outcome) {
    let (journal, id) = (session.log.journal(), &session.info.id);
    let entries = match outcome {
        Outcome::Completed { .. } => {
            JobFolder::stop_all(journal.home(), id).await;
            let open = unfinished(session, &AgentId::orchestrator()).unwrap_or_default();
            open.into_iter().map(|job| folder(session, &job).ending().entry(job, Vec::new())).collect()
        }
        Outcome::Interrupted { cause: StopCause::User } => {
            JobFolder::stop_all(journal.home(), id).await;
            return;
        }
        _ => match JobFolder::running(journal.home(), id).len() {
            0 => return,
            running => {
                let jobs = count(running, "background job");
                vec![Entry::Warned(format!("{jobs} left running; `hakase stop {id}` ends that"))]
            }
        },
    };
    for entry in entries {
        let _ = journal.append(id, Guard::None, &[(AgentId::orchestrator(), entry)]);
    }
}
