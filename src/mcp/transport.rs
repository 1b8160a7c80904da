//! Opens a session with a server: starts its process or connects to its address, and performs the handshake.

use std::collections::VecDeque;

use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, IntoTransport, StreamableHttpClientTransport};
use tokio::time::{Duration, Instant, timeout};

use super::http::{self, Client};
use super::legacy_sse::LegacySse;
use super::listener::Listener;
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

/// The reason why a server did not start.
pub struct StartFailure {
    pub reason: String,
    /// The HTTP status with which it has refused. A refusal in JSON-RPC counts as 400.
    pub status: Option<u16>,
}

impl StartFailure {
    pub fn is_about_rights(&self) -> bool {
        matches!(self.status, Some(401 | 403))
    }
}

impl From<String> for StartFailure {
    fn from(reason: String) -> Self {
        Self { reason, status: None }
    }
}

/// Opens a session in whichever protocol the server speaks.
///
/// A server at an address is asked for the newer protocol first. A process gets the older handshake first, since some of
/// those crash on a request that they do not know. The oldest transport is tried if the address takes no posts.
pub async fn open<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
) -> Result<(Session, ServerProcess<'a>), StartFailure> {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    if let Transport::Http { is_legacy_sse: false, .. } = transport {
        let either = ClientLifecycleMode::Auto {
            preferred_versions: preferred_versions.clone(),
            legacy_version: None,
        };
        match attempt(server, transport, report, either).await {
            Err(failure) if !failure.is_about_rights() => {}
            settled => return settled,
        }
    }
    let failure = match attempt(server, transport, report, ClientLifecycleMode::Initialize).await {
        Err(failure) => failure,
        opened => return opened,
    };
    let mut transport = transport.clone();
    let mode = match (failure.status, &mut transport) {
        (Some(404 | 405), Transport::Http { is_legacy_sse, .. }) => {
            *is_legacy_sse = !*is_legacy_sse;
            ClientLifecycleMode::Initialize
        }
        (Some(400), Transport::Stdio { .. }) => ClientLifecycleMode::Discover { preferred_versions },
        _ => return Err(failure),
    };
    let second_try = attempt(server, &transport, report, mode).await;
    second_try.map_err(|second| if second.is_about_rights() { second } else { failure })
}

/// Tries to open a session in one mode.
async fn attempt<'a>(
    server: &Server,
    transport: &Transport,
    report: &'a (dyn Fn(Report) + Sync),
    mode: ClientLifecycleMode,
) -> Result<(Session, ServerProcess<'a>), StartFailure> {
    let listener = server.listener.clone();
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
            return Err(format!("its \"cwd\", {}, is no folder", folder.display()).into());
        }
        Transport::Stdio { program: path, args, env, folder } => {
            let spec = ProcessSpec { program: path, args, env, folder, ..ProcessSpec::default() };
            let started = server.keeper_pool.start_duplex(spec).await;
            let (process, stream) = started.map_err(|error| format!("it could not be started: {error}"))?;
            program.process = Some(process);
            let transport = RequestLimit::new(IntoTransport::<RoleClient, _, _>::into_transport(stream));
            tokio::select! {
                opened = listener.serve_with_lifecycle(transport, mode) => opened,
                end = program.end() => return Err(end.into()),
            }
        }
        Transport::Http { url, headers, is_legacy_sse, .. } => {
            let client =
                Client { http: server.clients.for_url(&url)?, authorization: server.authorization.clone() };
            let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            if is_legacy_sse {
                let connected = LegacySse::connect(client, &url, headers).await;
                let transport = connected.map_err(|error| StartFailure {
                    reason: describe(server, &error),
                    status: http::status_of(&error),
                })?;
                listener.serve_with_lifecycle(RequestLimit::new(transport), mode).await
            } else {
                let settings =
                    StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
                listener
                    .serve_with_lifecycle(StreamableHttpClientTransport::with_client(client, settings), mode)
                    .await
            }
        }
    };
    Err(match opened {
        Ok(session) => return Ok((session, program)),
        Err(ClientInitializeError::JsonRpcError(error)) => StartFailure {
            reason: format!("it refused to start a session: {}", one_line(&error.message, 200)),
            status: Some(400),
        },
        Err(ClientInitializeError::TransportError { error, .. }) if program.process.is_none() => {
            StartFailure { reason: explain(server, &error), status: status_of(&error) }
        }
        Err(error) => program.end_or(one_line(&error.to_string(), 200)).await.into(),
    })
}

/// Returns the HTTP status of the server's answer, if there was one.
pub fn status_of(error: &DynamicTransportError) -> Option<u16> {
    http::status_of(error.error.downcast_ref()?)
}

/// Describes a transport error for the user.
pub fn explain(server: &Server, error: &DynamicTransportError) -> String {
    error
        .error
        .downcast_ref()
        .map_or_else(|| one_line(&error.error.to_string(), 200), |error| describe(server, error))
}

fn describe(server: &Server, error: &http::Error) -> String {
    let login = format!("`hakase mcp login {}`", server.settings.name);
    match (http::status_of(error), error) {
        (Some(status @ (401 | 403)), _) if server.authorization.is_none() => {
            format!("it answered {status}; check the token in its \"headers\"")
        }
        (_, StreamableHttpError::InsufficientScope(_)) => {
            format!("it answered 403, and wants more rights; grant them with {login}")
        }
        (Some(status @ (401 | 403)), _) => {
            format!("it answered {status}; sign in with {login}, or give it a token in \"headers\"")
        }
        (Some(status @ (404 | 405)), _) => {
            format!("it answered {status}; \"url\" must be its MCP endpoint, often /mcp")
        }
        (Some(status), _) => format!("it answered {status}"),
        (_, StreamableHttpError::Client(error)) => format!("it cannot be reached: {}", root_cause(error)),
        _ => one_line(&error.to_string(), 200),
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
