//! Fetches an address that a model chose, through the guard.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::cookie::Jar;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, HeaderName, LOCATION};
use reqwest::{Response, StatusCode, Url};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::guard::{Blocked, Verdict, judge_addresses, judge_url};
use super::{Clients, read_body, root_cause};
use crate::config::{Network, WebLimits};
use crate::messages::text::size;

const MAX_REDIRECTS: usize = 10;
const PAGES_FIRST: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

/// The fields of a form.
pub type Form = Vec<(String, String)>;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Blocked(#[from] Blocked),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("it is larger than {}", size(*.0))]
    TooLarge(u64),
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("it timed out after {} s (web.timeout_seconds)", .0.as_secs())]
    Slow(Duration),
    #[error("{0}")]
    Connection(String),
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let cause = root_cause(&error);
        Self::Connection(match () {
            () if cause.contains("UnknownIssuer") => {
                format!("{cause}; the user can name a private CA in ca_file")
            }
            () if cause.contains("CertificateRequired") => {
                format!("{cause}; the user can set web.client_cert, and list the host in web.allow_hosts")
            }
            () => cause,
        })
    }
}

/// Cookies last as long as this does, and are not stored.
pub struct Fetcher {
    pub limits: WebLimits,
    allow_hosts: Vec<String>,
    has_proxy: bool,
    /// Leaves `deflate` to [`unpack`].
    pages: Pair,
    files: Pair,
    /// For archives, which a server may label as if it had only packed them for the way.
    archives: Pair,
    hosts: DashMap<String, Arc<Semaphore>>,
}

struct Pair {
    /// Only these present the client certificate.
    listed: Clients,
    guarded: Clients,
}

/// A successful response whose body is still to come. It holds one of its host's places.
pub struct PendingResponse {
    response: Response,
    timeout: Duration,
    deadline: Instant,
    _place: Option<OwnedSemaphorePermit>,
}

impl Fetcher {
    pub fn new(network: &Network) -> Self {
        let proxies = [&network.http_proxy, &network.https_proxy].into_iter().flatten();
        let proxies: Vec<String> = proxies.filter_map(|url| url.host_str().map(str::to_owned)).collect();
        let (has_proxy, resolver) = (!proxies.is_empty(), Arc::new(PublicOnly { proxies }));
        let (jar, anonymous) =
            (Arc::new(Jar::default()), Network { identity_files: Vec::new(), ..network.clone() });
        let pair = |gzip: bool, deflate: bool| {
            let (jar, same_jar, resolver) = (jar.clone(), jar.clone(), resolver.clone());
            Pair {
                listed: Clients::adjusted(network, move |builder| {
                    builder.gzip(gzip).deflate(deflate).cookie_provider(jar.clone())
                }),
                guarded: Clients::adjusted(&anonymous, move |builder| {
                    builder
                        .gzip(gzip)
                        .deflate(deflate)
                        .cookie_provider(same_jar.clone())
                        .dns_resolver(resolver.clone())
                }),
            }
        };
        Self {
            limits: network.limits,
            allow_hosts: network.allow_hosts.clone(),
            has_proxy,
            pages: pair(true, false),
            files: pair(true, true),
            archives: pair(false, true),
            hosts: DashMap::new(),
        }
    }

    /// A `form` is posted.
    pub async fn open_page(&self, url: Url, form: Option<Form>) -> Result<PendingResponse, FetchError> {
        self.open(url, form, (ACCEPT, PAGES_FIRST)).await
    }

    /// Asks for the bytes as the server has them.
    pub async fn open_file(&self, url: Url) -> Result<PendingResponse, FetchError> {
        self.open(url, None, (ACCEPT_ENCODING, "identity")).await
    }

