//! The MCP client. A [`Server`] outlives its connections, so callers keep their handle across restarts.
//!
//! `transport` opens a session, `connection` keeps it running, and `tool_list` fetches its tools. They
//! publish the server's status in a watch channel, on which `call` waits for a live connection. `offerings` lists
//! its resources and prompts. `login` signs the user in, and `oauth` keeps the tokens.

mod call;
mod connection;
mod http;
mod legacy_sse;
mod listener;
mod login;
mod oauth;
mod offerings;
mod output;
mod request_limit;
mod tool_list;
mod transport;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rmcp::{Peer, RoleClient};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

pub use call::LiveConnection;
pub use connection::Report;
pub use listener::Elicitation;
use listener::Listener;
pub use oauth::Authorization;
pub use offerings::Prompt;
pub use output::Output;
pub use tool_list::Tool;

use crate::config::{Environment, McpConfig, McpConnectionConfig, McpServer, Secrets, Transport};
use crate::messages::{AgentDefinition, Role, ServerState, ServerView};
use crate::sandbox::KeeperPool;
use crate::web::Clients;

/// How long after a server's start a model call waits for its tools.
pub const STARTUP_WAIT: Duration = Duration::from_secs(3);
/// How long a server has to take a cancellation before it may be shut down.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// All the configured MCP servers.
#[derive(Clone, Default)]
pub struct Servers(Arc<[Arc<Server>]>);

/// One configured MCP server and its current status.
pub struct Server {
    pub settings: McpServer,
    /// The tool prefixes of other servers that begin with this server's prefix.
    overlapping_prefixes: Vec<String>,
    status: watch::Sender<Status>,
    /// A call that finds the connection dead notifies this.
    connection_lost: Notify,
    /// The user's sign-in, for a server at an address whose settings give it no token.
    pub authorization: Option<Authorization>,
    listener: Listener,
    /// When this server was first started.
    started_at: Mutex<Instant>,
    answers: AtomicU64,
    /// The page that the server's browser is on, if it has a browser.
    page: Mutex<Option<String>>,
    keeper_pool: KeeperPool,
    clients: Clients,
    secrets: Secrets,
    /// The calls that are in flight, and their cancellations. Shutdown waits for these before it stops the server.
    calls: TaskTracker,
    /// The tasks that close sessions and renew tokens, which shutdown waits for after it has stopped the server.
    cleanup_tasks: TaskTracker,
}

#[derive(Clone)]
struct Status {
    state: ServerState,
    reason: String,
    /// The tools as they were last listed. They are kept through a restart.
    tools: Option<Arc<[Tool]>>,
    has_resources: bool,
    peer: Option<Peer<RoleClient>>,
    /// A counter that grows when `tools` changes.
    revision: u64,
}

