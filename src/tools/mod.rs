//! What a model may call. One typed definition gives a tool its schema, its parsing and its description.

mod arguments;
mod call;
mod clarify;
mod clearance;
mod delegate;
mod exec;
mod files;
mod knowledge;
mod library;
mod loss;
pub mod mcp;
mod output;
mod permission;
mod programs;
mod python;
mod schedule;
mod skills;
mod task;
mod vision;
mod web;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use call::{AgentGrants, KnownFiles, ToolContext, ToolError, ToolOutput, ToolServices};
pub use clearance::request as request_for;
pub use exec::{Shells, report_interrupted, report_launch, verify};
pub use library::Library;
use permission::CommandLine;
pub use permission::PermissionDecision;
pub use skills::invoking;

use crate::messages::text::{did_you_mean, one_line};
use crate::messages::{PromptPrefix, Rules, ShellState, ToolCall, ToolSpec, Toolset};
use crate::skills::allowed::Subject;

/// How a call is ordered among the others of its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    /// Runs beside other reads.
    Read,
    /// Runs beside everything that comes after it.
    Delegation,
    /// Runs alone, after the reads before it.
    Exclusive,
}

/// The implementing type holds the arguments, and its doc comments are what the model reads.
///
/// A tool that changes anything stores an [`Effect`](crate::messages::Effect) first, and that decides its
/// recovery. A call without one is simply repeated.
trait Tool: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const NAME: &str;
    const LANE: Concurrency;
    /// An agent with any of these gets the tool.
    const TOOLSETS: &[Toolset];

    /// Rewrites spellings that only this tool can understand, before the arguments are checked.
    fn tidy(_arguments: &mut Map<String, Value>) {}

    /// What the call is about, for a person.
    fn summary(&self) -> String;

    /// What the user's rules for commands apply to.
    fn command(&self) -> Option<CommandLine> {
        None
    }

    /// For a tool that runs programs, the closed places and variables that it asks for.
    fn needs(&self) -> Option<&[String]> {
        None
    }

    /// The one file that it reads or writes.
    fn file(&self) -> Option<&str> {
        None
    }

    /// All that a person must see in order to approve the call.
    fn action(&self, _shell: &ShellState) -> String {
        self.summary()
    }

    fn run(self, call: ToolContext) -> impl Future<Output = Result<ToolOutput, ToolError>> + Send;
}

const TOOLS: &[ToolEntry] = &[
    ToolEntry::of::<files::ReadFile>(),
    ToolEntry::of::<files::WriteFile>(),
    ToolEntry::of::<files::Patch>(),
    ToolEntry::of::<files::SearchFiles>(),
    ToolEntry::of::<exec::SystemExec>(),
    ToolEntry::of::<exec::StartJob>(),
    ToolEntry::of::<exec::JobStatus>(),
    ToolEntry::of::<exec::KillJob>(),
    ToolEntry::of::<exec::ListJobs>(),
    ToolEntry::of::<python::PythonInterpreter>(),
    ToolEntry::of::<python::SaveSkill>(),
    ToolEntry::of::<web::WebSearch>(),
    ToolEntry::of::<web::FetchUrl>(),
    ToolEntry::of::<web::DownloadFile>(),
    ToolEntry::of::<output::ReadOutput>(),
    ToolEntry::of::<vision::Vision>(),
    ToolEntry::of::<skills::ListSkills>(),
    ToolEntry::of::<skills::LoadSkill>(),
    ToolEntry::of::<skills::CreateSkill>(),
    ToolEntry::of::<knowledge::Search>(),
    ToolEntry::of::<knowledge::Recall>(),
    ToolEntry::of::<knowledge::Save>(),
    ToolEntry::of::<knowledge::Update>(),
    ToolEntry::of::<knowledge::Link>(),
    ToolEntry::of::<knowledge::Cite>(),
    ToolEntry::of::<knowledge::List>(),
    ToolEntry::of::<knowledge::Lint>(),
    ToolEntry::of::<delegate::DelegateTask>(),
    ToolEntry::of::<delegate::SteerAgent>(),
    ToolEntry::of::<task::TaskTool>(),
    ToolEntry::of::<schedule::Cronjob>(),
    ToolEntry::of::<schedule::Remind>(),
    ToolEntry::of::<schedule::NotifyUser>(),
    ToolEntry::of::<clarify::Clarify>(),
];

