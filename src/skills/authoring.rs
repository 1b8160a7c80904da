//! Composes the text of a new skill, and validates a skill against the agentskills.io specification.

use std::fs;
use std::path::{Path, PathBuf};

use super::discovery::main_file;
use super::skill::{
    FILE_NAME, MAX_BYTES, MAX_DESCRIPTION_CHARS, front_matter, has_folder, is_manifest, name_on_disk,
};
use super::{allowed, contents};
use crate::documents::front_matter::{Value, parse_strictly, quote};
use crate::documents::{self, slug};
use crate::messages::text::{clip, did_you_mean, head, one_line};

const MAX_NAME_CHARS: usize = 64;
const MAX_COMPATIBILITY_CHARS: usize = 500;
const ADVISED_LINES: usize = 500;
/// The keys of the front matter that the specification defines.
const STANDARD_KEYS: [&str; 6] =
    ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
/// The keys that hakase reads in addition to those of the specification.
const EXTENSION_KEYS: [&str; 10] = [
    "when_to_use",
    "argument-hint",
    "context",
    "agent",
    "auto-invoke",
    "disable-model-invocation",
    "requires_toolsets",
    "requires_cli",
    "requires_env",
    "version",
];

/// The findings about one skill. It is valid if there are no `problems`.
#[derive(Default)]
pub struct Validation {
    pub file: PathBuf,
    pub problems: Vec<String>,
    /// Remarks on what is valid in hakase, but may not work in other agents.
    pub advice: Vec<String>,
}

/// Checks a skill's name against the specification. The error suggests a valid name.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    if name.len() <= MAX_NAME_CHARS && name.split('-').all(is_word) {
        return Ok(());
    }
    let suggestion = Some(slug(name))
        .filter(|slug| slug.is_ascii() && !slug.is_empty())
        .unwrap_or_else(|| "my-skill".to_owned());
    Err(format!(
        "the name \"{}\" is not valid; use up to {MAX_NAME_CHARS} of a-z and 0-9, with single hyphens between, as in \"{}\"",
        clip(name, 80),
        head(&suggestion, MAX_NAME_CHARS).trim_end_matches('-')
    ))
}

/// Returns the text of a valid `SKILL.md`. `extra_front_matter` holds further lines for its front matter.
pub fn compose(
    name: &str,
    description: &str,
    extra_front_matter: &str,
    body: &str,
) -> Result<String, String> {
    check_name(name)?;
    let description = one_line(description, usize::MAX);
    if !(1..=MAX_DESCRIPTION_CHARS).contains(&description.chars().count()) {
        return Err(format!("a skill needs a description, of at most {MAX_DESCRIPTION_CHARS} characters"));
    }
    // A name is quoted if other YAML parsers would take it for a number or a boolean.
    let is_plain = name.starts_with(char::is_alphabetic)
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&name);
    let name = if is_plain { name.to_owned() } else { quote(name) };
    let text = format!(
        "---\nname: {name}\ndescription: {}\n{extra_front_matter}---\n\n{}\n",
        quote(&description),
        body.trim()
    );
    if text.len() as u64 > MAX_BYTES {
        return Err("a skill's file holds at most 1 MiB".to_owned());
    }
    Ok(text)
}

/// Validates the skill at `path`, which is its folder or its file.
pub fn validate(path: &Path) -> Validation {
    let names: Vec<String> = fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    let file = if path.is_dir() {
        path.join(main_file(path, &names).map_or(FILE_NAME, String::as_str))
    } else {
        path.to_owned()
    };
    let mut validation = Validation { file, ..Validation::default() };
    if let Err(problem) = validation.check() {
        validation.problems.push(problem);
    }
    validation
}

