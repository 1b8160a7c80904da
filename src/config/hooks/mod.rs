//! Gathers the hooks from hakase's settings, from other agents' files and from plugins, and decides which may run.

mod entry;

use serde::Serialize;
use serde_json::Value as Json;

use super::error::Warnings;
use super::other_agents::OtherAgent;
use super::secrets::is_withheld_variable;
use super::settings::{Layer, Settings, Value};
use super::setup::{Owner, Setup, SetupFile};
use super::trust::Trust;
use crate::messages::text::count;
use crate::messages::{Digest, Hook, HookAction, HookEvent};

/// A hook as some file declares it, whether or not it runs.
#[derive(Clone, Debug, Serialize)]
pub struct DeclaredHook {
    pub event: String,
    pub matcher: String,
    /// The command, the address or the prompt.
    pub command: String,
    /// The file and line that declare it.
    pub origin: String,
    pub state: HookState,
    /// Why it does not run. It is empty if it does.
    pub reason: String,
    /// Whether it runs in the sandbox. Only a listing works this out.
    pub sandboxed: bool,
    /// The hook, unless its declaration cannot be used.
    #[serde(skip)]
    pub hook: Option<Hook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HookState {
    Active,
    /// The project declares it, and the user has not trusted it as it is now.
    Untrusted,
    /// The project no longer declares this guard as it was trusted. It runs until the user trusts the project again.
    Lapsed,
    Disabled,
    /// hakase has no such event or kind of hook.
    Unsupported,
    Invalid,
}

impl HookState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Untrusted => "untrusted",
            Self::Lapsed => "lapsed",
            Self::Disabled => "disabled",
            Self::Unsupported => "unsupported",
            Self::Invalid => "invalid",
        }
    }
}

impl DeclaredHook {
    /// Reads the hooks under a file's key `hooks`.
    pub fn all_in(file: &SetupFile, trust: &Trust) -> Vec<Self> {
        let mut declared = entry::read_all(file);
        for hook in &mut declared {
            if hook.trust_key().is_some_and(|key| !trust.programs.contains(&key)) {
                hook.set_unused(HookState::Untrusted, "it waits for `hakase trust`");
            }
        }
        declared
    }

    /// Returns the hook if it may run.
    pub fn runnable(&self) -> Option<&Hook> {
        self.hook.as_ref().filter(|_| matches!(self.state, HookState::Active | HookState::Lapsed))
    }

    /// Returns what `hakase trust` stores for this hook, or `None` if it is not a project's.
    pub fn trust_key(&self) -> Option<Digest> {
        let hook = self.hook.as_ref().filter(|hook| hook.trusted_scripts.is_some())?;
        // Moving a hook to another line does not change what it does.
        Some(Digest::of(&serde_json::to_vec(&Hook { origin: String::new(), ..hook.clone() }).ok()?))
    }

    /// Returns when the hook runs, and what it runs.
    pub fn describe(&self) -> String {
        let matcher = if matches!(self.matcher.as_str(), "" | "*") {
            String::new()
        } else {
            format!(" for {}", self.matcher)
        };
        format!("the {} hook{matcher}: {}", self.event, self.command)
    }

    /// Returns whether the hook can forbid a call.
    pub fn is_guard(&self) -> bool {
        self.event == HookEvent::PreToolUse.to_string()
    }

    /// Returns the warning that a run gives about this hook, unless it runs or waits for trust.
    pub fn warning(&self) -> Option<String> {
        let Self { origin, event, reason, .. } = self;
        let is_known_event = HookEvent::ALL.iter().any(|known| known.to_string() == *event);
        match self.state {
            HookState::Lapsed => Some(format!("{origin}: {reason}")),
            HookState::Unsupported if !is_known_event => None,
            HookState::Invalid | HookState::Unsupported => {
                Some(format!("{origin}: the {event} hook is left out: {reason}"))
            }
            HookState::Active | HookState::Untrusted | HookState::Disabled => None,
        }
    }

    fn set_unused(&mut self, state: HookState, reason: &str) {
        self.state = state;
        reason.clone_into(&mut self.reason);
    }

