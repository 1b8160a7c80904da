//! Runs one unattended session from its state in the journal to its end, and stores and reports the result.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use super::state::{LaunchFailure, OutboxMessage, SchedulerState};
use crate::actors::session::{Lifetime, SessionHost, session_report};
use crate::config::BASE_DELAY;
use crate::journal::{self, Journal, Ownership};
use crate::messages::text::one_line;
use crate::messages::{
    CallId, CronJob, CronRun, ManagedBy, ManagedSession, Outcome, Roots, StopCause, Timestamp,
};
use crate::sandbox::{Access, PathPolicy, write_atomically};
use crate::schedule::delivery::AnswerFiles;
use crate::schedule::digest::RunSummary;
use crate::schedule::lifecycle::{self, ConcludeContext, NextAction, RunEnd};
use crate::schedule::{reminders, sources};
use crate::tools;

/// Runs the session and concludes it. An error is a failure of hakase itself, and leaves the session as it was.
pub async fn run_unattended(state: &SchedulerState, ownership: Ownership) -> Result<(), String> {
    let host = SessionHost::new(&state.runtime, &state.journal, Lifetime::OneRun);
    let session = ownership.id().clone();
    let ended = run(state, &host, ownership).await;
    host.close().await;
    let is_of_job = state
        .journal
        .read_schedule(|schedule| schedule.run_of_session(&session))
        .is_ok_and(|run| run.is_some());
    let is_over =
        matches!(state.journal.outcome(&session), Ok(Outcome::Completed { .. } | Outcome::Failed { .. }));
    if is_of_job && is_over && !state.closing.is_cancelled() {
        state.launcher.clean_up_after_job(session).await;
    }
    ended.map_err(|error| error.to_string())
}

async fn run(state: &SchedulerState, host: &Arc<SessionHost>, ownership: Ownership) -> journal::Result<()> {
    let session = &ownership.id().clone();
    let journal = &state.journal;
    // Another scheduler may have been quicker.
    let Some(managed) = journal.read_schedule(|schedule| schedule.managed_session(session))? else {
        return Ok(());
    };
    let Some(action) = lifecycle::next_action(journal, &managed, Timestamp::now())? else {
        return conclude(state, &managed, RunEnd::of(journal, session)?);
    };
    journal.change_schedule(|schedule| lifecycle::begin(schedule, session, Timestamp::now()))?;
    if action == NextAction::Start && !state.needs_session(session).await? {
        return Ok(());
    }
    let launch = match state.launcher.launch(managed.clone(), action).await {
        Ok(launch) => launch,
        Err(failure) => return conclude(state, &managed, store_failed_launch(journal, &managed, failure)?),
    };
    state.launcher.say(&format!("{session} is {}", if launch.is_resume { "resumed" } else { "started" }));
    host.hold(ownership, launch.info.workspace.clone());
    let context = host.build_context(launch).await?;
    if action == NextAction::Start && !tools::record_watched_page(&context.services)? {
        let check = state.closing.run_until_cancelled(tools::check_feeds_of_job(&context.services));
        if check.await.transpose()? == Some(true) {
            context.services.keeper_pool.shut_down().await;
            return conclude(state, &managed, RunEnd::of(journal, session)?);
        }
    }
    let mut run = pin!(host.spawn_run(context).await);
    host.start(None).await.map_err(|error| journal::Error::Refused(error.to_string()))?;
    let outcome = tokio::select! {
        outcome = &mut run => outcome,
        () = state.closing.cancelled() => {
            host.interrupt(state.stop_cause.get().copied().unwrap_or(StopCause::Shutdown));
            run.await
        }
    };
    match RunEnd::of(journal, session)? {
        end if !end.was_cut_off() => conclude(state, &managed, end),
        _ if state.closing.is_cancelled() => Ok(()),
        // The end of the run could not be stored.
        _ => Err(journal::Error::Refused(outcome.reason().unwrap_or_default().to_owned())),
    }
}

/// Stores that the session could not be started, and returns that end. A missing workspace may be on a disk that
/// comes back, and settings may be fixed, so both count as an outage.
fn store_failed_launch(
    journal: &Journal,
    managed: &ManagedSession,
    failure: LaunchFailure,
) -> journal::Result<RunEnd> {
    let LaunchFailure { reason, is_in_settings } = failure;
    let session = journal.find_session(&managed.session)?;
    let job = match &managed.charge {
        ManagedBy::Job(job) => journal.read_schedule(|schedule| schedule.job(job))?,
        ManagedBy::Detached | ManagedBy::Reminders => None,
    };
    let workspace =
        session.as_ref().map(|session| &session.workspace).or(job.as_ref().map(|job| &job.workspace));
    let is_workspace_missing = workspace.is_some_and(|folder| !folder.is_dir());
    let is_outage = is_workspace_missing || (is_in_settings && session.is_some());
    let outcome = match managed.charge {
        ManagedBy::Job(_) if !is_outage => Outcome::Failed { reason },
        _ => Outcome::Paused { reason },
    };
    if session.is_none() {
        return Ok(RunEnd::before_start(outcome));
    }
    journal.store_end(&managed.session, outcome, is_outage)?;
    RunEnd::of(journal, &managed.session)
}

