//! Adds or changes a job, and checks now all that could make one of its runs fail unseen.

use std::mem::discriminant;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::control::wakeup;
use crate::journal;
use crate::messages::{ConfigOverrides, CronJob, Limits, Target, Timestamp, WebhookFormat};
use crate::schedule::jobs::{self, Change};
use crate::schedule::{Zone, delivery};
use crate::service::turns::hide_secrets_in;
use crate::service::{Error, Result, Service, UserInput, WatchRequest, real_folder};
use crate::workspace::git::Repository;
use crate::worktrees;

/// A new job, or the changes to one. What is `None` or empty stays as it is. A fleet stores this in its letters.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRequest {
    /// The name or id of the job to change. `None` adds a job.
    pub existing: Option<String>,
    pub name: Option<String>,
    pub schedule: Option<String>,
    pub prompt: Option<String>,
    /// A new job must have one.
    pub workspace: Option<PathBuf>,
    pub zone: Option<String>,
    pub skills: Option<Vec<String>>,
    pub agent: Option<String>,
    pub uses_worktree: Option<bool>,
    pub repeat: Option<u64>,
    pub watch: Option<WatchRequest>,
    pub parallel: Option<usize>,
    pub limits: Limits,
    /// Whether the job loses the limits that `limits` does not set.
    pub replaces_limits: bool,
    /// The id for a new job. By default it is random.
    pub new_id: Option<String>,
    /// Whether to take away all the job's targets first. Otherwise new targets replace those of their own kind.
    pub clears_targets: bool,
    pub webhooks: Vec<String>,
    pub webhook_format: Option<WebhookFormat>,
    pub emails: Vec<String>,
    pub commands: Vec<String>,
}

pub struct SavedJob {
    pub job: CronJob,
    /// Where its digests go if it has no target of its own, in words.
    pub default_targets: Option<String>,
    /// A sentence on when it runs next.
    pub outlook: String,
}

impl Service {
    pub fn save_job(&self, request: JobRequest) -> Result<SavedJob> {
        self.require_user("cron")?;
        let now = Timestamp::now();
        let zone = request.zone.as_deref().map(Zone::named).transpose().map_err(Error::Invalid)?;
        let mut job = self.job_to_change(&request, now)?;

        // The checks go by the settings that the job's runs will have.
        let service = self.with_model(None).with_overrides(&job.setup);
        let mut config = service.config_for_turn(&job.workspace)?;
        let skills = UserInput::with_skills("", request.skills.as_deref().unwrap_or_default());
        service.read_prompt(&job.workspace, &config, &skills)?;
        service.find_definition(&config, request.agent.as_deref().unwrap_or_default())?;
        service.require_confirmed(&config.turn_config, &job.workspace)?;
        let mut targets = service.plain_targets(&request, &job)?;
        job.limits = hide_secrets_in(request.limits, &config)?.or(job.limits);
        config.turn_config.limits = job.limits.clone().or(config.turn_config.limits);
        config.check_prices()?;

        let prompt = request.prompt.map(|text| config.secrets.hide(&text).into_owned());
        let change = Change {
            name: request.name,
            prompt,
            schedule: request.schedule,
            zone,
            skills: request.skills,
            agent: request.agent,
            repeat: request.repeat,
            watch: request
                .watch
                .map(|watch| service.watch_for(&job.workspace, &config, watch))
                .transpose()?,
            parallel: request.parallel,
        };
        let job = self.journal()?.change_schedule(|schedule| {
            // A scheduler may have moved it on meanwhile.
            let latest = schedule.job(&job.id)?.map(|latest| CronJob {
                workspace: job.workspace.clone(),
                uses_worktree: job.uses_worktree,
                setup: job.setup.clone(),
                limits: job.limits.clone(),
                targets: job.targets.clone(),
                ..latest
            });
            let mut job = jobs::save(schedule, latest.unwrap_or(job), change, now)?;
            for address in &request.webhooks {
                let target = delivery::store_address(&self.home, &job.id, address, request.webhook_format);
                targets.push(
                    target.map_err(|problem| journal::Error::Refused(format!("--webhook: {problem}")))?,
                );
            }
            job.targets.retain(|old| targets.iter().all(|new| discriminant(new) != discriminant(old)));
            job.targets.extend(targets.iter().cloned());
            if request.existing.is_some() {
                delivery::redirect(schedule, &job, &targets, now)?;
            }
            schedule.put_job(&job, now)?;
            Ok(job)
        })?;

        self.warn_of_daemons_variables();
        let default_targets = config.delivery.default_targets().filter(|_| job.targets.is_empty());
        if job.targets.is_empty() && default_targets.is_none() {
            self.warn(&format!(
                "each digest is only saved, since {}, or give --webhook or --email",
                delivery::NO_TARGETS
            ));
        }
        let outlook = jobs::describe_next_runs(&job, &wakeup::wake_schedulers(&self.home));
        Ok(SavedJob { job, default_targets, outlook })
    }

    /// Returns the stored job or a blank one, in the request's workspace and with the caller's `--model` and `--config`.
    fn job_to_change(&self, request: &JobRequest, now: Timestamp) -> Result<CronJob> {
        let workspace = request.workspace.as_deref().map(real_folder).transpose()?;
        let mut job = match (&request.existing, &workspace) {
            (Some(key), _) => self.job(key)?,
            (None, Some(workspace)) => {
                let zone = Zone::chosen(request.zone.as_deref(), &self.env).map_err(Error::Invalid)?;
                jobs::blank(workspace, &ConfigOverrides::default(), zone, now)
            }
            (None, None) => return Err(Error::Invalid("a new job needs a workspace".to_owned())),
        };
        job.id = request.new_id.clone().unwrap_or(job.id);
        if request.replaces_limits {
            job.limits = Limits::default();
        }
        job.workspace = workspace.unwrap_or(job.workspace);
        job.uses_worktree = request.uses_worktree.unwrap_or(job.uses_worktree);
        if job.uses_worktree && Repository::discover(&job.workspace).is_none() {
            return Err(worktrees::Error::NoRepository(job.workspace).into());
        }
        if request.clears_targets {
            job.targets.clear();
        }
        job.setup = self.overrides().or(job.setup);
        job.setup.model.take_if(|name| name.is_empty());
        Ok(job)
    }

    /// Returns the request's mail addresses and commands, which hold no secret and are stored as they are.
    fn plain_targets(&self, request: &JobRequest, job: &CronJob) -> Result<Vec<Target>> {
        let settings = self.delivery_config(&job.workspace)?;
        for address in &request.emails {
            delivery::check_address(address, &settings)
                .map_err(|problem| Error::Invalid(format!("--email: {problem}")))?;
        }
        if request
            .commands
            .iter()
            .any(|command| command.trim().is_empty() || settings.secrets.occur_in(command))
        {
            let problem =
                "--command is empty or holds a key; for a key, use a variable that sandbox.pass_env names";
            return Err(Error::Invalid(problem.to_owned()));
        }
        let mails = request.emails.iter().map(|address| Target::Email(address.trim().to_owned()));
        Ok(mails.chain(request.commands.iter().cloned().map(Target::Command)).collect())
    }
}
