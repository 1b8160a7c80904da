//! Defines sessions, jobs and runs as programs get them. `--json` and the HTTP API share these shapes.

use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

use super::SessionInfo;
use crate::messages::{
    CronJob, CronRun, DeliveryState, Limits, OutboxItem, RunStatus, SessionId, Status, WatchKind,
};
use crate::schedule::Zone;

#[derive(Serialize, ToSchema)]
#[schema(as = Session)]
pub struct SessionRow {
    pub id: SessionId,
    pub status: Status,
    /// The start of the first prompt.
    pub title: String,
    #[schema(value_type = String)]
    pub workspace: PathBuf,
    pub created: String,
    pub updated: String,
    /// The text around what a search has found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Job)]
pub struct JobRow {
    id: String,
    name: String,
    prompt: String,
    schedule: String,
    timezone: String,
    /// It is `scheduled`, `paused` or `completed`.
    state: &'static str,
    next_run: Option<String>,
    last_status: Option<RunStatus>,
    /// The number of runs in a row that did not succeed.
    failures: u32,
    run_count: u64,
    /// The number of times that it is to run in all.
    repeat: Option<u64>,
    #[schema(value_type = String)]
    workspace: PathBuf,
    skills: Vec<String>,
    agent: Option<String>,
    worktree: bool,
    /// The command or the address whose change it waits for.
    if_changed: Option<String>,
    /// The command for each of whose items it has one run.
    each: Option<String>,
    /// How many items it works on at once.
    parallel: usize,
    model: Option<String>,
    limits: Limits,
    deliver_to: Vec<String>,
}

/// What became of one of a job's planned times.
#[derive(Serialize, ToSchema)]
#[schema(as = Run)]
pub struct RunRow {
    status: RunStatus,
    planned: String,
    /// The number of planned times that this stands for. It is more than one for a long series that did not run.
    count: u64,
    late: bool,
    manual: bool,
    /// The start of the item that the run is for.
    item: Option<String>,
    finished: Option<String>,
    reason: Option<String>,
    /// The session, whose answer is the digest.
    session: Option<SessionId>,
    /// The file in which the digest is saved.
    #[schema(value_type = Option<String>)]
    output: Option<PathBuf>,
    deliveries: Vec<DeliveryRow>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Delivery)]
struct DeliveryRow {
    to: String,
    status: DeliveryState,
    attempts: u32,
    error: Option<String>,
    key: String,
}

impl SessionRow {
    pub fn new(
        SessionInfo { id, workspace, title, status, created, updated }: SessionInfo,
        snippet: Option<String>,
    ) -> Self {
        Self { id, status, title, workspace, created: created.rfc3339(), updated: updated.rfc3339(), snippet }
    }
}

impl JobRow {
    pub fn new(job: CronJob, last_run: Option<&CronRun>) -> Self {
        let source_of =
            |kind| job.watch.as_ref().filter(|watch| watch.kind == kind).map(|watch| watch.source.clone());
        Self {
            if_changed: source_of(WatchKind::IfChanged),
            each: source_of(WatchKind::Each),
            parallel: job.parallel.unwrap_or(1),
            next_run: job.next.map(|next| Zone::stored(&job.zone).rfc3339(next)),
            id: job.id,
            name: job.name,
            prompt: job.prompt,
            schedule: job.schedule,
            timezone: job.zone,
            state: job.state.name(),
            last_status: last_run.map(|run| run.status),
            failures: job.failures,
            run_count: job.fired,
            repeat: job.repeat,
            workspace: job.workspace,
            skills: job.skills,
            agent: job.agent,
            worktree: job.uses_worktree,
            model: job.setup.model,
            limits: job.limits,
            deliver_to: job.targets.iter().map(ToString::to_string).collect(),
        }
    }
}

impl RunRow {
    pub fn new(job: &CronJob, run: CronRun, deliveries: Vec<OutboxItem>) -> Self {
        let zone = Zone::stored(&job.zone);
        let delivery = |OutboxItem { key, target, state, attempts, error, .. }| DeliveryRow {
            to: target.to_string(),
            status: state,
            attempts,
            error,
            key,
        };
        Self {
            status: run.status,
            planned: zone.rfc3339(run.planned),
            count: run.count,
            late: run.is_late,
            manual: run.is_manual && run.item.is_none(),
            item: run.item,
            finished: run.finished.map(|time| zone.rfc3339(time)),
            reason: run.reason,
            session: run.session,
            output: run.output,
            deliveries: deliveries.into_iter().map(delivery).collect(),
        }
    }
}
