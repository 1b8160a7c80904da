//! Applies the tool rules of an agent's definition, and matches a call against one entry such as `Bash(git push *)`.

use crate::agent_files::AgentFile;
use crate::messages::{AgentDefinition, Permission, ToolRule, Toolset};
use crate::sandbox::shell::{self, SimpleCommand};
use crate::sandbox::{Access, PathPolicy};
use crate::skills::allowed::{self, Subject};

/// The tools that only give access to what the agent's rules allow otherwise. A list of tools need not name them.
const HELPERS: [&str; 3] = ["read_output", "find_tools", "read_mcp_resource"];

/// One thing that a call does. A command line has one for each of its commands.
enum Part {
    Command(SimpleCommand),
    File(String),
    Name(String),
    /// The call as a whole, for a tool that has no subject.
    Whole,
}

/// Returns the toolsets that an agent has as a sub-agent. None of them delegates, asks the user or outlasts the session.
pub fn toolsets_of_sub_agent(agent: &AgentDefinition) -> Vec<Toolset> {
    let usual = [Toolset::Files, Toolset::Exec, Toolset::Vision, Toolset::Python, Toolset::Web];
    match &agent.toolsets {
        Some(named) => {
            usual.into_iter().chain([Toolset::Knowledge]).filter(|toolset| named.contains(toolset)).collect()
        }
        None => usual.to_vec(),
    }
}

/// Returns the tools of those toolsets that the agent's rules allow.
pub fn tools_of_sub_agent(agent: &AgentDefinition) -> Vec<&'static str> {
    let toolsets = toolsets_of_sub_agent(agent);
    let is_included =
        |name: &&str| toolsets.iter().any(|toolset| super::names_in(*toolset).any(|other| other == *name));
    super::names().filter(is_included).filter(|tool| may_use(agent, tool)).collect()
}

/// Returns whether the agent's rules allow some call of this tool.
pub fn may_use(agent: &AgentDefinition, tool: &str) -> bool {
    [&agent.tool_rules, &agent.inherited_rules]
        .iter()
        .all(|rules| decide(rules, tool, &Part::Whole) != Permission::Deny)
}

/// Returns what the agent's rules say about a call. The strictest answer for any part of the call counts.
pub fn judge(agent: &AgentDefinition, tool: &str, subjects: &[Subject], paths: &PathPolicy) -> Permission {
    if agent.tool_rules.is_empty() && agent.inherited_rules.is_empty() {
        return Permission::Allow;
    }
    let by_rules = |rules: &[ToolRule], part: &Part| {
        let of_command = decide(rules, tool, part);
        let Part::Command(command) = part else { return of_command };
        // A pattern for commands must not let `>` write where the agent may not. One that may run anything can anyway.
        let is_unlimited = decide(rules, tool, &Part::Command(SimpleCommand::default())) == Permission::Allow;
        let written = command.outputs.iter().filter(|path| !is_unlimited && !path.starts_with("/dev/"));
        written
            .map(|path| decide(rules, "write_file", &file_part(path, paths)))
            .fold(of_command, Permission::max)
    };
    let of_part = |part: &Part| by_rules(&agent.tool_rules, part).max(by_rules(&agent.inherited_rules, part));
    parts(subjects, paths).iter().map(of_part).max().unwrap_or(Permission::Allow)
}

/// Returns the message that tells the model why its rules forbid a call of this tool.
pub fn refusal(agent: &AgentDefinition, tool: &str) -> String {
    let rules = agent.tool_rules.iter().chain(&agent.inherited_rules);
    let about_tool = rules.filter(|rule| allowed::covers(allowed::split_entry(&rule.entry).0, tool));
    let described: Vec<String> =
        about_tool.map(|rule| format!("{} {}", rule.permission.name(), rule.entry)).collect();
    format!(
        "Not run: the rules of the agent {} forbid it ({}). Do not try to get around this.",
        agent.name,
        described.join("; ")
    )
}

