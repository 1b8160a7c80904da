//! The tools `delegate_task`, `list_agents` and `steer_agent`. A delegation or a message is only an entry in the journal,
//! on which the dispatcher or the sub-agent then acts.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput, agent_rules, ranking};
use crate::agent_files::{AgentCatalog, AgentFile};
use crate::config::{DeclaredHook, HookState, Secrets};
use crate::journal::Selection;
use crate::messages::text::clip;
use crate::messages::{
    AgentDefinition, AgentId, DelegationRequest, Entry, MessageKind, Outcome, Role, Seq, ShellState,
    ToolResult, ToolRule, Toolset,
};
use crate::skills::SkillCatalog;

/// An error names all the agents if there are no more than this many.
const MAX_NAMED_CHOICES: usize = 20;

/// Hand a self-contained task to a sub-agent, which sees none of this conversation.
/// Several calls in one reply run side by side.
#[derive(Deserialize, JsonSchema)]
pub struct DelegateTask {
    /// What to do, and what to report.
    goal: String,
    /// All that it needs: paths, findings, constraints, the user's language.
    #[serde(default)]
    context: String,
    /// general_purpose (default; files and commands), code_interpreter (Python: data, charts),
    /// web_researcher, review (reads a diff) or a listed one. For a follow-up, an earlier sub-agent's name.
    #[serde(default)]
    agent_name: String,
    /// Your own name for the task.
    task_id: Option<String>,
    /// Return at once; the report arrives later as a message.
    #[serde(default)]
    background: bool,
    /// "worktree": it edits its own copy of the files, which is merged back.
    #[serde(default)]
    isolation: String,
}

impl Tool for DelegateTask {
    const NAME: &str = "delegate_task";
    const CONCURRENCY: Concurrency = Concurrency::Delegation;
    const TOOLSETS: &[Toolset] = &[Toolset::Delegate];

    /// Accepts the arguments of Claude Code's tool, which its commands and skills name.
    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        for (theirs, ours) in
            [("subagent_type", "agent_name"), ("prompt", "goal"), ("run_in_background", "background")]
        {
            if !arguments.contains_key(ours)
                && let Some(value) = arguments.remove(theirs)
            {
                arguments.insert(ours.to_owned(), value);
            }
        }
    }

    fn summary(&self) -> String {
        self.goal.clone()
    }

    fn subject_name(&self) -> Option<String> {
        Some(sub_agent_name(&self.agent_name).to_owned())
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let Self { goal, context: task_context, agent_name, task_id, background, isolation } = self;
        if goal.trim().is_empty() {
            return Err("The goal is empty. Say what the sub-agent is to do.".into());
        }
        let catalog = &context.services.library.agents;
        let name = sub_agent_name(&agent_name);
        // Another program's commands may tell the model to use these agents, which only that program has.
        let stand_in = ["explore", "plan", "general"]
            .contains(&name.to_lowercase().as_str())
            .then_some(Role::GENERAL_PURPOSE);
        let mut order = match catalog.get(name).or_else(|| catalog.get(stand_in?)) {
            Some(agent) => context.delegation_to(agent, goal, task_context),
            None => {
                let (earlier, role) =
                    find_sub_agent(&context, name).map_err(|_| unknown_agent(catalog, name))?;
                let restrictions = context.grants.restrictions.clone();
                DelegationRequest {
                    follows_up: Some(earlier),
                    restrictions,
                    ..DelegationRequest::new(role, goal, task_context)
                }
            }
        };
        let is_isolated = match isolation.trim().to_lowercase().as_str() {
            "worktree" => true,
            "" | "none" => false,
            _ => return Err("The only isolation is \"worktree\". Give that, or leave it out.".into()),
        };
        if let Some(agent) = &mut order.definition {
            agent.is_isolated |= is_isolated && !context.services.library.turn_config.is_plan;
            if agent.is_isolated
                && let Err(problem) = context.services.git()
            {
                return Err(format!(
                    "Nothing was started: {problem}. Delegate it to an agent without isolation."
                )
                .into());
            }
        }
        let has_shell = order.definition.as_ref().is_some_and(|agent| {
            !agent.is_isolated
                && agent.toolsets.as_ref().is_none_or(|toolsets| toolsets.contains(&Toolset::Exec))
                && agent_rules::may_use(agent, "system_exec")
        });
        let shell =
            (has_shell && *context.shell != ShellState::default()).then(|| ShellState::clone(&context.shell));
        if let Some(folder) = shell.as_ref().and_then(|shell| shell.folder.as_ref()) {
            order.context += &format!("\nYour shell starts in {}.", context.paths().show(folder));
        }
        let task_id = task_id.filter(|id| !id.is_empty()).map(|id| clip(&id, 100).into_owned());
        let order = DelegationRequest { background, task_id, shell: shell.map(Box::new), ..order };
        Ok(ToolOutput::Pending(Entry::Delegated { call: context.id, order }))
    }
}

