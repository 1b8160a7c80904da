//! Says which calls may have done something that reverting the workspace's files does not take back.

use super::edit_mode::only_reads;
use crate::messages::text::{is_in, one_line};
use crate::messages::{Effect, Entry};
use crate::sandbox::shell::{self, SimpleCommand};

/// The tools that change something in hakase's home, or that send something.
const BEYOND_FILES: &str = "remember forget cronjob remind notify_user";
/// These programs change nothing but files.
const FILE_PROGRAMS: &str = "mkdir rmdir rm cp mv touch ln chmod sed tee sort uniq seq sleep patch";

/// Describes what remains of a call after a rewind. It gives a description for at most one of a call's entries.
pub fn lasting_effect(entry: &Entry, tool: &str, summary: &str) -> Option<String> {
    let shown = one_line(summary, 200);
    let is_local = |command: &SimpleCommand| {
        let without_outputs = SimpleCommand { words: command.words.clone(), ..SimpleCommand::default() };
        command.words.is_empty() || is_in(FILE_PROGRAMS, command.program()) || only_reads(&without_outputs)
    };
    match entry {
        Entry::Intent { effect: Effect::Request, .. } => Some(format!("the call {tool} {shown}")),
        Entry::Intent { effect: Effect::Command, .. }
            if tool.starts_with("system_exec") && shell::commands(summary).iter().all(is_local) =>
        {
            None
        }
        Entry::Intent { effect: Effect::Command | Effect::Input, .. } => {
            Some(format!("whatever `{shown}` did beyond the workspace's files"))
        }
        Entry::CallFinished { result, .. } if result.ok && is_in(BEYOND_FILES, tool) => {
            Some(format!("the call {tool} {shown}"))
        }
        _ => None,
    }
}
