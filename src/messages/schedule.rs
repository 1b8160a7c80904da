//! Defines scheduled jobs, their runs and deliveries, and reminders. These are stored formats, like the
//! entries.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::one_line;
use super::{ChatAddress, ChatForm, Digest, Limits, Seq, SessionId, Timestamp, Watch, WatchKind};

/// The flags with which a job or a detached session was set up, and which its later runs keep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigOverrides {
    pub model: Option<String>,
    pub config: Option<PathBuf>,
}

/// When a job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// A cron expression of five fields, in the job's time zone.
    Cron(String),
    /// A fixed interval. It is counted from `from`, so that it cannot drift.
    Every {
        ms: i64,
        from: Timestamp,
    },
    Once(Timestamp),
    /// Only a webhook or the user starts a run.
    Never,
}

/// A prompt that runs on a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CronJob {
    pub id: String,
    /// The name that the user gave it, which may be empty.
    pub name: String,
    pub prompt: String,
    /// The schedule, as the user wrote it.
    pub schedule: String,
    pub timing: Timing,
    /// The IANA name of the job's time zone.
    pub zone: String,
    pub workspace: PathBuf,
    pub skills: Vec<String>,
    /// The agent that its runs have as their orchestrator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Whether each run has a branch and a checkout of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_worktree: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
    /// How many items it works on at once. `None` means one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallel: Option<usize>,
    pub setup: ConfigOverrides,
    pub limits: Limits,
    pub targets: Vec<Target>,
    /// The number of times that the job is to run in all.
    pub repeat: Option<u64>,
    pub fired: u64,
    pub state: JobState,
    /// The time of the next run. It is `None` unless the job is scheduled.
    pub next: Option<Timestamp>,
    /// The number of runs in a row that did not succeed.
    pub failures: u32,
    /// The blocker that the user was last told about, if no run has succeeded since.
    #[serde(default)]
    pub held_up_by: Option<Blocker>,
    pub created: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Scheduled,
    Paused,
    /// The job was paused because its runs kept failing.
    Failing,
    Completed,
}

/// A cause that keeps a job's runs from succeeding, and may go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    Outage,
    DailyBudget,
    /// Its runs cannot begin, as with a mistake in the settings.
    Setup,
    Source,
    HungRun,
}

/// Where a digest or an alert goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// A webhook. Its address is a credential, so it is kept with the API keys, in the file that `key` names.
    Webhook {
        key: String,
        origin: String,
        format: WebhookFormat,
    },
    Email(String),
    Command(String),
    /// The user's default targets. They are looked up when the notification is sent.
    Alert,
    /// One of `notify_targets`. Its address may be a credential, so only a digest of it is stored.
    Notify {
        id: String,
        label: String,
    },
    Chat(ChatAddress),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    Json,
    Slack,
    Discord,
    Ntfy,
}

/// The record of one planned run of a job, whether or not it took place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CronRun {
    pub job: String,
    pub planned: Timestamp,
    pub status: RunStatus,
    /// The number of planned runs that this record stands for, from `planned` on. It is more than one for a
    /// long series that did not run.
    pub count: u64,
    pub is_manual: bool,
    pub is_late: bool,
    pub session: Option<SessionId>,
    pub finished: Option<Timestamp>,
    pub reason: Option<String>,
    pub output: Option<PathBuf>,
    /// Whether this run is already counted in the job's `failures`.
    pub is_counted: bool,
    /// If the run is for one item, the start of that item. Such a run has no planned time, so it counts as manual.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Ok,
    /// There was nothing to report.
    Silent,
    Failed,
    Paused,
    /// No scheduler was running.
    Missed,
    /// The run before it had not ended.
    Skipped,
}

/// One message to one target, in the outbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutboxItem {
    /// An identifier that stays the same in every delivery attempt.
    pub key: String,
    pub target: Target,
    pub letter: Notification,
    pub state: DeliveryState,
    pub attempts: u32,
    pub error: Option<String>,
    /// How many of its messages a chat has got, if it takes several.
    #[serde(default)]
    pub parts_sent: usize,
}

/// A message for the user about unattended work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// The job's id and its label.
    pub job: Option<(String, String)>,
    pub session: SessionId,
    /// The workspace whose settings say how to send it.
    pub workspace: PathBuf,
    pub setup: ConfigOverrides,
    pub at: Timestamp,
    pub status: String,
    pub subject: String,
    pub text: String,
    /// The caveats and citation warnings that go with the text.
    pub marks: Vec<String>,
    pub output: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<DeliveredFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat_form: Option<ChatForm>,
    /// Whether it only says that a request waits for the user. A chat gets the request itself instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_about_request: bool,
}

/// A chart or another file that goes with a notification. Its contents are stored as a blob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveredFile {
    /// Its path, as the notification's text spells it.
    pub path: String,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    Failed,
}

