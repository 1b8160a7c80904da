//! The settings of a fleet: where its services are, and how its workers run sessions.

use std::path::PathBuf;

use reqwest::Url;

use super::error::{ConfigError, Warnings};
use super::layers::{self, Flags, Sources};
use super::settings::Settings;
use crate::messages::fleet::{BucketSettings, FleetSettings, TemporalSettings};

const SECRET_KEYS: [&str; 3] =
    ["fleet.temporal.api_key", "fleet.s3.secret_access_key", "fleet.encryption_key"];
const MIN_KEY_CHARS: usize = 32;

pub struct FleetConfig {
    /// What `hakase-fleet` needs. It is `None` if no fleet is set up.
    pub services: Option<FleetSettings>,
    /// Whether those are the services of `hakase fleet trial`.
    pub is_trial: bool,
    /// The shell line that rebuilds what git ignores.
    pub setup: Option<String>,
    pub max_workspace_bytes: u64,
}

impl FleetConfig {
    /// Reads the settings. If they name no fleet, it is that of a trial, if there has been one.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let mut settings = layers::load(sources, warnings)?;
        let trial_file = sources.home.fleet_trial().join("config.json");
        let is_trial = settings.text("fleet.store").is_none() && trial_file.exists();
        if is_trial {
            let flags = Flags { config: Some(trial_file), ..Flags::default() };
            settings = layers::load(Sources { flags: &flags, ..sources }, warnings)?;
        }
        Ok(Self {
            services: settings.text("fleet.store").map(|store| services(&settings, store)).transpose()?,
            is_trial,
            setup: settings.text("fleet.setup").filter(|line| !line.trim().is_empty()).map(str::to_owned),
            max_workspace_bytes: settings.number("fleet.max_workspace_bytes").unwrap_or(1_000_000_000),
        })
    }
}

pub(super) fn secrets(settings: &Settings) -> impl Iterator<Item = String> {
    SECRET_KEYS.into_iter().filter_map(|key| settings.secret(key).ok().flatten())
}

fn services(settings: &Settings, store: &str) -> Result<FleetSettings, ConfigError> {
    let pool = settings.text("fleet.pool").unwrap_or("default").to_owned();
    let timezone = settings.text("fleet.timezone").unwrap_or("UTC");
    let zone = jiff::tz::TimeZone::get(timezone).ok().and_then(|zone| zone.iana_name().map(str::to_owned));
    Ok(FleetSettings {
        temporal: temporal(settings)?,
        bucket: bucket(settings, store)?,
        pool,
        slots: settings.number("fleet.slots").unwrap_or(4),
        lease_seconds: settings.number("fleet.lease_seconds").unwrap_or(60),
        root: settings.path("fleet.root").unwrap_or_else(|| PathBuf::from("/var/tmp/hakase-fleet")),
        timezone: zone
            .ok_or_else(|| settings.error("fleet.timezone", "must be a zone such as \"Europe/Berlin\""))?,
        task_memory_bytes: settings.number("fleet.task_memory"),
    })
}

/// Commands have the network, so a service on another machine must ask who is calling.
fn temporal(settings: &Settings) -> Result<TemporalSettings, ConfigError> {
    const ADDRESS: &str = "fleet.temporal.address";
    let address = settings.text(ADDRESS).unwrap_or("127.0.0.1:7233").trim();
    let host_and_port = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("grpc://{host_and_port}")).ok().filter(|url| url.has_host());
    let url = url.ok_or_else(|| {
        settings.error(ADDRESS, "must be a host and a port, such as \"temporal.example.com:7233\"")
    })?;
    let temporal = TemporalSettings {
        address: format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(7233)),
        namespace: settings.text("fleet.temporal.namespace").unwrap_or("default").to_owned(),
        api_key: settings.secret("fleet.temporal.api_key")?,
        ca_file: settings.path("fleet.temporal.ca_file"),
        client_cert: settings.path("fleet.temporal.client_cert"),
        client_key: settings.path("fleet.temporal.client_key"),
    };
    if temporal.client_cert.is_some() != temporal.client_key.is_some() {
        return Err(ConfigError(
            "\"fleet.temporal\" needs both \"client_cert\" and \"client_key\", or neither".to_owned(),
        ));
    } else if temporal.api_key.is_none() && temporal.client_cert.is_none() && !is_loopback(&url) {
        return Err(settings.error(
            ADDRESS,
            "is another machine, so set \"api_key\", or \"client_cert\" and \"client_key\", beside it",
        ));
    }
    Ok(temporal)
}

fn bucket(settings: &Settings, store: &str) -> Result<BucketSettings, ConfigError> {
    const ENDPOINT: &str = "fleet.s3.endpoint";
    let place = store.trim().strip_prefix("s3://").map(|place| place.split_once('/').unwrap_or((place, "")));
    let (name, prefix) = place.filter(|(name, _)| !name.is_empty()).ok_or_else(|| {
        settings.error("fleet.store", "must be a bucket, such as \"s3://my-bucket/hakase\"")
    })?;
    let endpoint = settings.text(ENDPOINT).map(str::trim);
    let is_safe = |url: Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url));
    if endpoint.is_some_and(|endpoint| !Url::parse(endpoint).is_ok_and(is_safe)) {
        return Err(settings.error(ENDPOINT, "must be an https address, or an http address on this machine"));
    }
    let encryption_key = settings.secret("fleet.encryption_key")?;
    if encryption_key.as_ref().is_some_and(|key| key.len() < MIN_KEY_CHARS) {
        let problem =
            format!("needs at least {MIN_KEY_CHARS} random characters; `openssl rand -hex 32` makes one");
        return Err(settings.error("fleet.encryption_key", &problem));
    }
    Ok(BucketSettings {
        name: name.to_owned(),
        prefix: prefix.trim_matches('/').to_owned(),
        endpoint: endpoint.map(str::to_owned),
        region: settings.text("fleet.s3.region").map(str::to_owned),
        access_key_id: settings.secret("fleet.s3.access_key_id")?,
        secret_access_key: settings.secret("fleet.s3.secret_access_key")?,
        encryption_key,
    })
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}
