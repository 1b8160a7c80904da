//! The `cronjob` tool. It can reach only this workspace's jobs, and cannot choose where their results are sent.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::commit;
use crate::control::wakeup::{self, Scheduler};
use crate::journal::{self, Error, ScheduleTx};
use crate::messages::text::{clip, one_line};
use crate::messages::{CronJob, Permission, ShellState, Timestamp, Toolset, Watch, WatchKind};
use crate::schedule::jobs::{self, Change, NO_SCHEDULER};
use crate::schedule::{Zone, fire_now};
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// Schedule a task to run unattended, in a new session each time. To watch something, give if_changed.
#[derive(Deserialize, JsonSchema)]
pub struct Cronjob {
    /// create, list, update, pause, resume, run, remove
    action: String,
    #[serde(default)]
    job_id: String,
    name: Option<String>,
    /// Self-contained.
    prompt: Option<String>,
    /// Like 0 8 * * 1-5, every 2h, in 30m, tomorrow 09:00
    schedule: Option<String>,
    /// Default: the user's.
    timezone: Option<String>,
    skills: Option<Vec<String>>,
    agent: Option<String>,
    /// Runs in all.
    repeat: Option<u64>,
    /// A command or URL. It runs only when that text changes.
    if_changed: Option<String>,
}

impl Tool for Cronjob {
    const NAME: &str = "cronjob";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule];

    /// Drops empty arguments, because some models fill in every one, and accepts `tz` for `timezone`.
    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.retain(|_, value| value != "");
        if let Some(zone) = arguments.remove("tz") {
            arguments.entry("timezone").or_insert(zone);
        }
    }

    fn summary(&self) -> String {
        let details = [&self.name, &self.schedule].into_iter().flatten();
        [&self.action, &self.job_id].into_iter().chain(details).cloned().collect::<Vec<_>>().join(" ")
    }

    fn action(&self, _: &ShellState) -> String {
        let watch = self.watch().map(|watch| format!("\nIt watches: {}", watch.source)).unwrap_or_default();
        format!("{}\n{}{watch}", self.summary(), self.prompt.as_deref().unwrap_or_default())
    }

    fn command(&self) -> Option<CommandLine> {
        let watch = self.watch().filter(|watch| watch.address().is_none())?;
        Some(CommandLine { line: watch.source, is_outside: false })
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(skills) = self.skills.as_ref().filter(|skills| !skills.is_empty()) {
            let catalog = context.services.library.skill_paths.discover();
            for name in skills {
                catalog.find(name)?;
            }
        }
        if let Some(name) = &self.agent {
            context.services.library.agents.find(name)?;
        }
        if let Some(watch) = self.watch() {
            check_watch(&context, &watch).await?;
        }
        let schedulers = wakeup::schedulers(context.services.log.journal().home());
        let is_new = matches!(self.action.trim().to_lowercase().as_str(), "create" | "add");
        commit(&context, Self::NAME, is_new.then_some("a job"), |transaction| {
            self.apply(transaction, &context, &schedulers)
        })
    }
}

/// A watch runs with nobody to ask, so an agent can set one only for what it may do without asking.
async fn check_watch(context: &ToolContext, watch: &Watch) -> Result<(), ToolError> {
    let rules = &context.services.library.turn_config.rules;
    let may_use = |tool| context.grants.has_tool(tool) && rules.permission(tool) == Permission::Allow;
    let is_allowed = match watch.address() {
        Some(_) => may_use("fetch_url"),
        None => may_use("system_exec") && context.unaccepted_gaps().await?.is_empty(),
    };
    if !is_allowed || context.services.secrets.occur_in(&watch.source) {
        return Err("Nothing was changed: that could not be read without asking. Leave if_changed out, or have the user run `hakase cron add --if-changed`.".into());
    }
    Ok(())
}

impl Cronjob {
    fn watch(&self) -> Option<Watch> {
        let source = self.if_changed.as_ref()?.trim().to_owned();
        Some(Watch { kind: WatchKind::IfChanged, source, grants: Vec::new(), is_agents: true })
    }

