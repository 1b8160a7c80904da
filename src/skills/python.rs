//! Reads and updates a workspace's saved Python skills, which are modules in `skills/` and a registry that describes
//! them.

use std::fs;
use std::path::{Path, PathBuf};

use chrono::{Local, SecondsFormat};
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions};
use serde_json::{Map, Value, json};

use crate::documents;
use crate::messages::text::clip;

pub const REGISTRY: &str = "skills/skills.json";
const MAX_REGISTRY_BYTES: u64 = 4 << 20;
const COMMENTS: CollectOptions =
    CollectOptions { comments: CommentCollectionStrategy::Separate, tokens: false };
const MAX_NAME_CHARS: usize = 64;
const KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from \
                        global if import in is lambda nonlocal not or pass raise return try while with yield";

/// A saved Python skill, as the registry describes it.
pub struct Module<'a> {
    pub name: &'a str,
    pub description: &'a str,
}

impl Module<'_> {
    pub fn file(&self, workspace: &Path) -> PathBuf {
        workspace.join(format!("skills/{}.py", self.name))
    }
}

/// The contents of `skills/skills.json`. It preserves any other keys that a person has added to the file.
#[derive(Default)]
pub struct Registry {
    entries: Vec<Value>,
    rest: Map<String, Value>,
    /// Whether the file has comments, which writing it again would drop.
    pub has_comments: bool,
}

impl Registry {
    /// Reads the registry. A missing or blank file gives an empty one.
    pub fn read(path: &Path) -> Result<Self, String> {
        let broken =
            |cause: &dyn std::fmt::Display| format!("{REGISTRY} cannot be used: {cause}. Mend or remove it.");
        let Ok(file) = path.metadata() else { return Ok(Self::default()) };
        if !file.is_file() || file.len() > MAX_REGISTRY_BYTES {
            return Err(broken(&"it is no file of at most 4 MiB"));
        }
        let bytes = fs::read(path).map_err(|error| broken(&error))?;
        let text = documents::decode(&bytes).map_err(|problem| broken(&problem))?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let parsed = jsonc_parser::parse_to_ast(&text, &COMMENTS, &ParseOptions::default())
            .map_err(|error| broken(&error))?;
        let has_comments = parsed.comments.is_some_and(|comments| !comments.is_empty());
        let Some(Value::Object(mut rest)) = parsed.value.map(Value::from) else {
            return Err(broken(&"it is no object"));
        };
        match rest.get_mut("skills").map(Value::take) {
            Some(Value::Array(entries)) => Ok(Self { entries, rest, has_comments }),
            Some(Value::Null) | None => Ok(Self { entries: Vec::new(), rest, has_comments }),
            Some(_) => Err(broken(&"\"skills\" is not a list")),
        }
    }

    pub fn skills(&self) -> impl DoubleEndedIterator<Item = Module<'_>> {
        self.entries.iter().filter_map(|entry| {
            let description = entry["description"].as_str().unwrap_or_default();
            Some(Module { name: entry["name"].as_str()?, description })
        })
    }

    /// Returns the skills that can be imported in this workspace, the latest first.
    pub fn usable(&self, workspace: &Path) -> impl Iterator<Item = Module<'_>> {
        self.skills().rev().filter(move |skill| {
            module_name(skill.name).is_ok_and(|name| name == skill.name) && skill.file(workspace).is_file()
        })
    }

    /// Adds a skill, or updates the entry of the same name.
    pub fn put(&mut self, name: &str, description: &str) {
        let saved_at = Local::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        let at = self.entries.iter().position(|entry| entry["name"] == name).unwrap_or_else(|| {
            self.entries.push(json!({ "name": name }));
            self.entries.len() - 1
        });
        for (key, value) in
            [("description", description), ("file_name", &format!("{name}.py")), ("saved_at", &saved_at)]
        {
            self.entries[at][key] = value.into();
        }
    }

    /// Returns the registry as the text of its file.
    pub fn text(mut self) -> String {
        self.rest.insert("skills".to_owned(), self.entries.into());
        format!("{:#}\n", Value::Object(self.rest))
    }
}

/// Turns a name as a model writes it into one that `import` accepts, or explains why that is impossible.
pub fn module_name(given: &str) -> Result<String, String> {
    let name = given.trim().trim_end_matches(".py").replace(['-', ' '], "_");
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.len() <= MAX_NAME_CHARS
        && KEYWORDS.split(' ').all(|keyword| keyword != name);
    if is_valid {
        return Ok(name);
    }
    Err(format!(
        "\"{}\" is no module name. Use up to {MAX_NAME_CHARS} letters, digits and _, a letter first, and no keyword.",
        clip(given, 80)
    ))
}
