//! What a session in care needs next, and what follows when one of its runs has ended.

use std::path::PathBuf;
use std::time::Duration;

use super::digest::{self, RunSummary};
use super::{delivery, job_outcome, reminders};
use crate::journal::{Journal, Result, ScheduleTx, SessionInfo};
use crate::messages::text::one_line;
use crate::messages::{
    Blocker, ConfigOverrides, CronRun, Entry, JobState, ManagedBy, ManagedSession, Notification, Outcome,
    RunStatus, Seq, SessionId, Status, StopCause, Target, Timestamp,
};

/// Foreground work that was cut off longer ago than this has been abandoned, and the user may have moved on.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(3_600);
/// The wait after an outage starts at this many times `retry.base_delay_ms`, and doubles.
const RETRY_FACTOR: u32 = 30;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(900);
const MAX_REASON_CHARS: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAction {
    /// A job's run, whose session does not exist yet.
    Opening,
    Resume,
    /// Its work is complete, and a message has come since.
    NextTurn,
}

/// How a session's last run ended.
pub struct RunEnd {
    pub outcome: Outcome,
    pub seq: Seq,
    pub is_outage: bool,
    /// When the daily budget that has paused it is renewed.
    pub postponed_until: Option<Timestamp>,
    pub awaits_approval: bool,
    /// A message or a decision has been stored since.
    pub has_news: bool,
    /// The last entry that this was read from.
    pub seen: Seq,
}

/// What the settings and the caller add to an end.
pub struct ConcludeContext {
    pub workspace: PathBuf,
    /// A line for each source that the last turn could not read.
    pub failed_sources: Vec<String>,
    /// The answers of this run that a reminder has overtaken.
    pub earlier_answers: Vec<String>,
    pub base_delay: Duration,
    pub now: Timestamp,
}

impl RunEnd {
    /// For a session that nobody is running.
    pub fn of(journal: &Journal, session: &SessionId) -> Result<Self> {
        let seen = journal.last_seq(session)?;
        let (seq, outcome) =
            journal.last_end(session)?.unwrap_or((seen, Outcome::Interrupted { cause: StopCause::Crash }));
        let latest = |kinds| journal.latest(session, None, kinds);
        let cause = latest(&["outage", "postponed", "opened", "resumed"])?.map(|record| record.entry);
        let cause = cause.filter(|_| outcome.status() == Status::Paused);
        let is_outage = cause == Some(Entry::Outage);
        let postponed_until = if let Some(Entry::Postponed { until }) = cause { Some(until) } else { None };
        let has_news = latest(&["message", "decided"])?.is_some_and(|record| record.seq > seq);
        let awaits_approval =
            outcome.status() == Status::Paused && !journal.open_requests(session)?.is_empty();
        Ok(Self { outcome, seq, is_outage, postponed_until, awaits_approval, has_news, seen })
    }

    /// For a run that could not begin. A pause counts as an outage.
    pub fn before_start(outcome: Outcome) -> Self {
        Self {
            is_outage: outcome.status() == Status::Paused,
            outcome,
            seq: Seq::END,
            postponed_until: None,
            awaits_approval: false,
            has_news: false,
            seen: Seq::START,
        }
    }

    pub fn was_cut_off(&self) -> bool {
        matches!(self.outcome, Outcome::Interrupted { cause: StopCause::Crash | StopCause::Shutdown })
    }

    /// "has failed", "is paused".
    pub fn in_words(&self) -> String {
        let status = self.outcome.status();
        format!(
            "{} {status}",
            if matches!(status, Status::Completed | Status::Failed) { "has" } else { "is" }
        )
    }

    /// Its cause, if that is expected to pass.
    pub fn hold_up(&self) -> Option<Blocker> {
        if self.is_outage {
            Some(Blocker::Outage)
        } else if self.postponed_until.is_some() {
            Some(Blocker::DailyBudget)
        } else {
            (self.seq == Seq::END).then_some(Blocker::Setup)
        }
    }