/// Returns a warning for each entry in an agent's rules that looks like a misspelt name of a tool. Other programs have
/// tools that hakase lacks, so a name that is close to none is ignored.
pub fn unknown_tools(agent: &AgentFile) -> Vec<String> {
    const USUAL: [&str; 8] = ["Read", "Write", "Edit", "Bash", "Grep", "Glob", "WebFetch", "WebSearch"];
    let warning = |rule: &ToolRule| {
        let name = allowed::split_entry(&rule.entry).0;
        let is_close =
            |known: &&str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase()) == 1;
        let meant = USUAL.into_iter().chain(super::names()).find(is_close)?;
        let is_known = super::names().any(|tool| allowed::covers(name, tool));
        (!is_known)
            .then(|| format!("{}: there is no tool \"{name}\"; did you mean \"{meant}\"?", agent.location()))
    };
    agent.definition.tool_rules.iter().filter_map(warning).collect()
}

/// Returns whether any part of a call matches an entry.
pub fn matches_entry(entry: &str, tool: &str, subjects: &[Subject], paths: &PathPolicy) -> bool {
    let (name, patterns) = allowed::split_entry(entry.trim());
    // In Claude Code's rules, `Edit` stands for every tool that changes a file.
    let is_covered = allowed::covers(name, tool) || (name == "Edit" && tool == "write_file");
    is_covered
        && patterns.is_none_or(|patterns| {
            parts(subjects, paths).iter().any(|part| matches_part(patterns, part) != Some(false))
        })
}

/// Returns the permission of the last rule that matches.
fn decide(rules: &[ToolRule], tool: &str, part: &Part) -> Permission {
    let applies = |rule: &&ToolRule| {
        let (name, patterns) = allowed::split_entry(&rule.entry);
        if name == ToolRule::ALL {
            return !HELPERS.contains(&tool);
        }
        let is_restriction = rule.permission != Permission::Allow;
        let covers_stand_in =
            || patterns.is_none() && stands_in_for(tool).iter().any(|other| allowed::covers(name, other));
        let is_covered = allowed::covers(name, tool) || (is_restriction && covers_stand_in());
        // Where there is nothing to match, a pattern allows the tool as a whole, and does not forbid it as a whole.
        is_covered
            && patterns.is_none_or(|patterns| {
                matches_part(patterns, part).unwrap_or(rule.permission != Permission::Deny)
            })
    };
    rules.iter().rfind(applies).map_or(Permission::Allow, |rule| rule.permission)
}

/// Returns the tools whose work this one could do, and with which it is therefore taken away.
fn stands_in_for(tool: &str) -> &'static [&'static str] {
    match tool {
        "python_interpreter" => &["system_exec"],
        "save_skill" => &["system_exec", "write_file"],
        "download_file" => &["write_file", "fetch_url"],
        "save_report" | "create_skill" | "save_knowledge" | "update_knowledge" | "link_knowledge" => {
            &["write_file"]
        }
        _ => &[],
    }
}

/// Returns whether a part matches one of these patterns, or `None` if it has nothing to match.
fn matches_part(patterns: &str, part: &Part) -> Option<bool> {
    let mut patterns = patterns.split(',').map(str::trim);
    Some(match part {
        Part::Command(command) => patterns.any(|pattern| allowed::matches_words(pattern, command)),
        Part::File(path) => patterns.any(|pattern| {
            allowed::matches_path(pattern.trim_start_matches('/'), path.trim_start_matches('/'))
        }),
        Part::Name(name) => {
            let plain = |text: &str| text.to_lowercase().replace('-', "_");
            patterns.any(|pattern| allowed::matches(&plain(pattern), &plain(name)))
        }
        Part::Whole => return None,
    })
}

fn parts(subjects: &[Subject], paths: &PathPolicy) -> Vec<Part> {
    let mut parts = Vec::new();
    for subject in subjects {
        match subject {
            Subject::Line(line) => {
                let commands =
                    shell::commands(line).into_iter().filter(|command| !allowed::is_harmless(command));
                parts.extend(commands.map(Part::Command));
            }
            Subject::File(path) => parts.push(file_part(path, paths)),
            Subject::Name(name) => parts.push(Part::Name(name.clone())),
            Subject::Other => {}
        }
    }
    if parts.is_empty() { vec![Part::Whole] } else { parts }
}

fn file_part(path: &str, paths: &PathPolicy) -> Part {
    Part::File(paths.resolve(path, Access::Read).map_or(path.to_owned(), |real| paths.show(&real)))
}
