//! The settings of the `web_search` tool.

use reqwest::Url;
use secrecy::SecretString;

use super::address::parse_url;
use super::error::{ConfigError, Warnings};
use super::search_backend::Backend;
use super::settings::Settings;

/// The service that `web_search` asks, with its endpoint and key.
#[derive(Clone, Debug)]
pub struct Search {
    pub backend: Backend,
    pub endpoint: Url,
    pub key: Option<SecretString>,
}

impl Search {
    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        const BACKEND: &str = "web.search.backend";
        const URL: &str = "web.search.url";
        let all = [Backend::DuckDuckGo, Backend::SearXng, Backend::Brave, Backend::Tavily];
        let backend = all.into_iter().find(|backend| Some(backend.name()) == settings.text(BACKEND));
        let backend = backend.unwrap_or(Backend::DuckDuckGo);
        let (default_base, path) = backend.default_endpoint();
        let base = settings.text(URL).or(default_base).ok_or_else(|| {
            settings.error(BACKEND, "is \"searxng\", which needs the server's address in \"web.search.url\"")
        })?;
        let mut endpoint = parse_url(base).map_err(|_| {
            settings.error(URL, "must be an http or https address, such as \"http://localhost:8080\"")
        })?;
        // People give the whole endpoint too, or a part of it.
        let given = endpoint.path().trim_end_matches('/').to_owned();
        let mut parts = path.match_indices('/').map(|(at, _)| path.split_at(at).0).chain([path]).rev();
        endpoint.set_path(&format!(
            "{}{path}",
            parts.find_map(|part| given.strip_suffix(part)).unwrap_or(&given)
        ));

        let variable = backend.key_variable();
        let given = if variable.is_some() { settings.secret("web.search.api_key")? } else { None };
        let given = given.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let key = given.or_else(|| Some(settings.env.get(variable?)?.trim().to_owned()));
        if let (None, Some(variable)) = (&key, variable) {
            let problem =
                format!("is \"{}\", which needs \"web.search.api_key\" or {variable}", backend.name());
            warnings.push(settings.error(BACKEND, &problem).0);
        }
        Ok(Self { backend, endpoint, key: key.map(SecretString::from) })
    }
}
