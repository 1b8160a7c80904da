//! Edits the text of a config file in place, so that its comments and layout are kept.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::error::ConfigError;
use super::read::{SYNTAX, text_or_nothing};

/// Returns the text with each key set to its value, or removed if the value is `None`. A key matches in whatever
/// letter case the file has it.
pub fn edit(text: &str, changes: &[(&str, Option<&str>)]) -> Result<String, ConfigError> {
    let root = CstRootNode::parse(text, &SYNTAX).map_err(|error| ConfigError(error.to_string()))?;
    let object = root
        .object_value_or_create()
        .ok_or_else(|| ConfigError("the settings must be one object".to_owned()))?;
    for (key, value) in changes {
        let mut present = named(&object, key);
        if let Some((section, key)) = key.split_once('.') {
            present.extend(
                named(&object, section)
                    .iter()
                    .filter_map(CstObjectProp::object_value)
                    .flat_map(|inner| named(&inner, key)),
            );
        }
        if let Some(value) = value.map(|value| CstInputValue::String(value.to_owned())) {
            match present.pop() {
                Some(property) => property.set_value(value),
                None => {
                    object.append(key, value);
                }
            }
        }
        for property in present {
            property.remove();
        }
    }
    Ok(self::text(&root))
}

/// Parses a settings file, which need not exist, and returns it with its top object.
pub fn open(path: &Path) -> Result<(CstRootNode, CstObject), ConfigError> {
    let error = |problem: String| ConfigError(format!("{}: {problem}", path.display()));
    let root =
        CstRootNode::parse(&text_or_nothing(path)?, &SYNTAX).map_err(|cause| error(cause.to_string()))?;
    let top =
        root.object_value_or_create().ok_or_else(|| error("the settings must be one object".to_owned()))?;
    Ok((root, top))
}

pub fn text(root: &CstRootNode) -> String {
    format!("{}\n", root.to_string().trim_end())
}

pub fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

/// Returns the object under this key, in any letter case, and adds it if there is none.
pub fn object_in(object: &CstObject, key: &str) -> CstObject {
    named(object, key)
        .pop()
        .map_or_else(|| object.object_value_or_set(key), |property| property.object_value_or_set())
}

/// Returns the object's properties that have this name, in any letter case.
pub fn named(object: &CstObject, key: &str) -> Vec<CstObjectProp> {
    let key = key.to_lowercase();
    let has_name =
        |property: &CstObjectProp| property.decoded_name().is_some_and(|name| name.to_lowercase() == key);
    object.properties().into_iter().filter(has_name).collect()
}
