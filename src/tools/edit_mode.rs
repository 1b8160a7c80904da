//! Decides which calls wait for the user while a session is set to ask before edits, and which a plan refuses.
//!
//! A command can edit as well as a file tool can, so every command asks unless it plainly only reads.

use super::{PreparedCall, ToolContext};
use crate::messages::Toolset;
use crate::messages::text::is_in;
use crate::sandbox::shell::{self, SimpleCommand};

/// The tools, besides the edits and the commands, that can write to the workspace.
const OTHER_WRITERS: &str = "python_interpreter save_report save_skill create_skill download_file save_knowledge update_knowledge link_knowledge";
/// These programs cannot write a file, whatever their arguments.
const READERS: &str =
    "cd pwd echo printf true ls cat head tail wc grep cut tr nl diff cmp stat du df which test [";
const GIT_READERS: &str = "status diff log show blame ls-files rev-parse";

/// Returns whether the call may change a file.
pub fn may_edit(tool: &str, call: &PreparedCall) -> bool {
    match call.line() {
        Some(line) => !shell::commands(line).iter().all(only_reads),
        None => super::is_edit(tool) || is_in(OTHER_WRITERS, tool),
    }
}

/// Returns whether a turn that only plans must refuse the call. Commands may run, since the sandbox keeps them from
/// writing, unless they ask it to open.
pub fn is_refused_in_plan(context: &ToolContext, tool: &str, call: &PreparedCall) -> bool {
    let is_in_toolset = |toolset| super::names_in(toolset).any(|name| name == tool);
    let changes_state =
        [Toolset::Tasks, Toolset::Schedule].into_iter().any(is_in_toolset) || is_in("remember forget", tool);
    let server = context.services.servers.owner(tool, &context.grants.agent);
    let asks_to_write = call.needs.iter().flatten().any(|need| need.trim().starts_with("write:"));
    super::is_edit(tool)
        || is_in(OTHER_WRITERS, tool)
        || changes_state
        || asks_to_write
        || call.command.as_ref().is_some_and(|command| command.is_outside)
        || server.is_some_and(|server| server.tool(tool).is_none_or(|tool| !tool.is_read_only))
}

pub(super) fn only_reads(command: &SimpleCommand) -> bool {
    let arguments = command.arguments();
    let has_none_of = |options: &[&str]| {
        !arguments.iter().any(|word| options.iter().any(|option| word.starts_with(option)))
    };
    let is_reader = match command.words.first().map_or("", String::as_str) {
        "git" => arguments.first().is_some_and(|verb| is_in(GIT_READERS, verb)) && has_none_of(&["--output"]),
        "find" => has_none_of(&["-delete", "-exec", "-ok", "-fp", "-fls"]),
        "rg" => has_none_of(&["--pre"]),
        program => !program.is_empty() && is_in(READERS, program),
    };
    is_reader && command.outputs.iter().all(|output| output == "/dev/null")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_plainly_reads_goes_unasked() {
        let reads = |line: &str| shell::commands(line).iter().all(only_reads);
        for line in
            ["git diff --stat | head", "cd src && grep -rn x . 2>/dev/null", "find . -name '*.py'", "ls 2>&1"]
        {
            assert!(reads(line), "{line}");
        }
        for line in [
            "sed -i s/a/b/ f",
            "echo x > f",
            "cat $(rm f)",
            "find . -delete",
            "git diff --output=f",
            "./ls",
            "> f",
        ] {
            assert!(!reads(line), "{line}");
        }
    }
}
