//! Repairs malformed tool arguments, but only in ways that cannot change their meaning.
//!
//! Arguments that were cut off are never completed: half of `rm -r build/cache` is another command.

use serde_json::{Map, Value};

use crate::messages::text::clip;

/// The message that tells the model that its arguments were incomplete.
pub const CUT_OFF: &str = "The arguments were cut off before their end, so nothing was run. Send the call again in full; \
                           if it is very long, split the work into smaller calls.";

/// Returns the arguments of a call to `tool` as a JSON object, or else the error to show to the model.
pub fn arguments(tool: &str, raw: &str) -> Result<String, String> {
    let text = strip_fence(raw.trim());
    if text.is_empty() || text == "null" {
        return Ok("{}".to_owned());
    }
    let (text, parsed) = match serde_json::from_str(text) {
        Ok(value) => (text.to_owned(), Ok(value)),
        Err(_) => {
            let repaired = repair_syntax(text);
            let parsed = serde_json::from_str(&repaired);
            (repaired, parsed)
        }
    };
    match parsed {
        Ok(Value::Object(fields)) => Ok(inner_arguments(tool, &fields).map_or(text, Value::to_string)),
        // The object was encoded twice.
        Ok(Value::String(inner)) if inner.trim_start().starts_with('{') => arguments(tool, &inner),
        Ok(_) => Err(format!(
            "The arguments must be one JSON object, so nothing was run. You sent: {}",
            clip(raw, 200)
        )),
        Err(error) if error.is_eof() => Err(CUT_OFF.to_owned()),
        Err(error) => Err(format!(
            "The arguments are not valid JSON ({error}), so nothing was run. You sent: {}",
            clip(raw, 300)
        )),
    }
}

/// Returns the real arguments if the model has wrapped them in the tool's name, as in
/// `{"name": "read_file", "arguments": {...}}`. The call must name this same tool, and hold nothing else.
fn inner_arguments<'a>(tool: &str, call: &'a Map<String, Value>) -> Option<&'a Value> {
    let mut names_tool = false;
    let mut inner = None;
    for (key, value) in call {
        match key.as_str() {
            "arguments" | "parameters" if value.is_object() && inner.is_none() => inner = Some(value),
            "name" | "function" | "tool" | "type" if value == tool => names_tool = true,
            "type" if value == "function" => {}
            _ => return None,
        }
    }
    inner.filter(|_| names_tool)
}

fn strip_fence(text: &str) -> &str {
    let inner = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inner.map_or(text, |inner| inner.trim_start_matches(char::is_alphabetic).trim())
}

/// Drops trailing commas, escapes raw control characters, and keeps the backslash of an invalid escape.
fn repair_syntax(text: &str) -> String {
    let mut repaired = String::with_capacity(text.len());
    let mut chars = text.chars();
    let mut is_in_string = false;
    while let Some(c) = chars.next() {
        match c {
            '"' => {
                is_in_string = !is_in_string;
                repaired.push(c);
            }
            '\\' if is_in_string && starts_with_escape(chars.as_str()) => {
                repaired.extend([c].into_iter().chain(chars.next()))
            }
            '\\' if is_in_string => repaired.push_str("\\\\"),
            '\0'..='\x1f' if is_in_string => repaired.push_str(&format!("\\u{:04x}", u32::from(c))),
            ',' if !is_in_string && chars.as_str().trim_start().starts_with(['}', ']']) => {}
            _ => repaired.push(c),
        }
    }
    repaired
}

fn starts_with_escape(after_backslash: &str) -> bool {
    match after_backslash.strip_prefix('u') {
        Some(code) => code.chars().take(4).filter(char::is_ascii_hexdigit).count() == 4,
        None => after_backslash.starts_with(['"', '\\', '/', 'b', 'f', 'n', 'r', 't']),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn harmless_slips_are_repaired() {
        let cases = [
            ("", json!({})),
            ("```json\n{\"a\": 1}\n```", json!({"a": 1})),
            (r#"{"a": [1, 2,], "b": ",}",}"#, json!({"a": [1, 2], "b": ",}"})),
            ("{\"a\": \"x\n\ty\"}", json!({"a": "x\n\ty"})),
            (r#"{"a": "\d+\.\\ \user \u00e9 \""}"#, json!({"a": "\\d+\\.\\ \\user é \""})),
            (r#""{\"a\": 1}""#, json!({"a": 1})),
            (r#"{"name": "read", "arguments": {"a": 1}}"#, json!({"a": 1})),
            (r#"{"type": "function", "function": "read", "parameters": {"a": 1}}"#, json!({"a": 1})),
        ];
        for (raw, meant) in cases {
            assert_eq!(
                serde_json::from_str::<Value>(&arguments("read", raw).unwrap()).unwrap(),
                meant,
                "{raw}"
            );
        }
    }

    #[test]
    fn arguments_that_only_look_like_a_whole_call_are_kept() {
        for raw in [
            r#"{"tool": "other", "arguments": {"a": 1}}"#,
            r#"{"name": "read", "arguments": {"a": 1}, "b": 2}"#,
            r#"{"name": "read", "arguments": {"a": 1}, "parameters": {"a": 2}}"#,
            r#"{"type": "function", "parameters": {"a": 1}}"#,
        ] {
            assert_eq!(arguments("read", raw).unwrap(), raw);
        }
    }

    #[test]
    fn no_prefix_of_an_object_is_completed() {
        let whole = r#"{"command": "make clean DIR=/x/build/cache \d", "args": ["a", {"b": 1},],}"#;
        for end in 1..whole.len() {
            assert!(arguments("run", whole.split_at(end).0).is_err(), "{end}");
        }
    }

    #[test]
    fn what_would_need_a_guess_is_refused() {
        for raw in ["[1]", "{'a': 1}", r#"{"a": 1}{"a": 2}"#, r#"{"a": "x" "b": 1}"#] {
            assert!(arguments("run", raw).unwrap_err().contains("nothing was run"), "{raw}");
        }
    }
}
