//! Shows a call to hooks as the call of Claude Code's tool that it corresponds to, and takes a changed input back.

use serde_json::{Map, Value, json};

use crate::config::McpServer;
use crate::documents::slug;
use crate::messages::{Role, ToolResult};
use crate::sandbox::Access;
use crate::skills::allowed::Subject;
use crate::tools::files::{PatchOperation, parse_patch};
use crate::tools::{PreparedCall, ToolContext};

/// Our names of arguments, each with Claude Code's.
type Renamed = &'static [(&'static str, &'static str)];

/// Our tools that Claude Code has too, with its name for each, and its names for the arguments that differ.
const EQUIVALENTS: &[(&str, &str, Renamed)] = &[
    ("system_exec", "Bash", &[("outside_sandbox", "dangerouslyDisableSandbox")]),
    ("system_exec_start", "Bash", &[]),
    ("wait_for", "Bash", &[("timeout", "wait_timeout")]),
    ("system_exec_input", "Bash", &[("text", "command")]),
    ("python_interpreter", "Bash", &[]),
    ("system_exec_status", "BashOutput", &[]),
    ("system_exec_kill", "KillShell", &[]),
    ("read_file", "Read", &[("path", "file_path")]),
    ("vision", "Read", &[("image_url", "file_path")]),
    ("write_file", "Write", &[("path", "file_path")]),
    ("patch", "Edit", &[("path", "file_path")]),
    ("search_files", "Grep", &[]),
    ("find_files", "Glob", &[]),
    ("fetch_url", "WebFetch", &[]),
    ("download_file", "WebFetch", &[]),
    ("web_search", "WebSearch", &[]),
    (
        "delegate_task",
        "Agent",
        &[("goal", "prompt"), ("agent_name", "subagent_type"), ("background", "run_in_background")],
    ),
    ("load_markdown_skill", "Skill", &[("name", "skill"), ("arguments", "args")]),
    ("clarify", "AskUserQuestion", &[]),
];

/// A call, or one part of it, as a hook sees it.
pub struct ShownCall {
    pub name: String,
    pub input: Map<String, Value>,
}

impl ShownCall {
    /// Returns the names that a matcher may use: Claude Code's, its earlier ones, and ours.
    pub fn names(&self, tool: &str) -> Vec<String> {
        let earlier = match self.name.as_str() {
            "Agent" => Some("Task"),
            "Edit" => Some("MultiEdit"),
            _ => None,
        };
        // A tool's own name matches the call itself, and not the writes that are shown beside it.
        let own =
            Some(tool).filter(|_| self.name != "Write" || ["write_file", "apply_patch"].contains(&tool));
        [self.name.as_str()].into_iter().chain(own).chain(earlier).map(str::to_owned).collect()
    }

    /// Returns the result as a hook's `tool_response`.
    pub fn response(&self, result: &ToolResult) -> Value {
        match (self.name.as_str(), self.input.get("file_path")) {
            ("Bash", _) => json!({"stdout": result.text, "stderr": "", "interrupted": false}),
            (_, Some(path)) => json!({"filePath": path, "success": result.ok, "output": result.text}),
            _ => json!({"success": result.ok, "output": result.text}),
        }
    }
}

/// Returns the call as hooks see it. A call that makes several edits is shown as one call for each, so that a hook which
/// guards a file or a text sees them all.
pub fn show(context: &ToolContext, tool: &str, call: &PreparedCall) -> Vec<ShownCall> {
    let mut input = call.arguments.clone();
    let name = match EQUIVALENTS.iter().find(|(ours, ..)| *ours == tool) {
        Some((_, theirs, renamed)) => {
            for (ours, theirs) in *renamed {
                rename(&mut input, ours, theirs);
            }
            (*theirs).to_owned()
        }
        None => mcp_name(context, tool).unwrap_or_else(|| tool.to_owned()),
    };
    match tool {
        "system_exec" | "system_exec_start" => {
            input.remove("args");
            input.insert("command".to_owned(), call.line().into());
            input.insert("run_in_background".to_owned(), (tool == "system_exec_start").into());
            if let Some(seconds) = input.remove("timeout_seconds").as_ref().and_then(Value::as_f64) {
                input.insert("timeout".to_owned(), ((seconds * 1000.0) as u64).into());
            }
        }
        // Python can do all that a command can, so a guard of commands sees the line that would run the same code.
        "python_interpreter" => {
            let line = format!("python3 <<'EOF'\n{}\nEOF", text_of(&input, &["code"]));
            input.insert("command".to_owned(), line.into());
        }
        "delegate_task" => _ = input.entry("subagent_type").or_insert(Role::GENERAL_PURPOSE.into()),
        _ => {}
    }
    let mut shown = match tool {
        "apply_patch" => edits_of_patch(input["input"].as_str().unwrap_or_default()),
        "patch" => edits_of_list(&input),
        _ => Vec::new(),
    };
    if shown.is_empty() {
        let writes = writes_of(context, tool, call);
        shown.push(ShownCall { name, input });
        shown.extend(writes);
        // The command with which a job watches something will run without a call, so a guard of commands sees it now.
        if let Some(line) = call.line().filter(|_| tool == "cronjob") {
            shown.push(ShownCall {
                name: "Bash".to_owned(),
                input: Map::from_iter([("command".to_owned(), line.into())]),
            });
        }
    }
    for ShownCall { input, .. } in shown.iter_mut().filter(|shown| !shown.name.starts_with("mcp_")) {
        // A hook expects an absolute path, and a guard must see where a link leads.
        if let Some(Value::String(path)) =
            input.get_mut("file_path").filter(|path| !path.to_string().contains("://"))
        {
            let real = context.paths().resolve(path, Access::Read);
            *path = real.unwrap_or_else(|_| context.paths().workspace().join(&*path)).display().to_string();
        }
    }
    shown
}

