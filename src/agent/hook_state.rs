//! Applies the answers of hooks to an agent's transcript.

use std::collections::HashMap;

use super::Transcript;
use super::transcript::CallState;
use crate::messages::{CallId, HookEvent, HookRun, HookSubject, MessageKind, SEND_ANOTHER_PROMPT, Seq, Turn};

/// The part of an agent's state that concerns hooks.
#[derive(Default)]
pub struct HookState {
    /// The entry up to which the hooks of all events have run.
    pub settled: Seq,
    /// How often a hook has sent an answer back in this turn.
    pub rejections: usize,
    /// How many of those times came since the agent's last tool call.
    pub rejections_in_a_row: usize,
    /// What hooks have said about the calls that have no result yet.
    pub(super) notes: HashMap<CallId, String>,
    /// Why a hook has stopped the agent. A resume lifts this.
    pub(super) stop: Option<String>,
    /// Why a hook has dropped the turn's prompt. Only a new message lifts this.
    pub(super) dropped_prompt: Option<String>,
}

impl Transcript {
    /// Applies what a hook has answered. The decisions before a call and after an answer are acted on by those who
    /// wait for them, and are not repeated here.
    pub(super) fn apply_hook(&mut self, seq: Seq, run: HookRun) {
        let HookRun { event, subject, origin, answer, changes, .. } = run;
        if event.is_stop() {
            return;
        }
        if let Some(reason) = &answer.stop {
            self.hook_state.stop =
                Some(format!("the {event} hook at {origin} has stopped the agent: {reason}"));
            self.skip_reason = Some("a hook has stopped the agent");
        }
        let mut notes = Vec::from_iter((!answer.context.is_empty()).then(|| answer.context.clone()));
        match (event, subject) {
            (HookEvent::UserPromptSubmit, HookSubject::Entry(message))
                if answer.blocks() || answer.stop.is_some() =>
            {
                let reason = answer.stop.as_ref().unwrap_or(&answer.reason);
                self.drop_message(message, format!("the hook at {origin} has refused the prompt: {reason}"));
            }
            (_, HookSubject::Call(call)) => {
                let is_after_call = matches!(event, HookEvent::PostToolUse | HookEvent::PostToolUseFailure);
                notes.extend((is_after_call && answer.blocks()).then_some(answer.reason));
                let is_known = |path: &str| self.known_files().keys().any(|known| known.ends_with(path));
                let changed: Vec<&str> =
                    changes.iter().map(|change| change.path.as_str()).filter(|path| is_known(path)).collect();
                notes.extend(
                    (!changed.is_empty()).then(|| format!("It has since changed {}.", changed.join(", "))),
                );
                notes.extend(
                    answer
                        .updated_input
                        .map(|input| format!("It has changed the call's arguments to {input}")),
                );
                self.amend_result(seq, call, answer.updated_output, &notes);
            }
            (_, HookSubject::Entry(_)) if notes.is_empty() => {}
            (_, HookSubject::Entry(_)) => {
                self.notify(seq, &format!("The user's {event} hook says:\n{}", notes.join("\n")))
            }
        }
    }

    /// Takes a message out of the inbox, together with the skills that it invoked.
    fn drop_message(&mut self, message: Seq, reason: String) {
        let opens_turn =
            self.context.inbox.iter().any(|item| item.seq == message && item.is(MessageKind::Prompt));
        self.context.inbox.retain(|item| item.seq != message);
        self.guidance_state.pending_skills.retain(|skill| skill.message != message);
        if opens_turn && !self.context.inbox.iter().any(|item| item.seq > message && item.is_from_user()) {
            self.hook_state.dropped_prompt = Some(format!("{reason}\n{SEND_ANOTHER_PROMPT}"));
        }
    }

    /// Adds a hook's notes to a call's result, and replaces the result's text if the hook has another.
    fn amend_result(&mut self, seq: Seq, call: CallId, replacement: Option<String>, notes: &[String]) {
        let note = if notes.is_empty() {
            String::new()
        } else {
            format!("\n[From the user's hook: {}]", notes.join("\n"))
        };
        match self.call_index(&call) {
            _ if note.is_empty() && replacement.is_none() => {}
            Some(index) if self.calls[index] != CallState::Finished => {
                let earlier = self.hook_state.notes.entry(call).or_default();
                *earlier = with_note(std::mem::take(earlier), &note);
            }
            Some(index) => {
                let Some(step) = self.context.history.last_mut() else { return };
                let Turn::Assistant { results, .. } = &*step.turn else { return };
                let mut result = results[index].clone();
                result.content.text = with_note(replacement.unwrap_or(result.content.text), &note);
                step.set_result(index, result);
            }
            None => self.notify(seq, note.trim_start()),
        }
    }
}

/// Adds a note, unless the text has it. Hooks that run side by side are each credited with the same change.
fn with_note(text: String, note: &str) -> String {
    if text.contains(note) { text } else { text + note }
}
