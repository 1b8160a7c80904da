//! Tries both services as a fleet uses them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::bucket::Bucket;
use crate::client::PATIENCE;
use crate::protocol::{Check, FleetSettings};
use crate::temporal::Temporal;

const RACERS: usize = 3;
const MAX_RACES: usize = 20;
/// No further race begins after this long.
const RACE_TIME: Duration = Duration::from_secs(3);
/// Some servers take seconds to settle a race.
const RACE_PATIENCE: Duration = Duration::from_secs(60);

pub async fn check(settings: &FleetSettings) -> Vec<Check> {
    let (temporal, bucket) = tokio::join!(check_temporal(settings), check_bucket(settings));
    temporal.into_iter().chain(bucket).collect()
}

async fn check_temporal(settings: &FleetSettings) -> Vec<Check> {
    let FleetSettings { temporal, pool, .. } = settings;
    let workers = match async { Temporal::connect(temporal).await?.workers(pool).await }.await {
        Ok(workers) => workers,
        Err(error) => return vec![finding("temporal", Err(error))],
    };
    let detail = match workers.is_empty() {
        true => format!("the pool \"{pool}\" has none; `hakase fleet worker` starts one"),
        false => format!("the pool \"{pool}\" has {}", workers.join(", ")),
    };
    vec![
        finding("temporal", Ok(format!("{}, namespace {}", temporal.address, temporal.namespace))),
        Check { name: "workers".to_owned(), is_ok: !workers.is_empty(), detail },
    ]
}

async fn check_bucket(settings: &FleetSettings) -> Vec<Check> {
    let reached = finding("bucket", reach(settings).await);
    let raced = if reached.is_ok { Some(finding("writes", race(settings).await)) } else { None };
    [reached].into_iter().chain(raced).collect()
}

async fn reach(settings: &FleetSettings) -> Result<String> {
    let bucket = Bucket::new(&settings.bucket, PATIENCE)?;
    let key = format!("checks/{}", crate::random_text::<8>()?);
    bucket.list("checks", None).await?;
    let began = Instant::now();
    bucket.put(&key, vec![0; 4_096]).await?;
    let elapsed = began.elapsed();
    ensure!(
        bucket.get(&key).await? == Some(vec![0; 4_096]),
        "the bucket {} does not give back what was just written",
        bucket.name
    );
    bucket.delete(&key).await?;
    let encrypted = if settings.bucket.encryption_key.is_some() { ", encrypted" } else { "" };
    Ok(format!("{}{encrypted}; a write took {} ms", bucket.name, elapsed.as_millis()))
}

async fn race(settings: &FleetSettings) -> Result<String> {
    let bucket = Bucket::new(&settings.bucket, RACE_PATIENCE)?;
    bucket.require_conditional_writes().await?;
    let began = Instant::now();
    let mut races = 0;
    while races < MAX_RACES && began.elapsed() < RACE_TIME {
        races += 1;
        let key = format!("checks/{}", crate::random_text::<8>()?);
        let results = try_join_all((0..RACERS).map(|racer| bucket.create(&key, vec![racer as u8]))).await?;
        bucket.delete(&key).await?;
        let winners = results.into_iter().filter(|has_won| *has_won).count();
        ensure!(
            winners <= 1,
            "{winners} of {RACERS} writers have all taken one key, so two workers could run one session; use another bucket"
        );
    }
    Ok(format!("no key was taken twice when {RACERS} writers raced for it ({races} tried)"))
}

fn finding(name: &str, result: Result<String>) -> Check {
    Check {
        name: name.to_owned(),
        is_ok: result.is_ok(),
        detail: result.unwrap_or_else(|error| format!("{error:#}")),
    }
}
