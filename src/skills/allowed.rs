//! Enforces a skill's `allowed-tools` list, which says which calls an agent may make once it has loaded the skill.
//! The list only ever takes rights away.

use wildmatch::WildMatchPattern;

use crate::messages::Restriction;
use crate::messages::text::clip;
use crate::sandbox::shell::{self, SimpleCommand};
use crate::sandbox::{Access, PathPolicy};

/// Maps the tool names of other agents, in lower case and without `_`, to our tools.
const TOOL_ALIASES: &[(&str, &str)] = &[
    ("bash shell terminal exec runshellcommand execcommand systemexec", COMMAND_TOOLS),
    ("bashoutput killshell killbash process", "system_exec_status system_exec_kill system_exec_list"),
    ("read view readmanyfiles ls list listdirectory listdir notebookread", "read_file vision"),
    ("write create", "write_file"),
    ("edit multiedit replace applypatch strreplace editfile notebookedit patch", "patch apply_patch"),
    ("grep glob find search searchfilecontent grepsearch searchfiles", "search_files find_files"),
    ("file files", "read_file write_file patch apply_patch search_files find_files"),
    ("webfetch fetch webextract", "fetch_url"),
    ("websearch googlewebsearch", "web_search"),
    ("lsp", "code_navigation"),
    ("web", "web_search fetch_url download_file"),
    ("python executecode", "python_interpreter"),
    ("task agent delegate", "delegate_task steer_agent list_agents"),
    ("todowrite todoread todo taskcreate taskupdate tasklist taskget", "task"),
    ("askuserquestion question", "clarify"),
    ("skill", "load_markdown_skill list_skills"),
    ("listmcpresourcestool readmcpresourcetool", "read_mcp_resource"),
    ("knowledge memory", "*_knowledge"),
];
const COMMAND_TOOLS: &str = "system_exec system_exec_start system_exec_input system_exec_status system_exec_kill system_exec_list wait_for";
/// These tools are always allowed. They reach nothing outside the session, which could not end well without them.
const ALWAYS_ALLOWED: [&str; 7] =
    ["read_output", "list_skills", "load_markdown_skill", "find_tools", "clarify", "task", "steer_agent"];
/// The orchestrator may reach these tools through a sub-agent, which inherits its restrictions. Allowing one of them
/// therefore allows `delegate_task` too.
const DELEGATED: [&str; 4] = ["web_search", "fetch_url", "download_file", "python_interpreter"];

/// The part of a call that a pattern such as `Bash(git:*)` or `Write(docs/**)` is matched against.
#[derive(Clone, Debug)]
pub enum Subject {
    Other,
    /// The call runs this command line.
    Line(String),
    /// The call reads or writes this file.
    File(String),
    /// The call is about something of this name, such as an agent or `domain:example.com`.
    Name(String),
}

/// Returns the message that refuses a call, if one of the loaded skills does not allow it. A skill's own files can
/// always be read.
pub fn refusal(
    restrictions: &[Restriction],
    tool: &str,
    subjects: &[Subject],
    paths: &PathPolicy,
) -> Option<String> {
    match subjects {
        _ if restrictions.is_empty() => None,
        [] => refusal_of_subject(restrictions, tool, &Subject::Other, paths),
        _ => subjects.iter().find_map(|subject| refusal_of_subject(restrictions, tool, subject, paths)),
    }
}

fn refusal_of_subject(
    restrictions: &[Restriction],
    tool: &str,
    subject: &Subject,
    paths: &PathPolicy,
) -> Option<String> {
    // Patterns are matched against the resolved path, with its links followed.
    let real = if let Subject::File(path) = subject { paths.resolve(path, Access::Read).ok() } else { None };
    let subject = real.as_ref().map_or(subject.clone(), |real| Subject::File(paths.show(real)));
    let is_own = |own: &Restriction| {
        tool == "read_file" && real.as_ref().is_some_and(|real| real.starts_with(&own.extent))
    };
    if restrictions.iter().any(is_own) {
        return None;
    }
    let Restriction { skill, tools, .. } =
        restrictions.iter().find(|restriction| !allows(&restriction.tools, tool, &subject))?;
    Some(format!(
        "Not run: the skill \"{skill}\" allows only these for the rest of this turn (allowed-tools): {}",
        clip(&tools.join(", "), 500)
    ))
}

/// Returns whether an entry looks like a tool of another agent for which we have no equivalent.
pub fn is_foreign(entry: &str) -> bool {
    let (name, _) = split_entry(entry);
    equivalent_tools(name).is_none() && name.contains(char::is_uppercase) && !name.starts_with("mcp_")
}

/// Returns whether one skill's entries allow a call.
fn allows(entries: &[String], tool: &str, subject: &Subject) -> bool {
    let covering = |tool: &'_ str| -> Vec<Option<&str>> {
        entries
            .iter()
            .map(|entry| split_entry(entry))
            .filter(|(name, _)| covers(name, tool))
            .map(|(_, patterns)| patterns)
            .collect()
    };
    let patterns = covering(tool);
    let is_needed_to_delegate =
        tool == "delegate_task" && DELEGATED.iter().any(|tool| !covering(tool).is_empty());
    let is_limited_by_patterns = !patterns.is_empty() && !patterns.contains(&None);
    let each_pattern = || patterns.iter().flatten().flat_map(|patterns| patterns.split(',')).map(str::trim);
    match subject {
        Subject::Line(line) if is_limited_by_patterns => shell::commands(line)
            .iter()
            .all(|command| each_pattern().any(|pattern| matches_command(pattern, command))),
        Subject::File(path) if is_limited_by_patterns => {
            each_pattern().any(|pattern| matches_path(pattern, path))
        }
        _ => !patterns.is_empty() || is_needed_to_delegate || ALWAYS_ALLOWED.contains(&tool),
    }
}

