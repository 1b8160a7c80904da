//! The settings of the sandbox and of undo.

use std::path::{Path, PathBuf};

use super::settings::{Layer, Settings};
use crate::messages::{Roots, SandboxConfig, SandboxMode};

/// How much of one workspace undo may copy. Files that git already holds do not count.
#[derive(Clone, Copy, Debug)]
pub struct UndoLimits {
    /// The most files that are copied. With 0, undo does not track what commands change.
    pub files: usize,
    pub bytes: u64,
}

impl Default for UndoLimits {
    fn default() -> Self {
        Self { files: 100_000, bytes: 2 << 30 }
    }
}

impl UndoLimits {
    pub(super) fn of(settings: &Settings) -> Self {
        let defaults = Self::default();
        Self {
            files: settings.number("undo.max_files").unwrap_or(defaults.files),
            bytes: settings.number("undo.max_mb").map_or(defaults.bytes, |megabytes: u64| megabytes << 20),
        }
    }
}

/// Says which hooks run in the sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookConfinement {
    /// Those do that run the project's code.
    Auto,
    Always,
    Never,
}

impl HookConfinement {
    pub const NAMES: &[&str] = &["auto", "always", "never"];

    pub(super) fn of(settings: &Settings) -> Self {
        match settings.text("sandbox.hooks") {
            _ if settings.text("sandbox.mode") == Some("off") => Self::Never,
            Some("always") => Self::Always,
            Some("never") => Self::Never,
            _ => Self::Auto,
        }
    }
}

pub(super) fn resolve(settings: &Settings) -> SandboxConfig {
    let mode = SandboxMode::named(settings.text("sandbox.mode"));
    SandboxConfig {
        mode,
        allow_network: settings.switch("sandbox.allow_network").unwrap_or(mode.opens_network()),
        allow_pip_install: settings.switch("sandbox.allow_pip_install").unwrap_or(true),
        allow_fallback: settings.is_on("sandbox.allow_fallback"),
        pass_env: settings.list("sandbox.pass_env").unwrap_or_default().to_vec(),
        namespaces: settings.switch("sandbox.namespaces").unwrap_or(true),
        landlock_abi: settings.number("sandbox.landlock_abi"),
    }
}

/// Resolves the folders that may be written, may be read or are denied. Links are followed now, so that a link
/// which a command plants later opens nothing.
pub(super) fn roots(settings: &Settings, workspace: &Path) -> Roots {
    let listed = |key: &str| -> Vec<PathBuf> {
        let paths =
            settings.list(key).unwrap_or_default().iter().map(|root| settings.resolve(workspace, root));
        paths.map(|path| path.canonicalize().unwrap_or(path)).collect()
    };
    let write = match (settings.text("sandbox.mode"), listed("sandbox.workspace_roots")) {
        (Some("off"), _) => vec![PathBuf::from("/")],
        (_, roots) if roots.is_empty() => vec![workspace.to_owned()],
        (_, roots) => roots,
    };
    Roots { write, read: listed("sandbox.read_roots"), deny: listed("sandbox.deny_roots") }
}

/// Returns the files that hold hakase's keys and may lie outside its home.
pub(super) fn key_files(settings: &Settings, workspace: &Path) -> Vec<PathBuf> {
    let is_key_file =
        |key: &str| matches!(key.rsplit('.').next(), Some("key_file" | "client_key" | "client_cert"));
    let named = settings.all().filter(|(key, setting)| is_key_file(key) && setting.layer != Layer::Workspace);
    let configs = settings.files.iter().filter(|file| !file.starts_with(workspace)).cloned();
    // In the home of a fleet's session, these are links to the worker's own.
    let in_home = settings
        .home
        .iter()
        .flat_map(|home| [home.config_file(), home.daemon_env_file(), home.keys(), home.fleet_trial()]);
    let linked = in_home.filter_map(|path| path.read_link().ok()).filter(|target| target.is_absolute());
    named.filter_map(|(_, setting)| settings.path_in(setting)).chain(configs).chain(linked).collect()
}
