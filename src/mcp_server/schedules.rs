//! The tools that add, list and change scheduled jobs.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::McpServer;
use super::tools::{Output, Tool, request_key};
use crate::messages::text::clip;
use crate::service::{Error, JobRequest, JobRow, Result};

/// Has hakase do a task at a later time, or again and again. Each answer goes to the user as a digest.
#[derive(Deserialize, JsonSchema)]
pub struct ScheduleTask {
    /// A cron expression, or words such as "every weekday at 8" or "in 2 hours".
    schedule: String,
    /// What each run is to do.
    prompt: String,
    name: Option<String>,
    /// A zone such as Europe/Berlin. By default it is the machine's.
    timezone: Option<String>,
    /// The absolute path of the folder to work in, if it is not the usual one.
    workspace: Option<String>,
    /// Any text. A call that repeats an earlier one with its request_id adds nothing.
    request_id: Option<String>,
}

/// Lists the scheduled jobs, with their next times. task_status reads the run that last_task_id names.
#[derive(Deserialize, JsonSchema)]
pub struct ListSchedules {}

/// Pauses, resumes or removes a scheduled job.
#[derive(Deserialize, JsonSchema)]
pub struct ChangeSchedule {
    /// Its id or its name.
    job: String,
    action: Action,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Remove,
}

impl Tool for ScheduleTask {
    const NAME: &str = "schedule_task";
    const IS_READ_ONLY: bool = false;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let service = &server.service;
        let workspace = server.workspace(self.workspace.as_deref())?;
        // A job's id follows from the call, so a repeat finds the job that the first has made, and another call does not.
        let call = (&self.request_id, &self.schedule, &self.prompt, &self.name, &self.timezone, &workspace);
        let new_id =
            request_key(self.request_id.as_deref(), &call).map(|request| request.content.short().to_owned());
        let _turn = server.starting.lock().await;
        let job = match new_id.as_ref().and_then(|id| service.job(id).ok()) {
            Some(job) => job,
            None => {
                let request = JobRequest {
                    schedule: Some(self.schedule),
                    prompt: Some(self.prompt),
                    name: self.name,
                    zone: self.timezone,
                    workspace: Some(workspace),
                    new_id,
                    ..JobRequest::default()
                };
                service.save_job(request)?.job
            }
        };
        service.start_daemon().await?;
        Ok(Output::of(json!({"job": JobRow::new(job, None)})))
    }
}

impl Tool for ListSchedules {
    const NAME: &str = "list_schedules";
    const IS_READ_ONLY: bool = true;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let mut jobs = Vec::new();
        for (job, last_run) in server.service.schedule_status()?.jobs {
            if server.is_served(&job.workspace) {
                let mut row = json!(JobRow::new(job, last_run.as_ref()));
                row["last_task_id"] = json!(last_run.and_then(|run| run.session));
                jobs.push(row);
            }
        }
        Ok(Output::of(json!({"jobs": jobs})))
    }
}

impl Tool for ChangeSchedule {
    const NAME: &str = "change_schedule";
    const IS_READ_ONLY: bool = false;

    async fn run(self, server: &McpServer) -> Result<Output> {
        let service = &server.service;
        let job = service.job(&self.job).ok().filter(|job| server.is_served(&job.workspace));
        let missing = || {
            Error::NotFound(format!(
                "there is no job \"{}\"; list_schedules has them all",
                clip(&self.job, 80)
            ))
        };
        let id = job.ok_or_else(missing)?.id;
        let job = match self.action {
            Action::Pause => service.set_job_paused(&id, true)?.0,
            Action::Resume => service.set_job_paused(&id, false)?.0,
            Action::Remove => return Ok(Output::of(json!({"removed": service.remove_job(&id).await?.id}))),
        };
        Ok(Output::of(json!({"job": JobRow::new(job, None)})))
    }
}