    pub fn was_stopped(&self) -> bool {
        self.outcome == Outcome::Interrupted { cause: StopCause::User }
    }

    fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Completed { .. })
    }
}

/// Whether the daemon takes over a session that it was never given.
pub fn is_adoptable(journal: &Journal, session: &SessionInfo) -> Result<bool> {
    let end = RunEnd::of(journal, &session.id)?;
    let is_spent = journal
        .timetable(|timetable| timetable.ward(&session.id))?
        .is_some_and(|ward| ward.concluded >= end.seq);
    // A fork has its original's unfinished history, and has never run.
    let has_run = journal
        .latest(&session.id, None, &["opened", "resumed"])?
        .is_some_and(|start| start.at >= session.created);
    Ok((end.was_cut_off() || end.is_outage) && has_run && !is_spent)
}

/// The caller must own the session. The reminders of one at rest are delivered here.
pub fn need(journal: &Journal, ward: &ManagedSession, now: Timestamp) -> Result<Option<NextAction>> {
    let (session, is_job) = (&ward.session, matches!(ward.charge, ManagedBy::Job(_)));
    let Some(info) = journal.find_session(session)? else { return Ok(is_job.then_some(NextAction::Opening)) };
    // A reminder does not hand over the foreground turn that was under way when its process died.
    let was_attended = ward.charge == ManagedBy::Reminders && !ward.is_unattended;
    let is_abandoned = was_attended && now.since(info.updated) > ABANDONED_AFTER;
    let mut end = RunEnd::of(journal, session)?;
    if end.is_complete()
        && journal.timetable(|timetable| reminders::next(timetable, session))?.is_some_and(|next| next <= now)
    {
        journal.change_schedule(|timetable| {
            timetable.append(session, reminders::take_due(timetable, session, now)?)
        })?;
        end.has_news = true;
    }
    Ok(match () {
        () if end.was_stopped() => None,
        () if end.is_complete() => (end.has_news && !is_job).then_some(NextAction::NextTurn),
        () if end.was_cut_off() && is_abandoned => None,
        () if end.was_cut_off() || end.has_news => Some(NextAction::Resume),
        () => (ward.concluded == end.seq && ward.retry.is_some_and(|retry| retry <= now))
            .then_some(NextAction::Resume),
    })
}

/// Puts a session in the daemon's care. One that is a job's run stays so.
pub fn detach(
    timetable: &ScheduleTx,
    session: &SessionId,
    setup: Option<&ConfigOverrides>,
    now: Timestamp,
) -> Result<()> {
    let earlier = timetable.ward(session)?;
    let setup = setup.cloned().or(earlier.as_ref().map(|ward| ward.setup.clone())).unwrap_or_default();
    let charge =
        timetable.firing_of(session)?.map_or(ManagedBy::Detached, |firing| ManagedBy::Job(firing.job));
    let concluded = earlier.map_or(Seq::START, |ward| ward.concluded);
    timetable
        .put_ward(&ManagedSession { concluded, ..ManagedSession::new(session, charge, &setup) }, Some(now))
}

/// Notes that an unattended run begins.
pub fn begin(timetable: &ScheduleTx, session: &SessionId, now: Timestamp) -> Result<()> {
    if let Some(firing) = timetable.firing_of(session)?.filter(|firing| firing.status != RunStatus::Running) {
        timetable.update_firing(&CronRun {
            status: RunStatus::Running,
            reason: None,
            finished: None,
            ..firing
        })?;
    }
    timetable
        .ward(session)?
        .map_or(Ok(()), |ward| timetable.put_ward(&ManagedSession { is_unattended: true, ..ward }, Some(now)))
}

