//! Gives a session a worktree, makes its checkout again if that is missing, and removes the ones that nobody needs.

use std::path::{Path, PathBuf};

use super::{Error, Result, Service, SessionInfo};
use crate::config::{Config, Worktree};
use crate::journal::{Guard, Ownership};
use crate::messages::{AgentId, Entry, SessionId};
use crate::sandbox::{JobFolder, KeeperPool, Sandbox, SandboxBackend, remove_tree};
use crate::worktrees::{self, Git, Preparation, Start};

/// What it takes to run git in a sandbox outside any run.
struct GitRunner<'a> {
    service: &'a Service,
    backend: SandboxBackend,
    keeper_pool: KeeperPool,
    /// The name of the sandbox's temporary folder, which is removed when this is dropped.
    name: SessionId,
}

impl Service {
    pub fn worktree_of(&self, workspace: &Path) -> Option<Worktree> {
        Worktree::containing(&self.home, workspace)
    }

    /// Returns the worktrees that have a checkout.
    pub fn worktrees(&self) -> Vec<Worktree> {
        Worktree::all(&self.home).into_iter().filter(|worktree| worktree.folder.is_dir()).collect()
    }

    /// Makes a worktree for a new session, from the last commit in a workspace. Returns the session's workspace in it.
    pub async fn add_worktree(&self, id: &SessionId, workspace: &Path) -> Result<PathBuf> {
        let config = self.config_quietly(workspace, &mut Default::default())?;
        let (worktree, top) = worktrees::register(&self.home, workspace, id.as_str(), id)?;
        let own_workspace = worktree.counterpart(workspace, &top);
        if self.sessions()?.iter().any(|session| session.workspace.starts_with(&worktree.folder)) {
            return Err(worktrees::Error::BranchExists(worktree.branch).into());
        } else if !worktree.is_ready() {
            let runner = self.git_runner(&config, workspace).await?;
            let source = runner.git(&config, workspace)?;
            let created = runner.create(&source, &config, worktree.clone(), &own_workspace).await;
            // Nothing is left of a failed attempt, so that the session's name can be used again.
            if created.is_err()
                && let Some(begun) = self.worktree_of(&own_workspace)
                && !worktrees::remove(&source, &begun).await.unwrap_or(true)
            {
                worktrees::forget(&self.home, &worktree, &own_workspace);
            }
            created?;
            if worktrees::changed_paths(&source, &[]).await.is_ok_and(|paths| !paths.is_empty()) {
                self.note("the worktree starts from your last commit, without the changes that you have not committed");
            }
        }
        self.note(&format!("working on the branch {} in {}", worktree.branch, own_workspace.display()));
        Ok(own_workspace)
    }

    /// Works like [`Self::add_worktree`], and makes these settings apply there.
    pub(super) async fn move_into_worktree(
        &self,
        id: &SessionId,
        workspace: &Path,
        config: &mut Config,
    ) -> Result<PathBuf> {
        let own_workspace = self.add_worktree(id, workspace).await?;
        let source = config.library.root().to_owned();
        self.worktree_of(&own_workspace).iter().for_each(|worktree| config.move_into(worktree, &source));
        Ok(own_workspace)
    }

    /// Fails unless a session that exists has a worktree.
    pub fn require_worktree(&self, SessionInfo { id, workspace, .. }: &SessionInfo) -> Result<()> {
        match self.worktree_of(workspace) {
            Some(_) => Ok(()),
            None => Err(Error::Invalid(format!(
                "session {id} already works in {}; --worktree is for a new session",
                workspace.display()
            ))),
        }
    }

    /// Checks a worktree's branch out again, if this workspace lies in one whose checkout has been removed.
    pub async fn restore_checkout(&self, workspace: &Path) -> Result<()> {
        let Some(worktree) = self.worktree_of(workspace) else { return Ok(()) };
        if !worktree.origin.is_dir() {
            return Err(Error::Failed(format!(
                "the session works in a worktree of {}, which is gone. Put it back, or take the session's files from {}",
                worktree.origin.display(),
                worktree.folder.display()
            )));
        } else if worktree.is_ready() {
            return Ok(());
        }
        let origin = self.home.origin_of(workspace);
        let config = self.config_quietly(&origin, &mut Default::default())?;
        let runner = self.git_runner(&config, &origin).await?;
        runner.create(&runner.git(&config, &origin)?, &config, worktree, workspace).await
    }

    /// Commits what an undo or a rewind has done to a session's worktree, if it has one.
    pub(super) async fn commit_revert(&self, id: &SessionId, message: &str) {
        let commit = async {
            let workspace = self.session(id)?.workspace;
            let Some(worktree) = self.worktree_of(&workspace) else { return Ok(()) };
            let config = self.config_quietly(&workspace, &mut Default::default())?;
            let runner = self.git_runner(&config, &workspace).await?;
            let commit =
                worktrees::commit(&runner.git(&config, &workspace)?, &worktree, message, false).await?;
            let entry = Entry::Committed { branch: worktree.branch, commit };
            Result::Ok(
                self.journal()?.append(id, Guard::None, &[(AgentId::orchestrator(), entry)]).map(drop)?,
            )
        };
        if let Err(error) = commit.await {
            self.warn(&format!("the session's branch still has the changes: {error}"));
        }
    }