    /// Carries out the action in the transaction, and returns the text for the model.
    fn apply(
        self,
        transaction: &ScheduleTx,
        context: &ToolContext,
        schedulers: &[Scheduler],
    ) -> journal::Result<String> {
        let library = &context.services.library;
        // A job outlasts the worktree of the session that adds it.
        let origin = context.services.log.journal().home().origin_of(context.paths().workspace());
        let workspace = origin.as_path();
        let now = Timestamp::now();
        let watch = self.watch();
        let Self { action, job_id, mut name, prompt, schedule, timezone, skills, agent, repeat, .. } = self;
        let action = action.trim().to_lowercase();
        let key = if job_id.is_empty() && !matches!(action.as_str(), "create" | "add") {
            name.take().unwrap_or_default()
        } else {
            job_id
        };
        let find_own_job = || match jobs::find(transaction, &key)? {
            job if job.workspace == workspace => Ok(job),
            job => Err(Error::Refused(format!(
                "\"{}\" belongs to another folder; the user can change it with `hakase cron`",
                job.label()
            ))),
        };
        let zone = timezone.as_deref().map(Zone::named).transpose().map_err(Error::Refused)?;
        let change = Change { name, prompt, schedule, zone, skills, agent, repeat, watch, parallel: None };
        let confirmation = |done: &str, job: &CronJob| {
            format!(
                "{done} \"{}\" (id {}). {}",
                job.label(),
                job.id,
                jobs::describe_next_runs(job, schedulers)
            )
        };
        Ok(match action.as_str() {
            "create" | "add" => {
                let zone = Zone::chosen(timezone.as_deref(), &library.env).map_err(Error::Refused)?;
                let job = jobs::save(
                    transaction,
                    jobs::blank(workspace, &library.overrides, zone, now),
                    change,
                    now,
                )?;
                format!(
                    "{}\nIts results are saved in outputs/cron/. A run can stay silent, or end the job, if your prompt says when.",
                    confirmation("Created", &job)
                )
            }
            "update" | "edit" => {
                confirmation("Updated", &jobs::save(transaction, find_own_job()?, change, now)?)
            }
            "pause" => {
                let job = jobs::set_paused(transaction, find_own_job()?, true, now)?;
                confirmation("Paused", &job) + &jobs::still_running_notice(transaction, &job)?
            }
            "resume" => confirmation("Resumed", &jobs::set_paused(transaction, find_own_job()?, false, now)?),
            "remove" | "delete" => {
                let job = find_own_job()?;
                let running = jobs::still_running_notice(transaction, &job)?;
                jobs::remove(transaction, &job, context.services.log.journal().home())?;
                format!("Removed \"{}\".{running}", job.label())
            }
            "run" => match fire_now(transaction, &find_own_job()?, now, |_| Ok(()))?.reason {
                Some(reason) => format!("The run is skipped: {reason}."),
                None if schedulers.is_empty() => format!("A run is queued, but {NO_SCHEDULER}."),
                None => "A run starts in the background. Its result is not known yet; list shows it later."
                    .to_owned(),
            },
            "list" => {
                let lines = transaction
                    .jobs()?
                    .into_iter()
                    .filter(|job| job.workspace == workspace)
                    .map(|job| describe_job(transaction, &job));
                let lines = lines.collect::<journal::Result<Vec<_>>>()?;
                let caveat =
                    if schedulers.is_empty() { format!("\nBut {NO_SCHEDULER}.") } else { String::new() };
                if lines.is_empty() {
                    "This folder has no jobs.".to_owned()
                } else {
                    lines.join("\n") + &caveat
                }
            }
            other => {
                let actions = "create, list, update, pause, resume, run and remove";
                return Err(Error::Refused(format!(
                    "there is no action \"{}\"; the actions are {actions}",
                    clip(other, 60)
                )));
            }
        })
    }
}

/// Formats a job for the `list` action, with its next and last runs.
fn describe_job(transaction: &ScheduleTx, job: &CronJob) -> journal::Result<String> {
    let next = job.next.map(|next| format!(", next {}", Zone::stored(&job.zone).format(next)));
    let last = transaction.last_run(&job.id)?.map(|run| {
        let details = run
            .reason
            .map(|reason| one_line(&reason, 200))
            .or(run.output.map(|file| file.display().to_string()));
        format!(
            ", last run {}{}",
            run.status.name(),
            details.map(|details| format!(" ({details})")).unwrap_or_default()
        )
    });
    let CronJob { id, name, schedule, zone, state, prompt, .. } = job;
    let next = next.unwrap_or_default();
    let last = last.unwrap_or_default();
    let watch = job
        .watch
        .as_ref()
        .map(|watch| format!(", watches `{}`", one_line(&watch.source, 200)))
        .unwrap_or_default();
    Ok(format!(
        "- {id} {name}: {schedule} ({zone}), {}{watch}{next}{last}\n  {}",
        state.name(),
        one_line(prompt, 300)
    ))
}
