//! Checks the scheduler, its jobs, and where notifications go.

use std::path::Path;

use super::{Finding, Verdict};
use crate::cli::cron::report;
use crate::cli::{Context, channel};
use crate::config::Worktree;
use crate::messages::text::count;
use crate::service::ChannelStatus;

const MAX_PROBLEMS: usize = 5;

/// Checks the scheduled jobs. Returns nothing if the database cannot be opened, which another check reports.
pub fn schedule(context: &Context, workspace: &Path) -> Vec<Finding> {
    let Ok(status) = context.schedule_status() else { return Vec::new() };
    let scheduled = report::count_jobs(&status, "scheduled");
    let problems = report::problems(&status);
    let state = match (scheduled, status.schedulers.is_empty()) {
        (0, true) => Verdict::Ok.finding("schedule", "no jobs are scheduled"),
        (_, true) => Verdict::Warning
            .finding("schedule", format!("{}, and no scheduler is running", count(scheduled, "job")))
            .with_remedy("`hakase service install` keeps one running."),
        (_, false) => Verdict::Ok
            .finding("schedule", format!("{}; {}", count(scheduled, "job"), report::scheduler_line(&status))),
    };
    let problem_finding = |text| {
        Verdict::Warning.finding("schedule", text).with_remedy("`hakase cron status` and `history` say more.")
    };
    [state]
        .into_iter()
        .chain(notifications(context, workspace, scheduled))
        .chain(problems.into_iter().take(MAX_PROBLEMS).map(problem_finding))
        .collect()
}

/// Reports where messages for the user go. Returns `None` if the settings cannot be read, which another check
/// reports.
fn notifications(context: &Context, workspace: &Path, scheduled: usize) -> Option<Finding> {
    let settings = context.config_quietly(workspace, &mut Default::default()).ok()?.delivery;
    let without_targets = "reminders, questions, approvals and failed jobs reach you only in their sessions";
    Some(match settings.default_targets() {
        Some(targets) => Verdict::Ok.finding("notify", format!("messages for you go to {targets}")),
        None if scheduled > 0 => Verdict::Warning
            .finding("notify", without_targets)
            .with_remedy("Run `hakase channel add`, or set notify_targets in config.json."),
        None => Verdict::Ok.finding("notify", format!("notify_targets is not set, so {without_targets}")),
    })
}

/// Reports the background jobs that are running, if there are any. A kept server is easily forgotten.
pub async fn background_jobs(context: &Context) -> Option<Finding> {
    let jobs = context.running_jobs(None).await.ok().filter(|jobs| !jobs.is_empty())?;
    Some(
        Verdict::Ok
            .finding("running", format!("{}, which `hakase ps` lists", count(jobs.len(), "background job"))),
    )
}

/// Reports what waits for the user, if anything does.
pub async fn inbox(context: &Context) -> Option<Finding> {
    let waiting = context.inbox().await.ok().filter(|items| !items.is_empty())?;
    let finding =
        Verdict::Warning.finding("inbox", format!("{} without an answer", count(waiting.len(), "request")));
    Some(finding.with_remedy("`hakase inbox` shows what waits for you."))
}

pub fn channels(context: &Context) -> Vec<Finding> {
    let finding = |status: ChannelStatus| {
        let (is_well, state) = channel::describe(&status);
        if is_well { Verdict::Ok } else { Verdict::Warning }
            .finding("channel", format!("{}: {state}", status.kind))
    };
    context.channel_statuses().unwrap_or_default().into_iter().map(finding).collect()
}

/// Reports the HTTP servers and the tokens, if there are any.
pub fn server(context: &Context) -> Option<Finding> {
    let tokens = context.tokens().ok()?.len();
    let urls: Vec<String> = context.running_servers().into_iter().map(|server| server.url).collect();
    let state = match urls.as_slice() {
        [] if tokens == 0 => return None,
        [] => "none is running".to_owned(),
        urls => format!("the API and the dashboard are at {}", urls.join(" and ")),
    };
    Some(
        Verdict::Ok.finding("server", format!("{state}; `hakase token list` has {}", count(tokens, "token"))),
    )
}

/// Reports the worktrees that have a checkout, if there are any. Each takes as much room as its project.
pub fn worktrees(context: &Context) -> Option<Finding> {
    let worktrees = Some(context.worktrees()).filter(|worktrees| !worktrees.is_empty())?;
    let all = format!("{} in {}", count(worktrees.len(), "checkout"), context.home.worktrees().display());
    let is_left_over = |worktree: &&Worktree| {
        !context.is_held(&worktree.session)
            && context.find_session(&worktree.session).is_ok_and(|found| found.is_none())
    };
    Some(match worktrees.iter().find(is_left_over) {
        Some(left) => Verdict::Warning
            .finding("worktrees", format!("{all}; {} has outlasted its session", left.folder.display()))
            .with_remedy("Save what you need from it, and run `git worktree remove --force --force` on it."),
        None => Verdict::Ok.finding("worktrees", format!("{all}; deleting a session removes its own")),
    })
}