    /// Removes the checkouts of the sessions that no longer exist, unless they have work that is on no branch.
    pub async fn remove_unused_worktrees(&self) {
        for worktree in Worktree::all(&self.home) {
            let remove = async {
                let Some((_lock, users)) = self.own_users_of(&worktree)? else { return Ok(()) };
                if users.is_empty() && self.find_session(&worktree.session)?.is_none() {
                    self.remove_checkout(&worktree).await?;
                    worktrees::forget(&self.home, &worktree, &worktree.folder);
                }
                Result::Ok(())
            };
            if let Err(error) = remove.await {
                self.warn(&format!("the worktree {} is kept: {error}", worktree.folder.display()));
            }
        }
    }

    /// Removes the checkout of a job's run that is over, since a job would otherwise fill the disk.
    pub(super) async fn remove_checkout_of_run(&self, id: &SessionId) {
        let Some(worktree) = self.session(id).ok().and_then(|session| self.worktree_of(&session.workspace))
        else {
            return;
        };
        let remove = async {
            match self.own_users_of(&worktree)? {
                Some(_locks) if JobFolder::running(&self.home, id).is_empty() => {
                    self.remove_checkout(&worktree).await
                }
                _ => Ok(()),
            }
        };
        if let Err(error) = remove.await {
            self.warn(&format!("the worktree {} is kept: {error}", worktree.folder.display()));
        }
    }

    /// Takes the locks of the worktree's session and of all others that work in it, such as its forks. Also returns the
    /// sessions that work in it. Returns `None` if one of them is in use.
    fn own_users_of(&self, worktree: &Worktree) -> Result<Option<(Vec<Ownership>, Vec<SessionId>)>> {
        let journal = self.journal()?;
        let sessions =
            journal.sessions()?.into_iter().filter(|session| session.workspace.starts_with(&worktree.folder));
        let users: Vec<SessionId> = sessions.map(|session| session.id).collect();
        let mut locks = Vec::new();
        for id in users.iter().filter(|id| **id != worktree.session).chain([&worktree.session]) {
            let Some(lock) = journal.try_own(id)? else { return Ok(None) };
            locks.push(lock);
        }
        Ok(Some((locks, users)))
    }

    async fn remove_checkout(&self, worktree: &Worktree) -> Result<()> {
        if !worktree.folder.exists() && (worktree.ready_since.is_none() || !worktree.origin.exists()) {
            return Ok(());
        }
        let config = self.config_quietly(&worktree.origin, &mut Default::default())?;
        let runner = self.git_runner(&config, &worktree.origin).await?;
        if worktree.is_ready() {
            let own_config = self.config_quietly(&worktree.folder, &mut Default::default())?;
            let checkout = runner.git(&own_config, &worktree.folder)?;
            if let Some(work) = worktrees::unsaved_work(&checkout, worktree).await? {
                return Err(Error::Failed(format!("it has {work}")));
            }
        }
        Ok(worktrees::remove(&runner.git(&config, &worktree.origin)?, worktree).await.map(drop)?)
    }

    async fn git_runner(&self, config: &Config, workspace: &Path) -> Result<GitRunner<'_>> {
        let keeper_pool = KeeperPool::new(&self.env, &config.secrets);
        Ok(GitRunner {
            service: self,
            backend: self.with_notices(|_| {}).choose_sandbox(config, workspace, Default::default()).await?,
            keeper_pool: keeper_pool.with_passed_variables(&self.env, &config.turn_config.sandbox),
            name: SessionId::random(),
        })
    }
}

impl GitRunner<'_> {
    fn sandbox(&self, config: &Config, workspace: &Path) -> Sandbox {
        let Service { env, home, .. } = self.service;
        Sandbox::new(self.backend.clone(), config, env, home, (&self.name, workspace))
    }

    fn git(&self, config: &Config, workspace: &Path) -> Result<Git> {
        Ok(Git::new(self.sandbox(config, workspace).into(), self.keeper_pool.clone())?)
    }

    async fn create(
        &self,
        source: &Git,
        source_config: &Config,
        worktree: Worktree,
        workspace: &Path,
    ) -> Result<()> {
        let config = self.service.config_quietly(workspace, &mut Default::default())?;
        if let Some(line) = &config.prepare_worktree {
            self.service.note(&format!("preparing the worktree: {}", config.secrets.hide(line)));
        }
        let sandbox = || self.sandbox(&config, workspace);
        Ok(worktrees::create(source, worktree, Start::LastCommit, Preparation::of(source_config), sandbox)
            .await
            .map(drop)?)
    }
}

impl Drop for GitRunner<'_> {
    fn drop(&mut self) {
        remove_tree(&self.service.home.temp(&self.name));
    }
}

impl From<worktrees::Error> for Error {
    fn from(error: worktrees::Error) -> Self {
        match error {
            worktrees::Error::NoRepository(_) => {
                Self::Invalid(format!("{error}; run `git init` and commit, or work without a worktree"))
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
