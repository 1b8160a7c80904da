//! The user's rules for what may run, and a request for what they leave open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CallId, Grant};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// By the tool's name.
    pub permissions: BTreeMap<String, Permission>,
    /// If there are any, no other program may run.
    pub allowed_commands: Vec<String>,
    /// Regular expressions.
    pub deny_patterns: Vec<String>,
    /// `None` for the built-in list, for which the word `default` stands in a list.
    pub ask_commands: Option<Vec<String>>,
    /// The answer that every request gets. `Ask` leaves it to a person.
    pub answer: Permission,
    /// A request that a present user leaves open for this long is denied.
    pub expiry_seconds: Option<u64>,
}

/// From the loosest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Allow,
    #[default]
    Ask,
    Deny,
}

impl Permission {
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_lowercase().as_str() {
            "allow" => Some(Self::Allow),
            "ask" | "interactive" => Some(Self::Ask),
            "deny" => Some(Self::Deny),
            _ => None,
        }
    }
}

impl Rules {
    /// A tool with no entry follows the one that it could stand in for, or else the longest `prefix*` that fits.
    pub fn permission(&self, tool: &str) -> Permission {
        let kin = match tool {
            "patch" => "write_file",
            "system_exec_start" => "system_exec",
            "save_skill" => "python_interpreter",
            other => other,
        };
        let tool = tool.to_lowercase();
        let fits = |name: &String| name.strip_suffix('*').is_some_and(|prefix| tool.starts_with(prefix));
        let by_prefix =
            || self.permissions.iter().filter(|(name, _)| fits(name)).max_by_key(|(name, _)| name.len());
        let named = self.permissions.get(&tool).or(self.permissions.get(kin));
        named.or_else(|| Some(by_prefix()?.1)).copied().unwrap_or(Permission::Allow)
    }

    /// Adds what `other` forbids.
    pub fn tighten(&mut self, other: Self) {
        for (tool, permission) in other.permissions {
            let stricter = permission.max(self.permission(&tool));
            self.permissions.insert(tool, stricter);
        }
        self.deny_patterns.extend(other.deny_patterns);
    }
}

/// A call that waits for the user's leave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub call: CallId,
    pub tool: String,
    /// All that would be run, or the start of what would be written.
    pub action: String,
    /// Why it needs leave.
    pub reason: String,
    /// What a yes opens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
}

impl ApprovalRequest {
    /// Whether "always" would mean more than "yes".
    pub fn offers_always(&self) -> bool {
        self.grants.iter().any(|grant| !grant.is_asked_once())
    }

    /// The grants that this answer makes for the project from now on.
    pub fn lasting_grants(&self, decision: &Decision) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| decision.approved && (decision.always || grant.is_asked_once()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub call: CallId,
    pub approved: bool,
    /// Whether the approval holds for the project from now on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
    /// For the model, with a denial.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl Decision {
    /// From a typed line. Whatever is not a yes denies, and tells the model why.
    pub fn typed(call: CallId, line: &str) -> Self {
        let words = line.to_lowercase().replace(['.', ',', '!'], "").replace("please", "");
        let always = matches!(words.trim(), "always" | "yes always");
        let approved =
            always || matches!(words.trim(), "y" | "yes" | "ok" | "okay" | "sure" | "approve" | "go ahead");
        let is_bare = approved || matches!(words.trim(), "n" | "no" | "deny");
        Self { call, approved, always, note: if is_bare { String::new() } else { line.trim().to_owned() } }
    }
}
