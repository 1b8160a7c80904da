//! Tells other processes where an HTTP server listens, and starts one in the background.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Error, Result, Service};
use crate::config::Home;
use crate::sandbox::daemon::{self, Supervised};
use crate::sandbox::is_locked;

/// A running server.
#[derive(Clone, Deserialize, Serialize)]
pub struct ServerInfo {
    /// Its address on this machine.
    pub url: String,
    /// Its addresses behind a proxy or a tunnel.
    pub public_urls: Vec<String>,
    /// The folders in which a request may start work. The first is the default.
    pub workspaces: Vec<PathBuf>,
}

/// The file that describes this process's server. It counts for as long as it is locked.
pub struct ServerRecord {
    path: PathBuf,
    _lock: File,
}

impl Drop for ServerRecord {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Service {
    /// Makes a server known until the record is dropped, or this process dies.
    pub fn announce_server(&self, server: &ServerInfo) -> Result<ServerRecord> {
        self.require_user("serve")?;
        self.prepare_database()?;
        Home::create_private(&self.server_records())?;
        let path = self.server_records().join(std::process::id().to_string());
        let mut file = File::create(&path)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(server).map_err(std::io::Error::other)?)?;
        Ok(ServerRecord { path, _lock: file })
    }

    pub fn running_servers(&self) -> Vec<ServerInfo> {
        let records =
            fs::read_dir(self.server_records()).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| serde_json::from_slice(&fs::read(path).ok()?).ok();
        records.filter(|path| is_locked(path)).filter_map(read).collect()
    }

    /// Starts `hakase serve` with these arguments in the background. It is started again whenever it dies.
    pub async fn start_server(&self, mut arguments: Vec<String>) -> Result<ServerInfo> {
        self.require_user("web")?;
        self.prepare_database()?;
        let overrides = self.overrides();
        arguments.extend(overrides.model.map(|model| format!("--model={model}")));
        arguments.extend(overrides.config.map(|file| format!("--config={}", file.display())));
        daemon::start(&self.home, Supervised::Server, &arguments)?;
        self.wait_until(|service| !service.running_servers().is_empty()).await;
        self.running_servers().pop().ok_or_else(|| {
            Error::Failed(format!(
                "the server did not start; {} says why",
                daemon::log_file(&self.home).display()
            ))
        })
    }

    fn server_records(&self) -> PathBuf {
        self.home.run().join("servers")
    }
}
