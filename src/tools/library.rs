//! What a run knows beside its conversation: its skills, its notes and its rules.

use std::path::Path;

use super::{ToolContext, ToolServices};
use crate::config::{Config, Delivery, Environment, Home, LibraryConfig, Secrets};
use crate::knowledge::Vault;
use crate::messages::{ConfigOverrides, Digest, ToolResult, TurnConfig};
use crate::rules::{self, RuleSet};
use crate::sandbox::PathPolicy;
use crate::skills::{Capabilities, SkillCatalog, SkillPaths};

/// To one result. The others come with a later one.
const MAX_ATTACHED: usize = 5;

pub struct Library {
    pub places: SkillPaths,
    /// As it was when the run began.
    pub catalog: SkillCatalog,
    pub rules: RuleSet,
    pub vault: Vault,
    pub setup: ConfigOverrides,
    pub delivery: Delivery,
    pub(super) terms: TurnConfig,
    pub env: Environment,
}

impl Library {
    /// Also returns `paths` with the skills and the notes opened for reading, wherever they lie.
    pub fn open(config: &Config, env: &Environment, home: &Home, paths: PathPolicy) -> (Self, PathPolicy) {
        let Config { library, secrets, terms, .. } = config;
        let places = SkillPaths::new(library, env, home, &paths);
        let (catalog, vault) = (places.discover(), Self::vault(library, home, secrets, &paths));
        let rules = RuleSet::new(library, home, &paths);
        let open =
            paths.reading(places.extents(&catalog).into_iter().chain(far_notes(library).map(Path::to_owned)));
        (
            Self {
                places,
                catalog,
                rules,
                vault,
                setup: config.setup.clone(),
                delivery: config.delivery.clone(),
                terms: terms.clone(),
                env: env.clone(),
            },
            open,
        )
    }

    fn vault(config: &LibraryConfig, home: &Home, secrets: &Secrets, paths: &PathPolicy) -> Vault {
        let paths = far_notes(config).into_iter().fold(paths.clone(), PathPolicy::writing);
        Vault::new(&config.knowledge_dir, paths, home, secrets)
    }
}

/// Only the user can have named such a folder. One in the workspace may be a link that a command planted.
fn far_notes(config: &LibraryConfig) -> Option<&Path> {
    Some(config.knowledge_dir.as_path()).filter(|folder| !folder.starts_with(config.workspace()))
}

impl ToolServices {
    pub fn means(&self) -> Capabilities<'_> {
        let servers = || self.servers.iter().filter(|server| server.wiring().is_some());
        Capabilities {
            env: &self.library.env,
            toolsets: &self.library.terms.toolsets,
            servers: servers().map(|server| server.settings.name.clone()).collect(),
            has_browser: servers().any(|server| server.is_browser()),
        }
    }
}

impl ToolContext {
    /// Adds the rule files on the way to these paths that the agent has not been given.
    pub(super) fn with_rules(&self, paths: &[&Path], result: ToolResult) -> ToolResult {
        let book = &self.services.library.rules;
        let nested =
            paths.iter().filter(|_| book.applies_to(self.standing.role)).flat_map(|path| book.nested(path));
        // In a small window, whose results are short, they take no more than half of one.
        let has_small_results = self.result_chars < TurnConfig::result_chars(None);
        let room = if has_small_results {
            self.result_chars
        } else {
            rules::room_in(self.services.library.terms.context_tokens)
        } / 2;
        let mut rules = Vec::new();
        for rule in nested {
            let text = rule.render(book.max_chars().min(room));
            let text = text.map(|text| self.services.secrets.hide(&text).into_owned());
            if let Some(text) = text.filter(|text| {
                rules.len() < MAX_ATTACHED
                    && !rules.contains(text)
                    && !self.standing.rules.contains(&Digest::of(text.as_bytes()))
            }) {
                rule.warning().into_iter().for_each(|warning| self.warn(&warning));
                rules.push(text);
            }
        }
        ToolResult { rules, ..result }
    }
}
