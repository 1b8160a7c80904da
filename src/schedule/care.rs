//! What a session in care needs next, and what follows when one of its runs has ended.

use std::path::PathBuf;
use std::time::Duration;

use super::digest::Verdict;
use super::jobs::{calendar, settle};
use super::reminders;
use crate::journal::{Journal, Result, SessionInfo, Timetable};
use crate::messages::text::{clip, one_line};
use crate::messages::{
    Charge, CronJob, Digest, Entry, Firing, JobState, Letter, Outcome, Parcel, ParcelState, RunStatus, Seq,
    SessionId, Setup, Status, StopCause, Target, Timestamp, Ward,
};

/// Runs in a row that do not succeed before a job is paused.
pub const MAX_FAILURES: u32 = 3;
/// The wait after an outage starts at this many times `retry.base_delay_ms`, and doubles.
const RETRY_FACTOR: u32 = 30;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(900);
const MAX_RETRIES: u32 = 100;
const MAX_ALERT_CHARS: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// A job's run, whose session does not exist yet.
    Opening,
    Resume,
    /// Its work is complete, and a message has come since.
    NextTurn,
}

/// How a session's last run ended.
pub struct End {
    pub outcome: Outcome,
    pub seq: Seq,
    pub is_outage: bool,
    pub awaits_approval: bool,
    /// A message or a decision has been stored since.
    pub has_news: bool,
    /// The last entry that this was read from.
    pub seen: Seq,
}

/// What the settings and the caller add to an end.
pub struct Circumstances {
    pub workspace: PathBuf,
    pub has_alert_command: bool,
    pub base_delay: Duration,
    pub now: Timestamp,
}

impl End {
    /// For a session that nobody is running.
    pub fn of(journal: &Journal, session: &SessionId) -> Result<Self> {
        let seen = journal.last_seq(session)?;
        let (seq, outcome) =
            journal.last_end(session)?.unwrap_or((seen, Outcome::Interrupted { cause: StopCause::Crash }));
        let latest = |kinds| journal.latest(session, None, kinds);
        let is_outage = matches!(outcome, Outcome::Paused { .. })
            && latest(&["outage", "opened", "resumed"])?.is_some_and(|record| record.entry == Entry::Outage);
        let has_news = latest(&["message", "decided"])?.is_some_and(|record| record.seq > seq);
        let awaits_approval =
            outcome.status() == Status::Paused && !journal.open_requests(session)?.is_empty();
        Ok(Self { outcome, seq, is_outage, awaits_approval, has_news, seen })
    }

    /// For a run that could not begin.
    pub fn failure(reason: String) -> Self {
        Self {
            outcome: Outcome::Failed { reason },
            seq: Seq::END,
            is_outage: false,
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

    fn was_stopped(&self) -> bool {
        self.outcome == Outcome::Interrupted { cause: StopCause::User }
    }

    fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Completed { .. })
    }
}

