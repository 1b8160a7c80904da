//! Lists the models that a user can choose for a session.

use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::{Result, Service};
use crate::config::Config;
use crate::messages::text::amount;
use crate::providers::Model;

const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub struct ModelChoice {
    pub name: String,
    /// Where the name comes from, or the size of the model's window. It may be empty.
    pub detail: String,
}

impl Service {
    /// Returns the named models of the settings, and those that the server lists if it answers in time.
    pub async fn model_choices(&self, config: &Config, workspace: &Path) -> Result<Vec<ModelChoice>> {
        let server = Model::standalone(&self.connection(workspace)?, &self.home);
        let mut listed = match timeout(LISTING_TIMEOUT, server.list_models()).await {
            Ok(Ok(listed)) => listed,
            Ok(Err(_)) | Err(_) => Vec::new(),
        };
        listed.sort_by(|a, b| a.id.cmp(&b.id));
        listed.retain(|model| !config.model_names.contains(&model.id));
        let listed = listed.into_iter().map(|model| ModelChoice {
            name: model.id,
            detail: model.context_tokens.map(amount).unwrap_or_default(),
        });
        Ok(ModelChoice::in_settings(config).into_iter().chain(listed).collect())
    }
}

impl ModelChoice {
    pub fn in_settings(config: &Config) -> Vec<Self> {
        let choice = |name: &String| Self { name: name.clone(), detail: "from your settings".to_owned() };
        config.model_names.iter().map(choice).collect()
    }

    /// Returns the choices, with the model that is in use in front if it is not among them.
    pub fn with_current(mut choices: Vec<Self>, current: &str) -> Vec<Self> {
        if choices.iter().all(|choice| choice.name != current) {
            choices.insert(0, Self { name: current.to_owned(), detail: String::new() });
        }
        choices
    }
}
