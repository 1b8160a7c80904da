//! The letters that wait for a log's owner.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Log, Result};
use crate::messages::{CallId, Timestamp};

/// Stores a letter, and returns its name. Names sort by the time on the sender's clock.
pub fn post(log: &Log, letter: &impl Serialize) -> Result<String> {
    let name = format!("{:015}-{:016x}", Timestamp::now().0, fastrand::u64(..));
    log.bucket.put(&key(log, &name), letter, &[])?;
    Ok(name)
}

/// Returns the time at which the letter of this name was posted.
pub fn time_of(name: &str) -> Timestamp {
    name.split('-').next().and_then(|time| time.parse().ok()).map_or_else(Timestamp::now, Timestamp)
}

pub fn is_empty(log: &Log) -> Result<bool> {
    Ok(names(log)?.is_empty())
}

/// Returns the names of the letters, the oldest first.
pub fn names(log: &Log) -> Result<Vec<String>> {
    Ok(log.bucket.list(&log.key("inbox"), None)?.into_iter().map(|object| object.name).collect())
}

pub fn read<Letter: DeserializeOwned>(log: &Log, name: &str) -> Result<Option<Letter>> {
    Ok(log.bucket.get(&key(log, name))?.map(|(letter, _)| letter))
}

/// Removes a letter whose receipt is in the log.
pub fn remove(log: &Log, name: &str) -> Result<()> {
    log.bucket.delete(&key(log, name))
}

/// Records an answer to a request for approval. If another has come first, that stands and is returned.
pub fn settle<Answer: Serialize + DeserializeOwned>(
    log: &Log,
    call: &CallId,
    answer: &Answer,
) -> Result<Option<Answer>> {
    let key = log.key(&format!("decisions/{call}"));
    if log.bucket.create(&key, &(CallId::random(), answer), &[])? {
        return Ok(None);
    }
    let ((_, first), _) =
        log.bucket.get::<(CallId, Answer)>(&key)?.ok_or_else(|| Error::damaged(&key, "it is gone"))?;
    Ok(Some(first))
}

fn key(log: &Log, name: &str) -> String {
    log.key(&format!("inbox/{name}"))
}
