//! The layout of hakase's home folder.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::error::ConfigError;
use crate::messages::{Digest, SessionId};

/// The folder in which hakase keeps its data. Its methods give the path of each file and folder inside.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Locates the home folder, which is `$HAKASE_HOME` or else `~/.hakase`.
    pub fn find(env: &Environment) -> Result<Self, ConfigError> {
        let user_home = env.user_home();
        let named = env.get("HAKASE_HOME").map(|path| env.expand_tilde(path));
        named
            .or_else(|| Some(user_home?.join(".hakase")))
            .and_then(|path| std::path::absolute(path).ok())
            .map(Self)
            .ok_or_else(|| {
                ConfigError("there is no home folder to keep sessions in; set HAKASE_HOME".to_owned())
            })
    }

    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.json")
    }

    /// Returns the file in which the Go hakase keeps the MCP servers that its user added.
    pub fn mcp_file(&self) -> PathBuf {
        self.0.join("mcp.json")
    }

    /// Returns the file of variables for the daemon, which may not have those of a shell.
    pub fn daemon_env_file(&self) -> PathBuf {
        self.0.join("daemon.env")
    }

    /// Returns the file in which the user describes the agent's character.
    pub fn soul_file(&self) -> PathBuf {
        self.0.join("SOUL.md")
    }

    /// Returns the file of what is remembered about the user.
    pub fn user_memory(&self) -> PathBuf {
        self.0.join("MEMORY.md")
    }

    /// Returns the file of what is remembered about a project. It lies here, so that no command and no clone can write it.
    pub fn project_memory(&self, root: &Path) -> PathBuf {
        self.0.join("memory").join(format!("{}.md", readable_name(&self.origin_of(root))))
    }

    /// Returns the folder of all worktrees. Its path has no links, like that of any workspace.
    pub fn worktrees(&self) -> PathBuf {
        self.0.canonicalize().unwrap_or_else(|_| self.0.clone()).join("worktrees")
    }

    /// Returns the folder of the worktrees that are made from the work tree with this top.
    pub fn worktrees_of(&self, top: &Path) -> PathBuf {
        self.worktrees().join(readable_name(top))
    }

    /// Returns the folder that has one file for each knowledge base in which hakase has written, with its path.
    pub fn known_vaults(&self) -> PathBuf {
        self.0.join("vaults")
    }

    /// Returns the folder of the plugins that `hakase plugin add` has installed.
    pub fn plugins(&self) -> PathBuf {
        self.0.join("plugins")
    }

    /// Returns the folder with the settings and the data of `hakase fleet trial`.
    pub fn fleet_trial(&self) -> PathBuf {
        self.0.join("fleet-trial")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    /// Returns the folder in which `hakase setup` stores keys.
    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    /// Returns the file of the secret with which requests to a job's webhook are signed.
    pub fn trigger_secret(&self, job: &str) -> PathBuf {
        self.keys().join(format!("trigger-{job}"))
    }

    /// Returns the folder that describes each token of the HTTP API, in a file that is named by the token's digest.
    pub fn tokens(&self) -> PathBuf {
        self.0.join("tokens")
    }

    /// Returns the folder of long outputs and images, which are named by their hash.
    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    /// Returns the folder for what can be made again: the indexes of notes, and the files of the built-in skills.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// Returns the file of prices and context windows that `hakase models --refresh` has fetched.
    pub fn catalogue(&self) -> PathBuf {
        self.path().join("catalogue.json")
    }

    /// Returns the file that holds the tokens of the user's ChatGPT sign-in.
    pub fn chatgpt_account(&self) -> PathBuf {
        self.keys().join("chatgpt.json")
    }

    /// Returns the file that holds the digest of what the user has approved in a skill or a rule file.
    pub fn approval_file(&self, kind: &str, source: &str) -> PathBuf {
        self.0.join("trust").join(kind).join(Digest::of(source.as_bytes()).short())
    }

    /// Returns a file that only takes up space, which is given back when the disk is full.
    pub fn reserve_file(&self) -> PathBuf {
        self.path().join("reserve")
    }

    /// Returns the second lock file that a session's owner holds. The first is in [`Self::run`].
    pub fn owner_lock(&self, session: &SessionId) -> PathBuf {
        let first = self.run_file(session, "lock");
        self.path().join("owners").join(first.file_name().unwrap_or_default())
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Returns the folder of locks, sockets, rate limits and the output of running commands.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    /// Returns one of a session's files in [`Self::run`].
    pub fn run_file(&self, session: &SessionId, suffix: &str) -> PathBuf {
        self.run().join(format!("{}.{suffix}", file_name(session)))
    }

    /// Returns the file that says how much of an unfinished session's trace has been sent.
    pub fn trace_cursor(&self, session: &SessionId) -> PathBuf {
        self.run_file(session, "traced")
    }

    /// Returns the folder with the logs and exit statuses of a session's background jobs.
    pub fn jobs(&self, session: &SessionId) -> PathBuf {
        self.run_file(session, "jobs")
    }

    /// Returns the folder of the files that a session's hooks read.
    pub fn hook_files(&self, session: &SessionId) -> PathBuf {
        self.run_file(session, "hooks")
    }

    /// Returns the folder that has a database for each workspace, with what `hakase undo` restores.
    pub fn snapshots(&self) -> PathBuf {
        self.0.join("undo")
    }

    /// Returns the folder in which an undo keeps copies of what it removes or overwrites.
    pub fn undo_copies(&self, session: &SessionId) -> PathBuf {
        self.snapshots().join(format!("{}.copies", file_name(session)))
    }

    /// Returns the private temporary folder of a session's commands.
    pub fn temp(&self, session: &SessionId) -> PathBuf {
        self.0.join("tmp").join(file_name(session))
    }

    /// Returns where the permissions are stored that the user has granted to a project's commands.
    pub fn grants(&self, workspace: &Path) -> PathBuf {
        self.0.join("trust/grants").join(folder_name(workspace))
    }

    /// Returns the lock of the latest command that the user has typed into hakase in this workspace.
    pub fn user_command_lock(&self, workspace: &Path) -> PathBuf {
        self.run().join("user-commands").join(folder_name(workspace))
    }

    pub fn private_homes(&self) -> PathBuf {
        self.0.join("projects")
    }

    /// Returns the folder that holds the home and the overlay layers that a project's commands write to.
    pub fn private_home(&self, workspace: &Path) -> PathBuf {
        self.private_homes().join(folder_name(workspace))
    }

    /// Creates a folder, and any parents, that only the user can enter.
    pub fn create_private(folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }
}

/// Returns a hash of the session's name, so that its length and letter case do not matter to the file system.
fn file_name(session: &SessionId) -> String {
    Digest::of(session.as_str().as_bytes()).short().to_owned()
}

/// Returns a name that a person can recognise, and that no other project has.
fn readable_name(root: &Path) -> String {
    let name = crate::documents::slug(&root.file_name().unwrap_or_default().to_string_lossy());
    format!("{}-{}", crate::messages::text::head(&name, 40), folder_name(root))
}

fn folder_name(workspace: &Path) -> String {
    Digest::of_path(workspace).short().to_owned()
}
