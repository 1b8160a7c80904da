//! Decides whether a final answer stands: by the run's jobs and tasks, the user's `--verify`, the model's own
//! checks, and the citations in the answer and in the files that go with it.

mod checks;
mod commands;
mod evidence;
pub mod file_kinds;
mod rewrites;
mod spelled_call;
mod work;

pub use commands::imports;
pub(super) use evidence::Evidence;
pub use rewrites::Suspect;
pub(super) use work::has_run_code;

use super::Transcript;
use crate::messages::text::clip;
use crate::messages::{
    BackgroundJob, CitationAudit, Entry, HeldTask, Limits, MessageKind, Outcome, Reading, RejectionReason,
    Task, TaskStatus,
};

/// Answers in a row that may be sent back with no progress between them, and in all without `--until-done`.
const MAX_FRUITLESS: usize = 3;
const MAX_SENT_BACK: usize = 10;
const MAX_LISTED_TASKS: usize = 20;

/// An answer that is yet to be accepted.
pub struct Draft {
    pub text: String,
    /// Of the answer, and of the reports and notes that the turn has written.
    pub audit: CitationAudit,
    /// The run has done research, so links are expected to have been read.
    pub is_research: bool,
    /// What a look at the changed files has shown, such as a check that was rewritten.
    pub caveats: Vec<String>,
    /// The background jobs that only wait for connections, and the others that have outlasted the wait for them.
    pub servers: Vec<BackgroundJob>,
    pub busy_jobs: Vec<BackgroundJob>,
}

pub enum ReviewOutcome<'a> {
    Accept(Outcome),
    /// Store these, and the model goes on.
    SendBack(Vec<Entry>),
    Verify(&'a str),
    /// The work is unfinished, and another try would not help.
    Pause(String),
    /// The run pauses for this reason, which passes when its jobs have ended.
    AwaitJobs(String),
}

/// `tasks` are the run's own. A sub-agent has no tasks and no limits.
pub fn review<'a>(
    transcript: &Transcript,
    draft: Draft,
    tasks: &[HeldTask],
    limits: Option<&'a Limits>,
) -> ReviewOutcome<'a> {
    let review = Review { transcript, evidence: &transcript.evidence, tasks, limits };
    review
        .spelled_call(&draft)
        .or_else(|| review.busy_jobs(&draft))
        .or_else(|| review.open_tasks())
        .or_else(|| review.verification())
        .or_else(|| review.doubts())
        .or_else(|| review.citations(&draft))
        .or_else(|| review.failed_task())
        .unwrap_or_else(|| review.accept(draft))
}

/// Each of its methods gives a verdict if it has an objection.
struct Review<'r, 'a> {
    transcript: &'r Transcript,
    evidence: &'r Evidence,
    tasks: &'r [HeldTask],
    limits: Option<&'a Limits>,
}

