//! Reads one config file: JSON as people save it, checked against the table of keys.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jsonc_parser::ast::{Object, ObjectProp, Value as Json};
use jsonc_parser::{CollectOptions, ParseOptions};

use super::budget::{parse_count, parse_dollars, parse_duration};
use super::keys::{self, ValueType};
use super::layers::{Rank, Setting, Settings, Value};
use super::{ConfigError, Trust, Warnings, trust};
use crate::documents;
use crate::messages::text::{clip, did_you_mean};

const MAX_BYTES: u64 = 1 << 20;

pub const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// How sure we are that a file is meant for us.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim<'a> {
    /// The user named it, so it must exist.
    Named,
    /// It is ours if it exists.
    Ours,
    /// Many programs keep a `config.json` in a project. It is ours only if it holds one of our keys.
    Shared(&'a Trust),
}

pub fn read(
    path: &Path,
    claim: Claim,
    settings: &mut Settings,
    warnings: &mut Warnings,
) -> Result<(), ConfigError> {
    let is_shared = matches!(claim, Claim::Shared(_));
    if is_shared && !path.is_file() {
        return Ok(());
    }
    match read_text(path) {
        Ok(text) => Reader { path, text: &text, claim, settings, warnings }.file(),
        Err(error) if claim == Claim::Ours && error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if is_shared && error.kind() == io::ErrorKind::FileTooLarge => Ok(()),
        Err(error)
            if error.kind() == io::ErrorKind::InvalidData && is_another_programs(path, claim, settings) =>
        {
            Ok(())
        }
        Err(error) => Err(ConfigError(format!("{}: cannot be read: {error}", path.display()))),
    }
}

/// Whether a shared file that is not Unicode holds none of our keys. Those are ASCII, so they show all the same.
fn is_another_programs(path: &Path, claim: Claim, settings: &Settings) -> bool {
    let (Claim::Shared(_), Ok(text)) = (claim, read_ascii(path)) else { return false };
    let text = text.replace('\0', "");
    let mut trial = Settings::empty(&settings.env);
    let reader =
        Reader { path, text: &text, claim, settings: &mut trial, warnings: &mut Warnings::default() };
    reader.file().is_ok() && trial.files.is_empty()
}

/// UTF-8, or UTF-16 with a byte order mark. Anything else is an error that names the byte and its line.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(documents::decode(&read_bytes(path)?)?.replace('\r', "\n"))
}

/// For a file of which only the ASCII counts, such as certificates with comments between them.
pub fn read_ascii(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 MiB"));
    }
    Ok(bytes)
}

pub struct Reader<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub claim: Claim<'a>,
    pub settings: &'a mut Settings,
    pub warnings: &'a mut Warnings,
}

