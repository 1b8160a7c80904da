//! Writes the instructions for a job's run, and judges the answer that the run gives.
//!
//! A *digest* is the answer of a run, as it is sent to the user. The model can mark it with `[SILENT]` if there is
//! nothing to report, with `[FAILED]` if it could not do the job, and with `[END JOB]` if the job is no longer
//! needed.

use std::collections::HashMap;

use super::{Zone, sources, watch};
use crate::journal::{Journal, Result, ScheduleTx, Selection};
use crate::messages::text::{clip_bytes, one_line};
use crate::messages::{
    CitationStatus, CronJob, CronRun, DeliveredFile, Entry, Outcome, RunStatus, Seq, SessionId, Timestamp,
    ToolResult,
};
use crate::report;

const SILENT: &str = "[SILENT]";
const FAILED: &str = "[FAILED]";
const END_JOB: &str = "[END JOB]";
/// An answer with more characters than this beside the silent marker counts as a report.
const MAX_SILENT_CHARS: usize = 60;

/// The judged result of a job's run.
#[derive(Clone)]
pub struct RunSummary {
    pub status: RunStatus,
    /// Why the run did not succeed.
    pub reason: Option<String>,
    pub text: String,
    /// Warnings about the text: what the session's entries show against it.
    pub marks: Vec<String>,
    /// The addresses that the answer cites, except those that could not be read.
    pub sources: Vec<String>,
    /// Whether the run failed only because a source could not be read, which may be temporary.
    pub is_source_at_fault: bool,
    /// Whether the run says that the job has served its purpose.
    pub ends_job: bool,
    /// The charts and files that go with the text.
    pub files: Vec<DeliveredFile>,
}

/// Returns the instructions for a run, with the job's last digest and the sources that it has reported. Those two
/// take at most `max_bytes` together.
pub fn briefing(
    tx: &ScheduleTx,
    job: &CronJob,
    run: &CronRun,
    now: Timestamp,
    max_bytes: usize,
) -> Result<String> {
    let zone = Zone::stored(&job.zone);
    if let Some(item) = run.session.as_ref().map(|session| tx.item_of(session)).transpose()?.flatten() {
        let instructions = include_str!("item_briefing.md").trim_end();
        let item = watch::untrusted(&clip_bytes(&item, max_bytes));
        return Ok(format!("{instructions} It is {}.\n\nThe item:\n{item}", zone.format(now)));
    }
    let late = if run.is_late {
        format!(", and the run was planned for {}", zone.format(run.planned))
    } else {
        String::new()
    };
    let mut text = format!("{} It is {}{late}.", include_str!("briefing.md").trim_end(), zone.format(now));
    if let Some((at, digest)) = tx.last_digest(&job.id)? {
        let digest = clip_bytes(&digest, max_bytes / 2).replace("</last_digest", "<\\/last_digest");
        text += &format!(
            "\n\nYour last digest, of {}, as a record:\n<last_digest>\n{digest}\n</last_digest>",
            zone.format(at)
        );
    } else {
        text +=
            " The job has no earlier digest, so the user has been told of nothing yet, however old it is.";
    }
    let sources = tx.reported(&job.id)?;
    let mut bytes_left = max_bytes / 2;
    let mut listed: Vec<&str> = Vec::new();
    for url in &sources {
        let Some(rest) = bytes_left.checked_sub(url.len() + 1) else { break };
        bytes_left = rest;
        listed.push(url);
    }
    if !listed.is_empty() {
        let more = if listed.len() < sources.len() { "\n(older ones are left out)" } else { "" };
        text += &format!(
            "\n\nSources that you have already reported. A feed or an index among them may have new items:\n{}{more}",
            listed.join("\n")
        );
    }
    if let Some(session) = &run.session {
        text += &watch::briefing(tx, job, session, max_bytes)?;
    }
    Ok(text)
}

