//! Talks to language servers.
//!
//! A [`LanguageServer`] is a queue of work, which its actor does one piece at a time with [`LanguageServer::serve`]. The
//! process starts with the first piece. One that hangs or dies is started again by the next, a few times. A caller never
//! waits longer than it has chosen to, so a server that is slow or broken costs only its answers.

pub mod connection;
mod session;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Url;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use self::connection::{Connection, Lost};
use self::session::Session;
use crate::config::LanguageServerConfig;
use crate::sandbox::{KeeperPool, ProcessSpec};

/// A server that takes longer than this over one piece of work, its start included, is ended.
const WORK_LIMIT: Duration = Duration::from_secs(120);
const MAX_FAILURES: usize = 3;

pub struct LanguageServer {
    pub config: LanguageServerConfig,
    workspace: PathBuf,
    sender: mpsc::UnboundedSender<Job>,
    jobs: tokio::sync::Mutex<mpsc::UnboundedReceiver<Job>>,
    /// The files that have changed on disk since the server was last told.
    changed: Mutex<BTreeSet<PathBuf>>,
    /// Whether the server is still at a piece of work that its caller has given up on.
    is_overdue: AtomicBool,
    failures: AtomicUsize,
    last_failure: Mutex<String>,
}

/// The way to start a server's process, with the sandbox applied.
pub struct Launch {
    pub keeper_pool: KeeperPool,
    pub spec: ProcessSpec,
}

pub struct Document {
    pub path: PathBuf,
    pub language: String,
    pub text: String,
}

pub struct Edit {
    pub before: Document,
    pub after: String,
}

/// An error in a file. Lines count from 1.
pub struct Diagnostic {
    pub path: PathBuf,
    pub line: usize,
    pub message: String,
}

struct Job {
    launch: Launch,
    work: Work,
}

enum Work {
    FindErrors(Vec<Edit>, oneshot::Sender<Vec<Diagnostic>>),
    Ask(Document, &'static str, Value, oneshot::Sender<Result<Value, String>>),
}

impl LanguageServer {
    pub fn new(config: LanguageServerConfig, workspace: &Path) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        Self {
            config,
            workspace: workspace.to_owned(),
            sender,
            jobs: jobs.into(),
            changed: Mutex::default(),
            is_overdue: AtomicBool::new(false),
            failures: AtomicUsize::new(0),
            last_failure: Mutex::default(),
        }
    }

    pub fn note_changed(&self, path: &Path) {
        if self.config.language_of(path).is_some() {
            self.changed.lock().insert(path.to_owned());
        }
    }

    /// Returns whether it is worth waiting a moment for the server.
    pub fn is_responsive(&self) -> bool {
        !self.is_overdue.load(Ordering::Relaxed) && self.failures.load(Ordering::Relaxed) < MAX_FAILURES
    }

    /// Takes the server out of use for the rest of the run.
    pub fn give_up(&self, reason: String) {
        self.failures.store(MAX_FAILURES, Ordering::Relaxed);
        *self.last_failure.lock() = reason;
    }

    /// Returns the errors that these edits have introduced, or none if the server does not say within `patience`.
    pub async fn new_errors(&self, launch: Launch, edits: Vec<Edit>, patience: Duration) -> Vec<Diagnostic> {
        let (reply, answer) = oneshot::channel();
        self.submit(Job { launch, work: Work::FindErrors(edits, reply) }, answer, patience)
            .await
            .unwrap_or_default()
    }

    /// Sends a request about a document. The error completes a sentence about the server.
    pub async fn ask(
        &self,
        launch: Launch,
        document: Document,
        (method, params): (&'static str, Value),
        patience: Duration,
    ) -> Result<Value, String> {
        let (reply, answer) = oneshot::channel();
        let answer = self
            .submit(Job { launch, work: Work::Ask(document, method, params, reply) }, answer, patience)
            .await?;
        answer.map_err(|refusal| format!("cannot do that: {refusal}"))
    }

    /// Does the work of the server's actor. The process ends when the future is dropped.
    pub async fn serve(&self) -> String {
        let mut jobs = self.jobs.lock().await;
        let mut session: Option<Session> = None;
        loop {
            let from_server = async { Some(session.as_mut()?.connection.receive().await) };
            let outcome = tokio::select! {
                Some(job) = jobs.recv() => timeout(WORK_LIMIT, self.carry_out(job, &mut session)).await,
                Some(message) = from_server => {
                    let handle = async { match &mut session {
                        Some(session) => session.connection.handle(message?).await,
                        None => Ok(()),
                    }};
                    timeout(WORK_LIMIT, handle).await
                }
            };
            if let Err(Lost(reason)) =
                outcome.unwrap_or_else(|_| Err(Lost("has not answered for two minutes".to_owned())))
            {
                session = None;
                self.failures.fetch_add(1, Ordering::Relaxed);
                *self.last_failure.lock() = reason.trim_end().to_owned();
            }
            self.is_overdue.store(false, Ordering::Relaxed);
        }
    }

    async fn submit<T>(
        &self,
        job: Job,
        answer: oneshot::Receiver<T>,
        patience: Duration,
    ) -> Result<T, String> {
        if self.failures.load(Ordering::Relaxed) < MAX_FAILURES && self.sender.send(job).is_ok() {
            match timeout(patience, answer).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(_)) => {}
                Err(_) => {
                    self.is_overdue.store(true, Ordering::Relaxed);
                    return Err(format!(
                        "has not answered within {} s, and may still be loading the project",
                        patience.as_secs()
                    ));
                }
            }
        }
        Err(self.last_failure.lock().clone())
    }

    async fn carry_out(&self, Job { launch, work }: Job, slot: &mut Option<Session>) -> Result<(), Lost> {
        let session = match slot {
            Some(session) => session,
            None => {
                let started = launch.keeper_pool.start_duplex(launch.spec).await;
                let (process, stream) =
                    started.map_err(|error| Lost(format!("could not be started: {error}")))?;
                let connection = Connection::new(process, stream, self.config.settings.clone());
                self.changed.lock().clear();
                slot.insert(Session::initialize(connection, &self.config, &self.workspace).await?)
            }
        };
        let changed = std::mem::take(&mut *self.changed.lock());
        session.tell_of_changes(changed.into_iter().collect()).await?;
        // A caller that has stopped waiting needs no answer.
        match work {
            Work::FindErrors(edits, reply) if !reply.is_closed() => {
                _ = reply.send(session.new_errors(&edits).await?)
            }
            Work::Ask(document, method, params, reply) if !reply.is_closed() => {
                _ = reply.send(session.ask(&document, method, params).await?)
            }
            _ => {}
        }
        Ok(())
    }
}

pub fn uri_of(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

pub fn path_of(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok()?.to_file_path().ok()
}

/// Returns a file's address in the form of [`uri_of`], since servers escape different characters.
fn normal_uri(uri: &str) -> String {
    path_of(uri).map(|path| uri_of(&path)).unwrap_or_default()
}
