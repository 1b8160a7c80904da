//! Prepares a workspace on a worker: clones its repository, and rebuilds what a log does not carry.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::timeout;

use crate::fleet::{Base, Repository};
use crate::journal::Guard;
use crate::messages::text::{one_line, tail};
use crate::messages::{AgentId, Entry, MessageKind, SessionId};
use crate::sandbox::{Exit, KeeperPool, remove_tree};
use crate::service::{Error, Result, Service};

const TIME_LIMIT: Duration = Duration::from_secs(1_800);
const MAX_OUTPUT_BYTES: usize = 4 << 20;
const NEW_COPY: &str = "You are on a worker machine, in a copy of the workspace that was made just now. Files that git ignores \
                        were not copied, and no process from before runs here.";

impl Service {
    /// Clones a repository with the worker's own credentials. After a failure there is no workspace.
    pub(super) async fn clone_workspace(&self, repository: &Repository, workspace: &Path) -> Result<Base> {
        // An earlier worker may have been stopped in the middle of its clone.
        remove_tree(workspace);
        fs::create_dir_all(workspace)?;
        let secrets = self.secrets(workspace);
        let keeper_pool = KeeperPool::new(&self.env, &secrets);
        let git = async |arguments: &[&str]| keeper_pool.git(workspace, arguments, TIME_LIMIT).await;
        let cloned = async {
            git(&["clone", "--quiet", "--", &repository.url, "."]).await?;
            if let Some(reference) = &repository.reference {
                git(&["fetch", "--quiet", "--", "origin", reference]).await?;
                git(&["checkout", "--quiet", "--detach", "FETCH_HEAD"]).await?;
            }
            git(&["rev-parse", "HEAD"]).await
        };
        match cloned.await {
            Ok(commit) => Ok(Base { commit: Some(commit.trim().to_owned()), ..Base::default() }),
            Err(cause) => {
                remove_tree(workspace);
                let problem = format!(
                    "{} cannot be cloned: {cause}; start the task again under another name",
                    repository.url
                );
                Err(Error::Failed(secrets.hide(&problem).into_owned()))
            }
        }
    }

    /// Runs `fleet.setup` unless it has run in this copy of the workspace, and notes what the model must be told.
    pub(super) async fn set_up_workspace(&self, workspace: &Path) -> Result<()> {
        if self.notice_file().exists() {
            return Ok(());
        }
        let result = match self.fleet_config(workspace).ok().and_then(|config| config.setup) {
            None => String::new(),
            Some(line) => match self.run_setup(workspace, &line).await {
                Ok(()) => format!(" This command has rebuilt them: {line}"),
                Err(error) => {
                    self.warn(&format!("\"fleet.setup\" has failed: {error}"));
                    format!(" The command that should rebuild them has failed ({error}): {line}")
                }
            },
        };
        Ok(fs::write(
            self.notice_file(),
            self.secrets(workspace).hide(&format!("{NEW_COPY}{result}")).as_bytes(),
        )?)
    }

    /// Tells a session that is about to run that its workspace is a new copy, if nobody has been told yet.
    pub(in crate::service) fn announce_new_copy(&self, session: &SessionId) -> Result<()> {
        let notice = match fs::read_to_string(self.notice_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read?,
        };
        if !notice.is_empty() {
            let entry = Entry::message(MessageKind::Notice, notice);
            self.journal()?.append(session, Guard::None, &[(AgentId::orchestrator(), entry)])?;
            fs::write(self.notice_file(), "")?;
        }
        Ok(())
    }

    async fn run_setup(&self, workspace: &Path, line: &str) -> Result<()> {
        let config = self.config_for_turn(workspace)?;
        let keeper_pool = KeeperPool::new(&self.env, &config.secrets)
            .with_passed_variables(&self.env, &config.turn_config.sandbox);
        let run = self.run_line(
            &config,
            &keeper_pool,
            workspace,
            line,
            |sandbox| sandbox.permit(&[]),
            MAX_OUTPUT_BYTES,
        );
        let ran = timeout(TIME_LIMIT, run).await;
        keeper_pool.shut_down().await;
        let (captured, sandbox) =
            ran.map_err(|_| Error::Failed(format!("it took longer than {} s", TIME_LIMIT.as_secs())))??;
        if captured.exit == Exit::Code(0) {
            return Ok(());
        }
        let printed =
            sandbox.hide_secrets(&String::from_utf8_lossy(&[captured.stdout, captured.stderr].concat()));
        Err(Error::Failed(format!(
            "it ended with {}: {}",
            captured.exit,
            one_line(tail(&printed, 1_000), 1_000)
        )))
    }

    /// The file exists once the workspace is set up, and is empty once the model has been told.
    fn notice_file(&self) -> PathBuf {
        self.home.path().join("new-copy.txt")
    }
}
