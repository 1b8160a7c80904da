//! Skills and rule files, as far as the journal knows them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CallId, Digest};

/// The version of each source of guidance that an agent has been given: its rule files, and the list of skills.
pub type GuidanceVersions = BTreeMap<String, Digest>;

/// The end of a system prompt, which holds that guidance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuidanceSnapshot {
    pub bytes: usize,
    pub versions: GuidanceVersions,
}

/// A skill that is loaded for an agent before it hears the message.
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

/// A loaded skill's `allowed-tools`, as it wrote them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restriction {
    pub skill: String,
    pub tools: Vec<String>,
    /// The skill's own files stay readable.
    pub extent: PathBuf,
}
