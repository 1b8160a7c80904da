//! Recognises a reply that writes a tool call out as text, as small models do, and so has done nothing.
//!
//! An answer may rightly hold JSON or code with a name such as `patch` in it. So the reply must end with the call, and
//! the call must have a model's own marker, or else name a tool together with one of that tool's arguments.

use crate::messages::ToolSpec;

/// More text than this after the call explains it, and makes the reply an answer.
const MAX_TRAILING_CHARS: usize = 100;
/// The tokens with which models are trained to begin a call, with white space removed.
const CALL_MARKERS: &[&str] = &[
    "<tool_call>",
    "<function=",
    "<invokename=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "tool▁sep",
    "to=functions.",
    "default_api.",
];
/// The text before and after a tool's name in other notations, also with white space removed.
const AROUND_NAME: &[(&str, &str)] = &[
    ("\"name\":\"", "\""),
    ("\"tool\":\"", "\""),
    ("\"tool_name\":\"", "\""),
    ("\"function\":\"", "\""),
    ("\"action\":\"", "\""),
    ("{\"", "\":{"),
    ("Action:", "ActionInput"),
    ("<", "><"),
    ("", "{\""),
];
/// Words that introduce a call as an example.
const INTRODUCTIONS: &[&str] = &["example", "like this", "e.g.", "would look"];

/// Returns whether a reply is a tool call written out as text.
pub fn is_tool_call(text: &str, tools: &[ToolSpec]) -> bool {
    let text = text.trim();
    let compact = text.split_whitespace().collect::<String>().replace('\'', "\"");
    let end = text.rfind(['}', ']', '>', ')']).map_or(0, |at| at + 1);
    let introduction = text.split(['{', '<', '`']).next().unwrap_or_default().to_lowercase();
    let is_example = INTRODUCTIONS.iter().any(|words| introduction.contains(words));
    if end == 0 || text.len() - end > MAX_TRAILING_CHARS || is_example {
        return false;
    }
    let is_marked = |marker: &&str| compact.contains(marker) && !compact.contains(&format!("`{marker}`"));
    CALL_MARKERS.iter().any(is_marked) || tools.iter().any(|tool| calls_tool(text, &compact, tool))
}

/// Returns whether the text calls this tool. `compact` is the same text without white space.
fn calls_tool(text: &str, compact: &str, tool: &ToolSpec) -> bool {
    let name = &tool.name;
    let arguments = argument_names(tool);
    let has_key = |key: &String| {
        [format!("\"{key}\":"), format!("\"{key}\\\":"), format!("<{key}>")]
            .iter()
            .any(|form| compact.contains(form))
    };
    let is_named =
        AROUND_NAME.iter().any(|(before, after)| compact.contains(&format!("{before}{name}{after}")));
    // A word such as `task` with a key such as `title` may be anybody's data.
    let is_distinct =
        name.contains('_') || ["arguments", "parameters"].iter().any(|key| has_key(&(*key).to_owned()));
    let is_data = is_named && is_distinct && arguments.iter().any(has_key);

    let is_code_line = |line: &str| {
        let Some(rest) = line.trim_start_matches([' ', '`', '[']).strip_prefix(&format!("{name}(")) else {
            return false;
        };
        let rest = rest.trim_start().trim_start_matches(['{', '"']);
        arguments
            .iter()
            .any(|key| rest.strip_prefix(key).is_some_and(|rest| rest.starts_with(['=', '"', ':'])))
    };
    let is_whole_reply = name.contains('_') && text.starts_with(&format!("{name}(")) && text.ends_with(')');
    is_data || is_whole_reply || text.lines().any(is_code_line)
}

fn argument_names(tool: &ToolSpec) -> Vec<String> {
    let schema: serde_json::Value = serde_json::from_str(&tool.parameters).unwrap_or_default();
    schema["properties"]
        .as_object()
        .map(|properties| properties.keys().cloned().collect())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::Toolset;

    fn is_call(text: &str) -> bool {
        is_tool_call(
            text,
            &crate::tools::offer(&[Toolset::Files, Toolset::Tasks], "", false, &|_| true).tools,
        )
    }

    #[test]
    fn a_call_is_found_in_each_notation() {
        let after_preamble = format!(
            "{}\n{{\"name\": \"read_file\", \"arguments\": {{\"path\": \"a\"}}}}",
            "I must read it. ".repeat(40)
        );
        for text in [
            "I will read it.\n```json\n{\n  \"name\": \"read_file\",\n  \"parameters\": {\"path\": \"a\"}\n}\n```",
            r#"{"name": "patch", "arguments": "{\"path\": \"a\"}"}"#,
            r#"<tool_call>{"name": "bash", "arguments": {"cmd": "ls"}}</tool_call>"#,
            "<function=read_file>\n<parameter=path>a</parameter>\n</function>",
            r#"[TOOL_CALLS]read_file{"path": "a"}"#,
            "<read_file>\n<path>a</path>\n</read_file>",
            "Action: read_file\nAction Input: {\"path\": \"a\"}",
            "Let me look.\n```python\nread_file(path=\"a\")\n```",
            "```tool_code\nprint(default_api.read_file(path='a'))\n```",
            r#"{"write_file": {"path": "a", "content": "x"}}"#,
            r#"read_file {"path": "a"}"#,
            r#"read_file("a")"#,
            &after_preamble,
        ] {
            assert!(is_call(text), "{text}");
        }
    }

    #[test]
    fn an_answer_that_mentions_a_tool_or_holds_json_or_code_is_left_alone() {
        for text in [
            "I used read_file(path) to look, and the answer is 4.",
            r#"{"functions": [{"name": "read_file", "line": 10}]}"#,
            r#"{"name": "task", "title": "Buy milk"}"#,
            "```xml\n<task>Buy milk</task>\n```",
            "```python\npatch(\"os.getcwd\", return_value=None)\n```",
            "Call it so:\n```python\nread_file(\"data.csv\")\n```",
            "```js\ntask(\"build\", () => {})\n```",
            "For example:\n{\"name\": \"read_file\", \"arguments\": {\"path\": \"a\"}}",
            "The parser now accepts `<tool_call>`",
        ] {
            assert!(!is_call(text), "{text}");
        }
    }
}
