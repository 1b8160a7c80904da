//! Writes a session in the Agent Trajectory Interchange Format (ATIF), which Harbor and its leaderboards read.
//!
//! The orchestrator is the root trajectory, and each sub-agent is one that is embedded in it. A reader refuses any
//! field that the format does not define.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::{Value, json};

use crate::journal::{self, Journal, Selection};
use crate::messages::{
    AgentId, CallId, Entry, MessageKind, PromptPrefix, Record, Reply, Seq, SessionId, Timestamp, Usage,
};

const SCHEMA_VERSION: &str = "ATIF-v1.8";
const NOTES: &str = "The totals of tokens and cost include the sub-agents, summaries and failed attempts. total_steps counts \
                     only the steps of its own trajectory. Images are left out.";

/// Returns the whole session as one ATIF document.
pub fn trajectory(journal: &Journal, session: &SessionId) -> journal::Result<Value> {
    let mut agents: BTreeMap<AgentId, Trajectory> = BTreeMap::new();
    let mut totals = Totals::default();
    journal.scan(session, Selection::Between(Seq::START, Seq::END), |record| {
        if let Some((_, usage)) = record.entry.usage() {
            totals.add(usage);
        }
        agents.entry(record.agent.clone()).or_default().apply(record);
    })?;
    let orchestrator = agents.remove(&AgentId::orchestrator()).unwrap_or_default();
    let mut root = Trajectory { totals, ..orchestrator }.finish(session, &AgentId::orchestrator());
    root["notes"] = NOTES.into();
    root["subagent_trajectories"] =
        agents.into_iter().map(|(agent, own)| own.finish(session, &agent)).collect();
    Ok(root)
}

/// The steps of one agent.
#[derive(Default)]
struct Trajectory {
    steps: Vec<Step>,
    prefix: Option<PromptPrefix>,
    model: Option<String>,
    /// The step that has made each call, and the call's place among that step's results.
    calls: HashMap<CallId, (usize, usize)>,
    totals: Totals,
}

#[derive(Default, Serialize)]
struct Step {
    step_id: usize,
    timestamp: String,
    source: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    model_name: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Observation::is_empty")]
    observation: Observation,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Value>,
}

#[derive(Default, Serialize)]
struct Observation {
    results: Vec<Value>,
}

#[derive(Default, Serialize)]
struct Totals {
    total_prompt_tokens: u64,
    total_cached_tokens: u64,
    total_completion_tokens: u64,
    /// The cost of the calls whose price is known.
    total_cost_usd: Option<f64>,
    total_steps: usize,
}

impl Trajectory {
    fn apply(&mut self, Record { at, entry, .. }: Record) {
        if let Some((_, usage)) = entry.usage() {
            self.totals.add(usage);
        }
        match entry {
            Entry::Pinned(prefix) => self.add_system_prompt(at, prefix),
            Entry::Message { kind, text, .. } => {
                let source = match kind {
                    MessageKind::Prompt | MessageKind::Interjection | MessageKind::Steering => "user",
                    MessageKind::Report | MessageKind::Notice | MessageKind::Reminder => "system",
                };
                self.steps.push(Step::new(at, source, text));
            }
            Entry::Replied { reply, .. } => self.add_reply(at, reply),
            Entry::Assigned { call, sub_agent, .. } => {
                if let Some(result) = self.result_of(&call) {
                    result["subagent_trajectory_ref"] = json!([{"trajectory_id": sub_agent}]);
                }
            }
            Entry::CallFinished { call, tool, result } => match self.result_of(&call) {
                Some(observed) => observed["content"] = result.text.into(),
                None => self.add_own_action(at, format!("hakase called {tool}."), result.text),
            },
            Entry::Verified { command, result } => {
                self.add_own_action(at, format!("hakase checked the answer with: {command}"), result.text);
            }
            Entry::Compacted(compaction) => {
                let summary = compaction.hand_off.map(|summary| summary.text).unwrap_or_default();
                self.add_own_action(at, "hakase shortened the conversation.".to_owned(), summary);
            }
            _ => {}
        }
    }

    /// The journal has the first system prompt after the user's prompt, and the model reads it before.
    fn add_system_prompt(&mut self, at: Timestamp, prefix: PromptPrefix) {
        let step = Step::new(at, "system", prefix.system.clone());
        match &self.prefix {
            None if self.calls.is_empty() => self.steps.insert(0, step),
            Some(earlier) if earlier.system == prefix.system => {}
            _ => self.steps.push(step),
        }
        self.prefix = Some(prefix);
    }

    fn add_reply(&mut self, at: Timestamp, reply: Reply) {
        let mut step = Step::new(at, "agent", reply.text);
        for call in reply.calls {
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
            self.calls.insert(call.id.clone(), (self.steps.len(), step.tool_calls.len()));
            step.tool_calls
                .push(json!({"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}));
            step.observation.results.push(json!({"source_call_id": call.id}));
        }
        step.metrics = reply.usage.map(|usage| {
            json!({
                "prompt_tokens": usage.input_tokens,
                "cached_tokens": usage.cached_tokens,
                "completion_tokens": usage.output_tokens,
                "cost_usd": usage.cost_usd,
            })
        });
        step.reasoning_content = reply.thinking;
        step.model_name = Some(reply.model.clone());
        self.model.get_or_insert(reply.model);
        self.steps.push(step);
    }

    /// Adds something that hakase has done although no reply asked for it, such as loading the user's skill.
    fn add_own_action(&mut self, at: Timestamp, message: String, result: String) {
        let observation = Observation { results: vec![json!({"content": result})] };
        self.steps.push(Step { observation, ..Step::new(at, "system", message) });
    }

    fn result_of(&mut self, call: &CallId) -> Option<&mut Value> {
        let (step, place) = self.calls.get(call)?;
        self.steps.get_mut(*step)?.observation.results.get_mut(*place)
    }

    fn finish(mut self, session: &SessionId, agent: &AgentId) -> Value {
        for (index, step) in self.steps.iter_mut().enumerate() {
            step.step_id = index + 1;
        }
        self.totals.total_steps = self.steps.len();
        let tools = self.prefix.into_iter().flat_map(|prefix| prefix.tools).map(|tool| {
            let parameters: Value = serde_json::from_str(&tool.parameters).unwrap_or_default();
            json!({
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
            })
        });
        json!({
            "schema_version": SCHEMA_VERSION,
            "session_id": session,
            "trajectory_id": agent,
            "agent": {
                "name": "hakase",
                "version": env!("CARGO_PKG_VERSION"),
                "model_name": self.model,
                "tool_definitions": tools.collect::<Vec<_>>(),
            },
            "steps": self.steps,
            "final_metrics": self.totals,
        })
    }
}

impl Step {
    fn new(at: Timestamp, source: &'static str, message: String) -> Self {
        Self { timestamp: at.utc().to_rfc3339(), source, message, ..Self::default() }
    }
}

impl Observation {
    fn is_empty(&self) -> bool {
        self.results.is_empty()
    }
}

impl Totals {
    fn add(&mut self, usage: Usage) {
        self.total_prompt_tokens += usage.input_tokens;
        self.total_cached_tokens += usage.cached_tokens;
        self.total_completion_tokens += usage.output_tokens;
        if let Some(cost) = usage.cost_usd {
            *self.total_cost_usd.get_or_insert(0.0) += cost;
        }
    }
}
