//! The flags that `cron add` and `cron edit` share.

use std::path::PathBuf;

use crate::cli::limits::LimitFlags;
use crate::cli::{Context, Error, Result, prompt};
use crate::messages::{WatchKind, WebhookFormat};
use crate::service::{JobRequest, JobRow, SavedJob, WatchRequest};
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
    /// Have this agent do each run; `orchestrator` is the usual one
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Give each run a branch and a checkout of its own; `--worktree=false` ends that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    worktree: Option<bool>,
    /// Call the model only when this command's output, or this page or feed, has changed; "" ends that
    #[arg(long, value_name = "COMMAND", group = "watch")]
    if_changed: Option<String>,
    /// Start one run for each new line or JSON item that this command prints; "" ends that
    #[arg(long, value_name = "COMMAND", group = "watch")]
    each: Option<String>,
    /// Let that command, and not the agent, read this variable ('$NAME') or closed path; may be repeated
    #[arg(long, value_name = "WHAT", requires = "watch")]
    needs: Vec<String>,
    /// Work on this many items at once [default: 1]
    #[arg(long, value_name = "N")]
    parallel: Option<usize>,
    /// Fire this many times in all; 0 for no limit
    #[arg(long, value_name = "N")]
    repeat: Option<u64>,
    /// Post each digest to this address
    #[arg(long, value_name = "URL")]
    webhook: Vec<String>,
    /// The format of the webhook's messages [default: told from the address]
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
    pub json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl JobFlags {
    /// Adds these flags to the request, saves the job, and says what will happen.
    pub fn save(self, context: &Context, request: JobRequest) -> Result<()> {
        let is_new = request.existing.is_none();
        let json = self.json;
        let saved = context.save_job(self.add_to(request)?)?;
        let folder = saved.job.workspace.join("outputs/cron").display().to_string();
        report_saved(context, saved, folder, is_new, json)
    }

    pub fn add_to(self, request: JobRequest) -> Result<JobRequest> {
        let read_prompt = |text| prompt::read(Some(text), "hakase cron add @daily \"your task\"");
        // `--skill ""` takes all skills away.
        let skills = (!self.skill.is_empty())
            .then(|| self.skill.into_iter().filter(|name| !name.is_empty()).collect());
        let source = self
            .if_changed
            .map(|source| (WatchKind::IfChanged, source))
            .or(self.each.map(|source| (WatchKind::Each, source)));
        if request.existing.is_none() && source.as_ref().is_some_and(|(_, source)| source.trim().is_empty()) {
            return Err(Error::Usage("the command to watch is empty".to_owned()));
        }
        Ok(JobRequest {
            name: self.name,
            prompt: request.prompt.map(read_prompt).transpose()?,
            workspace: self.workspace.or(request.workspace),
            zone: self.tz,
            skills,
            agent: self.agent,
            uses_worktree: self.worktree,
            repeat: self.repeat,
            watch: source.map(|(kind, source)| WatchRequest { kind, source, needs: self.needs }),
            parallel: self.parallel,
            limits: self.limits.into(),
            webhooks: self.webhook,
            webhook_format: self.webhook_format.as_deref().and_then(WebhookFormat::named),
            emails: self.email,
            commands: self.command,
            ..request
        })
    }
}

/// Says what will happen with a job. `folder` is where its digests are saved.
pub fn report_saved(
    context: &Context,
    saved: SavedJob,
    folder: String,
    is_new: bool,
    json: bool,
) -> Result<()> {
    let SavedJob { job, default_targets, outlook } = saved;
    if json {
        context.note(&outlook);
        return Ok(ui::print_json(&JobRow::new(job, None))?);
    }
    let mut destinations = vec![folder];
    destinations.extend(job.targets.iter().map(ToString::to_string));
    destinations.extend(default_targets);
    let verb = if is_new { "Added" } else { "Changed" };
    let text = format!(
        "{verb} \"{}\" (id {}). Digests go to {}.\n{outlook}",
        job.label(),
        job.id,
        destinations.join(", ")
    );
    Ok(ui::print(&ui::sanitize(&text))?)
}
