//! Reads OpenTelemetry's standard variables, which say where traces go.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::environment::Environment;
use super::error::Warnings;
use super::secret_values::secret_parts;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
/// In each of these pairs, the variable for traces alone wins.
const HEADERS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];
const PROTOCOL: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];

/// Where traces are sent, and what they hold.
#[derive(Clone, Debug)]
pub struct TraceConfig {
    pub endpoint: Url,
    pub headers: HeaderMap,
    /// The attributes that describe this process, such as `service.name`.
    pub resource: BTreeMap<String, String>,
    /// Whether spans hold the texts of prompts, replies and calls.
    pub captures_content: bool,
}

impl TraceConfig {
    /// Returns `None` if no collector is set. A mistake is only a warning, since the variables may be meant for other
    /// programs.
    pub(super) fn resolve(env: &Environment, warnings: &mut Warnings) -> Option<Self> {
        Self::read(env).unwrap_or_else(|problem| {
            warnings.push(format!("no traces are sent: {problem}"));
            None
        })
    }

    fn read(env: &Environment) -> Result<Option<Self>, String> {
        let is = |name: &str, word: &str| {
            env.get(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(word))
        };
        let (name, address) = match (env.get(TRACES_ENDPOINT), env.get(ENDPOINT)) {
            _ if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") => return Ok(None),
            (Some(address), _) => (TRACES_ENDPOINT, address.to_owned()),
            (None, Some(base)) => (ENDPOINT, format!("{}/v1/traces", base.trim().trim_end_matches('/'))),
            (None, None) => return Ok(None),
        };
        let endpoint = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or(format!("{name} must be an address such as http://localhost:4318"))?;
        if let Some(name) = first_set(env, PROTOCOL).filter(|name| is(name, "grpc")) {
            return Err(format!(
                "{name} is grpc, and hakase speaks HTTP; set it to http/json, and use the collector's HTTP port"
            ));
        }

        let mut resource = BTreeMap::from([("service.name".to_owned(), "hakase".to_owned())]);
        resource.extend(pairs(env, "OTEL_RESOURCE_ATTRIBUTES"));
        resource
            .extend(env.get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.to_owned())));
        let captures_content = is("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
        Ok(Some(Self { endpoint, headers: headers(env)?, resource, captures_content }))
    }

    /// Returns the collector's address without its path, which may hold a key.
    pub fn origin(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }
}

/// Returns the credentials among the headers.
pub(super) fn secrets(env: &Environment) -> Vec<String> {
    let values = HEADERS.iter().flat_map(|name| pairs(env, name));
    let secret = values.filter(|(name, value)| !secret_parts(name, value).is_empty());
    // A scheme such as "Bearer" may come before the credential.
    secret.filter_map(|(_, value)| value.rsplit(' ').next().map(str::to_owned)).collect()
}

fn headers(env: &Environment) -> Result<HeaderMap, String> {
    let Some(variable) = first_set(env, HEADERS) else { return Ok(HeaderMap::new()) };
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers = pairs(env, variable).map(header).collect::<Option<HeaderMap>>();
    headers
        .filter(|headers| !headers.is_empty())
        .ok_or(format!("{variable} must be a list such as name=value,other=value"))
}

fn first_set(env: &Environment, names: [&'static str; 2]) -> Option<&'static str> {
    names.into_iter().find(|name| env.get(name).is_some())
}

/// Reads a variable of the form `name=value,name=value`, whose values are percent-encoded.
fn pairs<'a>(env: &'a Environment, variable: &str) -> impl Iterator<Item = (String, String)> + use<'a> {
    let written = env.get(variable).unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
    written.map(|(name, value)| {
        (name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
    })
}
