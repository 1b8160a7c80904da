//! Holds what all requests share, and the limits on what they may do at once.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::problem::{Problem, Result};
use crate::service::{Followers, Library, MAX_RUNS, ServerInfo, Service, off_thread};

pub const MAX_STREAMS: usize = 2048;

/// The state of one instance of the server. It dereferences to [`Service`].
#[derive(Clone)]
pub struct App {
    service: Service,
    pub info: Arc<ServerInfo>,
    pub openapi: Arc<str>,
    pub followers: Arc<Followers>,
    /// A request holds this while it starts work. That keeps the limit on sessions exact, and lets a repeat of a request
    /// find the key of the first.
    pub starting: Arc<Mutex<()>>,
    /// A message with a key holds this while it is stored, for the same reason.
    pub sending: Arc<Mutex<()>>,
    streams: Arc<Semaphore>,
}

impl App {
    pub fn new(service: Service, info: ServerInfo, openapi: String) -> Self {
        Self {
            followers: Followers::new(&service),
            service,
            info: Arc::new(info),
            openapi: openapi.into(),
            starting: Arc::default(),
            sending: Arc::default(),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        }
    }

    /// Returns the workspace that a request names, if the server was given it, or else the default one.
    pub fn workspace(&self, named: Option<&str>) -> Result<PathBuf> {
        let is_named = |given: &&PathBuf| {
            named.map(Path::new).is_none_or(|named| {
                named == *given
                    || (named.is_absolute() && named.canonicalize().is_ok_and(|real| real == **given))
            })
        };
        self.info.workspaces.iter().find(is_named).cloned().ok_or_else(|| {
            let detail = "the server was not given that workspace; /v1/server lists those that it has, and \
                          `hakase serve --workspace` adds one";
            Problem::new(StatusCode::FORBIDDEN, detail).about("workspace")
        })
    }

    /// Reads a workspace's skills, agents or notes, on a thread that may wait for the disk.
    pub async fn read_library<T: Send + 'static>(
        &self,
        workspace: PathBuf,
        read: impl FnOnce(Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.with_notices(|_| {});
        off_thread(move || Ok(read(service.library(&workspace)?))).await?
    }

    pub fn require_room_for_session(&self) -> Result<()> {
        if self.unattended_load()? < MAX_RUNS {
            return Ok(());
        }
        let detail = format!("at most {MAX_RUNS} sessions run at once; try again when one has ended");
        Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail))
    }

    /// Counts one stream as open until the permit is dropped.
    pub fn admit_stream(&self) -> Result<OwnedSemaphorePermit> {
        self.streams.clone().try_acquire_owned().map_err(|_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("at most {MAX_STREAMS} streams are open at once; close one"),
            )
        })
    }
}

impl Deref for App {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
