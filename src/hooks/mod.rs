//! Runs the user's hooks, each at most once for an event.
//!
//! A hook is an effect. Its intent is on disk before it starts, and its answer is stored when it ends. Both entries have
//! an id that follows from the event and the hook, so whoever raises the event again after a crash gets the stored
//! answer. A hook that has an intent and no answer was interrupted, and counts as failed.
//!
//! `answer` reads a hook's exit code and output, `launch` and `project_code` decide how it starts, `execution` runs it,
//! and `transcript` writes the file from which hooks read the conversation.

mod answer;
mod execution;
mod launch;
mod project_code;
mod transcript;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fancy_regex::Regex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::execution::Executor;
pub use self::launch::runs_in_sandbox;
use self::transcript::TranscriptFile;
use crate::config::{Config, DeclaredHook, Environment, Secrets};
use crate::journal::{self, Selection, SessionJournal};
use crate::messages::{
    AgentId, CallId, Entry, FileChange, Hook, HookAnswer, HookEvent, HookRun, HookSubject, Seq,
};
use crate::sandbox::Sandbox;

/// How long a process that lets go of a session waits for the hooks that run in the background.
const BACKGROUND_WAIT: Duration = Duration::from_secs(10);

/// One occurrence of an event.
#[derive(Clone)]
pub struct Occurrence {
    pub event: HookEvent,
    pub subject: HookSubject,
    /// This tells apart several occurrences with one subject, such as one for each file of a patch.
    pub part: usize,
    /// The names that a hook's matcher is tried on. If there are none, every hook of the event runs.
    pub names: Vec<String>,
    /// The fields of the hook's input that are particular to the event.
    pub input: Value,
}

/// Runs the hooks of one run of a session.
pub struct HookRunner {
    hooks: Vec<Hook>,
    workspace: PathBuf,
    secrets: Secrets,
    executor: Executor,
    transcript: TranscriptFile,
    background: BackgroundHooks,
}

/// The hooks that nobody waits for. They may outlast their run.
#[derive(Clone, Default)]
pub struct BackgroundHooks {
    tasks: TaskTracker,
    cancelled: CancellationToken,
}

/// What is left to do for a hook.
pub enum Begun {
    /// The hook has run before, or runs in the background, and this is its answer.
    Answered(HookAnswer),
    /// The hook's intent is stored. The caller must have it executed, and then finish it.
    Pending(Box<PendingHook>),
}

/// A hook whose intent is stored, and whose answer is not.
pub struct PendingHook {
    hook: Hook,
    input: String,
    log: SessionJournal,
    agent: AgentId,
    run: HookRun,
}

impl Occurrence {
    /// Returns an occurrence that this entry has given rise to.
    pub fn at(entry: Seq, event: HookEvent, name: Option<&str>, input: Value) -> Self {
        Self {
            event,
            subject: HookSubject::Entry(entry),
            part: 0,
            names: Vec::from_iter(name.map(str::to_owned)),
            input,
        }
    }

    /// Returns whether the hook's matcher fits. Names that only `|` or `,` separate must match whole. Anything else is a
    /// regular expression, which may match a part of a name.
    fn is_matched_by(&self, matcher: &str) -> bool {
        if matches!(matcher, "" | "*") || self.names.is_empty() {
            return true;
        }
        if matcher.chars().all(|c| c.is_alphanumeric() || "_-|, ".contains(c)) {
            let mut wanted = matcher.split(['|', ',']).map(str::trim);
            return wanted.any(|wanted| self.names.iter().any(|name| name.eq_ignore_ascii_case(wanted)));
        }
        Regex::new(matcher)
            .is_ok_and(|regex| self.names.iter().any(|name| regex.is_match(name).unwrap_or(true)))
    }
}

