//! Which service `web_search` asks.

use reqwest::Url;
use secrecy::SecretString;

use super::{ConfigError, Settings, Warnings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    DuckDuckGo,
    SearXng,
    Brave,
    Tavily,
}

impl Backend {
    pub(super) const NAMES: &[&str] = &["duckduckgo", "searxng", "brave", "tavily"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The variable that holds its key, if it needs one.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::DuckDuckGo | Self::SearXng => None,
            Self::Brave => Some("BRAVE_API_KEY"),
            Self::Tavily => Some("TAVILY_API_KEY"),
        }
    }

    /// Its usual base address, and the path that follows a base.
    fn place(self) -> (Option<&'static str>, &'static str) {
        match self {
            Self::DuckDuckGo => (Some("https://html.duckduckgo.com"), "/html/"),
            Self::SearXng => (None, "/search"),
            Self::Brave => (Some("https://api.search.brave.com"), "/res/v1/web/search"),
            Self::Tavily => (Some("https://api.tavily.com"), "/search"),
        }
    }
}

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
        let (usual, path) = backend.place();
        let base = settings.text(URL).or(usual).ok_or_else(|| {
            settings.error(BACKEND, "is \"searxng\", which needs the server's address in \"web.search.url\"")
        })?;
        let mut endpoint = super::address::parse_url(base).map_err(|_| {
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
