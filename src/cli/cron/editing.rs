//! `cron add` and `cron edit`, which check now all that could make a run fail unseen.

use std::mem::discriminant;
use std::path::PathBuf;

use super::report;
use crate::cli::limits::LimitFlags;
use crate::cli::{Context, Error, Result, attachments, daemon, launch, library, prompt, trust};
use crate::control::wakeup;
use crate::messages::{ConfigOverrides, CronJob, Target, Timestamp, WebhookFormat};
use crate::schedule::jobs::{self, Change};
use crate::schedule::{Zone, delivery};
use crate::ui;

#[derive(clap::Args)]
pub struct JobFlags {
    /// What to call it
    #[arg(long)]
    name: Option<String>,
    /// The folder that it works in; for a new job, by default this one
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// Its time zone, such as Europe/Berlin; for a new job, by default yours
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Load this skill in each run; may be repeated
    #[arg(long, value_name = "NAME")]
    skill: Vec<String>,
    /// Fire this many times in all; 0 for no limit
    #[arg(long, value_name = "N")]
    repeat: Option<u64>,
    /// Post each digest to this address
    #[arg(long, value_name = "URL")]
    webhook: Vec<String>,
    /// [default: told from the address]
    #[arg(long, value_name = "FORMAT", requires = "webhook", ignore_case = true, value_parser = WebhookFormat::NAMES)]
    webhook_format: Option<String>,
    /// Mail each digest, through the server in the setting "smtp"
    #[arg(long, value_name = "ADDRESS")]
    email: Vec<String>,
    /// Pipe each digest into this shell command
    #[arg(long)]
    command: Vec<String>,
    /// Print the job as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl JobFlags {
    /// A job that exists comes with whether its targets are to be dropped.
    pub fn save(
        self,
        context: &Context,
        old: Option<(CronJob, bool)>,
        schedule: Option<String>,
        text: Option<String>,
    ) -> Result<()> {
        let (now, journal, is_new) = (Timestamp::now(), context.journal()?, old.is_none());
        let zone = self.tz.as_deref().map(Zone::named).transpose().map_err(Error::Usage)?;
        let mut job = match old {
            Some((job, drops_targets)) => {
                CronJob { targets: if drops_targets { Vec::new() } else { job.targets }, ..job }
            }
            None => {
                let zone = Zone::chosen(self.tz.as_deref(), &context.env).map_err(Error::Usage)?;
                jobs::blank(&context.current_folder()?, &ConfigOverrides::default(), zone, now)
            }
        };
        if let Some(folder) = &self.workspace {
            job.workspace = context.folder(Some(folder))?;
        }
        job.setup = context.setup().or(job.setup);
        job.setup.model.take_if(|name| name.is_empty());
        let context = &context.without_model().with_setup(&job.setup);
        let mut config = launch::settings(context, &job.workspace)?;
        let text =
            text.map(|text| prompt::read(Some(text), "hakase cron add @daily \"your task\"")).transpose()?;
        let skills = (!self.skill.is_empty())
            .then(|| Vec::from_iter(self.skill.iter().filter(|name| !name.is_empty()).cloned()));
        library::invoke_all(
            context,
            &config,
            skills.as_deref().unwrap_or_default(),
            &mut attachments::attach("", &[], &config.secrets)?,
        )?;
        if let Some(objection) = trust::objection(context, &config.terms, &job.workspace) {
            return Err(Error::Usage(objection));
        }
        let mut targets = self.plain_targets(context, &job)?;
        job.limits = self.limits.into_limits(&config.secrets).or(job.limits);
        config.terms.limits = job.limits.clone().or(config.terms.limits);
        config.check_prices()?;

        let prompt = text.map(|text| config.secrets.hide(&text).into_owned());
        let change = Change { name: self.name, prompt, schedule, zone, skills, repeat: self.repeat };
        let format = self.webhook_format.as_deref().and_then(WebhookFormat::named);
        let job = journal.change_schedule(|timetable| {
            // A scheduler may have moved it on meanwhile.
            let latest = timetable.job(&job.id)?.map(|latest| CronJob {
                workspace: job.workspace.clone(),
                setup: job.setup.clone(),
                limits: job.limits.clone(),
                targets: job.targets.clone(),
                ..latest
            });
            let mut job = jobs::save(timetable, latest.unwrap_or(job), change, now)?;
            for address in &self.webhook {
                let target = delivery::store_address(&context.home, &job.id, address, format);
                targets
                    .push(target.map_err(|problem| {
                        crate::journal::Error::Refused(format!("--webhook: {problem}"))
                    })?);
            }
            job.targets.retain(|old| targets.iter().all(|new| discriminant(new) != discriminant(old)));
            job.targets.extend(targets.iter().cloned());
            if !is_new {
                delivery::redirect(timetable, &job, &targets, now)?;
            }
            timetable.put_job(&job, now).map(|()| job)
        })?;
        daemon::warn_of_other_variables(context);
        let default_targets = config.delivery.default_targets().filter(|_| job.targets.is_empty());
        if job.targets.is_empty() && default_targets.is_none() {
            context.warn(&format!(
                "each digest is only saved, since {}, or give --webhook or --email",
                delivery::NOWHERE
            ));
        }
        let outlook = jobs::outlook(&job, &wakeup::wake_schedulers(&context.home));
        if self.json {
            context.note(&outlook);
            return Ok(ui::print_json(&report::described(&job, None))?);
        }
        let (done, sent) = (
            if is_new { "Added" } else { "Changed" },
            job.targets
                .iter()
                .map(ToString::to_string)
                .chain(default_targets)
                .map(|target| format!(", {target}")),
        );
        let place = format!(
            "Digests go to {}{}.",
            job.workspace.join("outputs/cron").display(),
            sent.collect::<String>()
        );
        Ok(ui::print(&ui::sanitize(&format!(
            "{done} \"{}\" (id {}). {place}\n{outlook}",
            job.label(),
            job.id
        )))?)
    }

    fn plain_targets(&self, context: &Context, job: &CronJob) -> Result<Vec<Target>> {
        let settings = context.delivery(&job.workspace)?;
        for address in &self.email {
            delivery::check_address(address, &settings)
                .map_err(|problem| Error::Usage(format!("--email: {problem}")))?;
        }
        if self.command.iter().any(|command| command.trim().is_empty() || settings.secrets.occur_in(command))
        {
            let problem =
                "--command is empty or holds a key; for a key, use a variable that sandbox.pass_env names";
            return Err(Error::Usage(problem.to_owned()));
        }
        let mails = self.email.iter().map(|address| Target::Email(address.trim().to_owned()));
        Ok(mails.chain(self.command.iter().cloned().map(Target::Command)).collect())
    }
}
