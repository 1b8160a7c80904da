//! The library's public interface. All of it is a promise, so it names nothing of the inside.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::config::{Environment, Flags};
use crate::messages::{self, EventKind, FrontEnd, Limits, SessionId, StopCause};
use crate::service::{
    self, Authority, Caller, HeadlessUi, Notice, Resumed, Service, StartTurn, StopSource, UserInput,
};
use crate::ui::EventSink;

/// Events that wait for their reader. The run does not wait for one who falls further behind.
const WAITING_EVENTS: usize = 256;
/// The stack of a run's thread is as large as that of a main thread, where the `hakase` program runs its actors.
const STACK_BYTES: usize = 8 << 20;

/// Starts runs. [`init`](crate::init) gives one.
#[derive(Clone, Copy, Debug)]
pub struct Hakase(pub(crate) ());

/// What to run. Settings and keys come from the same files and variables as for `hakase run`.
#[derive(Clone, Debug)]
pub struct Task {
    session: Option<String>,
    /// Without a prompt, the session is resumed.
    prompt: Option<String>,
    workspace: PathBuf,
    home: Option<PathBuf>,
    flags: Flags,
    limits: Limits,
}

/// A run on a thread of its own. Iterate over it for its [`Event`]s.
///
/// Dropping it stops the session as a shutdown does, so that it can be resumed.
#[derive(Debug)]
pub struct Run {
    session: SessionId,
    events: Receiver<messages::Event>,
    stops: UnboundedSender<StopCause>,
    thread: Option<JoinHandle<Result<messages::Outcome, String>>>,
}

/// Something that happened in a run: one of the objects that `hakase run --json` prints.
#[derive(Clone, Debug)]
pub struct Event(serde_json::Value);

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Any but [`Status::Completed`] can be resumed.
    pub status: Status,
    /// The answer or, at a limit, the partial result.
    pub text: String,
    /// Why it is not complete.
    pub reason: Option<String>,
    /// What the record shows against the answer, such as a cited page that was never read.
    pub caveats: Vec<String>,
}

/// The kinds of [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The model gave its answer, and it stands.
    Completed,
    /// The model or its provider could not go on.
    Failed,
    /// By a limit, an outage, or a call that waits for `hakase approve`.
    Paused,
    /// It was stopped.
    Interrupted,
}

/// Why a run could not be carried out. Its text names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Hakase {
    /// Starts a task and returns at once. A fault in the settings is reported by [`Run::finish`].
    pub fn start(self, task: Task) -> Result<Run, Error> {
        let session = match &task.session {
            Some(name) => name.parse().map_err(Error)?,
            None => SessionId::random(),
        };
        let id = session.clone();
        let (sender, events) = mpsc::sync_channel(WAITING_EVENTS);
        let (stops, stop_receiver) = unbounded_channel();
        let run = move || match service::block_on(task.run(id, sender, StopSource::Channel(stop_receiver))) {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let thread = std::thread::Builder::new().name("hakase".to_owned()).stack_size(STACK_BYTES).spawn(run);
        let thread = thread.map_err(|error| Error(format!("no thread could be started: {error}")))?;
        Ok(Run { session, events, stops, thread: Some(thread) })
    }
}

