//! Turns the ways in which agent files limit tools into one list of rules. A file can take rights away, and cannot add
//! any: a mode such as `bypassPermissions` is ignored.

use super::parse::Fields;
use crate::documents::front_matter::Value;
use crate::messages::{Permission, ToolRule};

/// The tools that an agent lacks if its file says that it only reads.
const CHANGING: [&str; 3] = ["Write", "Edit", "Bash"];

/// Returns the rules, of which the last one that matches a call decides it. `servers` are the MCP servers that the file
/// names.
pub(super) fn rules(fields: &Fields, servers: &[String]) -> Vec<ToolRule> {
    let mut rules = Vec::new();
    match fields.get("tools") {
        Value::Map(switches) => {
            for (tool, switch) in switches {
                let permission =
                    if switch.switch() == Some(false) { Permission::Deny } else { Permission::Allow };
                rules.extend(named_by_opencode(&tool).iter().map(|entry| ToolRule::new(entry, permission)));
            }
        }
        Value::Text(text) if ["", "*", "all", "all tools"].contains(&text.trim().to_lowercase().as_str()) => {
        }
        listed => {
            rules.push(ToolRule::new(ToolRule::ALL, Permission::Deny));
            let of_servers = servers.iter().map(|server| format!("mcp__{server}"));
            rules.extend(
                listed
                    .words()
                    .into_iter()
                    .chain(of_servers)
                    .map(|entry| ToolRule::new(&entry, Permission::Allow)),
            );
        }
    }
    rules.extend(opencode_permissions(fields.get("permission")));
    rules.extend(
        fields.get("disallowedTools").words().iter().map(|entry| ToolRule::new(entry, Permission::Deny)),
    );
    if fields.text("permissionMode") == "plan" || fields.text("sandbox_mode") == "read-only" {
        rules.extend(CHANGING.map(|entry| ToolRule::new(entry, Permission::Deny)));
    }
    rules
}

/// Reads opencode's `permission`, in which a tool has one word, or a word for each pattern.
fn opencode_permissions(permissions: Value) -> Vec<ToolRule> {
    let Value::Map(tools) = permissions else { return Vec::new() };
    let mut rules = Vec::new();
    for (tool, given) in tools {
        let patterns =
            if let Value::Map(patterns) = given { patterns } else { vec![("*".to_owned(), given)] };
        for (pattern, word) in patterns {
            // A word that is misspelt must not allow anything.
            let permission = Permission::named(&word.text()).unwrap_or(Permission::Ask);
            for name in named_by_opencode(&tool) {
                let entry = if pattern == "*" { name } else { format!("{name}({pattern})") };
                rules.push(ToolRule::new(&entry, permission));
            }
        }
    }
    rules
}

/// Returns the entries for one of opencode's names. There, `edit` covers every change to a file, and an MCP tool's name
/// begins with that of its server.
fn named_by_opencode(tool: &str) -> Vec<String> {
    match tool {
        "edit" => vec!["Edit".to_owned(), "Write".to_owned()],
        _ if tool.contains('_') => vec![tool.to_owned(), format!("mcp_{tool}")],
        _ => vec![tool.to_owned()],
    }
}