impl Servers {
    /// Returns the servers for new settings. Those whose settings are unchanged are reused, and none is
    /// started.
    pub fn reconfigured(&self, config: &McpConfig, env: &Environment) -> Self {
        let renew = |settings: &McpServer| {
            let prefixes = config.servers.iter().map(McpServer::prefix);
            let overlapping_prefixes: Vec<String> = prefixes
                .filter(|other| other.starts_with(&settings.prefix()) && *other != settings.prefix())
                .collect();
            let same = |server: &&Arc<Server>| {
                (&server.settings.name, &server.settings.connection, &server.overlapping_prefixes)
                    == (&settings.name, &settings.connection, &overlapping_prefixes)
            };
            self.iter()
                .find(same)
                .cloned()
                .unwrap_or_else(|| Arc::new(Server::new(settings, overlapping_prefixes, config, env)))
        };
        Self(config.servers.iter().map(renew).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.0.iter()
    }

    /// Returns the servers that are connected, or soon will be.
    pub fn running(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.iter().filter(|server| matches!(server.state(), ServerState::Starting | ServerState::Ready))
    }

    /// Returns the servers that an agent may use.
    pub fn of<'a>(&'a self, agent: &AgentDefinition) -> impl Iterator<Item = &'a Arc<Server>> {
        self.iter().filter(move |server| server.serves(agent))
    }

    /// Starts those of an agent's servers that wait until they are needed.
    pub fn start_those_of(&self, agent: &AgentDefinition) {
        for server in self.of(agent).filter(|server| server.state() == ServerState::Idle) {
            *server.started_at.lock() = Instant::now();
            server.set_down(ServerState::Starting, "");
        }
    }

    /// Returns the server that a tool of this name would belong to.
    pub fn owner(&self, tool: &str, agent: &AgentDefinition) -> Option<&Arc<Server>> {
        let candidates = self.of(agent).filter(|server| tool.starts_with(&server.settings.prefix()));
        candidates.max_by_key(|server| (server.tool(tool).is_some(), server.settings.name.len()))
    }

    /// Returns a number that changes whenever the tools of this agent do.
    pub fn tools_revision(&self, agent: &AgentDefinition) -> u64 {
        self.of(agent).map(|server| server.status.borrow().revision).sum()
    }

    /// Returns whether a model call of this agent should wait for a server that has only just been started.
    pub fn should_wait_for_start(&self, agent: &AgentDefinition) -> bool {
        self.of(agent).any(|server| {
            server.state() == ServerState::Starting && server.started_at.lock().elapsed() < STARTUP_WAIT
        })
    }

    /// Waits until each of the agent's servers has started, has failed, or has used up [`STARTUP_WAIT`]. Returns the
    /// names of those that are still starting.
    pub async fn await_start(&self, agent: &AgentDefinition) -> Vec<String> {
        let deadline = |server: &Server| *server.started_at.lock() + STARTUP_WAIT;
        join_all(self.of(agent).map(|server| timeout_at(deadline(server), server.wait_for_first_attempt())))
            .await;
        let late = self.of(agent).filter(|server| server.state() == ServerState::Starting);
        late.map(|server| server.settings.name.clone()).collect()
    }

    pub fn views(&self) -> Vec<ServerView> {
        self.iter().map(|server| server.view()).collect()
    }

    /// Starts each server, and returns their states once each has answered or failed, or after `time_limit`.
    /// The servers are then stopped.
    pub async fn probe(&self, time_limit: Duration) -> Vec<ServerView> {
        let views = {
            let running = join_all(self.iter().map(|server| server.run(&|_| {})));
            let tried = tokio::time::timeout(
                time_limit,
                join_all(self.iter().map(|server| server.wait_for_first_attempt())),
            );
            // Dropping `running` stops the servers, so it must live until their states are read.
            let running = std::pin::pin!(running);
            let tried = std::pin::pin!(tried);
            futures_util::future::select(running, tried).await;
            self.views()
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), self.wait_for_exit()).await;
        let final_view = |view: ServerView| match view.state {
            ServerState::Restarting => ServerView { state: ServerState::Failed, ..view },
            _ => view,
        };
        views.into_iter().map(final_view).collect()
    }

    /// Waits until the servers have taken the cancellations of the calls that were stopped. A remote task whose
    /// cancellation is cut off would run on with nobody waiting for it.
    pub async fn wait_for_cancellations(&self) {
        let deadline = Instant::now() + CANCEL_WAIT;
        for server in self.iter() {
            server.calls.close();
            let _ = timeout_at(deadline, server.calls.wait()).await;
        }
    }

    /// Waits until the servers' processes have ended and their sessions are closed.
    pub async fn wait_for_exit(&self) {
        for server in self.iter() {
            server.cleanup_tasks.close();
            tokio::join!(server.cleanup_tasks.wait(), server.keeper_pool.shut_down());
        }
    }
}

impl Server {
    fn new(
        settings: &McpServer,
        overlapping_prefixes: Vec<String>,
        config: &McpConfig,
        env: &Environment,
    ) -> Self {
        let (state, reason) = match &settings.connection {
            Ok(connection) if connection.is_on_demand => {
                (ServerState::Idle, "it starts when its agent does".to_owned())
            }
            Ok(_) => (ServerState::Starting, String::new()),
            Err(unused) => unused.clone(),
        };
        let cleanup_tasks = TaskTracker::new();
        let authorization =
            match (settings.connection.as_ref().map(|connection| &connection.transport), &config.home) {
                (Ok(Transport::Http { url, headers, oauth, .. }), Some(home))
                    if !headers.contains_key("authorization") =>
                {
                    Some(Authorization::new(
                        url,
                        oauth,
                        home,
                        &config.network,
                        &config.secrets,
                        &cleanup_tasks,
                    ))
                }
                _ => None,
            };
        Self {
            settings: settings.clone(),
            overlapping_prefixes,
            authorization,
            listener: Listener::default(),
            status: watch::Sender::new(Status {
                state,
                reason,
                tools: None,
                has_resources: false,
                peer: None,
                revision: 0,
            }),
            connection_lost: Notify::new(),
            started_at: Mutex::new(Instant::now()),
            answers: AtomicU64::new(0),
            page: Mutex::default(),
            keeper_pool: KeeperPool::new(env, &config.secrets).with_passed_variables(env, &config.sandbox),
            clients: Clients::for_service(&config.network),
            secrets: config.secrets.clone(),
            calls: TaskTracker::new(),
            cleanup_tasks,
        }
    }

