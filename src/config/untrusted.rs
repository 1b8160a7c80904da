//! Limits what a workspace's `config.json` can do until the user runs `hakase trust`.
//!
//! The file may come from a stranger or from the agent. It may tighten the user's settings, but may not start
//! programs, redirect keys or messages, loosen the sandbox or raise limits. `danger` has the rule for each key.

use std::path::{Component, Path};

use super::budget::{DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD, UNATTENDED_TOKENS};
use super::error::Warnings;
use super::file::{FileKind, Reader};
use super::paths::{is_url, project_root};
use super::read::read_text;
use super::settings::{Layer, Setting, Settings, Value};
use super::trust::{LOOSEN, Trust, ignored_warning};
use crate::messages::{Permission, SandboxMode};

/// The lists that only forbid. An untrusted file can add to them, but cannot replace them.
const PROHIBITIONS: &[&str] = &["sandbox.deny_roots", "sandbox.deny_patterns", ASK_COMMANDS];

const ASK_COMMANDS: &str = "sandbox.ask_commands";

/// Applies the stored restrictions of a trusted file that has since changed or been deleted. What that file allowed
/// no longer applies, but what it forbade still does.
pub(super) fn keep_lapsed_restrictions(
    settings: &mut Settings,
    trust: &Trust,
    path: &Path,
    warnings: &mut Warnings,
) {
    let is_unchanged = || path.is_file() && read_text(path).is_ok_and(|text| trust.covers(&text));
    let Some(text) = trust.restrictions.as_deref().filter(|_| !is_unchanged()) else { return };
    let kind = FileKind::Workspace(&Trust::default());
    let discarded_warnings = &mut Warnings::default();
    let file_count = settings.files.len();
    // Any mistake in this text was reported while it was the file, and the user can no longer fix it.
    let _ = Reader { path, text, kind, settings, warnings: discarded_warnings }.read();
    settings.files.truncate(file_count);
    remove_unsafe_settings(settings, trust, discarded_warnings);
    if settings.move_layer(Layer::Workspace, Layer::Lapsed) {
        warnings.push(format!(
            "{} has changed since it was trusted; what it forbade then holds until `hakase trust`",
            path.display()
        ));
    }
}

/// Removes what an untrusted file may not set, with a warning for each key. That file must be the last layer so
/// far.
pub(super) fn remove_unsafe_settings(settings: &mut Settings, trust: &Trust, warnings: &mut Warnings) {
    let untrusted = settings.all().filter(|(_, setting)| setting.layer == Layer::Workspace);
    let mut dangerous: Vec<(String, String)> = untrusted
        .filter_map(|(key, setting)| {
            let danger = danger(settings, trust, key, setting)?;
            Some((key.to_owned(), ignored_warning(&format!("{}: \"{key}\"", setting.origin), danger)))
        })
        .collect();
    dangerous.sort();
    for (key, warning) in dangerous {
        settings.remove(&key, Layer::Workspace);
        warnings.push(warning);
    }
    for key in PROHIBITIONS {
        let default: &[&str] = if *key == ASK_COMMANDS { &["default"] } else { &[] };
        settings.join_lists(key, default);
    }
}

