//! The record of what the user has trusted in a workspace, and the wording of warnings about untrusted files.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::Warnings;
use super::home::Home;
use super::read::{SYNTAX, read_text};
use crate::messages::{Digest, Hook, Role};

/// The end of every warning about an untrusted file.
pub const REMEDY: &str = "read the file, then run `hakase trust`";

pub const LOOSEN: &str = "loosen the sandbox";

/// What the user has trusted in one workspace. It is stored in hakase's home, where no command can change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    pub workspace: PathBuf,
    /// The digest of the `config.json` that was trusted.
    pub config: Option<Digest>,
    /// That file's `sandbox` and `approval` settings, as JSON. They are kept because changing the file must not be
    /// a way to lift them.
    pub restrictions: Option<String>,
    /// Whether the agent may work here although the user's home or hakase's lies inside the workspace.
    pub despite_home: bool,
    /// The digest of each of the project's hooks and MCP servers that was trusted.
    pub programs: Vec<Digest>,
    /// Those of the hooks that can forbid a call. They are kept for the same reason as `restrictions`.
    pub guards: Vec<Hook>,
    /// The guards that an agent's file declares, each with that agent.
    pub agent_guards: Vec<(Role, Hook)>,
}

impl Trust {
    /// Reads the workspace's record. One that is missing or cannot be read grants nothing.
    pub fn of(home: &Home, workspace: &Path) -> Self {
        let workspace = home.origin_of(&workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned()));
        let blank = Self { workspace, ..Self::default() };
        let text = read_text(&blank.file(home)).unwrap_or_default();
        serde_json::from_str(&text)
            .ok()
            .filter(|trust: &Self| trust.workspace == blank.workspace)
            .unwrap_or(blank)
    }

    /// Adds the hooks and the servers that were trusted in the folders between the workspace and the project's root, so
    /// that they also hold in a sub-folder. Guards come from the closest record that has any programs.
    pub(super) fn with_enclosing_folders(mut self, home: &Home, root: &Path) -> Self {
        let workspace = self.workspace.clone();
        for folder in workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(root)) {
            let enclosing = Self::of(home, folder);
            if self.programs.is_empty() {
                self.guards = enclosing.guards;
                self.agent_guards = enclosing.agent_guards;
            }
            self.programs.extend(enclosing.programs);
        }
        self
    }

    /// Returns the path at which this record is stored.
    pub fn file(&self, home: &Home) -> PathBuf {
        let name = Digest::of_path(&self.workspace);
        home.path().join("trust").join(format!("{}.json", name.short()))
    }

    /// Trusts the workspace's `config.json` as it is now. Returns false if there is none.
    pub fn include_config(&mut self) -> io::Result<bool> {
        let path = self.workspace.join("config.json");
        let text = path.is_file().then(|| read_text(&path)).transpose()?;
        self.restrictions = text.as_deref().and_then(restrictions_in);
        self.config = text.map(|text| Digest::of(text.as_bytes()));
        Ok(self.config.is_some())
    }

    /// Returns the settings that were ignored because the file is not trusted, each with its file and line.
    pub fn ignored_settings(warnings: &Warnings) -> impl Iterator<Item = &str> {
        Self::ignored_settings_with_reasons(warnings)
            .filter_map(|warning| warning.split_inclusive("\" ").next())
            .map(str::trim_end)
    }

    /// Returns the same settings as [`Self::withheld`], each with the reason why it needs trust.
    pub fn ignored_settings_with_reasons(warnings: &Warnings) -> impl Iterator<Item = &str> {
        warnings
            .0
            .iter()
            .filter_map(|warning| Some(warning.strip_suffix(REMEDY)?.trim_end_matches([' ', ';', '.', ':'])))
    }

    /// Returns whether this is exactly the text that was trusted.
    pub(super) fn covers(&self, text: &str) -> bool {
        self.config == Some(Digest::of(text.as_bytes()))
    }
}

fn restrictions_in(text: &str) -> Option<String> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &SYNTAX).ok()?;
    let serde_json::Value::Object(mut sections) = parsed.value?.into() else { return None };
    sections.retain(|name, _| matches!(name.to_lowercase().as_str(), "sandbox" | "approval"));
    (!sections.is_empty()).then(|| serde_json::Value::from(sections).to_string())
}

/// Words the warning for a setting that needs trust. `place` is a file, a line and a key.
pub fn ignored_warning(place: &str, danger: &str) -> String {
    format!("{place} is ignored, since an untrusted file cannot {danger}; {REMEDY}")
}
