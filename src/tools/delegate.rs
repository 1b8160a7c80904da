//! The `delegate_task` and `steer_agent` tools. Both only write an entry to the journal, on which the dispatcher or
//! the sub-agent then acts.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::journal::Selection;
use crate::messages::text::clip;
use crate::messages::{
    AgentId, DelegationRequest, Entry, MessageKind, Outcome, Role, Seq, ShellState, ToolResult, Toolset,
};

/// Hand a self-contained task to a sub-agent, which sees none of this conversation.
/// Several calls in one reply run side by side.
#[derive(Deserialize, JsonSchema)]
pub struct DelegateTask {
    /// What to do, and what to report.
    goal: String,
    /// Everything that it needs to know: paths, findings, constraints, the user's language.
    #[serde(default)]
    context: String,
    /// general_purpose (default; files and commands), code_interpreter (Python: data, charts) or
    /// web_researcher. For a follow-up, an earlier sub-agent's name.
    #[serde(default)]
    agent_name: String,
    /// Your own name for the task.
    task_id: Option<String>,
    /// Return at once; the report arrives later as a message.
    #[serde(default)]
    background: bool,
}

impl Tool for DelegateTask {
    const NAME: &str = "delegate_task";
    const CONCURRENCY: Concurrency = Concurrency::Delegation;
    const TOOLSETS: &[Toolset] = &[Toolset::Delegate];

    fn summary(&self) -> String {
        self.goal.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let Self { goal, context: mut task_context, agent_name, task_id, background } = self;
        if goal.trim().is_empty() {
            return Err("The goal is empty. Say what the sub-agent is to do.".into());
        }
        let role =
            if agent_name.trim().is_empty() { Some(Role::GeneralPurpose) } else { Role::named(&agent_name) };
        let earlier = if role.is_none() { find_sub_agent(&context, agent_name.trim()).ok() } else { None };
        let (follows_up, earlier_role) = earlier.unzip();
        let role = role.filter(|role| *role != Role::Orchestrator).or(earlier_role);
        let role = role.ok_or_else(|| {
            let roles = Role::SUB_AGENTS.map(Role::name).join(", ");
            format!("There is no agent \"{}\". The choices are: {roles}.", clip(&agent_name, 60))
        })?;
        let task_id = task_id.filter(|id| !id.is_empty()).map(|id| clip(&id, 100).into_owned());
        // Only this role runs commands in a shell.
        let shell =
            (role == Role::GeneralPurpose && follows_up.is_none() && *context.shell != ShellState::default())
                .then(|| ShellState::clone(&context.shell));
        if let Some(folder) = shell.as_ref().and_then(|shell| shell.folder.as_ref()) {
            task_context += &format!("\nYour shell starts in {}.", context.paths().show(folder));
        }
        let restrictions = context.grants.restrictions;
        let order = DelegationRequest {
            background,
            task_id,
            restrictions,
            follows_up,
            shell: shell.map(Box::new),
            ..DelegationRequest::new(role, goal, task_context)
        };
        Ok(ToolOutput::Pending(Entry::Delegated { call: context.id, order }))
    }
}

/// Message or cancel a sub-agent that works in the background. Never poll: its report arrives by itself.
#[derive(Deserialize, JsonSchema)]
pub struct SteerAgent {
    /// Its name, such as general_purpose-1, or your task_id.
    agent: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    cancel: bool,
}

impl Tool for SteerAgent {
    const NAME: &str = "steer_agent";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Delegate];

    fn summary(&self) -> String {
        format!("{}: {}", self.agent, if self.cancel { "cancel" } else { &self.message })
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let (agent, _) = find_sub_agent(&context, &self.agent)?;
        if let Some(Entry::Ended(outcome)) =
            context.services.log.latest(Some(&agent), &["ended", "reopened"])?.map(|end| end.entry)
        {
            let status = outcome.status();
            return Err(format!(
                "{agent} has already finished ({status}). Use its report. For a follow-up, give its name to delegate_task."
            )
            .into());
        }
        let (confirmation, entry) = if self.cancel {
            let reason = "the orchestrator cancelled it".to_owned();
            (
                "is cancelled; a report of what it had done follows",
                Entry::Ended(Outcome::Cancelled { reason }),
            )
        } else if self.message.trim().is_empty() {
            return Err(format!("{agent} is still working. Give a message, or set cancel.").into());
        } else {
            ("will hear that at its next step", Entry::message(MessageKind::Steering, self.message))
        };
        Ok(ToolOutput::DoneWith(ToolResult::success(format!("{agent} {confirmation}.")), agent, entry.into()))
    }
}

/// Finds a sub-agent by its name, or by the `task_id` that it was delegated with. Also returns its role.
fn find_sub_agent(context: &ToolContext, name: &str) -> Result<(AgentId, Role), ToolError> {
    let mut named_call = None;
    let mut found = None;
    let mut all = Vec::new();
    context.services.log.scan(
        Selection::Kinds(&["delegated", "assigned"], Seq::START),
        |record| match record.entry {
            Entry::Delegated { call: id, order } if order.task_id.as_deref() == Some(name) => {
                named_call = Some(id)
            }
            Entry::Assigned { call: id, sub_agent, role, .. }
                if sub_agent.as_str() == name || named_call.as_ref() == Some(&id) =>
            {
                found = Some((sub_agent, role));
            }
            Entry::Assigned { sub_agent, .. } => all.push(sub_agent.to_string()),
            _ => {}
        },
    )?;
    let known = if all.is_empty() { "none".to_owned() } else { all.join(", ") };
    found.ok_or_else(|| {
        format!("There is no sub-agent \"{}\". There are: {}", clip(name, 60), clip(&known, 500)).into()
    })
}
