//! The process's environment, and the layout of hakase's home folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::ConfigError;
use crate::messages::{Digest, SessionId};

/// The environment variables, read once.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// Why a file of further variables could not be read. No settings are loaded without them.
    pub(super) unread_file: Option<String>,
}

impl Environment {
    pub fn of_this_process() -> Self {
        std::env::vars_os().collect()
    }

    /// As if `HAKASE_HOME` named this folder, if one is given.
    pub fn with_home(mut self, home: Option<PathBuf>) -> Self {
        self.variables.extend(home.map(|home| ("HAKASE_HOME".into(), home.into())));
        self
    }

    /// Only these variables.
    pub fn keeping(&self, names: &[&str]) -> Self {
        self.iter()
            .filter(|(name, _)| names.iter().any(|kept| name == kept))
            .map(|(a, b)| (a.clone(), b.clone()))
            .collect()
    }

    /// With the `NAME=value` lines of a file, if there is one, for the variables that are not set.
    pub fn with_file(&self, path: &Path) -> Self {
        let mut env = self.clone();
        let text = super::config_edit::text_or_nothing(path).unwrap_or_else(|error| {
            env.unread_file = Some(error.to_string());
            String::new()
        });
        for (name, value) in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(|line| line.split_once('='))
        {
            let (name, value) = (name.trim().trim_start_matches("export ").trim(), value.trim());
            let unquoted =
                ['"', '\''].into_iter().find_map(|mark| value.strip_prefix(mark)?.strip_suffix(mark));
            env.variables.entry(name.into()).or_insert_with(|| unquoted.unwrap_or(value).into());
        }
        env
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    /// The absolute folders of `PATH`.
    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.get("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute())
    }

    /// Every file of this name on `PATH`, in order.
    pub fn programs(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.path().map(move |folder| folder.join(name)).filter(|program| program.is_file())
    }

    /// `$XDG_CONFIG_HOME`.
    pub fn config_home(&self) -> Option<PathBuf> {
        self.get("XDG_CONFIG_HOME")
            .map(|path| self.expand_tilde(path))
            .or_else(|| Some(self.user_home()?.join(".config")))
    }

    pub fn user_home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// The path with the user's home in the place of a leading `~`.
    pub fn expand_tilde(&self, path: impl AsRef<Path>) -> PathBuf {
        match (path.as_ref().strip_prefix("~"), self.user_home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.as_ref().to_owned(),
        }
    }

    /// A program's argument with `~` expanded at its start, or at the start of the value in `--option=value`.
    pub(super) fn expand_tilde_in_argument(&self, argument: &str) -> String {
        let home = self.user_home();
        let expand = |word: &str| {
            let rest = word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{}{rest}", home.as_ref()?.display()))
        };
        let in_option = || {
            let (option, value) = argument.split_once('=').filter(|(option, _)| !option.contains(' '))?;
            Some(format!("{option}={}", expand(value)?))
        };
        expand(argument).or_else(in_option).unwrap_or_else(|| argument.to_owned())
    }
}

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(variables: I) -> Self {
        Self { variables: variables.into_iter().collect(), unread_file: None }
    }
}

