//! Who could answer a question: people who have attached, and the one at this process's terminal.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::count_guard::CountGuard;

/// Time to attach again after a restart of the socket or of the whole session.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Responders {
    people: watch::Sender<usize>,
    open_questions: watch::Sender<usize>,
}

impl Responders {
    pub fn join(&self) -> CountGuard {
        CountGuard::new(&self.people)
    }

    pub async fn until_present(&self) {
        let _ = self.people.subscribe().wait_for(|&count| count > 0).await;
    }

    /// Keeps a question open for as long as somebody could answer it.
    pub async fn hold_question(&self, had_audience: bool) {
        let mut people = self.people.subscribe();
        if !had_audience && *people.borrow() == 0 {
            return;
        }
        let _open = CountGuard::new(&self.open_questions);
        while timeout(GRACE, people.wait_for(|&count| count > 0)).await.is_ok() {
            let _ = people.wait_for(|&count| count == 0).await;
        }
    }

    /// Resolves once a question is open, or once none is.
    pub async fn until_asked(&self, is_asked: bool) {
        let _ = self.open_questions.subscribe().wait_for(|&count| (count > 0) == is_asked).await;
    }
}
