//! How soon a crashed actor comes back, and when it no longer does.

use std::time::Duration;

/// Restarts in a row, with no progress between them.
pub const MAX_RESTARTS: u32 = 8;
const FIRST_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct RestartBackoff {
    crashes: u32,
    progress: u64,
}

impl RestartBackoff {
    /// The wait before the restart, or `None` past the limit. A change in `progress` starts the count anew.
    pub fn crash(&mut self, progress: u64) -> Option<Duration> {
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
        let mut streak = RestartBackoff::default();
        let delays: Vec<u128> =
            std::iter::from_fn(|| streak.crash(0)).map(|delay| delay.as_millis()).collect();
        assert_eq!(delays, [10, 20, 40, 80, 160, 320, 640, 1280]);
        assert_eq!(streak.crash(1), Some(FIRST_DELAY));
    }
}
