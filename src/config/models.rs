//! Works out which model is used for each role, for summaries, for images and as a fallback.

use std::collections::BTreeSet;

use super::address::{Address, Scope};
use super::error::{ConfigError, Warnings};
use super::local::LocalModel;
use super::model::{ModelConfig, Server};
use super::settings::{Layer, Settings};
use super::vendors::Provider;
use crate::messages::{Api, Role};

/// All the models that a run may call.
#[derive(Clone, Debug)]
pub struct ModelsConfig {
    pub main: ModelConfig,
    /// The roles that do not use the main model.
    pub roles: Vec<(Role, ModelConfig)>,
    /// The fallback models, in the order in which they are tried.
    pub fallbacks: Vec<ModelConfig>,
    pub summary: Option<ModelConfig>,
    pub vision: Option<ModelConfig>,
    /// Whether no provider is configured, so that the main model was chosen by a key that was found.
    pub is_detected: bool,
}

impl ModelsConfig {
    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let mut resolver = Resolver { settings, warnings };
        let models = Self {
            main: require_name(resolver.main()?)?,
            roles: resolver.roles()?,
            fallbacks: resolver.fallbacks(),
            summary: resolver.setting("summary_model")?,
            vision: resolver.vision()?,
            is_detected: settings.get("provider").is_none() && resolver.named_main_scope() == Scope::Top,
        };
        let locals: Vec<&LocalModel> = models.all().filter_map(|(_, model)| local(model)).collect();
        if locals.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(ConfigError(
                "provider \"local\" runs one model, and the settings name two. Start the other server yourself, \
                 and use provider \"openai-compatible\" for it"
                    .to_owned(),
            ));
        }
        Ok(models)
    }

    pub fn orchestrator(&self) -> &ModelConfig {
        self.roles.iter().find(|(role, _)| role.is_orchestrator()).map_or(&self.main, |(_, model)| model)
    }

    /// Returns each model with the name of its purpose, such as "main" or "fallback".
    pub fn all(&self) -> impl Iterator<Item = (&str, &ModelConfig)> {
        let roles = self.roles.iter().map(|(role, model)| (role.as_str(), model));
        let fallbacks = self.fallbacks.iter().map(|model| ("fallback", model));
        let helpers = [("summary", &self.summary), ("vision", &self.vision)];
        let helpers = helpers.into_iter().filter_map(|(purpose, model)| Some((purpose, model.as_ref()?)));
        [("main", &self.main)].into_iter().chain(roles).chain(fallbacks).chain(helpers)
    }

    /// Returns the server that hakase has to start, if any model needs it.
    pub fn local(&self) -> Option<&LocalModel> {
        self.all().find_map(|(_, model)| local(model))
    }
}

pub(super) fn main(settings: &Settings, warnings: &mut Warnings) -> Result<ModelConfig, ConfigError> {
    Resolver { settings, warnings }.main()
}

/// Resolves `embedding_model`. One that cannot be used gives a warning, since notes can still be found by their words.
pub(super) fn embedding(settings: &Settings, warnings: &mut Warnings) -> Option<ModelConfig> {
    const KEY: &str = "embedding_model";
    let resolved = Resolver { settings, warnings }.setting(KEY);
    let problem = match resolved {
        Ok(Some(model)) if local(&model).is_some() || model.api == Api::Anthropic => {
            format!(
                "provider \"{}\" gives no embeddings; name an entry of \"models\" on a server that does",
                model.provider.name()
            )
        }
        Ok(model) => return model,
        Err(error) => error.to_string(),
    };
    warnings.push(settings.error(KEY, &format!("cannot be used: {problem}")).0);
    None
}

/// Resolves an entry of `models`, or else a model on the main model's server.
pub(super) fn named(settings: &Settings, name: &str) -> Option<ModelConfig> {
    Resolver { settings, warnings: &mut Warnings::default() }.reference("model_name", name).ok()
}

/// Resolves each of these model names on the main model's server.
pub(super) fn on_main_server(settings: &Settings, names: &[&str]) -> Result<Vec<ModelConfig>, ConfigError> {
    let warnings = &mut Warnings::default();
    let scope = Resolver { settings, warnings }.named_main_scope();
    names
        .iter()
        .map(|name| ModelConfig::resolve(settings, &scope, ("model_name", Some(name)), warnings))
        .collect()
}

fn local(model: &ModelConfig) -> Option<&LocalModel> {
    if let Server::Local(local) = &model.server { Some(local) } else { None }
}

/// Passes the model on if it has a name, and fails otherwise.
fn require_name(model: ModelConfig) -> Result<ModelConfig, ConfigError> {
    if model.name.is_empty() {
        let provider = model.provider.name();
        return Err(ConfigError(format!(
            "provider \"{provider}\" needs \"model_name\", the server's name for the model; `hakase models` lists them"
        )));
    }
    Ok(model)
}

struct Resolver<'a> {
    settings: &'a Settings,
    warnings: &'a mut Warnings,
}

