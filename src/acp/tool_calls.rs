//! Describes a tool call for an editor: its kind, the files that it concerns, its output and its diffs.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    Diff, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use serde_json::Value;

use crate::messages::text::one_line;
use crate::messages::{AgentId, CallId, ChangeKind, FileChange};

const MAX_TITLE_CHARS: usize = 200;

/// A call that has begun.
pub struct Started<'a> {
    pub id: &'a CallId,
    pub agent: &'a AgentId,
    pub tool: &'a str,
    pub summary: &'a str,
    /// This is null for a call that no model has made.
    pub arguments: &'a Value,
}

/// One run of changed lines, with the lines around it.
#[derive(Debug, Default, PartialEq)]
struct Hunk {
    /// Its first line in the new file, counted from 1.
    line: u32,
    old: String,
    new: String,
}

pub fn started(call: &Started, workspace: &Path) -> ToolCall {
    let kind = kind_of(call.tool);
    let line = call.arguments["offset"].as_u64().and_then(|line| u32::try_from(line).ok());
    let location = |path: &str| {
        ToolCallLocation::new(workspace.join(path)).line(line.filter(|_| kind == ToolKind::Read))
    };
    ToolCall::new(call.id.to_string(), title(call.agent, call.tool, call.summary))
        .name(call.tool.to_owned())
        .kind(kind)
        .status(ToolCallStatus::InProgress)
        .locations(call.arguments["path"].as_str().map(location).into_iter().collect())
        .raw_input(Some(call.arguments.clone()).filter(|arguments| !arguments.is_null()))
}

/// Returns a call's title. That of a command is the command itself, which editors show in a terminal's style.
pub fn title(agent: &AgentId, tool: &str, summary: &str) -> String {
    let subject = match kind_of(tool) {
        ToolKind::Execute if !summary.is_empty() => summary.to_owned(),
        _ => format!("{tool} {summary}"),
    };
    let title = if agent.is_orchestrator() { subject } else { format!("{agent}: {subject}") };
    one_line(&title, MAX_TITLE_CHARS)
}

/// Describes the end of a call. The files that it has changed become its diffs and its locations.
pub fn finished(
    is_ok: bool,
    output: &str,
    changes: &[FileChange],
    arguments: &Value,
    workspace: &Path,
) -> ToolCallUpdateFields {
    let mut content = Vec::new();
    let mut locations = Vec::new();
    for change in changes.iter().filter(|change| !change.is_remainder()) {
        let path = workspace.join(&change.path);
        let (hunks, note) = hunks_of(change.diff.as_deref().unwrap_or_default());
        if change.extent.kind != ChangeKind::Deleted {
            locations.push(ToolCallLocation::new(&path).line(hunks.first().map(|hunk| hunk.line)));
        }
        let is_new = change.extent.kind == ChangeKind::Created;
        // A stored diff is cut short, and a call that writes a new file holds all of it.
        if let (true, [_], [_], Some(text)) = (is_new, &hunks[..], changes, arguments["content"].as_str()) {
            content.push(Diff::new(&path, text).into());
            continue;
        }
        for Hunk { old, new, .. } in hunks {
            content.push(Diff::new(&path, new).old_text((!is_new).then_some(old)).into());
        }
        content.extend(note.map(|note| literal(&format!("{} {note}", change.path))));
    }
    content.extend((!output.trim().is_empty()).then(|| literal(output)));
    ToolCallUpdateFields::new()
        .status(if is_ok { ToolCallStatus::Completed } else { ToolCallStatus::Failed })
        .content(content)
        .locations((!locations.is_empty()).then_some(locations))
}

/// Returns text that an editor shows as it is. Outside a code block, it would be read as Markdown.
pub fn literal(text: &str) -> ToolCallContent {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end()).into()
}

pub fn kind_of(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "read_output" | "read_mcp_resource" | "vision" | "load_markdown_skill" => {
            ToolKind::Read
        }
        "write_file" | "patch" | "apply_patch" | "merge_worktree" | "create_skill" | "save_skill"
        | "save_report" | "save_knowledge" | "update_knowledge" | "link_knowledge" => ToolKind::Edit,
        "search_files" | "find_files" | "code_navigation" | "search_sessions" | "search_knowledge"
        | "list_skills" | "list_agents" => ToolKind::Search,
        "system_exec" | "system_exec_start" | "system_exec_input" | "python_interpreter" | "wait_for" => {
            ToolKind::Execute
        }
        "web_search" | "fetch_url" | "download_file" => ToolKind::Fetch,
        "task" | "delegate_task" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

/// Splits a stored diff into its hunks, and the note that says why it has none or is cut short.
fn hunks_of(diff: &str) -> (Vec<Hunk>, Option<&str>) {
    let mut hunks: Vec<Hunk> = Vec::new();
    let mut note = None;
    for line in diff.lines() {
        if line.starts_with("@@") {
            let start =
                line.split_once('+').and_then(|(_, range)| range.split([',', ' ']).next()?.parse().ok());
            hunks.push(Hunk { line: start.unwrap_or(1).max(1), ..Hunk::default() });
            continue;
        }
        match (line.split_at_checked(1), hunks.last_mut()) {
            (Some((sign @ (" " | "-" | "+"), text)), Some(hunk)) => {
                if sign != "+" {
                    hunk.old.extend([text, "\n"]);
                }
                if sign != "-" {
                    hunk.new.extend([text, "\n"]);
                }
            }
            _ => note = Some(line),
        }
    }
    (hunks, note)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_becomes_the_old_and_new_text_of_each_hunk() {
        let diff = "@@ -1,2 +1,2 @@\n a\n-b\n+B\n@@ -40 +41,2 @@\n--x\n+@@\n+\n(3 lines more)";
        let hunk = |line, old: &str, new: &str| Hunk { line, old: old.to_owned(), new: new.to_owned() };
        let expected = vec![hunk(1, "a\nb\n", "a\nB\n"), hunk(41, "-x\n", "@@\n\n")];
        assert_eq!(hunks_of(diff), (expected, Some("(3 lines more)")));
    }

    #[test]
    fn output_cannot_close_its_code_block() {
        let content = serde_json::to_value(literal("```\n![](http://example.com)")).unwrap();
        assert_eq!(content["content"]["text"], "````\n```\n![](http://example.com)\n````");
    }
}
