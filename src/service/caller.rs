//! Who is calling the service: what they may do, which settings they have chosen, and where their notices go.

use std::sync::Arc;

use super::{Error, Result, Service};
use crate::config::{Environment, Flags, Home};
use crate::messages::{ConfigOverrides, FrontEnd};

#[derive(Clone)]
pub struct Caller {
    /// This is stored with each decision.
    pub front_end: FrontEnd,
    pub authority: Authority,
    pub notices: NoticeSink,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    User,
    /// A command that an agent runs. It may look at sessions, and may not approve, trust, schedule or undo.
    Agent,
}

/// Something that the user should hear of, and that is neither a result nor an error.
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    Note(&'a str),
    Warning(&'a str),
}

pub type NoticeSink = Arc<dyn Fn(Notice) + Send + Sync>;

impl<'a> Notice<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Note(text) | Self::Warning(text)) = self;
        text
    }
}

impl Service {
    /// Returns this service for another front end of the same user.
    pub fn for_front_end(&self, front_end: FrontEnd) -> Self {
        Self { caller: Caller { front_end, ..self.caller.clone() }, ..self.clone() }
    }

    /// Returns this service for the threads of the daemon's HTTP server.
    pub fn for_server(&self) -> Self {
        self.in_daemon(FrontEnd::Http).with_own_connection()
    }

    /// Returns this service for a front end that the daemon runs. It has the variables of the daemon's sessions.
    pub(super) fn in_daemon(&self, front_end: FrontEnd) -> Self {
        self.with_env(self.env.with_file(&self.home.daemon_env_file())).for_front_end(front_end)
    }

    pub(super) fn is_in_daemon(&self) -> bool {
        matches!(self.caller.front_end, FrontEnd::Http | FrontEnd::Chat | FrontEnd::Fleet)
    }

    /// Returns this service with another connection to the database, so that the two never wait for each other's reads.
    pub(super) fn with_own_connection(&self) -> Self {
        Self { journal: Arc::default(), ..self.clone() }
    }

    /// Returns this service for the sessions of another home.
    pub(super) fn in_home(&self, home: Home) -> Self {
        Self {
            env: self.env.clone().with_home(Some(home.path().to_owned())),
            home,
            ..self.with_own_connection()
        }
    }

    pub fn with_notices(&self, sink: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self { caller: Caller { notices: Arc::new(sink), ..self.caller.clone() }, ..self.clone() }
    }

    /// Returns this service as if `--model` had named this model, or had not been given.
    pub fn with_model(&self, model: Option<String>) -> Self {
        Self { flags: Flags { model, ..self.flags.clone() }, ..self.clone() }
    }

    /// Returns this service with an editor's MCP servers beside those of the settings.
    pub fn with_editor_servers(&self, editor_servers: serde_json::Map<String, serde_json::Value>) -> Self {
        Self { flags: Flags { editor_servers, ..self.flags.clone() }, ..self.clone() }
    }

    pub fn with_env(&self, env: Environment) -> Self {
        Self { env, ..self.clone() }
    }

    /// Returns this service as if these flags had been given. Where they name nothing, the caller's own stand.
    pub(super) fn with_overrides(&self, ConfigOverrides { model, config }: &ConfigOverrides) -> Self {
        let own = self.flags.clone();
        let flags =
            Flags { model: model.clone().or(own.model), config: config.clone().or(own.config), ..own };
        Self { flags, ..self.clone() }
    }

    /// Returns what `--model` and `--config` have named.
    pub fn overrides(&self) -> ConfigOverrides {
        self.flags.overrides()
    }

    pub fn has_debug_flag(&self) -> bool {
        self.flags.debug
    }

    /// Refuses an agent. Without a kernel sandbox, this is all that keeps its commands from doing what only a person may.
    pub fn require_user(&self, command: &'static str) -> Result<()> {
        match self.caller.authority {
            Authority::User => Ok(()),
            Authority::Agent => Err(Error::Forbidden(command)),
        }
    }

    pub fn note(&self, text: &str) {
        (self.caller.notices)(Notice::Note(text));
    }

    pub fn warn(&self, text: &str) {
        (self.caller.notices)(Notice::Warning(text));
    }
}
