//! Decides what a managed session needs next, and what follows when one of its runs has ended.
//!
//! A managed session is one that a scheduler runs while nobody attends it: a job's run, a detached session, or a
//! session with reminders. A scheduler takes its lock and asks [`need`]. If there is work, it calls [`begin`] and
//! runs the session. [`conclude`] then stores the consequences of the end in one commit. A first run, a resume
//! after a crash and a retry all take this path.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::delivery::AnswerFiles;
use super::digest::{self, RunSummary};
use super::{delivery, items, job_outcome, reminders};
use crate::journal::{Journal, Result, ScheduleTx, Selection, SessionInfo};
use crate::messages::text::one_line;
use crate::messages::{
    Blocker, ChatForm, ConfigOverrides, CronRun, Entry, JobState, ManagedBy, ManagedSession, MessageKind,
    Notification, Outcome, RunStatus, Seq, SessionId, Status, StopCause, Target, Timestamp, Wait,
};
use crate::report::escape_markdown;

/// Foreground work that was cut off longer ago than this has been abandoned, and the user may have moved on.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(3_600);
/// The wait after an outage starts at this many times `retry.base_delay_ms`, and doubles.
const RETRY_FACTOR: u32 = 30;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(900);
const MAX_REASON_CHARS: usize = 2_000;

/// The work that a managed session needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAction {
    /// Start a job's run, whose session does not exist yet.
    Start,
    /// Go on with the unfinished turn.
    Resume,
    /// Open a new turn, because the last one is complete and a message has come since.
    NextTurn,
    /// Check the wait in which it sleeps. That needs its settings, and stores nothing.
    Check,
}

/// How a session's last run ended.
pub struct RunEnd {
    pub outcome: Outcome,
    /// The entry that stored the end, or [`Seq::END`] for a run that could not begin.
    pub seq: Seq,
    /// Whether the run was paused by a temporary failure, and should be tried again.
    pub is_outage: bool,
    /// If the daily budget has paused the run, this is when that budget is renewed.
    pub postponed_until: Option<Timestamp>,
    /// Whether the run is paused with a request for approval or a question open.
    pub awaits_user: bool,
    /// The wait in which the run has gone to sleep.
    pub wait: Option<Wait>,
    /// Whether a message, a decision or the end of a wait has been stored since the end, or too shortly before it.
    pub has_news: bool,
    /// The session's last entry at the time when this was read.
    pub seen: Seq,
}

/// What [`conclude`] needs to know from the settings and from its caller.
pub struct ConcludeContext {
    pub workspace: PathBuf,
    /// A line for each source that the last turn could not read.
    pub failed_sources: Vec<String>,
    /// The answers of this run that were not its last, because a reminder made the agent go on.
    pub earlier_answers: Vec<String>,
    /// The files that go with the answer.
    pub files: AnswerFiles,
    /// What the session has done, for the end of an alert.
    pub short_report: String,
    pub base_delay: Duration,
    pub now: Timestamp,
}

impl RunEnd {
    /// Reads how the last run ended. Nobody may be running the session.
    pub fn of(journal: &Journal, session: &SessionId) -> Result<Self> {
        let seen = journal.last_seq(session)?;
        let (seq, outcome) =
            journal.last_end(session)?.unwrap_or((seen, Outcome::Interrupted { cause: StopCause::Crash }));
        let latest = |kinds| journal.latest(session, None, kinds);
        let cause = latest(&["outage", "postponed", "opened", "resumed"])?.map(|record| record.entry);
        let cause = cause.filter(|_| outcome.status() == Status::Paused);
        let is_outage = cause == Some(Entry::Outage);
        let postponed_until = if let Some(Entry::Postponed { until }) = cause { Some(until) } else { None };
        let awaits_user = outcome.status() == Status::Paused && journal.has_open_items(session)?;
        let may_sleep = matches!(outcome, Outcome::Paused { .. }) && !is_outage && postponed_until.is_none();
        let wait = if may_sleep { journal.open_wait(session)? } else { None };
        // A later end is that of a sub-agent which the user has stopped.
        let has_news = latest(&["message", "decided", "wait_ended", "ended"])?
            .is_some_and(|record| record.seq > seq)
            || (may_sleep && has_missed_input(journal, session)?);
        Ok(Self { wait, outcome, seq, is_outage, postponed_until, awaits_user, has_news, seen })
    }

