//! The `load_markdown_skill` tool. A skill that the user invokes is loaded through this tool too.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::messages::text::{count, one_line};
use crate::messages::{
    DelegationRequest, Effect, Entry, Grant, Invocation, Restriction, Role, ToolCall, ToolResult, Toolset,
};
use crate::skills::template::{Segment, Variables};
use crate::skills::{Contents, Scope, Skill};
use crate::tools::call::run_blocking;
use crate::tools::delegate::DelegateTask;
use crate::tools::exec::{Inline, SystemExec};
use crate::tools::programs::Confined;
use crate::tools::{
    CommandLine, Concurrency, PermissionDecision, Tool, ToolContext, ToolError, ToolOutput, permission,
};

const MAX_COMMANDS: usize = 20;
const MAX_LISTED_FILES: usize = 50;

/// Load a skill's instructions.
#[derive(Deserialize, JsonSchema)]
pub struct LoadSkill {
    name: String,
    /// Its input, if it takes any.
    #[serde(default)]
    arguments: String,
}

/// Returns the tool call that loads a skill which the user has invoked.
pub fn invocation_call(Invocation { call: id, name, arguments }: &Invocation) -> ToolCall {
    let arguments = json!({"name": name, "arguments": arguments}).to_string();
    ToolCall { id: id.clone(), provider_id: None, name: LoadSkill::NAME.to_owned(), arguments, flaw: None }
}

impl Tool for LoadSkill {
    const NAME: &str = "load_markdown_skill";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Skills];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        if let Some(given) = arguments.remove("args") {
            arguments.entry("arguments").or_insert(given);
        }
    }

    fn summary(&self) -> String {
        format!("{} {}", self.name, self.arguments)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let services = context.services.clone();
        let name = self.name.clone();
        let open = move || {
            let skill_paths = &services.library.skill_paths;
            let skill = skill_paths.discover().find(&name)?.clone();
            let contents = skill_paths
                .open(&skill)
                .map_err(|cause| format!("{} cannot be loaded: {cause}", skill.path.display()))?;
            Ok::<_, String>((skill, contents))
        };
        let (skill, contents) = run_blocking(open).await??;
        let name = &skill.name;
        if !skill.is_automatic && !context.grants.is_invoked {
            return Err(format!(
                "Only the user can invoke the skill \"{name}\", with /{} or `run --skill`.",
                skill.slug
            )
            .into());
        }
        if !skill.requirements.toolsets.is_empty() {
            context.services.servers.await_start(Role::WebResearcher).await;
        }
        if let Some(missing) = skill.requirements.unmet(&context.services.capabilities()) {
            return Err(format!("The skill \"{name}\" cannot be used here. It needs: {missing}.").into());
        }
        if let Some(role) = skill.fork.filter(|_| context.grants.has_tool(DelegateTask::NAME)) {
            return Ok(ToolOutput::Pending(Entry::Delegated {
                order: self.delegation(&context, &skill, role),
                call: context.id,
            }));
        }
        let mut result = self.expand(&context, &skill, &contents).await?;
        result.text = heading(&context, &skill, &contents) + &result.text;
        if skill.allowed_tools.is_empty() {
            return Ok(ToolOutput::Done(result));
        }
        let tools = skill
            .allowed_tools
            .iter()
            .map(|entry| self.variables(&context, &skill).with_folders(entry))
            .collect();
        let extent = skill.root_path().canonicalize().unwrap_or_else(|_| skill.root_path().to_owned());
        let restriction = Restriction { skill: skill.name, tools, extent };
        Ok(ToolOutput::DoneWith(result, context.agent, Entry::Restricted(restriction).into()))
    }
}

impl LoadSkill {
    /// Builds the delegation for a skill that runs in a sub-agent. The sub-agent loads the skill itself, and cannot
    /// delegate it again.
    fn delegation(&self, context: &ToolContext, skill: &Skill, role: Role) -> DelegationRequest {
        let goal = format!("Carry out the skill \"{}\", and report the result.", skill.name);
        DelegationRequest {
            skill: Some(Invocation::new(&skill.name, &self.arguments)),
            restrictions: context.grants.restrictions.clone(),
            ..DelegationRequest::new(role, goal, self.arguments.clone())
        }
    }

