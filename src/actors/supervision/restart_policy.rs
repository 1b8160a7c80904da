//! Decides how soon a crashed actor is restarted, and when it no longer is.

use std::time::Duration;

/// The number of times in a row that an actor is restarted with no progress in between.
pub const MAX_RESTARTS: u32 = 8;
const FIRST_DELAY: Duration = Duration::from_millis(10);

/// Counts one actor's crashes since its last progress, and doubles the delay with each.
#[derive(Default)]
pub struct RestartBackoff {
    crashes: u32,
    progress: u64,
}

impl RestartBackoff {
    /// Records a crash. Returns the delay before the restart, or `None` if the actor is past the limit. A change in
    /// `progress` resets the count.
    pub fn record_crash(&mut self, progress: u64) -> Option<Duration> {
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.crashes = 0;
        }
        self.crashes += 1;
        (self.crashes <= MAX_RESTARTS).then(|| FIRST_DELAY * 2u32.pow(self.crashes - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_the_limit_and_progress_resets_it() {
        let mut backoff = RestartBackoff::default();
        let delays: Vec<u128> =
            std::iter::from_fn(|| backoff.record_crash(0)).map(|delay| delay.as_millis()).collect();
        assert_eq!(delays, [10, 20, 40, 80, 160, 320, 640, 1280]);
        assert_eq!(backoff.record_crash(1), Some(FIRST_DELAY));
    }
}
