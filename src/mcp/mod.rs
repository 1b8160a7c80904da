//! The MCP client. A [`Server`] outlives its connections, so callers keep their handle across restarts.

mod call;
mod connection;
mod http;
mod output;
mod request_limit;
mod tool_list;
mod transport;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::{Peer, RoleClient};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

pub use connection::Report;
pub use output::Output;
pub use tool_list::Tool;

use crate::config::{Environment, McpConfig, McpConnectionConfig, McpServer, Secrets};
use crate::messages::{Role, ServerState, ServerView};
use crate::sandbox::KeeperPool;
use crate::web::Clients;

/// How long after a server's start a model call waits for its tools.
pub const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Servers(Arc<[Arc<Server>]>);

pub struct Server {
    pub settings: McpServer,
    /// The prefixes of other servers' tools that begin with this one's.
    rivals: Vec<String>,
    status: watch::Sender<Status>,
    /// Rung by a call that has found the connection dead.
    broken: Notify,
    since: Instant,
    answers: AtomicU64,
    /// The page that its browser is on, if it has one.
    page: Mutex<Option<String>>,
    keeper_pool: KeeperPool,
    clients: Clients,
    secrets: Secrets,
    /// Connections that are being closed.
    farewells: TaskTracker,
}

#[derive(Clone)]
struct Status {
    state: ServerState,
    reason: String,
    /// As last listed, which holds through a restart.
    tools: Option<Arc<[Tool]>>,
    peer: Option<Peer<RoleClient>>,
    /// Grows when `tools` changes.
    edition: u64,
}

impl Servers {
    /// Keeps each of these whose settings are unchanged. None is started.
    pub fn renewed(&self, tooling: &McpConfig, env: &Environment) -> Self {
        let renew = |settings: &McpServer| {
            let prefixes = tooling.servers.iter().map(McpServer::prefix);
            let rivals: Vec<String> = prefixes
                .filter(|other| other.starts_with(&settings.prefix()) && *other != settings.prefix())
                .collect();
            let same = |server: &&Arc<Server>| {
                (&server.settings.name, &server.settings.wiring, &server.rivals)
                    == (&settings.name, &settings.wiring, &rivals)
            };
            self.iter()
                .find(same)
                .cloned()
                .unwrap_or_else(|| Arc::new(Server::new(settings, rivals, tooling, env)))
        };
        Self(tooling.servers.iter().map(renew).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.0.iter()
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = &Arc<Server>> {
        self.iter().filter(move |server| server.wiring().is_some_and(|wiring| wiring.roles.contains(&role)))
    }

    /// The server that a tool of this name would belong to.
    pub fn owner(&self, tool: &str, role: Role) -> Option<&Arc<Server>> {
        let candidates = self.of(role).filter(|server| tool.starts_with(&server.settings.prefix()));
        candidates.max_by_key(|server| (server.tool(tool).is_some(), server.settings.name.len()))
    }

    /// Changes whenever the tools of this role do.
    pub fn edition(&self, role: Role) -> u64 {
        self.of(role).map(|server| server.status.borrow().edition).sum()
    }

    /// Whether a model call of this role should wait for a server that has only just been started.
    pub fn are_awaited(&self, role: Role) -> bool {
        self.of(role)
            .any(|server| server.state() == ServerState::Starting && server.since.elapsed() < TIMEOUT)
    }

    /// Until they are no longer awaited. Returns the names of those that are still starting.
    pub async fn await_start(&self, role: Role) -> Vec<String> {
        join_all(self.of(role).map(|server| timeout_at(server.since + TIMEOUT, server.until_tried()))).await;
        let late = self.of(role).filter(|server| server.state() == ServerState::Starting);
        late.map(|server| server.settings.name.clone()).collect()
    }

    pub fn views(&self) -> Vec<ServerView> {
        self.iter().map(|server| server.view()).collect()
    }

    /// Starts each server, and ends them all once each has answered or failed, or after `patience`.
    pub async fn probe(&self, patience: Duration) -> Vec<ServerView> {
        let views = {
            let running = join_all(self.iter().map(|server| server.run(&|_| {})));
            let tried =
                tokio::time::timeout(patience, join_all(self.iter().map(|server| server.until_tried())));
            // Dropping `running` stops the servers, so it must outlive the look at them.
            let (running, tried) = (std::pin::pin!(running), std::pin::pin!(tried));
            futures_util::future::select(running, tried).await;
            self.views()
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), self.all_gone()).await;
        let final_word = |view: ServerView| match view.state {
            ServerState::Restarting => ServerView { state: ServerState::Failed, ..view },
            _ => view,
        };
        views.into_iter().map(final_word).collect()
    }

    /// Resolves once their processes have ended and their sessions are closed.
    pub async fn all_gone(&self) {
        for server in self.iter() {
            server.farewells.close();
            tokio::join!(server.farewells.wait(), server.keeper_pool.all_gone());
        }
    }
}

impl Server {
    fn new(settings: &McpServer, rivals: Vec<String>, tooling: &McpConfig, env: &Environment) -> Self {
        let (state, reason) = settings.wiring.clone().err().unwrap_or((ServerState::Starting, String::new()));
        Self {
            settings: settings.clone(),
            rivals,
            status: watch::Sender::new(Status { state, reason, tools: None, peer: None, edition: 0 }),
            broken: Notify::new(),
            since: Instant::now(),
            answers: AtomicU64::new(0),
            page: Mutex::default(),
            keeper_pool: KeeperPool::new(env, &tooling.secrets).passing(env, &tooling.sandbox),
            clients: Clients::for_service(&tooling.network),
            secrets: tooling.secrets.clone(),
            farewells: TaskTracker::new(),
        }
    }

