//! The tools that a model can call.
//!
//! Each tool is one struct that implements [`Tool`]. Its fields are the tool's arguments, and its doc comments are
//! the description that the model reads, so the schema, the parser and the description cannot drift apart.
//!
//! The tool runner takes a call through three steps:
//!
//! 1. [`prepare`] parses the arguments and applies the user's permission rules.
//! 2. [`request_for`] works out whether the user must approve the call first.
//! 3. [`Prepared::run`] runs the tool with a [`ToolContext`].
//!
//! To add a tool, implement [`Tool`] and list the type in [`TOOLS`]. Unless most tasks need it, it is [`deferred`].

pub mod agent_rules;
mod approval;
pub mod arguments;
mod call;
mod clarify;
mod data_loss;
mod deferred;
mod delegate;
mod edit_mode;
mod exec;
pub mod files;
pub mod hooks;
mod knowledge;
mod language_servers;
mod lasting_effects;
mod library;
pub mod mcp;
mod memory;
mod merge;
mod output;
mod permission;
mod programs;
mod python;
mod ranking;
mod report;
mod schedule;
mod skills;
mod task;
mod vision;
mod web;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use approval::request as request_for;
pub use call::{AgentGrants, KnownFiles, ToolContext, ToolError, ToolOutput, ToolServices, UserQuestion};
pub use deferred::{offer, unwrapped};
pub use delegate::prepare_definition;
pub use edit_mode::is_refused_in_plan;
pub use exec::{INPUT_INTERRUPTED, SecretVariables, check_wait, report_interrupted, report_launch, verify};
pub use language_servers::LanguageServers;
pub use lasting_effects::lasting_effect;
pub use library::{CatalogSearch, Library};
pub use merge::{Merged, merge_worktree};
use permission::CommandLine;
pub use permission::PermissionDecision;
pub use python::{Kernel, KernelSupervisor, Kernels, describe_lost_kernel, notebook_of};
pub use ranking::rank;
pub use skills::invocation_call;
pub use web::{check_feeds_of_job, record_watched_page};

use crate::messages::text::{did_you_mean, one_line};
use crate::messages::{PromptPrefix, Rules, ShellState, ToolCall, ToolSpec, Toolset};
use crate::skills::allowed::Subject;

/// Says how a call is ordered among the other calls of the same model reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    /// The call runs at the same time as other reads.
    Read,
    /// The call runs at the same time as every call that comes after it.
    Delegation,
    /// The call runs alone, once the reads before it have finished.
    Exclusive,
}

/// A built-in tool. The implementing type holds the arguments, and its doc comments are what the model reads.
///
/// A tool that changes anything first stores an [`Effect`](crate::messages::Effect), which decides how the call is
/// recovered after a crash. A call that has stored no effect is simply run again.
trait Tool: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const NAME: &str;
    const CONCURRENCY: Concurrency;
    /// The toolsets that include this tool. An agent that has any of them gets the tool.
    const TOOLSETS: &[Toolset];

    /// Rewrites alternative spellings that are specific to this tool, before the arguments are checked against the
    /// schema.
    fn normalize_arguments(_arguments: &mut Map<String, Value>) {}

    /// Returns a short description of the call for the user.
    fn summary(&self) -> String;

    /// Returns the shell command that the call runs. The user's rules for commands apply to it.
    fn command(&self) -> Option<CommandLine> {
        None
    }

    /// Returns the paths and variables outside the sandbox that the call asks for. A tool that runs programs must
    /// return `Some`, even if the list is empty.
    fn needs(&self) -> Option<&[String]> {
        None
    }

    /// Returns the paths of the files that the call reads or writes, if it names them.
    fn files(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the name that a rule such as `Agent(reviewer)` is matched against, if the call has one.
    fn subject_name(&self) -> Option<String> {
        None
    }

    /// Returns everything that the user must see in order to approve the call.
    fn action(&self, _shell: &ShellState) -> String {
        self.summary()
    }

    fn run(self, context: ToolContext) -> impl Future<Output = Result<ToolOutput, ToolError>> + Send;
}

