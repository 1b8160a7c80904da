//! Reports what was found of each other agent's setup, what of it is in use, and why the rest is not.

use std::path::{Path, PathBuf};

use super::{Finding, Verdict};
use crate::cli::{Context, hooks};
use crate::config::{HookState, OtherAgent, Setup};
use crate::messages::ServerState;
use crate::messages::text::count;
use crate::service::Library;
use crate::skills::Skill;

const KINDS: [&str; 7] = ["agent", "command", "skill", "rule file", "hook", "MCP server", "plugin"];

const OPENCODE_PLUGINS: &str = "opencode's plugins are JavaScript for its own runtime";

/// The keys of other agents' settings that people rely on and that have no effect here, each with what to do instead.
const UNUSED_KEYS: [(&str, &str); 8] = [
    ("permissions", "hakase has its own rules, under \"sandbox\""),
    ("permission", "hakase has its own rules, under \"sandbox\""),
    ("statusLine", "the TUI has its own status line"),
    ("env", "export the variables, and name any secret one in \"sandbox.pass_env\""),
    ("plugin", OPENCODE_PLUGINS),
    ("agent", "put each agent in a Markdown file"),
    ("command", "put each command in a Markdown file"),
    ("instructions", "name the files in \"instruction_files\""),
];

/// One thing that was found.
struct Item {
    kind: &'static str,
    path: PathBuf,
    /// A sentence that says why it is not in use, if it is not.
    problem: Option<String>,
}

pub async fn other_agents(context: &Context, library: &Library) -> Vec<Finding> {
    let setup = &library.config.setup;
    let mut items = items(context, library).await;
    let mut findings = Vec::new();
    let plugins = context.home.plugins();
    for agent in OtherAgent::ALL {
        // A plugin in hakase's home has files with Claude Code's names.
        let is_own =
            |item: &mut Item| agent.owns(&item.path, &context.env) && !item.path.starts_with(&plugins);
        let own: Vec<Item> = items.extract_if(.., is_own).collect();
        let is_installed = agent.user_folder(&context.env).is_some_and(|folder| folder.is_dir());
        if !setup.uses(agent) {
            let detail = format!("the setting \"other_agents\" leaves out the setup of {}", agent.title());
            findings.extend(is_installed.then(|| Verdict::Skipped.finding(agent.name(), detail)));
        } else if is_installed || !own.is_empty() {
            findings.extend(report(agent.name(), &format!("in use from {}", agent.title()), &own));
        }
    }
    // The other checks report on hakase's own skills, rules and servers.
    items.retain(|item| matches!(item.kind, "agent" | "hook" | "plugin" | "file"));
    if !items.is_empty() {
        findings.extend(report("setup", "in use", &items));
    }
    findings
}

fn report(check: &'static str, lead: &str, items: &[Item]) -> Vec<Finding> {
    let in_use = |kind: &&str| {
        let number = items.iter().filter(|item| item.kind == *kind && item.problem.is_none()).count();
        (number > 0).then(|| count(number, kind))
    };
    let counts: Vec<String> = KINDS.iter().filter_map(in_use).collect();
    let counts = if counts.is_empty() { "nothing".to_owned() } else { counts.join(", ") };
    let unused = items.iter().filter_map(|item| {
        let verdict = if item.kind == "setting" { Verdict::Skipped } else { Verdict::Warning };
        Some(verdict.finding(check, format!("not in use: {}", item.problem.as_ref()?)))
    });
    [Verdict::Ok.finding(check, format!("{lead}: {counts}"))].into_iter().chain(unused).collect()
}

