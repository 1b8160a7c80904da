//! How connections are made: proxies, a private CA, and the private hosts that a model may ask for.

use std::path::PathBuf;

use reqwest::Url;

use super::{ConfigError, Settings, Warnings};

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub http_proxy: Option<Url>,
    pub https_proxy: Option<Url>,
    /// Hosts that are reached directly, as `NO_PROXY` lists them.
    pub no_proxy: String,
    /// Certificates that are trusted besides the system's.
    pub ca_file: Option<PathBuf>,
    pub allow_hosts: Vec<String>,
}

impl Network {
    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let variable = |name: &str| {
            let spellings = [name.to_lowercase(), name.to_owned()];
            spellings.into_iter().find_map(|name| Some((settings.env.get(&name)?, name)))
        };
        let given = settings.get("proxy");
        let mut proxy = |name: &str| match (given, variable(name).or_else(|| variable("ALL_PROXY"))) {
            (Some(setting), _) if setting.text() == Some("off") => Ok(None),
            (Some(setting), _) => parse_proxy(setting.text().unwrap_or_default())
                .map(Some)
                .map_err(|problem| ConfigError(format!("{}: \"proxy\" {problem}", setting.origin))),
            (None, Some((text, name))) => Ok(parse_proxy(text)
                .inspect_err(|problem| warnings.push(format!("{name} is ignored: it {problem}")))
                .ok()),
            (None, None) => Ok(None),
        };
        let (http_proxy, https_proxy) = (proxy("HTTP_PROXY")?, proxy("HTTPS_PROXY")?);

        let ca_file = settings.path("ca_file");
        if let Some(path) = &ca_file {
            let pem = path.is_file().then(|| super::file::read_text(path).ok()).flatten();
            if !pem.is_some_and(|pem| pem.contains("-----BEGIN CERTIFICATE-----")) {
                let problem = format!("names {}, which is not a file of PEM certificates", path.display());
                return Err(settings.error("ca_file", &problem));
            }
        }
        Ok(Self {
            http_proxy,
            https_proxy,
            no_proxy: variable("NO_PROXY").map(|(hosts, _)| hosts.to_owned()).unwrap_or_default(),
            ca_file,
            allow_hosts: settings.list("web.allow_hosts").unwrap_or_default().to_vec(),
        })
    }

    /// The contents of `ca_file`.
    pub fn certificates(&self) -> Option<std::io::Result<String>> {
        self.ca_file.as_deref().map(super::file::read_text)
    }
}

fn parse_proxy(text: &str) -> Result<Url, &'static str> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    url.ok()
        .filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"))
        .ok_or("must be an http, https or socks5 address, such as \"http://proxy.example.com:3128\"")
}
