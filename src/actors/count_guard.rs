//! A count of things that are alive, which others can wait on.

use tokio::sync::watch;

/// Counts as one for as long as it lives.
pub struct CountGuard(watch::Sender<usize>);

impl CountGuard {
    pub fn new(counter: &watch::Sender<usize>) -> Self {
        counter.send_modify(|count| *count += 1);
        Self(counter.clone())
    }
}

impl Drop for CountGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
