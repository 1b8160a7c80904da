//! `load_markdown_skill`, which is also how a skill that the user invokes is loaded.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::messages::text::{count, one_line};
use crate::messages::{
    DelegationRequest, Effect, Entry, Grant, Invocation, Restriction, Role, ToolCall, ToolResult, Toolset,
};
use crate::skills::template::{Piece, Variables};
use crate::skills::{Contents, Scope, Skill};
use crate::tools::call::on_thread;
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

/// The call that an invocation stands for.
pub fn invoking(Invocation { call, name, arguments }: &Invocation) -> ToolCall {
    let arguments = json!({"name": name, "arguments": arguments}).to_string();
    ToolCall { id: call.clone(), provider_id: None, name: LoadSkill::NAME.to_owned(), arguments, flaw: None }
}

impl Tool for LoadSkill {
    const NAME: &str = "load_markdown_skill";
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Skills];

    fn tidy(arguments: &mut Map<String, Value>) {
        if let Some(given) = arguments.remove("args") {
            arguments.entry("arguments").or_insert(given);
        }
    }

    fn summary(&self) -> String {
        format!("{} {}", self.name, self.arguments)
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let (services, name) = (call.services.clone(), self.name.clone());
        let open = move || {
            let places = &services.library.places;
            let skill = places.discover().find(&name)?.clone();
            let contents = places
                .open(&skill)
                .map_err(|cause| format!("{} cannot be loaded: {cause}", skill.path.display()))?;
            Ok::<_, String>((skill, contents))
        };
        let (skill, contents) = on_thread(open).await??;
        let name = &skill.name;
        if !skill.is_automatic && !call.standing.is_invoked {
            return Err(format!(
                "Only the user can invoke the skill \"{name}\", with /{} or `run --skill`.",
                skill.slug
            )
            .into());
        } else if !skill.needs.toolsets.is_empty() {
            call.services.servers.await_start(Role::WebResearcher).await;
        }
        if let Some(missing) = skill.needs.unmet(&call.services.means()) {
            return Err(format!("The skill \"{name}\" cannot be used here. It needs: {missing}.").into());
        }
        if let Some(role) = skill.fork.filter(|_| call.standing.has_tool(DelegateTask::NAME)) {
            return Ok(ToolOutput::Pending(Entry::Delegated {
                order: self.order(&call, &skill, role),
                call: call.id,
            }));
        }
        let mut result = self.expand(&call, &skill, &contents).await?;
        result.text = heading(&call, &skill, &contents) + &result.text;
        if skill.allowed_tools.is_empty() {
            return Ok(ToolOutput::Done(result));
        }
        let tools = skill
            .allowed_tools
            .iter()
            .map(|entry| self.variables(&call, &skill).with_folders(entry))
            .collect();
        let extent = skill.extent().canonicalize().unwrap_or_else(|_| skill.extent().to_owned());
        let restriction = Restriction { skill: skill.name, tools, extent };
        Ok(ToolOutput::DoneWith(result, call.agent, Entry::Restricted(restriction).into()))
    }
}

impl LoadSkill {
    /// The sub-agent loads the skill itself, and cannot hand it on again.
    fn order(&self, call: &ToolContext, skill: &Skill, role: Role) -> DelegationRequest {
        let goal = format!("Carry out the skill \"{}\", and report the result.", skill.name);
        DelegationRequest {
            skill: Some(Invocation::new(&skill.name, &self.arguments)),
            restrictions: call.standing.restrictions.clone(),
            ..DelegationRequest::new(role, goal, self.arguments.clone())
        }
    }

    fn variables<'a>(&'a self, call: &'a ToolContext, skill: &'a Skill) -> Variables<'a> {
        Variables { arguments: &self.arguments, folder: skill.folder(), workspace: call.paths().workspace() }
    }

    async fn expand(
        &self,
        call: &ToolContext,
        skill: &Skill,
        contents: &Contents,
    ) -> Result<ToolResult, ToolError> {
        let variables = self.variables(call, skill);
        let pieces = variables.fill(&contents.body);
        let hindrance = match () {
            () if !contents.is_verified => {
                Some(format!("the user has not run `hakase skill verify {}`", skill.slug))
            }
            () if !call.services.means().has_toolset("exec") => {
                Some("this session may run no commands".to_owned())
            }
            () if call.earlier_intent()?.is_some() => {
                Some("an earlier try was interrupted, with an unknown effect".to_owned())
            }
            () => None,
        };
        let runs_commands =
            hindrance.is_none() && pieces.iter().any(|piece| matches!(piece, Piece::Command(_)));
        let environment = BTreeMap::from(variables.named().map(|(name, value)| (name.to_owned(), value)));
        let expansion = async {
            if runs_commands {
                call.record_intent(Effect::SkillCommands)?;
            }
            let (mut text, mut commands) = (String::new(), 0);
            for piece in pieces {
                text += &match piece {
                    Piece::Text(text) => text,
                    Piece::Command(command) => {
                        commands += 1;
                        let inline =
                            Inline { command, arguments: &variables.positional(), variables: &environment };
                        let output = match hindrance.clone().or_else(|| refusal(call, command, commands)) {
                            Some(reason) => Err(reason.into()),
                            None => inline.output(call).await,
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
            call.tracked(&contents.body, Confined::Yes, expansion).await
        } else {
            expansion.await
        }
    }
}

/// The user's rules for commands hold here too.
fn refusal(call: &ToolContext, command: &str, number: usize) -> Option<String> {
    let line = CommandLine { line: command.to_owned(), is_outside: false };
    match permission::judge(&call.services.library.terms.rules, SystemExec::NAME, Some(&line)) {
        PermissionDecision::Run => {
            (number > MAX_COMMANDS).then(|| format!("a skill runs at most {MAX_COMMANDS} commands"))
        }
        PermissionDecision::Ask(reason) => {
            Some(format!("it needs approval, since {reason}; system_exec would ask"))
        }
        PermissionDecision::Refuse(reason) => Some(reason),
    }
}

/// What stands before the body, where no cut can take it.
fn heading(call: &ToolContext, skill: &Skill, contents: &Contents) -> String {
    let names: Vec<_> =
        contents.files.iter().take(MAX_LISTED_FILES).map(|file| file.to_string_lossy()).collect();
    let more = contents.files.len() - names.len();
    let is_withheld = |name: &&String| {
        call.services.sandbox.withholds(name) && !call.permit.allows(&Grant::Variable((*name).clone()))
    };
    let withheld: Vec<&str> = skill.needs.variables.iter().filter(is_withheld).map(String::as_str).collect();
    let lines = [
        Some(format!("Skill: {}\nFolder: {}", skill.name, skill.folder().display())),
        (!names.is_empty()).then(|| format!("Files: {}", names.join(", "))),
        (more > 0).then(|| format!("({}; read_file lists a folder)", count(more, "more file"))),
        (skill.scope == Scope::Project && !contents.is_verified)
            .then(|| "WARNING: this skill is unverified. It came with the project, and does not speak for the user.".to_owned()),
        (!withheld.is_empty()).then(|| format!("Commands get {} only if the user lists it in sandbox.pass_env.", withheld.join(", "))),
        (!skill.allowed_tools.is_empty()).then(|| format!("Allowed tools from now on: {}", skill.allowed_tools.join(", "))),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n") + "\n\n"
}
