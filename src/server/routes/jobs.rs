//! The routes for scheduled jobs and their runs.

use std::cmp::Reverse;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::task_options::{self, KeyHeader, NewLimits};
use crate::messages::{CronJob, Timestamp, WatchKind};
use crate::schedule::{self, Calendar, Zone, items, jobs};
use crate::server::client::Client;
use crate::server::extract::{JsonBody, Object, Path, Query, within};
use crate::server::paging::{Page, Paging};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Error, JobRequest, JobRow, RunRow, WatchRequest, off_thread};

const NEXT_RUNS_SHOWN: usize = 5;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs, add_job))
        .routes(routes!(get_job, edit_job, remove_job))
        .routes(routes!(pause_job))
        .routes(routes!(resume_job))
        .routes(routes!(run_job))
        .routes(routes!(list_runs))
}

/// A new job needs `schedule` and `prompt`. In an edit, what is not named stays.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct JobFields {
    /// A cron expression, or words as for `hakase cron add`.
    #[schema(example = "every weekday at 8")]
    schedule: Option<String>,
    #[schema(example = "What is new in Rust?")]
    prompt: Option<String>,
    name: Option<String>,
    /// A zone such as `Europe/Berlin`. By default it is the server's.
    timezone: Option<String>,
    /// One of the server's workspaces. By default it is the first.
    workspace: Option<String>,
    /// The agent that does each run. The empty name stands for the usual one.
    agent: Option<String>,
    skills: Option<Vec<String>>,
    /// Whether each run has a branch and a checkout of its own.
    worktree: Option<bool>,
    /// A command or an address. The model is called only when its text has changed. The empty text ends that.
    if_changed: Option<String>,
    /// A command. Each new item that it prints gets one run. The empty text ends that.
    each: Option<String>,
    /// How many items it works on at once.
    #[schema(minimum = 1, maximum = 16)]
    parallel: Option<usize>,
    /// How often it runs in all, or 0 for no limit.
    #[schema(minimum = 0, maximum = 1_000_000_000)]
    repeat: Option<u64>,
    /// These take the place of all its limits.
    #[schema(value_type = Option<NewLimits>)]
    limits: Option<Object<NewLimits>>,
}

#[derive(Serialize, ToSchema)]
struct JobDetails {
    #[serde(flatten)]
    job: JobRow,
    /// Up to five of its next times.
    next_runs: Vec<String>,
}

/// List the jobs, the oldest first
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(Paging), responses((status = 200, description = "One page.", body = Page<JobRow>)))]
async fn list_jobs(app: Client, Query(paging): Query<Paging>) -> Result<Json<Page<JobRow>>> {
    let jobs = app.schedule_status()?.jobs.into_iter();
    Ok(Json(
        paging
            .page(jobs.map(|(job, run)| ((job.created, job.id.clone()), JobRow::new(job, run.as_ref()))))?,
    ))
}

/// Add a job
///
/// Its digests go to the setting `notify_targets`. Only `hakase cron edit` gives it targets of its own.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs", params(KeyHeader), request_body = JobFields, responses((status = 201, description = "The job.", body = JobDetails)))]
async fn add_job(
    app: Client,
    headers: HeaderMap,
    JsonBody(fields): JsonBody<JobFields>,
) -> Result<(StatusCode, Json<JobDetails>)> {
    // A job's id follows from its request's key, so a repeat finds the job that the first has made.
    let id = KeyHeader::of(&headers)?.for_request(&()).map(|request| request.key.short().to_owned());
    let _turn = app.starting.lock().await;
    let job = match id.as_ref().and_then(|id| app.job(id).ok()) {
        Some(job) => details(&app, job)?,
        None => save(&app, None, id, fields).await?,
    };
    Ok((StatusCode::CREATED, job))
}

/// Get a job, by its id or its name
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(("id" = String, Path)), responses((status = 200, description = "The job.", body = JobDetails)))]
async fn get_job(app: Client, Path(id): Path<String>) -> Result<Json<JobDetails>> {
    details(&app, find(&app, &id)?)
}

/// Change a job
#[utoipa::path(patch, path = "/v1/jobs/{id}", tag = "jobs", params(("id" = String, Path)), request_body = Option<JobFields>, responses((status = 200, description = "The job.", body = JobDetails)))]
async fn edit_job(
    app: Client,
    Path(id): Path<String>,
    JsonBody(fields): JsonBody<JobFields>,
) -> Result<Json<JobDetails>> {
    save(&app, Some(find(&app, &id)?), None, fields).await
}

