//! The context that every subcommand gets: the service, called on behalf of whoever is at this terminal.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::Result;
use crate::config::{Environment, Flags};
use crate::messages::FrontEnd;
use crate::sandbox::is_run_by_agent;
use crate::service::{Authority, Caller, Library, Notice, Service, real_folder};
use crate::ui::{self, Palette, Tone};

/// The service, with helpers for a command at a terminal. It dereferences to [`Service`].
#[derive(Clone)]
pub struct Context(pub Service);

impl Context {
    /// Opens the service so that its notices go to standard error.
    pub fn new(env: &Environment, flags: Flags) -> Result<Self> {
        let terminal = env.clone();
        let print = move |notice: Notice| match notice {
            Notice::Note(text) => ui::print_labelled(&terminal, Tone::Quiet, "hakase:", text),
            Notice::Warning(text) => ui::print_labelled(&terminal, Tone::Warning, "warning:", text),
        };
        let authority = if is_run_by_agent() { Authority::Agent } else { Authority::User };
        let caller = Caller { front_end: FrontEnd::Cli, authority, notices: std::sync::Arc::new(print) };
        Ok(Self(Service::open(env, flags, caller)?))
    }

    pub fn current_folder(&self) -> Result<PathBuf> {
        self.folder(None)
    }

    /// Returns the real path of the folder that is named, or else of the current one.
    pub fn folder(&self, named: Option<&Path>) -> Result<PathBuf> {
        Ok(real_folder(named.unwrap_or(Path::new(".")))?)
    }

    /// Returns the real paths of the folders that are named, or else that of the current one.
    pub fn folders(&self, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if named.is_empty() {
            return Ok(vec![self.current_folder()?]);
        }
        named.iter().map(|folder| self.folder(Some(folder))).collect()
    }

    /// Returns the skills, notes and rules of the current folder.
    pub fn current_library(&self) -> Result<Library> {
        Ok(self.library(&self.current_folder()?)?)
    }

    /// Returns the palette of standard output.
    pub fn palette(&self) -> Palette {
        Palette::new(&self.env, &io::stdout())
    }
}

impl Deref for Context {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.0
    }
}