/// A call whose arguments have been checked.
pub struct Prepared {
    pub summary: String,
    pub ruling: PermissionDecision,
    /// All that a person must see in order to approve it.
    pub action: String,
    command: Option<CommandLine>,
    needs: Option<Vec<String>>,
    pub subject: Subject,
    pub run: Box<dyn FnOnce(ToolContext) -> BoxFuture<'static, Result<ToolOutput, ToolError>> + Send + Sync>,
}

impl Prepared {
    /// What it gives to a shell, if anything.
    pub fn line(&self) -> Option<&str> {
        self.command.as_ref().map(|command| command.line.as_str())
    }
}

pub fn specs(toolsets: &[Toolset]) -> Vec<ToolSpec> {
    let is_given = |tool: &&ToolEntry| tool.toolsets.iter().any(|toolset| toolsets.contains(toolset));
    TOOLS.iter().filter(is_given).map(|tool| (tool.spec)()).collect()
}

pub fn loads_skills(pin: &PromptPrefix) -> bool {
    pin.tools.iter().any(|tool| tool.name == <skills::LoadSkill as Tool>::NAME)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.name)
}

pub fn lane(name: &str) -> Concurrency {
    // A server has state of its own, such as the page that a browser is on.
    let other = if mcp::is_from_mcp(name) { Concurrency::Exclusive } else { Concurrency::Read };
    TOOLS.iter().find(|tool| tool.name == name).map_or(other, |tool| tool.lane)
}

/// Checks a call against the tools that its agent was offered. The error is for the model.
pub fn prepare(
    call: &ToolCall,
    offered: &[ToolSpec],
    rules: &Rules,
    shell: &ShellState,
) -> Result<Prepared, String> {
    let names = || offered.iter().map(|spec| spec.name.as_str());
    let tool = TOOLS.iter().find(|tool| tool.name == call.name);
    match (tool.zip(offered.iter().find(|spec| spec.name == call.name)), &call.flaw) {
        (Some((tool, spec)), None) => (tool.prepare)(spec, &call.arguments, rules, shell),
        (Some(_), Some(flaw)) => Err(flaw.clone()),
        (None, _) if offered.is_empty() => {
            Err(format!("There is no tool \"{}\": you have no tools.", call.name))
        }
        (None, _) => Err(format!(
            "There is no tool \"{}\"{}\nYour tools are: {}.",
            call.name,
            did_you_mean(&call.name, names()),
            names().collect::<Vec<_>>().join(", ")
        )),
    }
}

/// A tool with its type erased.
struct ToolEntry {
    name: &'static str,
    lane: Concurrency,
    toolsets: &'static [Toolset],
    spec: fn() -> ToolSpec,
    prepare: fn(&ToolSpec, &str, &Rules, &ShellState) -> Result<Prepared, String>,
}

impl ToolEntry {
    const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            lane: T::LANE,
            toolsets: T::TOOLSETS,
            spec: || arguments::spec::<T>(T::NAME),
            prepare: |spec, text, rules, shell| {
                let tool = arguments::parse::<T>(spec, text, T::tidy)?;
                let summary = one_line(&tool.summary(), 500);
                let command = tool.command();
                let ruling = permission::judge(rules, T::NAME, command.as_ref());
                let file = || tool.file().map_or(Subject::Other, |path| Subject::File(path.to_owned()));
                let subject =
                    command.as_ref().map_or_else(file, |command| Subject::Line(command.line.clone()));
                Ok(Prepared {
                    summary,
                    ruling,
                    action: tool.action(shell),
                    command,
                    needs: tool.needs().map(<[String]>::to_vec),
                    subject,
                    run: Box::new(|call| Box::pin(tool.run(call))),
                })
            },
        }
    }
}