    /// Returns the end of a run that could not begin. A pause counts as an outage.
    pub fn before_start(outcome: Outcome) -> Self {
        Self {
            is_outage: outcome.status() == Status::Paused,
            outcome,
            seq: Seq::END,
            postponed_until: None,
            awaits_user: false,
            wait: None,
            has_news: false,
            seen: Seq::START,
        }
    }

    /// Returns whether a crash or a shutdown interrupted the run.
    pub fn was_cut_off(&self) -> bool {
        matches!(self.outcome, Outcome::Interrupted { cause: StopCause::Crash | StopCause::Shutdown })
    }

    /// Returns the status as the end of a sentence, such as "has failed" or "is paused".
    pub fn in_words(&self) -> String {
        let status = self.outcome.status();
        format!(
            "{} {status}",
            if matches!(status, Status::Completed | Status::Failed) { "has" } else { "is" }
        )
    }

    /// Returns the cause of this end, if that is expected to be temporary.
    pub fn blocker(&self) -> Option<Blocker> {
        if self.is_outage {
            Some(Blocker::Outage)
        } else if self.postponed_until.is_some() {
            Some(Blocker::DailyBudget)
        } else {
            (self.seq == Seq::END).then_some(Blocker::Setup)
        }
    }

    /// Returns whether the user stopped the run.
    pub fn was_stopped(&self) -> bool {
        self.outcome == Outcome::Interrupted { cause: StopCause::User }
    }

    fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Completed { .. })
    }
}

/// Returns whether the user's answer or message is the last thing that has happened in a run. Another thread or process
/// can store it after the run has decided to pause for it, and before that pause is stored.
fn has_missed_input(journal: &Journal, session: &SessionId) -> Result<bool> {
    let steps = [
        "decided",
        "message",
        "opened",
        "resumed",
        "replied",
        "requested",
        "asked",
        "waiting",
        "intent",
        "call_finished",
    ];
    let Some(last) = journal.latest(session, None, &steps)? else { return Ok(false) };
    let is_input =
        matches!(last.entry, Entry::Decided(_) | Entry::Message { kind: MessageKind::Interjection, .. });
    // A second end is that of an attempt to go on, which must not be repeated for ever.
    Ok(is_input && journal.read(session, Selection::Kinds(&["ended"], last.seq))?.len() == 1)
}

/// Returns whether the daemon should take over a session that it was never given, because its run was cut off or
/// met an outage.
pub fn is_adoptable(journal: &Journal, session: &SessionInfo) -> Result<bool> {
    let end = RunEnd::of(journal, &session.id)?;
    let is_concluded = journal
        .read_schedule(|tx| tx.managed_session(&session.id))?
        .is_some_and(|managed| managed.concluded >= end.seq);
    Ok((end.was_cut_off() || end.is_outage) && journal.has_run(session)? && !is_concluded)
}

/// Returns the work that a managed session needs now, if any. If the session is complete, its due reminders are
/// first stored as messages. The caller must own the session.
pub fn next_action(
    journal: &Journal,
    managed: &ManagedSession,
    now: Timestamp,
) -> Result<Option<NextAction>> {
    let session = &managed.session;
    let is_job = matches!(managed.charge, ManagedBy::Job(_));
    let Some(info) = journal.find_session(session)? else { return Ok(is_job.then_some(NextAction::Start)) };
    // Having a reminder does not hand the daemon a foreground turn that was cut off long ago.
    let was_attended = managed.charge == ManagedBy::Reminders && !managed.is_unattended;
    let is_abandoned = was_attended && now.since(info.updated) > ABANDONED_AFTER;
    let mut end = RunEnd::of(journal, session)?;
    if end.is_complete()
        && journal.read_schedule(|tx| reminders::next(tx, session))?.is_some_and(|next| next <= now)
    {
        journal.change_schedule(|tx| tx.append(session, reminders::take_due(tx, session, now)?))?;
        end.has_news = true;
    }
    if end.was_stopped() {
        return Ok(None);
    }
    if end.is_complete() {
        return Ok((end.has_news && !is_job).then_some(NextAction::NextTurn));
    }
    if end.was_cut_off() && is_abandoned {
        return Ok(None);
    }
    let is_retry_due = managed.concluded == end.seq && managed.retry.is_some_and(|retry| retry <= now);
    Ok((end.was_cut_off() || end.has_news || is_retry_due).then_some(NextAction::Resume))
}

