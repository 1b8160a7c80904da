//! Writes out the steps that a summary replaces, either for the model that summarizes them or as an excerpt
//! that stands in for the summary.

use crate::agent::context_item::{ContextItem, Kind};
use crate::messages::text::{clip_bytes, count};
use crate::messages::{Content, Turn};

/// No text is cut to less than this. If the steps still do not fit, the oldest are left out.
const MIN_TEXT_BYTES: usize = 120;
const MAX_TEXT_BYTES: usize = 8_000;
/// The user's words get this many times the room of a result.
const INSTRUCTION_FACTOR: usize = 4;

/// The steps that a summary is to replace.
pub struct SummaryInput {
    items: Vec<ContextItem>,
    /// The most bytes that the summary may have.
    pub(super) hand_off_bytes: usize,
    /// What the user wants the summary to focus on. It may be empty.
    pub focus: String,
}

impl SummaryInput {
    pub(super) fn new(items: &[ContextItem], hand_off_bytes: usize) -> Self {
        Self { items: items.to_vec(), hand_off_bytes, focus: String::new() }
    }

    /// Returns the system prompt and the request for a model with this context window. They hold no tool
    /// calls, so they are valid in every provider's format.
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

    /// Returns a shortened record of the steps, which serves as the summary when no model can be asked.
    pub fn excerpt(&self) -> String {
        self.record(self.hand_off_bytes, false)
    }

    /// Writes the earlier summary and the steps as plain text of about `limit` bytes at most.
    fn record(&self, limit: usize, is_for_model: bool) -> String {
        let (earlier, steps): (Vec<&ContextItem>, Vec<&ContextItem>) =
            self.items.iter().partition(|item| item.kind == Kind::HandOff);
        // This drops the paragraph that introduces a summary, and the tasks, which are listed afresh.
        let body = |item: &&ContextItem| {
            let text = item.text().split_once("\n\n").map_or("", |(_, rest)| rest);
            text.rsplit_once("\n\nYour open tasks:\n").map_or(text, |(body, _)| body).to_owned()
        };
        let earlier = clip_bytes(&earlier.iter().map(body).collect::<String>(), limit / 2).into_owned();
        let lead = if earlier.is_empty() || !is_for_model {
            earlier
        } else {
            format!("The hand-off before this one:\n{earlier}\n")
        };
        let room = limit.saturating_sub(lead.len() + 60);

        let render_steps =
            |text_limit: usize| steps.iter().map(|item| render_item(item, text_limit)).collect::<Vec<_>>();
        let size = |lines: &[String]| lines.iter().map(|line| line.len() + 1).sum::<usize>();
        let sizes = std::iter::successors(Some(MAX_TEXT_BYTES), |text_limit| Some(text_limit / 2))
            .take_while(|text_limit| *text_limit >= MIN_TEXT_BYTES);
        let mut lines = sizes
            .map(render_steps)
            .find(|lines| size(lines) <= room)
            .unwrap_or_else(|| render_steps(MIN_TEXT_BYTES));

        let mut used = 0;
        let mut left_out = lines.len();
        for line in lines.iter().rev() {
            used += line.len() + 1;
            if used > room {
                break;
            }
            left_out -= 1;
        }
        if left_out > 0 {
            lines.splice(..left_out, [format!("[{} left out]", count(left_out, "earlier step"))]);
        }
        format!("{lead}\n{}", lines.join("\n")).trim().to_owned()
    }
}

/// Writes one item as plain text, with each argument list and result cut to `text_limit` bytes.
fn render_item(item: &ContextItem, text_limit: usize) -> String {
    let Turn::Assistant { reply, results } = &*item.turn else {
        let (speaker, limit) = if item.is_instruction() {
            ("User", text_limit * INSTRUCTION_FACTOR)
        } else {
            ("hakase", text_limit)
        };
        return format!("{speaker}: {}", clip_bytes(item.text(), limit));
    };
    let said = Some(reply.text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| format!("Agent: {}", clip_bytes(text, text_limit * 2)));
    let calls = reply.calls.iter().zip(results).map(|(call, result)| {
        let arguments = clip_bytes(&call.arguments, text_limit);
        let text = clip_bytes(result.content.text.trim(), text_limit);
        format!(
            "{} {arguments} (handle {}) {}: {text}",
            call.name,
            call.id,
            if result.ok { "gave" } else { "failed" }
        )
    });
    said.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
}