    /// `None` if it is not to be started.
    pub fn wiring(&self) -> Option<&McpConnectionConfig> {
        self.settings.wiring.as_ref().ok()
    }

    pub fn state(&self) -> ServerState {
        self.status.borrow().state
    }

    /// `None` until it has listed them.
    pub fn tools(&self) -> Option<Arc<[Tool]>> {
        self.status.borrow().tools.clone()
    }

    pub fn tool(&self, name: &str) -> Option<Tool> {
        self.tools()?.iter().find(|tool| tool.spec.name == name).cloned()
    }

    /// By its tools or, until it has listed them, by its name.
    pub fn is_browser(&self) -> bool {
        let holds = |name: &str, words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
        let is_named =
            holds(&self.settings.name, &["browser", "playwright", "puppeteer", "lightpanda", "chrome"]);
        let drives = |tool: &Tool| holds(&tool.own_name, &["browser", "navigate", "goto"]);
        self.state() != ServerState::Failed
            && (is_named || self.tools().is_some_and(|tools| tools.iter().any(drives)))
    }

    /// The calls that it has answered.
    pub fn answers(&self) -> u64 {
        self.answers.load(Ordering::Relaxed)
    }

    /// Notes where its browser is, if that is known now. Returns where it was last known to be.
    pub fn browse(&self, url: Option<&str>) -> Option<String> {
        let mut page = self.page.lock().unwrap_or_else(PoisonError::into_inner);
        *page = url.map(str::to_owned).or(page.take());
        page.clone()
    }

    pub fn view(&self) -> ServerView {
        let Status { state, reason, tools, .. } = self.status.borrow().clone();
        let silence = || format!("no answer after {} s", self.since.elapsed().as_secs());
        let target = self.wiring().map(|wiring| format!("{:?}", wiring.transport)).unwrap_or_default();
        ServerView {
            name: self.settings.name.clone(),
            state,
            reason: if state == ServerState::Starting { silence() } else { reason },
            target: self.secrets.hide(&target).into_owned(),
            roles: self.wiring().map(|wiring| wiring.roles.clone()).unwrap_or_default(),
            tools: tools.iter().flat_map(|tools| tools.iter()).map(|tool| tool.spec.name.clone()).collect(),
        }
    }

    /// It has no connection now, for this reason.
    pub fn set_down(&self, state: ServerState, reason: &str) {
        *self.page.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let reason = self.secrets.hide(reason).into_owned();
        self.status.send_modify(|status| {
            (status.state, status.reason, status.peer) = (state, reason, None);
            if state == ServerState::Failed {
                (status.tools, status.edition) = (Some(Arc::default()), status.edition + 1);
            }
        });
    }

    async fn until_tried(&self) {
        let _ = self.status.subscribe().wait_for(|status| status.state != ServerState::Starting).await;
    }
}
