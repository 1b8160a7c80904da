//! Tracks each tool call of the last reply until it has a result.

use std::sync::Arc;

use super::Transcript;
use crate::agent::Question;
use crate::agent::context_item::{ContextItem, Kind};
use crate::messages::{AgentId, CallId, CallResult, Content, MessageKind, Seq, ToolCall, ToolResult, Turn};
use crate::tools;

/// How far a tool call has come.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::agent) enum CallState {
    /// The call has changed nothing so far.
    Open,
    /// The call's intent is stored, so it may already have had its effect.
    Acting,
    /// The call waits for a sub-agent, which is named here while it is assigned and its work is still wanted.
    Delegated(Option<AgentId>),
    /// The call waits for the user's answer.
    Asked(Question),
    Finished,
}

impl Transcript {
    pub(in crate::agent) fn unfinished_calls(&self) -> impl Iterator<Item = (&ToolCall, &CallState)> {
        let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
        calls.zip(&self.calls).filter(|(_, state)| **state != CallState::Finished)
    }

    /// Returns the index of this call among those of the last reply.
    pub(in crate::agent) fn call_index(&self, call: &CallId) -> Option<usize> {
        self.last_reply()?.calls.iter().position(|candidate| candidate.id == *call)
    }

    /// Forgets which sub-agents the open calls wait for. The dispatcher is about to cancel them and report, so the
    /// user's new prompt must not move them to the background.
    pub(super) fn abandon_delegations(&mut self) {
        for state in &mut self.calls {
            if let CallState::Delegated(agent) = state {
                *agent = None;
            }
        }
    }

    /// Changes the state of a call of the last reply, unless the call has finished.
    pub(super) fn set_call_state(&mut self, call: &CallId, state: CallState) {
        if let Some(index) = self.call_index(call).filter(|&index| self.calls[index] != CallState::Finished) {
            self.calls[index] = state;
        }
    }

    /// Adds a call's result to the conversation, and applies what the call changed about the agent's state.
    pub(super) fn finish_call(&mut self, seq: Seq, call: &CallId, tool: &str, mut result: ToolResult) {
        if let Some(index) = self.server_questions.iter().position(|(_, question)| question.call == *call) {
            self.server_questions.remove(index);
            self.context.inbox.retain(|message| Some(message.seq) != result.carries);
            return;
        }
        self.evidence.record_result(call, tool, &result);
        result.text.extend(self.hook_state.notes.remove(call));
        if result.job.is_some() {
            self.skip_reason.get_or_insert("a command before it in this reply is still running");
        } else if tools::is_edit(tool) && !result.ok {
            self.skip_reason.get_or_insert("an edit before it in this reply was not made");
        } else if tools::is_wait(tool) && !result.ok {
            self.skip_reason.get_or_insert("the wait before it in this reply has not succeeded");
        }
        if let Some(advice) = self.evidence.work.take_advice() {
            self.notify(seq, &advice);
        }
        if let Some(text) = self.guidance_state.finish(call, &result) {
            // The skill is added as a prompt, because a summary never replaces the current request.
            self.context.inbox.push(ContextItem::message(seq, MessageKind::Prompt, &text, Vec::new()));
            return;
        }
        self.guidance_state.attach_rules(&mut result);
        let ToolResult { text, ok, saw, carries, images, shell, loads, .. } = result;
        self.loaded_tools.retain(|name| !loads.contains(name));
        self.loaded_tools.extend(loads);
        if let Some(shell) = shell {
            self.shell = shell.into();
        }
        if let Some(version) = saw {
            Arc::make_mut(&mut self.known_files).insert(version.path, version.digest);
        }
        for image in &images {
            self.retry_description(image);
        }
        match self.call_index(call) {
            Some(index) => self.set_result(index, CallResult { content: Content { text, images }, ok }),
            None => self.notify(seq, &format!("That {tool} call returned:\n{text}")),
        }
        if carries.is_some()
            && let Some(step) = self.context.history.last_mut()
            && step.reply().is_some()
        {
            step.kind = Kind::Step { has_answer: true };
        }
        self.context.inbox.retain(|message| Some(message.seq) != carries);
    }

    pub(super) fn set_result(&mut self, index: usize, result: CallResult) {
        let Some(step) = self.context.history.last_mut() else { return };
        step.set_result(index, result);
        self.calls[index] = CallState::Finished;
        if let Turn::Assistant { reply, results } = &*step.turn
            && self.calls.iter().all(|state| *state == CallState::Finished)
        {
            self.loop_detector.record_step(reply, results);
        }
    }
}
