//! Asks a search service, and tells a refusal from a search with no results.

use dom_query::Document;
use reqwest::{StatusCode, Url};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::extract::{is_nested_too_deeply, text_of};
use super::{Clients, FetchError, Fetcher, read_body, root_cause};
use crate::config::{Backend, Network, Search};
use crate::messages::text::{head, one_line};

const MAX_HITS: usize = 10;
/// The longest query that all of the services accept.
const MAX_QUERY_CHARS: usize = 400;
const MAX_REPLY_BYTES: usize = 4 << 20;

/// One search result.
#[derive(Debug, PartialEq)]
pub struct Hit {
    pub title: String,
    pub url: String,
    pub snippet: String,
    /// When the page was published, if the service says so.
    pub date: Option<String>,
}

// How recent the results of a search must be. The model would pay for a doc comment in every request.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    Week,
    Month,
    Year,
}

impl Period {
    fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// Returns the parameter by which this service is asked for the period.
    fn parameter(self, backend: Backend) -> (&'static str, String) {
        let initial = head(self.name(), 1);
        match backend {
            Backend::DuckDuckGo => ("df", initial.to_owned()),
            Backend::Brave => ("freshness", format!("p{initial}")),
            Backend::SearXng | Backend::Tavily => ("time_range", self.name().to_owned()),
        }
    }
}

/// A client for the configured search service.
pub struct Searcher {
    settings: Search,
    clients: Clients,
}

impl Searcher {
    pub fn new(settings: &Search, network: &Network) -> Self {
        Self { settings: settings.clone(), clients: Clients::for_service(network) }
    }

