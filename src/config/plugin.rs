//! Reads a plugin, which is a folder of skills, commands, agents, hooks and MCP servers, and the list of those that are
//! installed.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::home::Home;
use super::read::read_json;
use crate::documents::slug;

const MANIFESTS: [&str; 3] = [".claude-plugin/plugin.json", ".codex-plugin/plugin.json", "plugin.json"];

/// A plugin's folder, with its manifest.
#[derive(Clone, Debug)]
pub struct Plugin {
    pub name: String,
    pub root: PathBuf,
    /// The folder in which the plugin's programs may keep files from one version to the next.
    pub data: PathBuf,
    pub manifest: Value,
    pub manifest_file: PathBuf,
}

/// The record of a plugin that `hakase plugin add` has installed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledPlugin {
    pub name: String,
    /// What the user gave to `plugin add`, with a folder's path made absolute.
    pub source: String,
    /// The commit that was installed, if the plugin came from a git repository.
    pub commit: Option<String>,
    /// The name of the folder in [`Home::plugins`] that holds the copy.
    pub folder: String,
}

impl Plugin {
    /// Reads the plugin in this folder. One that has no manifest gets `default_name`.
    pub fn open(root: &Path, default_name: &str, home: &Home) -> Result<Self, String> {
        if !root.is_dir() {
            return Err(format!("{} is no folder", root.display()));
        }
        let file = MANIFESTS.map(|name| root.join(name)).into_iter().find(|file| file.is_file());
        let manifest = file.as_deref().map(read_json).transpose()?.unwrap_or_default();
        let name = slug(manifest["name"].as_str().unwrap_or(default_name));
        Ok(Self {
            data: home.plugins().join("data").join(&name),
            name,
            root: root.to_owned(),
            manifest,
            manifest_file: file.unwrap_or_else(|| root.join(MANIFESTS[0])),
        })
    }

    /// Returns the files and folders that hold one kind of thing: the usual one, and those that the manifest names under
    /// `key`. A path that leaves the plugin is left out.
    pub fn paths(&self, key: &str, usual: &str) -> Vec<PathBuf> {
        let named = &self.manifest[key];
        let named = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        let mut paths = Vec::new();
        // A marketplace's entry that is not strict lists all that the plugin has.
        let usual = Some(usual).filter(|_| self.manifest["strict"] != false || named[..] == [Value::Null]);
        for name in usual.into_iter().chain(named.iter().filter_map(Value::as_str)) {
            let name = Path::new(name.trim_start_matches("${CLAUDE_PLUGIN_ROOT}/"));
            let stays_inside =
                name.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
            let path: PathBuf = self.root.join(name).components().collect();
            if stays_inside && path.exists() && !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    /// Returns the variables through which the plugin's files name its folders.
    pub fn variables(&self) -> Vec<(String, String)> {
        let variables = [
            ("CLAUDE_PLUGIN_ROOT", &self.root),
            ("PLUGIN_ROOT", &self.root),
            ("CLAUDE_PLUGIN_DATA", &self.data),
            ("PLUGIN_DATA", &self.data),
        ];
        variables.map(|(name, folder)| (name.to_owned(), folder.display().to_string())).into()
    }

    /// Returns the name under which one of the plugin's skills, commands or agents is known.
    pub fn qualify(&self, item: &str) -> String {
        format!("{}:{item}", self.name)
    }
}

impl InstalledPlugin {
    pub fn list_file(home: &Home) -> PathBuf {
        home.plugins().join("installed.json")
    }

    /// Reads the list of installed plugins.
    pub fn all(home: &Home) -> Result<Vec<Self>, String> {
        let file = Self::list_file(home);
        if !file.exists() {
            return Ok(Vec::new());
        }
        serde_json::from_value(read_json(&file)?).map_err(|error| format!("{}: {error}", file.display()))
    }

    pub fn open(&self, home: &Home) -> Result<Plugin, String> {
        Plugin::open(&home.plugins().join(&self.folder), &self.name, home)
    }
}

/// Returns the plugins that Claude Code has installed in `claude_folder`, and that `enabled` names as `NAME@MARKETPLACE`.
pub fn of_claude(claude_folder: &Path, enabled: &[String], home: &Home) -> Vec<Result<Plugin, String>> {
    let file = claude_folder.join("plugins/installed_plugins.json");
    if enabled.is_empty() || !file.is_file() {
        return Vec::new();
    }
    let list = match read_json(&file) {
        Ok(list) => list,
        Err(problem) => return vec![Err(problem)],
    };
    let open = |id: &String| {
        // Newer versions of the file have a list of installations for each plugin.
        let installation = list["plugins"][id].get(0).unwrap_or(&list["plugins"][id]);
        let root = installation["installPath"].as_str()?;
        let plugin = Plugin::open(Path::new(root), id.split('@').next()?, home);
        Some(plugin.map_err(|problem| format!("{}: the plugin {id} is left out: {problem}", file.display())))
    };
    enabled.iter().filter_map(open).collect()
}

/// Replaces each `${NAME}` that names one of these variables, and leaves any other as it is.
pub fn fill_variables(text: &str, variables: &[(String, String)]) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${{{name}}}"), value))
}
