//! Edits the text of a config file in place, so that its comments and layout are kept.

use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};

use super::error::ConfigError;
use super::read::SYNTAX;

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
    Ok(format!("{}\n", root.to_string().trim_end()))
}

/// Returns the object's properties that have this name, in any letter case.
pub fn named(object: &CstObject, key: &str) -> Vec<CstObjectProp> {
    let key = key.to_lowercase();
    let has_name =
        |property: &CstObjectProp| property.decoded_name().is_some_and(|name| name.to_lowercase() == key);
    object.properties().into_iter().filter(has_name).collect()
}