/// Returns our arguments for an input that a hook has changed. The fields that only Claude Code's tool has are dropped.
pub fn take_back(tool: &str, shown: &ShownCall, updated: Map<String, Value>) -> Map<String, Value> {
    let Some((_, _, renamed)) = EQUIVALENTS.iter().find(|(ours, ..)| *ours == tool) else { return updated };
    let mut arguments = shown.input.clone();
    arguments.extend(updated);
    if let Some(milliseconds) = arguments.remove("timeout").as_ref().and_then(Value::as_f64) {
        arguments.insert("timeout_seconds".to_owned(), (milliseconds / 1000.0).into());
    }
    for (ours, theirs) in *renamed {
        rename(&mut arguments, theirs, ours);
    }
    arguments.remove("run_in_background");
    if tool == "python_interpreter" {
        arguments.remove("command");
    }
    arguments
}

/// Returns a `Write` for each file that a tool writes in a place of its own choosing, so that a guard of files sees it.
/// A note or a download may end up under a name that differs a little.
fn writes_of(context: &ToolContext, tool: &str, call: &PreparedCall) -> Vec<ShownCall> {
    let arguments = &call.arguments;
    let name = text_of(arguments, &["title", "name", "filename"]);
    let paths = match tool {
        "save_report" => {
            let file =
                |subject: &Subject| if let Subject::File(path) = subject { Some(path.clone()) } else { None };
            call.subjects.iter().filter_map(file).collect()
        }
        "save_knowledge" | "update_knowledge" => {
            vec![format!("{}/{}.md", context.services.library.vault.root().display(), slug(name))]
        }
        "create_skill" => vec![format!(".agents/skills/{name}/SKILL.md")],
        "download_file" => {
            let last_step = text_of(arguments, &["url"]).rsplit('/').next().unwrap_or_default();
            vec![format!("downloads/{}", if name.is_empty() { last_step } else { name })]
        }
        _ => Vec::new(),
    };
    let content = text_of(arguments, &["content", "append_text"]);
    let write = |path: String| ShownCall {
        name: "Write".to_owned(),
        input: Map::from_iter([
            ("file_path".to_owned(), path.into()),
            ("content".to_owned(), content.into()),
        ]),
    };
    paths.into_iter().map(write).collect()
}

/// Returns the first of these fields that holds any text.
fn text_of<'a>(fields: &'a Map<String, Value>, keys: &[&str]) -> &'a str {
    keys.iter().filter_map(|key| fields.get(*key)?.as_str()).find(|text| !text.is_empty()).unwrap_or_default()
}

fn rename(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.to_owned(), value);
    }
}

fn mcp_name(context: &ToolContext, tool: &str) -> Option<String> {
    let server = context.services.servers.owner(tool, &context.grants.agent)?;
    let own_name = server.tool(tool).map(|tool| tool.original_name);
    let own_name = own_name.as_deref().or(tool.strip_prefix(&server.settings.prefix()))?;
    Some(format!("mcp__{}__{own_name}", McpServer::sanitize_name(&server.settings.name)))
}

/// Returns an `Edit` for each of the replacements of a `patch` call that has a list of them.
fn edits_of_list(input: &Map<String, Value>) -> Vec<ShownCall> {
    let listed =
        input.get("edits").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object);
    let beside_list =
        Some(input).filter(|input| input.contains_key("edits") && input.contains_key("old_string"));
    let edit = |replacement: &Map<String, Value>| {
        let mut replacement = replacement.clone();
        replacement.remove("edits");
        replacement.insert("file_path".to_owned(), input.get("file_path").cloned().unwrap_or_default());
        ShownCall { name: "Edit".to_owned(), input: replacement }
    };
    beside_list.into_iter().chain(listed).map(edit).collect()
}

/// Returns a `Write` or an `Edit` for each file of a patch. Each also has the whole patch as its `command`, which is
/// where hooks for Codex look for it.
fn edits_of_patch(patch: &str) -> Vec<ShownCall> {
    let mut shown = Vec::new();
    for operation in parse_patch(patch).unwrap_or_default() {
        let (name, fields) = match &operation {
            PatchOperation::Add { text, .. } => ("Write", json!({"content": text})),
            PatchOperation::Delete { .. } => ("Write", json!({"content": ""})),
            PatchOperation::Update { hunks, .. } => {
                let without = |sign: char| {
                    let lines = hunks.iter().flat_map(|hunk| &hunk.lines).filter(|(other, _)| *other != sign);
                    lines.map(|(_, line)| line.as_str()).collect::<Vec<_>>().join("\n")
                };
                ("Edit", json!({"old_string": without('+'), "new_string": without('-')}))
            }
        };
        for path in operation.paths() {
            let mut input = fields.as_object().cloned().unwrap_or_default();
            input.extend([("file_path".to_owned(), path.into()), ("command".to_owned(), patch.into())]);
            shown.push(ShownCall { name: name.to_owned(), input });
        }
    }
    shown
}