impl Reader<'_> {
    pub fn file(mut self) -> Result<(), ConfigError> {
        let (path, is_shared) = (self.path.display(), matches!(self.claim, Claim::Shared(_)));
        let parsed = jsonc_parser::parse_to_ast(self.text, &CollectOptions::default(), &SYNTAX);
        match parsed.map(|parsed| parsed.value) {
            Ok(Some(Json::Object(object))) if is_shared && !self.is_ours(&object) => Ok(()),
            Ok(Some(Json::Object(object))) => {
                self.settings.files.push(self.path.to_owned());
                self.section("", &object)
            }
            Ok(None) => Ok(()),
            Ok(Some(_)) if is_shared => Ok(()),
            Ok(Some(_)) => Err(ConfigError(format!("{path}:1: the settings must be one object, in {{ }}"))),
            Err(_) if is_shared && !mentions(self.text, distinctive_keys()) => Ok(()),
            Err(error) => {
                let (line, column) = (error.line_display(), error.column_display());
                Err(ConfigError(format!("{path}:{line}:{column}: invalid JSON: {}", error.kind())))
            }
        }
    }

    fn is_ours(&self, object: &Object) -> bool {
        object.properties.iter().any(|property| {
            let name = property.name.as_str().to_lowercase();
            let written = self.text.get(property.range.start..property.range.end).unwrap_or_default();
            match keys::COMMONPLACE.iter().find(|(key, _)| *key == name) {
                Some((_, inner)) => mentions(written, inner.iter().copied()),
                None => keys::recognised().any(|key| key.eq_ignore_ascii_case(&name)),
            }
        })
    }

    fn section(&mut self, prefix: &str, object: &Object) -> Result<(), ConfigError> {
        for property in &object.properties {
            let written = format!("{prefix}{}", property.name.as_str());
            let key = written.to_lowercase();
            match (keys::find(&key), &property.value) {
                (Some(ValueType::Section), Json::Object(inner)) => self.section(&format!("{key}."), inner)?,
                (Some(ValueType::Models), Json::Object(models)) => {
                    models.properties.iter().try_for_each(|model| self.named_model(model))?;
                }
                (Some(_), _) if key == "retention_days" && matches!(self.claim, Claim::Shared(_)) => {
                    self.warn(property, "\"retention_days\" counts only in the config.json of hakase's home");
                }
                (Some(shape), _) => self.set(&key, shape, property)?,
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

    /// A string is short for an object that has only `model_name`.
    fn named_model(&mut self, model: &ObjectProp) -> Result<(), ConfigError> {
        let name = model.name.as_str().to_lowercase();
        let prefix = format!("models.{name}.");
        match &model.value {
            Json::NullKeyword(_) => return Ok(()),
            Json::StringLit(_) => self.set(&format!("{prefix}model_name"), ValueType::Text, model)?,
            Json::Object(object) => {
                for property in &object.properties {
                    let written = property.name.as_str();
                    match keys::MODEL_KEYS.iter().find(|(key, _)| key.eq_ignore_ascii_case(written)) {
                        Some((key, shape)) => self.set(&format!("{prefix}{key}"), *shape, property)?,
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

    fn set(&mut self, key: &str, shape: ValueType, property: &ObjectProp) -> Result<(), ConfigError> {
        if let Json::NullKeyword(_) = property.value {
            return Ok(());
        }
        let origin = self.origin(property);
        let value = value(shape, &property.value)
            .map_err(|problem| ConfigError(format!("{origin}: \"{key}\" {problem}")))?;
        let rank = match self.claim {
            Claim::Ours => Rank::Home,
            Claim::Shared(trust) if trust.covers(self.text) => Rank::Trusted,
            Claim::Shared(_) => Rank::Workspace,
            Claim::Named => Rank::Named,
        };
        if rank == Rank::Workspace && reads_variables(key, &value) {
            self.warnings.push(trust::ignored(&format!("{origin}: \"{key}\""), "read your variables"));
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(self.path).to_owned();
        if let Some(earlier) = self.settings.set(key, Setting { value, rank, origin, folder }) {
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

/// Whether this is a key or a header in which a `${VAR}` would be filled in.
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
    keys::recognised().filter(|key| keys::COMMONPLACE.iter().all(|(commonplace, _)| commonplace != key))
}

fn mentions<'k>(text: &str, mut keys: impl Iterator<Item = &'k str>) -> bool {
    let text = text.to_lowercase();
    keys.any(|key| text.contains(&format!("\"{}\"", key.to_lowercase())))
}

/// The error completes a sentence that starts with the key.
fn value(shape: ValueType, json: &Json) -> Result<Value, String> {
    let strings = |json: &Json| -> Option<Vec<String>> {
        let items = json.as_array().map_or(std::slice::from_ref(json), |array| &array.elements);
        items.iter().map(|item| Some(item.as_string_lit()?.value.to_string())).collect()
    };
    let not_a_list = || "must be a list of strings, such as [\"a\", \"b\"]".to_owned();
    match (shape, json) {
        (ValueType::List, _) => strings(json).map(Value::List).ok_or_else(not_a_list),
        (ValueType::ListOf(choices), _) => {
            let names = strings(json).ok_or_else(not_a_list)?;
            names.iter().map(|name| choose(name, choices, "names")).collect::<Result<_, _>>().map(Value::List)
        }
        (ValueType::Switch, Json::BooleanLit(switch)) => Ok(Value::Switch(switch.value)),
        (ValueType::OneOf(choices), Json::BooleanLit(switch)) => {
            let words = if switch.value { ["yes", "on"] } else { ["no", "off"] };
            let word = words.into_iter().find(|word| choices.contains(word));
            word.map(|word| Value::Text(word.to_owned())).ok_or_else(|| expectation(shape))
        }
        (ValueType::Object, Json::Object(_)) => match json.clone().into() {
            serde_json::Value::Object(fields) => Ok(Value::Object(fields)),
            _ => Err(expectation(shape)),
        },
        (ValueType::Objects, Json::Array(_) | Json::Object(_)) => {
            let items = json.as_array().map_or(std::slice::from_ref(json), |array| &array.elements);
            let objects = items.iter().map(|item| serde_json::from_value(item.clone().into()).ok());
            objects.collect::<Option<_>>().map(Value::Objects).ok_or_else(|| expectation(shape))
        }
        (
            ValueType::Number(..) | ValueType::Count | ValueType::Duration | ValueType::Dollars,
            Json::NumberLit(number),
        ) => parse(shape, number.value),
        (_, Json::StringLit(text)) => parse(shape, &text.value),
        _ => Err(expectation(shape)),
    }
}

/// A value given as text, in a file or a variable.
pub fn parse(shape: ValueType, text: &str) -> Result<Value, String> {
    let text = text.trim();
    match shape {
        ValueType::Text => Ok(Value::Text(text.to_owned())),
        ValueType::OneOf(_) if text.is_empty() => Ok(Value::Text(String::new())),
        ValueType::OneOf(choices) => choose(text, choices, "is").map(Value::Text),
        ValueType::Switch => match text.to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(Value::Switch(true)),
            "false" | "0" | "no" | "off" => Ok(Value::Switch(false)),
            _ => Err(expectation(shape)),
        },
        ValueType::Count => parse_count(text).map(Value::Number),
        ValueType::Duration => parse_duration(text).map(Value::Number),
        ValueType::Dollars => parse_dollars(text).map(Value::Dollars),
        ValueType::Number(min, max) => {
            let number = text
                .parse::<f64>()
                .ok()
                .filter(|n| n.fract() == 0.0 && (min as f64..=max as f64).contains(n));
            number.map(|n| Value::Number(n as u64)).ok_or_else(|| expectation(shape))
        }
        ValueType::List
        | ValueType::ListOf(_)
        | ValueType::Section
        | ValueType::Object
        | ValueType::Objects
        | ValueType::Models => Err(expectation(shape)),
    }
}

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

fn expectation(shape: ValueType) -> String {
    match shape {
        ValueType::Text | ValueType::OneOf(_) => "must be a string, in double quotes".to_owned(),
        ValueType::Switch => "must be true or false".to_owned(),
        ValueType::Number(min, max) => format!("must be a whole number from {min} to {max}"),
        ValueType::Count | ValueType::Duration | ValueType::Dollars => {
            parse(shape, "").err().unwrap_or_default()
        }
        ValueType::List | ValueType::ListOf(_) => "must be a list of strings".to_owned(),
        ValueType::Objects => "must be a list of objects, in [{ }]".to_owned(),
        ValueType::Section | ValueType::Object | ValueType::Models => "must be an object, in { }".to_owned(),
    }
}
