//! Derives a tool's JSON schema from its type, and validates a model's arguments against that schema.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::messages::ToolSpec;
use crate::messages::text::{clip, did_you_mean, one_line};

/// Models add these arguments out of habit. They are ignored because, unlike a misspelt argument, they cannot
/// change what a call does.
const COMMENTARY: &[&str] = &["description", "explanation", "justification", "reason"];

/// Returns the definition of the tool whose arguments are `T`.
pub fn spec<T: JsonSchema>(name: &str) -> ToolSpec {
    let (description, schema) = schema::<T>();
    ToolSpec { name: name.to_owned(), description, parameters: schema.to_string() }
}

/// Returns the definition without these optional arguments.
pub fn without(spec: ToolSpec, names: &[&str]) -> ToolSpec {
    let mut schema: Value = serde_json::from_str(&spec.parameters).unwrap_or_default();
    let Some(properties) = schema["properties"].as_object_mut() else { return spec };
    properties.retain(|name, _| !names.contains(&name.as_str()));
    // These two are optional only beside `edits`, and a small model leaves out whatever it may.
    if properties.contains_key("old_string") && !properties.contains_key("edits") {
        schema["required"] = json!(["path", "old_string", "new_string"]);
    }
    ToolSpec { parameters: schema.to_string(), ..spec }
}

/// Parses a call's arguments by the tool's schema. It also returns them under the names and with the types of that
/// schema. The error says what is wrong and which arguments the tool takes.
pub fn parse<T: DeserializeOwned>(
    ToolSpec { name, parameters, .. }: &ToolSpec,
    text: &str,
    normalize_arguments: fn(&mut Map<String, Value>),
) -> Result<(T, Map<String, Value>), String> {
    let schema = serde_json::from_str(parameters).unwrap_or_default();
    let parsed = serde_json::from_str(text)
        .map_err(|error| error.to_string())
        .and_then(|mut given| {
            normalize_arguments(&mut given);
            validate(given, &schema)
        })
        .and_then(|fields| Ok((T::deserialize(&fields).map_err(|error| error.to_string())?, fields)));
    parsed.map_err(|problem| {
        let problem = clip(&problem, 400);
        format!(
            "Nothing was run: {problem}\nUsage: {name}({})\nCorrect the call, and make it again.",
            usage(&schema)
        )
    })
}

/// Returns the tool's description and its schema. Keywords that cost tokens and tell a model nothing are removed.
fn schema<T: JsonSchema>() -> (String, Value) {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut full = settings.into_generator().into_root_schema_for::<T>().to_value();
    let description = one_line(full["description"].as_str().unwrap_or_default(), usize::MAX);
    (description, object_schema(&mut full))
}

fn object_schema(full: &mut Value) -> Value {
    let mut properties = full["properties"].take();
    for property in properties.as_object_mut().into_iter().flat_map(Map::values_mut) {
        let kind = property["type"].get(0).unwrap_or(&property["type"]).clone();
        property["type"] = kind;
        if let Some(text) = property["description"].as_str() {
            property["description"] = one_line(text, usize::MAX).into();
        }
        // An argument is optional by not being required, and some providers refuse null as a choice.
        if let Some(Value::Array(choices)) = property.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
        if property["items"]["type"] == "object" {
            property["items"] = object_schema(&mut property["items"]);
        }
        if let Some(keywords) = property.as_object_mut() {
            keywords.retain(|keyword, _| !matches!(keyword.as_str(), "format" | "minimum" | "default"));
        }
    }
    let mut schema =
        json!({"type": "object", "properties": if properties.is_null() { json!({}) } else { properties }});
    if let required @ Value::Array(_) = full["required"].take() {
        schema["required"] = required;
    }
    schema
}

/// Coerces each argument to its type in the schema. It drops nulls and commentary, and rejects unknown arguments.
fn validate(given: Map<String, Value>, schema: &Value) -> Result<Map<String, Value>, String> {
    let mut arguments = Map::new();
    for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
        match schema["properties"][&name]["type"].as_str() {
            Some("array") if schema["properties"][&name]["items"]["type"] == "object" => {
                let items = validate_items(value, &schema["properties"][&name]["items"]);
                arguments.insert(name.clone(), items.map_err(|problem| format!("in \"{name}\", {problem}"))?);
            }
            Some(kind) => {
                let value =
                    coerce(value, kind).ok_or_else(|| format!("\"{name}\" must be of type {kind}"))?;
                arguments.insert(name, value);
            }
            None if COMMENTARY.contains(&name.as_str()) => {}
            None => {
                let hint = did_you_mean(&name, properties(schema).map(|(name, _)| name.as_str()));
                return Err(format!("there is no argument \"{name}\"{hint}"));
            }
        }
    }
    Ok(arguments)
}

