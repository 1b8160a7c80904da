//! Holds one agent's state, which is rebuilt from its journal entries alone.
//!
//! This file defines the state and the questions that can be asked of it. `apply` updates it with each entry,
//! `calls` tracks the tool calls of the last reply, `damage` covers for entries that cannot be read, and
//! `snapshot` extracts the input of a model request.

mod apply;
mod calls;
mod damage;
mod snapshot;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use calls::CallState;
pub use snapshot::RequestSnapshot;

use super::Question;
use super::compaction::{ContextItems, TokenEstimator};
use super::context_item::ContextItem;
use super::guidance_state::GuidanceState;
use super::hook_state::HookState;
use super::loop_detector::LoopDetector;
use super::review::{ChangedCheckFile, Evidence};
use crate::messages::{
    AgentDefinition, AgentId, CallId, Description, GuidanceVersions, Image, MessageKind, Outcome,
    PromptPrefix, RejectionReason, Reply, Seq, ShellState, ToolCall,
};
use crate::tools::{AgentGrants, KnownFiles};

/// The state of one agent after its entries so far have been applied.
#[derive(Default)]
pub struct Transcript {
    /// The Python kernel in which the model believes that it has variables.
    pub python_kernel: Option<String>,
    pub hook_state: HookState,
    /// How many replies the agent has given since its turn or its latest goal began.
    pub steps: u64,
    seen: Seq,
    /// The questions of MCP servers that have no answer yet, each with the agent whose call waits for it.
    pub(super) server_questions: Vec<(AgentId, Question)>,
    prefix: Option<Arc<PromptPrefix>>,
    /// This is false from the start of a turn to its first reply. The prefix may change only during that
    /// time.
    is_prefix_settled: bool,
    /// Whether any request has changed earlier history, instead of extending the request before it.
    is_rewritten: bool,
    descriptions: Arc<HashMap<Image, Description>>,
    /// The hashes of the call ids that the provider has used so far.
    provider_ids: HashSet<u64>,
    known_files: KnownFiles,
    shell: Arc<ShellState>,
    /// The MCP tools that the agent has asked to load, with the most recent last.
    loaded_tools: Vec<String>,
    pub(super) guidance_state: GuidanceState,
    pub(super) context: ContextItems,
    pub(super) estimator: TokenEstimator,
    pub(super) loop_detector: LoopDetector,
    pub(super) evidence: Evidence,
    /// The state of each call of the last reply.
    pub(super) calls: Vec<CallState>,
    /// Why the rest of those calls must not change anything, if one of them did not end as the model had assumed.
    pub(super) skip_reason: Option<&'static str>,
    /// How much of the turn's time was left when the agent was last warned of it.
    time_warning: Option<Duration>,
    /// The delegations that have not reported back yet.
    pub(super) awaited_delegations: HashSet<CallId>,
    /// The answer so far. It has several parts if the output limit has cut it off. Compaction never changes
    /// them.
    pub(super) answer_parts: Vec<String>,
    /// Whether the last reply was an answer that ended early.
    is_cut_off: bool,
    /// The entry that ended the last turn that produced an answer.
    pub(super) last_completed: Seq,
    ended: Option<Outcome>,
}

impl Transcript {
    /// Returns the position of the last entry that was applied.
    pub fn seen(&self) -> Seq {
        self.seen
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Returns the system prompt and tools that are in effect.
    pub fn prefix(&self) -> Option<&Arc<PromptPrefix>> {
        self.prefix.as_ref()
    }

    /// Returns whether a new system prompt and tools may be stored now.
    pub fn may_change_prefix(&self) -> bool {
        self.prefix.is_none() || !self.is_prefix_settled
    }

    /// Returns the versions of the guidance that the agent has been given, or `None` if the prompt prefix
    /// must be built again.
    pub fn guidance_versions(&self) -> Option<&GuidanceVersions> {
        let is_current = self.prefix.is_some() && !self.guidance_state.is_prefix_outdated;
        is_current.then_some(&self.guidance_state.versions)
    }

    /// Returns what the agent is allowed to do in this call.
    ///
    /// The prompt prefix can be missing only if the journal is damaged. The call is then refused, and the
    /// next request stores a new prefix.
    pub fn grants(&self, agent: &Arc<AgentDefinition>, call: &CallId) -> AgentGrants {
        AgentGrants {
            agent: agent.clone(),
            prompt: self.prefix.clone().unwrap_or_default(),
            restrictions: self.guidance_state.restrictions.clone(),
            rules: self.guidance_state.nested_rules.clone(),
            is_invoked: self.is_invoked(call),
        }
    }

    /// Returns whether this call loads a skill that came with a message. No reply holds such a call.
    fn is_invoked(&self, call: &CallId) -> bool {
        self.guidance_state.pending_skills.iter().any(|skill| skill.call.id == *call)
    }

    pub fn known_files(&self) -> &KnownFiles {
        &self.known_files
    }

    pub fn shell(&self) -> &Arc<ShellState> {
        &self.shell
    }

    pub fn loaded_tools(&self) -> &[String] {
        &self.loaded_tools
    }

    /// Returns whether an answer in this turn was sent back because background jobs were still running.
    pub fn was_told_of_jobs(&self) -> bool {
        self.evidence.has_raised(RejectionReason::Jobs)
    }

    /// Returns the files that the agent and its sub-agents have changed in this turn.
    pub fn edited_files(&self) -> &BTreeSet<String> {
        self.evidence.work.edited()
    }

    /// Returns the edited files that may be part of a check that has passed.
    pub fn suspect_files(&self, verify: Option<&str>) -> Vec<ChangedCheckFile> {
        self.evidence.work.suspects(verify)
    }

    /// Returns whether the agent is due a warning that only `left` of its time `limit` remains. The first comes at a
    /// third of the limit, and the second at a third of what was left then.
    pub fn needs_time_warning(&self, left: Duration, limit: Duration) -> bool {
        match self.time_warning {
            None => left <= limit / 3,
            Some(earlier) => earlier > limit / 9 && left <= earlier / 3,
        }
    }

    /// Returns this call if it is one of the last reply.
    pub fn call(&self, id: &CallId) -> Option<&ToolCall> {
        self.last_reply()?.calls.iter().find(|call| call.id == *id)
    }

    /// Returns the entry of the last reply.
    pub fn last_reply_seq(&self) -> Seq {
        self.context.history.iter().rfind(|item| item.reply().is_some()).map_or(Seq::START, |item| item.seq)
    }

    /// Returns whether the agent has yet to hear this notice.
    pub fn awaits_notice(&self, text: &str) -> bool {
        self.context.inbox.iter().any(|message| message.is(MessageKind::Notice) && message.text() == text)
    }

    pub(super) fn last_reply(&self) -> Option<&Reply> {
        self.context.history.last()?.reply()
    }

    /// Adds a notice from hakase to the agent's inbox.
    pub(super) fn notify(&mut self, seq: Seq, text: &str) {
        self.context.inbox.push(ContextItem::message(seq, MessageKind::Notice, text, Vec::new()));
    }

    /// Forgets a failure to describe this image, so that an image which is given again gets another try.
    fn retry_description(&mut self, image: &Image) {
        if let Some(Description::Failed { .. }) = self.descriptions.get(image) {
            Arc::make_mut(&mut self.descriptions).remove(image);
        }
    }
}
