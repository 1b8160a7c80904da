//! Opens a session with a server: starts its process or connects to its address, and performs the handshake.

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
const MAX_LINES_PER_SECOND: usize = 50;
const LINES_KEPT: usize = 3;
/// How long to wait for a process to exit after its output has closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub type Session = RunningService<RoleClient, Listener>;

/// The client's handler, which passes on the server's notice that its tools have changed.
#[derive(Clone, Default)]
pub struct Listener(pub Arc<Notify>);

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let client_info = Implementation::new("hakase", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), client_info)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

/// A server's process, if it has one, and what that prints on standard error.
pub struct ServerProcess<'a> {
    process: Option<Process>,
    report: &'a (dyn Fn(Report) + Sync),
    redactor: Redactor,
    partial_line: String,
    last_lines: VecDeque<String>,
    /// When the current second began, for the limit on logged lines.
    second_start: Instant,
    lines_this_second: usize,
}

/// Opens a session. Most servers speak the older protocol, and some of those crash on a request that they do
/// not know. So the newer protocol, which has no handshake, is tried only if the server refuses the
/// handshake.
pub async fn open<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
) -> Result<(Session, ServerProcess<'a>), String> {
    let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match attempt(server, transport, report, ClientLifecycleMode::Initialize).await {
        Err((reason, true)) => attempt(server, transport, report, newer).await.map_err(|_| reason),
        opened => opened.map_err(|(reason, _)| reason),
    }
}

/// Tries to open a session in one mode. The error also says whether the server refused the request.
async fn attempt<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
    mode: ClientLifecycleMode,
) -> Result<(Session, ServerProcess<'a>), (String, bool)> {
    let mut program = ServerProcess {
        process: None,
        report,
        redactor: server.secrets.redactor(),
        partial_line: String::new(),
        last_lines: VecDeque::new(),
        second_start: Instant::now(),
        lines_this_second: 0,
    };
    let opened = match transport.clone() {
        Transport::Stdio { folder, .. } if !folder.is_dir() => {
            return Err((format!("its \"cwd\", {}, is no folder", folder.display()), false));
        }
        Transport::Stdio { program: path, args, env, folder } => {
            let spec = ProcessSpec { program: path, args, env, folder, ..ProcessSpec::default() };
            let started = server.keeper_pool.start_duplex(spec).await;
            let (process, stream) =
                started.map_err(|error| (format!("it could not be started: {error}"), false))?;
            program.process = Some(process);
            let transport = RequestLimit::new(IntoTransport::<RoleClient, _, _>::into_transport(stream));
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

/// Returns the HTTP status of the server's answer, if there was one.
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

/// Describes a transport error for the user.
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

impl ServerProcess<'_> {
    /// Logs what the process prints until it ends, and returns how it ended. This never returns if there is
    /// no process, and is safe to cancel.
    pub async fn end(&mut self) -> String {
        loop {
            let Some(process) = &mut self.process else { return std::future::pending().await };
            match process.next().await {
                Output::Printed(_, bytes) => self.log(&bytes, false),
                Output::Ended { exit, .. } => {
                    self.log(b"\n", true);
                    let last_output: Vec<&str> = self.last_lines.iter().map(String::as_str).collect();
                    let last_output = if last_output.is_empty() {
                        String::new()
                    } else {
                        format!(": {}", one_line(&last_output.join(" "), 400))
                    };
                    return match exit {
                        crate::sandbox::Exit::NotStarted(_) => format!("it {exit}; check its \"command\""),
                        _ => format!("it ended ({exit}){last_output}"),
                    };
                }
            }
        }
    }

    /// Returns how the process ended if it does so soon, or else `reason`. An exit says more about the cause
    /// than a closed connection does.
    pub async fn end_or(&mut self, reason: String) -> String {
        if self.process.is_none() {
            reason
        } else {
            timeout(EXIT_TIMEOUT, self.end()).await.unwrap_or(reason)
        }
    }

    fn log(&mut self, bytes: &[u8], is_last: bool) {
        let text = std::mem::take(&mut self.partial_line) + &self.redactor.push_bytes(bytes, is_last);
        let (lines, rest) = text.rsplit_once('\n').unwrap_or(("", &text));
        self.partial_line = clip(rest, LINE_CHARS).into_owned();
        if self.second_start.elapsed() >= Duration::from_secs(1) {
            self.second_start = Instant::now();
            self.lines_this_second = 0;
        }
        for line in lines
            .lines()
            .map(|line| clip(line.trim_end(), LINE_CHARS).into_owned())
            .filter(|line| !line.is_empty())
        {
            self.lines_this_second += 1;
            match self.lines_this_second {
                ..MAX_LINES_PER_SECOND => (self.report)(Report::Logged(line.clone())),
                MAX_LINES_PER_SECOND => {
                    (self.report)(Report::Logged("(the rest of this second's lines are left out)".to_owned()))
                }
                _ => {}
            }
            self.last_lines.drain(..self.last_lines.len().saturating_sub(LINES_KEPT - 1));
            self.last_lines.push_back(line);
        }
    }
}
