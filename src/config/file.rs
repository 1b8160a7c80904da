//! Reads one config file into the store, and checks each value against the table of keys.
//!
//! A wrong value is an error that names its line, and an unknown key is a warning. A workspace's `config.json` may
//! belong to another program, so it is silently skipped unless it holds one of our keys.

use std::io;
use std::path::Path;

use jsonc_parser::CollectOptions;
use jsonc_parser::ast::{Object, ObjectProp, Value as Json};

use super::amounts::{has_ambiguous_point, parse_count, parse_dollars, parse_duration};
use super::error::{ConfigError, Warnings};
use super::keys::{self, ValueType};
use super::read::{SYNTAX, read_ascii, read_text};
use super::settings::{Layer, Setting, Settings, Value};
use super::trust::{Trust, ignored_warning};
use crate::messages::Role;
use crate::messages::text::{clip, did_you_mean};

/// Which config file is being read. This decides its layer, and whether it may be missing or another program's.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind<'a> {
    /// The user named it with `--config`, so it must exist.
    Named,
    /// It lies in hakase's home, so it is ours if it exists.
    Home,
    /// It lies in the workspace. Many programs keep a `config.json` there, so it is ours only if it holds one of
    /// our keys.
    Workspace(&'a Trust),
}

/// Reads the file at `path`, and adds its values to `settings`.
pub fn read(
    path: &Path,
    kind: FileKind,
    settings: &mut Settings,
    warnings: &mut Warnings,
) -> Result<(), ConfigError> {
    let is_workspace_file = matches!(kind, FileKind::Workspace(_));
    if is_workspace_file && !path.is_file() {
        return Ok(());
    }
    match read_text(path) {
        Ok(text) => Reader { path, text: &text, kind, settings, warnings }.read(),
        Err(error) if kind == FileKind::Home && error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if is_workspace_file && error.kind() == io::ErrorKind::FileTooLarge => Ok(()),
        Err(error)
            if error.kind() == io::ErrorKind::InvalidData
                && belongs_to_another_program(path, kind, settings) =>
        {
            Ok(())
        }
        Err(error) => Err(ConfigError(format!("{}: cannot be read: {error}", path.display()))),
    }
}

/// Returns whether a workspace's file that is not Unicode holds none of our keys. The keys are ASCII, so they can
/// be found in such a file too.
fn belongs_to_another_program(path: &Path, kind: FileKind, settings: &Settings) -> bool {
    let (FileKind::Workspace(_), Ok(text)) = (kind, read_ascii(path)) else { return false };
    let text = text.replace('\0', "");
    let mut trial = Settings::empty(&settings.env);
    let reader = Reader { path, text: &text, kind, settings: &mut trial, warnings: &mut Warnings::default() };
    reader.read().is_ok() && trial.files.is_empty()
}