/// Whether the daemon takes over a session that it was never given.
pub fn is_adoptable(journal: &Journal, session: &SessionInfo) -> Result<bool> {
    let end = End::of(journal, &session.id)?;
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
pub fn need(journal: &Journal, ward: &Ward, now: Timestamp) -> Result<Option<Need>> {
    let (session, is_job) = (&ward.session, matches!(ward.charge, Charge::Job(_)));
    if journal.find_session(session)?.is_none() {
        return Ok(is_job.then_some(Need::Opening));
    }
    let mut end = End::of(journal, session)?;
    if end.is_complete()
        && journal.timetable(|timetable| reminders::next(timetable, session))?.is_some_and(|next| next <= now)
    {
        journal.change_timetable(|timetable| {
            timetable.append(session, reminders::take_due(timetable, session, now)?)
        })?;
        end.has_news = true;
    }
    Ok(match () {
        () if end.was_stopped() => None,
        () if end.is_complete() => (end.has_news && !is_job).then_some(Need::NextTurn),
        () if end.was_cut_off() || end.has_news => Some(Need::Resume),
        () => (ward.concluded == end.seq && ward.retry.is_some_and(|retry| retry <= now))
            .then_some(Need::Resume),
    })
}

/// Puts a session in the daemon's care. One that is a job's run stays so.
pub fn detach(
    timetable: &Timetable,
    session: &SessionId,
    setup: Option<&Setup>,
    now: Timestamp,
) -> Result<()> {
    let earlier = timetable.ward(session)?;
    let setup = setup.cloned().or(earlier.as_ref().map(|ward| ward.setup.clone())).unwrap_or_default();
    let charge = timetable.firing_of(session)?.map_or(Charge::Detached, |firing| Charge::Job(firing.job));
    let concluded = earlier.map_or(Seq::START, |ward| ward.concluded);
    timetable.put_ward(&Ward { concluded, ..Ward::new(session, charge, &setup) }, Some(now))
}

/// Notes that an unattended run begins.
pub fn begin(timetable: &Timetable, session: &SessionId, now: Timestamp) -> Result<()> {
    if let Some(firing) = timetable.firing_of(session)?.filter(|firing| firing.status != RunStatus::Running) {
        timetable.update_firing(&Firing {
            status: RunStatus::Running,
            reason: None,
            finished: None,
            ..firing
        })?;
    }
    timetable
        .ward(session)?
        .map_or(Ok(()), |ward| timetable.put_ward(&Ward { is_unattended: true, ..ward }, Some(now)))
}

/// Deals with an end, once, and says when the session is to be looked at again. A job's run comes with its digest.
pub fn conclude(
    timetable: &Timetable,
    session: &SessionId,
    end: &End,
    digest: Option<(&Verdict, Option<PathBuf>)>,
    circumstances: &Circumstances,
) -> Result<()> {
    let (Some(mut ward), now) = (timetable.ward(session)?, circumstances.now) else { return Ok(()) };
    let next_reminder = reminders::next(timetable, session)?.filter(|_| end.is_complete());
    if ward.concluded < end.seq {
        let is_old_news = end.is_outage && ward.tries > 0;
        ward.tries = if end.is_outage { ward.tries + 1 } else { 0 };
        let delay =
            circumstances.base_delay.saturating_mul(RETRY_FACTOR << ward.tries.saturating_sub(1).min(16));
        let job = if let Charge::Job(job) = &ward.charge { timetable.job(job)? } else { None };
        let is_wanted = job.is_none_or(|job| job.state != JobState::Paused);
        ward.retry = (is_wanted && (1..=MAX_RETRIES).contains(&ward.tries))
            .then(|| now.after(delay.min(MAX_RETRY_DELAY)));
        match (digest, timetable.firing_of(session)?) {
            (Some((verdict, output)), Some(firing)) => {
                conclude_firing(timetable, Firing { output, ..firing }, verdict, end, circumstances)?
            }
            // A standing worker that goes back to sleep has not ended.
            _ if !ward.is_unattended || end.was_stopped() || is_old_news || next_reminder.is_some() => {}
            _ if circumstances.has_alert_command => post(
                timetable,
                &format!("end {}", end.seq.0),
                &[Target::Alert],
                alert(&ward, end, circumstances),
            )?,
            _ => {}
        }
        (ward.concluded, ward.is_unattended) = (end.seq, false);
    }
    let is_over = match ward.charge {
        Charge::Job(_) => end.is_complete() || matches!(end.outcome, Outcome::Failed { .. }),
        Charge::Detached => end.was_stopped(),
        Charge::Reminders => {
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

fn conclude_firing(
    timetable: &Timetable,
    mut firing: Firing,
    verdict: &Verdict,
    end: &End,
    circumstances: &Circumstances,
) -> Result<()> {
    let (Some(mut job), Some(session), now) =
        (timetable.job(&firing.job)?, firing.session.clone(), circumstances.now)
    else {
        return Ok(());
    };
    (firing.status, firing.reason, firing.finished) = (verdict.status, verdict.reason.clone(), Some(now));
    let letter = |job: &CronJob, subject: String, text: String| Letter {
        job: Some((job.id.clone(), job.label().to_owned())),
        session: session.clone(),
        workspace: job.workspace.clone(),
        setup: job.setup.clone(),
        at: now,
        status: verdict.status.name().to_owned(),
        subject,
        text,
        marks: verdict.marks.clone(),
        output: firing.output.clone(),
    };
    if verdict.status == RunStatus::Ok {
        timetable.put_digest(
            &job.id,
            now,
            &verdict.text,
            &Vec::from_iter(verdict.sources.iter().map(String::as_str)),
        )?;
        let late = if firing.is_late { " (late)" } else { "" };
        let subject = format!("{}, {}{late}", job.title(), calendar(&job).zone.words(firing.planned));
        post(timetable, "digest", &job.targets, letter(&job, subject, verdict.text.clone()))?;
    }
    if verdict.status.is_success() {
        job.failures = 0;
        // What paused it has passed.
        if job.state == JobState::Failing {
            (job.state, job.next) = (JobState::Scheduled, calendar(&job).next(now));
        }
    } else if !end.was_stopped() {
        job.failures += u32::from(!firing.is_counted);
        if (job.failures == 1 && !firing.is_counted) || end.awaits_approval {
            let subject = format!(
                "the job \"{}\" {}",
                job.label(),
                if verdict.status == RunStatus::Failed { "has failed" } else { "could not finish" }
            );
            let text = format!(
                "hakase: {subject}: {}\nAfter {MAX_FAILURES} such runs in a row it is paused, with no further alert. See `hakase cron history {}`.",
                verdict.reason.as_deref().unwrap_or_default(),
                job.id
            );
            let targets = if circumstances.has_alert_command { &[Target::Alert][..] } else { &job.targets };
            post(timetable, "failure", targets, Letter { marks: Vec::new(), ..letter(&job, subject, text) })?;
        }
        if job.failures >= MAX_FAILURES && !firing.is_counted && job.state == JobState::Scheduled {
            job.state = JobState::Failing;
        }
    }
    firing.is_counted |= !end.was_stopped();
    settle(&mut job);
    timetable.put_job(&job, now).and_then(|()| timetable.update_firing(&firing))
}

fn alert(ward: &Ward, end: &End, circumstances: &Circumstances) -> Letter {
    let (session, outcome) = (&ward.session, &end.outcome);
    let subject = format!("session {session} {}", end.in_words());
    let detail = outcome.reason().map_or_else(
        || clip(outcome.text(), MAX_ALERT_CHARS).into_owned(),
        |reason| one_line(reason, MAX_ALERT_CHARS),
    );
    Letter {
        job: None,
        session: session.clone(),
        workspace: circumstances.workspace.clone(),
        setup: ward.setup.clone(),
        at: circumstances.now,
        status: outcome.status().name().to_owned(),
        text: format!(
            "hakase: {subject}: {detail}{}",
            if ward.retry.is_some() { "\nIt is tried again by itself." } else { "" }
        ),
        subject,
        marks: outcome.marks(),
        output: None,
    }
}

/// `occasion` tells the letter from the others of its session.
pub(super) fn post(timetable: &Timetable, occasion: &str, targets: &[Target], letter: Letter) -> Result<()> {
    for target in targets {
        let key = Digest::of(format!("{} {} {occasion} {target:?}", letter.session, letter.at.0).as_bytes())
            .short()
            .to_owned();
        let parcel = Parcel {
            key,
            target: target.clone(),
            letter: letter.clone(),
            state: ParcelState::Pending,
            attempts: 0,
            error: None,
        };
        timetable.post(&parcel, letter.at)?;
    }
    Ok(())
}
