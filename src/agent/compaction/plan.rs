//! Chooses the mildest compaction that leaves room to work.

use super::{ContextItems, SummaryInput, TokenEstimator, Window};
use crate::agent::Transcript;
use crate::agent::context_item::{ContextItem, Kind, weigh_text};
use crate::messages::text::clip_bytes;
use crate::messages::{Compaction, Entry, HandOff, MessageKind, Seq, Task};

const MAX_OVERFLOWS: usize = 5;
const MAX_KEPT_STEPS: usize = 8;
const MAX_HAND_OFF_TOKENS: u64 = 3_000;
/// No result or message is cut to less.
const MIN_CUT_BYTES: usize = 600;
/// As percentages of the threshold: the last steps, and the most that a conversation should keep after snipping,
/// after a hand-off, and after a huge message is cut. The gaps keep compactions from following on each other's heels.
const KEPT_SHARE: u64 = 40;
const AFTER_SNIP: u64 = 75;
const AFTER_HAND_OFF: u64 = 90;
const AFTER_CUT: u64 = 65;

pub enum CompactionDecision {
    Enough,
    /// The entry to store.
    Snip(Entry),
    HandOff(Plan),
    /// Why the agent cannot go on.
    TooLittle(String),
}

/// A compaction that lacks only the text of its hand-off.
pub struct Plan {
    compaction: Compaction,
    pub material: SummaryInput,
    /// The tokens of all but that text, and those that each of its bytes adds.
    rest: u64,
    density: f64,
}

impl Plan {
    pub fn into_entry(mut self, written: HandOff) -> Entry {
        let text = clip_bytes(written.text.trim(), self.material.hand_off_bytes).into_owned();
        self.compaction.tokens_after = self.rest + (weigh_text(&text) as f64 * self.density) as u64;
        self.compaction.hand_off =
            self.compaction.hand_off.map(|planned| HandOff { text, tasks: planned.tasks, ..written });
        Entry::Compacted(self.compaction)
    }
}

impl Transcript {
    /// Of the next request.
    pub fn tokens(&self) -> u64 {
        self.estimator.tokens(self.dialogue.weight())
    }

    pub fn learnt_window(&self, model: &str) -> Option<u64> {
        self.estimator.learnt_window(model)
    }

    /// The entry for an overflow of the next request, which was made for a window of `kept_to`.
    pub fn overflow(&self, model: &str, named: Option<u64>, kept_to: Option<u64>) -> Entry {
        self.estimator.after_overflow(model, named, kept_to, self.dialogue.weight())
    }

    pub fn is_crowded(&self, window: Window) -> bool {
        self.estimator.overflows >= MAX_OVERFLOWS || self.tokens() > window.threshold()
    }

    /// For a conversation that [`is_crowded`](Self::is_crowded).
    pub fn make_room(&self, window: Window, open_tasks: &[Task]) -> CompactionDecision {
        let remedy = "Use a model with a larger window, raise \"context_tokens\" or the server's window, or start a \
                      new session with a shorter request";
        if self.estimator.overflows >= MAX_OVERFLOWS {
            return CompactionDecision::TooLittle(format!(
                "the server found the conversation too long for the model's context window {MAX_OVERFLOWS} times in a \
                 row, however far it was compacted. {remedy}"
            ));
        }
        let planner = Planner::new(self, window, open_tasks);
        let [unfinished, latest] = planner.requests;
        let (usual, cramped) = (planner.share(AFTER_HAND_OFF), window.tokens / 10 * 9 - window.reserve);
        if let Some(compaction) = planner.snipping().or_else(|| planner.handing_off(unfinished, usual)) {
            return planner.adopt(compaction);
        }
        if window.holds(planner.tokens) {
            return CompactionDecision::Enough;
        }
        // A large request leaves less room than we would like. Only none at all is a reason to give any of it up.
        let keeping = |request| {
            (planner.handing_off(request, cramped))
                .or_else(|| planner.cutting(request, false, usual))
                .or_else(|| planner.cutting(request, false, cramped))
                .or_else(|| planner.cutting(request, true, planner.share(AFTER_CUT)))
                .or_else(|| planner.cutting(request, true, cramped))
        };
        match keeping(unfinished).or_else(|| keeping(latest)) {
            Some(compaction) => planner.adopt(compaction),
            None => CompactionDecision::TooLittle(format!(
                "compaction frees too little: the system prompt, the tools and the request leave no room to work in a \
                 context window of {} tokens. {remedy}",
                window.tokens
            )),
        }
    }

