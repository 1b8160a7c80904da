//! Decides whether a final answer stands: by the run's tasks, the user's `--verify`, the model's own checks,
//! and its citations.

use std::collections::HashSet;

use super::Transcript;
use super::repetition::hash;
use crate::messages::text::clip;
use crate::messages::{
    Audit, Entry, HeldTask, Launch, Limits, MessageKind, Objection, Outcome, Reading, Task, TaskStatus,
    ToolResult,
};

/// Answers in a row that may be sent back with no progress between them, and in all without `--until-done`.
const MAX_FRUITLESS: usize = 3;
const MAX_SENT_BACK: usize = 10;
const MAX_CHECKS: usize = 8;
const MAX_LISTED_TASKS: usize = 20;

/// An answer that is yet to be accepted.
pub struct Draft {
    pub text: String,
    pub audit: Audit,
    /// The run has done research, so links are expected to have been read.
    pub is_research: bool,
}

pub enum Verdict<'a> {
    Accept(Outcome),
    /// Store these, and the model goes on.
    SendBack(Vec<Entry>),
    Verify(&'a str),
    /// The work is unfinished, and another try would not help.
    Pause(String),
}

/// A fold over one turn.
#[derive(Default)]
pub(super) struct Evidence {
    /// The commands that the model marked as validation, each with how its last run stands.
    checks: Vec<(String, Standing)>,
    has_pointed_out: bool,
    has_questioned_sources: bool,
    pub(super) has_mentioned_jobs: bool,
    /// The caveats of sub-agents, until a check of this agent's own passes.
    inherited: Vec<String>,
    /// Caveats that nothing takes back.
    remarks: Vec<String>,
    /// The user's command and its result, for the last reply.
    verified: Option<(String, ToolResult)>,
    verify_outputs: HashSet<u64>,
    has_new_output: bool,
    sent_back: usize,
    fruitless: usize,
    /// As of the last answer that was sent back.
    discoveries: usize,
    has_acted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Passed,
    Failed,
    /// It passed, and a file has been edited since.
    Stale,
}

impl Evidence {
    pub fn replied(&mut self) {
        (self.verified, self.has_new_output) = (None, false);
    }

    pub fn take_result(&mut self, result: &ToolResult) {
        self.has_acted |= result.ok;
        self.remarks
            .extend(result.abandons.iter().map(|task| format!("a task was deleted, not done: {task}")));
        // A check may write reports or caches, which says nothing against the others.
        if result.wrote.is_some() || (!result.changed.is_empty() && result.validates.is_none()) {
            self.edited();
        }
        if let Some(command) = &result.validates {
            self.inherited.retain(|_| !result.ok);
            self.checks.retain(|(other, _)| other != command);
            self.checks.push((command.clone(), if result.ok { Standing::Passed } else { Standing::Failed }));
            // A failure is never crowded out by checks that passed.
            let spare =
                self.checks.iter().position(|(_, standing)| *standing != Standing::Failed).unwrap_or(0);
            if self.checks.len() > MAX_CHECKS {
                self.checks.remove(spare);
            }
        }
    }

    pub fn take_report(&mut self, has_edited: bool, caveats: Vec<String>) {
        self.inherited.extend(caveats.into_iter().map(|caveat| format!("in a sub-agent, {caveat}")));
        self.inherited.truncate(MAX_CHECKS);
        if has_edited {
            self.edited();
        }
    }

    fn edited(&mut self) {
        let passed = self.checks.iter_mut().filter(|(_, standing)| *standing == Standing::Passed);
        passed.for_each(|(_, standing)| *standing = Standing::Stale);
    }

    pub fn take_verification(&mut self, command: String, result: ToolResult) {
        self.has_new_output = self.verify_outputs.insert(hash(without_times(&result.text)));
        self.verified = Some((command, result));
    }

    pub fn take_objection(&mut self, objection: Objection, discoveries: usize) {
        match objection {
            Objection::Validation => self.has_pointed_out = true,
            Objection::Citations => self.has_questioned_sources = true,
            Objection::Jobs => self.has_mentioned_jobs = true,
            Objection::OpenTasks | Objection::Verify => {
                (self.fruitless, self.sent_back) = (self.fruitless_now(discoveries), self.sent_back + 1);
                (self.discoveries, self.has_acted) = (discoveries, false);
            }
        }
    }

    /// After a pause or a word from the user, the model gets its tries again, and `--verify` is run afresh.
    pub fn start_over(&mut self) {
        (self.sent_back, self.fruitless, self.verified) = (0, 0, None);
    }

    /// A check's output may change by itself, as with a time in it, so that counts only after a call has succeeded.
    fn fruitless_now(&self, discoveries: usize) -> usize {
        let has_progressed = discoveries > self.discoveries || (self.has_acted && self.has_new_output);
        if has_progressed { 0 } else { self.fruitless + 1 }
    }

    fn doubts(&self) -> Vec<String> {
        let doubt = |(command, standing): &(String, Standing)| match standing {
            Standing::Passed => None,
            Standing::Failed => Some(format!("the validation `{}` failed", clip(command, 200))),
            Standing::Stale => {
                Some(format!("the validation `{}` is stale: it ran before the last edit", clip(command, 200)))
            }
        };
        self.checks.iter().filter_map(doubt).collect()
    }
}

