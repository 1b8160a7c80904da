//! A `clarify` call that waits for the user, and the ways in which it gets its result.

use super::Transcript;
use crate::messages::text::one_line;
use crate::messages::{CallId, Entry, MessageKind, Seq, SessionId, ToolResult};

const MAX_SHOWN_CHARS: usize = 1_800;

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub(super) call: CallId,
    pub seq: Seq,
    pub(super) text: String,
    pub(super) choices: Vec<String>,
}

impl Question {
    /// The result when nobody is attached, or nobody answers in time.
    pub fn unanswered(&self) -> Entry {
        self.finished(ToolResult::success(
            "No user is there to answer. Go on with your best judgement, and state your assumption in your answer.",
        ))
    }

    pub fn as_reason_to_pause(&self, session: &SessionId) -> String {
        let choices: String =
            self.choices.iter().zip(1..).map(|(choice, number)| format!(" ({number}) {choice}")).collect();
        let question = one_line(&format!("{}{choices}", self.text), MAX_SHOWN_CHARS);
        format!("it has a question: {question} Answer with `hakase send {session} \"…\"`")
    }

    /// The result when the user waves the question away.
    pub fn dismissed(call: CallId) -> Entry {
        let text =
            "The user dismissed the question. Go on with your best judgement, and state your assumption.";
        finished(call, ToolResult::success(text))
    }

    /// The user's first message after the question is its answer.
    pub(super) fn settle(&self, transcript: &Transcript) -> Option<Entry> {
        let message = transcript.dialogue.inbox.iter().find(|message| message.is_from_user())?;
        Some(self.finished(if message.seq < self.seq || message.is(MessageKind::Prompt) {
            ToolResult::success(
                "Not answered: the user has written something else. Read that; ask again if need be.",
            )
        } else {
            let text = format!("The user answered: {}", self.spell_out(message.text()));
            ToolResult { carries: Some(message.seq), ..ToolResult::success(text) }
        }))
    }

    /// Choices are shown with numbers, and "1, 3" picks two of them. An answer that is itself a choice stands.
    fn spell_out(&self, answer: &str) -> String {
        let choice =
            |number: &str| Some(self.choices.get(number.parse::<usize>().ok()?.checked_sub(1)?)?.as_str());
        let picked: Option<Vec<&str>> =
            answer.split([',', ' ']).filter(|word| !word.is_empty()).map(choice).collect();
        let is_a_choice = self.choices.iter().any(|choice| choice == answer.trim());
        picked.filter(|_| !is_a_choice).map_or_else(|| answer.to_owned(), |picked| picked.join("; "))
    }

    fn finished(&self, result: ToolResult) -> Entry {
        finished(self.call.clone(), result)
    }
}

fn finished(call: CallId, result: ToolResult) -> Entry {
    Entry::CallFinished { call, tool: "clarify".to_owned(), result }
}