impl Validation {
    /// Collects the problems and the advice. It returns an error for a problem that prevents any further checks.
    fn check(&mut self) -> Result<(), String> {
        let text =
            documents::read(&self.file, MAX_BYTES).map_err(|error| format!("it cannot be read: {error}"))?;
        let front_matter = front_matter(&self.file, &text);
        let is_pack = is_manifest(&self.file);
        let yaml = front_matter.source().filter(|_| is_pack || text.starts_with("---"));
        let yaml = yaml.ok_or("it must begin with YAML front matter, between two lines of ---")?;
        let strict = parse_strictly(yaml).map_err(|(line, cause)| {
            format!(
                "line {}: invalid YAML: {cause}; put a value that holds \": \" in double quotes",
                line + usize::from(!is_pack)
            )
        })?;
        let Value::Map(fields) = strict else {
            return Err("its front matter must have keys, such as name".to_owned());
        };
        let get = |wanted: &str| fields.iter().find(|(key, _)| key == wanted).map(|(_, value)| value);
        for (key, limit, is_required) in [
            ("name", usize::MAX, true),
            ("description", MAX_DESCRIPTION_CHARS, true),
            ("compatibility", MAX_COMPATIBILITY_CHARS, false),
            ("license", usize::MAX, false),
        ] {
            self.problems.extend(match get(key) {
                None => is_required.then(|| format!("\"{key}\" is missing")),
                Some(Value::Text(text)) if text.trim().is_empty() => Some(format!("\"{key}\" is empty")),
                Some(Value::Text(text)) => (text.trim().chars().count() > limit)
                    .then(|| format!("\"{key}\" is longer than {limit} characters")),
                Some(_) => Some(format!("\"{key}\" must be text; put it in double quotes")),
            });
        }
        if let Some(Value::Text(name)) = get("name") {
            let own = name_on_disk(&std::path::absolute(&self.file).unwrap_or_default());
            self.problems.extend(check_name(name).err());
            if *name != own {
                self.problems.push(format!(
                    "the name \"{}\" differs from that of its folder, \"{own}\"",
                    clip(name, 80)
                ));
            }
        }
        if is_pack {
            return contents::instructions(&self.file, &front_matter.text("instructions")).map(drop);
        }
        if !self.file.ends_with(FILE_NAME) && has_folder(&self.file) {
            self.problems.push(format!("its file must be named {FILE_NAME}, in that letter case"));
        }
        for (at, (key, value)) in fields.iter().enumerate() {
            let is_repeated = fields[..at].iter().any(|(other, _)| other == key);
            self.check_key(key, value, is_repeated);
        }
        if !has_folder(&self.file) {
            self.advice.push(format!("other agents want a folder with a {FILE_NAME}"));
        }
        if text.lines().count() > ADVISED_LINES {
            self.advice.push(format!("it has more than {ADVISED_LINES} lines; move details to references/"));
        }
        Ok(())
    }

    fn check_key(&mut self, key: &str, value: &Value, is_repeated: bool) {
        let shown = clip(key, 60);
        if is_repeated {
            self.problems.push(format!("\"{shown}\" is given twice"));
        }
        match (key, value) {
            ("metadata", Value::Map(fields))
                if fields.iter().all(|(key, value)| key == "hermes" || matches!(value, Value::Text(_))) => {}
            ("metadata", _) => self.problems.push("\"metadata\" must map keys to texts".to_owned()),
            ("context", _) if !["fork", "conversation"].contains(&value.text().as_str()) => {
                self.problems.push("\"context\" must be fork or conversation".to_owned());
            }
            ("auto-invoke" | "disable-model-invocation", _) if value.switch().is_none() => {
                self.problems.push(format!("\"{key}\" must be true or false"));
            }
            ("allowed-tools", _) => {
                let unknown = value.clone().words().into_iter().filter(|tool| allowed::is_foreign(tool));
                self.advice.extend(unknown.map(|tool| {
                    format!("\"{}\" in allowed-tools stands for no tool of hakase's", clip(&tool, 60))
                }));
            }
            _ if STANDARD_KEYS.contains(&key) => {}
            _ if EXTENSION_KEYS.contains(&key) => self
                .advice
                .push(format!("\"{key}\" is not in the specification, so other agents may ignore it")),
            _ => {
                let hint = did_you_mean(key, STANDARD_KEYS.into_iter().chain(EXTENSION_KEYS));
                self.problems.push(format!(
                    "\"{shown}\" is no key of a skill{}",
                    if hint.is_empty() { "; move it under metadata" } else { &hint }
                ));
            }
        }
    }
}
