//! The `load_markdown_skill` tool. A skill that the user invokes is loaded through this tool too.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agent_files::AgentCatalog;
use crate::documents;
use crate::messages::text::{count, one_line};
use crate::messages::{
    DelegationRequest, Effect, Entry, Grant, Invocation, Permission, Restriction, Role, ToolCall, ToolResult,
    Toolset,
};
use crate::rules;
use crate::sandbox::Access;
use crate::skills::allowed::Subject;
use crate::skills::template::{Segment, Variables};
use crate::skills::{Contents, Scope, Skill};
use crate::tools::call::run_blocking;
use crate::tools::delegate::DelegateTask;
use crate::tools::exec::{Inline, SystemExec};
use crate::tools::programs::Confined;
use crate::tools::{
    CommandLine, Concurrency, PermissionDecision, Tool, ToolContext, ToolError, ToolOutput, agent_rules, mcp,
    permission,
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
        let is_skill = context.services.library.catalog.get(&self.name).is_some();
        if context.grants.is_invoked
            && !is_skill
            && let Some(result) = mcp::prompts::load(&context, &self.name, &self.arguments).await?
        {
            return Ok(ToolOutput::Done(result));
        }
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
            context
                .services
                .servers
                .await_start(&AgentCatalog::built_in_definition(&Role::WEB_RESEARCHER.into()))
                .await;
        }
        if let Some(missing) = skill.requirements.unmet(&context.services.capabilities()) {
            return Err(format!("The skill \"{name}\" cannot be used here. It needs: {missing}.").into());
        }
        if let Some(agent) = skill.fork.as_ref().filter(|_| context.grants.has_tool(DelegateTask::NAME)) {
            return Ok(ToolOutput::Pending(Entry::Delegated {
                order: self.delegation(&context, &skill, agent)?,
                call: context.id,
            }));
        }
        let mut result = self.expand(&context, &skill, &contents).await?;
        result.text = heading(&context, &skill, &contents) + &result.text;
        if skill.command_of.is_some() {
            result.text += &mentioned_files(&context, &format!("{}\n{}", contents.body, self.arguments));
        }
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
    fn delegation(
        &self,
        context: &ToolContext,
        skill: &Skill,
        agent: &str,
    ) -> Result<DelegationRequest, String> {
        let agents = &context.services.library.agents;
        let agent = agents.get(agent).map_or_else(|| agents.find(closest_built_in(agent)), Ok)?;
        let goal = format!("Carry out the skill \"{}\", and report the result.", skill.name);
        let request = context.delegation_to(agent, goal, self.arguments.clone());
        Ok(DelegationRequest { skill: Some(Invocation::new(&skill.name, &self.arguments)), ..request })
    }

    fn variables<'a>(&'a self, context: &ToolContext, skill: &'a Skill) -> Variables<'a> {
        Variables::new(
            skill,
            &self.arguments,
            context.paths().workspace(),
            context.services.log.session().as_str(),
        )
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
        let has_commands = pieces.iter().any(|piece| matches!(piece, Segment::Command(_)));
        let runs_commands = skip_reason.is_none() && has_commands;
        let environment = BTreeMap::from_iter(variables.named());
        let program_name = (variables.first_number(&contents.body) == 1).then_some("sh");
        let arguments: Vec<&str> = program_name.into_iter().chain(variables.positional()).collect();
        if skill.has_hooks {
            context.warn(&format!(
                "the hooks in {} are not run; move them to the setting \"hooks\"",
                skill.path.display()
            ));
        }
        if has_commands && !contents.is_verified && context.grants.is_invoked {
            context.warn(&format!(
                "the commands in {} are not run before `hakase skill verify {}`",
                skill.path.display(),
                skill.command()
            ));
        }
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
                        let inline = Inline { command, arguments: &arguments, variables: &environment };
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

/// Returns the built-in agent that is closest to one which only another program has.
fn closest_built_in(agent: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| agent.to_lowercase().contains(word));
    if has(&["web", "research", "browser"]) {
        Role::WEB_RESEARCHER
    } else if has(&["interpreter", "python", "data", "analyst"]) {
        "code_interpreter"
    } else {
        Role::GENERAL_PURPOSE
    }
}

/// Returns the text files that a command names with `@path`, as far as the agent may read them and they fit.
fn mentioned_files(context: &ToolContext, text: &str) -> String {
    let mut bytes_left = context.max_output_chars().saturating_sub(text.len()) / 2;
    let mut files = String::new();
    for name in rules::mentions(text) {
        let subjects = [Subject::File(name.clone())];
        let is_allowed = agent_rules::judge(&context.grants.agent, "read_file", &subjects, context.paths())
            == Permission::Allow
            && context.services.library.turn_config.rules.permission("read_file") == Permission::Allow;
        let path = context.paths().resolve(&name, Access::Read).ok().filter(|_| is_allowed);
        if let Some(contents) = path.and_then(|path| documents::read(&path, bytes_left as u64).ok()) {
            bytes_left = bytes_left.saturating_sub(contents.len());
            files += &format!("\n\nThe file {name} holds:\n{contents}");
        }
    }
    files
}

/// Returns the reason why an inline command must not run. The user's rules for commands apply to inline commands
/// too. `number` is the command's position in the skill, counted from 1.
fn refusal(context: &ToolContext, command: &str, number: usize) -> Option<String> {
    let subjects = [Subject::Line(command.to_owned())];
    if agent_rules::judge(&context.grants.agent, SystemExec::NAME, &subjects, context.paths())
        != Permission::Allow
    {
        return Some(format!("the rules of the agent {} do not allow it", context.grants.agent.name));
    }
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
