//! What the user has said about a workspace, and what its `config.json` may do until then.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::budget::{DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD};
use super::delivery::UNATTENDED_TOKENS;
use super::file::{Claim, Reader};
use super::layers::{Rank, Setting, Value};
use super::{Home, Settings, Warnings, file, library};
use crate::messages::{Digest, Permission, SandboxMode};

/// How every warning about an untrusted file ends.
pub const REMEDY: &str = "read the file, then run `hakase trust`";

/// Lists that only forbid. An untrusted file adds to them.
const PROHIBITIONS: &[&str] = &["sandbox.deny_roots", "sandbox.deny_patterns", ASK_COMMANDS];
const ASK_COMMANDS: &str = "sandbox.ask_commands";
pub const LOOSEN: &str = "loosen the sandbox";

/// Kept in our home, where no command can change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    pub workspace: PathBuf,
    /// The text of `config.json` that was trusted.
    pub config: Option<Digest>,
    /// Its `sandbox` and `approval` settings, as JSON. Changing the file must not be a way to lift them.
    pub restrictions: Option<String>,
    /// Whether the agent may work here although the user's home or ours lies inside.
    pub despite_home: bool,
}

impl Trust {
    /// A record that cannot be read grants nothing.
    pub fn of(home: &Home, workspace: &Path) -> Self {
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned());
        let blank = Self { workspace, ..Self::default() };
        let text = file::read_text(&blank.file(home)).unwrap_or_default();
        serde_json::from_str(&text)
            .ok()
            .filter(|trust: &Self| trust.workspace == blank.workspace)
            .unwrap_or(blank)
    }

    pub fn file(&self, home: &Home) -> PathBuf {
        let name = Digest::of_path(&self.workspace);
        home.path().join("trust").join(format!("{}.json", name.short()))
    }

    /// Trusts the workspace's `config.json` as it is now. Returns false if there is none.
    pub fn include_config(&mut self) -> io::Result<bool> {
        let path = self.workspace.join("config.json");
        let text = path.is_file().then(|| file::read_text(&path)).transpose()?;
        self.restrictions = text.as_deref().and_then(restrictions_in);
        self.config = text.map(|text| Digest::of(text.as_bytes()));
        Ok(self.config.is_some())
    }

    /// The settings that were ignored for want of trust, each with its place.
    pub fn withheld(warnings: &Warnings) -> impl Iterator<Item = &str> {
        Self::objections(warnings)
            .filter_map(|warning| warning.split_inclusive("\" ").next())
            .map(str::trim_end)
    }

    /// The same, each with what it would do.
    pub fn objections(warnings: &Warnings) -> impl Iterator<Item = &str> {
        warnings
            .0
            .iter()
            .filter_map(|warning| Some(warning.strip_suffix(REMEDY)?.trim_end_matches([' ', ';', '.', ':'])))
    }

    pub(super) fn covers(&self, text: &str) -> bool {
        self.config == Some(Digest::of(text.as_bytes()))
    }
}

fn restrictions_in(text: &str) -> Option<String> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &file::SYNTAX).ok()?;
    let serde_json::Value::Object(mut sections) = parsed.value?.into() else { return None };
    sections.retain(|name, _| matches!(name.to_lowercase().as_str(), "sandbox" | "approval"));
    (!sections.is_empty()).then(|| serde_json::Value::from(sections).to_string())
}

/// Once a trusted file has changed or gone, what it allowed has lapsed, and what it forbade still holds.
pub(super) fn uphold(settings: &mut Settings, trust: &Trust, path: &Path, warnings: &mut Warnings) {
    let is_unchanged = || path.is_file() && file::read_text(path).is_ok_and(|text| trust.covers(&text));
    let Some(text) = trust.restrictions.as_deref().filter(|_| !is_unchanged()) else { return };
    let (claim, unheard, files) =
        (Claim::Shared(&Trust::default()), &mut Warnings::default(), settings.files.len());
    // A mistake in it was named while it was the file, and can no longer be mended.
    let _ = Reader { path, text, claim, settings, warnings: unheard }.file();
    settings.files.truncate(files);
    restrain(settings, trust, unheard);
    if settings.move_layer(Rank::Workspace, Rank::Lapsed) {
        warnings.push(format!(
            "{} has changed since it was trusted; what it forbade then holds until `hakase trust`",
            path.display()
        ));
    }
}

/// Takes out what an untrusted file may not set. That file must be the last layer so far.
pub(super) fn restrain(settings: &mut Settings, trust: &Trust, warnings: &mut Warnings) {
    let theirs = settings.all().filter(|(_, setting)| setting.rank == Rank::Workspace);
    let mut dangerous: Vec<(String, String)> = theirs
        .filter_map(|(key, setting)| {
            let danger = danger(settings, trust, key, setting)?;
            Some((key.to_owned(), ignored(&format!("{}: \"{key}\"", setting.origin), danger)))
        })
        .collect();
    dangerous.sort();
    for (key, warning) in dangerous {
        settings.remove(&key, Rank::Workspace);
        warnings.push(warning);
    }
    for key in PROHIBITIONS {
        let unset: &[&str] = if *key == ASK_COMMANDS { &["default"] } else { &[] };
        settings.join_lists(key, unset);
    }
}