    /// The snip that the user asks for, which spares the last two turns.
    pub fn snip_on_request(&self, window: Window) -> CompactionDecision {
        if self.unfinished_calls().next().is_some() {
            return CompactionDecision::TooLittle(
                "the last turn was cut off in a call; let it go on first".to_owned(),
            );
        }
        let Some(&(keeps_from, _)) = self.places_to_cut().first() else { return CompactionDecision::Enough };
        Planner::new(self, window, &[]).adopt(Compaction { keeps_from, ..Compaction::default() })
    }

    /// The summary that the user asks for. It spares two turns, or less where that would leave nothing to sum up.
    pub fn hand_off_on_request(&self, window: Window, open_tasks: &[Task]) -> Option<Plan> {
        let planner = Planner::new(self, window, open_tasks);
        let mut plans =
            self.places_to_cut().into_iter().map(|(step, request)| planner.keeping(step, request));
        match planner.adopt(plans.find(|plan| plan.hand_off.is_some())?) {
            CompactionDecision::HandOff(plan) => Some(plan),
            _ => None,
        }
    }

    /// Where the kept steps and the kept messages begin, for two turns, for one, and for the last step.
    fn places_to_cut(&self) -> Vec<(Seq, Seq)> {
        let past = || self.dialogue.past.iter().rev();
        let prompts: Vec<Seq> = past()
            .filter(|passage| passage.is(MessageKind::Prompt))
            .take(2)
            .map(|prompt| prompt.seq)
            .collect();
        let last_step = past().find(|passage| passage.reply().is_some());
        let turns = prompts.into_iter().rev().map(|prompt| (prompt, prompt.min(self.completed)));
        turns.chain(last_step.map(|step| (step.seq, self.completed))).collect()
    }
}

struct Planner<'a> {
    dialogue: &'a ContextItems,
    estimator: &'a TokenEstimator,
    threshold: u64,
    tokens: u64,
    /// The replies of the last steps, the newest first.
    last_steps: Vec<Seq>,
    /// Where the request begins: with the first prompt that no answer has completed, or else with the last.
    requests: [Seq; 2],
    /// Stands in for the hand-off, at its full size.
    hand_off: HandOff,
    hand_off_bytes: usize,
}

impl<'a> Planner<'a> {
    fn new(transcript: &'a Transcript, window: Window, open_tasks: &[Task]) -> Self {
        let (dialogue, estimator, threshold) =
            (&transcript.dialogue, &transcript.estimator, window.threshold());
        let mut room = estimator.to_bytes(threshold * KEPT_SHARE / 100);
        let mut last_steps = Vec::new();
        for step in
            dialogue.past.iter().rev().filter(|passage| passage.reply().is_some()).take(MAX_KEPT_STEPS)
        {
            if step.weight > room && !last_steps.is_empty() {
                break;
            }
            room = room.saturating_sub(step.weight);
            last_steps.push(step.seq);
        }
        let last_prompt =
            dialogue.all().rfind(|passage| passage.is(MessageKind::Prompt)).map(|prompt| prompt.seq);
        let hand_off_bytes = estimator.to_bytes((window.tokens / 12).min(MAX_HAND_OFF_TOKENS));
        let tasks = task_list(open_tasks, estimator.to_bytes(threshold / 5));
        Self {
            dialogue,
            estimator,
            threshold,
            tokens: transcript.tokens(),
            last_steps,
            requests: [
                transcript.completed,
                last_prompt.unwrap_or(transcript.completed).max(transcript.completed),
            ],
            hand_off: HandOff {
                text: " ".repeat(hand_off_bytes + hand_off_bytes / 10),
                tasks,
                ..HandOff::default()
            },
            hand_off_bytes,
        }
    }

    fn share(&self, percent: u64) -> u64 {
        self.threshold * percent / 100
    }

