//! What is due when, and what follows from it. The time is always an argument, so a test can be the clock.

pub mod alarm;
mod clock;
mod cron_run;
mod crontab;
pub mod delivery;
pub mod digest;
mod job_outcome;
pub mod jobs;
pub mod lifecycle;
mod parse;
pub mod reminders;
#[cfg(test)]
mod simulation;
pub mod sources;
mod zone;

pub use cron_run::{claim_due, fire_now};
pub use parse::{instant, interval, parse};
pub use zone::Zone;

use crate::messages::{Timestamp, Timing};
use crontab::Crontab;

/// A timing in its zone.
pub struct Calendar {
    timing: Timing,
    crontab: Option<Crontab>,
    pub zone: Zone,
}

impl Calendar {
    pub fn new(timing: &Timing, zone: Zone) -> Self {
        let crontab = if let Timing::Cron(fields) = timing { Crontab::parse(fields).ok() } else { None };
        Self { timing: timing.clone(), crontab, zone }
    }

    /// The first planned instant that is later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self.timing {
            Timing::Cron(_) => self.crontab.as_ref()?.next(after, self.zone),
            Timing::Every { ms, from } => {
                Some(Timestamp(from.0 + ((after.0 - from.0).max(0) / ms.max(1) + 1) * ms.max(1)))
            }
            Timing::Once(at) => Some(at).filter(|at| *at > after),
        }
    }

    pub fn after(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |last| self.next(*last))
    }
}
