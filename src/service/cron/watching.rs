//! Reads what a job watches: runs its command in the sandbox, or fetches its page.

use std::path::Path;
use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::config::Config;
use crate::documents;
use crate::extraction::Extractor;
use crate::messages::text::{one_line, size, tail};
use crate::messages::{Grant, Watch, WatchKind};
use crate::sandbox::{Access, Exit, KeeperPool, Sandbox};
use crate::service::{Error, Result, Service};
use crate::web::{Fetcher, extract};

const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_BYTES: usize = 4 << 20;

/// What the user wants a job to watch.
#[derive(Serialize, Deserialize)]
pub struct WatchRequest {
    pub kind: WatchKind,
    /// With an empty source, the job watches nothing any more.
    pub source: String,
    /// The variables, as `$NAME`, and the closed paths that the command may read.
    pub needs: Vec<String>,
}

impl Service {
    pub(super) fn watch_for(
        &self,
        workspace: &Path,
        config: &Config,
        request: WatchRequest,
    ) -> Result<Watch> {
        let WatchRequest { kind, source, needs } = request;
        if config.secrets.occur_in(&source) {
            return Err(Error::Invalid(
                "the command holds a key; put that in a variable, and name it with --needs '$NAME'"
                    .to_owned(),
            ));
        }
        let paths = self.path_policy(workspace);
        let grant = |need: &String| match need.strip_prefix('$') {
            Some(name) => Ok(Grant::Variable(name.trim_matches(['{', '}']).to_owned())),
            None if !workspace.join(self.env.expand_tilde(need)).exists() => {
                // The shell may have put a variable's value here, so it is not shown.
                Err(Error::Invalid(
                    "--needs takes a path that exists, or a variable as '$NAME' in single quotes".to_owned(),
                ))
            }
            None => paths
                .grant_for(need, Access::Read)
                .map_err(|refusal| Error::Invalid(format!("--needs: {refusal}"))),
        };
        let grants = needs.iter().map(grant).collect::<Result<_>>()?;
        let watch = Watch { kind, source: source.trim().to_owned(), grants, is_agents: false };
        if kind == WatchKind::Each && watch.address().is_some() {
            return Err(Error::Invalid(
                "--each takes a command; fetch an address with `curl -fsS`".to_owned(),
            ));
        }
        Ok(watch)
    }

    /// Returns the source's text, with secrets hidden. An error completes a sentence that starts with the source.
    pub(in crate::service) async fn look(&self, workspace: &Path, watch: &Watch) -> Result<String> {
        let unusable = |error: Error| Error::Failed(format!("cannot be read, since {error}"));
        let config = self.config_for_turn(workspace).map_err(unusable)?;
        let keeper_pool = KeeperPool::new(&self.env, &config.secrets)
            .with_passed_variables(&self.env, &config.turn_config.sandbox);
        let read = async {
            match watch.address() {
                Some(address) => self.fetch_watched(&config, &keeper_pool, address, watch.is_agents).await,
                None => self.run_watched(&config, &keeper_pool, workspace, watch).await,
            }
        };
        let text = timeout(TIMEOUT, read).await;
        keeper_pool.shut_down().await;
        let text = text.map_err(|_| Error::Failed(format!("took longer than {} s", TIMEOUT.as_secs())))??;
        Ok(config.secrets.hide(&text).into_owned())
    }

    async fn fetch_watched(
        &self,
        config: &Config,
        keeper_pool: &KeeperPool,
        address: &str,
        is_agents: bool,
    ) -> Result<String> {
        let url = Url::parse(address).map_err(|error| Error::Failed(format!("is no address: {error}")))?;
        let mut network = config.network.clone();
        // The user may watch a page of their own network.
        network.allow_hosts.extend(url.host_str().filter(|_| !is_agents).map(str::to_owned));
        let extractor = Extractor::new(&self.home, &config.secrets);
        let page = extract::read(&Fetcher::new(&network), keeper_pool, &extractor, url).await;
        page.map(|page| page.text)
            .map_err(|cause| Error::Failed(format!("cannot be read: {}", config.secrets.hide(&cause))))
    }

    /// The command may run code that an agent has written, so it runs in the sandbox. An agent's own command also gets
    /// the workspace read-only, since undo does not follow it.
    async fn run_watched(
        &self,
        config: &Config,
        keeper_pool: &KeeperPool,
        workspace: &Path,
        watch: &Watch,
    ) -> Result<String> {
        let permit = |sandbox: &Sandbox| {
            if watch.is_agents { sandbox.read_only_permit() } else { sandbox.permit(&watch.grants) }
        };
        let ran = self.run_line(config, keeper_pool, workspace, &watch.source, permit, MAX_BYTES + 1).await;
        let (captured, sandbox) = ran.map_err(|error| Error::Failed(format!("cannot be run: {error}")))?;
        // This is how `grep` says that no line matches.
        let has_only_no_match =
            captured.exit == Exit::Code(1) && captured.stdout.is_empty() && captured.stderr.is_empty();
        if captured.exit != Exit::Code(0) && !has_only_no_match {
            let printed = sandbox.hide_secrets(&String::from_utf8_lossy(&captured.stderr));
            return Err(Error::Failed(format!(
                "ended with {}: {}",
                captured.exit,
                one_line(tail(&printed, 300), 300)
            )));
        }
        if captured.stdout.len() > MAX_BYTES {
            return Err(Error::Failed(format!(
                "printed more than {}; have it print only what matters",
                size(MAX_BYTES as u64)
            )));
        }
        let text = documents::decode(&captured.stdout)
            .unwrap_or_else(|_| captured.stdout.escape_ascii().to_string().replace("\\n", "\n"));
        Ok(sandbox.hide_secrets(&text))
    }
}