async fn items(context: &Context, library: &Library) -> Vec<Item> {
    let workspace = library.config.workspace();
    let mut items = Vec::new();
    let mut add = |kind, path: &Path, problem: Option<String>| {
        items.push(Item { kind, path: path.to_owned(), problem })
    };
    let hidden = |path: &Path| Some(format!("{} is hidden by another of the same name", path.display()));

    let agents = library.agents();
    agents.agents.iter().filter_map(|agent| agent.path.as_ref()).for_each(|path| add("agent", path, None));
    agents
        .shadowed
        .iter()
        .filter_map(|agent| agent.path.as_ref())
        .for_each(|path| add("agent", path, hidden(path)));
    agents.broken.iter().for_each(|(path, problem)| add("agent", path, Some(problem.clone())));

    let skills = library.skill_paths().discover();
    let kind = |skill: &Skill| if skill.command_of.is_some() { "command" } else { "skill" };
    for skill in &skills.skills {
        add(kind(skill), &skill.path, None);
        if skill.has_hooks {
            add(
                "hook",
                &skill.path,
                Some(format!("the hooks in {}; move them to the setting \"hooks\"", skill.path.display())),
            );
        }
    }
    skills.shadowed.iter().for_each(|skill| add(kind(skill), &skill.path, hidden(&skill.path)));
    skills
        .broken
        .iter()
        .for_each(|(path, cause)| add("skill", path, Some(format!("{}: {cause}", path.display()))));

    let rules = library.rules().await.current();
    rules.iter().for_each(|rule| add("rule file", Path::new(&rule.source), rule.warning()));
    let claude_file = workspace.join("CLAUDE.md");
    let is_read = |file: &Path| {
        rules.iter().any(|rule| Path::new(&rule.source).canonicalize().ok() == file.canonicalize().ok())
    };
    if claude_file.is_file() && !is_read(&claude_file) {
        let problem = format!(
            "{}, since the project has an AGENTS.md; @CLAUDE.md in that file imports it",
            claude_file.display()
        );
        add("rule file", &claude_file, Some(problem));
    }

    for hook in hooks::declared(&Context(context.with_notices(|_| {})), workspace).unwrap_or_default() {
        let problem = format!("the {} hook at {}, since {}", hook.event, hook.origin, hook.reason);
        add(
            "hook",
            file_of(&hook.origin),
            Some(problem).filter(|_| !matches!(hook.state, HookState::Active | HookState::Lapsed)),
        );
    }
    for server in
        context.with_notices(|_| {}).all_servers(workspace).map(|config| config.servers).unwrap_or_default()
    {
        let problem = |(_, reason): (ServerState, String)| {
            format!("the MCP server {} at {}, since {reason}", server.name, server.origin)
        };
        // A server that is turned off, or is the same as another, is nothing to mend.
        let kind = if matches!(server.connection, Err((ServerState::Disabled, _))) {
            "setting"
        } else {
            "MCP server"
        };
        add(kind, file_of(&server.origin), server.connection.clone().err().map(problem));
    }
    for folder in library.config.setup_folders(&context.env, &context.home) {
        let places = ["plugin", "plugins"].map(|name| folder.path.join(name));
        for place in
            places.iter().filter(|place| folder.agent == Some(OtherAgent::Opencode) && place.is_dir())
        {
            add("setting", place, Some(format!("{}; {OPENCODE_PLUGINS}", place.display())));
        }
    }
    items.extend(items_of_setup(&library.config.setup));
    items
}

fn items_of_setup(setup: &Setup) -> Vec<Item> {
    let mut items = Vec::new();
    items.extend(setup.plugins.iter().map(|plugin| Item {
        kind: "plugin",
        path: plugin.root.clone(),
        problem: None,
    }));
    items.extend(setup.problems.iter().map(|(path, problem)| Item {
        kind: "file",
        path: path.clone(),
        problem: Some(problem.clone()),
    }));
    for file in &setup.files {
        for (key, advice) in UNUSED_KEYS.iter().filter(|(key, _)| file.contents.get(key).is_some()) {
            let problem = format!("\"{key}\" at {}; {advice}", file.origin_of(key));
            items.push(Item { kind: "setting", path: file.path.clone(), problem: Some(problem) });
        }
    }
    items
}

/// Returns the file in an origin of the form `FILE:LINE`.
fn file_of(origin: &str) -> &Path {
    Path::new(
        origin
            .rsplit_once(':')
            .filter(|(_, line)| line.parse::<usize>().is_ok())
            .map_or(origin, |(file, _)| file),
    )
}
