//! The reasons why a path is closed, worded for the model.

pub(super) const MAX_PATH_BYTES: usize = 4096;

/// What a tool wants to do with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Why a path may not be used. Each variant's string is the path as the model wrote it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PathDenied {
    #[error(
        "{0} is outside the workspace. A command can ask the user for it, with needs: [\"{prefix}{0}\"]. The user can \
         also name it in {setting}.",
        prefix = .1.prefix(),
        setting = .1.setting()
    )]
    Outside(String, Access),
    #[error(
        "{0} is closed, like all of /tmp. Keep scratch files in $TMPDIR. If the user means this very path, a command can \
         ask for it, with needs: [\"{prefix}{0}\"].",
        prefix = .1.prefix()
    )]
    Tmp(String, Access),
    #[error("{0} is read-only in this turn, like the whole workspace.")]
    ReadOnly(String),
    #[error("{0} is closed to you by sandbox.deny_roots in config.json.")]
    Denied(String),
    #[error("{0} is in hakase's own home folder, which holds keys and is closed to tools.")]
    Home(String),
    #[error(
        "{0} holds secrets, so it is closed to you. A command can ask the user for it, with needs: [\"{prefix}{0}\"]. \
         The user can also name it in {setting}.",
        prefix = .1.prefix(),
        setting = .1.setting()
    )]
    Secret(String, Access),
    #[error(
        "{0} is a git hook or a setting, which would take effect outside the sandbox. Use git itself, or ask the user \
         in a command, with needs: [\"write:{0}\"]."
    )]
    Hook(String),
    #[error("{0} leads through a loop of symbolic links.")]
    Loop(String),
    #[error("{0} leads to a name that is not UTF-8. Only a command can use it.")]
    NotUtf8(String),
    #[error("A path holds at most {MAX_PATH_BYTES} bytes.")]
    TooLong,
}

impl Access {
    /// Returns the prefix that asks for this access to a path in a tool's `needs`.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Read => "",
            Self::Write => "write:",
        }
    }

    /// Returns the name of the setting that grants this access.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Read => "sandbox.read_roots",
            Self::Write => "sandbox.workspace_roots",
        }
    }
}