    fn snipping(&self) -> Option<Compaction> {
        let snip = Compaction { keeps_from: *self.last_steps.last()?, ..Compaction::default() };
        (self.fits(&snip, self.share(AFTER_SNIP)) && self.weight_after(&snip) < self.dialogue.weight())
            .then_some(snip)
    }

    /// Leaves the last step and every message of the request whole.
    fn handing_off(&self, request_from: Seq, target: u64) -> Option<Compaction> {
        let kept = [*self.last_steps.last()?, *self.last_steps.first()?];
        let mut plans = kept.into_iter().map(|keeps_from| self.keeping(keeps_from, request_from));
        plans.find(|plan| plan.hand_off.is_some() && self.fits(plan, target))
    }

    /// Cuts the last results, or else gives up the last step. A message is cut only if the model has not heard it.
    fn cutting(&self, request_from: Seq, cuts_messages: bool, target: u64) -> Option<Compaction> {
        let largest = self.dialogue.all().map(|passage| passage.weight).max()?;
        let limits = std::iter::successors(Some(largest), |limit| Some(limit / 4 * 3));
        let limits = limits.take_while(|limit| *limit >= MIN_CUT_BYTES);
        let is_oversized =
            |step: &ContextItem| self.estimator.to_tokens(step.weight) > self.share(KEPT_SHARE);
        let last_step = self.dialogue.past.iter().rfind(|passage| passage.reply().is_some());
        let keeps_from =
            [last_step.map(|step| step.seq), last_step.is_none_or(is_oversized).then_some(Seq::END)];
        keeps_from.into_iter().flatten().map(|keeps_from| self.keeping(keeps_from, request_from)).find_map(
            |base| {
                let cut = |limit| Compaction {
                    result_limit: Some(limit),
                    message_limit: cuts_messages.then_some(limit),
                    ..base.clone()
                };
                limits.clone().map(cut).find(|plan| self.fits(plan, target))
            },
        )
    }

    /// With no hand-off, if there is nothing for it to replace.
    fn keeping(&self, keeps_from: Seq, request_from: Seq) -> Compaction {
        let mut earlier = self.dialogue.earlier(keeps_from).iter();
        let has_material = earlier.any(|passage| {
            passage.kind != Kind::HandOff && !(passage.is_instruction() && passage.seq >= request_from)
        });
        Compaction {
            keeps_from,
            request_from,
            hand_off: has_material.then(|| self.hand_off.clone()),
            ..Compaction::default()
        }
    }

    fn weight_after(&self, compaction: &Compaction) -> usize {
        let mut dialogue = self.dialogue.clone();
        dialogue.compact(Seq::END, compaction);
        dialogue.weight()
    }

    fn fits(&self, compaction: &Compaction, target: u64) -> bool {
        self.estimator.estimate(self.weight_after(compaction)) <= target
    }

    fn adopt(&self, compaction: Compaction) -> CompactionDecision {
        let weight = self.weight_after(&compaction);
        let compaction = Compaction {
            tokens_before: self.tokens,
            tokens_after: self.estimator.estimate(weight),
            ..compaction
        };
        match compaction.hand_off {
            // The provider counts more than there is to see, so it has to be the judge.
            None if weight >= self.dialogue.weight() => CompactionDecision::Enough,
            None => CompactionDecision::Snip(Entry::Compacted(compaction)),
            Some(_) => CompactionDecision::HandOff(Plan {
                material: SummaryInput::new(
                    self.dialogue.earlier(compaction.keeps_from),
                    self.hand_off_bytes,
                ),
                rest: self.estimator.estimate(weight - self.hand_off.text.len()),
                density: self.estimator.to_tokens(1_000) as f64 / 1_000.0,
                compaction,
            }),
        }
    }
}

/// In full if that fits, and otherwise by their headlines.
fn task_list(tasks: &[Task], limit: usize) -> String {
    let joined = |show: fn(&Task) -> String| tasks.iter().map(show).collect::<Vec<_>>().join("\n");
    match joined(Task::in_full) {
        full if full.len() <= limit => full,
        _ => format!("{}\nThe task tool has the details.", clip_bytes(&joined(Task::headline), limit)),
    }
}