impl<'a> Review<'_, 'a> {
    fn spelled_call(&self, draft: &Draft) -> Option<ReviewOutcome<'a>> {
        if !spelled_call::is_in(&draft.text, &self.transcript.pin()?.tools) {
            return None;
        }
        let trouble = "a tool call is written out as text, so nothing was run";
        let advice = "Make the call itself, through your tool-calling interface. If the work is done, answer in words.";
        Some(self.insist(RejectionReason::SpelledCall, trouble, advice))
    }

    fn busy_jobs(&self, draft: &Draft) -> Option<ReviewOutcome<'a>> {
        if draft.busy_jobs.is_empty() {
            return None;
        }
        let jobs = draft.busy_jobs.iter().map(name_of).collect::<Vec<_>>().join(", ");
        if !self.evidence.has_raised(RejectionReason::Jobs) {
            let prospect = match self.limits {
                Some(_) => {
                    "If you answer in full again, one that listens on a port is ended, and any other is waited for."
                }
                None => {
                    "To wait for it, call system_exec_status with wait_seconds. Otherwise answer in full again."
                }
            };
            let text = format!(
                "Still running: {jobs}. End one that is not needed with system_exec_kill. {prospect}"
            );
            return Some(send_back(RejectionReason::Jobs, text));
        }
        self.limits.map(|_| ReviewOutcome::AwaitJobs(format!("{jobs} has not finished, and runs on")))
    }

    fn open_tasks(&self) -> Option<ReviewOutcome<'a>> {
        let binding = self.tasks.iter().filter(|held| held.is_binding).map(|held| &held.task);
        let open: Vec<&Task> = binding.filter(|task| task.status.is_open()).collect();
        let trouble = match open.len() {
            0 => return None,
            1 => "a task is still open".to_owned(),
            number => format!("{number} tasks are still open"),
        };
        let lines: String = open.iter().take(MAX_LISTED_TASKS).map(|task| task.headline() + "\n").collect();
        let advice = "Do the work and mark each completed. Mark one failed or cancelled only if it cannot or need not be done, \
                      and say so. Then answer in full again.";
        Some(self.insist(RejectionReason::OpenTasks, &trouble, &(lines + advice)))
    }

    fn verification(&self) -> Option<ReviewOutcome<'a>> {
        let command = self.limits?.verify.as_deref()?;
        match self.evidence.verified.as_ref().filter(|(verified, _)| verified == command) {
            None => Some(ReviewOutcome::Verify(command)),
            Some((_, result)) if result.ok => None,
            Some((_, result)) => {
                let trouble = format!("the --verify command `{}` fails", clip(command, 200));
                let details =
                    format!("{}\nMend the cause, not the check. Then answer in full again.", result.text);
                Some(self.insist(RejectionReason::Verify, &trouble, &details))
            }
        }
    }

    fn doubts(&self) -> Option<ReviewOutcome<'a>> {
        let doubts = self.evidence.work.doubts();
        let can_run_code = self.tools().any(|tool| matches!(tool, "system_exec" | "python_interpreter"));
        if doubts.is_empty() || !can_run_code || self.evidence.has_raised(RejectionReason::Validation) {
            return None;
        }
        let advice = "Run the work, check it against the task and mend what fails, or say plainly what is unverified. \
                      Then answer in full again.";
        Some(send_back(
            RejectionReason::Validation,
            format!("Before you finish: {}. {advice}", doubts.join("; ")),
        ))
    }

    fn citations(&self, Draft { audit, is_research, .. }: &Draft) -> Option<ReviewOutcome<'a>> {
        let is_mendable = audit.count(Reading::Unread) > 0 || !audit.unfound_quotes.is_empty();
        if !is_research || !is_mendable || self.evidence.has_raised(RejectionReason::Citations) {
            return None;
        }
        let text = include_str!("../prompts/mending.md").replace("{marks}", &audit.marks().join("\n"));
        Some(send_back(RejectionReason::Citations, text))
    }

    fn failed_task(&self) -> Option<ReviewOutcome<'a>> {
        let has_failed = |held: &&HeldTask| held.is_binding && held.task.status == TaskStatus::Failed;
        let held = self.tasks.iter().find(has_failed).filter(|_| self.goes_on_until_done())?;
        Some(ReviewOutcome::Pause(format!(
            "a task has failed: {}. Steer the session with `hakase send`, or cancel the task with `hakase board`, and resume",
            held.task.headline()
        )))
    }

    fn accept(&self, draft: Draft) -> ReviewOutcome<'a> {
        let mut caveats = self.evidence.work.doubts();
        caveats.extend(draft.caveats);
        caveats.extend(self.evidence.inherited.iter().chain(&self.evidence.remarks).cloned());
        let fate = if self.limits.is_some() { "is ended with the run" } else { "runs on" };
        caveats.extend(draft.servers.iter().map(|job| format!("{} is a server, and {fate}", name_of(job))));
        caveats.extend(
            draft.busy_jobs.iter().map(|job| format!("{} had not finished, and {fate}", name_of(job))),
        );
        let undone = self.tasks.iter().map(|held| &held.task).filter(|task| !task.status.is_done());
        caveats.extend(undone.map(|task| format!("a task was not done: {}", task.headline())));
        ReviewOutcome::Accept(Outcome::Completed { text: draft.text, caveats, audit: draft.audit })
    }

    /// Sends the answer back for as long as that leads to progress, and then pauses.
    fn insist(&self, objection: RejectionReason, trouble: &str, details: &str) -> ReviewOutcome<'a> {
        if self.evidence.fruitless_now(self.transcript.repetition.discoveries) > MAX_FRUITLESS {
            ReviewOutcome::Pause(format!("{trouble}, and the model makes no progress"))
        } else if self.evidence.sent_back >= MAX_SENT_BACK && !self.goes_on_until_done() {
            ReviewOutcome::Pause(format!(
                "{trouble} after {MAX_SENT_BACK} more tries; --until-done goes on while there is progress"
            ))
        } else {
            send_back(objection, format!("Your answer is not accepted: {trouble}.\n{details}"))
        }
    }

    fn goes_on_until_done(&self) -> bool {
        self.limits.is_some_and(|limits| limits.until_done)
    }

    fn tools(&self) -> impl Iterator<Item = &str> {
        self.transcript.pin().into_iter().flat_map(|pin| &pin.tools).map(|tool| tool.name.as_str())
    }
}

fn send_back<'a>(objection: RejectionReason, text: String) -> ReviewOutcome<'a> {
    ReviewOutcome::SendBack(vec![Entry::SentBack(objection), Entry::message(MessageKind::Notice, text)])
}

fn name_of(job: &BackgroundJob) -> String {
    format!("job {} (`{}`)", job.process_id, job.command)
}