/// Handles the end of a run: writes the digest if the run was a job's, updates the schedule and the outbox in one
/// commit, and tells the user.
fn conclude(state: &SchedulerState, managed: &ManagedSession, end: RunEnd) -> journal::Result<()> {
    let journal = &state.journal;
    let session = &managed.session;
    let now = Timestamp::now();
    if let Some(wait) = end.wait.as_ref().filter(|_| !end.awaits_user && !end.has_news) {
        state.launcher.say(&format!("{session} is paused: {}", wait.as_reason_to_pause()));
        let workspace = journal.session(session)?.workspace;
        journal.change_schedule(|schedule| {
            lifecycle::announce_sleep(schedule, managed, &workspace, wait)?;
            lifecycle::sleep(schedule, session, wait, end.seen, now)
        })?;
        state.outbox.tell(OutboxMessage::Wake);
        return Ok(());
    }
    let info = journal.find_session(session)?;
    let is_new_end = managed.concluded < end.seq;
    let run = journal.read_schedule(|schedule| {
        match schedule.run_of_session(session)?.filter(|run| is_new_end && !run.status.is_success()) {
            Some(cron_run) => Ok(schedule.job(&cron_run.job)?.zip(Some(cron_run))),
            None => Ok(None),
        }
    })?;
    let Some(workspace) =
        run.as_ref().map(|(job, _)| &job.workspace).or(info.as_ref().map(|info| &info.workspace))
    else {
        return journal.change_schedule(|schedule| schedule.remove_managed_session(session));
    };
    let settings = state.launcher.delivery(workspace, &managed.setup).ok();
    let (turn, turn_config) = journal.last_turn(session)?;
    let files = match (&end.outcome, &settings, turn_config) {
        (Outcome::Completed { text, .. }, Some(settings), Some(config)) if is_new_end => {
            // A job's run may have worked in a worktree.
            let workspace = info.as_ref().map_or(workspace, |info| &info.workspace);
            let paths = PathPolicy::of_workspace(workspace, &config.roots, journal.home(), &state.env);
            AnswerFiles::of(journal, session, text, &paths, &settings.secrets)?
        }
        _ => AnswerFiles::default(),
    };
    let mut digest = None;
    let mut status_line = format!("{session} {}", end.in_words());
    if let Some((job, cron_run)) = &run {
        let mut summary = RunSummary::of(journal, session, &end.outcome)?;
        summary.files.clone_from(&files.stored);
        summary.marks.extend_from_slice(&files.problems);
        let text = summary.markdown(job, cron_run, info.as_ref().map_or(now, |info| info.created), now);
        let output = write_digest(state, job, cron_run, &text);
        if let Err(problem) = &output {
            summary.reason = Some(match summary.reason.take() {
                Some(reason) => format!("{reason}; {problem}"),
                None => problem.clone(),
            });
        }
        let file_hint = output.as_ref().map(|file| format!(", see {}", file.display())).unwrap_or_default();
        status_line = format!("job \"{}\": {}{file_hint}", job.label(), summary.status.name());
        digest = Some((summary, output.ok()));
    }
    let reason = digest.as_ref().map_or(end.outcome.reason(), |(summary, _)| summary.reason.as_deref());
    if let Some(reason) = reason {
        status_line.push_str(&format!(" ({})", one_line(reason, 300)));
    }
    // A turn that has only talked must not seem to have done the work of earlier ones.
    let has_worked = journal.latest(session, None, &["call_started"])?.is_some_and(|call| call.seq > turn);
    let context = ConcludeContext {
        short_report: if has_worked {
            session_report(journal, session).map(|report| report.short_form()).unwrap_or_default()
        } else {
            String::new()
        },
        workspace: workspace.clone(),
        failed_sources: sources::failed(journal, session, turn)?.lines(),
        earlier_answers: reminders::overtaken_answers(journal, session, managed.concluded.max(turn))?,
        files,
        base_delay: settings.map_or(BASE_DELAY, |settings| settings.base_delay),
        now,
    };
    let digest = digest.as_ref().map(|(summary, output)| (summary, output.clone()));
    journal.change_schedule(|schedule| lifecycle::conclude(schedule, session, &end, digest, &context))?;
    if is_new_end {
        state.launcher.say(&status_line);
        state.outbox.tell(OutboxMessage::Wake);
    }
    Ok(())
}

/// Writes a job's digest to `outputs/cron` in its workspace, and returns the file's path. The path goes through the
/// sandbox's policy, because a command of the run may have replaced the folder with a link.
fn write_digest(
    state: &SchedulerState,
    job: &CronJob,
    cron_run: &CronRun,
    text: &str,
) -> Result<PathBuf, String> {
    let name = cron_run.session.as_ref().map_or("", |session| session.as_str().trim_start_matches("cron-"));
    let roots = Roots { write: vec![job.workspace.clone()], ..Roots::default() };
    let paths = PathPolicy::of_workspace(&job.workspace, &roots, state.journal.home(), &state.env);
    let file = paths
        .resolve(&format!("outputs/cron/{name}.md"), Access::Write)
        .map_err(|refusal| refusal.to_string());
    let write = |file: PathBuf| match Path::is_dir(&job.workspace) {
        true => write_atomically(&file, text.as_bytes(), &CallId::random())
            .map(|()| file)
            .map_err(|error| error.to_string()),
        false => Err("the workspace is gone".to_owned()),
    };
    file.and_then(write).map_err(|cause| format!("its file in outputs/cron could not be written: {cause}"))
}