const TOOLS: &[ToolEntry] = &[
    ToolEntry::of::<files::ReadFile>(),
    ToolEntry::of::<files::WriteFile>(),
    ToolEntry::of::<files::Patch>(),
    ToolEntry::of::<files::ApplyPatch>(),
    ToolEntry::of::<files::SearchFiles>(),
    ToolEntry::of::<files::FindFiles>(),
    ToolEntry::deferred::<files::CodeNavigation>(),
    ToolEntry::of::<exec::SystemExec>(),
    ToolEntry::of::<exec::StartJob>(),
    ToolEntry::of::<exec::JobStatus>(),
    ToolEntry::deferred::<exec::JobInput>(),
    ToolEntry::deferred::<exec::KillJob>(),
    ToolEntry::deferred::<exec::ListJobs>(),
    ToolEntry::of::<python::PythonInterpreter>(),
    ToolEntry::deferred::<python::SaveSkill>(),
    ToolEntry::of::<web::WebSearch>(),
    ToolEntry::of::<web::FetchUrl>(),
    ToolEntry::deferred::<web::DownloadFile>(),
    ToolEntry::of::<output::ReadOutput>(),
    ToolEntry::of::<vision::Vision>(),
    ToolEntry::deferred::<skills::ListSkills>(),
    ToolEntry::of::<skills::LoadSkill>(),
    ToolEntry::deferred::<skills::CreateSkill>(),
    ToolEntry::deferred::<knowledge::Search>(),
    ToolEntry::deferred::<knowledge::Recall>(),
    ToolEntry::deferred::<knowledge::Save>(),
    ToolEntry::deferred::<knowledge::Update>(),
    ToolEntry::deferred::<knowledge::Link>(),
    ToolEntry::deferred::<knowledge::Cite>(),
    ToolEntry::deferred::<knowledge::List>(),
    ToolEntry::deferred::<knowledge::Lint>(),
    ToolEntry::deferred::<memory::Remember>(),
    ToolEntry::deferred::<memory::Forget>(),
    ToolEntry::deferred::<memory::SearchSessions>(),
    ToolEntry::deferred::<report::SaveReport>(),
    ToolEntry::of::<delegate::DelegateTask>(),
    ToolEntry::deferred::<delegate::SteerAgent>(),
    ToolEntry::deferred::<delegate::ListAgents>(),
    ToolEntry::of::<task::TaskTool>(),
    ToolEntry::deferred::<schedule::Cronjob>(),
    ToolEntry::deferred::<schedule::Remind>(),
    ToolEntry::deferred::<exec::WaitFor>(),
    ToolEntry::deferred::<schedule::NotifyUser>(),
    ToolEntry::of::<clarify::Clarify>(),
];

/// A call whose arguments have been checked, and which is ready to be approved and run.
pub struct PreparedCall {
    pub summary: String,
    /// What the user's permission rules say about the call.
    pub permission: PermissionDecision,
    /// Everything that the user must see in order to approve the call.
    pub action: String,
    /// The arguments, as hooks are shown them.
    arguments: Map<String, Value>,
    command: Option<CommandLine>,
    needs: Option<Vec<String>>,
    /// The command or the files that a skill's `allowed-tools` patterns are matched against.
    pub subjects: Vec<Subject>,
    pub run: Box<dyn FnOnce(ToolContext) -> BoxFuture<'static, Result<ToolOutput, ToolError>> + Send + Sync>,
}

impl PreparedCall {
    /// Returns the command line that the call gives to a shell, if there is one.
    pub fn line(&self) -> Option<&str> {
        self.command.as_ref().map(|command| command.line.as_str())
    }
}

/// Returns whether an agent with this prompt has the tool that loads skills.
pub fn loads_skills(prompt: &PromptPrefix) -> bool {
    prompt.has_tool(<skills::LoadSkill as Tool>::NAME)
}

