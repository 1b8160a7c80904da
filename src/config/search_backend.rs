//! The search services that `web_search` can use.

/// A web search service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    DuckDuckGo,
    SearXng,
    Brave,
    Tavily,
}

impl Backend {
    /// The names that `web.search.backend` takes, in the order of the variants.
    pub(super) const NAMES: &[&str] = &["duckduckgo", "searxng", "brave", "tavily"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Returns the variable that holds the service's key, if it needs one.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::DuckDuckGo | Self::SearXng => None,
            Self::Brave => Some("BRAVE_API_KEY"),
            Self::Tavily => Some("TAVILY_API_KEY"),
        }
    }

    /// Returns the service's default base URL, and the path of the search endpoint below a base URL.
    pub(super) fn default_endpoint(self) -> (Option<&'static str>, &'static str) {
        match self {
            Self::DuckDuckGo => (Some("https://html.duckduckgo.com"), "/html/"),
            Self::SearXng => (None, "/search"),
            Self::Brave => (Some("https://api.search.brave.com"), "/res/v1/web/search"),
            Self::Tavily => (Some("https://api.tavily.com"), "/search"),
        }
    }
}