/// Splits an entry such as `Bash(git:*)` into the tool's name and its patterns.
pub fn split_entry(entry: &str) -> (&str, Option<&str>) {
    match entry.split_once('(') {
        Some((name, patterns)) => {
            (name.trim(), Some(patterns.trim_end_matches(')')).filter(|patterns| *patterns != "*"))
        }
        None => (entry, None),
    }
}

/// Returns our tools for another agent's tool name, separated by spaces.
fn equivalent_tools(name: &str) -> Option<&'static str> {
    let plain = name.to_lowercase().replace(['_', '-'], "");
    TOOL_ALIASES
        .iter()
        .find(|(theirs, _)| theirs.split(' ').any(|theirs| theirs == plain))
        .map(|(_, ours)| *ours)
}

/// Returns whether the name in an entry stands for this tool.
pub fn covers(name: &str, tool: &str) -> bool {
    // `mcp__server` stands for all of that server's tools.
    let whole_server = if name.starts_with("mcp__") && name.matches("__").count() == 1 { "_*" } else { "" };
    let own = name.to_lowercase().replace("__", "_") + whole_server;
    let mut patterns =
        equivalent_tools(name).into_iter().flat_map(str::split_whitespace).chain([own.as_str()]);
    patterns.any(|pattern| matches(pattern, &tool.to_lowercase().replace("__", "_")))
}

/// Returns whether a command is harmless or matches a pattern.
fn matches_command(pattern: &str, command: &SimpleCommand) -> bool {
    is_harmless(command) || matches_words(pattern, command)
}

/// Returns whether a command changes nothing and shows nothing, so that no pattern need name it.
pub fn is_harmless(command: &SimpleCommand) -> bool {
    // A bare `cat` is how a here-document becomes an argument.
    let is_bare_cat = command.words == ["cat"] && command.inputs.is_empty();
    (matches!(command.program(), "" | "cd") || is_bare_cat) && command.outputs.is_empty()
}

/// Returns whether a command's words match a pattern. A pattern with no `*` allows further arguments too.
pub fn matches_words(pattern: &str, command: &SimpleCommand) -> bool {
    let stem = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")).unwrap_or(pattern);
    let line = command.words.join(" ");
    [stem, pattern, &format!("{stem} *")].iter().any(|pattern| matches(pattern, &line))
}

/// Returns whether a path in the workspace matches a pattern such as `docs/**/*.md`.
pub fn matches_path(pattern: &str, path: &str) -> bool {
    matches(&pattern.trim_start_matches("./").replace("**/", "*"), path)
}

/// Returns whether `text` matches a pattern in which `*` stands for any text.
pub fn matches(pattern: &str, text: &str) -> bool {
    // NUL takes the place of the one-character wildcard, so that a `?` in a pattern allows only a `?`.
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_a_wildcard() {
        assert!(matches("a*c*", "abcd") && matches("a?c", "a?c"));
        assert!(!matches("a?c", "abc") && !matches("ab*bc", "abc"));
    }

    #[test]
    fn other_agents_names_and_patterns_are_ours() {
        let entries = [
            "Read",
            "Bash(git status:*)",
            "Bash(npm run *, ls)",
            "mcp__docs",
            "mcp__git__log",
            "WebFetch",
            "patch",
        ]
        .map(String::from);
        for tool in
            ["read_file", "patch", "fetch_url", "delegate_task", "mcp_docs_find", "mcp_git_log", "task"]
        {
            assert!(allows(&entries, tool, &Subject::Other), "{tool}");
        }
        for tool in [
            "write_file",
            "web_search",
            "mcp_git_push",
            "mcp_docs2_find",
            "create_skill",
            "python_interpreter",
        ] {
            assert!(!allows(&entries, tool, &Subject::Other), "{tool}");
        }
        for line in [
            "git status",
            "cd a && git status -s | ls -l",
            "npm run build",
            "git status \"$(cat <<EOF\nx\nEOF\n)\"",
        ] {
            assert!(allows(&entries, "system_exec", &Subject::Line(line.into())), "{line}");
        }
        for line in ["git push", "git statusx", "git status; rm a", "ls $(rm a)", "lsof", "> a"] {
            assert!(!allows(&entries, "system_exec", &Subject::Line(line.into())), "{line}");
        }
        let writes = |path: &str| {
            allows(&["Write(./docs/**/*.md)".to_owned()], "write_file", &Subject::File(path.into()))
        };
        assert!(writes("docs/a.md") && writes("docs/a/b.md") && !writes("src/a.md"));
        assert!(
            !allows(&["Read".to_owned()], "delegate_task", &Subject::Other)
                && !allows(&["Read".to_owned()], "system_exec", &Subject::Line("ls".into()))
        );
    }
}
