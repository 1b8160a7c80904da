//! Takes one unattended session from wherever the journal says that it is to its conclusion.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Weak};

use super::{LaunchFailure, SchedulerState, SessionHost, outbox};
use crate::config::BASE_DELAY;
use crate::journal::{self, Journal, Ownership};
use crate::messages::text::one_line;
use crate::messages::{
    CallId, CronJob, CronRun, ManagedBy, ManagedSession, Outcome, Roots, SessionId, StopCause, Timestamp,
};
use crate::sandbox::{Access, PathPolicy, write_atomically};
use crate::schedule::digest::RunSummary;
use crate::schedule::lifecycle::{self, ConcludeContext, RunEnd};
use crate::schedule::{reminders, sources};

/// The error is one of our own, after which the session is as it was.
pub async fn attend(office: &SchedulerState, ownership: Ownership) -> Result<(), String> {
    let (stage, session) = (SessionHost::new(&office.journal, false), ownership.id().clone());
    office.stage.get().and_then(Weak::upgrade).into_iter().for_each(|host| drop(stage.host.set(host)));
    let mut ownership = Some(ownership);
    let attended = run(office, &stage, &session, &mut ownership).await;
    stage.close().await;
    attended.map_err(|error| error.to_string())
}

async fn run(
    office: &SchedulerState,
    stage: &Arc<SessionHost>,
    session: &SessionId,
    ownership: &mut Option<Ownership>,
) -> journal::Result<()> {
    let journal = &office.journal;
    // Another scheduler may have been quicker.
    let Some(ward) = journal.timetable(|timetable| timetable.ward(session))? else { return Ok(()) };
    let Some(need) = lifecycle::need(journal, &ward, Timestamp::now())? else {
        return conclude(office, &ward, RunEnd::of(journal, session)?);
    };
    journal.change_schedule(|timetable| lifecycle::begin(timetable, session, Timestamp::now()))?;
    let launch = match office.clerk.launch(journal.clone(), ward.clone(), need).await {
        Ok(launch) => launch,
        Err(failure) => return conclude(office, &ward, store_failed_launch(journal, &ward, failure)?),
    };
    office.clerk.say(&format!("{session} is {}", if launch.is_resume { "resumed" } else { "started" }));
    stage.plant(None);
    ownership.take().into_iter().for_each(|ownership| stage.hold(ownership, launch.info.workspace.clone()));
    let mut run = pin!(stage.perform(launch)?);
    stage.start().await.map_err(|error| journal::Error::Refused(error.to_string()))?;
    let outcome = tokio::select! {
        outcome = &mut run => outcome,
        () = office.closing.cancelled() => {
            stage.interrupt(office.cause.get().copied().unwrap_or(StopCause::Shutdown));
            run.await
        }
    };
    match RunEnd::of(journal, session)? {
        end if !end.was_cut_off() => conclude(office, &ward, end),
        _ if office.closing.is_cancelled() => Ok(()),
        // Its end could not be stored.
        _ => Err(journal::Error::Refused(outcome.reason().unwrap_or_default().to_owned())),
    }
}

/// A missing workspace may be on a disk that comes back, and settings may be mended, so both count as an outage.
fn store_failed_launch(
    journal: &Journal,
    ward: &ManagedSession,
    failure: LaunchFailure,
) -> journal::Result<RunEnd> {
    let LaunchFailure { reason, is_in_settings } = failure;
    let session = journal.find_session(&ward.session)?;
    let job = match &ward.charge {
        ManagedBy::Job(job) => journal.timetable(|timetable| timetable.job(job))?,
        ManagedBy::Detached | ManagedBy::Reminders => None,
    };
    let workspace =
        session.as_ref().map(|session| &session.workspace).or(job.as_ref().map(|job| &job.workspace));
    let is_away = workspace.is_some_and(|folder| !folder.is_dir());
    let is_outage = is_away || (is_in_settings && session.is_some());
    let outcome = match ward.charge {
        ManagedBy::Job(_) if !is_outage => Outcome::Failed { reason },
        _ => Outcome::Paused { reason },
    };
    if session.is_none() {
        return Ok(RunEnd::before_start(outcome));
    }
    journal.store_end(&ward.session, outcome, is_outage)?;
    RunEnd::of(journal, &ward.session)
}

fn conclude(office: &SchedulerState, ward: &ManagedSession, end: RunEnd) -> journal::Result<()> {
    let (journal, session, now) = (&office.journal, &ward.session, Timestamp::now());
    let (info, is_news) = (journal.find_session(session)?, ward.concluded < end.seq);
    let run = journal.timetable(|timetable| match timetable.firing_of(session)?.filter(|_| is_news) {
        Some(firing) => Ok(timetable.job(&firing.job)?.zip(Some(firing))),
        None => Ok(None),
    })?;
    let Some(workspace) =
        run.as_ref().map(|(job, _)| &job.workspace).or(info.as_ref().map(|info| &info.workspace))
    else {
        return journal.change_schedule(|timetable| timetable.remove_ward(session));
    };
    let (mut digest, mut news) = (None, format!("{session} {}", end.in_words()));
    if let Some((job, firing)) = &run {
        let mut verdict = RunSummary::of(journal, session, &end.outcome)?;
        let text = verdict.markdown(job, firing, info.as_ref().map_or(now, |info| info.created), now);
        let output = store(office, job, firing, &text).map_err(|problem| {
            verdict.reason =
                Some(verdict.reason.take().into_iter().chain([problem]).collect::<Vec<_>>().join("; "));
        });
        let place = output.as_ref().map(|file| format!(", see {}", file.display())).unwrap_or_default();
        news = format!("job \"{}\": {}{place}", job.label(), verdict.status.name());
        digest = Some((verdict, output.ok()));
    }
    let reason = digest.as_ref().map_or(end.outcome.reason(), |(verdict, _)| verdict.reason.as_deref());
    news.extend(reason.map(|reason| format!(" ({})", one_line(reason, 300))));
    let settings = office.clerk.delivery(workspace, &ward.setup).ok();
    let (turn, _) = journal.last_turn(session)?;
    let circumstances = ConcludeContext {
        workspace: workspace.clone(),
        failed_sources: sources::failed(journal, session, turn)?.lines(),
        earlier_answers: reminders::overtaken_answers(journal, session, ward.concluded.max(turn))?,
        base_delay: settings.map_or(BASE_DELAY, |settings| settings.base_delay),
        now,
    };
    let digest = digest.as_ref().map(|(verdict, output)| (verdict, output.clone()));
    journal
        .change_schedule(|timetable| lifecycle::conclude(timetable, session, &end, digest, &circumstances))?;
    if is_news {
        office.clerk.say(&news);
        office.outbox.tell(outbox::Message::Look);
    }
    Ok(())
}

/// A command of the run may have put a link in the folder's place.
fn store(office: &SchedulerState, job: &CronJob, firing: &CronRun, text: &str) -> Result<PathBuf, String> {
    let name = firing.session.as_ref().map_or("", |session| session.as_str().trim_start_matches("cron-"));
    let roots = Roots { write: vec![job.workspace.clone()], ..Roots::default() };
    let paths = PathPolicy::of_workspace(&job.workspace, &roots, office.journal.home(), &office.env);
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