    /// Runs a search, within the time limit and the per-host limit of `fetcher`. The error is for the model.
    pub async fn search(
        &self,
        query: &str,
        period: Option<Period>,
        fetcher: &Fetcher,
    ) -> Result<Vec<Hit>, String> {
        let backend = self.settings.backend;
        if query.is_empty() || query.chars().count() > MAX_QUERY_CHARS {
            return Err(format!("A query has 1 to {MAX_QUERY_CHARS} characters. Give a few keywords."));
        }
        let _permit = fetcher.acquire_host_permit(&self.settings.endpoint).await;
        let limit = fetcher.limits.timeout;
        let reply = tokio::time::timeout(limit, self.ask(query, period)).await;
        let hits = reply.unwrap_or_else(|_| Err(FetchError::TimedOut(limit).to_string())).and_then(
            |(status, body)| {
                if backend == Backend::DuckDuckGo {
                    parse_html_results(status, &body)
                } else {
                    parse_json_results(backend, status, &body)
                }
            },
        );
        let mut hits =
            hits.map_err(|cause| format!("The search on {} did not take place: {cause}.", backend.name()))?;
        hits.retain(|hit| Url::parse(&hit.url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")));
        hits.truncate(MAX_HITS);
        Ok(hits)
    }

    async fn ask(&self, query: &str, period: Option<Period>) -> Result<(StatusCode, String), String> {
        let Search { backend, endpoint, key } = &self.settings;
        let client = self.clients.for_url(endpoint)?;
        let url = endpoint.clone();
        let key = key.as_ref().map(ExposeSecret::expose_secret).ok_or("it needs a key in web.search.api_key");
        let period = period.map(|period| period.parameter(*backend));
        let parameters = Vec::from_iter([("q", query.to_owned())].into_iter().chain(period.clone()));
        let request = match backend {
            Backend::DuckDuckGo => client.post(url).form(&parameters),
            Backend::SearXng => client.get(url).query(&parameters).query(&[("format", "json")]),
            Backend::Brave => (client.get(url).query(&parameters).query(&[("count", MAX_HITS)]))
                .header("accept", "application/json")
                .header("x-subscription-token", key?),
            Backend::Tavily => {
                let mut body = json!({"query": query, "max_results": MAX_HITS, "search_depth": "basic"});
                if let Some((name, value)) = period {
                    body[name] = value.into();
                }
                client
                    .post(url)
                    .bearer_auth(key?)
                    .header("content-type", "application/json")
                    .body(body.to_string())
            }
        };
        let response =
            request.send().await.map_err(|error| format!("it cannot be reached: {}", root_cause(&error)))?;
        let status = response.status();
        match read_body(response, MAX_REPLY_BYTES).await.map_err(|error| root_cause(&error))? {
            body if body.len() > MAX_REPLY_BYTES => {
                Err(FetchError::TooLarge(MAX_REPLY_BYTES as u64).to_string())
            }
            body => Ok((status, String::from_utf8_lossy(&body).into_owned())),
        }
    }
}

const BLOCKED: &str = "it was blocked by a bot check or a rate limit, which says nothing about the topic. Read sources \
                       that you know with fetch_url, and report the block: the user can set another web.search.backend";

/// Reads the results from DuckDuckGo's HTML page.
fn parse_html_results(status: StatusCode, html: &str) -> Result<Vec<Hit>, String> {
    let page = Document::from(if is_nested_too_deeply(html) { "" } else { html });
    let is_challenge =
        page.select("form#challenge-form, [class*=anomaly-modal], [id*=anomaly-modal]").exists();
    if is_challenge || matches!(status.as_u16(), 202 | 403 | 418 | 429) {
        return Err(BLOCKED.to_owned());
    } else if !status.is_success() {
        return Err(FetchError::Status(status).to_string());
    }
    let results = page.select(".web-result:not(.result--ad), .result:not(.result--ad)");
    let hits = results.iter().filter_map(|result| {
        let link = result.select("a.result__a");
        let url = Url::parse("https://duckduckgo.com/").ok()?.join(&link.attr("href")?).ok()?;
        let target =
            url.query_pairs().find(|(name, _)| name == "uddg").map(|(_, target)| target.into_owned());
        let date = day_of(&result.select(".result__extras__url > span:not([class])").text());
        Some(Hit {
            date,
            ..hit(&link.text(), &target.unwrap_or(url.into()), &result.select(".result__snippet").text())
        })
    });
    match hits.collect::<Vec<_>>() {
        hits if hits.is_empty() && !page.select("#links, .no-results").exists() => {
            Err("its answer is no page of results; it may be blocked on this network".to_owned())
        }
        hits => Ok(hits),
    }
}

/// Reads the results from the JSON answer of any other service.
fn parse_json_results(backend: Backend, status: StatusCode, body: &str) -> Result<Vec<Hit>, String> {
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let server_message =
        [&reply["detail"]["error"], &reply["error"]["detail"], &reply["error"], &reply["message"]];
    let server_message =
        server_message.into_iter().find_map(Value::as_str).map(|text| format!(" ({})", one_line(text, 200)));
    let refusal = |remedy: &str| {
        Err(format!("it answered {}{}{remedy}", status.as_u16(), server_message.unwrap_or_default()))
    };
    match (backend, status.as_u16()) {
        (_, 200..300) if reply.is_object() => {}
        (_, 200..300) => {
            return Err("its answer is not JSON; it may be blocked, or web.search.url is wrong".to_owned());
        }
        (Backend::SearXng, 403) => return refusal("; its settings.yml must list json under search.formats"),
        (Backend::SearXng, 429) => return Err(BLOCKED.to_owned()),
        (_, 401 | 403) => return refusal("; the user must check web.search.api_key"),
        (_, 402 | 432 | 433) => return refusal("; the key's quota is used up, so do not try again"),
        (_, 429) => return refusal(", a rate limit; search once at a time"),
        _ => return refusal(""),
    }
    let (results, snippet) = match backend {
        Backend::Brave => (&reply["web"]["results"], "description"),
        _ => (&reply["results"], "content"),
    };
    // Brave marks the query's words in HTML.
    let text = |value: &Value| match value.as_str().unwrap_or_default() {
        html if backend == Backend::Brave => text_of(html),
        text => text.to_owned(),
    };
    let hits: Vec<Hit> = (results.as_array().into_iter().flatten())
        .filter_map(|result| {
            let date = ["publishedDate", "published_date", "page_age", "age"]
                .iter()
                .find_map(|key| result[key].as_str());
            Some(Hit {
                date: date.and_then(day_of),
                ..hit(&text(&result["title"]), result["url"].as_str()?, &text(&result[snippet]))
            })
        })
        .collect();
    match reply["unresponsive_engines"].as_array().filter(|engines| !engines.is_empty() && hits.is_empty()) {
        Some(engines) => {
            Err(format!("its engines are blocked or down: {}", one_line(&json!(engines).to_string(), 300)))
        }
        None => Ok(hits),
    }
}

fn hit(title: &str, url: &str, snippet: &str) -> Hit {
    Hit {
        title: one_line(title, 200),
        url: one_line(url, 2_000),
        snippet: one_line(snippet, 400),
        date: None,
    }
}

/// Returns the day of a date that a service has given. Words such as "2 days ago" are kept as they are.
fn day_of(date: &str) -> Option<String> {
    let date = one_line(date, 40);
    let iso = chrono::NaiveDate::parse_and_remainder(&date, "%F").map(|(day, _)| day);
    let day = iso.or_else(|_| chrono::DateTime::parse_from_rfc2822(&date).map(|time| time.date_naive()));
    Some(day.map_or(date.clone(), |day| day.to_string())).filter(|day| !day.is_empty())
}
