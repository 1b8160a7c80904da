//! `allowed-tools`: which calls a loaded skill lets through. It only ever takes rights away.

use crate::messages::Restriction;
use crate::messages::text::clip;
use crate::sandbox::shell::{self, Simple};

/// The names that other agents use, in lower case and without `_`, and our tools for them.
const NAMES: &[(&str, &str)] = &[
    ("bash shell terminal exec runshellcommand execcommand systemexec", COMMANDS),
    ("bashoutput killshell killbash process", "system_exec_status system_exec_kill system_exec_list"),
    ("read view readmanyfiles ls list listdirectory listdir notebookread", "read_file vision"),
    ("write create", "write_file"),
    ("edit multiedit replace applypatch strreplace editfile notebookedit", "patch"),
    ("grep glob find search searchfilecontent grepsearch", "search_files"),
    ("file files", "read_file write_file patch search_files"),
    ("webfetch fetch webextract", "fetch_url"),
    ("websearch googlewebsearch", "web_search"),
    ("web", "web_search fetch_url download_file"),
    ("python executecode", "python_interpreter"),
    ("task agent delegate", "delegate_task"),
    ("todowrite todoread todo askuserquestion skill", ""),
    ("knowledge memory", "*_knowledge"),
];
const COMMANDS: &str = "system_exec system_exec_start system_exec_status system_exec_kill system_exec_list";
/// These reach nothing outside the session, and it could not end well without them.
const ALWAYS: [&str; 7] =
    ["read_output", "list_skills", "load_markdown_skill", "find_tools", "clarify", "task", "steer_agent"];
/// The orchestrator reaches these through a sub-agent, which is bound like itself.
const DELEGATED: [&str; 4] = ["web_search", "fetch_url", "download_file", "python_interpreter"];

/// Why a call may not be made. `line` is its shell command, if it has one.
pub fn objection(restrictions: &[Restriction], tool: &str, line: Option<&str>) -> Option<String> {
    let Restriction { skill, tools } =
        restrictions.iter().find(|restriction| !allows(&restriction.tools, tool, line))?;
    Some(format!(
        "Not run: the skill \"{skill}\" allows only these for the rest of this turn (allowed-tools): {}",
        clip(&tools.join(", "), 500)
    ))
}

/// Whether an entry looks like a tool of another agent that we have no match for.
pub fn is_foreign(entry: &str) -> bool {
    let (name, _) = parts(entry);
    ours_for(name).is_none() && name.contains(char::is_uppercase) && !name.starts_with("mcp_")
}

fn allows(entries: &[String], tool: &str, line: Option<&str>) -> bool {
    let covering = |tool: &'_ str| -> Vec<Option<&str>> {
        entries
            .iter()
            .map(|entry| parts(entry))
            .filter(|(name, _)| covers(name, tool))
            .map(|(_, patterns)| patterns)
            .collect()
    };
    let patterns = covering(tool);
    let is_means = tool == "delegate_task" && DELEGATED.iter().any(|tool| !covering(tool).is_empty());
    match line {
        Some(line) if !patterns.is_empty() && !patterns.contains(&None) => {
            let patterns: Vec<&str> =
                patterns.iter().flatten().flat_map(|patterns| patterns.split(',')).collect();
            shell::commands(line)
                .iter()
                .all(|command| patterns.iter().any(|pattern| fits(pattern.trim(), command)))
        }
        _ => !patterns.is_empty() || is_means || ALWAYS.contains(&tool),
    }
}

/// `Bash(git:*)` is the tool and its patterns.
fn parts(entry: &str) -> (&str, Option<&str>) {
    match entry.split_once('(') {
        Some((name, patterns)) => {
            (name.trim(), Some(patterns.trim_end_matches(')')).filter(|patterns| *patterns != "*"))
        }
        None => (entry, None),
    }
}

fn ours_for(name: &str) -> Option<&'static str> {
    let plain = name.to_lowercase().replace(['_', '-'], "");
    NAMES.iter().find(|(theirs, _)| theirs.split(' ').any(|theirs| theirs == plain)).map(|(_, ours)| *ours)
}

fn covers(name: &str, tool: &str) -> bool {
    // `mcp__server` stands for all of that server's tools.
    let whole_server = if name.starts_with("mcp__") && name.matches("__").count() == 1 { "_*" } else { "" };
    let own = name.to_lowercase().replace("__", "_") + whole_server;
    let mut patterns = ours_for(name).into_iter().flat_map(str::split_whitespace).chain([own.as_str()]);
    patterns.any(|pattern| matches(pattern, &tool.to_lowercase().replace("__", "_")))
}

/// A pattern with no `*` allows further arguments too.
fn fits(pattern: &str, command: &Simple) -> bool {
    let stem = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")).unwrap_or(pattern);
    let line = command.words.join(" ");
    let is_harmless = matches!(command.program(), "" | "cd") && command.outputs.is_empty();
    is_harmless || matches(stem, &line) || matches(&format!("{stem} *"), &line)
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let after = |text, piece: &str| str::split_once(text, piece).map(|(_, after)| after);
    inside.and_then(|inside| middle.split('*').try_fold(inside, after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert!(allows(&entries, tool, None), "{tool}");
        }
        for tool in [
            "write_file",
            "web_search",
            "mcp_git_push",
            "mcp_docs2_find",
            "create_skill",
            "python_interpreter",
        ] {
            assert!(!allows(&entries, tool, None), "{tool}");
        }
        for line in ["git status", "cd a && git status -s | ls -l", "npm run build"] {
            assert!(allows(&entries, "system_exec", Some(line)), "{line}");
        }
        for line in ["git push", "git statusx", "git status; rm a", "ls $(rm a)", "lsof", "> a"] {
            assert!(!allows(&entries, "system_exec", Some(line)), "{line}");
        }
        assert!(
            !allows(&["Read".to_owned()], "delegate_task", None)
                && !allows(&["Read".to_owned()], "system_exec", Some("ls"))
        );
    }
}
