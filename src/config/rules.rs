//! The settings for approvals.

use std::collections::BTreeMap;

use regex_automata::util::syntax;

use super::layers::{Rank, Value};
use super::{ConfigError, Settings, Warnings, trust};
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

/// The layers cover each other tool by tool.
fn permissions(
    settings: &Settings,
    warnings: &mut Warnings,
) -> Result<BTreeMap<String, Permission>, ConfigError> {
    let mut rules = Rules::default();
    for setting in settings.layers(PERMISSIONS) {
        let Value::Object(fields) = &setting.value else { continue };
        for (tool, word) in fields.iter().filter(|(_, word)| !word.is_null()) {
            let (tool, place) =
                (tool.to_lowercase(), format!("{}: \"{PERMISSIONS}.{}\"", setting.origin, clip(tool, 60)));
            let permission = word.as_str().and_then(Permission::named).ok_or_else(|| {
                let hint = did_you_mean(word.as_str().unwrap_or_default(), ["allow", "ask", "deny"]);
                ConfigError(format!("{place} must be \"allow\", \"ask\" or \"deny\"{hint}"))
            })?;
            match (setting.rank, permission < rules.permission(&tool)) {
                (Rank::Workspace, true) => warnings.push(trust::ignored(&place, trust::LOOSEN)),
                (Rank::Lapsed, true) => {}
                _ => drop(rules.permissions.insert(tool, permission)),
            }
        }
    }
    Ok(rules.permissions)
}
