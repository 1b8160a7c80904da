//! Reads hooks in the form of Claude Code's settings. Unknown fields are ignored.

use fancy_regex::Regex;
use serde_json::Value;

use super::{DeclaredHook, HookState};
use crate::config::address::parse_url;
use crate::config::scripts::scripts_of;
use crate::config::setup::{Owner, SetupFile};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{Hook, HookAction, HookEvent};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// The state of a hook that cannot be used, and the reason.
type Unusable = (HookState, String);

pub fn read_all(file: &SetupFile) -> Vec<DeclaredHook> {
    let mut declared = Vec::new();
    // A list of paths is how a plugin's manifest names its files of hooks.
    if file.contents["hooks"].as_array().is_some_and(|items| items.iter().any(Value::is_object)) {
        declared.push(DeclaredHook {
            event: "listed".to_owned(),
            matcher: String::new(),
            command: String::new(),
            origin: file.origin_of("hooks"),
            state: HookState::Invalid,
            reason: "\"hooks\" must map each event to its list, as in {\"PreToolUse\": [...]}".to_owned(),
            sandboxed: false,
            hook: None,
        });
    }
    // Codex keeps its record of trusted hooks under `state`, and a plugin's file has a `description`.
    let events = file.contents["hooks"].as_object().into_iter().flatten();
    for (event, groups) in events.filter(|(key, _)| !matches!(key.as_str(), "state" | "description")) {
        for group in items(groups) {
            // A group that has no list is taken as the one hook that it was meant to hold.
            for handler in items(group.get("hooks").unwrap_or(group)) {
                declared.push(read(
                    file,
                    event,
                    group["matcher"].as_str().unwrap_or_default().trim(),
                    handler,
                ));
            }
        }
    }
    declared
}

fn read(file: &SetupFile, event: &str, matcher: &str, handler: &Value) -> DeclaredHook {
    let written = ["command", "url", "prompt", "tool"].iter().find_map(|key| handler[key].as_str());
    let origin = file.origin_of(written.unwrap_or(event));
    let hook = parse(file, event, matcher, handler).map(|hook| Hook { origin: origin.clone(), ..hook });
    let (state, reason) = hook.clone().err().unwrap_or((HookState::Active, String::new()));
    let hook = hook.ok();
    DeclaredHook {
        event: hook.as_ref().map_or(event.to_owned(), |hook| hook.event.to_string()),
        matcher: matcher.to_owned(),
        command: hook.as_ref().map_or(written.unwrap_or_default().to_owned(), |hook| hook.action.text()),
        origin,
        state,
        reason,
        sandboxed: false,
        hook,
    }
}

fn parse(file: &SetupFile, event: &str, matcher: &str, handler: &Value) -> Result<Hook, Unusable> {
    let event = parse_event(event)?;
    let action = parse_action(handler)?;
    if matcher != "*" && Regex::new(matcher).is_err() {
        return Err((
            HookState::Invalid,
            format!("its matcher \"{}\" is no regular expression", clip(matcher, 60)),
        ));
    }
    let usual_seconds = match event {
        HookEvent::UserPromptSubmit => 30.0,
        HookEvent::SessionEnd => 1.5,
        _ => 600.0,
    };
    let seconds = match &handler["timeout"] {
        Value::Null => Some(usual_seconds),
        Value::String(text) => text.trim().parse().ok(),
        number => number.as_f64(),
    };
    let seconds = seconds
        .filter(|seconds| *seconds > 0.0)
        .ok_or((HookState::Invalid, "its \"timeout\" must be a number of seconds above 0".to_owned()))?;
    let is_on = |key: &str| handler[key] == true || handler[key] == "true";
    let trusted_scripts = match &file.owner {
        Owner::Project(project) => Some(scripts_of(&action.text(), project)),
        Owner::User | Owner::Plugin(_) => None,
    };
    Ok(Hook {
        event,
        matcher: matcher.to_owned(),
        condition: handler["if"].as_str().unwrap_or_default().to_owned(),
        action,
        timeout_ms: (seconds.min(MAX_TIMEOUT_SECONDS) * 1000.0) as u64,
        is_async: is_on("async"),
        is_once: is_on("once"),
        blocks_on_failure: handler["onFailure"] == "block",
        origin: String::new(),
        variables: file.owner.variables(),
        trusted_scripts,
    })
}

/// Parses an event's name in any letter case. A name that is close to one of ours counts as a mistake, and any other
/// as an event that only other agents have.
fn parse_event(name: &str) -> Result<HookEvent, Unusable> {
    let names = HookEvent::ALL.map(|event| event.to_string());
    let letters = name.replace(['_', '-', ' '], "");
    if let Some(index) = names.iter().position(|known| known.eq_ignore_ascii_case(&letters)) {
        return Ok(HookEvent::ALL[index]);
    }
    let close =
        names.iter().map(String::as_str).filter(|known| strsim::damerau_levenshtein(known, name) <= 2);
    Err(match did_you_mean(name, close) {
        hint if hint.is_empty() => (HookState::Unsupported, "hakase has no such event".to_owned()),
        hint => (HookState::Invalid, format!("there is no such event{hint}")),
    })
}

fn parse_action(handler: &Value) -> Result<HookAction, Unusable> {
    let required = |key: &str| {
        let text = handler[key].as_str().filter(|text| !text.trim().is_empty());
        text.map(str::to_owned)
            .ok_or_else(|| (HookState::Invalid, format!("it needs a \"{key}\", as a string")))
    };
    match handler["type"].as_str().unwrap_or("command").to_lowercase().as_str() {
        "command" if handler["args"].is_array() => {
            Ok(HookAction::Program([vec![required("command")?], texts(&handler["args"])].concat()))
        }
        "command" => required("command").map(HookAction::Shell),
        "http" => {
            let url = required("url")?;
            parse_url(&url).map_err(|_| {
                (HookState::Invalid, "its \"url\" must be an http or https address".to_owned())
            })?;
            let headers = handler["headers"].as_object().into_iter().flatten();
            let headers =
                headers.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
            Ok(HookAction::Http {
                url,
                headers: headers.collect(),
                variables: texts(&handler["allowedEnvVars"]),
            })
        }
        other => Err((
            HookState::Unsupported,
            format!(
                "hakase runs hooks of the types \"command\" and \"http\", and this one is \"{}\"",
                clip(other, 40)
            ),
        )),
    }
}

/// Returns the items of a list. Any other value but null counts as a list of one.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

fn texts(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()
}
