//! Tracks who could answer a question: the people who have attached, and the one at this process's terminal.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::count_guard::CountGuard;

/// The time that a person has to attach again after a restart of the socket or of the whole session.
const REATTACH_GRACE: Duration = Duration::from_secs(5);

/// Counts the people who could answer, and the questions that wait for them.
#[derive(Default)]
pub struct Responders {
    people: watch::Sender<usize>,
    open_questions: watch::Sender<usize>,
}

impl Responders {
    /// Counts one person as present until the guard is dropped.
    pub fn join(&self) -> CountGuard {
        CountGuard::new(&self.people)
    }

    pub async fn until_present(&self) {
        let _ = self.people.subscribe().wait_for(|&count| count > 0).await;
    }

    /// Keeps a question open for as long as somebody could answer it. If nobody is present, it returns at once,
    /// unless `had_responder` says that somebody was, who may attach again. Returns whether anybody was asked.
    pub async fn hold_question(&self, had_responder: bool) -> bool {
        let mut people = self.people.subscribe();
        if !had_responder && *people.borrow() == 0 {
            return false;
        }
        let _open = CountGuard::new(&self.open_questions);
        while timeout(REATTACH_GRACE, people.wait_for(|&count| count > 0)).await.is_ok() {
            let _ = people.wait_for(|&count| count == 0).await;
        }
        true
    }

    /// Resolves once a question is open or, if `is_asked` is false, once none is.
    pub async fn until_asked(&self, is_asked: bool) {
        let _ = self.open_questions.subscribe().wait_for(|&count| (count > 0) == is_asked).await;
    }
}
