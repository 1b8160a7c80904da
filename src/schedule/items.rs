//! Gives each new item of a job one run: a line that its command has printed, or a request to its webhook.
//!
//! An item is stored under its key before anything is done for it, and gets its run in the commit that takes it off the
//! queue. So it is worked on once, whatever crashes, and however many schedulers there are.

use serde_json::Value;

use super::cron_run::session_name;
use crate::journal::{Result, ScheduleTx};
use crate::messages::text::{clip_bytes, count, one_line};
use crate::messages::{CronJob, CronRun, Digest, JobState, ManagedBy, ManagedSession, RunStatus, Timestamp};

pub const MAX_PARALLEL: usize = 16;
pub const MAX_QUEUED: usize = 1_000;
const MAX_ITEM_BYTES: usize = 64 << 10;
/// The first of these fields that an item in JSON has says which item it is, so that an edit does not make it a new one.
const IDENTIFYING_FIELDS: [&str; 5] = ["id", "url", "html_url", "number", "key"];

pub struct Item {
    pub key: String,
    pub text: String,
}

/// Reads a command's output as one JSON array, as JSON objects one after another, or else as one item a line. An error
/// completes a sentence that starts with the command.
pub fn parse(output: &str) -> std::result::Result<Vec<Item>, String> {
    let values: serde_json::Result<Vec<Value>> =
        serde_json::Deserializer::from_str(output).into_iter().collect();
    let error = match values {
        Ok(values) if values.iter().all(|value| value.is_array() || value.is_object()) => {
            let elements = |value| if let Value::Array(elements) = value { elements } else { vec![value] };
            return Ok(values.into_iter().flat_map(elements).map(Item::of_json).collect());
        }
        values => values.err(),
    };
    let of_line = |line: &str| match (serde_json::from_str(line), &error) {
        (Ok(object @ Value::Object(_)), _) => Ok(Item::of_json(object)),
        // Otherwise each line of it would cost a run.
        (_, Some(error)) if starts_json(line) => Err(format!(
            "printed JSON that cannot be read ({error}); have it print only JSON, or one item on each line"
        )),
        _ => Ok(Item::new(line, line)),
    };
    output.lines().map(str::trim).filter(|line| !line.is_empty()).map(of_line).collect()
}

/// A line of plain text may start with a bracket too, as in `[urgent] fix the build`.
fn starts_json(line: &str) -> bool {
    line.strip_prefix(['[', '{'])
        .is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with(['{', '"']))
}

impl Item {
    pub fn new(identity: &str, text: &str) -> Self {
        Self {
            key: Digest::of(identity.as_bytes()).to_string(),
            text: clip_bytes(text, MAX_ITEM_BYTES).into_owned(),
        }
    }

    fn of_json(value: Value) -> Self {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let field = IDENTIFYING_FIELDS
            .iter()
            .find_map(|name| Some((name, value.get(name).filter(|id| !id.is_null())?)));
        Self::new(&field.map_or(text.clone(), |(name, id)| format!("{name} {id}")), &text)
    }
}

/// Queues the items that the job has not had before, as far as there is room. Returns what a run's record says of that.
pub fn queue(tx: &ScheduleTx, job: &CronJob, items: &[Item]) -> Result<Option<String>> {
    let room = MAX_QUEUED.saturating_sub(tx.count_queued_items(&job.id)?);
    let mut added = 0;
    for item in items {
        if added == room {
            return Ok(Some(format!(
                "{}; the queue is full, so any others are taken later",
                count(added, "new item")
            )));
        }
        added += usize::from(tx.add_item(&job.id, &item.key, Some(&item.text))?);
    }
    Ok((added > 0).then(|| count(added, "new item")))
}

/// Creates a run for each of the oldest items in the queue, as far as the job may work on several at once. A run that
/// sleeps or waits for the user does not count, and one that an outage has paused does.
pub fn start_queued(tx: &ScheduleTx, job: &CronJob, now: Timestamp) -> Result<()> {
    if matches!(job.state, JobState::Paused | JobState::Failing) || tx.count_queued_items(&job.id)? == 0 {
        return Ok(());
    }
    let mut under_way = 0;
    for managed in tx.managed_sessions_of(&job.id)? {
        let run = tx.run_of_session(&managed.session)?.filter(|run| run.item.is_some());
        let is_unfinished =
            run.is_some_and(|run| run.status == RunStatus::Running || managed.retry.is_some());
        under_way += usize::from(is_unfinished && !tx.is_sleeping(&managed.session)?);
    }
    for _ in under_way..job.parallel.unwrap_or(1) {
        let Some((key, text)) = tx.next_queued_item(&job.id)? else { break };
        let session = session_name(job, now, &format!("-{}", key.get(..6).unwrap_or_default()));
        let mut run = CronRun {
            is_manual: true,
            session: Some(session.clone()),
            item: Some(label(&text)),
            ..CronRun::new(&job.id, now, RunStatus::Running)
        };
        // No two runs of a job have the same time.
        while !tx.claim(&run)? && tx.run_of_session(&session)?.is_none() {
            run.planned.0 += 1;
        }
        tx.assign_item(&job.id, &key, &session)?;
        // It is due from the start of time, so that a round which is under way takes it too.
        let managed = ManagedSession::new(&session, ManagedBy::Job(job.id.clone()), &job.setup);
        tx.put_managed_session(&managed, Some(Timestamp::default()))?;
    }
    Ok(())
}

/// Returns a few words by which a person knows the item.
fn label(text: &str) -> String {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    // A webhook's body holds its subject one level down, as GitHub's does with an issue.
    let inner = json.as_object().into_iter().flat_map(|fields| fields.values());
    let objects: Vec<&Value> = [&json].into_iter().chain(inner).collect();
    let title = ["title", "subject", "summary", "name"]
        .iter()
        .find_map(|name| objects.iter().find_map(|object| object.get(name)?.as_str()));
    let words = title.into_iter().chain([text]).find(|words| !words.trim().is_empty());
    one_line(words.unwrap_or("(no text)"), 80)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(output: &str) -> Vec<String> {
        parse(output).unwrap().into_iter().map(|item| item.key).collect()
    }

    #[test]
    fn broken_json_is_not_taken_for_lines() {
        for output in ["[\n  {\n    \"id\": 1", "[{\"id\": 1},]", "// a note\n[{\"id\": 1}]"] {
            assert!(parse(output).is_err(), "{output}");
        }
    }

    #[test]
    fn an_item_is_the_same_however_it_is_printed() {
        let expected = keys("{\"number\": 1, \"title\": \"a\"}\n{\"number\": 2}\n");
        assert_eq!(expected.len(), 2);
        for output in [
            "[{\"number\":1,\"title\":\"edited\"},{\"number\":2}]",
            "[\r\n  {\r\n    \"number\": 1\r\n  }\r\n][{\"number\": 2}]\r\n",
            "{\n \"number\": 1\n}\n{\n \"number\": 2\n}",
        ] {
            assert_eq!(keys(output), expected, "{output}");
        }
        assert_eq!(keys(" a b \r\n\r\n[c\n"), keys("[\"a b\", \"[c\"]"));
        assert_eq!((keys("12 34\n56").len(), keys("").len(), keys("[]").len()), (2, 0, 0));
    }
}
