//! Why the service has not done what it was asked. Each error's text names the cause and the remedy.

use std::io;
use std::path::PathBuf;

use crate::config::ConfigError;
use crate::journal;
use crate::messages::{SessionId, Status};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong, and would be wrong again.
    #[error("{0}")]
    Invalid(String),
    /// A file that goes with a message cannot be read, or is not of a kind or size that a model takes.
    #[error("{0}")]
    Attachment(String),
    /// No session, agent or request has the name that was given.
    #[error("{0}")]
    NotFound(String),
    /// Only a person may run the command of this name.
    #[error("`{}` is for the user, and an agent cannot run it", format!("hakase {0}", .0).trim_end())]
    Forbidden(&'static str),
    /// The workspace holds a home folder. The call can be made again after [`super::Service::confirm_workspace`].
    #[error(
        "the workspace {} holds {home}, which commands could read and change; work in a project's folder, or confirm \
         with `hakase trust`",
        workspace.display()
    )]
    UnconfirmedWorkspace { workspace: PathBuf, home: &'static str },
    #[error("session \"{session}\" is not running; it is {status}")]
    NotRunning { session: SessionId, status: Status },
    #[error("the process that runs session \"{session}\" does not answer ({cause}); it may be suspended")]
    Unresponsive { session: SessionId, cause: io::Error },
    /// Something else has come first: another answer, another request, or another process.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Storage(journal::Error),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<journal::Error> for Error {
    fn from(error: journal::Error) -> Self {
        match error {
            journal::Error::NoSuchSession(_) => Self::NotFound(error.to_string()),
            journal::Error::Exists(_) | journal::Error::Refused(_) | journal::Error::KeyReused => {
                Self::Invalid(error.to_string())
            }
            journal::Error::Owned(_)
            | journal::Error::AlreadyDecided { .. }
            | journal::Error::NoLongerOpen
            | journal::Error::Repeated => Self::Conflict(error.to_string()),
            error => Self::Storage(error),
        }
    }
}
