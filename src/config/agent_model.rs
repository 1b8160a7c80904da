//! Chooses the model for an agent whose file names one. Such a name was often written for another program and another
//! provider, so one that the user's server cannot have gives way to the main model.

use std::sync::Arc;

use super::catalogue::Catalogue;
use super::model::{ModelConfig, Server};
use super::models;
use super::settings::Settings;
use super::vendors::Provider;

/// The words by which Claude Code names a size of model.
const CLAUDE_SIZES: [&str; 5] = ["haiku", "sonnet", "opus", "fable", "mythos"];
/// The words that leave the choice to the program.
const DEFAULTS: [&str; 5] = ["inherit", "default", "auto", "best", "opusplan"];
/// The beginnings of the names of the models that one maker alone serves.
const MAKERS: [&[&str]; 3] = [&["claude-"], &["gpt-4", "gpt-5", "gpt-6", "o3", "o4", "codex"], &["gemini-"]];

/// Resolves the models that agent files name.
#[derive(Clone, Debug)]
pub struct AgentModels {
    pub(super) settings: Arc<Settings>,
    pub(super) main: ModelConfig,
}

impl AgentModels {
    /// Returns the model that this name stands for, or `None` if the main model is to be used.
    pub fn resolve(&self, written: &str) -> Option<ModelConfig> {
        let written = written.trim().trim_end_matches("[1m]");
        let is_users = self.settings.model_names.contains(&written.to_lowercase());
        let name = if is_users { written.to_owned() } else { self.name_on_main_server(written)? };
        // Only one local model can be loaded, and the session has chosen it already.
        models::named(&self.settings, &name).filter(|model| matches!(model.server, Server::Remote(_)))
    }

    fn name_on_main_server(&self, written: &str) -> Option<String> {
        let word = written.to_lowercase();
        let main = &self.main;
        if DEFAULTS.contains(&word.as_str()) {
            return None;
        }
        if CLAUDE_SIZES.contains(&word.as_str()) {
            let is_other_size = main.provider == Provider::Anthropic
                && main.name.starts_with("claude-")
                && !main.name.contains(&word);
            return Catalogue::newest_claude(self.settings.home.as_ref(), &word).filter(|_| is_other_size);
        }
        // opencode puts the provider before the name, and so do gateways such as OpenRouter.
        let name = match written.split_once('/') {
            Some(("openrouter", name)) => name,
            Some((provider, name)) if !main.name.contains('/') => {
                Some(name).filter(|name| provider == main.provider.name() || maker_of(name).is_some())?
            }
            _ => written,
        };
        let has_same_form = name.contains('/') == main.name.contains('/');
        (has_same_form && (name.contains('/') || maker_of(name) == maker_of(&main.name)))
            .then(|| name.to_owned())
    }
}

fn maker_of(model: &str) -> Option<usize> {
    MAKERS.iter().position(|beginnings| beginnings.iter().any(|beginning| model.starts_with(beginning)))
}
