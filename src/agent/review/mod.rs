//! Decides whether a final answer is accepted.
//!
//! [`review`] runs these checks in order, and the first that objects decides:
//!
//! - The answer is not a tool call written out as text.
//! - No background job is still busy, and no task is still open.
//! - The user's `--verify` command passes.
//! - The model's own checks have passed, and the code that it changed has been run.
//! - The citations in the answer, and in the files that go with it, were read.
//! - No report in HTML is older than its Markdown.
//! - Under `--until-done`, no task has failed.
//! - The answer fits the user's `--output-schema`.
//!
//! Some objections send the answer back only once, and then become caveats on the accepted answer. The others
//! send it back for as long as the model makes progress, and then pause the session.

mod checks;
mod commands;
mod evidence;
pub mod file_kinds;
mod output_schema;
mod rewrites;
pub mod spelled_call;
mod summary;
mod work;

pub use commands::imports;
pub(super) use evidence::Evidence;
pub use output_schema::OutputSchema;
pub use rewrites::ChangedCheckFile;
pub use summary::SummaryBuilder;
pub(super) use work::has_run_code;

use super::Transcript;
use crate::messages::text::clip;
use crate::messages::{
    BackgroundJob, CitationAudit, CitationStatus, Entry, HeldTask, Limits, MessageKind, Outcome,
    RejectionReason, Task, TaskStatus,
};

/// The most answers in a row that may be sent back with no progress between them.
const MAX_WITHOUT_PROGRESS: usize = 3;
/// The most answers that may be sent back in all, unless `--until-done` is set.
const MAX_SENT_BACK: usize = 10;
const MAX_LISTED_TASKS: usize = 20;

/// An answer that is yet to be accepted.
pub struct DraftAnswer {
    pub text: String,
    /// The check of the citations in the answer, and in the reports and notes that the turn has written.
    pub audit: CitationAudit,
    /// Whether the run has done research, in which case its links are expected to have been read.
    pub is_research: bool,
    /// A sentence about each report in HTML that is older than its Markdown.
    pub outdated_pages: Vec<String>,
    /// The problems found in the changed files, such as a check that was rewritten.
    pub caveats: Vec<String>,
    /// The background jobs that only wait for connections or for input.
    pub servers: Vec<BackgroundJob>,
    /// The other background jobs, which are still running after the wait for them.
    pub busy_jobs: Vec<BackgroundJob>,
}

/// What the agent must do with an answer.
pub enum ReviewOutcome<'a> {
    Accept(Outcome),
    /// The agent stores these entries, and the model continues.
    SendBack(Vec<Entry>),
    /// The agent runs this `--verify` command, and then reviews the answer again.
    Verify(&'a str),
    /// The work is unfinished, and another try would not help.
    Pause(String),
    /// The run pauses for this reason until its jobs have ended.
    AwaitJobs(String),
}

/// Reviews an answer. `tasks` are the run's own. A sub-agent has no tasks and no limits.
pub fn review<'a>(
    transcript: &Transcript,
    mut draft: DraftAnswer,
    tasks: &[HeldTask],
    limits: Option<&'a Limits>,
) -> ReviewOutcome<'a> {
    let review = Review { transcript, evidence: &transcript.evidence, tasks, limits };
    review
        .spelled_call(&draft)
        .or_else(|| review.busy_jobs(&draft))
        .or_else(|| review.open_tasks())
        .or_else(|| review.verification())
        .or_else(|| review.unverified_work())
        .or_else(|| review.citations(&draft))
        .or_else(|| review.outdated_pages(&draft))
        .or_else(|| review.failed_task())
        .or_else(|| review.output_schema(&mut draft))
        .unwrap_or_else(|| review.accept(draft))
}

/// The input of one review. Each check is a method, which returns an outcome if it objects to the answer.
struct Review<'r, 'a> {
    transcript: &'r Transcript,
    evidence: &'r Evidence,
    tasks: &'r [HeldTask],
    limits: Option<&'a Limits>,
}