pub fn is_wait(tool: &str) -> bool {
    tool == exec::WaitFor::NAME
}

/// Returns whether this is one of the tools that edit files with the model's own text.
pub fn is_edit(name: &str) -> bool {
    [files::WriteFile::NAME, files::Patch::NAME, files::ApplyPatch::NAME].contains(&name)
}

/// Returns the names of all built-in tools.
pub fn names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.name)
}

/// Returns the names of the tools of one toolset.
pub fn names_in(toolset: Toolset) -> impl Iterator<Item = &'static str> {
    TOOLS.iter().filter(move |tool| tool.toolsets.contains(&toolset)).map(|tool| tool.name)
}

/// Returns how a call of the named tool is ordered among other calls.
pub fn concurrency_of(name: &str) -> Concurrency {
    // MCP calls run alone, because a server has state of its own, such as the page that a browser is on.
    let default = if mcp::is_from_mcp(name) { Concurrency::Exclusive } else { Concurrency::Read };
    TOOLS.iter().find(|tool| tool.name == name).map_or(default, |tool| tool.concurrency)
}

/// Checks a call against the tools that its agent may call, and parses its arguments. The error is a message for the
/// model.
pub fn prepare(
    call: &ToolCall,
    prompt: &PromptPrefix,
    rules: &Rules,
    shell: &ShellState,
) -> Result<PreparedCall, String> {
    let tool = TOOLS.iter().find(|tool| tool.name == call.name && prompt.has_tool(tool.name));
    match (tool, &call.flaw) {
        (Some(tool), None) => (tool.prepare)(&(tool.spec)(), &call.arguments, rules, shell),
        (_, Some(flaw)) if prompt.has_tool(&call.name) => Err(flaw.clone()),
        _ if prompt.tools.is_empty() => {
            Err(format!("There is no tool \"{}\": you have no tools.", call.name))
        }
        _ => Err(format!(
            "There is no tool \"{}\"{}\nYour tools are: {}.",
            call.name,
            did_you_mean(&call.name, prompt.tool_names()),
            prompt.tool_names().collect::<Vec<_>>().join(", ")
        )),
    }
}

/// A [`Tool`] with its type erased, so that all tools fit in one table.
struct ToolEntry {
    name: &'static str,
    concurrency: Concurrency,
    toolsets: &'static [Toolset],
    /// Whether the tool's definition is left out when an agent has too many tools.
    is_deferred: bool,
    spec: fn() -> ToolSpec,
    prepare: fn(&ToolSpec, &str, &Rules, &ShellState) -> Result<PreparedCall, String>,
}

impl ToolEntry {
    const fn deferred<T: Tool>() -> Self {
        Self { is_deferred: true, ..Self::of::<T>() }
    }

    const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            concurrency: T::CONCURRENCY,
            toolsets: T::TOOLSETS,
            is_deferred: false,
            spec: || arguments::spec::<T>(T::NAME),
            prepare: |spec, text, rules, shell| {
                let (tool, arguments) = arguments::parse::<T>(spec, text, T::normalize_arguments)?;
                let summary = one_line(&tool.summary(), 500);
                let command = tool.command();
                let ruling = permission::judge(rules, T::NAME, command.as_ref());
                let subjects = match &command {
                    Some(command) => vec![Subject::Line(command.line.clone())],
                    None => tool
                        .files()
                        .into_iter()
                        .map(Subject::File)
                        .chain(tool.subject_name().map(Subject::Name))
                        .collect(),
                };
                Ok(PreparedCall {
                    summary,
                    permission: ruling,
                    action: tool.action(shell),
                    arguments,
                    command,
                    needs: tool.needs().map(<[String]>::to_vec),
                    subjects,
                    run: Box::new(|context| Box::pin(tool.run(context))),
                })
            },
        }
    }
}