    /// Returns how to connect to the server, or `None` if it is not to be started.
    pub fn connection_config(&self) -> Option<&McpConnectionConfig> {
        self.settings.connection.as_ref().ok()
    }

    pub fn state(&self) -> ServerState {
        self.status.borrow().state
    }

    /// Returns whether the server is not tried again before the next turn.
    pub fn has_given_up(&self) -> bool {
        matches!(self.state(), ServerState::Failed | ServerState::NeedsLogin)
    }

    pub fn has_resources(&self) -> bool {
        self.status.borrow().has_resources
    }

    /// Returns the questions that the server asks from now on, until the receiver is dropped.
    pub fn take_questions(&self) -> mpsc::UnboundedReceiver<Elicitation> {
        self.listener.take_questions()
    }

    /// Returns whether an agent gets this server. The roles in the user's settings decide that. Without any, an agent
    /// gets the server if it has the usual tools, or if its file names the server.
    fn serves(&self, agent: &AgentDefinition) -> bool {
        let is_named = || agent.servers.iter().any(|name| name == "*" || *name == self.settings.name);
        match self.connection_config().map(|config| config.roles.as_slice()) {
            None => false,
            Some([]) => agent.toolsets.is_none() || is_named(),
            Some(roles) => roles.iter().any(|role| agent.has_role(role)),
        }
    }

    /// Returns the server's tools, or `None` until it has listed them.
    pub fn tools(&self) -> Option<Arc<[Tool]>> {
        self.status.borrow().tools.clone()
    }

    pub fn tool(&self, name: &str) -> Option<Tool> {
        self.tools()?.iter().find(|tool| tool.spec.name == name).cloned()
    }

    /// Returns whether the server seems to control a browser, judged by its name and by the tools that it has
    /// listed.
    pub fn is_browser(&self) -> bool {
        let has_any =
            |name: &str, words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
        let is_named =
            has_any(&self.settings.name, &["browser", "playwright", "puppeteer", "lightpanda", "chrome"]);
        let is_browser_tool = |tool: &Tool| has_any(&tool.original_name, &["browser", "navigate", "goto"]);
        !self.has_given_up()
            && (is_named || self.tools().is_some_and(|tools| tools.iter().any(is_browser_tool)))
    }

    /// Returns how many calls the server has answered.
    pub fn answered_calls(&self) -> u64 {
        self.answers.load(Ordering::Relaxed)
    }

    /// Records the page that the server's browser is on, if `url` is given. Returns the last known page.
    pub fn track_page(&self, url: Option<&str>) -> Option<String> {
        let mut page = self.page.lock();
        *page = url.map(str::to_owned).or(page.take());
        page.clone()
    }

    pub fn view(&self) -> ServerView {
        let Status { state, reason, tools, .. } = self.status.borrow().clone();
        let no_answer = || format!("no answer after {} s", self.started_at.lock().elapsed().as_secs());
        let target =
            self.connection_config().map(|wiring| format!("{:?}", wiring.transport)).unwrap_or_default();
        ServerView {
            name: self.settings.name.clone(),
            state,
            reason: if state == ServerState::Starting { no_answer() } else { reason },
            target: self.secrets.hide(&target).into_owned(),
            roles: match self.connection_config().map(|config| config.roles.as_slice()) {
                Some([]) => vec![Role::orchestrator(), Role::WEB_RESEARCHER.into()],
                roles => roles.unwrap_or_default().to_vec(),
            },
            tools: tools.iter().flat_map(|tools| tools.iter()).map(|tool| tool.spec.name.clone()).collect(),
        }
    }

    /// Records that the server has no connection now, and why.
    pub fn set_down(&self, state: ServerState, reason: &str) {
        *self.page.lock() = None;
        let reason = self.secrets.hide(reason).into_owned();
        self.status.send_modify(|status| {
            status.state = state;
            status.reason = reason;
            status.peer = None;
            if matches!(state, ServerState::Failed | ServerState::NeedsLogin) {
                status.has_resources = false;
                status.tools = Some(Arc::default());
                status.revision += 1;
            }
        });
    }

    async fn wait_for_first_attempt(&self) {
        let _ = self.status.subscribe().wait_for(|status| status.state != ServerState::Starting).await;
    }
}
