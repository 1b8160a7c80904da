//! Fetches an address that a model chose. The address and each redirect must pass the address guard.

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

use super::guard::{Blocked, Verdict, check_addresses, check_url};
use super::{Clients, read_body, root_cause};
use crate::config::{Network, WebLimits};
use crate::messages::text::size;

const MAX_REDIRECTS: usize = 10;
const ACCEPT_PAGES: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

/// The fields of a form.
pub type Form = Vec<(String, String)>;

/// Why a fetch failed. The messages are for the model.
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
    TimedOut(Duration),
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

/// An HTTP client for addresses that a model chose. Its cookies last as long as it does, and are not stored.
pub struct Fetcher {
    pub limits: WebLimits,
    allow_hosts: Vec<String>,
    has_proxy: bool,
    /// The clients for pages. They leave `deflate` to [`decompress`].
    pages: ClientPair,
    files: ClientPair,
    /// The clients for archives. They do not decode gzip, since a server may label an archive as if it had
    /// been compressed only for the transfer.
    archives: ClientPair,
    hosts: DashMap<String, Arc<Semaphore>>,
}

struct ClientPair {
    /// The clients for hosts in `web.allow_hosts`. Only these present the client certificate.
    listed: Clients,
    /// The clients for all other hosts. They connect only to public addresses.
    guarded: Clients,
}

/// A successful response whose body is still to be read. It counts towards its host's limit on concurrent
/// requests.
pub struct PendingResponse {
    response: Response,
    timeout: Duration,
    deadline: Instant,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Fetcher {
    pub fn new(network: &Network) -> Self {
        let proxies = [&network.http_proxy, &network.https_proxy].into_iter().flatten();
        let proxies: Vec<String> = proxies.filter_map(|url| url.host_str().map(str::to_owned)).collect();
        let has_proxy = !proxies.is_empty();
        let resolver = Arc::new(PublicOnlyResolver { proxies });
        let jar = Arc::new(Jar::default());
        let anonymous = Network { identity_files: Vec::new(), ..network.clone() };
        let pair = |gzip: bool, deflate: bool| {
            let same_jar = jar.clone();
            let jar = jar.clone();
            let resolver = resolver.clone();
            ClientPair {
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

    /// Requests a page. If there is a `form`, it is posted.
    pub async fn open_page(&self, url: Url, form: Option<Form>) -> Result<PendingResponse, FetchError> {
        self.open(url, form, (ACCEPT, ACCEPT_PAGES)).await
    }

    /// Requests a file, and asks for its bytes as the server has them.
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
            let verdict = check_url(&url, &self.allow_hosts)?;
            let queued = Instant::now();
            let permit = self.acquire_host_permit(&url).await;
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
            let response = timeout_at(deadline, send).await.unwrap_or(Err(FetchError::TimedOut(timeout)))?;
            let status = response.status();
            let location = response.headers().get(LOCATION);
            match location.and_then(|value| url.join(&String::from_utf8_lossy(value.as_bytes())).ok()) {
                Some(next) if status.is_redirection() => {
                    if !matches!(status.as_u16(), 307 | 308) {
                        form = None;
                    }
                    url = next;
                }
                _ if status.is_success() => {
                    return Ok(PendingResponse { response, timeout, deadline, _permit: permit });
                }
                _ => return Err(FetchError::Status(status)),
            }
        }
        Err(FetchError::Redirects)
    }

    /// Waits until the host has fewer requests under way than it may.
    pub(super) async fn acquire_host_permit(&self, url: &Url) -> Option<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(self.limits.per_host));
        let semaphore = self.hosts.entry(url.host_str()?.to_owned()).or_insert_with(new).clone();
        semaphore.acquire_owned().await.ok()
    }

    async fn clients_for<'a>(&self, verdict: Verdict, pair: &'a ClientPair) -> Result<&'a Clients, Blocked> {
        match verdict {
            Verdict::Listed => return Ok(&pair.listed),
            // A proxy makes the connection itself, so only a separate lookup can be checked.
            Verdict::NeedsLookup(name) if self.has_proxy => {
                check_addresses(
                    &name,
                    look_up(&name).await.into_iter().flatten().map(|address| address.ip()),
                )?;
            }
            Verdict::NeedsLookup(_) | Verdict::Allowed => {}
        }
        Ok(&pair.guarded)
    }
}

impl PendingResponse {
    /// Returns the address at which the redirects ended.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    /// Returns a header's value, or an empty string if the header is missing.
    pub fn header(&self, name: HeaderName) -> String {
        let value = self.response.headers().get(name);
        value.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).unwrap_or_default()
    }

    pub fn length(&self) -> Option<u64> {
        self.response.content_length()
    }

    /// Reads the whole body. Fails if it has more than `limit` bytes once it is decompressed.
    pub async fn body(self, limit: usize) -> Result<Vec<u8>, FetchError> {
        let too_large = FetchError::TooLarge(limit as u64);
        if self.length().is_some_and(|length| length > limit as u64) {
            return Err(too_large);
        }
        let encoding = self.header(CONTENT_ENCODING).trim().to_lowercase();
        let body = timeout_at(self.deadline, read_body(self.response, limit)).await;
        let mut body = body.map_err(|_| FetchError::TimedOut(self.timeout))??;
        if body.len() <= limit {
            let broken = |error| FetchError::Connection(format!("its {encoding} data is broken: {error}"));
            body = decompress(&encoding, body, limit).map_err(broken)?;
        }
        if body.len() <= limit { Ok(body) } else { Err(too_large) }
    }

    /// Reads the next chunk of the body. The time limit applies to each chunk, not to the whole body.
    pub async fn next_chunk(&mut self) -> Result<Option<bytes::Bytes>, FetchError> {
        Ok(tokio::time::timeout(self.timeout, self.response.chunk())
            .await
            .map_err(|_| FetchError::TimedOut(self.timeout))??)
    }
}

/// A DNS resolver that refuses private addresses. It checks the very addresses that the connection uses, so a
/// name cannot change its answer between the check and the connection.
struct PublicOnlyResolver {
    proxies: Vec<String>,
}

impl Resolve for PublicOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let is_proxy = self.proxies.iter().any(|proxy| proxy == name.as_str());
        Box::pin(async move {
            let addresses = look_up(name.as_str()).await?;
            if !is_proxy {
                check_addresses(name.as_str(), addresses.iter().map(SocketAddr::ip))?;
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Decompresses what browsers accept and reqwest does not: `deflate` without its zlib frame, and other
/// spellings of `gzip`. Stops once it has more than `limit` bytes.
fn decompress(encoding: &str, body: Vec<u8>, limit: usize) -> std::io::Result<Vec<u8>> {
    let read = |reader: &mut dyn Read| {
        let mut decompressed = Vec::new();
        reader.take(limit as u64 + 1).read_to_end(&mut decompressed).map(|_| decompressed)
    };
    match encoding {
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
