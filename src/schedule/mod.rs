//! Decides what scheduled work is due, and what follows when it has run.
//!
//! A cron job's run goes through these modules:
//!
//! - `cron_run` claims a planned time, and creates a managed session for the run.
//! - [`lifecycle`] tells whichever scheduler gets that session's lock whether to start, resume or conclude it.
//! - [`watch`] compares what a job watches with what it was, and [`items`] gives each new item a run of its own.
//! - [`digest`] judges the run's answer, and `job_outcome` updates the job and posts the answer to the outbox.
//! - [`delivery`] sends what is in the outbox.
//!
//! Detached sessions and sessions with [`reminders`] are managed sessions too. The current time is passed in as an
//! argument, so a test can be the clock.

pub mod alarm;
mod clock;
mod cron_run;
mod crontab;
pub mod delivery;
pub mod digest;
pub mod items;
mod job_outcome;
pub mod jobs;
pub mod lifecycle;
mod parse;
pub mod reminders;
#[cfg(test)]
mod simulation;
pub mod sources;
pub mod watch;
mod zone;

pub use cron_run::{claim_due, fire_now};
pub use parse::{instant, interval, parse};
pub use zone::Zone;

use crate::messages::{Timestamp, Timing};
use crontab::Crontab;

/// The planned times of a schedule, in its time zone.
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

    /// Returns the first planned time that is later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self.timing {
            Timing::Cron(_) => self.crontab.as_ref()?.next(after, self.zone),
            Timing::Every { ms, from } => {
                Some(Timestamp(from.0 + ((after.0 - from.0).max(0) / ms.max(1) + 1) * ms.max(1)))
            }
            Timing::Never => None,
            Timing::Once(at) => Some(at).filter(|at| *at > after),
        }
    }

    /// Returns all planned times that are later than `after`, in order.
    pub fn after(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |last| self.next(*last))
    }
}