impl HookRunner {
    pub fn new(
        config: &Config,
        env: &Environment,
        log: &SessionJournal,
        sandbox: &Arc<Sandbox>,
        background: BackgroundHooks,
    ) -> Self {
        let folder = log.journal().home().hook_files(log.session());
        Self {
            hooks: config.hooks.iter().filter_map(DeclaredHook::runnable).cloned().collect(),
            workspace: sandbox.paths.workspace().to_owned(),
            secrets: config.secrets.clone(),
            transcript: TranscriptFile::new(folder.join("transcript.jsonl")),
            executor: Executor::new(config, env, sandbox.clone(), folder),
            background,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty()
    }

    /// Returns whether any of the session's hooks, or of an agent's own, is for this event.
    pub fn handles(&self, event: HookEvent, own: &[Hook]) -> bool {
        self.hooks.iter().chain(own).any(|hook| hook.event == event)
    }

    /// Returns the hooks whose event and matcher fit, and whose condition `is_met` accepts. A hook that several files
    /// declare runs once.
    pub fn select(&self, occurrence: &Occurrence, own: &[Hook], is_met: &dyn Fn(&str) -> bool) -> Vec<Hook> {
        let mut selected: Vec<Hook> = Vec::new();
        for hook in self.hooks.iter().chain(own).filter(|hook| hook.event == occurrence.event) {
            let fits = occurrence.is_matched_by(&hook.matcher)
                && (hook.condition.is_empty() || is_met(&hook.condition));
            if fits && selected.iter().all(|other| identity(other) != identity(hook)) {
                selected.push(hook.clone());
            }
        }
        selected
    }

    /// Returns a hook's stored answer, if it has one.
    pub fn stored_answer(
        log: &SessionJournal,
        hook: &Hook,
        occurrence: &Occurrence,
    ) -> journal::Result<Option<HookAnswer>> {
        let records = log.read(Selection::Call(&run_id(hook, occurrence)))?;
        Ok(records.into_iter().find_map(|record| match record.entry {
            Entry::HookFinished(run) if run.subject == occurrence.subject => Some(run.answer),
            // The hook runs once in a session, and has done so for something else.
            Entry::HookFinished(_) => Some(HookAnswer::default()),
            _ => None,
        }))
    }

    /// Stores a hook's intent, unless the hook has been started for this occurrence before.
    pub fn begin(
        self: &Arc<Self>,
        log: &SessionJournal,
        agent: &AgentId,
        hook: Hook,
        occurrence: &Occurrence,
    ) -> journal::Result<Begun> {
        if let Some(answer) = Self::stored_answer(log, &hook, occurrence)? {
            return Ok(Begun::Answered(answer));
        }
        let id = run_id(&hook, occurrence);
        let was_started = !log.read(Selection::Call(&id))?.is_empty();
        let is_in_background = hook.is_async || hook.event == HookEvent::Notification;
        let run = HookRun {
            id: id.clone(),
            event: hook.event,
            // A late answer must reach the model as a message, since the call's result may have been sent by then.
            subject: if is_in_background {
                HookSubject::Entry(Seq::START)
            } else {
                occurrence.subject.clone()
            },
            origin: hook.origin.clone(),
            answer: HookAnswer::default(),
            changes: Vec::new(),
        };
        let input = self.input(log, occurrence)?;
        let pending = PendingHook { hook, input, log: log.clone(), agent: agent.clone(), run };
        if was_started && is_in_background {
            return Ok(Begun::Answered(HookAnswer::default()));
        } else if was_started {
            let answer =
                answer::of_failure(&pending.hook, "was interrupted, and is not run again".to_owned());
            return pending.finish(answer, Vec::new()).map(Begun::Answered);
        }
        log.append(agent, Entry::HookStarted { id })?;
        if !is_in_background {
            return Ok(Begun::Pending(Box::new(pending)));
        }
        let runner = self.clone();
        let work = async move {
            let HookAnswer { context, message, failure, .. } = runner.execute(&pending).await;
            // This fails if the run has ended meanwhile, and nobody is then left to hear the answer.
            let _ =
                pending.finish(HookAnswer { context, message, failure, ..HookAnswer::default() }, Vec::new());
        };
        self.background.tasks.spawn(self.background.cancelled.clone().run_until_cancelled_owned(work));
        Ok(Begun::Answered(HookAnswer::default()))
    }

    /// Runs a hook to its end, and returns its answer.
    pub async fn execute(&self, pending: &PendingHook) -> HookAnswer {
        self.executor.run(&pending.hook, &pending.input).await
    }

    /// Returns the JSON that a hook reads, with secrets hidden.
    fn input(&self, log: &SessionJournal, occurrence: &Occurrence) -> journal::Result<String> {
        let mut input = json!({
            "session_id": log.session(),
            "transcript_path": self.transcript.bring_up_to_date(log)?,
            "cwd": self.workspace,
            "permission_mode": "default",
            "hook_event_name": occurrence.event,
        });
        for (name, value) in occurrence.input.as_object().into_iter().flatten() {
            input[name] = value.clone();
        }
        Ok(self.secrets.hide(&input.to_string()).into_owned() + "\n")
    }
}

impl PendingHook {
    pub fn hook(&self) -> &Hook {
        &self.hook
    }

    /// Stores the hook's answer, and returns it.
    pub fn finish(self, answer: HookAnswer, changes: Vec<FileChange>) -> journal::Result<HookAnswer> {
        let run = HookRun { answer: answer.clone(), changes, ..self.run };
        self.log.append(&self.agent, Entry::HookFinished(Box::new(run))).map(|()| answer)
    }
}

impl BackgroundHooks {
    /// Gives the hooks a moment to end by themselves, and then ends them.
    pub async fn wait(&self) {
        self.tasks.close();
        let _ = tokio::time::timeout(BACKGROUND_WAIT, self.tasks.wait()).await;
        self.cancel();
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }
}

/// Returns a text that is equal for hooks which do the same.
fn identity(hook: &Hook) -> String {
    let plugin =
        hook.variables.iter().find(|(name, _)| name == "PLUGIN_DATA").map(|(_, folder)| folder.as_str());
    format!("{} {}", hook.action.text(), plugin.unwrap_or_default())
}

fn run_id(hook: &Hook, Occurrence { event, subject, part, .. }: &Occurrence) -> CallId {
    let occurrence = match subject {
        _ if hook.is_once => "once".to_owned(),
        HookSubject::Call(call) => format!("call {call} {part}"),
        HookSubject::Entry(entry) => format!("entry {} {part}", entry.0),
    };
    CallId::derived(&format!("{event} {occurrence} {}", identity(hook)))
}
