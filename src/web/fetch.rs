//! Fetches an address that a model chose, through the guard.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::LOCATION;
use reqwest::{Response, Url};

use super::guard::{Blocked, Verdict, judge_addresses, judge_url};
use super::{Clients, read_body, root_cause};
use crate::config::Network;

const MAX_REDIRECTS: usize = 10;
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Blocked(#[from] Blocked),
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("it took more than {} seconds", TIME_LIMIT.as_secs())]
    Slow,
    #[error("{0}")]
    Connection(String),
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        Self::Connection(root_cause(&error))
    }
}

pub struct Fetcher {
    allow_hosts: Vec<String>,
    has_proxy: bool,
    open: Clients,
    guarded: Clients,
}

impl Fetcher {
    pub fn new(network: &Network) -> Self {
        let proxies = [&network.http_proxy, &network.https_proxy].into_iter().flatten();
        let proxies: Vec<String> = proxies.filter_map(|url| url.host_str().map(str::to_owned)).collect();
        Self {
            allow_hosts: network.allow_hosts.clone(),
            has_proxy: !proxies.is_empty(),
            open: Clients::new(network),
            guarded: Clients::new(network).resolving_with(Arc::new(PublicOnly { proxies })),
        }
    }

    /// The body at `url`, if it has at most `limit` bytes.
    pub async fn get(&self, url: Url, limit: usize) -> Result<Vec<u8>, FetchError> {
        let download = async {
            let response = self.follow(url).await?;
            if response.content_length().is_some_and(|length| length > limit as u64) {
                return Err(FetchError::TooLarge(limit));
            }
            Some(read_body(response, limit).await?)
                .filter(|body| body.len() <= limit)
                .ok_or(FetchError::TooLarge(limit))
        };
        tokio::time::timeout(TIME_LIMIT, download).await.unwrap_or(Err(FetchError::Slow))
    }

    async fn follow(&self, mut url: Url) -> Result<Response, FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            let client = self.clients_for(&url).await?.for_url(&url).map_err(FetchError::Connection)?;
            let response = client.get(url.clone()).send().await?;
            let location =
                response.headers().get(LOCATION).map(|place| String::from_utf8_lossy(place.as_bytes()));
            match location.and_then(|place| url.join(&place).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_success() => return Ok(response),
                _ => return Err(FetchError::Status(response.status())),
            }
        }
        Err(FetchError::Redirects)
    }

    async fn clients_for(&self, url: &Url) -> Result<&Clients, Blocked> {
        let Verdict::Depends(name) = judge_url(url, &self.allow_hosts)? else { return Ok(&self.open) };
        // A proxy makes the connection itself, so our own lookup is all that there is to judge.
        if self.has_proxy {
            judge_addresses(&name, look_up(&name).await.into_iter().flatten().map(|address| address.ip()))?;
        }
        Ok(&self.guarded)
    }
}

/// Judges the very addresses that the connection uses, so a name cannot change its answer in between.
struct PublicOnly {
    proxies: Vec<String>,
}

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let is_proxy = self.proxies.iter().any(|proxy| proxy == name.as_str());
        Box::pin(async move {
            let addresses = look_up(name.as_str()).await?;
            if !is_proxy {
                judge_addresses(name.as_str(), addresses.iter().map(SocketAddr::ip))?;
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

async fn look_up(name: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((name, 0)).await?.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_leads_to_this_machine_is_refused_when_connecting() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url =
            Url::parse(&format!("http://localhost:{}/", listener.local_addr().unwrap().port())).unwrap();
        let client = Fetcher::new(&Network::default()).guarded.for_url(&url).unwrap();
        let error = FetchError::from(client.get(url).send().await.unwrap_err());
        assert!(error.to_string().contains("web.allow_hosts"), "{error}");
        assert!(listener.accept().is_err());
    }
}