    /// Returns a guard that was trusted, and is no longer declared.
    pub fn lapsed(hook: &Hook) -> Self {
        Self {
            event: hook.event.to_string(),
            matcher: hook.matcher.clone(),
            command: hook.action.text(),
            origin: hook.origin.clone(),
            state: HookState::Lapsed,
            reason: "a trusted PreToolUse hook has been changed or removed; the trusted one holds until `hakase trust`"
                .to_owned(),
            sandboxed: false,
            hook: Some(hook.clone()),
        }
    }
}

/// Returns every hook that is declared. The hooks of all layers and files are merged.
pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Vec<DeclaredHook> {
    let setup = &settings.setup;
    let mut hooks: Vec<DeclaredHook> =
        own_files(settings).iter().flat_map(|file| DeclaredHook::all_in(file, &setup.trust)).collect();
    hooks.extend(of_setup(setup));
    // The agent can edit the project's files, and that must not be a way to lift a guard.
    let is_declared = |guard: &DeclaredHook| hooks.iter().any(|hook| hook.trust_key() == guard.trust_key());
    let guards = setup.trust.guards.iter().map(DeclaredHook::lapsed);
    let lapsed: Vec<DeclaredHook> = guards.filter(|guard| !is_declared(guard)).collect();
    hooks.extend(lapsed);

    for warning in hooks.iter().filter_map(DeclaredHook::warning) {
        warnings.push(warning);
    }
    for warning in hooks.iter().flat_map(|hook| withheld_variables(hook, settings)) {
        warnings.push(warning);
    }
    let untrusted: Vec<&DeclaredHook> =
        hooks.iter().filter(|hook| hook.state == HookState::Untrusted).collect();
    if let Some(first) = untrusted.first() {
        warnings.push(format!(
            "{}: this project has {} that cannot run before `hakase trust`; `hakase hooks list` shows what would run",
            first.origin,
            count(untrusted.len(), "hook")
        ));
    }
    hooks
}

/// Returns a warning for each secret variable that a hook's shell line uses and does not get.
fn withheld_variables(declared: &DeclaredHook, settings: &Settings) -> Vec<String> {
    let Some(Hook { action: HookAction::Shell(line), origin, .. }) = declared.runnable() else {
        return Vec::new();
    };
    let names = line.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    });
    let is_withheld = |name: &&str| {
        settings.env.get(name).is_some_and(|value| is_withheld_variable(name, value))
            && !super::sandbox::resolve(settings).passes(name)
    };
    let warning =
        |name| format!("{origin}: the hook does not get the secret {name}; name it in \"sandbox.pass_env\"");
    names.filter(is_withheld).map(warning).collect()
}

/// Returns the hooks of the other agents' files and of the plugins.
pub fn of_setup(setup: &Setup) -> Vec<DeclaredHook> {
    let are_disabled = setup
        .files
        .iter()
        .any(|file| matches!(file.owner, Owner::User) && file.contents["disableAllHooks"] == true);
    let mut hooks = Vec::new();
    for file in &setup.files {
        for mut hook in DeclaredHook::all_in(file, &setup.trust) {
            if are_disabled && file.format == OtherAgent::Claude {
                hook.set_unused(HookState::Disabled, "Claude Code's settings have \"disableAllHooks\"");
            }
            hooks.push(hook);
        }
    }
    hooks
}

/// Returns the key `hooks` of each of hakase's own config files, in the form of another agent's file.
fn own_files(settings: &Settings) -> Vec<SetupFile> {
    let mut files = Vec::new();
    for setting in settings.layers("hooks") {
        let Value::Object(events) = &setting.value else { continue };
        let path = std::path::PathBuf::from(setting.origin.rsplit_once(':').map_or("", |(path, _)| path));
        let is_projects = matches!(setting.layer, Layer::Workspace | Layer::Trusted);
        files.push(SetupFile {
            text: super::read::read_text(&path).unwrap_or_default(),
            path,
            format: OtherAgent::Claude,
            owner: if is_projects { Owner::Project(setting.folder.clone()) } else { Owner::User },
            contents: serde_json::json!({"hooks": Json::from(events.clone())}),
        });
    }
    files
}