/// `$HAKASE_HOME`, else `~/.hakase`.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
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

    #[cfg(test)]
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.json")
    }

    /// Where the Go program keeps the MCP servers that its user added.
    pub fn mcp_file(&self) -> PathBuf {
        self.0.join("mcp.json")
    }

    /// Variables for the daemon, which may not have those of a shell.
    pub fn daemon_variables(&self) -> PathBuf {
        self.0.join("daemon.env")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    /// Where `hakase setup` stores keys.
    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    /// Long outputs and images, named by their hash.
    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    /// What can be made again: the indexes of notes, and the files of the built-in skills.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// The prices and windows that `hakase models --refresh` has fetched.
    pub fn catalogue(&self) -> PathBuf {
        self.path().join("catalogue.json")
    }

    /// The tokens of the user's sign-in with ChatGPT.
    pub fn chatgpt_account(&self) -> PathBuf {
        self.keys().join("chatgpt.json")
    }

    /// Holds the digest of what the user has vouched for in a skill or a rule file.
    pub fn voucher(&self, kind: &str, source: &str) -> PathBuf {
        self.0.join("trust").join(kind).join(Digest::of(source.as_bytes()).short())
    }

    /// A file that only takes up room, which is given back when the disk is full.
    pub fn reserve(&self) -> PathBuf {
        self.path().join("reserve")
    }

    /// The second lock of a session's owner.
    pub fn owner_lock(&self, session: &SessionId) -> PathBuf {
        let first = self.run_file(session, "lock");
        self.path().join("owners").join(first.file_name().unwrap_or_default())
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Locks, sockets, rate limits and the output of running commands.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    /// A file of one session in [`Self::run`].
    pub fn run_file(&self, session: &SessionId, suffix: &str) -> PathBuf {
        self.run().join(format!("{}.{suffix}", file_name(session)))
    }

    /// The logs and exit statuses of a session's background jobs.
    pub fn jobs(&self, session: &SessionId) -> PathBuf {
        self.run_file(session, "jobs")
    }

    /// A database for each workspace, with what `hakase undo` restores.
    pub fn snapshots(&self) -> PathBuf {
        self.0.join("undo")
    }

    /// Where an undo keeps copies of what it removes or overwrites.
    pub fn copies(&self, session: &SessionId) -> PathBuf {
        self.snapshots().join(format!("{}.copies", file_name(session)))
    }

    /// The private temporary folder of a session's commands.
    pub fn temp(&self, session: &SessionId) -> PathBuf {
        self.0.join("tmp").join(file_name(session))
    }

    /// What the user has granted the commands of a project.
    pub fn grants(&self, workspace: &Path) -> PathBuf {
        self.0.join("trust/grants").join(folder_name(workspace))
    }

    pub fn private_homes(&self) -> PathBuf {
        self.0.join("projects")
    }

    /// The home folder and the layers that a project's commands write to.
    pub fn private_home(&self, workspace: &Path) -> PathBuf {
        self.private_homes().join(folder_name(workspace))
    }

    /// Creates a folder, and any parents, that only the user can enter.
    pub fn create_private(folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }
}

/// Hashed, so that the length and the case of a session's name do not matter.
fn file_name(session: &SessionId) -> String {
    Digest::of(session.as_str().as_bytes()).short().to_owned()
}

fn folder_name(workspace: &Path) -> String {
    Digest::of_path(workspace).short().to_owned()
}

/// A key or a password with its variables filled in. The error completes a sentence that starts with the setting.
pub(super) fn expand_secret(text: &str, env: &Environment) -> Result<String, String> {
    let mut unset = Vec::new();
    let expanded = expand_variables(text, env, &mut unset);
    let Some(name) = unset.first() else { return Ok(expanded) };
    // What stands between the braces may be the key itself, which no message repeats.
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
        && super::secret_values::random_parts(name).next().is_none();
    let variable = if is_name { format!("${{{name}}}") } else { "a variable".to_owned() };
    Err(format!("uses {variable}, which is not set; export it or, for the daemon, put it in daemon.env"))
}

/// Replaces `${NAME}` and `${NAME:-default}`. A variable that is not set gives nothing, and is added to `unset`.
pub(super) fn expand_variables(text: &str, env: &Environment, unset: &mut Vec<String>) -> String {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((inside, rest)) = piece.split_once('}') else {
            expanded.extend(["${", piece]);
            continue;
        };
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        let value = env.get(name.trim_start_matches("env:")).or(default);
        unset.extend(value.is_none().then(|| name.to_owned()));
        expanded.extend([value.unwrap_or_default(), rest]);
    }
    expanded
}
