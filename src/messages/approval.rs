//! Defines the user's rules for what may run, and the approval request for a call that they do not settle.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use super::{CallId, Grant};

/// The user's settings for which tools and commands may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// The permission for each tool name, or for a pattern of names with `*` in it.
    pub permissions: BTreeMap<String, Permission>,
    /// The programs that may run. If the list is empty, any may.
    pub allowed_commands: Vec<String>,
    /// Regular expressions for command lines that are refused.
    pub deny_patterns: Vec<String>,
    /// The commands that need approval. `None` means the built-in list, which the word `default` includes in
    /// a list of the user's.
    pub ask_commands: Option<Vec<String>>,
    /// The answer that every request gets. `Ask` leaves it to a person.
    pub answer: Permission,
    /// A request is denied if a user who is present leaves it unanswered for this long.
    pub expiry_seconds: Option<u64>,
}

/// Whether a tool may run. The variants are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Allow,
    #[default]
    Ask,
    Deny,
}

impl Permission {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }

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
    /// Returns the permission for a tool. A tool with no entry follows the tool that it could stand in for,
    /// or else the patterns that match it. With neither, it is allowed.
    pub fn permission(&self, tool: &str) -> Permission {
        let equivalent = equivalent_of(tool).unwrap_or(tool);
        let mut equivalents = std::iter::successors(equivalent_of(tool), |tool| equivalent_of(tool));
        let tool = tool.to_lowercase();
        if let Some(named) = self.permissions.get(&tool) {
            return *named;
        }
        let inherited = equivalents.find_map(|other| self.permissions.get(other)).copied();
        let by_pattern = self.permission_by_pattern(&tool);
        // An entry for the other tool overrides a pattern that matches both, and not one that singles this tool out.
        let singles_out = |pattern: &String| matches(pattern, &tool) && !matches(pattern, equivalent);
        let is_singled_out = self.permissions.keys().any(singles_out);
        let permission = if is_singled_out { inherited.max(by_pattern) } else { inherited.or(by_pattern) };
        permission.unwrap_or(Permission::Allow)
    }

    /// Returns the strictest permission among the most specific patterns that match.
    ///
    /// One pattern overrides another only if it is a special case of it, as `mcp_docs_*` is of `mcp_*`. Length
    /// must not decide: an untrusted workspace could then lift a denial by adding a long pattern that only
    /// overlaps the user's.
    fn permission_by_pattern(&self, tool: &str) -> Option<Permission> {
        let matching: Vec<_> =
            self.permissions.iter().filter(|(pattern, _)| matches(pattern, tool)).collect();
        let is_overridden = |pattern: &str| {
            matching.iter().any(|(other, _)| matches(pattern, other) && !matches(other, pattern))
        };
        matching
            .iter()
            .filter(|(pattern, _)| !is_overridden(pattern))
            .map(|(_, permission)| **permission)
            .max()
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

/// Returns the tool that this one could stand in for.
fn equivalent_of(tool: &str) -> Option<&'static str> {
    match tool {
        "apply_patch" => Some("patch"),
        "patch" => Some("write_file"),
        "find_files" => Some("search_files"),
        "system_exec_input" => Some("system_exec_start"),
        "system_exec_start" | "wait_for" => Some("system_exec"),
        "save_skill" => Some("python_interpreter"),
        _ => None,
    }
}

/// Returns whether `name` matches a pattern in which `*` stands for any text. The single-character wildcard is
/// set to NUL, which disables it: `?` would match a `*` when two patterns are compared.
fn matches(pattern: &str, name: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(name)
}

/// A call that waits for the user's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub call: CallId,
    pub tool: String,
    /// The whole command that would run, or the whole text that would be written.
    pub action: String,
    /// The reason why the call needs approval.
    pub reason: String,
    /// What an approval allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
}

impl ApprovalRequest {
    /// Returns whether answering "always" would allow more than answering "yes".
    pub fn offers_always(&self) -> bool {
        self.grants.iter().any(|grant| !grant.is_asked_once())
    }

    /// Returns the grants that this decision makes for the project from now on.
    pub fn lasting_grants(&self, decision: &Decision) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| decision.approved && (decision.always || grant.is_asked_once()))
    }
}

/// The answer to an approval request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub call: CallId,
    pub approved: bool,
    /// Whether the approval holds for the project from now on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
    /// What the user has added, such as the reason for a denial. The model reads it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// Where the user decided. It is `None` if a setting or a time limit did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<FrontEnd>,
}

/// A way in which a user or a program reaches hakase.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrontEnd {
    Cli,
    Tui,
    Library,
    /// The HTTP API, or the dashboard.
    Http,
    Chat,
    /// An editor, through the Agent Client Protocol.
    Editor,
    /// `hakase fleet`, on any machine.
    Fleet,
}

impl Decision {
    /// Reads a decision from a line that the user has typed. Anything but a yes is a denial, and the line
    /// becomes its note.
    pub fn typed(call: CallId, line: &str) -> Self {
        let words = line.to_lowercase().replace(['.', ',', '!', '👍', '✅'], "").replace("please", "");
        let always = matches!(words.trim(), "always" | "yes always");
        let approved =
            always || matches!(words.trim(), "y" | "yes" | "ok" | "okay" | "sure" | "approve" | "go ahead");
        let is_bare = approved || matches!(words.trim(), "n" | "no" | "deny");
        let note = if is_bare { String::new() } else { line.trim().to_owned() };
        Self { call, approved, always, note, by: None }
    }
}

#[cfg(test)]
mod tests {
    use super::Permission::{Allow, Ask, Deny};
    use super::*;

    fn rules(permissions: &[(&str, Permission)]) -> Rules {
        let permissions =
            permissions.iter().map(|(name, permission)| (name.to_string(), *permission)).collect();
        Rules { permissions, ..Rules::default() }
    }

    #[test]
    fn a_name_overrides_a_pattern_and_a_longer_prefix_a_shorter_one() {
        let rules = rules(&[("mcp_*", Deny), ("mcp_docs_*", Ask), ("mcp_docs_read", Allow)]);
        assert_eq!(rules.permission("mcp_mail_send"), Deny);
        assert_eq!(rules.permission("mcp_docs_write"), Ask);
        assert_eq!(rules.permission("mcp_docs_read"), Allow);
        assert_eq!(rules.permission("read_file"), Allow);
    }

    #[test]
    fn allowing_a_tool_does_not_lift_a_denial_of_the_one_that_stands_in_for_it() {
        let singled_out = rules(&[("system_exec_*", Deny), ("system_exec", Allow)]);
        assert_eq!(singled_out.permission("system_exec_start"), Deny);
        assert_eq!(rules(&[("*", Ask), ("write_file", Allow)]).permission("patch"), Allow);
    }

    #[test]
    fn of_overlapping_patterns_the_strictest_applies() {
        for overlapping in ["*_docs_delete", "************", "mcp_**"] {
            let rules = rules(&[("mcp_*", Deny), (overlapping, Allow)]);
            assert_eq!(rules.permission("mcp_docs_delete"), Deny, "{overlapping}");
        }
    }
}
