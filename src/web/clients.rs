//! Builds HTTP clients that follow the network settings, each when it is first needed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, Identity, NoProxy, Proxy, Response, Url, redirect};

use crate::config::Network;

/// The addresses of this machine, which is never reached through a proxy.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

const MAX_REDIRECTS: usize = 5;

type Adjustment = Arc<dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync>;

/// A pair of HTTP clients with the same settings. Loading root certificates takes milliseconds, so plain HTTP
/// has a client without them.
pub struct Clients {
    network: Network,
    adjust: Adjustment,
    plain: OnceLock<Result<Client, String>>,
    secure: OnceLock<Result<Client, String>>,
}

impl Clients {
    /// Returns clients for a model's server. They follow no redirect, and use no compression, which would
    /// delay a stream.
    pub fn new(network: &Network) -> Self {
        let network = Network { identity_files: Vec::new(), ..network.clone() };
        Self::adjusted(&network, |builder| builder.no_gzip().no_deflate().no_brotli())
    }

    /// Returns clients for a search or MCP server. They follow a redirect only within the same origin, so
    /// that their headers reach no other server.
    pub fn for_service(network: &Network) -> Self {
        Self::adjusted(network, |builder| {
            builder.redirect(redirect::Policy::custom(|attempt| {
                let stays =
                    attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
                if stays && attempt.previous().len() <= MAX_REDIRECTS {
                    attempt.follow()
                } else {
                    attempt.stop()
                }
            }))
        })
    }

    /// Returns clients whose connections can be upgraded to a WebSocket, which HTTP/2 cannot do.
    pub fn for_upgrade(network: &Network) -> Self {
        Self::adjusted(network, ClientBuilder::http1_only)
    }

    /// Returns clients that follow redirects to any host. They are for a file at an address that the user
    /// gave, which may have moved.
    pub fn following_redirects(network: &Network) -> Self {
        let network = Network { identity_files: Vec::new(), ..network.clone() };
        Self::adjusted(&network, |builder| builder.redirect(redirect::Policy::limited(MAX_REDIRECTS)))
    }

    pub(super) fn adjusted(
        network: &Network,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static,
    ) -> Self {
        Self {
            network: network.clone(),
            adjust: Arc::new(adjust),
            plain: OnceLock::new(),
            secure: OnceLock::new(),
        }
    }

    /// Returns the client for this address, and builds it on first use.
    pub fn for_url(&self, url: &Url) -> Result<Client, String> {
        let is_secure = |url: &Url| url.scheme() == "https";
        let needs_roots = is_secure(url) || self.network.http_proxy.as_ref().is_some_and(is_secure);
        let client = if needs_roots { &self.secure } else { &self.plain };
        let setup_error = |error: Box<dyn std::error::Error>| {
            let cause = root_cause(&*error);
            format!(
                "HTTPS cannot be set up: {cause}. Install the system's CA certificates, or check \"ca_file\" and \"web.client_cert\"."
            )
        };
        client.get_or_init(|| self.build(needs_roots).map_err(setup_error)).clone()
    }

    fn build(&self, needs_roots: bool) -> Result<Client, Box<dyn std::error::Error>> {
        // This fails only when the provider is already installed.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange; the alternative, aws-lc, is a large C build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("hakase/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(30))
            .redirect(redirect::Policy::none())
            .no_proxy();
        let direct = || NoProxy::from_string(&format!("{LOOPBACK},{}", self.network.no_proxy));
        if let Some(url) = &self.network.http_proxy {
            builder = builder.proxy(Proxy::http(url.clone())?.no_proxy(direct()));
        }
        if let Some(url) = &self.network.https_proxy {
            builder = builder.proxy(Proxy::https(url.clone())?.no_proxy(direct()));
        }
        if let Some(pem) = self.network.identity().filter(|_| needs_roots) {
            builder = builder.identity(Identity::from_pem(pem?.as_bytes())?);
        }
        if !needs_roots {
            builder = builder.tls_certs_only([]);
        } else if let Some(pem) = self.network.certificates() {
            builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem?.as_bytes())?);
        }
        Ok((self.adjust)(builder).build()?)
    }
}

/// Reads a response's body, and stops once it has more than `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Returns the message of the innermost error, which says what happened. The outer errors repeat the address,
/// which may hold a credential.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
