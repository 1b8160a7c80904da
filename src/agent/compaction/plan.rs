//! Chooses the mildest compaction that leaves room to work.
//!
//! The planner tries each candidate on a copy of the conversation, and takes the first that brings it under a
//! target size. The targets lie below the threshold, so that one compaction is not followed at once by
//! another.

use super::{ContextItems, ContextWindow, SummaryInput, TokenEstimator};
use crate::agent::Transcript;
use crate::agent::context_item::{ContextItem, Kind, weigh_text};
use crate::messages::text::clip_bytes;
use crate::messages::{Compaction, Entry, MessageKind, Seq, Summary, Task};

const MAX_OVERFLOWS: usize = 5;
const MAX_KEPT_STEPS: usize = 8;
const MAX_HAND_OFF_TOKENS: u64 = 3_000;
/// No result or message is cut to less than this.
const MIN_CUT_BYTES: usize = 600;
/// The most that the last steps, which are kept whole, may take. This and the next three are percentages of
/// the threshold.
const KEPT_SHARE: u64 = 40;
/// The most that a conversation should keep after a snip.
const AFTER_SNIP: u64 = 75;
/// The most that it should keep after a summary.
const AFTER_HAND_OFF: u64 = 90;
/// The most that it should keep after a huge message is cut.
const AFTER_CUT: u64 = 65;

/// What to do about a conversation that may be too long.
pub enum CompactionDecision {
    /// The conversation stays as it is.
    Keep,
    /// Storing this entry makes enough room, with no model call.
    Snip(Entry),
    /// A model must first write a summary.
    HandOff(SummaryPlan),
    /// No compaction can make enough room, for this reason.
    Impossible(String),
}

/// A compaction that lacks only the text of its summary.
pub struct SummaryPlan {
    compaction: Compaction,
    pub input: SummaryInput,
    /// The tokens of the compacted request without the summary's text.
    base_tokens: u64,
    /// The tokens that each byte of the summary adds.
    density: f64,
}

impl SummaryPlan {
    /// Completes the compaction with the summary that was written, and returns the entry to store.
    pub fn into_entry(mut self, written: Summary) -> Entry {
        let text = clip_bytes(written.text.trim(), self.input.hand_off_bytes).into_owned();
        self.compaction.tokens_after = self.base_tokens + (weigh_text(&text) as f64 * self.density) as u64;
        self.compaction.hand_off =
            self.compaction.hand_off.map(|planned| Summary { text, tasks: planned.tasks, ..written });
        Entry::Compacted(self.compaction)
    }
}

impl Transcript {
    /// Returns the estimated tokens of the next request.
    pub fn tokens(&self) -> u64 {
        self.estimator.tokens(self.context.weight())
    }

    /// Returns the context window that an overflow has revealed for this model.
    pub fn learnt_window(&self, model: &str) -> Option<u64> {
        self.estimator.learnt_window(model)
    }

    /// Returns the entry that records an overflow of the next request. `reported` is the window that the
    /// server's error names, and `assumed` is the one that the request was made for.
    pub fn overflow(&self, model: &str, reported: Option<u64>, assumed: Option<u64>) -> Entry {
        self.estimator.after_overflow(model, reported, assumed, self.context.weight())
    }

    /// Returns whether the conversation must be compacted before the next request.
    pub fn needs_compaction(&self, window: ContextWindow) -> bool {
        self.estimator.overflows >= MAX_OVERFLOWS || self.tokens() > window.threshold()
    }

    /// Chooses how to compact a conversation that needs it.
    pub fn plan_compaction(&self, window: ContextWindow, open_tasks: &[Task]) -> CompactionDecision {
        let remedy = "Use a model with a larger window, raise \"context_tokens\" or the server's window, or start a \
                      new session with a shorter request";
        if self.estimator.overflows >= MAX_OVERFLOWS {
            return CompactionDecision::Impossible(format!(
                "the server found the conversation too long for the model's context window {MAX_OVERFLOWS} times in a \
                 row, however far it was compacted. {remedy}"
            ));
        }
        let planner = Planner::new(self, window, open_tasks);
        let [unfinished, latest] = planner.request_starts;
        let usual_target = planner.share(AFTER_HAND_OFF);
        let loose_target = window.tokens / 10 * 9 - window.reserve;
        if let Some(compaction) = planner.try_snip().or_else(|| planner.try_summary(unfinished, usual_target))
        {
            return planner.decide(compaction);
        }
        if window.fits(planner.tokens) {
            return CompactionDecision::Keep;
        }
        // A large request leaves less room than the usual target. A part of the request is given up only if
        // there is otherwise no room at all.
        let plan_for = |request| {
            (planner.try_summary(request, loose_target))
                .or_else(|| planner.try_cut(request, CutScope::Results, usual_target))
                .or_else(|| planner.try_cut(request, CutScope::Results, loose_target))
                .or_else(|| planner.try_cut(request, CutScope::ResultsAndMessages, planner.share(AFTER_CUT)))
                .or_else(|| planner.try_cut(request, CutScope::ResultsAndMessages, loose_target))
        };
        match plan_for(unfinished).or_else(|| plan_for(latest)) {
            Some(compaction) => planner.decide(compaction),
            None => CompactionDecision::Impossible(format!(
                "compaction frees too little: the system prompt, the tools and the request leave no room to work in a \
                 context window of {} tokens. {remedy}",
                window.tokens
            )),
        }
    }