/// The words of a check's output, but for durations, clock times and long numbers, which differ in every run.
fn without_times(output: &str) -> Vec<&str> {
    let is_time = |word: &&str| {
        let has_unit =
            word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && b".:sm".contains(&pair[1]));
        has_unit || word.bytes().filter(u8::is_ascii_digit).count() > 5
    };
    output.split_whitespace().filter(|word| !is_time(word)).collect()
}

/// `tasks` are the run's own, and `jobs` are still running. A sub-agent has no tasks and no limits.
pub fn review<'a>(
    transcript: &Transcript,
    Draft { text, audit, is_research }: Draft,
    tasks: &[HeldTask],
    jobs: &[Launch],
    limits: Option<&'a Limits>,
) -> Verdict<'a> {
    let evidence = &transcript.evidence;
    let send_back = |objection, text: String| {
        Verdict::SendBack(vec![Entry::SentBack(objection), Entry::message(MessageKind::Notice, text)])
    };
    let insist = |objection, trouble: String, details: String| {
        if evidence.fruitless_now(transcript.repetition.discoveries) > MAX_FRUITLESS {
            Verdict::Pause(format!("{trouble}, and the model makes no progress"))
        } else if evidence.sent_back >= MAX_SENT_BACK && !limits.is_some_and(|limits| limits.until_done) {
            Verdict::Pause(format!(
                "{trouble} after {MAX_SENT_BACK} more tries; --until-done goes on while there is progress"
            ))
        } else {
            send_back(objection, format!("Your answer is not accepted: {trouble}.\n{details}"))
        }
    };

    let jobs: Vec<String> =
        jobs.iter().map(|job| format!("job {} (`{}`)", job.process_id, job.command)).collect();
    let fate = if limits.is_some() { "is ended with the run" } else { "runs on" };
    if !jobs.is_empty() && !evidence.has_mentioned_jobs {
        let advice =
            "To wait for one, call system_exec_status with wait_seconds. Otherwise answer in full again";
        return send_back(
            Objection::Jobs,
            format!("Still running: {}. {advice}, and each {fate}.", jobs.join(", ")),
        );
    }

    let open: Vec<&Task> = tasks
        .iter()
        .filter(|held| held.is_binding)
        .map(|held| &held.task)
        .filter(|task| task.status.is_open())
        .collect();
    if !open.is_empty() {
        let lines: String = open.iter().take(MAX_LISTED_TASKS).map(|task| task.headline() + "\n").collect();
        let trouble = if open.len() == 1 {
            "a task is still open".to_owned()
        } else {
            format!("{} tasks are still open", open.len())
        };
        let advice = "Do the work and mark each completed. Mark one failed or cancelled only if it cannot or need not be done, \
                      and say so. Then answer in full again.";
        return insist(Objection::OpenTasks, trouble, lines + advice);
    }
    if let Some(command) = limits.and_then(|limits| limits.verify.as_deref()) {
        match evidence.verified.as_ref().filter(|(verified, _)| verified == command) {
            None => return Verdict::Verify(command),
            Some((_, result)) if result.ok => {}
            Some((_, result)) => {
                let details =
                    format!("{}\nMend the cause, not the check. Then answer in full again.", result.text);
                return insist(
                    Objection::Verify,
                    format!("the --verify command `{}` fails", clip(command, 200)),
                    details,
                );
            }
        }
    }
    let mut caveats = evidence.doubts();
    if !caveats.is_empty() && !evidence.has_pointed_out {
        let advice = "Mend what fails and run the check again, or say plainly what is unverified. Then answer in full again.";
        return send_back(
            Objection::Validation,
            format!("Before you finish: {}. {advice}", caveats.join("; ")),
        );
    }
    let is_mendable = audit.count(Reading::Unread) > 0 || !audit.unfound_quotes.is_empty();
    if is_research && is_mendable && !evidence.has_questioned_sources {
        let marks = audit.marks().join("\n");
        return send_back(
            Objection::Citations,
            include_str!("prompts/mending.md").replace("{marks}", &marks),
        );
    }
    let has_failed = |held: &&HeldTask| held.is_binding && held.task.status == TaskStatus::Failed;
    if let Some(held) =
        tasks.iter().find(has_failed).filter(|_| limits.is_some_and(|limits| limits.until_done))
    {
        return Verdict::Pause(format!(
            "a task has failed: {}. Steer the session with `hakase send`, or cancel the task with `hakase board`, and resume",
            held.task.headline()
        ));
    }
    let undone = tasks.iter().map(|held| &held.task).filter(|task| !task.status.is_done());
    caveats.extend(evidence.inherited.iter().chain(&evidence.remarks).cloned());
    caveats.extend(jobs.iter().map(|job| format!("{job} had not finished, and {fate}")));
    caveats.extend(undone.map(|task| format!("a task was not done: {}", task.headline())));
    Verdict::Accept(Outcome::Completed { text, caveats, audit })
}
