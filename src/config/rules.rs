//! The settings that decide which tool calls are allowed, refused or need approval.

use std::collections::BTreeMap;

use regex_automata::util::syntax;

use super::error::{ConfigError, Warnings};
use super::settings::{Layer, Settings, Value};
use super::trust::{LOOSEN, ignored_warning};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{Permission, Rules};

const PERMISSIONS: &str = "sandbox.permissions";

pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Rules, ConfigError> {
    let list = |key| settings.list(key).unwrap_or_default();
    let mut pattern = |text: &String| {
        if syntax::parse(text).is_ok() {
            return text.clone();
        }
        let problem = format!(
            "has \"{}\", which is no regular expression, and so is matched as plain text",
            clip(text, 60)
        );
        warnings.push(settings.error("sandbox.deny_patterns", &problem).0);
        text.chars().map(|c| format!("\\x{{{:x}}}", u32::from(c))).collect()
    };
    Ok(Rules {
        deny_patterns: list("sandbox.deny_patterns")
            .iter()
            .filter(|text| !text.is_empty())
            .map(&mut pattern)
            .collect(),
        permissions: permissions(settings, warnings)?,
        allowed_commands: list("sandbox.allowed_commands").to_vec(),
        ask_commands: settings.list("sandbox.ask_commands").map(<[String]>::to_vec),
        answer: settings.text("approval.mode").and_then(Permission::named).unwrap_or_default(),
        expiry_seconds: settings.number("approval.expiry_seconds").filter(|&seconds| seconds > 0),
    })
}

/// Merges `sandbox.permissions` across the layers, tool by tool. An untrusted or lapsed file cannot loosen a
/// permission.
fn permissions(
    settings: &Settings,
    warnings: &mut Warnings,
) -> Result<BTreeMap<String, Permission>, ConfigError> {
    let mut rules = Rules::default();
    for setting in settings.layers(PERMISSIONS) {
        let Value::Object(fields) = &setting.value else { continue };
        for (tool, word) in fields.iter().filter(|(_, word)| !word.is_null()) {
            let place = format!("{}: \"{PERMISSIONS}.{}\"", setting.origin, clip(tool, 60));
            let tool = tool.to_lowercase();
            let permission = word.as_str().and_then(Permission::named).ok_or_else(|| {
                let hint = did_you_mean(word.as_str().unwrap_or_default(), ["allow", "ask", "deny"]);
                ConfigError(format!("{place} must be \"allow\", \"ask\" or \"deny\"{hint}"))
            })?;
            match (setting.layer, permission < rules.permission(&tool)) {
                (Layer::Workspace, true) => warnings.push(ignored_warning(&place, LOOSEN)),
                (Layer::Lapsed, true) => {}
                _ => {
                    rules.permissions.insert(tool, permission);
                }
            }
        }
    }
    Ok(rules.permissions)
}
