//! Opens a session with a server: starts its process or reaches its address, and shakes hands.

use std::collections::VecDeque;
use std::sync::Arc;

use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, timeout};

use super::http::Client;
use super::request_limit::RequestLimit;
use super::{Report, Server};
use crate::config::{Redactor, Transport};
use crate::messages::text::{clip, one_line};
use crate::sandbox::{Output, Process, ProcessSpec};
use crate::web::root_cause;

const LINE_CHARS: usize = 1_000;
const LINES_A_SECOND: usize = 50;
const LINES_KEPT: usize = 3;
/// For a process whose output has closed to exit too.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub type Session = RunningService<RoleClient, Listener>;

/// Hears that the tools have changed.
#[derive(Clone, Default)]
pub struct Listener(pub Arc<Notify>);

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let ourselves = Implementation::new("hakase", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), ourselves)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

/// A server's process, if it has one, and what that prints on standard error.
pub struct Program<'a> {
    process: Option<Process>,
    report: &'a (dyn Fn(Report) + Sync),
    redactor: Redactor,
    unfinished: String,
    last_lines: VecDeque<String>,
    /// When the current second began, and the lines in it.
    rate: (Instant, usize),
}

/// Most servers speak the older protocol, and some of those die of a request that they do not know. So the
/// newer one, which has no handshake, is tried only if the server turns the handshake down.
pub async fn open<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
) -> Result<(Session, Program<'a>), String> {
    let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match attempt(server, transport, report, ClientLifecycleMode::Initialize).await {
        Err((reason, true)) => attempt(server, transport, report, newer).await.map_err(|_| reason),
        opened => opened.map_err(|(reason, _)| reason),
    }
}

/// The error also says whether the server turned the request down.
async fn attempt<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
    mode: ClientLifecycleMode,
) -> Result<(Session, Program<'a>), (String, bool)> {
    let mut program = Program {
        process: None,
        report,
        redactor: server.secrets.redactor(),
        unfinished: String::new(),
        last_lines: VecDeque::new(),
        rate: (Instant::now(), 0),
    };
    let opened = match transport.clone() {
        Transport::Stdio { folder, .. } if !folder.is_dir() => {
            return Err((format!("its \"cwd\", {}, is no folder", folder.display()), false));
        }
        Transport::Stdio { program: path, args, env, folder } => {
            let job = ProcessSpec { program: path, args, env, folder, ..ProcessSpec::default() };
            let started = server.keeper_pool.converse(job).await;
            let (process, line) =
                started.map_err(|error| (format!("it could not be started: {error}"), false))?;
            program.process = Some(process);
            let transport = RequestLimit::new(IntoTransport::<RoleClient, _, _>::into_transport(line));
            tokio::select! {
                opened = Listener::default().serve_with_lifecycle(transport, mode) => opened,
                end = program.end() => return Err((end, false)),
            }
        }
        Transport::Http { url, headers } => {
            let client = server.clients.for_url(&url).map_err(|problem| (problem, false))?;
            let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            let settings =
                StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
            Listener::default()
                .serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(Client(client), settings),
                    mode,
                )
                .await
        }
    };
    Err(match opened {
        Ok(session) => return Ok((session, program)),
        Err(ClientInitializeError::JsonRpcError(error)) => {
            (format!("it refused to start a session: {}", one_line(&error.message, 200)), true)
        }
        Err(ClientInitializeError::TransportError { error, .. }) if program.process.is_none() => {
            (explain(&error), status_of(&error) == Some(400))
        }
        Err(error) => (program.end_or(one_line(&error.to_string(), 200)).await, false),
    })
}

/// Of the server's answer, if there was one.
pub fn status_of(error: &DynamicTransportError) -> Option<u16> {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>()? {
        StreamableHttpError::HttpStatus(answer) => Some(answer.status),
        StreamableHttpError::UnexpectedServerResponse(text) => {
            text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
        }
        StreamableHttpError::AuthRequired(_) => Some(401),
        StreamableHttpError::InsufficientScope(_) => Some(403),
        _ => None,
    }
}

pub fn explain(error: &DynamicTransportError) -> String {
    match (status_of(error), error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>()) {
        (Some(status @ (401 | 403)), _) => {
            format!("it answered {status}; give it a token in \"headers\" (OAuth is not supported)")
        }
        (Some(status @ (404 | 405)), _) => {
            format!(
                "it answered {status}; \"url\" must be its streamable HTTP endpoint, often /mcp, and not an /sse one"
            )
        }
        (Some(status), _) => format!("it answered {status}"),
        (_, Some(StreamableHttpError::Client(error))) => {
            format!("it cannot be reached: {}", root_cause(error))
        }
        _ => one_line(&error.error.to_string(), 200),
    }
}

impl Program<'_> {
    /// Logs what it prints until it ends, and says how it did. Safe to cancel.
    pub async fn end(&mut self) -> String {
        loop {
            let Some(process) = &mut self.process else { return std::future::pending().await };
            match process.next().await {
                Output::Printed(_, bytes) => self.log(&bytes, false),
                Output::Ended { exit, .. } => {
                    self.log(b"\n", true);
                    let said: Vec<&str> = self.last_lines.iter().map(String::as_str).collect();
                    let said = if said.is_empty() {
                        String::new()
                    } else {
                        format!(": {}", one_line(&said.join(" "), 400))
                    };
                    return match exit {
                        crate::sandbox::Exit::NotStarted(_) => format!("it {exit}; check its \"command\""),
                        _ => format!("it ended ({exit}){said}"),
                    };
                }
            }
        }
    }

    /// A process that ends says more about why than its closed connection does.
    pub async fn end_or(&mut self, reason: String) -> String {
        if self.process.is_none() {
            reason
        } else {
            timeout(EXIT_TIMEOUT, self.end()).await.unwrap_or(reason)
        }
    }

    fn log(&mut self, bytes: &[u8], is_last: bool) {
        let text = std::mem::take(&mut self.unfinished) + &self.redactor.push_bytes(bytes, is_last);
        let (lines, rest) = text.rsplit_once('\n').unwrap_or(("", &text));
        self.unfinished = clip(rest, LINE_CHARS).into_owned();
        if self.rate.0.elapsed() >= Duration::from_secs(1) {
            self.rate = (Instant::now(), 0);
        }
        for line in lines
            .lines()
            .map(|line| clip(line.trim_end(), LINE_CHARS).into_owned())
            .filter(|line| !line.is_empty())
        {
            self.rate.1 += 1;
            match self.rate.1 {
                ..LINES_A_SECOND => (self.report)(Report::Logged(line.clone())),
                LINES_A_SECOND => {
                    (self.report)(Report::Logged("(the rest of this second's lines are left out)".to_owned()))
                }
                _ => {}
            }
            self.last_lines.drain(..self.last_lines.len().saturating_sub(LINES_KEPT - 1));
            self.last_lines.push_back(line);
        }
    }
}