/// Parses the text of one config file, and adds its values to `settings`.
pub struct Reader<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub kind: FileKind<'a>,
    pub settings: &'a mut Settings,
    pub warnings: &'a mut Warnings,
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<(), ConfigError> {
        let path = self.path.display();
        let is_workspace_file = matches!(self.kind, FileKind::Workspace(_));
        let parsed = jsonc_parser::parse_to_ast(self.text, &CollectOptions::default(), &SYNTAX);
        match parsed.map(|parsed| parsed.value) {
            Ok(Some(Json::Object(object))) if is_workspace_file && !self.is_ours(&object) => Ok(()),
            Ok(Some(Json::Object(object))) => {
                self.settings.files.push(self.path.to_owned());
                self.read_section("", &object)
            }
            Ok(None) => Ok(()),
            Ok(Some(_)) if is_workspace_file => Ok(()),
            Ok(Some(_)) => Err(ConfigError(format!("{path}:1: the settings must be one object, in {{ }}"))),
            Err(_) if is_workspace_file && !mentions(self.text, distinctive_keys()) => Ok(()),
            Err(error) => {
                let line = error.line_display();
                let column = error.column_display();
                Err(ConfigError(format!("{path}:{line}:{column}: invalid JSON: {}", error.kind())))
            }
        }
    }

    /// Returns whether a workspace's file has a key that marks it as hakase's.
    fn is_ours(&self, object: &Object) -> bool {
        object.properties.iter().any(|property| {
            let name = property.name.as_str().to_lowercase();
            let written = self.text.get(property.range.start..property.range.end).unwrap_or_default();
            match keys::GENERIC_KEYS.iter().find(|(key, _)| *key == name) {
                Some((_, inner)) => mentions(written, inner.iter().copied()),
                None => keys::recognised().any(|key| key.eq_ignore_ascii_case(&name)),
            }
        })
    }

    /// Reads an object whose keys all begin with `prefix`.
    fn read_section(&mut self, prefix: &str, object: &Object) -> Result<(), ConfigError> {
        for property in &object.properties {
            let written = format!("{prefix}{}", property.name.as_str());
            let key = written.to_lowercase();
            match (keys::find(&key), &property.value) {
                (Some(ValueType::Section), Json::Object(inner)) => {
                    self.read_section(&format!("{key}."), inner)?
                }
                (Some(ValueType::Texts), Json::Object(texts)) => {
                    for text in &texts.properties {
                        self.set(
                            &format!("{key}.{}", Role::named(text.name.as_str())),
                            ValueType::Text,
                            text,
                        )?;
                    }
                }
                (None, _) if key.starts_with("role_models.") => self.set(&key, ValueType::Text, property)?,
                (Some(ValueType::Models), Json::Object(models)) => {
                    for model in &models.properties {
                        self.read_named_model(model)?;
                    }
                }
                (Some(_), _) if key == "retention_days" && matches!(self.kind, FileKind::Workspace(_)) => {
                    self.warn(property, "\"retention_days\" counts only in the config.json of hakase's home");
                }
                (Some(value_type), _) => self.set(&key, value_type, property)?,
                (None, _) if keys::NOT_HONOURED.contains(&key.as_str()) => {
                    self.warn(
                        property,
                        &format!("\"{key}\" is a setting of the Go hakase that has no effect here"),
                    );
                }
                (None, _) if key == "$schema" => {}
                (None, _) => self.warn_unknown(
                    property,
                    &written,
                    keys::recognised().filter(|known| known.starts_with(prefix)),
                ),
            }
        }
        Ok(())
    }

    /// Reads one entry of `models`. A string is short for an object that has only `model_name`.
    fn read_named_model(&mut self, model: &ObjectProp) -> Result<(), ConfigError> {
        let name = model.name.as_str().to_lowercase();
        let prefix = format!("models.{name}.");
        match &model.value {
            Json::NullKeyword(_) => return Ok(()),
            Json::StringLit(_) => self.set(&format!("{prefix}model_name"), ValueType::Text, model)?,
            Json::Object(object) => {
                for property in &object.properties {
                    let written = property.name.as_str();
                    match keys::MODEL_KEYS.iter().find(|(key, _)| key.eq_ignore_ascii_case(written)) {
                        Some((key, value_type)) => {
                            self.set(&format!("{prefix}{key}"), *value_type, property)?
                        }
                        None => {
                            self.warn_unknown(property, written, keys::MODEL_KEYS.iter().map(|(key, _)| *key))
                        }
                    }
                }
            }
            _ => {
                let problem = expectation(ValueType::Section);
                return Err(ConfigError(format!("{}: \"models.{name}\" {problem}", self.origin(model))));
            }
        }
        self.settings.model_names.insert(name);
        Ok(())
    }

    fn set(&mut self, key: &str, value_type: ValueType, property: &ObjectProp) -> Result<(), ConfigError> {
        if let Json::NullKeyword(_) = property.value {
            return Ok(());
        }
        let origin = self.origin(property);
        let value = value(value_type, &property.value)
            .map_err(|problem| ConfigError(format!("{origin}: \"{key}\" {problem}")))?;
        let layer = match self.kind {
            FileKind::Home => Layer::Home,
            FileKind::Workspace(trust) if trust.covers(self.text) => Layer::Trusted,
            FileKind::Workspace(_) => Layer::Workspace,
            FileKind::Named => Layer::Named,
        };
        if layer == Layer::Workspace && reads_variables(key, &value) {
            self.warnings.push(ignored_warning(&format!("{origin}: \"{key}\""), "read your variables"));
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(self.path).to_owned();
        if let Some(earlier) = self.settings.set(key, Setting { value, layer, origin, folder }) {
            self.warn(property, &format!("\"{key}\" is also set at {earlier}; this one wins"));
        }
        Ok(())
    }

    fn warn_unknown(
        &mut self,
        property: &ObjectProp,
        written: &str,
        known: impl Iterator<Item = &'static str>,
    ) {
        self.warn(
            property,
            &format!("unknown key \"{}\"{}", clip(written, 60), did_you_mean(written, known)),
        );
    }

    fn warn(&mut self, property: &ObjectProp, text: &str) {
        self.warnings.push(format!("{}: {text}", self.origin(property)));
    }

    fn origin(&self, property: &ObjectProp) -> String {
        let line = self.text.bytes().take(property.range.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }
}

/// Returns whether this is a key or a header in which a `${VAR}` would be filled in.
fn reads_variables(key: &str, value: &Value) -> bool {
    match value {
        Value::Text(text) => key.ends_with("api_key") && text.contains("${"),
        Value::Object(fields) => {
            key.ends_with("headers")
                && fields.values().filter_map(|text| text.as_str()).any(|text| text.contains("${"))
        }
        _ => false,
    }
}

fn distinctive_keys() -> impl Iterator<Item = &'static str> {
    keys::recognised().filter(|key| keys::GENERIC_KEYS.iter().all(|(generic, _)| generic != key))
}

fn mentions<'k>(text: &str, mut keys: impl Iterator<Item = &'k str>) -> bool {
    let text = text.to_lowercase();
    keys.any(|key| text.contains(&format!("\"{}\"", key.to_lowercase())))
}

