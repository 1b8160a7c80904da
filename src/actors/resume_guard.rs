//! Notes in the journal how far a resume has come, which is what [`Strikes`] judges it by if it dies.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::agent::CrashLoopDetector;
use crate::journal::{self, Guard, Journal, Selection, SessionJournal};
use crate::messages::{AgentId, Entry, Outcome, ResumePhase, Seq, SessionId};

/// How long a resume counts as having only just sent its first request.
const INSTANT: Duration = Duration::from_millis(200);
/// Of what came before the first death, only the calls in flight count. They began within this many entries.
const LAST_ENTRIES: i64 = 500;

/// Stores that a resume begins. If too many have died, stores and returns a pause instead.
pub fn begin_resume(journal: &Journal, session: &SessionId) -> journal::Result<Option<Outcome>> {
    // An orderly end is no crash, and it lets the user try again after a pause.
    let orderly = journal.latest(session, Some(&AgentId::orchestrator()), &["opened", "ended"])?;
    let (mut crash_loop, since) =
        (CrashLoopDetector::default(), orderly.map_or(Seq::START, |record| record.seq));
    let first_resume =
        journal.read(session, Selection::Kinds(&["resumed"], since))?.first().map(|record| record.seq);
    let since = since.max(Seq(first_resume.unwrap_or(journal.last_seq(session)?).0 - LAST_ENTRIES));
    journal.scan(session, Selection::Kinds(CrashLoopDetector::KINDS, since), |record| {
        crash_loop.apply(record.entry)
    })?;
    let pause = crash_loop.verdict().map(|reason| Outcome::Paused { reason });
    let entry = pause.clone().map_or(Entry::Resumed(ResumePhase::Began), Entry::Ended);
    journal.append(session, Guard::None, &[(AgentId::orchestrator(), entry)])?;
    Ok(pause)
}

pub struct ResumeGuard {
    log: SessionJournal,
    phase: Mutex<ResumePhase>,
}

impl ResumeGuard {
    pub fn new(log: SessionJournal, is_resume: bool) -> Self {
        Self { log, phase: Mutex::new(if is_resume { ResumePhase::Began } else { ResumePhase::Underway }) }
    }

    pub fn request_sent(self: &Arc<Self>) {
        if self.advance(ResumePhase::Began, ResumePhase::Waiting) {
            let resume_guard = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(INSTANT).await;
                resume_guard.server_heard();
            });
        }
    }

    pub fn server_heard(&self) {
        self.advance(ResumePhase::Waiting, ResumePhase::Underway);
    }

    fn advance(&self, from: ResumePhase, to: ResumePhase) -> bool {
        let mut phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner);
        if *phase != from {
            return false;
        }
        *phase = to;
        self.log.append(&AgentId::orchestrator(), Entry::Resumed(to)).is_ok()
    }
}