/// Returns what this setting would do that the user's own settings do not allow, or `None` if it is harmless. The
/// text completes "an untrusted file cannot".
fn danger(settings: &Settings, trust: &Trust, key: &str, setting: &Setting) -> Option<&'static str> {
    let workspace = &trust.workspace;
    let user_setting = |key: &str| settings.get_up_to(key, Layer::Lapsed);
    let mode = SandboxMode::named(user_setting("sandbox.mode").and_then(Setting::text));
    let switch = |usual: bool| user_setting(key).map_or(usual, |own| own.value == Value::Switch(true));
    let user_list = user_setting(key).map(Setting::list);
    let adds_to = |own: &[String]| setting.list().iter().any(|item| !own.contains(item));
    let lies_in = |folder: &Path, path: &str| is_inside(&settings.resolve(workspace, path), folder);
    let is_confined = |root: &String| {
        let is_in_own = |own: &String| lies_in(&settings.resolve(workspace, own), root);
        let own = user_setting("sandbox.workspace_roots").map(Setting::list).filter(|own| !own.is_empty());
        lies_in(workspace, root)
            && is_ordinary_folder(&settings.resolve(workspace, root), trust)
            && own.is_none_or(|own| own.iter().any(is_in_own))
    };
    let names_local = setting.text() == Some("local") || setting.list().iter().any(|name| name == "local");
    let is_on = setting.value == Value::Switch(true);

    let (is_dangerous, danger) = match (key, key.rsplit('.').next().unwrap_or(key)) {
        (
            "local.server"
            | "local.args"
            | "local.chat_template"
            | "alert_command"
            | "lsp"
            | "worktree.prepare",
            _,
        ) => (true, "start a program"),
        (_, "provider" | "vision_provider" | "fallback_providers") => (names_local, "start a program"),
        // With a proxy and a CA of its own, it could read every key on its way out.
        ("proxy" | "ca_file", _) => (true, "redirect a key"),
        ("mcpservers" | "mcp.servers" | "mcp_server_url", _) => (true, "start or call an MCP server"),
        ("web.search.backend" | "web.search.url", _) => (true, "redirect your searches"),
        ("web.client_cert" | "web.client_key", _) => (true, "present a certificate"),
        ("embedding_model", _) => (true, "send your notes to a server"),
        ("knowledge_across_folders", _) => (is_on && !switch(true), "read outside the workspace"),
        ("web.max_download_mb", _) => (true, "raise your limits"),
        (_, "key_file") => (!lies_in(workspace, setting.text()?), "read outside the workspace"),
        ("knowledge_dir", _) => {
            (!lies_in(workspace, &setting.text()?.replace('\\', "/")), "write outside the workspace")
        }
        ("skill_dirs" | "instruction_files", _) => {
            let root = project_root(workspace);
            let is_outside = |path: &String| {
                is_url(path)
                    || !is_inside(&settings.resolve(root, path.trim().replace('\\', "/").as_str()), root)
            };
            (setting.list().iter().any(is_outside), "read outside the project")
        }
        ("sandbox.read_roots" | "sandbox.workspace_roots", _) => {
            let resets = setting.list().is_empty() && user_list.is_some() && key.ends_with("workspace_roots");
            (resets || !setting.list().iter().all(is_confined), "open more than the workspace's folders")
        }
        ("sandbox.mode", _) => (SandboxMode::named(setting.text()) < mode, LOOSEN),
        // A guard that is moved into the sandbox may fail there, and so let calls through.
        ("sandbox.hooks", _) => (true, "change how hooks run"),
        ("sandbox.allow_network", _) => (is_on && !switch(mode.opens_network()), LOOSEN),
        ("sandbox.allow_pip_install", _) => (is_on && !switch(true), LOOSEN),
        ("sandbox.allow_fallback", _) => (is_on && !switch(false), LOOSEN),
        ("sandbox.landlock_abi" | "sandbox.namespaces" | "undo.max_files" | "undo.max_mb", _) => {
            (true, LOOSEN)
        }
        ("sandbox.allowed_commands", _) => (
            user_list.is_some_and(|own| !own.is_empty() && (setting.list().is_empty() || adds_to(own))),
            LOOSEN,
        ),
        ("approval.mode", _) => {
            let answer = |given: Option<&Setting>| given.and_then(Setting::text).and_then(Permission::named);
            (answer(Some(setting))? < answer(user_setting(key)).unwrap_or_default(), LOOSEN)
        }
        ("sandbox.pass_env" | "web.allow_hosts", _) => (adds_to(user_list.unwrap_or_default()), LOOSEN),
        ("toolsets", _) => (user_list.is_some_and(adds_to), "add to your tools"),
        ("other_agents", _) => (true, "turn your hooks off"),
        ("notify_targets" | "channels", _) => (true, "redirect your messages"),
        _ if key.starts_with("fleet.") => (key != "fleet.setup", "change your fleet"),
        _ if key.starts_with("smtp.") => (true, "redirect your mail"),
        ("budget.unattended_tokens", _) if user_setting(key).is_none() => {
            (setting.amount()? > UNATTENDED_TOKENS as f64, "raise your limits")
        }
        ("budget.usd", _) if user_setting(key).is_none() => {
            (setting.amount()? > DEFAULT_CAP_USD, "raise your limits")
        }
        ("budget.tokens", _) if user_setting(key).is_none() => {
            (setting.amount()? > DEFAULT_CAP_TOKENS as f64, "raise your limits")
        }
        // A price of nothing would lift every limit in dollars.
        ("prices", _) => (true, "raise your limits"),
        _ if key.contains("budget") => {
            (setting.amount()? > user_setting(key)?.amount()?, "raise your limits")
        }
        _ => return None,
    };
    is_dangerous.then_some(danger)
}

/// Returns whether an untrusted file may name this path as a root. A root opens whatever it names, even a secret
/// file, `.git/hooks` or a credential store in a home folder that the user has confirmed as the workspace.
fn is_ordinary_folder(path: &Path, trust: &Trust) -> bool {
    let is_plain = |path: &Path| {
        let inside = path.strip_prefix(&trust.workspace).unwrap_or(path);
        inside.iter().all(|step| !trust.despite_home && !step.as_encoded_bytes().starts_with(b"."))
    };
    !path.is_file()
        && is_plain(path)
        && path.ancestors().find_map(|part| part.canonicalize().ok()).is_some_and(|real| is_plain(&real))
}

/// Returns whether the path leads into the folder once links are followed. The end of the path need not exist.
fn is_inside(path: &Path, folder: &Path) -> bool {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
    let real = existing.and_then(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
    real.zip(folder.canonicalize().ok()).is_some_and(|((real, rest), folder)| {
        real.starts_with(folder) && rest.components().all(|step| step != Component::ParentDir)
    })
}