/// Converts a JSON value to the key's type. The error completes a sentence that starts with the key.
fn value(value_type: ValueType, json: &Json) -> Result<Value, String> {
    let strings = |json: &Json| -> Option<Vec<String>> {
        let items = json.as_array().map_or(std::slice::from_ref(json), |array| &array.elements);
        items.iter().map(|item| Some(item.as_string_lit()?.value.to_string())).collect()
    };
    let not_a_list = || "must be a list of strings, such as [\"a\", \"b\"]".to_owned();
    match (value_type, json) {
        (ValueType::List, _) => strings(json).map(Value::List).ok_or_else(not_a_list),
        (ValueType::ListOf(choices), _) => {
            let names = strings(json).ok_or_else(not_a_list)?;
            names.iter().map(|name| choose(name, choices, "names")).collect::<Result<_, _>>().map(Value::List)
        }
        (ValueType::Switch, Json::BooleanLit(switch)) => Ok(Value::Switch(switch.value)),
        (ValueType::OneOf(choices), Json::BooleanLit(switch)) => {
            let words = if switch.value { ["yes", "on"] } else { ["no", "off"] };
            let word = words.into_iter().find(|word| choices.contains(word));
            word.map(|word| Value::Text(word.to_owned())).ok_or_else(|| expectation(value_type))
        }
        (ValueType::Object, Json::Object(_)) => match json.clone().into() {
            serde_json::Value::Object(fields) => Ok(Value::Object(fields)),
            _ => Err(expectation(value_type)),
        },
        (ValueType::Objects, Json::Array(_) | Json::Object(_)) => {
            let items = json.as_array().map_or(std::slice::from_ref(json), |array| &array.elements);
            let objects = items.iter().map(|item| serde_json::from_value(item.clone().into()).ok());
            objects.collect::<Option<_>>().map(Value::Objects).ok_or_else(|| expectation(value_type))
        }
        (
            ValueType::Number(..) | ValueType::Count | ValueType::Duration | ValueType::Dollars,
            Json::NumberLit(number),
        ) => parse(value_type, number.value),
        (_, Json::StringLit(text)) => parse(value_type, &text.value),
        _ => Err(expectation(value_type)),
    }
}

/// Parses a value that is given as text, in a file or in a variable.
pub fn parse(value_type: ValueType, text: &str) -> Result<Value, String> {
    let text = text.trim();
    match value_type {
        ValueType::Text => Ok(Value::Text(text.to_owned())),
        ValueType::OneOf(_) if text.is_empty() => Ok(Value::Text(String::new())),
        ValueType::OneOf(choices) => choose(text, choices, "is").map(Value::Text),
        ValueType::Switch => match text.to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(Value::Switch(true)),
            "false" | "0" | "no" | "off" => Ok(Value::Switch(false)),
            _ => Err(expectation(value_type)),
        },
        ValueType::Count => parse_count(text).map(Value::Number),
        ValueType::Duration => parse_duration(text).map(Value::Number),
        ValueType::Dollars => parse_dollars(text).map(Value::Dollars),
        ValueType::Number(..) if has_ambiguous_point(text) => Err(expectation(value_type)),
        ValueType::Number(min, max) => {
            let number = text
                .parse::<f64>()
                .ok()
                .filter(|n| n.fract() == 0.0 && (min as f64..=max as f64).contains(n));
            number.map(|n| Value::Number(n as u64)).ok_or_else(|| expectation(value_type))
        }
        ValueType::List
        | ValueType::ListOf(_)
        | ValueType::Section
        | ValueType::Object
        | ValueType::Objects
        | ValueType::Texts
        | ValueType::Models => Err(expectation(value_type)),
    }
}

/// Returns the choice that the text names, ignoring letter case and the kind of separator. The error starts with
/// `verb`.
fn choose(text: &str, choices: &[&str], verb: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase().replace(['_', ' '], "-");
    if let Some(choice) = choices.iter().find(|choice| choice.replace('_', "-") == name) {
        return Ok((*choice).to_owned());
    }
    let mut hint = did_you_mean(&name, choices.iter().copied());
    if hint.is_empty() {
        hint = format!("; the choices are {}", choices.join(", "));
    }
    Err(format!("{verb} \"{}\"{hint}", clip(text, 60)))
}

/// Says what a value of this type must look like, as the end of a sentence that starts with the key.
fn expectation(value_type: ValueType) -> String {
    match value_type {
        ValueType::Text | ValueType::OneOf(_) => "must be a string, in double quotes".to_owned(),
        ValueType::Switch => "must be true or false".to_owned(),
        ValueType::Number(min, max) => format!("must be a whole number from {min} to {max}"),
        ValueType::Count | ValueType::Duration | ValueType::Dollars => {
            parse(value_type, "").err().unwrap_or_default()
        }
        ValueType::List | ValueType::ListOf(_) => "must be a list of strings".to_owned(),
        ValueType::Objects => "must be a list of objects, in [{ }]".to_owned(),
        ValueType::Section | ValueType::Object | ValueType::Texts | ValueType::Models => {
            "must be an object, in { }".to_owned()
        }
    }
}
