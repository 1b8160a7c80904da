//! Defines what the journal stores about skills and rule files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CallId, Digest};

/// The version of each source of guidance that an agent has been given: its rule files, and the list of skills.
pub type GuidanceVersions = BTreeMap<String, Digest>;

/// Describes the end of a system prompt, which holds the rule files and the list of skills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuidanceSnapshot {
    /// The length of that part of the prompt.
    pub bytes: usize,
    pub versions: GuidanceVersions,
}

/// A skill that comes with a message, and is loaded before the model sees that message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub call: CallId,
    pub name: String,
    pub arguments: String,
}

impl Invocation {
    pub fn new(name: &str, arguments: &str) -> Self {
        Self { call: CallId::random(), name: name.to_owned(), arguments: arguments.to_owned() }
    }
}

/// The tools that a loaded skill allows, as its `allowed-tools` lists them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restriction {
    pub skill: String,
    pub tools: Vec<String>,
    /// The skill's own folder or file, which stays readable.
    pub extent: PathBuf,
}
