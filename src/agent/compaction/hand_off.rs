//! The steps that a hand-off replaces, written out for the model that sums them up, or in its stead.

use crate::agent::context_item::{ContextItem, Kind};
use crate::messages::text::{clip_bytes, count};
use crate::messages::{Content, Turn};

/// No text is cut to less. If there are still too many, the oldest steps are left out.
const MIN_TEXT_BYTES: usize = 120;
const MAX_TEXT_BYTES: usize = 8_000;
/// The user's words get this many times the room of a result.
const INSTRUCTION_FACTOR: usize = 4;

pub struct SummaryInput {
    passages: Vec<ContextItem>,
    pub(super) hand_off_bytes: usize,
    /// What the user wants the hand-off to dwell on; may be empty.
    pub focus: String,
}

impl SummaryInput {
    pub(super) fn new(passages: &[ContextItem], hand_off_bytes: usize) -> Self {
        Self { passages: passages.to_vec(), hand_off_bytes, focus: String::new() }
    }

    /// The system prompt and the request for a model with this window. They hold no calls, and so suit any wire.
    pub fn request(&self, window: u64) -> (&'static str, Content) {
        let words = self.hand_off_bytes / 8;
        // At a byte and a half to a token, even a log of digits fits.
        let record = self.record(usize::try_from(window + window / 2).unwrap_or(usize::MAX), true);
        let mut request =
            format!("<record>\n{record}\n</record>\n\nWrite the hand-off, in at most {words} words.");
        if !self.focus.is_empty() {
            request +=
                &format!(" The user wants it to focus on this: {}", clip_bytes(&self.focus, MAX_TEXT_BYTES));
        }
        (include_str!("../prompts/handing_off.md"), request.into())
    }

    /// Serves when no model can be asked.
    pub fn excerpt(&self) -> String {
        self.record(self.hand_off_bytes, false)
    }

    fn record(&self, limit: usize, has_request: bool) -> String {
        let (earlier, steps): (Vec<&ContextItem>, Vec<&ContextItem>) =
            self.passages.iter().partition(|passage| passage.kind == Kind::HandOff);
        // Without the lead that says what a hand-off is, and the tasks, which are listed afresh.
        let body = |passage: &&ContextItem| {
            let text = passage.text().split_once("\n\n").map_or("", |(_, rest)| rest);
            text.rsplit_once("\n\nYour open tasks:\n").map_or(text, |(body, _)| body).to_owned()
        };
        let earlier = clip_bytes(&earlier.iter().map(body).collect::<String>(), limit / 2).into_owned();
        let lead = if earlier.is_empty() || !has_request {
            earlier
        } else {
            format!("The hand-off before this one:\n{earlier}\n")
        };
        let room = limit.saturating_sub(lead.len() + 60);

        let written = |each: usize| steps.iter().map(|passage| write(passage, each)).collect::<Vec<_>>();
        let size = |lines: &[String]| lines.iter().map(|line| line.len() + 1).sum::<usize>();
        let sizes = std::iter::successors(Some(MAX_TEXT_BYTES), |each| Some(each / 2))
            .take_while(|each| *each >= MIN_TEXT_BYTES);
        let mut lines =
            sizes.map(written).find(|lines| size(lines) <= room).unwrap_or_else(|| written(MIN_TEXT_BYTES));

        let mut used = 0;
        let fitting = lines.iter().rev().take_while(|line| {
            used += line.len() + 1;
            used <= room
        });
        let left_out = lines.len() - fitting.count();
        lines.splice(
            ..left_out,
            (left_out > 0).then(|| format!("[{} left out]", count(left_out, "earlier step"))),
        );
        format!("{lead}\n{}", lines.join("\n")).trim().to_owned()
    }
}

fn write(passage: &ContextItem, each: usize) -> String {
    let Turn::Assistant { reply, results } = &*passage.turn else {
        let (speaker, limit) =
            if passage.is_instruction() { ("User", each * INSTRUCTION_FACTOR) } else { ("hakase", each) };
        return format!("{speaker}: {}", clip_bytes(passage.text(), limit));
    };
    let said = Some(reply.text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| format!("Agent: {}", clip_bytes(text, each * 2)));
    let calls = reply.calls.iter().zip(results).map(|(call, result)| {
        let (arguments, text) =
            (clip_bytes(&call.arguments, each), clip_bytes(result.content.text.trim(), each));
        format!(
            "{} {arguments} (handle {}) {}: {text}",
            call.name,
            call.id,
            if result.ok { "gave" } else { "failed" }
        )
    });
    said.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
}