/// Hands a session over to the daemon. One that is a job's run stays so, unless its digest is out already.
pub fn detach(
    tx: &ScheduleTx,
    session: &SessionId,
    setup: Option<&ConfigOverrides>,
    now: Timestamp,
) -> Result<()> {
    let earlier = tx.managed_session(session)?;
    let setup = setup.cloned().or(earlier.as_ref().map(|managed| managed.setup.clone())).unwrap_or_default();
    let run = tx.run_of_session(session)?.filter(|run| !run.status.is_success());
    let managed_by = run.map_or(ManagedBy::Detached, |run| ManagedBy::Job(run.job));
    let concluded = earlier.map_or(Seq::START, |managed| managed.concluded);
    tx.put_managed_session(
        &ManagedSession { concluded, ..ManagedSession::new(session, managed_by, &setup) },
        Some(now),
    )
}

/// Records that an unattended run begins.
pub fn begin(tx: &ScheduleTx, session: &SessionId, now: Timestamp) -> Result<()> {
    if let Some(run) =
        tx.run_of_session(session)?.filter(|run| run.status != RunStatus::Running && !run.status.is_success())
    {
        tx.update_run(&CronRun { status: RunStatus::Running, reason: None, finished: None, ..run })?;
    }
    if let Some(managed) = tx.managed_session(session)? {
        tx.put_managed_session(&ManagedSession { is_unattended: true, ..managed }, Some(now))?;
    }
    Ok(())
}

/// Has a session sleep until the next check of its wait, or until a reminder is due. To its job, the run is still under
/// way, but another item may take its place.
pub fn sleep(tx: &ScheduleTx, session: &SessionId, wait: &Wait, seen: Seq, now: Timestamp) -> Result<()> {
    let next_check = wait.next_check(now);
    tx.sleep_until(
        session,
        reminders::next(tx, session)?.map_or(next_check, |reminder| reminder.min(next_check)),
        seen,
    )?;
    let job = tx.run_of_session(session)?.map(|run| tx.job(&run.job)).transpose()?.flatten();
    job.iter().try_for_each(|job| items::start_queued(tx, job, now))
}

/// Tells a session's chat, once, that it has gone to sleep. Anywhere else, nobody expects an answer soon.
pub fn announce_sleep(
    tx: &ScheduleTx,
    managed: &ManagedSession,
    workspace: &Path,
    wait: &Wait,
) -> Result<()> {
    let Some(chat) = tx.chat_of_session(&managed.session)? else { return Ok(()) };
    let text = format!(
        "I am waiting, at no cost, until this succeeds: {}",
        escape_markdown(&one_line(&wait.command, 300))
    );
    let notification = Notification::new(&managed.session, workspace, &managed.setup, wait.since)
        .with_message("paused", format!("session {} waits", managed.session), text);
    delivery::post(
        tx,
        "sleep",
        &[Target::Chat(chat)],
        Notification { chat_form: Some(ChatForm::Reply), ..notification },
    )
}