    /// Plans the snip that the user has asked for. It leaves the last two turns whole.
    pub fn snip_on_request(&self, window: ContextWindow) -> CompactionDecision {
        if self.unfinished_calls().next().is_some() {
            return CompactionDecision::Impossible(
                "the last turn was cut off in a call; let it go on first".to_owned(),
            );
        }
        let Some(&(keeps_from, _)) = self.cut_points().first() else { return CompactionDecision::Keep };
        Planner::new(self, window, &[]).decide(Compaction { keeps_from, ..Compaction::default() })
    }

    /// Plans the summary that the user has asked for. It leaves the last two turns whole, or less if there
    /// would otherwise be nothing to summarize.
    pub fn hand_off_on_request(&self, window: ContextWindow, open_tasks: &[Task]) -> Option<SummaryPlan> {
        let planner = Planner::new(self, window, open_tasks);
        let mut plans =
            self.cut_points().into_iter().map(|(step, request)| planner.summarize_before(step, request));
        match planner.decide(plans.find(|plan| plan.hand_off.is_some())?) {
            CompactionDecision::HandOff(plan) => Some(plan),
            _ => None,
        }
    }

    /// Returns where the kept steps and the kept messages would begin, to keep two turns, one turn, or only
    /// the last step.
    fn cut_points(&self) -> Vec<(Seq, Seq)> {
        let history = || self.context.history.iter().rev();
        let prompts: Vec<Seq> =
            history().filter(|item| item.is(MessageKind::Prompt)).take(2).map(|prompt| prompt.seq).collect();
        let last_step = history().find(|item| item.reply().is_some());
        let turns = prompts.into_iter().rev().map(|prompt| (prompt, prompt.min(self.last_completed)));
        turns.chain(last_step.map(|step| (step.seq, self.last_completed))).collect()
    }
}

/// What a cut may shorten.
#[derive(Clone, Copy, PartialEq)]
enum CutScope {
    Results,
    ResultsAndMessages,
}

/// Tries out compactions of one conversation.
struct Planner<'a> {
    context: &'a ContextItems,
    estimator: &'a TokenEstimator,
    threshold: u64,
    tokens: u64,
    /// The entries of the last steps' replies, the newest first.
    last_steps: Vec<Seq>,
    /// The two places at which the current request may be said to begin. The first is after the last
    /// completed answer. The second, which keeps less, is the last prompt.
    request_starts: [Seq; 2],
    /// A placeholder for the summary, at its full size.
    hand_off: Summary,
    hand_off_bytes: usize,
}

impl<'a> Planner<'a> {
    fn new(transcript: &'a Transcript, window: ContextWindow, open_tasks: &[Task]) -> Self {
        let context = &transcript.context;
        let estimator = &transcript.estimator;
        let threshold = window.threshold();
        let mut room = estimator.to_bytes(threshold * KEPT_SHARE / 100);
        let mut last_steps = Vec::new();
        for step in context.history.iter().rev().filter(|item| item.reply().is_some()).take(MAX_KEPT_STEPS) {
            if step.weight > room && !last_steps.is_empty() {
                break;
            }
            room = room.saturating_sub(step.weight);
            last_steps.push(step.seq);
        }
        let last_prompt = context.all().rfind(|item| item.is(MessageKind::Prompt)).map(|prompt| prompt.seq);
        let hand_off_bytes = estimator.to_bytes((window.tokens / 12).min(MAX_HAND_OFF_TOKENS));
        let tasks = task_list(open_tasks, estimator.to_bytes(threshold / 5));
        Self {
            context,
            estimator,
            threshold,
            tokens: transcript.tokens(),
            last_steps,
            request_starts: [
                transcript.last_completed,
                last_prompt.unwrap_or(transcript.last_completed).max(transcript.last_completed),
            ],
            hand_off: Summary {
                text: " ".repeat(hand_off_bytes + hand_off_bytes / 10),
                tasks,
                ..Summary::default()
            },
            hand_off_bytes,
        }
    }

