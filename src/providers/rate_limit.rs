//! Delays the calls that use one key, both after a rate limit and to keep to `requests_per_minute`.
//!
//! The limit applies across processes. They share two timestamps in a small locked file: the end of the
//! cool-down, and the time of the last request.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::ExposeSecret;

use super::{Cause, Failure, FailureScope, Observer, Progress};
use crate::config::{ChatGptAccount, Home, Remote};
use crate::messages::{Digest, Timestamp};

/// A server that asks for a longer wait than this pauses the session instead.
pub const MAX_WAIT: Duration = Duration::from_secs(12 * 3600);
/// How often a long sleep checks the clock. A sleep does not count the time for which the machine is
/// suspended.
const CLOCK_CHECK: Duration = Duration::from_secs(30);

/// In a fleet, this file holds the number of sessions among which `requests_per_minute` is divided.
const SHARERS_FILE: &str = "sharers";

pub struct RateLimiter {
    path: PathBuf,
    sharers_file: PathBuf,
    /// The least time between two requests.
    interval: Option<Duration>,
    /// Serves the agents of this process in order.
    queue: tokio::sync::Mutex<()>,
}

#[derive(Default, PartialEq, Clone, Copy)]
struct State {
    cool_until: Timestamp,
    last_sent: Timestamp,
}

impl RateLimiter {
    pub fn new(home: &Home, remote: &Remote, requests_per_minute: Option<u32>) -> Self {
        let key = remote.key.as_ref().map_or("", |key| key.value.expose_secret());
        // Each ChatGPT account has its own client id, which stays while the tokens change.
        let client_id = remote.account.as_deref().and_then(|file| ChatGptAccount::read(file)?.client_id);
        let account =
            Digest::of(format!("{} {key}{}", remote.origin(), client_id.unwrap_or_default()).as_bytes());
        Self {
            path: home.run().join(format!("{}.pace", account.short())),
            sharers_file: home.run().join(SHARERS_FILE),
            interval: requests_per_minute.map(|requests| Duration::from_secs(60) / requests),
            queue: tokio::sync::Mutex::new(()),
        }
    }

    /// Waits until a request may be sent. Fails if a cool-down lasts longer than `max_wait`. If the shared
    /// file cannot be used, nothing is delayed.
    pub async fn wait(&self, max_wait: Duration, observe: Observer<'_>) -> Result<(), Failure> {
        self.wait_out_cool_down(max_wait, observe).await?;
        let Some(interval) = self.interval else { return Ok(()) };
        let sharers = fs::read_to_string(&self.sharers_file).ok().and_then(|text| text.parse().ok());
        let interval = interval.saturating_mul(sharers.unwrap_or(1));
        observe(Progress::Queued("waiting for its turn (requests_per_minute)"));
        let _first_in_line = self.queue.lock().await;
        while let Ok(Some(delay)) = self.update(|state| state.take_turn(interval)) {
            tokio::time::sleep(delay).await;
            self.wait_out_cool_down(max_wait, observe).await?;
        }
        Ok(())
    }

    /// Holds back all calls with this key until the given time.
    pub fn cool_down(&self, until: Timestamp) {
        let _ =
            self.update(|state| state.cool_until = state.cool_down().map_or(until, |known| known.max(until)));
    }

    /// Ends the cool-down, because a call with this key has just succeeded.
    pub fn end_cool_down(&self) {
        if self.cool_until().is_some() {
            let _ = self.update(|state| state.cool_until = Timestamp::default());
        }
    }

    fn cool_until(&self) -> Option<Timestamp> {
        State::read(&File::open(&self.path).ok()?).cool_down()
    }

    async fn wait_out_cool_down(&self, max_wait: Duration, observe: Observer<'_>) -> Result<(), Failure> {
        let mut announced = None;
        while let Some(until) = self.cool_until() {
            let left = until.since(Timestamp::now());
            if left > max_wait {
                let failure = Failure::transient(format!("the key is rate limited until {}", until.local()));
                return Err(failure.caused_by(Cause::RateLimit).with_scope(FailureScope::Provider));
            }
            if announced.replace(until) != Some(until) {
                observe(Progress::RateLimited { until });
            }
            tokio::time::sleep(left.min(CLOCK_CHECK)).await;
        }
        Ok(())
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        State::update(&self.path, change)
    }
}

/// Returns the end of each cool-down that is in force, by the hash of its key.
pub fn cool_downs(home: &Home) -> BTreeMap<String, Timestamp> {
    let files = fs::read_dir(home.run()).into_iter().flatten().flatten();
    let cool_down = |file: fs::DirEntry| {
        let key = file.file_name().to_str()?.strip_suffix(".pace")?.to_owned();
        Some((key, State::read(&File::open(file.path()).ok()?).cool_down()?))
    };
    files.filter_map(cool_down).collect()
}

/// Takes over the cool-downs of other machines, and leaves this home one of `sharers` equal shares of each rate.
pub fn share_limits(home: &Home, cool_downs: &BTreeMap<String, Timestamp>, sharers: u32) -> io::Result<()> {
    for (key, until) in
        cool_downs.iter().filter(|(key, _)| key.chars().all(|letter| letter.is_ascii_alphanumeric()))
    {
        State::update(&home.run().join(format!("{key}.pace")), |state| {
            state.cool_until = state.cool_until.max(*until)
        })?;
    }
    crate::sandbox::write_privately(&home.run().join(SHARERS_FILE), sharers.max(1).to_string().as_bytes())
}

impl State {
    fn update<T>(path: &Path, change: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        let mut state = State::read(&file);
        let result = change(&mut state);
        file.write_all_at(
            [state.cool_until, state.last_sent].map(|at| at.0.to_le_bytes()).as_flattened(),
            0,
        )?;
        Ok(result)
    }

    fn read(file: &File) -> Self {
        let mut instants = [[0; 8]; 2];
        let _ = file.read_exact_at(instants.as_flattened_mut(), 0);
        let [cool_until, last_sent] = instants.map(|bytes| Timestamp(i64::from_le_bytes(bytes)));
        Self { cool_until, last_sent }
    }

    /// Returns the end of the cool-down, if one is in force. A time that is further off than any wait was
    /// written before the clock was set back, and is ignored.
    fn cool_down(&self) -> Option<Timestamp> {
        let left = self.cool_until.since(Timestamp::now());
        (!left.is_zero() && left <= MAX_WAIT).then_some(self.cool_until)
    }

    /// Takes the next turn, or says how long it is until then.
    fn take_turn(&mut self, interval: Duration) -> Option<Duration> {
        let now = Timestamp::now();
        self.last_sent = self.last_sent.min(now);
        let delay = interval.saturating_sub(now.since(self.last_sent));
        if delay.is_zero() {
            self.last_sent = now;
        }
        Some(delay).filter(|delay| !delay.is_zero())
    }
}

/// Sleeps until a wall-clock time, but never for longer than the clock showed at the start.
pub async fn sleep_until(until: Timestamp) {
    let mut left = until.since(Timestamp::now());
    while !left.is_zero() {
        let step = left.min(CLOCK_CHECK);
        tokio::time::sleep(step).await;
        left = until.since(Timestamp::now()).min(left - step);
    }
}
