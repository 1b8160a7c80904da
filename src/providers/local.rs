//! Runs llama.cpp's `llama-server` on loopback, for provider `local`.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use reqwest::Url;
use tokio::sync::{Mutex, MutexGuard, watch};

use super::{Observer, Progress};
use crate::config::{LocalModel, ModelSource, Network, Remote};
use crate::messages::Digest;
use crate::messages::text::{one_line, tail};
use crate::sandbox::{Exit, KeeperPool, Output, Process, ProcessSpec};
use crate::web::Clients;

/// How often the server is polled while it starts, since it does not announce that it is ready.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);
/// The time limit for starting. It leaves room for a large download on a slow connection.
const START_LIMIT: Duration = Duration::from_secs(3 * 3600);
const LOG_CHARS: usize = 4000;

#[derive(Clone, Debug, Default)]
enum ServerState {
    /// No call has needed it yet, as is usual for a fallback.
    #[default]
    NotRequested,
    Starting,
    Ready(Remote),
}

/// The queue of calls to the local server, which answers one call at a time. Queueing here, and not in the
/// server, lets a wait be told from a stall.
#[derive(Default)]
pub struct LocalQueue {
    state: watch::Sender<ServerState>,
    turn: Mutex<()>,
}

impl LocalQueue {
    /// Tells waiting and later calls where the server is.
    pub fn set_server(&self, remote: Remote) {
        self.state.send_replace(ServerState::Ready(remote));
    }

    /// Records that the server has ended, so that calls wait for the next one.
    pub fn forget_server(&self) {
        if self.ready_server().is_some() {
            self.state.send_replace(ServerState::Starting);
        }
    }

    /// Waits until some call needs the server.
    pub async fn wait_until_requested(&self) {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, ServerState::NotRequested)).await;
    }

    pub(super) fn ready_server(&self) -> Option<Remote> {
        if let ServerState::Ready(remote) = &*self.state.borrow() { Some(remote.clone()) } else { None }
    }

    /// Waits until the server is ready and free. The caller has it to itself while it holds the guard.
    pub(super) async fn take_turn(&self, observe: Observer<'_>) -> (Remote, MutexGuard<'_, ()>) {
        if self.turn.try_lock().is_err() {
            observe(Progress::Queued("waiting for its turn at the model"));
        }
        let turn = self.turn.lock().await;
        let mut changes = self.state.subscribe();
        loop {
            if let Some(remote) = self.ready_server() {
                return (remote, turn);
            }
            observe(Progress::Queued("waiting for llama-server to load the model"));
            self.state.send_replace(ServerState::Starting);
            let _ = changes.wait_for(|state| matches!(state, ServerState::Ready(_))).await;
        }
    }
}

/// A running server. Dropping it ends the process.
pub struct LocalServer {
    process: Process,
    /// The end of what it has printed, which explains a failure.
    log: String,
}

impl LocalServer {
    /// Starts the server, and waits until the model is loaded. `hub_token` gives access to gated
    /// repositories.
    pub async fn start(
        model: &LocalModel,
        keeper_pool: &KeeperPool,
        hub_token: Option<&str>,
    ) -> Result<(Self, Remote), String> {
        let cannot_start = |error: &dyn std::fmt::Display| {
            format!(
                "{} cannot be started: {error}. Install llama.cpp (from conda-forge or Homebrew), or set \
                 \"local.server\" to the path of llama-server",
                model.server.display()
            )
        };
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|probe| probe.local_addr());
        let port =
            port.map_err(|error| format!("no loopback port is free for llama-server: {error}"))?.port();
        let base_url =
            Url::parse(&format!("http://127.0.0.1:{port}/v1")).map_err(|error| error.to_string())?;
        // Other users of the machine, and pages in a browser, can reach loopback too.
        let key = Digest::random().map_err(|error| error.to_string())?.to_string();

        let mut env = vec![("LLAMA_API_KEY".to_owned(), key.clone())];
        if let (ModelSource::HuggingFace(_), Some(token)) = (&model.source, hub_token) {
            env.push(("HF_TOKEN".to_owned(), token.to_owned()));
        }
        let spec = ProcessSpec {
            program: model.server.clone(),
            args: arguments(model, port),
            folder: ".".into(),
            env,
            ..ProcessSpec::default()
        };
        let process = keeper_pool.start(&spec, true).await.map_err(|error| cannot_start(&error))?;
        let mut server = Self { process, log: String::new() };
        let exit = tokio::select! {
            exit = server.exit() => exit,
            healthy = tokio::time::timeout(START_LIMIT, healthy(&base_url)) => {
                healthy.map_err(|_| "llama-server was not ready after three hours")??;
                return Ok((server, Remote::at(base_url, key)));
            }
        };
        Err(match exit {
            Exit::NotStarted(error) => cannot_start(&error),
            _ => {
                format!("llama-server could not load {}: {}", describe(&model.source), server.error_summary())
            }
        })
    }

    /// Waits until the server ends, and returns the reason.
    pub async fn ended(mut self) -> String {
        match self.exit().await {
            Exit::Signal(signal) => format!("llama-server was killed by signal {signal}"),
            _ => format!("llama-server ended: {}", self.error_summary()),
        }
    }

    async fn exit(&mut self) -> Exit {
        loop {
            match self.process.next().await {
                Output::Printed(_, bytes) => {
                    self.log.push_str(&String::from_utf8_lossy(&bytes));
                    self.log = tail(&self.log, LOG_CHARS).to_owned();
                }
                Output::Ended { exit, .. } => return exit,
            }
        }
    }

    /// Returns the lines of the log that explain a failure. The first lines that mention an error give the
    /// cause; later ones only repeat that there was one.
    fn error_summary(&self) -> String {
        let is_error =
            |line: &&str| ["error", "failed"].iter().any(|word| line.to_lowercase().contains(word));
        let errors: Vec<&str> = self.log.lines().filter(is_error).take(2).collect();
        one_line(&if errors.is_empty() { tail(&self.log, 300).to_owned() } else { errors.join("; ") }, 500)
    }
}

fn arguments(model: &LocalModel, port: u16) -> Vec<String> {
    let source = if matches!(model.source, ModelSource::File(_)) { "-m" } else { "-hf" };
    let name = describe(&model.source);
    let port = port.to_string();
    let window = model.context_tokens.to_string();
    let fixed = [source, &name, "--host", "127.0.0.1", "--port", &port, "-c", &window, "-np", "1", "--jinja"];
    let mut arguments = Vec::from(fixed.map(str::to_owned));
    if let Some(template) = &model.chat_template {
        arguments.extend(["--chat-template-file".to_owned(), template.display().to_string()]);
    }
    arguments.extend(model.extra_args.iter().cloned());
    arguments
}

fn describe(source: &ModelSource) -> String {
    match source {
        ModelSource::File(path) => path.display().to_string(),
        ModelSource::HuggingFace(repository) => repository.clone(),
    }
}

async fn healthy(base_url: &Url) -> Result<(), String> {
    let client = Clients::new(&Network::default()).for_url(base_url)?;
    let mut url = base_url.clone();
    url.set_path("/health");
    while !client.get(url.clone()).send().await.is_ok_and(|response| response.status().is_success()) {
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
    Ok(())
}