/// Deals with an end, once, and says when the session is to be looked at again. A job's run comes with its digest.
pub fn conclude(
    timetable: &ScheduleTx,
    session: &SessionId,
    end: &RunEnd,
    digest: Option<(&RunSummary, Option<PathBuf>)>,
    circumstances: &ConcludeContext,
) -> Result<()> {
    let (Some(mut ward), now) = (timetable.ward(session)?, circumstances.now) else { return Ok(()) };
    let next_reminder = reminders::next(timetable, session)?.filter(|_| end.is_complete());
    if ward.concluded < end.seq {
        let is_old_news = end.is_outage && ward.tries > 0;
        ward.tries = if end.is_outage { ward.tries.saturating_add(1) } else { 0 };
        let delay =
            circumstances.base_delay.saturating_mul(RETRY_FACTOR << ward.tries.saturating_sub(1).min(16));
        let job = if let ManagedBy::Job(job) = &ward.charge { timetable.job(job)? } else { None };
        let is_wanted = job.is_none_or(|job| job.state != JobState::Paused);
        let retry = end.is_outage.then(|| now.after(delay.min(MAX_RETRY_DELAY)));
        let may_go_on_alone = ward.is_unattended || end.is_outage;
        ward.retry = retry.or(end.postponed_until).filter(|_| is_wanted && may_go_on_alone);
        let has_new_failure =
            circumstances.failed_sources.iter().any(|line| !ward.failed_sources.contains(line));
        let text = end.outcome.text();
        let has_no_news = digest::is_silent(text) || delivery::was_just_sent(timetable, session, text, now)?;
        let is_silent =
            end.is_complete() && has_no_news && !has_new_failure && circumstances.earlier_answers.is_empty();
        ward.failed_sources.clone_from(&circumstances.failed_sources);
        match (digest, timetable.firing_of(session)?) {
            (Some((verdict, output)), Some(firing)) => {
                job_outcome::conclude(timetable, CronRun { output, ..firing }, verdict, end, now)?
            }
            _ if !ward.is_unattended || end.was_stopped() || is_old_news || is_silent => {}
            _ => delivery::post(
                timetable,
                &format!("end {}", end.seq.0),
                &[Target::Alert],
                alert(&ward, end, circumstances),
            )?,
        }
        // A run that could not begin has no entry, and its next try must count as news too.
        ward.concluded = if end.seq == Seq::END { Seq::START } else { end.seq };
        ward.is_unattended = false;
    }
    let is_over = match ward.charge {
        ManagedBy::Job(_) => end.is_complete() || matches!(end.outcome, Outcome::Failed { .. }),
        ManagedBy::Detached => end.was_stopped(),
        ManagedBy::Reminders => {
            end.was_stopped()
                || reminders::next(timetable, session)?.is_none()
                    && ward.retry.is_none()
                    && end.is_complete()
                    && !end.has_news
        }
    };
    let has_news = (end.has_news && !end.was_stopped()) || timetable.last_seq(session)? > end.seen;
    match is_over {
        true => timetable.remove_ward(session),
        false => timetable.put_ward(&ward, has_news.then_some(now).or(ward.retry).or(next_reminder)),
    }
}

fn alert(ward: &ManagedSession, end: &RunEnd, circumstances: &ConcludeContext) -> Notification {
    let (session, outcome) = (&ward.session, &end.outcome);
    let subject = format!("session {session} {}", end.in_words());
    let detail = outcome
        .reason()
        .map_or_else(|| outcome.text().to_owned(), |reason| one_line(reason, MAX_REASON_CHARS));
    let mut parts = circumstances.earlier_answers.clone();
    parts.extend(Some(detail).filter(|detail| !digest::is_silent(detail)));
    parts.dedup();
    let detail = if parts.is_empty() { "it has found nothing new".to_owned() } else { parts.join("\n\n") };
    let prospect = if ward.retry.is_some() { "\nIt is tried again by itself." } else { "" };
    let text = format!("hakase: {subject}: {detail}{prospect}");
    let marks = outcome.marks_with(&circumstances.failed_sources);
    let letter = Notification::new(session, &circumstances.workspace, &ward.setup, circumstances.now);
    Notification { marks, ..letter.saying(outcome.status().name(), subject, text) }
}