impl RunSummary {
    /// Returns the result of a run that has ended before its session began, since its watch could not be read.
    pub fn of_unread_source(reason: String) -> Self {
        Self {
            status: RunStatus::Failed,
            reason: Some(reason),
            text: String::new(),
            marks: Vec::new(),
            sources: Vec::new(),
            is_source_at_fault: true,
            ends_job: false,
            files: Vec::new(),
        }
    }

    /// Judges a run by its outcome and its entries. An answer counts as a success only if the entries do not
    /// contradict it.
    pub fn of(journal: &Journal, session: &SessionId, outcome: &Outcome) -> Result<Self> {
        let (text, ends_job) = without_end_marker(outcome.text().trim());
        let text = text.as_str();
        let visits = sources::failed(journal, session, Seq::START)?;
        let unread = visits.lines();
        let mut is_source_at_fault = false;
        let failure = match outcome {
            Outcome::Completed { .. } if text.is_empty() => Some("the model gave no answer".to_owned()),
            Outcome::Completed { .. } => unresolved_refusal(journal, session)?.or_else(|| {
                let lead = match visits.has_read_any() {
                    false => "no source could be read",
                    true if is_silent(text) || admitted_failure(text).is_some() => {
                        "a source could not be read, so there may be news"
                    }
                    true => return admitted_failure(text),
                };
                is_source_at_fault = !unread.is_empty();
                is_source_at_fault
                    .then(|| format!("{lead}: {}", unread.join("; ")))
                    .or_else(|| admitted_failure(text))
            }),
            _ => outcome.reason().map(str::to_owned),
        };
        let status = match (outcome, &failure) {
            (Outcome::Completed { .. }, None) if is_silent(text) => RunStatus::Silent,
            (Outcome::Completed { .. }, None) => RunStatus::Ok,
            (Outcome::Completed { .. } | Outcome::Failed { .. }, _) => RunStatus::Failed,
            _ => RunStatus::Paused,
        };
        // The user is told of the end, so a silent run cannot end its job.
        let ends_job = ends_job && status == RunStatus::Ok;
        let text = match status {
            RunStatus::Silent => format!("Nothing to report: {text}"),
            _ if ends_job => format!("{text}\n\nWith this, the job has ended."),
            _ => text.to_owned(),
        };
        let marks = outcome.warnings_with(&unread);
        let cited = outcome
            .audit()
            .citations
            .into_iter()
            .filter(|citation| citation.status != CitationStatus::Failed);
        let sources = cited.map(|citation| citation.url).collect();
        Ok(Self {
            status,
            reason: failure,
            text,
            marks,
            sources,
            is_source_at_fault,
            ends_job,
            files: Vec::new(),
        })
    }

    /// Returns whether a failed run's answer says more than that there is nothing to report, or that the job could
    /// not be done.
    pub fn has_news(&self) -> bool {
        self.status == RunStatus::Failed
            && !self.text.is_empty()
            && !is_silent(&self.text)
            && admitted_failure(&self.text).is_none()
    }

    /// Returns the text of the file that records this run.
    pub fn markdown(&self, job: &CronJob, run: &CronRun, started: Timestamp, now: Timestamp) -> String {
        let zone = Zone::stored(&job.zone);
        let name = if job.name.is_empty() { String::new() } else { format!(" ({})", job.name) };
        let facts = [
            ("Schedule", Some(format!("`{}` in {}", job.schedule, job.zone))),
            ("Planned", run.is_late.then(|| format!("{} (this run is late)", zone.rfc3339(run.planned)))),
            ("Started", Some(zone.rfc3339(started))),
            ("Finished", Some(zone.rfc3339(now))),
            ("Status", Some(self.status.name().to_owned())),
            ("Reason", self.reason.as_ref().map(|reason| one_line(reason, 1000))),
            ("Session", run.session.as_ref().map(ToString::to_string)),
        ];
        let facts: String = facts
            .iter()
            .filter_map(|(label, fact)| Some(format!("- **{label}:** {}\n", fact.as_ref()?)))
            .collect();
        // The file lies in outputs/cron, and the text's links start from the workspace.
        let mut linked = report::mentioned_files(&self.text);
        linked.retain(|file| !file.starts_with(['/', '.']));
        let text = report::with_links_from_below(&self.text, 2, &linked);
        format!("# Cron Job {}{name}\n\n{facts}\n{}{}", job.id, text, marks(&self.marks))
            .trim_end()
            .to_owned()
            + "\n"
    }
}