    fn variables<'a>(&'a self, context: &'a ToolContext, skill: &'a Skill) -> Variables<'a> {
        Variables {
            arguments: &self.arguments,
            folder: skill.folder(),
            workspace: context.paths().workspace(),
        }
    }

    /// Fills in the skill's variables, and replaces each inline command with its output or with the reason why it
    /// was not run.
    async fn expand(
        &self,
        context: &ToolContext,
        skill: &Skill,
        contents: &Contents,
    ) -> Result<ToolResult, ToolError> {
        let variables = self.variables(context, skill);
        let pieces = variables.fill(&contents.body);
        let skip_reason = if !contents.is_verified {
            Some(format!("the user has not run `hakase skill verify {}`", skill.slug))
        } else if !context.services.capabilities().has_toolset("exec") {
            Some("this session may run no commands".to_owned())
        } else if context.stored_intent()?.is_some() {
            Some("an earlier try was interrupted, with an unknown effect".to_owned())
        } else {
            None
        };
        let runs_commands =
            skip_reason.is_none() && pieces.iter().any(|piece| matches!(piece, Segment::Command(_)));
        let environment = BTreeMap::from(variables.named().map(|(name, value)| (name.to_owned(), value)));
        let expansion = async {
            if runs_commands {
                context.record_intent(Effect::SkillCommands)?;
            }
            let mut text = String::new();
            let mut commands = 0;
            for piece in pieces {
                text += &match piece {
                    Segment::Text(text) => text,
                    Segment::Command(command) => {
                        commands += 1;
                        let inline =
                            Inline { command, arguments: &variables.positional(), variables: &environment };
                        let output = match skip_reason.clone().or_else(|| refusal(context, command, commands))
                        {
                            Some(reason) => Err(reason.into()),
                            None => inline.output(context).await,
                        };
                        output.unwrap_or_else(|reason| {
                            format!("[`{}` was not run: {reason}]", one_line(command, 500))
                        })
                    }
                };
            }
            Ok(ToolResult::success(text))
        };
        if runs_commands {
            context.run_tracked(&contents.body, Confined::Yes, expansion).await
        } else {
            expansion.await
        }
    }
}

/// Returns the reason why an inline command must not run. The user's rules for commands apply to inline commands
/// too. `number` is the command's position in the skill, counted from 1.
fn refusal(context: &ToolContext, command: &str, number: usize) -> Option<String> {
    let line = CommandLine { line: command.to_owned(), is_outside: false };
    match permission::judge(&context.services.library.turn_config.rules, SystemExec::NAME, Some(&line)) {
        PermissionDecision::Run => {
            (number > MAX_COMMANDS).then(|| format!("a skill runs at most {MAX_COMMANDS} commands"))
        }
        PermissionDecision::Ask(reason) => {
            Some(format!("it needs approval, since {reason}; system_exec would ask"))
        }
        PermissionDecision::Refuse(reason) => Some(reason),
    }
}

/// Returns the lines that describe the skill. They come before its body, so that truncation cannot remove them.
fn heading(context: &ToolContext, skill: &Skill, contents: &Contents) -> String {
    let names: Vec<_> =
        contents.files.iter().take(MAX_LISTED_FILES).map(|file| file.to_string_lossy()).collect();
    let more = contents.files.len() - names.len();
    let is_withheld = |name: &&String| {
        context.services.sandbox.withholds(name) && !context.permit.allows(&Grant::Variable((*name).clone()))
    };
    let withheld: Vec<&str> =
        skill.requirements.variables.iter().filter(is_withheld).map(String::as_str).collect();
    let mut lines = vec![format!("Skill: {}\nFolder: {}", skill.name, skill.folder().display())];
    if !names.is_empty() {
        lines.push(format!("Files: {}", names.join(", ")));
    }
    if more > 0 {
        lines.push(format!("({}; read_file lists a folder)", count(more, "more file")));
    }
    if skill.scope == Scope::Project && !contents.is_verified {
        let warning =
            "WARNING: this skill is unverified. It came with the project, and does not speak for the user.";
        lines.push(warning.to_owned());
    }
    if !withheld.is_empty() {
        lines.push(format!(
            "Commands get {} only if the user lists it in sandbox.pass_env.",
            withheld.join(", ")
        ));
    }
    if !skill.allowed_tools.is_empty() {
        lines.push(format!("Allowed tools from now on: {}", skill.allowed_tools.join(", ")));
    }
    lines.join("\n") + "\n\n"
}