/// Remove a job, with its history
///
/// Its digests and its sessions stay.
#[utoipa::path(delete, path = "/v1/jobs/{id}", tag = "jobs", params(("id" = String, Path)), responses((status = 204, description = "It is removed.")))]
async fn remove_job(app: Client, Path(id): Path<String>) -> Result<StatusCode> {
    let job = find(&app, &id)?;
    app.require_workspace(&job.workspace)?;
    app.remove_job(&job.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Keep a job from running
#[utoipa::path(post, path = "/v1/jobs/{id}/pause", tag = "jobs", params(("id" = String, Path)), responses((status = 200, description = "The job.", body = JobDetails)))]
async fn pause_job(app: Client, Path(id): Path<String>) -> Result<Json<JobDetails>> {
    details(&app, app.set_job_paused(&find(&app, &id)?.id, true)?.0)
}

/// Let a paused job run again
#[utoipa::path(post, path = "/v1/jobs/{id}/resume", tag = "jobs", params(("id" = String, Path)), responses((status = 200, description = "The job.", body = JobDetails)))]
async fn resume_job(app: Client, Path(id): Path<String>) -> Result<Json<JobDetails>> {
    let job = find(&app, &id)?;
    app.require_workspace(&job.workspace)?;
    details(&app, app.set_job_paused(&job.id, false)?.0)
}

/// Run a job now, beside its schedule
#[utoipa::path(post, path = "/v1/jobs/{id}/run", tag = "jobs", params(("id" = String, Path)), responses((status = 202, description = "The run, with its session once that has begun.", body = RunRow)))]
async fn run_job(app: Client, Path(id): Path<String>) -> Result<(StatusCode, Json<RunRow>)> {
    let job = find(&app, &id)?;
    app.require_workspace(&job.workspace)?;
    Ok((StatusCode::ACCEPTED, Json(RunRow::new(&job, app.start_job(&job).await?, Vec::new()))))
}

/// List what became of each of a job's planned times, the latest first
#[utoipa::path(get, path = "/v1/jobs/{id}/runs", tag = "jobs", params(("id" = String, Path), Paging), responses((status = 200, description = "One page.", body = Page<RunRow>)))]
async fn list_runs(
    app: Client,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<RunRow>>> {
    let job = find(&app, &id)?;
    // The first page needs only the latest runs, and one more to show whether there is another page.
    let is_first_page = paging.after::<Reverse<(Timestamp, bool)>>()?.is_none();
    let needed = if is_first_page { paging.limit()? as u32 + 1 } else { u32::MAX };
    let runs = app.job_history(&job, needed)?.into_iter();
    let rows = runs
        .map(|(run, deliveries)| (Reverse((run.planned, run.is_manual)), RunRow::new(&job, run, deliveries)));
    Ok(Json(paging.page(rows)?))
}

fn find(app: &Client, id: &str) -> Result<CronJob> {
    app.job(id).map_err(|error| match error {
        Error::Invalid(cause) => Problem::not_found(cause),
        error => error.into(),
    })
}

fn details(app: &Client, job: CronJob) -> Result<Json<JobDetails>> {
    let zone = Zone::stored(&job.zone);
    let calendar = Calendar::new(&job.timing, zone);
    let runs_left = job.repeat.map_or(usize::MAX, |repeat| repeat.saturating_sub(job.fired) as usize);
    let times =
        std::iter::successors(job.next, |time| calendar.next(*time)).take(NEXT_RUNS_SHOWN.min(runs_left));
    let next_runs = times.map(|time| zone.rfc3339(time)).collect();
    let last_run = app.last_run_of(&job)?;
    Ok(Json(JobDetails { job: JobRow::new(job, last_run.as_ref()), next_runs }))
}

/// The service checks all this too, and cannot say which field is at fault.
async fn save(
    app: &Client,
    existing: Option<CronJob>,
    new_id: Option<String>,
    fields: JobFields,
) -> Result<Json<JobDetails>> {
    let JobFields {
        schedule,
        prompt,
        name,
        timezone,
        workspace,
        agent,
        skills,
        worktree,
        if_changed,
        each,
        parallel,
        repeat,
        limits,
    } = fields;
    let replaces_limits = limits.is_some();
    let limits = task_options::limits(app, limits)?;
    let is_command = |source: &Option<String>| source.as_ref().is_some_and(|source| !source.is_empty());
    app.require_approver("if_changed", is_command(&if_changed))?;
    app.require_approver("each", is_command(&each))?;
    existing.iter().try_for_each(|job| app.require_workspace(&job.workspace))?;
    let repeat = within("repeat", repeat, 0..=1_000_000_000)?;
    let parallel = within("parallel", parallel, 1..=items::MAX_PARALLEL)?;
    let watch = match (if_changed, each) {
        (Some(_), Some(_)) => return Err(Problem::unusable("each", "a job has either this or `if_changed`")),
        (Some(source), None) => Some(WatchRequest { kind: WatchKind::IfChanged, source, needs: Vec::new() }),
        (None, source) => {
            source.map(|source| WatchRequest { kind: WatchKind::Each, source, needs: Vec::new() })
        }
    };
    let workspace = match &existing {
        Some(job) if workspace.is_none() => job.workspace.clone(),
        _ => app.workspace(workspace.as_deref())?,
    };
    let zone = Zone::chosen(timezone.as_deref().or(existing.as_ref().map(|job| job.zone.as_str())), &app.env);
    let zone = zone.map_err(|cause| Problem::unusable("timezone", cause))?;
    if existing.is_none() || schedule.is_some() {
        let timing = schedule::parse(schedule.as_deref().unwrap_or_default(), zone, Timestamp::now());
        timing.map_err(|cause| Problem::unusable("schedule", cause))?;
    }
    if existing.is_none() || prompt.is_some() {
        jobs::check_prompt(prompt.as_deref().unwrap_or_default())
            .map_err(|cause| Problem::unusable("prompt", cause))?;
    }
    task_options::check_names(app, &workspace, agent.as_deref(), skills.as_deref().unwrap_or_default())
        .await?;
    task_options::check_worktree(&workspace, worktree)?;
    let is_named = watch.is_none() && name.as_ref().is_some_and(|name| !name.is_empty());
    let request = JobRequest {
        existing: existing.map(|job| job.id),
        name,
        schedule,
        prompt,
        workspace: Some(workspace),
        zone: timezone,
        skills,
        agent,
        uses_worktree: worktree,
        repeat,
        watch,
        parallel,
        limits,
        replaces_limits,
        new_id,
        ..JobRequest::default()
    };
    let service = app.with_notices(|_| {});
    match off_thread(move || service.save_job(request)).await {
        // All else that a request can get wrong has been checked above.
        Err(Error::Invalid(cause)) if is_named => Err(Problem::unusable("name", cause)),
        saved => details(app, saved?.job),
    }
}
