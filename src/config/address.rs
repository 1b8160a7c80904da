//! Works out which server a group of settings means.

use reqwest::Url;

use super::chatgpt::ChatGptAccount;
use super::error::ConfigError;
use super::settings::{Layer, Setting, Settings};
use super::vendors::{Provider, VENDORS, Vendor};

/// A group of keys that describes a model. A key that the group leaves out is inherited from the top level.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The keys at the top level of the settings.
    Top,
    /// An entry of `models`.
    Named(String),
    /// The keys that begin with `vision_`.
    Vision,
    /// A fallback provider that has no settings of its own.
    ProviderDefault(Provider),
}

impl Scope {
    /// Returns the full name that a model key has in this scope.
    pub fn key(&self, key: &str) -> String {
        match self {
            Self::Top => key.to_owned(),
            Self::Named(name) => format!("models.{name}.{key}"),
            Self::Vision => format!("vision_{key}"),
            Self::ProviderDefault(provider) => format!("fallback_providers.{}.{key}", provider.name()),
        }
    }
}

/// The provider and the server that a scope's requests go to.
#[derive(Clone, Debug)]
pub struct Address {
    pub provider: Provider,
    /// The server's URL. It is `None` for `local` and `chatgpt`, and for `openai-compatible` with no `base_url`.
    pub url: Option<Url>,
    /// The layer that chose this server.
    pub layer: Layer,
    /// The provider that the address was written for, which a later layer may have changed.
    pub meant_for: Provider,
}

impl Address {
    /// Works out the address from the layers up to `layer`. Returns `None` if they name no provider and no address.
    pub fn up_to(settings: &Settings, scope: &Scope, layer: Layer) -> Result<Option<Self>, ConfigError> {
        let given = |key: &str| settings.get_up_to(&scope.key(key), layer);
        let inherited = match scope {
            Scope::Top => None,
            _ => Self::up_to(settings, &Scope::Top, layer)?,
        };
        let unnamed = if *scope == Scope::Top { detect(settings) } else { Some(Provider::Compatible) };
        let provider_in = |setting: Option<&Setting>| match scope {
            Scope::ProviderDefault(provider) => Some(*provider),
            _ => setting.and_then(Setting::text).and_then(Provider::named),
        };
        let named = provider_in(given("provider"));

        if let Some(base_url) = given("base_url").filter(|_| named.is_none_or(Provider::takes_address)) {
            let provider = named.or(unnamed).unwrap_or(Provider::Gemini);
            let meant_for = provider_in(settings.get_up_to(&scope.key("provider"), base_url.layer));
            let url = parse_url(base_url.text().unwrap_or_default()).map_err(|problem| {
                ConfigError(format!("{}: \"{}\" {problem}", base_url.origin, scope.key("base_url")))
            })?;
            let meant_for = meant_for.unwrap_or(provider);
            return Ok(Some(Self { provider, url: Some(url), layer: base_url.layer, meant_for }));
        }
        match named {
            None => Ok(inherited),
            Some(provider) if inherited.as_ref().is_some_and(|top| top.provider == provider) => Ok(inherited),
            Some(provider) => Self::usual(
                settings,
                provider,
                given("provider").map_or(Layer::Home, |setting| setting.layer),
            )
            .map(Some),
        }
    }

    /// Works out the address from all layers. If they give none, a key in the environment or a sign-in decides.
    pub fn of(settings: &Settings, scope: &Scope) -> Result<Option<Self>, ConfigError> {
        match Self::up_to(settings, scope, Layer::Flags)? {
            None => {
                let signed_in = || ChatGptAccount::signed_in(settings).map(|_| Provider::ChatGpt);
                let provider = detect(settings).or_else(signed_in);
                provider.map(|provider| Self::usual(settings, provider, Layer::Home)).transpose()
            }
            address => Ok(address),
        }
    }

    /// Returns the provider's default address, which the vendor's URL variable may replace.
    fn usual(settings: &Settings, provider: Provider, layer: Layer) -> Result<Self, ConfigError> {
        let url = |vendor: &Vendor| {
            parse_url(settings.env.get(vendor.url_variable).unwrap_or(vendor.base_url))
                .map_err(|problem| ConfigError(format!("{} {problem}", vendor.url_variable)))
        };
        Ok(Self { provider, url: provider.vendor().map(url).transpose()?, layer, meant_for: provider })
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        self.url.as_ref().map(Url::origin) == other.url.as_ref().map(Url::origin)
    }

    /// Returns the vendor whose server this is, going by its own address or by the one that the environment gives
    /// it.
    pub fn owner(&self, settings: &Settings) -> Option<&'static Vendor> {
        let usual = Self::usual(settings, self.provider, self.layer).ok();
        let vendor = self.provider.vendor().filter(|_| usual.is_some_and(|usual| usual.is_same_server(self)));
        vendor.or_else(|| Vendor::at(self.url.as_ref()?))
    }

    pub fn origin(&self) -> String {
        self.url.as_ref().map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }
}

/// Chooses the provider when the settings name none. A configured key is then Gemini's, as in the Go hakase.
/// `model.rs` refuses that assumption if the key or the model is plainly another vendor's.
fn detect(settings: &Settings) -> Option<Provider> {
    if has_configured_key(settings) {
        return Some(Provider::Gemini);
    }
    let model = settings.text("model_name").unwrap_or_default();
    let with_key = VENDORS.iter().filter(|vendor| vendor.key_variable_in(&settings.env).is_some());
    let fitting = with_key.clone().find(|vendor| model.starts_with(vendor.model_prefix));
    let at_address = || Vendor::at(&parse_url(settings.text("base_url")?).ok()?);
    let is_in_file = |key| settings.get(key).is_some_and(|setting| setting.layer < Layer::Variables);
    match at_address().or(fitting) {
        Some(vendor) => Some(vendor.provider),
        // Such a file describes a server of its own, which no key in the environment was meant for.
        None if is_in_file("base_url") && is_in_file("model_name") => Some(Provider::Compatible),
        // `GOOGLE_API_KEY` may be meant for another of Google's services, so the usual variables come first.
        None => with_key
            .min_by_key(|vendor| settings.env.get(vendor.usual_key_variable()).is_none())
            .map(|vendor| vendor.provider),
    }
}

/// Parses an http or https URL. The error completes a sentence that starts with the key.
pub(super) fn parse_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("must be an http or https address, such as \"http://localhost:11434/v1\"")
}

/// Returns whether the top level of the settings gives a key, as opposed to a vendor's own variable.
pub(super) fn has_configured_key(settings: &Settings) -> bool {
    ["api_key", "key_env", "key_file"].iter().any(|key| settings.get(key).is_some())
}