/// Deals with the end of a run, and sets when a scheduler must next check the session.
///
/// The first call for an end plans a retry and notifies the user, and later calls do not repeat that. For a job's
/// run, `digest` holds its summary and the file that it was written to.
pub fn conclude(
    tx: &ScheduleTx,
    session: &SessionId,
    end: &RunEnd,
    digest: Option<(&RunSummary, Option<PathBuf>)>,
    context: &ConcludeContext,
) -> Result<()> {
    let Some(mut managed) = tx.managed_session(session)? else { return Ok(()) };
    let now = context.now;
    let next_reminder = reminders::next(tx, session)?.filter(|_| end.is_complete());
    if managed.concluded < end.seq {
        let is_old_news = end.is_outage && managed.tries > 0;
        managed.tries = if end.is_outage { managed.tries.saturating_add(1) } else { 0 };
        let delay =
            context.base_delay.saturating_mul(RETRY_FACTOR << managed.tries.saturating_sub(1).min(16));
        let job = if let ManagedBy::Job(job) = &managed.charge { tx.job(job)? } else { None };
        let is_wanted = job.is_none_or(|job| job.state != JobState::Paused);
        let retry = end.is_outage.then(|| now.after(delay.min(MAX_RETRY_DELAY)));
        let may_go_on_alone = managed.is_unattended || end.is_outage;
        managed.retry = retry.or(end.postponed_until).filter(|_| is_wanted && may_go_on_alone);
        let has_new_failure =
            context.failed_sources.iter().any(|line| !managed.failed_sources.contains(line));
        let text = end.outcome.text();
        let has_no_news = digest::is_silent(text) || delivery::was_just_sent(tx, session, text, now)?;
        let is_silent =
            end.is_complete() && has_no_news && !has_new_failure && context.earlier_answers.is_empty();
        managed.failed_sources.clone_from(&context.failed_sources);
        // A job counts a run with a retry as under way when it decides whether to start another item.
        tx.put_managed_session(&managed, None)?;
        match (digest, tx.run_of_session(session)?) {
            (Some((summary, output)), Some(run)) => job_outcome::conclude(
                tx,
                CronRun { output, ..run },
                summary,
                end,
                &context.short_report,
                now,
            )?,
            _ if !managed.is_unattended || end.was_stopped() || is_old_news || is_silent => {}
            _ => {
                let alert = alert(&managed, end, context);
                let (target, notification) = match tx.chat_of_session(session)?.filter(|_| !end.awaits_user) {
                    Some(chat) => (Target::Chat(chat), as_reply(alert, session, end)),
                    None => (Target::Alert, alert),
                };
                delivery::post(tx, &format!("end {}", end.seq.0), &[target], notification)?
            }
        }
        // A run that could not begin has no entry, and its next try must count as news too.
        managed.concluded = if end.seq == Seq::END { Seq::START } else { end.seq };
        managed.is_unattended = false;
    }
    let is_over = match managed.charge {
        ManagedBy::Job(_) => end.is_complete() || matches!(end.outcome, Outcome::Failed { .. }),
        ManagedBy::Detached => end.was_stopped(),
        ManagedBy::Reminders => {
            end.was_stopped()
                || reminders::next(tx, session)?.is_none()
                    && managed.retry.is_none()
                    && end.is_complete()
                    && !end.has_news
        }
    };
    let has_news = (end.has_news && !end.was_stopped()) || tx.last_seq(session)? > end.seen;
    if is_over {
        return tx.remove_managed_session(session);
    }
    let due = if has_news { Some(now) } else { managed.retry.or(next_reminder) };
    tx.put_managed_session(&managed, due)?;
    // A wait goes on while another agent of the session waits for the user.
    end.wait.iter().filter(|_| !has_news).try_for_each(|wait| sleep(tx, session, wait, end.seen, now))
}

/// Turns an alert into a turn of the conversation that the session is having in a chat.
fn as_reply(alert: Notification, session: &SessionId, end: &RunEnd) -> Notification {
    let said = alert.text.strip_prefix(&format!("hakase: {}: ", alert.subject)).unwrap_or(&alert.text);
    let said = said.replace(&format!("See `hakase report {session}`."), "`!report` has more.");
    let text = if end.is_complete() { said } else { format!("The session {}: {said}", end.in_words()) };
    Notification { text, chat_form: Some(ChatForm::Reply), ..alert }
}

/// Builds the notification that tells the user how an unattended run ended.
fn alert(managed: &ManagedSession, end: &RunEnd, context: &ConcludeContext) -> Notification {
    let session = &managed.session;
    let outcome = &end.outcome;
    let subject = format!("session {session} {}", end.in_words());
    let detail = outcome
        .reason()
        .map_or_else(|| outcome.text().to_owned(), |reason| one_line(reason, MAX_REASON_CHARS));
    let mut parts = context.earlier_answers.clone();
    if !digest::is_silent(&detail) {
        parts.push(detail);
    }
    parts.dedup();
    let detail = if parts.is_empty() { "it has found nothing new".to_owned() } else { parts.join("\n\n") };
    let retry_note = if managed.retry.is_some() { "\nIt is tried again by itself." } else { "" };
    let text = format!("hakase: {subject}: {detail}{retry_note}{}", context.short_report);
    let marks = [outcome.warnings_with(&context.failed_sources), context.files.problems.clone()].concat();
    let notification = Notification::new(session, &context.workspace, &managed.setup, context.now);
    Notification {
        marks,
        is_about_request: end.awaits_user,
        files: context.files.stored.clone(),
        ..notification.with_message(outcome.status().name(), subject, text)
    }
}