impl<'a> Review<'_, 'a> {
    fn spelled_call(&self, draft: &DraftAnswer) -> Option<ReviewOutcome<'a>> {
        if !spelled_call::is_tool_call(&draft.text, &self.transcript.prefix()?.tools) {
            return None;
        }
        let problem = "a tool call is written out as text, so nothing was run";
        let advice = "Make the call itself, through your tool-calling interface. If the work is done, answer in words.";
        Some(self.send_back_or_pause(RejectionReason::SpelledCall, problem, advice))
    }

    fn busy_jobs(&self, draft: &DraftAnswer) -> Option<ReviewOutcome<'a>> {
        if draft.busy_jobs.is_empty() {
            return None;
        }
        let jobs = draft.busy_jobs.iter().map(name_of).collect::<Vec<_>>().join(", ");
        if !self.evidence.has_raised(RejectionReason::Jobs) {
            let next = match self.limits {
                Some(_) => {
                    "If you answer in full again, one that listens on a port is ended, and any other is waited for."
                }
                None => {
                    "To wait for it, call system_exec_status with wait_seconds. Otherwise answer in full again."
                }
            };
            let text =
                format!("Still running: {jobs}. End one that is not needed with system_exec_kill. {next}");
            return Some(send_back(RejectionReason::Jobs, text));
        }
        self.limits.map(|_| ReviewOutcome::AwaitJobs(format!("{jobs} has not finished, and runs on")))
    }

    fn open_tasks(&self) -> Option<ReviewOutcome<'a>> {
        let binding = self.tasks.iter().filter(|held| held.is_binding).map(|held| &held.task);
        let open: Vec<&Task> = binding.filter(|task| task.status.is_open()).collect();
        let problem = match open.len() {
            0 => return None,
            1 => "a task is still open".to_owned(),
            number => format!("{number} tasks are still open"),
        };
        let lines: String = open.iter().take(MAX_LISTED_TASKS).map(|task| task.headline() + "\n").collect();
        let advice = "Do the work and mark each completed. Mark one failed or cancelled only if it cannot or need not be done, \
                      and say so. Then answer in full again.";
        Some(self.send_back_or_pause(RejectionReason::OpenTasks, &problem, &(lines + advice)))
    }

    fn verification(&self) -> Option<ReviewOutcome<'a>> {
        let command = self.limits?.verify.as_deref()?;
        match self.evidence.verified.as_ref().filter(|(verified, _)| verified == command) {
            None => Some(ReviewOutcome::Verify(command)),
            Some((_, result)) if result.ok => None,
            Some((_, result)) => {
                let problem = format!("the --verify command `{}` fails", clip(command, 200));
                let details =
                    format!("{}\nMend the cause, not the check. Then answer in full again.", result.text);
                Some(self.send_back_or_pause(RejectionReason::Verify, &problem, &details))
            }
        }
    }

    fn unverified_work(&self) -> Option<ReviewOutcome<'a>> {
        let unverified_work = self.evidence.work.unverified_work();
        let can_run_code = self.tools().any(|tool| matches!(tool, "system_exec" | "python_interpreter"));
        if unverified_work.is_empty()
            || !can_run_code
            || self.evidence.has_raised(RejectionReason::Validation)
        {
            return None;
        }
        let advice = "Run the work, check it against the task and mend what fails, or say plainly what is unverified. \
                      Then answer in full again.";
        Some(send_back(
            RejectionReason::Validation,
            format!("Before you finish: {}. {advice}", unverified_work.join("; ")),
        ))
    }

    fn citations(&self, DraftAnswer { audit, is_research, .. }: &DraftAnswer) -> Option<ReviewOutcome<'a>> {
        let is_fixable = audit.count(CitationStatus::Unread) > 0 || !audit.unfound_quotes.is_empty();
        if !is_research || !is_fixable || self.evidence.has_raised(RejectionReason::Citations) {
            return None;
        }
        let text = include_str!("../prompts/mending.md").replace("{marks}", &audit.warnings().join("\n"));
        Some(send_back(RejectionReason::Citations, text))
    }

    fn outdated_pages(&self, draft: &DraftAnswer) -> Option<ReviewOutcome<'a>> {
        if draft.outdated_pages.is_empty() || self.evidence.has_raised(RejectionReason::Validation) {
            return None;
        }
        let problems = draft.outdated_pages.join("; ");
        let text =
            format!("Before you finish: {problems}. Call save_report again. Then answer in full again.");
        Some(send_back(RejectionReason::Validation, text))
    }

    fn failed_task(&self) -> Option<ReviewOutcome<'a>> {
        let has_failed = |held: &&HeldTask| held.is_binding && held.task.status == TaskStatus::Failed;
        let held = self.tasks.iter().find(has_failed).filter(|_| self.goes_on_until_done())?;
        Some(ReviewOutcome::Pause(format!(
            "a task has failed: {}. Steer the session with `hakase send`, or cancel the task with `hakase board`, and resume",
            held.task.headline()
        )))
    }

    /// Leaves only the JSON as the text of an answer that fits.
    fn output_schema(&self, draft: &mut DraftAnswer) -> Option<ReviewOutcome<'a>> {
        let schema = self.limits?.output_schema.as_deref()?;
        match OutputSchema::parse(schema).and_then(|schema| schema.extract(&draft.text)) {
            Ok(json) => {
                draft.text = json;
                None
            }
            Err(problem) => {
                let details = format!("{problem}\nAnswer with only JSON that fits this schema:\n{schema}");
                Some(self.send_back_or_pause(
                    RejectionReason::Schema,
                    "the answer does not fit the output schema",
                    &details,
                ))
            }
        }
    }

    fn accept(&self, draft: DraftAnswer) -> ReviewOutcome<'a> {
        let mut caveats = self.evidence.work.unverified_work();
        caveats.extend(draft.outdated_pages.into_iter().chain(draft.caveats));
        caveats.extend(self.evidence.sub_agent_caveats.iter().chain(&self.evidence.lasting_caveats).cloned());
        caveats.extend(self.evidence.failed_call.clone());
        let what_happens = if self.limits.is_some() { "is ended with the run" } else { "runs on" };
        for job in &draft.servers {
            let state = if job.has_terminal { "is waiting for input" } else { "is a server" };
            caveats.push(format!("{} {state}, and {what_happens}", name_of(job)));
        }
        caveats.extend(
            draft
                .busy_jobs
                .iter()
                .map(|job| format!("{} had not finished, and {what_happens}", name_of(job))),
        );
        let undone = self.tasks.iter().map(|held| &held.task).filter(|task| !task.status.is_done());
        caveats.extend(undone.map(|task| format!("a task was not done: {}", task.headline())));
        ReviewOutcome::Accept(Outcome::Completed { text: draft.text, caveats, audit: draft.audit })
    }

    /// Sends the answer back for as long as that leads to progress, and then pauses.
    fn send_back_or_pause(&self, reason: RejectionReason, problem: &str, details: &str) -> ReviewOutcome<'a> {
        if self.evidence.attempts_without_progress(self.transcript.loop_detector.new_results)
            > MAX_WITHOUT_PROGRESS
        {
            ReviewOutcome::Pause(format!("{problem}, and the model makes no progress"))
        } else if self.evidence.sent_back >= MAX_SENT_BACK && !self.goes_on_until_done() {
            ReviewOutcome::Pause(format!(
                "{problem} after {MAX_SENT_BACK} more tries; --until-done goes on while there is progress"
            ))
        } else {
            send_back(reason, format!("Your answer is not accepted: {problem}.\n{details}"))
        }
    }

    fn goes_on_until_done(&self) -> bool {
        self.limits.is_some_and(|limits| limits.until_done)
    }

    fn tools(&self) -> impl Iterator<Item = &str> {
        self.transcript.prefix().into_iter().flat_map(|prefix| prefix.tool_names())
    }
}

fn send_back<'a>(reason: RejectionReason, text: String) -> ReviewOutcome<'a> {
    ReviewOutcome::SendBack(vec![Entry::SentBack(reason), Entry::message(MessageKind::Notice, text)])
}

fn name_of(job: &BackgroundJob) -> String {
    format!("job {} (`{}`)", job.process_id, job.command)
}