/// A session that a scheduler runs and resumes while no user attends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManagedSession {
    pub session: SessionId,
    pub charge: ManagedBy,
    pub setup: ConfigOverrides,
    /// Whether its latest run is unattended, so that the user must be told how it ends.
    pub is_unattended: bool,
    /// The last `Ended` entry that has been handled.
    pub concluded: Seq,
    /// The number of resumes in a row after an outage.
    pub tries: u32,
    /// When the next such resume is due.
    pub retry: Option<Timestamp>,
    /// The sources that its last turn could not read. The user has been told of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_sources: Vec<String>,
}

/// The reason why a session is managed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ManagedBy {
    /// The session is a run of this job.
    Job(String),
    Detached,
    /// Only its reminders wake it.
    Reminders,
}

/// A message that an agent has scheduled for later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reminder {
    pub text: String,
    pub set: Timestamp,
    pub next: Timestamp,
    pub every_ms: Option<i64>,
    /// A cron expression for a reminder that repeats at times which no interval gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    pub zone: String,
    /// If this is set, the text goes straight to the user with these settings, and no agent is woken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct: Option<ConfigOverrides>,
    /// When a repeating reminder was last delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Timestamp>,
}

impl ConfigOverrides {
    /// Returns these overrides, with each one that is not set taken from `earlier`.
    pub fn or(self, earlier: Self) -> Self {
        Self { model: self.model.or(earlier.model), config: self.config.or(earlier.config) }
    }
}

impl Target {
    /// Returns whether the target comes from the user's settings, and not from a job.
    pub fn is_default(&self) -> bool {
        matches!(self, Self::Alert | Self::Notify { .. } | Self::Chat(_))
    }
}

impl WebhookFormat {
    pub const NAMES: [&str; 4] = ["json", "slack", "discord", "ntfy"];

    /// Parses a format's name in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_lowercase().into()).ok()
    }
}

impl Notification {
    /// Returns an empty notification that belongs to no job.
    pub fn new(session: &SessionId, workspace: &Path, setup: &ConfigOverrides, at: Timestamp) -> Self {
        Self {
            job: None,
            session: session.clone(),
            workspace: workspace.to_owned(),
            setup: setup.clone(),
            at,
            status: String::new(),
            subject: String::new(),
            text: String::new(),
            marks: Vec::new(),
            output: None,
            files: Vec::new(),
            chat_form: None,
            is_about_request: false,
        }
    }

    pub fn of_job(job: &CronJob, session: &SessionId, at: Timestamp) -> Self {
        Self {
            job: Some((job.id.clone(), job.label().to_owned())),
            ..Self::new(session, &job.workspace, &job.setup, at)
        }
    }

    pub fn with_message(self, status: &str, subject: String, text: String) -> Self {
        Self { status: status.to_owned(), subject, text, ..self }
    }
}

impl CronJob {
    /// Returns the job's name, or else the start of its prompt.
    pub fn title(&self) -> String {
        if self.name.is_empty() { one_line(&self.prompt, 60) } else { self.name.clone() }
    }

    /// Returns whether its planned runs only look for items.
    pub fn finds_items(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.kind == WatchKind::Each)
    }

    /// Returns the job's name, or else its id.
    pub fn label(&self) -> &str {
        if self.name.is_empty() { &self.id } else { &self.name }
    }
}

impl CronRun {
    pub fn new(job: &str, planned: Timestamp, status: RunStatus) -> Self {
        Self {
            job: job.to_owned(),
            planned,
            status,
            count: 1,
            is_manual: false,
            is_late: false,
            session: None,
            finished: None,
            reason: None,
            output: None,
            is_counted: false,
            item: None,
        }
    }
}

impl ManagedSession {
    /// Returns whether a question pauses the session until it is answered, even if nobody is there. `has_expiry` says
    /// that the user has given questions an expiry, which lets a job's run go on.
    pub fn waits_for_answers(&self, has_expiry: bool) -> bool {
        match self.charge {
            ManagedBy::Detached => true,
            ManagedBy::Reminders => self.is_unattended,
            ManagedBy::Job(_) => !has_expiry,
        }
    }

    pub fn new(session: &SessionId, charge: ManagedBy, setup: &ConfigOverrides) -> Self {
        let is_unattended = charge != ManagedBy::Reminders;
        Self {
            session: session.clone(),
            charge,
            setup: setup.clone(),
            is_unattended,
            concluded: Seq::START,
            tries: 0,
            retry: None,
            failed_sources: Vec::new(),
        }
    }
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Paused | Self::Failing => "paused",
            Self::Completed => "completed",
        }
    }
}

impl RunStatus {
    pub fn name(self) -> &'static str {
        ["running", "ok", "silent", "failed", "paused", "missed", "skipped"][self as usize]
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Ok | Self::Silent)
    }
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        ["pending", "delivered", "failed"][self as usize]
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Webhook { origin, .. } => write!(f, "webhook {origin}"),
            Self::Email(address) => write!(f, "mail {address}"),
            Self::Command(command) => write!(f, "command `{command}`"),
            Self::Alert => f.write_str("alert_command"),
            Self::Notify { label, .. } => f.write_str(label),
            Self::Chat(address) => f.write_str(address.channel.name()),
        }
    }
}
