//! Holds a run's language servers, and starts each inside the sandbox when a tool first needs it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ToolContext;
use crate::config::LanguageServerConfig;
use crate::lsp::{LanguageServer, Launch};
use crate::sandbox::{Network, ProcessSpec};

/// Starts the actor of a language server.
type StartActor = Box<dyn Fn(Arc<LanguageServer>) + Send + Sync>;

pub struct LanguageServers {
    servers: Vec<Arc<LanguageServer>>,
    start_actor: StartActor,
    /// The names of the servers that have an actor.
    started: Mutex<HashSet<String>>,
}

impl LanguageServers {
    pub fn new(configs: Vec<LanguageServerConfig>, workspace: &Path, start_actor: StartActor) -> Self {
        let servers = configs.into_iter().map(|config| Arc::new(LanguageServer::new(config, workspace)));
        Self { servers: servers.collect(), start_actor, started: Mutex::default() }
    }

    pub fn all(&self) -> &[Arc<LanguageServer>] {
        &self.servers
    }

    /// Returns the server for a file, with the file's language.
    pub(super) fn of_file(&self, path: &Path) -> Option<(&Arc<LanguageServer>, &str)> {
        self.servers.iter().find_map(|server| Some((server, server.config.language_of(path)?)))
    }

    pub(super) fn note_changed(&self, path: &Path) {
        self.servers.iter().for_each(|server| server.note_changed(path));
    }
}

impl ToolContext {
    /// Gives a server its actor, and returns the way to start its process. The error completes a sentence about the
    /// server.
    ///
    /// A server runs the project's code, such as build scripts and plugins, so it needs the rights of a command. It
    /// cannot write in the workspace, which is why undo and the git guard need not watch it.
    pub(super) async fn launch_of(&self, server: &Arc<LanguageServer>) -> Result<Launch, String> {
        let services = &self.services;
        if !self.may_run_own_programs() || !self.unaccepted_gaps().await.is_ok_and(|gaps| gaps.is_empty()) {
            return Err("needs the right to run commands without asking".to_owned());
        }
        let config = &server.config;
        let spec = ProcessSpec {
            program: services.library.env.expand_tilde(&config.command),
            args: config.args.clone(),
            folder: self.paths().workspace().to_owned(),
            env: config.env.clone().into_iter().collect(),
            ..ProcessSpec::default()
        };
        let spec =
            services.sandbox.confine(spec, &services.sandbox.read_only_permit(), Network::AsSet, Vec::new());
        let spec = spec.map_err(|error| format!("could not be started: {error}"))?;
        if services.language_servers.started.lock().insert(config.name.clone()) {
            (services.language_servers.start_actor)(server.clone());
        }
        Ok(Launch { keeper_pool: services.keeper_pool.clone(), spec })
    }
}
