//! Shares the daily budget and the providers' rate limits among all logs of a fleet.
//!
//! Each log overwrites its total in `spending/DAY/LOG`, a cool-down lies in `pace/KEY`, and each busy worker keeps
//! `pace/worker-ID` fresh. A worker reads those for all its logs at once, and fetches only what has changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::bucket::{Bucket, name_of};
use crate::protocol::{OwnUse, SharedUse, Spending};

const PACE: &str = "pace";
const WORKER: &str = "worker-";
const PACE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// A worker counts as busy for this many intervals after it has said so. Its mark is removed after a hundred times that.
const BUSY_INTERVALS: u32 = 3;
const PARALLEL_READS: usize = 16;

pub struct Sharing {
    bucket: Arc<Bucket>,
    /// How often spending is written and read.
    interval: Duration,
    own_name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The logs that run here.
    logs: HashSet<String>,
    /// When each log's total was last written, and that total.
    written: HashMap<String, (Instant, Spending)>,
    day: String,
    spending: Folder<Spending>,
    pace: Folder<i64>,
    last_marked_busy: Option<Instant>,
}

/// A copy of a folder of small objects.
#[derive(Default)]
struct Folder<Value> {
    values: HashMap<String, Value>,
    objects: HashMap<String, ObjectMeta>,
    last_read: Option<Instant>,
}

impl Sharing {
    pub fn new(bucket: Arc<Bucket>, lease: Duration) -> Result<Self> {
        let own_name = format!("{WORKER}{}", crate::random_text::<8>()?);
        Ok(Self { bucket, interval: MAX_INTERVAL.min(lease / 2), own_name, state: Mutex::default() })
    }

    /// Takes what one log has used, and returns what all others have.
    pub async fn exchange(&self, log: &str, own: OwnUse) -> Result<SharedUse> {
        let state = &mut *self.state.lock().await;
        state.logs.insert(log.to_owned());
        let mut shared = SharedUse::default();
        if let Some((day, spent)) = own.spending {
            shared.spending = self.exchange_spending(state, log, day, spent, own.is_final).await?;
        }
        if is_due(state.last_marked_busy, self.interval) {
            self.put(&format!("{PACE}/{}", self.own_name), &jiff::Timestamp::now().as_millisecond()).await?;
            state.last_marked_busy = Some(Instant::now());
        }
        state.pace.refresh(&self.bucket, PACE, PACE_INTERVAL, |name| !name.starts_with(WORKER)).await?;
        for (key, until) in own.cool_downs {
            if state.pace.values.get(&key).is_none_or(|known| *known < until) {
                self.put(&format!("{PACE}/{key}"), &until).await?;
                state.pace.values.insert(key, until);
            }
        }
        shared.cool_downs = state.pace.values.clone().into_iter().collect();
        shared.sharers = (self.other_busy_workers(state).await? + 1) * state.logs.len() as u32;
        Ok(shared)
    }

    /// Takes note that a log no longer runs here.
    pub async fn leave(&self, log: &str) {
        let mut state = self.state.lock().await;
        state.logs.remove(log);
        state.written.remove(log);
    }

    async fn exchange_spending(
        &self,
        state: &mut State,
        log: &str,
        day: String,
        spent: Spending,
        is_final: bool,
    ) -> Result<Spending> {
        let folder = format!("spending/{day}");
        if state.day != day {
            (state.day, state.spending, state.written) = (day, Folder::default(), HashMap::new());
        }
        let (last_written, written) = state.written.get(log).copied().unzip();
        if written.unwrap_or_default() != spent && (is_final || is_due(last_written, self.interval)) {
            self.put(&format!("{folder}/{log}"), &spent).await?;
            state.written.insert(log.to_owned(), (Instant::now(), spent));
        }
        state.spending.refresh(&self.bucket, &folder, self.interval, |_| true).await?;
        state.spending.values.insert(log.to_owned(), spent);
        let others = state.spending.values.iter().filter(|(name, _)| *name != log);
        Ok(others.fold(Spending::default(), |sum, (_, other)| Spending {
            tokens: sum.tokens + other.tokens,
            usd: sum.usd + other.usd,
        }))
    }

    /// The marks are compared by the bucket's clock, on which this worker's own is about now.
    async fn other_busy_workers(&self, state: &mut State) -> Result<u32> {
        let Some(now) = state.pace.objects.get(&self.own_name).map(|own| own.last_modified) else {
            return Ok(0);
        };
        let mut busy = 0;
        for (name, mark) in state
            .pace
            .objects
            .clone()
            .iter()
            .filter(|(name, _)| name.starts_with(WORKER) && **name != self.own_name)
        {
            let age = (now - mark.last_modified).to_std().unwrap_or_default();
            busy += u32::from(age < self.interval * BUSY_INTERVALS);
            if age > self.interval * BUSY_INTERVALS * 100 {
                self.bucket.delete(&format!("{PACE}/{name}")).await?;
                state.pace.objects.remove(name);
            }
        }
        Ok(busy)
    }

    async fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.bucket.put(key, serde_json::to_vec(value)?).await
    }
}

impl<Value: DeserializeOwned> Folder<Value> {
    /// Lists the folder unless it has been listed lately, and reads those of its changed objects that are wanted.
    async fn refresh(
        &mut self,
        bucket: &Bucket,
        folder: &str,
        interval: Duration,
        is_wanted: fn(&str) -> bool,
    ) -> Result<()> {
        if !is_due(self.last_read, interval) {
            return Ok(());
        }
        let objects = HashMap::from_iter(
            bucket.list(folder, None).await?.into_iter().map(|object| (name_of(&object).to_owned(), object)),
        );
        let changed = objects
            .iter()
            .filter(|(name, object)| is_wanted(name) && self.objects.get(*name) != Some(object));
        let names = Vec::from_iter(changed.map(|(name, _)| name.clone()));
        let reads = stream::iter(names)
            .map(|name| async move { anyhow::Ok((bucket.get(&format!("{folder}/{name}")).await?, name)) });
        let found: Vec<_> = reads.buffer_unordered(PARALLEL_READS).try_collect().await?;
        for (bytes, name) in found {
            self.values.extend(
                bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?.map(|value| (name, value)),
            );
        }
        self.objects = objects;
        self.last_read = Some(Instant::now());
        Ok(())
    }
}

fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_log_learns_what_the_others_have_used_on_its_day() {
        let settings = serde_json::from_str(r#"{"name": "b", "prefix": "p"}"#).unwrap();
        let bucket = Arc::new(Bucket::over(Arc::new(InMemory::new()), &settings, MAX_INTERVAL).unwrap());
        let [first, second] =
            [(); 2].map(|()| Sharing::new(bucket.clone(), Duration::from_secs(60)).unwrap());
        let used = |day: &str, tokens, until| OwnUse {
            spending: Some((day.to_owned(), Spending { tokens, usd: 0.0 })),
            cool_downs: [("key".to_owned(), until)].into(),
            is_final: true,
        };
        first.exchange("old", used("yesterday", 1_000, 1)).await.unwrap();
        first.exchange("a", used("today", 1, 1)).await.unwrap();
        first.exchange("a", used("today", 10, 70)).await.unwrap();
        second.exchange("b", used("today", 200, 5)).await.unwrap();
        let shared = second.exchange("c", used("today", 3, 5)).await.unwrap();
        assert_eq!((shared.spending.tokens, shared.cool_downs["key"], shared.sharers), (210, 70, 4));
    }
}
