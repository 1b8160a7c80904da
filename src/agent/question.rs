//! Handles a question that waits for the user, from a `clarify` call or an MCP server, and each way in which it can end.

use super::Transcript;
use crate::messages::text::one_line;
use crate::messages::{CallId, Entry, MessageKind, Seq, SessionId, ToolResult};

const MAX_SHOWN_CHARS: usize = 1_800;

/// A question that the agent has asked the user.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub(super) call: CallId,
    pub seq: Seq,
    pub(super) text: String,
    pub(super) choices: Vec<String>,
}

impl Question {
    /// Returns the call's result for when no user is attached, or nobody answers in time.
    pub fn unanswered(&self) -> Entry {
        self.finished(ToolResult::success(
            "No user is there to answer. Go on with your best judgement, and state your assumption in your answer.",
        ))
    }

    /// Returns the reason that a session gives when it pauses until this question is answered.
    pub fn as_reason_to_pause(&self, session: &SessionId) -> String {
        let choices: String =
            self.choices.iter().zip(1..).map(|(choice, number)| format!(" ({number}) {choice}")).collect();
        let question = one_line(&format!("{}{choices}", self.text), MAX_SHOWN_CHARS);
        format!("it has a question: {question} Answer with `hakase send {session} \"…\"`")
    }

    /// Returns the call's result for when the user dismisses the question.
    pub fn dismissed(call: CallId) -> Entry {
        let text =
            "The user dismissed the question. Go on with your best judgement, and state your assumption.";
        finished(call, ToolResult::success(text))
    }

    /// Returns the call's result if the user has written something. Their first message after the question is
    /// its answer.
    pub(super) fn result_from_inbox(&self, transcript: &Transcript) -> Option<Entry> {
        let message = transcript.context.inbox.iter().find(|message| message.is_from_user())?;
        Some(self.finished(if message.seq < self.seq || message.is(MessageKind::Prompt) {
            ToolResult::success(
                "Not answered: the user has written something else. Read that; ask again if need be.",
            )
        } else {
            let answer = self.expand_choices(message.text());
            let text = format!("The user answered: {answer}");
            ToolResult { carries: Some(message.seq), answer: Some(answer), ..ToolResult::success(text) }
        }))
    }

    /// Replaces the numbers in an answer such as "1, 3" with the choices that were shown under them. An
    /// answer that is itself one of the choices is left as it is.
    fn expand_choices(&self, answer: &str) -> String {
        let choice =
            |number: &str| Some(self.choices.get(number.parse::<usize>().ok()?.checked_sub(1)?)?.as_str());
        let picked: Option<Vec<&str>> =
            answer.split([',', ' ']).filter(|word| !word.is_empty()).map(choice).collect();
        let is_a_choice = self.choices.iter().any(|choice| choice == answer.trim());
        match picked {
            Some(picked) if !is_a_choice => picked.join("; "),
            _ => answer.to_owned(),
        }
    }

    fn finished(&self, result: ToolResult) -> Entry {
        finished(self.call.clone(), result)
    }
}

fn finished(call: CallId, result: ToolResult) -> Entry {
    Entry::CallFinished { call, tool: "clarify".to_owned(), result }
}