impl Resolver<'_> {
    fn main(&mut self) -> Result<ModelConfig, ConfigError> {
        match self.settings.text("model_name") {
            Some(name) => self.reference("model_name", name),
            None => ModelConfig::resolve(self.settings, &Scope::Top, ("model_name", None), self.warnings),
        }
    }

    fn scope_named(&self, name: &str) -> Option<Scope> {
        self.settings.model_names.get(&name.to_lowercase()).cloned().map(Scope::Named)
    }

    /// Resolves the name that the setting `key` gives. It is an entry of `models`, or else a model on the top-level
    /// server.
    fn reference(&mut self, key: &str, name: &str) -> Result<ModelConfig, ConfigError> {
        let settings = self.settings;
        if let Some(scope) = self.scope_named(name) {
            let own_key = scope.key("model_name");
            let has_default =
                Address::of(settings, &scope)?.is_some_and(|at| at.provider.default_model().is_some());
            let is_elsewhere = settings.get(&scope.key("provider")).is_some();
            let name = settings.text(&own_key).or((!(is_elsewhere && has_default)).then_some(name));
            return ModelConfig::resolve(settings, &scope, (&own_key, name), self.warnings);
        }
        let has_top_server = Address::up_to(settings, &Scope::Top, Layer::Flags)?.is_some();
        let scope = if has_top_server { Scope::Top } else { self.named_main_scope() };
        ModelConfig::resolve(settings, &scope, (key, Some(name)), self.warnings)
    }

    /// Returns the entry of `models` that `model_name` names in any layer, so that `--model` can pick another model
    /// on its server.
    fn named_main_scope(&self) -> Scope {
        let mut names = self.settings.layers("model_name").iter().rev().filter_map(|setting| setting.text());
        names.find_map(|name| self.scope_named(name)).unwrap_or(Scope::Top)
    }

    fn setting(&mut self, key: &str) -> Result<Option<ModelConfig>, ConfigError> {
        self.settings.text(key).map(|name| self.reference(key, name)).transpose()
    }

    fn roles(&mut self) -> Result<Vec<(Role, ModelConfig)>, ConfigError> {
        let mut roles = Vec::new();
        let names: BTreeSet<&str> =
            self.settings.all().filter_map(|(key, _)| key.strip_prefix("role_models.")).collect();
        for role in names.into_iter().map(Role::from) {
            let key = format!("role_models.{role}");
            let layer = |key: &str| self.settings.get(key).map(|setting| setting.layer);
            // The user who passes --model means to talk to that model.
            if !role.is_orchestrator() || layer(&key) >= layer("model_name") {
                let model = self.setting(&key)?;
                roles.extend(model.map(|model| (role, model)));
            }
        }
        Ok(roles)
    }

    fn vision(&mut self) -> Result<Option<ModelConfig>, ConfigError> {
        let settings = self.settings;
        let key = "vision_model";
        let is_set = |key: &str| settings.get(&Scope::Vision.key(key)).is_some();
        let name = settings.text(key);
        let is_named = name.is_some_and(|name| self.scope_named(name).is_some());
        let model = match ["provider", "base_url", "api_key"].into_iter().find(|key| is_set(key)) {
            Some(unused) if name.is_none() => {
                self.warnings.push(
                    settings.error(&Scope::Vision.key(unused), "has no effect without \"vision_model\"").0,
                );
                None
            }
            Some(unused) if is_named => {
                let problem = "has no effect, since \"vision_model\" names one of \"models\"";
                self.warnings.push(settings.error(&Scope::Vision.key(unused), problem).0);
                self.setting(key)?
            }
            Some(_) => Some(ModelConfig::resolve(settings, &Scope::Vision, (key, name), self.warnings)?),
            None => self.setting(key)?,
        };
        Ok(model.map(|model| ModelConfig { has_vision: Some(true), ..model }))
    }

    /// Resolves the fallback models. One that cannot be used gives a warning, since it is no reason not to start.
    fn fallbacks(&mut self) -> Vec<ModelConfig> {
        let mut fallbacks = Vec::new();
        for key in ["fallback_models", "fallback_providers"] {
            for name in self.settings.list(key).unwrap_or_default() {
                let model = match Provider::named(name).filter(|_| key == "fallback_providers") {
                    Some(provider) => self.default_of(provider),
                    None => self.reference(key, name),
                };
                match model {
                    Ok(model) => fallbacks.push(model),
                    Err(error) => self
                        .warnings
                        .push(self.settings.error(key, &format!("cannot use \"{name}\": {error}")).0),
                }
            }
        }
        fallbacks
    }

    /// Returns the first entry of `models` that names this provider, or else the provider's default model.
    fn default_of(&mut self, provider: Provider) -> Result<ModelConfig, ConfigError> {
        let settings = self.settings;
        let has_provider = |name: &&String| {
            settings.text(&Scope::Named((*name).clone()).key("provider")) == Some(provider.name())
        };
        match settings.model_names.iter().find(has_provider) {
            Some(name) => self.reference("fallback_providers", name),
            None if provider == Provider::Compatible => {
                Err(ConfigError("it has no default address or model; define one in \"models\"".to_owned()))
            }
            None => ModelConfig::resolve(
                settings,
                &Scope::ProviderDefault(provider),
                ("fallback_providers", None),
                self.warnings,
            ),
        }
    }
}
