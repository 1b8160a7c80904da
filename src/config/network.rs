//! How connections are made: proxies, certificates, and what a model may fetch.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use super::error::{ConfigError, Warnings};
use super::read::read_ascii;
use super::settings::Settings;

/// The settings that apply to HTTP connections.
#[derive(Clone, Debug, Default)]
pub struct Network {
    pub http_proxy: Option<Url>,
    pub https_proxy: Option<Url>,
    /// Hosts that are reached directly, as `NO_PROXY` lists them.
    pub no_proxy: String,
    /// Certificates that are trusted besides the system's.
    pub ca_file: Option<PathBuf>,
    pub allow_hosts: Vec<String>,
    /// The files that hold the client certificate and its key.
    pub identity_files: Vec<PathBuf>,
    pub limits: WebLimits,
}

/// The limits on what the web tools fetch.
#[derive(Clone, Copy, Debug)]
pub struct WebLimits {
    /// How many requests may go to one host at a time.
    pub per_host: usize,
    /// The time limit for a whole page, and for each chunk of a download.
    pub timeout: Duration,
    pub download_bytes: u64,
}

impl Default for WebLimits {
    fn default() -> Self {
        Self { per_host: 4, timeout: Duration::from_secs(30), download_bytes: 1 << 30 }
    }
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
            (None, Some((text, name))) => match parse_proxy(text) {
                Ok(url) => Ok(Some(url)),
                Err(problem) => {
                    warnings.push(format!("{name} is ignored: it {problem}"));
                    Ok(None)
                }
            },
            (None, None) => Ok(None),
        };
        let http_proxy = proxy("HTTP_PROXY")?;
        let https_proxy = proxy("HTTPS_PROXY")?;

        let ca_file = pem_file(settings, "ca_file", "BEGIN CERTIFICATE", "a file of PEM certificates")?;
        let defaults = WebLimits::default();
        Ok(Self {
            http_proxy,
            https_proxy,
            no_proxy: variable("NO_PROXY").map(|(hosts, _)| hosts.to_owned()).unwrap_or_default(),
            ca_file,
            allow_hosts: settings.list("web.allow_hosts").unwrap_or_default().to_vec(),
            identity_files: identity_files(settings)?,
            limits: WebLimits {
                per_host: settings.number("web.max_per_host").unwrap_or(defaults.per_host),
                timeout: settings.number("web.timeout_seconds").map_or(defaults.timeout, Duration::from_secs),
                download_bytes: settings
                    .number("web.max_download_mb")
                    .map_or(defaults.download_bytes, |mb: u64| mb << 20),
            },
        })
    }

    /// Reads the contents of `ca_file`, if it is set.
    pub fn certificates(&self) -> Option<std::io::Result<String>> {
        self.ca_file.as_deref().map(read_ascii)
    }

    /// Reads the client certificate and its key as PEM, if they are set.
    pub fn identity(&self) -> Option<std::io::Result<String>> {
        let texts = self.identity_files.iter().map(|path| Ok(read_ascii(path)? + "\n"));
        (!self.identity_files.is_empty()).then(|| texts.collect())
    }
}

/// Returns the path that `key` names, after checking that the file contains `marker` and is not encrypted.
fn pem_file(
    settings: &Settings,
    key: &str,
    marker: &str,
    kind: &str,
) -> Result<Option<PathBuf>, ConfigError> {
    let Some(path) = settings.path(key) else { return Ok(None) };
    let pem = path.is_file().then(|| read_ascii(&path).ok()).flatten();
    match pem.is_some_and(|pem| pem.contains(marker) && !pem.contains("ENCRYPTED")) {
        true => Ok(Some(path)),
        false => Err(settings.error(key, &format!("names {}, which is not {kind}", path.display()))),
    }
}

fn identity_files(settings: &Settings) -> Result<Vec<PathBuf>, ConfigError> {
    const CERT: &str = "web.client_cert";
    const KEY: &str = "web.client_key";
    let key = pem_file(settings, KEY, "PRIVATE KEY", "a PEM key without a passphrase")?;
    match (pem_file(settings, CERT, "BEGIN CERTIFICATE", "a PEM certificate")?, key) {
        (None, None) => Ok(Vec::new()),
        (None, Some(_)) => Err(settings.error(KEY, "needs \"web.client_cert\" beside it")),
        (Some(cert), Some(key)) if cert != key => Ok(vec![cert, key]),
        (Some(_), _) => {
            pem_file(settings, CERT, "PRIVATE KEY", "a file with the key in it; set \"web.client_key\"")
                .map(Vec::from_iter)
        }
    }
}

fn parse_proxy(text: &str) -> Result<Url, &'static str> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    url.ok()
        .filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"))
        .ok_or("must be an http, https or socks5 address, such as \"http://proxy.example.com:3128\"")
}
