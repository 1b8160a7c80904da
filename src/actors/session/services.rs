//! Builds the services that the tools use in one workspace. A run has them for its own, and for each sub-agent's
//! worktree.

use std::path::Path;
use std::sync::Arc;

use dashmap::DashMap;

use super::channel::SessionChannel;
use super::language_server;
use super::registry::ActorRegistry;
use crate::actors::supervision::{ChildSet, off_thread};
use crate::config::{Config, Environment};
use crate::extraction::Extractor;
use crate::hooks::{BackgroundHooks, HookRunner};
use crate::journal::{self, FeedUpdate, SessionJournal};
use crate::mcp::Servers;
use crate::messages::{AgentId, Event, Outcome, Timestamp};
use crate::sandbox::{KeeperPool, Sandbox, SandboxBackend};
use crate::tools::{CatalogSearch, Kernels, LanguageServers, Library, ToolServices};
use crate::undo::Tracker;
use crate::web::{Fetcher, Searcher};
use crate::workspace::Overview;

/// The parts that the services of all a run's workspaces share.
pub struct ServiceBuilder {
    pub env: Environment,
    pub backend: SandboxBackend,
    pub log: SessionJournal,
    pub registry: Arc<ActorRegistry>,
    pub channel: Arc<SessionChannel>,
    pub actors: ChildSet,
    pub kernels: Arc<Kernels>,
    pub keeper_pool: KeeperPool,
    pub background_hooks: BackgroundHooks,
}

/// The services of the worktrees that a run's sub-agents have open.
pub struct Isolation {
    pub builder: ServiceBuilder,
    /// The settings of the run's own workspace.
    pub config: Arc<Config>,
    pub open: DashMap<AgentId, Arc<ToolServices>>,
}

impl Isolation {
    pub fn new(builder: ServiceBuilder, config: Arc<Config>) -> Self {
        Self { builder, config, open: DashMap::new() }
    }

    pub fn services_of(&self, agent: &AgentId) -> Option<Arc<ToolServices>> {
        self.open.get(agent).map(|services| services.clone())
    }

    pub fn all_services(&self) -> Vec<Arc<ToolServices>> {
        self.open.iter().map(|services| services.clone()).collect()
    }
}

impl ServiceBuilder {
    pub fn sandbox(&self, config: &Config, workspace: &Path) -> Sandbox {
        let home = self.log.journal().home();
        Sandbox::new(self.backend.clone(), config, &self.env, home, (self.log.session(), workspace))
    }

    /// Builds the services of a workspace. `servers` gives the MCP servers, once the agents' files are known.
    /// `sub_agent` is the one whose worktree this is.
    pub async fn build(
        &self,
        config: &Arc<Config>,
        workspace: &Path,
        search: CatalogSearch,
        sub_agent: Option<&AgentId>,
        servers: impl FnOnce(&Library) -> Servers,
    ) -> journal::Result<ToolServices> {
        let journal = self.log.journal();
        let session = self.log.session();
        let (sandbox, library, overview) =
            self.open_library(config.clone(), search, self.sandbox(config, workspace)).await;
        let sandbox = Arc::new(sandbox);

        let mut language_servers = config.library.language_servers.servers(&self.env);
        for (server, agent) in language_servers.iter_mut().zip(sub_agent.into_iter().cycle()) {
            server.name = format!("{}@{agent}", server.name);
        }
        let actors = self.actors.clone();
        let start_actor = Box::new(move |server| actors.add(language_server::child(server)));
        let outcome = self.registry.outcome.subscribe();
        let progress = (self.registry.clone(), session.clone());
        let preview = (self.channel.clone(), session.clone());
        Ok(ToolServices {
            language_servers: LanguageServers::new(language_servers, sandbox.paths.workspace(), start_actor),
            hooks: HookRunner::new(config, &self.env, &self.log, &sandbox, self.background_hooks.clone())
                .into(),
            unsent_answers: Default::default(),
            will_be_resumed: Box::new(move || {
                outcome.borrow().as_ref().is_some_and(Outcome::leaves_work_to_resume)
            }),
            tracker: Tracker::new(journal, session, &sandbox.paths, sandbox.listing.clone(), config.undo)?,
            started_at: Timestamp::now(),
            shells: Default::default(),
            log: self.log.clone(),
            servers: servers(&library),
            sandbox,
            library,
            keeper_pool: self.keeper_pool.clone(),
            secrets: config.secrets.clone(),
            extractor: Extractor::new(journal.home(), &config.secrets),
            kernels: self.kernels.clone(),
            web: Fetcher::new(&config.network),
            searcher: Searcher::new(&config.search, &config.network),
            progress: Box::new(move |agent, text| {
                let (registry, session) = &progress;
                registry.show_status(session, agent, text);
            }),
            preview: Box::new(move |agent, kind| {
                let (channel, session) = &preview;
                channel.send(FeedUpdate::live(Event::now(session, Some(agent), kind)));
            }),
            overview,
            image_decode_lock: Default::default(),
            edit_lock: Default::default(),
        })
    }

    /// Looks at the workspace, waits for the skills, and opens their folders in the sandbox. That must not hold up the
    /// other sessions of this process.
    async fn open_library(
        &self,
        config: Arc<Config>,
        search: CatalogSearch,
        mut sandbox: Sandbox,
    ) -> (Sandbox, Library, Overview) {
        let env = self.env.clone();
        let home = self.log.journal().home().clone();
        off_thread(move || {
            let overview =
                Overview::of(sandbox.paths.workspace(), &env, &|path| sandbox.paths.is_closed(path));
            let (library, paths) = Library::open(&config, &env, &home, search, sandbox.paths);
            sandbox.paths = paths;
            (sandbox, library, overview)
        })
        .await
    }
}
