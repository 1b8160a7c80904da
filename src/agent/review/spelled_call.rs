//! Recognises a reply that writes a tool call out as text, as small models do, and so has done nothing.

/// A reply with more words than this around the call explains it, and is an answer.
const MAX_PROSE_CHARS: usize = 240;
/// What stands before a tool's name in the notations that models are trained on, with white space removed.
const NAME_MARKERS: &[&str] = &[
    "\"name\":\"",
    "'name':'",
    "\"tool\":\"",
    "\"tool_name\":\"",
    "\"function\":\"",
    "\"action\":\"",
    "<function=",
    "<tool_call>",
    "<invokename=\"",
    "[TOOL_CALLS]",
    "to=functions.",
    "Action:",
];
/// What begins a call that is set apart from the prose before it.
const OPENERS: &[&str] = &["```", "{", "[", "<", "Action:"];

/// The first of `tools` that the text does nothing but call.
pub fn find<'a>(text: &str, mut tools: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let compact: String = text.split_whitespace().collect();
    tools.find(|tool| {
        let has_marker = NAME_MARKERS.iter().any(|marker| compact.contains(&format!("{marker}{tool}")));
        let is_tag = compact.contains(&format!("<{tool}>")) && compact.contains(&format!("</{tool}>"));
        let has_arguments =
            compact.contains("\":") || compact.contains("':") || compact.contains(['<', '(', '{']);
        let is_notation = is_tag || (has_marker && has_arguments && is_whole_name(&compact, tool));
        (is_notation && prose_around_notation(text) <= MAX_PROSE_CHARS) || is_written_like_code(text, tool)
    })
}

/// A product called "patchwork" in a JSON answer is no call of `patch`, and neither is `{"name": "task"}` alone.
fn is_whole_name(compact: &str, tool: &str) -> bool {
    const ARGUMENT_KEYS: &[&str] =
        &["arguments", "parameter", "args", "input", "Input", "<function=", "TOOL_CALLS", "<tool_call>"];
    let ends_there = |rest: &str| !rest.starts_with(|c: char| c.is_lowercase() || c == '_');
    let has_arguments = tool.contains('_') || ARGUMENT_KEYS.iter().any(|key| compact.contains(key));
    has_arguments && compact.split(tool).skip(1).any(ends_there)
}

fn prose_around_notation(text: &str) -> usize {
    let start = OPENERS.iter().filter_map(|opener| text.find(opener)).min().unwrap_or(0);
    let end = text.rfind(['`', '}', ']', '>', ')']).map_or(text.len(), |at| at + 1);
    start + text.len().saturating_sub(end)
}

/// As in `read_file(path="a.txt")`, on a line of its own.
fn is_written_like_code(text: &str, tool: &str) -> bool {
    let is_call = |line: &str| {
        let line = line.trim_start_matches([' ', '`', '[']).trim_start_matches("functions.");
        let rest = line.strip_prefix(tool).unwrap_or_default();
        // A plain word such as `patch` is also an ordinary function's name.
        let has_named_argument = tool.contains('_') || rest.contains(['=', '{']);
        (rest.starts_with('(') || rest.trim_start().starts_with("{\"")) && has_named_argument
    };
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with("```")).collect();
    let Some(first) = lines.iter().position(|line| is_call(line)) else { return false };
    let last = lines.iter().rposition(|line| line.trim_end_matches([' ', '`', ']']).ends_with([')', '}']));
    let after = lines.iter().skip(last.unwrap_or(first).max(first) + 1);
    let prose: Vec<&&str> = lines.iter().take(first).chain(after).collect();
    let is_in_program = prose.iter().any(|line| line.contains(['=', '(']));
    !is_in_program && prose.iter().map(|line| line.len()).sum::<usize>() <= MAX_PROSE_CHARS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Option<&'static str> {
        find(text, ["patch", "read_file", "task"].into_iter())
    }

    #[test]
    fn a_call_is_found_in_each_notation() {
        for text in [
            r#"{"name": "read_file", "arguments": {"path": "a"}}"#,
            "I will read it.\n```json\n{\n  \"name\": \"read_file\",\n  \"parameters\": {\"path\": \"a\"}\n}\n```",
            r#"<tool_call>[{"name": "read_file", "arguments": {"path": "a"}}]</tool_call>"#,
            "<function=read_file>\n<parameter=path>a</parameter>\n</function>",
            r#"[TOOL_CALLS]read_file{"path": "a"}"#,
            "<read_file>\n<path>a</path>\n</read_file>",
            "Action: read_file\nAction Input: {\"path\": \"a\"}",
            "Let me look.\n```python\nread_file(path=\"a\")\n```",
            r#"read_file {"path": "a"}"#,
        ] {
            assert_eq!(found(text), Some("read_file"), "{text}");
        }
    }

    #[test]
    fn an_answer_that_mentions_a_tool_or_holds_json_is_left_alone() {
        let explained =
            format!("{}\n{{\"name\": \"read_file\", \"arguments\": {{}}}}", "This is the form. ".repeat(20));
        for text in [
            "I used read_file(path) to look, and the answer is 4.",
            r#"{"name": "patchwork", "arguments": 3}"#,
            r#"[{"name": "task", "count": 3}]"#,
            "```python\nfrom unittest.mock import patch\npatch(\"os.getcwd\")\n```",
            "```python\nname = input()\nread_file(name)\n```",
            &explained,
        ] {
            assert_eq!(found(text), None, "{text}");
        }
    }
}