/// What this setting would do that the user's own settings do not allow.
fn danger(settings: &Settings, trust: &Trust, key: &str, setting: &Setting) -> Option<&'static str> {
    let workspace = &trust.workspace;
    let users = |key: &str| settings.get_upto(key, Rank::Lapsed);
    let mode = SandboxMode::named(users("sandbox.mode").and_then(Setting::text));
    let switch = |usual: bool| users(key).map_or(usual, |own| own.value == Value::Switch(true));
    let own_list = users(key).map(Setting::list);
    let adds_to = |own: &[String]| setting.list().iter().any(|item| !own.contains(item));
    let lies_in = |folder: &Path, path: &str| is_inside(&settings.resolve(workspace, path), folder);
    let is_confined = |root: &String| {
        let is_in_own = |own: &String| lies_in(&settings.resolve(workspace, own), root);
        let own = users("sandbox.workspace_roots").map(Setting::list).filter(|own| !own.is_empty());
        lies_in(workspace, root)
            && is_ordinary_folder(&settings.resolve(workspace, root), trust)
            && own.is_none_or(|own| own.iter().any(is_in_own))
    };
    let names_local = setting.text() == Some("local") || setting.list().iter().any(|name| name == "local");
    let is_on = setting.value == Value::Switch(true);

    let (is_dangerous, danger) = match (key, key.rsplit('.').next().unwrap_or(key)) {
        ("local.server" | "local.args" | "local.chat_template" | "alert_command", _) => {
            (true, "start a program")
        }
        (_, "provider" | "vision_provider" | "fallback_providers") => (names_local, "start a program"),
        // With a proxy and a CA of its own, it could read every key on its way out.
        ("proxy" | "ca_file", _) => (true, "redirect a key"),
        ("mcpservers" | "mcp.servers" | "mcp_server_url", _) => (true, "start or call an MCP server"),
        ("web.search.backend" | "web.search.url", _) => (true, "redirect your searches"),
        ("web.client_cert" | "web.client_key", _) => (true, "present a certificate"),
        ("web.max_download_mb", _) => (true, "raise your limits"),
        (_, "key_file") => (!lies_in(workspace, setting.text()?), "read outside the workspace"),
        ("knowledge_dir", _) => {
            (!lies_in(workspace, &setting.text()?.replace('\\', "/")), "write outside the workspace")
        }
        ("skill_dirs" | "instruction_files", _) => {
            let root = library::project_root(workspace);
            let is_far = |path: &String| {
                library::is_url(path)
                    || !is_inside(&settings.resolve(root, path.trim().replace('\\', "/").as_str()), root)
            };
            (setting.list().iter().any(is_far), "read outside the project")
        }
        ("sandbox.read_roots" | "sandbox.workspace_roots", _) => {
            let resets = setting.list().is_empty() && own_list.is_some() && key.ends_with("workspace_roots");
            (resets || !setting.list().iter().all(is_confined), "open more than the workspace's folders")
        }
        ("sandbox.mode", _) => (SandboxMode::named(setting.text()) < mode, LOOSEN),
        ("sandbox.allow_network", _) => (is_on && !switch(mode.opens_network()), LOOSEN),
        ("sandbox.allow_pip_install", _) => (is_on && !switch(true), LOOSEN),
        ("sandbox.allow_fallback", _) => (is_on && !switch(false), LOOSEN),
        ("sandbox.landlock_abi" | "sandbox.namespaces" | "undo.max_files" | "undo.max_mb", _) => {
            (true, LOOSEN)
        }
        ("sandbox.allowed_commands", _) => (
            own_list.is_some_and(|own| !own.is_empty() && (setting.list().is_empty() || adds_to(own))),
            LOOSEN,
        ),
        ("approval.mode", _) => {
            let answer = |given: Option<&Setting>| given.and_then(Setting::text).and_then(Permission::named);
            (answer(Some(setting))? < answer(users(key)).unwrap_or_default(), LOOSEN)
        }
        ("sandbox.pass_env" | "web.allow_hosts", _) => (adds_to(own_list.unwrap_or_default()), LOOSEN),
        ("toolsets", _) => (own_list.is_some_and(adds_to), "add to your tools"),
        ("notify_targets", _) => (true, "redirect your messages"),
        _ if key.starts_with("smtp.") => (true, "redirect your mail"),
        ("budget.unattended_tokens", _) if users(key).is_none() => {
            (setting.amount()? > UNATTENDED_TOKENS as f64, "raise your limits")
        }
        ("budget.usd", _) if users(key).is_none() => {
            (setting.amount()? > DEFAULT_CAP_USD, "raise your limits")
        }
        ("budget.tokens", _) if users(key).is_none() => {
            (setting.amount()? > DEFAULT_CAP_TOKENS as f64, "raise your limits")
        }
        // A price of nothing would lift every limit in dollars.
        ("prices", _) => (true, "raise your limits"),
        _ if key.contains("budget") => (setting.amount()? > users(key)?.amount()?, "raise your limits"),
        _ => return None,
    };
    is_dangerous.then_some(danger)
}

/// `place` is a file, a line and a key.
pub fn ignored(place: &str, danger: &str) -> String {
    format!("{place} is ignored, since an untrusted file cannot {danger}; {REMEDY}")
}

/// A root opens what it names, even a secret file, `.git/hooks` or a credential store in a confirmed home.
fn is_ordinary_folder(path: &Path, trust: &Trust) -> bool {
    let is_plain = |path: &Path| {
        let inside = path.strip_prefix(&trust.workspace).unwrap_or(path);
        inside.iter().all(|step| !trust.despite_home && !step.as_encoded_bytes().starts_with(b"."))
    };
    !path.is_file()
        && is_plain(path)
        && path.ancestors().find_map(|part| part.canonicalize().ok()).is_some_and(|real| is_plain(&real))
}

/// By where it leads. The end of the path need not exist.
fn is_inside(path: &Path, folder: &Path) -> bool {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
    let real = existing.and_then(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
    real.zip(folder.canonicalize().ok()).is_some_and(|((real, rest), folder)| {
        real.starts_with(folder) && rest.components().all(|step| step != Component::ParentDir)
    })
}
