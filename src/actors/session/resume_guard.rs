//! Records in the journal how far a resume has come. If the process dies, [`CrashLoopDetector`] judges the resume by
//! that.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::agent::CrashLoopDetector;
use crate::journal::{self, Guard, Journal, Selection, SessionJournal};
use crate::messages::{AgentId, Entry, Outcome, ResumePhase, Seq, SessionId};

/// The time for which a resume counts as having only just sent its first request.
const WAITING_PHASE_LIMIT: Duration = Duration::from_millis(200);
/// The number of entries that are read from before the first crash. Only the calls that were in flight then matter,
/// and they began within this many entries.
const LOOKBACK_ENTRIES: i64 = 500;

/// Stores that a resume begins. If too many resumes have crashed, it stores and returns a pause instead.
pub fn begin_resume(journal: &Journal, session: &SessionId) -> journal::Result<Option<Outcome>> {
    // An orderly end is no crash, and it lets the user try again after a pause.
    let orderly = journal.latest(session, Some(&AgentId::orchestrator()), &["opened", "ended"])?;
    let mut crash_loop = CrashLoopDetector::default();
    let since = orderly.map_or(Seq::START, |record| record.seq);
    let first_resume =
        journal.read(session, Selection::Kinds(&["resumed"], since))?.first().map(|record| record.seq);
    let since = since.max(Seq(first_resume.unwrap_or(journal.last_seq(session)?).0 - LOOKBACK_ENTRIES));
    journal.scan(session, Selection::Kinds(CrashLoopDetector::KINDS, since), |record| {
        crash_loop.apply(record.entry)
    })?;
    let pause = crash_loop.pause_reason().map(|reason| Outcome::Paused { reason });
    let entry = pause.clone().map_or(Entry::Resumed(ResumePhase::Began), Entry::Ended);
    journal.append(session, Guard::None, &[(AgentId::orchestrator(), entry)])?;
    Ok(pause)
}

/// Stores each phase that a resumed run reaches. It stores nothing for a run that is not a resume.
pub struct ResumeGuard {
    log: SessionJournal,
    phase: Mutex<ResumePhase>,
}

impl ResumeGuard {
    pub fn new(log: SessionJournal, is_resume: bool) -> Self {
        Self { log, phase: Mutex::new(if is_resume { ResumePhase::Began } else { ResumePhase::Underway }) }
    }

    /// Records that a model request has gone out. Only the first one changes the phase.
    pub fn request_sent(self: &Arc<Self>) {
        if self.advance(ResumePhase::Began, ResumePhase::Waiting) {
            let resume_guard = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(WAITING_PHASE_LIMIT).await;
                resume_guard.server_responded();
            });
        }
    }

    /// Records that the server has responded, so the resume is under way.
    pub fn server_responded(&self) {
        self.advance(ResumePhase::Waiting, ResumePhase::Underway);
    }

    /// Moves to the phase `to` if the current one is `from`. Returns whether it has stored that change.
    fn advance(&self, from: ResumePhase, to: ResumePhase) -> bool {
        let mut phase = self.phase.lock();
        if *phase != from {
            return false;
        }
        *phase = to;
        self.log.append(&AgentId::orchestrator(), Entry::Resumed(to)).is_ok()
    }
}