    async fn open(
        &self,
        mut url: Url,
        mut form: Option<Form>,
        header: (HeaderName, &str),
    ) -> Result<PendingResponse, FetchError> {
        let timeout = self.limits.timeout;
        let mut deadline = Instant::now() + timeout;
        for _ in 0..=MAX_REDIRECTS {
            let verdict = judge_url(&url, &self.allow_hosts)?;
            let (queued, place) = (Instant::now(), self.place_at(&url).await);
            deadline += queued.elapsed();
            let send = async {
                let pair = match header.0 {
                    ACCEPT => &self.pages,
                    _ if is_archive(&url) => &self.archives,
                    _ => &self.files,
                };
                let client =
                    self.clients_for(verdict, pair).await?.for_url(&url).map_err(FetchError::Connection)?;
                let request =
                    form.as_ref().map_or(client.get(url.clone()), |form| client.post(url.clone()).form(form));
                Ok(request.header(&header.0, header.1).send().await?)
            };
            let response = timeout_at(deadline, send).await.unwrap_or(Err(FetchError::Slow(timeout)))?;
            let (status, location) = (response.status(), response.headers().get(LOCATION));
            match location.and_then(|place| url.join(&String::from_utf8_lossy(place.as_bytes())).ok()) {
                Some(next) if status.is_redirection() => {
                    form.take_if(|_| !matches!(status.as_u16(), 307 | 308));
                    url = next;
                }
                _ if status.is_success() => {
                    return Ok(PendingResponse { response, timeout, deadline, _place: place });
                }
                _ => return Err(FetchError::Status(status)),
            }
        }
        Err(FetchError::Redirects)
    }

    /// Waits until the host has fewer requests under way than it may.
    pub(super) async fn place_at(&self, url: &Url) -> Option<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(self.limits.per_host));
        let places = self.hosts.entry(url.host_str()?.to_owned()).or_insert_with(new).clone();
        places.acquire_owned().await.ok()
    }

    async fn clients_for<'a>(&self, verdict: Verdict, pair: &'a Pair) -> Result<&'a Clients, Blocked> {
        match verdict {
            Verdict::Listed => return Ok(&pair.listed),
            // A proxy makes the connection itself, so our own lookup is all that there is to judge.
            Verdict::Depends(name) if self.has_proxy => {
                judge_addresses(
                    &name,
                    look_up(&name).await.into_iter().flatten().map(|address| address.ip()),
                )?;
            }
            Verdict::Depends(_) | Verdict::Allowed => {}
        }
        Ok(&pair.guarded)
    }
}

impl PendingResponse {
    /// Where the redirects have led.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    /// Empty if there is none.
    pub fn header(&self, name: HeaderName) -> String {
        let value = self.response.headers().get(name);
        value.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).unwrap_or_default()
    }

    pub fn length(&self) -> Option<u64> {
        self.response.content_length()
    }

    /// The whole body, if it has at most `limit` bytes once unpacked.
    pub async fn body(self, limit: usize) -> Result<Vec<u8>, FetchError> {
        let too_large = FetchError::TooLarge(limit as u64);
        if self.length().is_some_and(|length| length > limit as u64) {
            return Err(too_large);
        }
        let packing = self.header(CONTENT_ENCODING).trim().to_lowercase();
        let body = timeout_at(self.deadline, read_body(self.response, limit)).await;
        let mut body = body.map_err(|_| FetchError::Slow(self.timeout))??;
        if body.len() <= limit {
            let broken = |error| FetchError::Connection(format!("its {packing} data is broken: {error}"));
            body = unpack(&packing, body, limit).map_err(broken)?;
        }
        if body.len() <= limit { Ok(body) } else { Err(too_large) }
    }

    /// The next piece of the body. Only silence times out.
    pub async fn piece(&mut self) -> Result<Option<bytes::Bytes>, FetchError> {
        Ok(tokio::time::timeout(self.timeout, self.response.chunk())
            .await
            .map_err(|_| FetchError::Slow(self.timeout))??)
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

/// What browsers accept and reqwest does not: `deflate` without its zlib frame, and other spellings of `gzip`. Stops
/// once it has more than `limit` bytes.
fn unpack(packing: &str, body: Vec<u8>, limit: usize) -> std::io::Result<Vec<u8>> {
    let read = |reader: &mut dyn Read| {
        let mut unpacked = Vec::new();
        reader.take(limit as u64 + 1).read_to_end(&mut unpacked).map(|_| unpacked)
    };
    match packing {
        "gzip" | "x-gzip" => read(&mut MultiGzDecoder::new(&*body)),
        "deflate" => read(&mut ZlibDecoder::new(&*body)).or_else(|_| read(&mut DeflateDecoder::new(&*body))),
        _ => Ok(body),
    }
}

fn is_archive(url: &Url) -> bool {
    url.path()
        .rsplit_once('.')
        .is_some_and(|(_, ending)| matches!(ending.to_lowercase().as_str(), "gz" | "tgz"))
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
        let client = Fetcher::new(&Network::default()).pages.guarded.for_url(&url).unwrap();
        let error = FetchError::from(client.get(url).send().await.unwrap_err());
        assert!(error.to_string().contains("web.allow_hosts"), "{error}");
        assert!(listener.accept().is_err());
    }
}