/// Formats the warnings as they appear below a digest.
pub fn marks(marks: &[String]) -> String {
    let lines: String = marks.iter().map(|mark| format!("\n- {mark}")).collect();
    if lines.is_empty() { lines } else { format!("\n\nNot borne out by the record:\n{lines}") }
}

/// Returns whether an answer says that there is nothing to report. One that only mentions the marker, as in a
/// quotation from a page, is not silent.
pub fn is_silent(text: &str) -> bool {
    let text = text.to_uppercase();
    let bare = without_emphasis(&text);
    let rest = bare.strip_prefix(SILENT).or(bare.strip_suffix(SILENT));
    rest.is_some_and(|rest| rest.chars().count() <= MAX_SILENT_CHARS && !rest.contains("://"))
}

/// Trims the Markdown emphasis and the full stop that models put around a marker.
fn without_emphasis(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "*_`.".contains(c))
}

/// Returns the text without the marker that ends a job, and whether a line began or ended with that marker.
fn without_end_marker(text: &str) -> (String, bool) {
    let is_marked = |line: &str| {
        let bare = without_emphasis(line);
        !line.starts_with('>') && (bare.starts_with(END_JOB) || bare.ends_with(END_JOB))
    };
    if !text.lines().any(is_marked) {
        return (text.to_owned(), false);
    }
    let rest = text.replace(&format!("**{END_JOB}**"), "").replace(END_JOB, "");
    (if rest.trim().is_empty() { "The job's goal is reached." } else { rest.trim() }.to_owned(), true)
}

/// Returns the model's reason, if its answer opens with the marker of a failure.
fn admitted_failure(text: &str) -> Option<String> {
    let (marker, rest) = text.trim_start_matches(['*', '_', '`', '#', ' ']).split_at_checked(FAILED.len())?;
    let reason = one_line(rest.trim_start_matches(['*', '_', '`', ':']), 300);
    marker
        .eq_ignore_ascii_case(FAILED)
        .then(|| format!("the model says that it could not do the job: {reason}"))
}

/// Returns why the run cannot have done its job, whatever it says: a call was refused or could not start its
/// program, and nothing worked after that.
fn unresolved_refusal(journal: &Journal, session: &SessionId) -> Result<Option<String>> {
    let mut refusals = HashMap::new();
    journal.scan(session, Selection::Kinds(&["call_finished"], Seq::START), |record| match record.entry {
        Entry::CallFinished { tool, result, .. } if result.was_refused || lacked_program(&result) => {
            let what = if result.was_refused { "was refused" } else { "could not start its program" };
            refusals.insert(
                record.agent,
                format!("{tool} {what}, and nothing worked after that: {}", one_line(&result.text, 200)),
            );
        }
        // Neither a change to the task board nor a sub-agent's report makes up for a refusal.
        Entry::CallFinished { tool, result, .. }
            if result.ok && !matches!(tool.as_str(), "task" | "delegate_task") =>
        {
            refusals.retain(|agent, _| *agent != record.agent && !record.agent.is_orchestrator());
        }
        _ => {}
    })?;
    Ok(refusals.into_values().min())
}

/// Returns whether the shell could not find or execute a program. Any other exit code may be an answer, as grep's 1
/// is.
fn lacked_program(result: &ToolResult) -> bool {
    !result.ok && result.text.lines().any(|line| matches!(line, "[exit code 126]" | "[exit code 127]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_is_the_marker_is_silent() {
        assert!(["[SILENT]", " **[silent]**.\n", "Nothing new today. [SILENT]"].into_iter().all(is_silent));
        assert!(
            !["A page says [SILENT] here.", "[SILENT] https://a.test is new", "silent"]
                .into_iter()
                .any(is_silent)
        );
    }
}