    /// Returns this percentage of the threshold, in tokens.
    fn share(&self, percent: u64) -> u64 {
        self.threshold * percent / 100
    }

    /// Returns a snip of everything before the last steps, if that makes enough room.
    fn try_snip(&self) -> Option<Compaction> {
        let snip = Compaction { keeps_from: *self.last_steps.last()?, ..Compaction::default() };
        (self.fits(&snip, self.share(AFTER_SNIP)) && self.weight_after(&snip) < self.context.weight())
            .then_some(snip)
    }

    /// Returns a summary that reaches the target. It leaves the last step and every message of the request
    /// whole.
    fn try_summary(&self, request_from: Seq, target: u64) -> Option<Compaction> {
        let kept = [*self.last_steps.last()?, *self.last_steps.first()?];
        let mut plans = kept.into_iter().map(|keeps_from| self.summarize_before(keeps_from, request_from));
        plans.find(|plan| plan.hand_off.is_some() && self.fits(plan, target))
    }

    /// Returns a compaction that reaches the target by cutting the last results, or else by giving up the
    /// last step. A message is cut only if the model has not seen it yet.
    fn try_cut(&self, request_from: Seq, scope: CutScope, target: u64) -> Option<Compaction> {
        let largest = self.context.all().map(|item| item.weight).max()?;
        let limits = std::iter::successors(Some(largest), |limit| Some(limit / 4 * 3));
        let limits = limits.take_while(|limit| *limit >= MIN_CUT_BYTES);
        let is_oversized =
            |step: &ContextItem| self.estimator.to_tokens(step.weight) > self.share(KEPT_SHARE);
        let last_step = self.context.history.iter().rfind(|item| item.reply().is_some());
        let candidates =
            [last_step.map(|step| step.seq), last_step.is_none_or(is_oversized).then_some(Seq::END)];
        for keeps_from in candidates.into_iter().flatten() {
            let base = self.summarize_before(keeps_from, request_from);
            for limit in limits.clone() {
                let plan = Compaction {
                    result_limit: Some(limit),
                    message_limit: (scope == CutScope::ResultsAndMessages).then_some(limit),
                    ..base.clone()
                };
                if self.fits(&plan, target) {
                    return Some(plan);
                }
            }
        }
        None
    }

    /// Returns a compaction that summarizes everything before `keeps_from`. It has no summary if there is
    /// nothing to replace.
    fn summarize_before(&self, keeps_from: Seq, request_from: Seq) -> Compaction {
        let mut earlier = self.context.earlier(keeps_from).iter();
        let has_input = earlier
            .any(|item| item.kind != Kind::HandOff && !(item.is_instruction() && item.seq >= request_from));
        Compaction {
            keeps_from,
            request_from,
            hand_off: has_input.then(|| self.hand_off.clone()),
            ..Compaction::default()
        }
    }

    fn weight_after(&self, compaction: &Compaction) -> usize {
        let mut context = self.context.clone();
        context.compact(Seq::END, compaction);
        context.weight()
    }

    fn fits(&self, compaction: &Compaction, target: u64) -> bool {
        self.estimator.estimate(self.weight_after(compaction)) <= target
    }

    /// Turns the chosen compaction into a decision, and fills in its token counts.
    fn decide(&self, compaction: Compaction) -> CompactionDecision {
        let weight = self.weight_after(&compaction);
        let compaction = Compaction {
            tokens_before: self.tokens,
            tokens_after: self.estimator.estimate(weight),
            ..compaction
        };
        match compaction.hand_off {
            // Nothing can be removed although the count is high, so the request is sent and the provider
            // decides.
            None if weight >= self.context.weight() => CompactionDecision::Keep,
            None => CompactionDecision::Snip(Entry::Compacted(compaction)),
            Some(_) => CompactionDecision::HandOff(SummaryPlan {
                input: SummaryInput::new(self.context.earlier(compaction.keeps_from), self.hand_off_bytes),
                base_tokens: self.estimator.estimate(weight - self.hand_off.text.len()),
                density: self.estimator.to_tokens(1_000) as f64 / 1_000.0,
                compaction,
            }),
        }
    }
}

/// Lists the tasks in full if that fits, and otherwise by their headlines.
fn task_list(tasks: &[Task], limit: usize) -> String {
    let joined = |show: fn(&Task) -> String| tasks.iter().map(show).collect::<Vec<_>>().join("\n");
    match joined(Task::in_full) {
        full if full.len() <= limit => full,
        _ => format!("{}\nThe task tool has the details.", clip_bytes(&joined(Task::headline), limit)),
    }
}