/// Validates a list of objects, which may also be given as JSON text.
fn validate_items(value: Value, item_schema: &Value) -> Result<Value, String> {
    let items: Result<Vec<Map<String, Value>>, _> = match value {
        Value::String(text) => serde_json::from_str(&text),
        other => serde_json::from_value(other),
    };
    let items = items.map_err(|_| format!("each item must be an object of {}", usage(item_schema)))?;
    items.into_iter().map(|item| validate(item, item_schema)).collect()
}

/// Converts a value to the JSON type `kind` if it can have only one meaning, such as `"5"` for 5, or one string for
/// a list.
fn coerce(value: Value, kind: &str) -> Option<Value> {
    match (kind, value) {
        ("string", value @ Value::String(_))
        | ("number", value @ Value::Number(_))
        | ("boolean", value @ Value::Bool(_)) => Some(value),
        ("string", Value::Number(number)) if number.is_i64() => Some(number.to_string().into()),
        ("integer", Value::Number(number)) => {
            number.as_f64().filter(|number| number.fract() == 0.0).map(|number| (number as i64).into())
        }
        ("array", Value::Array(items)) => items.into_iter().map(|item| coerce(item, "string")).collect(),
        ("object", Value::Object(fields)) => {
            fields.into_iter().map(|(name, value)| Some((name, coerce(value, "string")?))).collect()
        }
        ("array", Value::String(text)) => match serde_json::from_str(&text) {
            Ok(list @ Value::Array(_)) => coerce(list, kind),
            _ if text.is_empty() => Some(json!([])),
            _ => Some(json!([text])),
        },
        ("boolean", Value::String(text)) => text.to_lowercase().parse::<bool>().ok().map(Value::from),
        (_, Value::String(text)) => coerce(serde_json::from_str(&text).ok()?, kind),
        _ => None,
    }
}

/// Returns the arguments in the form `path: string, limit?: integer`.
fn usage(schema: &Value) -> String {
    let describe = |(name, property): (&String, &Value)| {
        format!("{}: {}", marked_name(schema, name), property["type"].as_str().unwrap_or("any"))
    };
    properties(schema).map(describe).collect::<Vec<_>>().join(", ")
}

/// Returns a tool's whole definition in one line, such as `kill(id: integer, signal? [Default: TERM]): End a job.`
pub fn signature(ToolSpec { name, description, parameters }: &ToolSpec) -> String {
    let schema = serde_json::from_str(parameters).unwrap_or_default();
    let describe = |(name, property): (&String, &Value)| {
        let kind = match property["type"].as_str() {
            Some("string") | None => String::new(),
            Some("array") => ": string[]".to_owned(),
            Some(kind) => format!(": {kind}"),
        };
        let choices: Vec<&str> =
            property["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let choices = if choices.is_empty() { String::new() } else { format!(": {}", choices.join("|")) };
        let about = property["description"].as_str().map(|text| format!(" [{}]", text.trim_end_matches('.')));
        format!("{}{kind}{choices}{}", marked_name(&schema, name), about.unwrap_or_default())
    };
    format!("{name}({}): {description}", properties(&schema).map(describe).collect::<Vec<_>>().join(", "))
}

/// Returns an argument's name, with a question mark if it is optional.
fn marked_name(schema: &Value, name: &str) -> String {
    let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
    format!("{name}{}", if is_required { "" } else { "?" })
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, JsonSchema, PartialEq)]
    struct Sample {
        path: String,
        limit: Option<usize>,
        #[serde(default)]
        all: bool,
        #[serde(default)]
        globs: Vec<String>,
    }

    #[test]
    fn spellings_with_one_meaning_are_accepted() {
        let meant = Sample { path: "7".into(), limit: Some(5), all: true, globs: vec!["*.rs".into()] };
        for text in [
            r#"{"path": 7, "limit": "5", "all": "True", "globs": "*.rs", "reason": "why not"}"#,
            r#"{"path": "7", "limit": 5.0, "all": true, "globs": "[\"*.rs\"]", "other": null}"#,
        ] {
            assert_eq!(parse::<Sample>(&spec::<Sample>("t"), text, |_| {}).unwrap().0, meant);
        }
    }

    #[test]
    fn an_error_names_the_argument_and_shows_the_usage() {
        for (text, words) in [
            ("{}", "missing field `path`"),
            (r#"{"file_path": "a"}"#, "did you mean \"path\"?"),
            (r#"{"path": "a", "limit": "many"}"#, "\"limit\" must be of type integer"),
        ] {
            let error = parse::<Sample>(&spec::<Sample>("t"), text, |_| {}).unwrap_err();
            assert!(error.contains(words) && error.contains("t(path: string, limit?: integer,"), "{error}");
        }
    }
}
