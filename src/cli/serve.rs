//! `hakase serve` and `hakase web`: run the daemon with the HTTP API and the dashboard, and open that dashboard.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;

use reqwest::Url;

use super::{Context, Error, Result, daemon};
use crate::sandbox::KeeperPool;
use crate::sandbox::daemon::Supervised;
use crate::server;
use crate::service::ServerInfo;
use crate::ui;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7465);

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    flags: ServerFlags,
    /// Start the server again whenever it dies
    #[arg(long, hide = true)]
    supervise: bool,
}

#[derive(clap::Args)]
pub struct ServerFlags {
    /// Listen on this address or port; port 0 picks a free one [default: 127.0.0.1:7465]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Let requests start work in this folder; may be repeated [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    workspace: Vec<PathBuf>,
    /// Also answer under this address of a proxy or a tunnel; may be repeated
    #[arg(long, value_name = "URL", value_parser = parse_origin)]
    public_url: Vec<String>,
}

#[derive(clap::Args)]
pub struct Web {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

impl Serve {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("serve")?;
        if self.supervise {
            context.supervise_daemon(Supervised::Server).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let workspaces = context.folders(&self.flags.workspace)?;
        let address = self.flags.listen.unwrap_or(DEFAULT_ADDRESS);
        let listener = TcpListener::bind(address).map_err(|error| {
            Error::Failed(format!(
                "the server cannot listen on {address}: {error}; choose another address with --listen"
            ))
        })?;
        let info = ServerInfo {
            url: local_url(listener.local_addr()?),
            public_urls: self.flags.public_url,
            workspaces,
        };
        let _record = context.announce_server(&info)?;
        // The server goes on even if nobody reads this.
        let _ = writeln!(io::stdout(), "{}", info.url);
        context.note(
            "`hakase web` opens the dashboard, and `hakase token create NAME` makes a token for a program",
        );
        if !address.ip().is_loopback() {
            context.warn("other machines can reach this address, and tokens travel to it unencrypted; put a proxy with TLS in front");
        }
        let task = server::task(&daemon::with_timed_notices(context), listener, info);
        daemon::run(context, Some(task)).await
    }
}

impl ServerFlags {
    pub fn is_any_given(&self) -> bool {
        self.listen.is_some() || !self.workspace.is_empty() || !self.public_url.is_empty()
    }

    /// Returns the arguments with which a process in another folder serves in the same way.
    pub fn arguments(&self, context: &Context) -> Result<Vec<String>> {
        let workspaces = context
            .folders(&self.workspace)?
            .into_iter()
            .map(|folder| format!("--workspace={}", folder.display()));
        let urls = self.public_url.iter().map(|url| format!("--public-url={url}"));
        Ok(self
            .listen
            .map(|address| format!("--listen={address}"))
            .into_iter()
            .chain(workspaces)
            .chain(urls)
            .collect())
    }
}

impl Web {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("web")?;
        let here = context.current_folder()?;
        let running =
            context.running_servers().into_iter().max_by_key(|server| server.workspaces.contains(&here));
        let server = match running {
            Some(server) => server,
            None => {
                let flags = ServerFlags {
                    listen: Some(free_address()?),
                    workspace: Vec::new(),
                    public_url: Vec::new(),
                };
                let server = context.start_server(flags.arguments(context)?).await?;
                context.note("the server now runs in the background, until `hakase daemon --stop`");
                server
            }
        };
        let code = context.create_sign_in_code()?;
        let link = |url: &str| format!("{url}/#code={code}");
        ui::print(&link(&server.url))?;
        for url in &server.public_urls {
            ui::print(&link(url))?;
        }
        context.note("the link signs one browser in, within ten minutes");
        if !server.workspaces.contains(&here) {
            context.note("that server cannot start work in this folder; `hakase serve --workspace` names those in which it can");
        }
        if !self.no_open && context.env.get("SSH_CONNECTION").is_none() {
            KeeperPool::new(&context.env, &context.secrets(context.home.path()))
                .open_in_browser(&link(&server.url));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns the usual address or, if that is taken, another. A server with a port of its own keeps it when it is
/// restarted.
fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind([DEFAULT_ADDRESS, (Ipv4Addr::LOCALHOST, 0).into()].as_slice())?.local_addr()
}

/// Returns the address at which a program on this machine reaches the server.
fn local_url(mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{address}")
}

/// A port alone means loopback.
fn parse_address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().ok();
    addresses
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6))
        .ok_or("give a port, or a host and a port, such as 127.0.0.1:7465")
}

fn parse_origin(text: &str) -> std::result::Result<String, &'static str> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    url.map(|url| url.origin().ascii_serialization())
        .ok_or("give an address with no path, such as https://hakase.example.com")
}