impl ToolContext {
    /// Returns a request for a new sub-agent of this kind, which keeps the restrictions of the caller.
    pub(super) fn delegation_to(
        &self,
        agent: &AgentFile,
        goal: String,
        context: String,
    ) -> DelegationRequest {
        let library = &self.services.library;
        let (mut definition, warnings) = prepare_definition(agent, &library.catalog, &self.services.secrets);
        for warning in &warnings {
            self.warn(warning);
        }
        // An agent that only plans changes nothing, and could not make a worktree.
        definition.is_isolated &= !library.turn_config.is_plan;
        // A list of tools says what the orchestrator does itself. What it is denied by name, it may not have done either.
        let own_rules = self.grants.agent.tool_rules.iter().filter(|rule| rule.entry != ToolRule::ALL);
        definition.inherited_rules = own_rules.cloned().collect();
        DelegationRequest {
            restrictions: self.grants.restrictions.clone(),
            definition: Some(Box::new(definition)),
            ..DelegationRequest::new(agent.definition.name.clone(), goal, context)
        }
    }
}

/// Returns an agent's definition as it is stored, with warnings about the parts of its file that are left out.
pub fn prepare_definition(
    agent: &AgentFile,
    skills: &SkillCatalog,
    secrets: &Secrets,
) -> (AgentDefinition, Vec<String>) {
    let mut definition = agent.definition.clone();
    let mut warnings = Vec::new();
    definition.skills.retain(|name| {
        let found = skills.find(name);
        warnings.extend(found.as_ref().err().map(|problem| format!("{}: {problem}", agent.location())));
        found.is_ok()
    });
    for hook in agent.hooks.iter().filter(|hook| hook.runnable().is_none()) {
        warnings.push(format!("{}: the {} hook is left out: {}", hook.origin, hook.event, hook.reason));
    }
    let lapsed = agent.hooks.iter().filter(|hook| hook.state == HookState::Lapsed);
    warnings.extend(lapsed.filter_map(DeclaredHook::warning));
    warnings.extend(agent_rules::unknown_tools(agent));
    secrets.hide_in(&mut definition.prompt);
    secrets.hide_in(&mut definition.description);
    definition.hooks.retain(|hook| {
        let has_secret = secrets.occur_in(&format!("{:?}", hook.action));
        warnings.extend(
            has_secret.then(|| {
                format!("{}: the hook is left out, since it holds a key; use a variable", hook.origin)
            }),
        );
        !has_secret
    });
    (definition, warnings)
}

fn sub_agent_name(given: &str) -> &str {
    if given.trim().is_empty() { Role::GENERAL_PURPOSE } else { given.trim() }
}

fn unknown_agent(catalog: &AgentCatalog, name: &str) -> String {
    let names: Vec<&str> =
        catalog.agents.iter().filter(|agent| agent.is_offered).map(AgentFile::name).collect();
    match catalog.find(name) {
        Err(problem) if names.len() > MAX_NAMED_CHOICES => {
            format!("Nothing was started: {problem}\nlist_agents searches them.")
        }
        _ => format!("There is no agent \"{}\". The choices are: {}.", clip(name, 60), names.join(", ")),
    }
}

/// Search the agents that delegate_task takes.
#[derive(Deserialize, JsonSchema)]
pub struct ListAgents {
    #[serde(default)]
    query: String,
}

impl Tool for ListAgents {
    const NAME: &str = "list_agents";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Delegate];

    fn summary(&self) -> String {
        self.query.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let line = |agent: &AgentDefinition| format!("- {}: {}", agent.name, clip(&agent.description, 400));
        let lines: Vec<String> = context.services.library.agents.offered().map(line).collect();
        Ok(ToolOutput::Done(ToolResult::success(ranking::search(
            &lines,
            &self.query,
            "agent",
            context.max_output_chars(),
        ))))
    }
}

/// Message or cancel a sub-agent that works in the background.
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
