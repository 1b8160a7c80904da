//! Counts things that are alive, in a way that others can wait on.

use tokio::sync::watch;

/// A guard that adds one to a counter for as long as it lives.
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
