//! Writes a skill, and holds one against the agentskills.io specification.

use std::fs;
use std::path::{Path, PathBuf};

use super::discovery::main_file;
use super::skill::{
    FILE_NAME, MAX_BYTES, MAX_DESCRIPTION_CHARS, has_folder, is_manifest, matter, name_on_disk,
};
use super::{allowed, contents};
use crate::documents::front_matter::{Value, parse_strictly, quote};
use crate::documents::{self, slug};
use crate::messages::text::{clip, did_you_mean, head, one_line};

const MAX_NAME_CHARS: usize = 64;
const MAX_COMPATIBILITY_CHARS: usize = 500;
const ADVISED_LINES: usize = 500;
const SPECIFIED: [&str; 6] = ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
/// hakase reads these too.
const EXTENSIONS: [&str; 10] = [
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

#[derive(Default)]
pub struct Validation {
    pub file: PathBuf,
    pub problems: Vec<String>,
    /// What is valid here, and may not work elsewhere.
    pub advice: Vec<String>,
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    if name.len() <= MAX_NAME_CHARS && name.split('-').all(is_word) {
        return Ok(());
    }
    let like = Some(slug(name))
        .filter(|slug| slug.is_ascii() && !slug.is_empty())
        .unwrap_or_else(|| "my-skill".to_owned());
    Err(format!(
        "the name \"{}\" is not valid; use up to {MAX_NAME_CHARS} of a-z and 0-9, with single hyphens between, as in \"{}\"",
        clip(name, 80),
        head(&like, MAX_NAME_CHARS).trim_end_matches('-')
    ))
}

/// The text of a valid `SKILL.md`. `more` are further lines of its front matter.
pub fn compose(name: &str, description: &str, more: &str, body: &str) -> Result<String, String> {
    check_name(name)?;
    let description = one_line(description, usize::MAX);
    if !(1..=MAX_DESCRIPTION_CHARS).contains(&description.chars().count()) {
        return Err(format!("a skill needs a description, of at most {MAX_DESCRIPTION_CHARS} characters"));
    }
    // Other parsers would take these for a number or a switch.
    let is_plain = name.starts_with(char::is_alphabetic)
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&name);
    let name = if is_plain { name.to_owned() } else { quote(name) };
    let text =
        format!("---\nname: {name}\ndescription: {}\n{more}---\n\n{}\n", quote(&description), body.trim());
    Some(text)
        .filter(|text| text.len() as u64 <= MAX_BYTES)
        .ok_or_else(|| "a skill's file holds at most 1 MiB".to_owned())
}

/// `path` is the skill's folder or its file.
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
    /// The error is a problem after which nothing more can be told.
    fn check(&mut self) -> Result<(), String> {
        let text =
            documents::read(&self.file, MAX_BYTES).map_err(|error| format!("it cannot be read: {error}"))?;
        let (matter, is_pack) = (matter(&self.file, &text), is_manifest(&self.file));
        let yaml = matter.source().filter(|_| is_pack || text.starts_with("---"));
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
            self.problems.extend((*name != own).then(|| {
                format!("the name \"{}\" differs from that of its folder, \"{own}\"", clip(name, 80))
            }));
        }
        if is_pack {
            return contents::instructions(&self.file, &matter.text("instructions")).map(drop);
        }
        if !self.file.ends_with(FILE_NAME) && has_folder(&self.file) {
            self.problems.push(format!("its file must be named {FILE_NAME}, in that letter case"));
        }
        fields.iter().enumerate().for_each(|(at, (key, value))| {
            self.check_key(key, value, fields[..at].iter().any(|(other, _)| other == key))
        });
        self.advice.extend(
            (!has_folder(&self.file)).then(|| format!("other agents want a folder with a {FILE_NAME}")),
        );
        self.advice.extend(
            (text.lines().count() > ADVISED_LINES)
                .then(|| format!("it has more than {ADVISED_LINES} lines; move details to references/")),
        );
        Ok(())
    }

    fn check_key(&mut self, key: &str, value: &Value, is_repeated: bool) {
        let shown = clip(key, 60);
        self.problems.extend(is_repeated.then(|| format!("\"{shown}\" is given twice")));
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
            _ if SPECIFIED.contains(&key) => {}
            _ if EXTENSIONS.contains(&key) => self
                .advice
                .push(format!("\"{key}\" is not in the specification, so other agents may ignore it")),
            _ => {
                let hint = did_you_mean(key, SPECIFIED.into_iter().chain(EXTENSIONS));
                self.problems.push(format!(
                    "\"{shown}\" is no key of a skill{}",
                    if hint.is_empty() { "; move it under metadata" } else { &hint }
                ));
            }
        }
    }
}