impl Task {
    /// A prompt, for a new session in the current folder.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            session: None,
            prompt: Some(prompt.into()),
            workspace: ".".into(),
            home: None,
            flags: Flags::default(),
            limits: Limits::default(),
        }
    }

    /// Carries an unfinished session on. For a finished one it gives the answer again, with no model call.
    pub fn resume(session: impl Into<String>) -> Self {
        Self { session: Some(session.into()), prompt: None, ..Self::new("") }
    }

    /// Continues this session, or creates it under this name.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// The folder that a new session works in. One that exists keeps its own.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.workspace = folder.into();
        self
    }

    /// Keeps the sessions and the settings here, and not in `$HAKASE_HOME` or `~/.hakase`.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home = Some(folder.into());
        self
    }

    /// Like `--config`: further settings, which is also how to give a budget.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.flags.config = Some(file.into());
        self
    }

    /// Like `--model`.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.flags.model = Some(name.into());
        self
    }

    /// Pauses after this many model replies, counting those of sub-agents and of earlier resumes.
    pub fn max_steps(mut self, steps: u64) -> Self {
        self.limits.max_steps = Some(steps);
        self
    }

    /// Pauses after running for this long.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.limits.timeout_ms = Some(u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
        self
    }

    /// Accepts an answer only once this shell command passes.
    pub fn verify(mut self, command: impl Into<String>) -> Self {
        self.limits.verify = Some(command.into());
        self
    }

    /// Runs the task to its end. This touches neither the program's terminal nor its signals.
    async fn run(
        self,
        session: SessionId,
        events: SyncSender<messages::Event>,
        stops: StopSource,
    ) -> service::Result<messages::Outcome> {
        let warnings = events.clone();
        let id = session.clone();
        let send_as_warning = move |notice: Notice| {
            let warning = EventKind::Warning { text: notice.text().to_owned() };
            let _ = warnings.try_send(messages::Event::now(&id, None, warning));
        };
        let caller = Caller {
            front_end: FrontEnd::Library,
            authority: Authority::User,
            notices: Arc::new(send_as_warning),
        };
        let service =
            Service::open(&Environment::of_this_process().with_home(self.home), self.flags, caller)?;
        let mut sink = EventSink::embedded(events);
        let turn = match self.prompt {
            Some(text) => {
                let input = UserInput::text(text);
                service
                    .start_turn(StartTurn {
                        session,
                        workspace: self.workspace,
                        input,
                        limits: self.limits,
                        agent: None,
                        planning: Default::default(),
                        uses_worktree: false,
                    })
                    .await?
            }
            None => match service.resume(&session, self.limits).await? {
                Resumed::Ready(turn) => *turn,
                Resumed::Ended(outcome) => {
                    sink.show(messages::Event::finished(&session, &outcome))?;
                    return Ok(outcome);
                }
            },
        };
        turn.run(HeadlessUi { sink: Some(sink), stops }).await
    }
}

impl Run {
    /// The session's name. `hakase send`, `attach` and the other commands work on it.
    pub fn session(&self) -> &str {
        self.session.as_str()
    }

    /// Stops the run as Ctrl-C would, and returns at once.
    pub fn stop(&self) {
        let _ = self.stops.send(StopCause::User);
    }

    /// Blocks until the end, and skips the events that have not been read.
    pub fn finish(mut self) -> Result<Outcome, Error> {
        let outcome = self.join().unwrap_or_else(|| Err("the run crashed; resume its session".to_owned()));
        let outcome = outcome.map_err(Error)?;
        Ok(Outcome {
            status: match outcome.status() {
                messages::Status::Completed => Status::Completed,
                messages::Status::Paused => Status::Paused,
                messages::Status::Interrupted => Status::Interrupted,
                _ => Status::Failed,
            },
            text: outcome.text().to_owned(),
            reason: outcome.reason().map(str::to_owned),
            caveats: outcome.warnings(),
        })
    }

    fn join(&mut self) -> Option<Result<messages::Outcome, String>> {
        self.events.iter().for_each(drop);
        self.thread.take()?.join().ok()
    }
}

impl Iterator for Run {
    type Item = Event;

    /// Blocks until there is one. `None` once the run has ended.
    fn next(&mut self) -> Option<Event> {
        self.events.iter().find_map(|event| serde_json::to_value(event).ok().map(Event))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.stops.send(StopCause::Shutdown);
        self.join();
    }
}

impl Event {
    /// Its `type`, such as `tool_started`. `docs/usage.md` lists them with their fields; expect new ones.
    pub fn kind(&self) -> &str {
        self.text("type").unwrap_or_default()
    }

    /// One of its fields, if that is a string.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field)?.as_str()
    }

    /// The whole object.
    pub fn to_json(&self) -> String {
        self.0.to_string()
    }
}
