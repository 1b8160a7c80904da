//! Opens and closes a host, and has it take and let go of a session.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::channel::SessionChannel;
use super::host::{Lifetime, SHUTDOWN_LIMIT, SessionHost};
use super::{background_jobs, control};
use crate::actors::runtime::Runtime;
use crate::actors::supervision::{ChildSet, ChildSpec};
use crate::control::remove_socket;
use crate::journal::{Journal, Ownership};
use crate::messages::SessionId;
use crate::tools::Kernels;

impl SessionHost {
    /// Creates a host that holds no session and has not started.
    pub(in crate::actors) fn new(runtime: &Arc<Runtime>, journal: &Journal, lifetime: Lifetime) -> Arc<Self> {
        let servers = ChildSet::default();
        let host = Arc::new(Self {
            journal: journal.clone(),
            channel: Arc::new(SessionChannel::new(lifetime == Lifetime::Interactive)),
            runtime: runtime.clone(),
            since: Instant::now(),
            top: ChildSet::default(),
            root: ChildSet::default(),
            kernels: Arc::new(Kernels::new(servers.clone())),
            servers,
            sessions: ChildSet::default(),
            wake: Notify::new(),
            ui_lost: CancellationToken::new(),
            state: Mutex::default(),
        });
        runtime.listeners.add(Arc::<Self>::downgrade(&host));
        host.supervise(&host.top, vec![host.supervisor("root", &host.root, Vec::new())]);
        host
    }

    /// Starts a host that stays open between runs, for a person whose front end follows the session by itself.
    pub async fn start_attended(runtime: &Arc<Runtime>, journal: &Journal) -> io::Result<Arc<Self>> {
        let host = Self::new(runtime, journal, Lifetime::Interactive);
        host.state.lock().presence = Some(host.channel.responders.join());
        host.start(None).await?;
        Ok(host)
    }

    /// Starts the tree. The front end's actor, if there is one, is the first to start and the last to stop.
    pub(in crate::actors) async fn start(self: &Arc<Self>, front_end: Option<ChildSpec>) -> io::Result<()> {
        let supervisors = [
            self.supervisor("servers", &self.servers, Vec::new()),
            self.supervisor("sessions", &self.sessions, Vec::new()),
        ];
        self.root.prepend(front_end.into_iter().chain(supervisors));
        self.runtime.start().await?;
        let top = self.top.start().await.map_err(io::Error::other)?;
        self.state.lock().top_supervisor = Some(top);
        Ok(())
    }

    /// Takes a session's commands from now on. The host must hold no other session.
    pub fn hold(self: &Arc<Self>, ownership: Ownership, workspace: PathBuf) {
        self.root.add(control::child(self, ownership.id().clone(), workspace));
        self.state.lock().ownership = Some(ownership);
    }

    /// Stops the background jobs of a session that is not running, except the kept ones, and stores their ends.
    pub async fn end_jobs(&self, session: &SessionId) {
        background_jobs::end(&self.journal, &self.channel, session, background_jobs::Selected::Unkept).await;
    }

    /// Lets go of the session, if one is held.
    pub async fn release(&self) {
        self.end_hooks().await;
        self.root.stop_child(control::ID, Instant::now() + SHUTDOWN_LIMIT).await;
        self.end_kernels().await;
        let ownership = self.state.lock().ownership.take();
        if let Some(ownership) = ownership {
            if std::mem::take(&mut self.state.lock().has_leftovers_for_kernels) {
                self.journal.discard_leftovers(ownership.id());
            }
            remove_socket(self.journal.home(), ownership.id());
        }
    }

    pub async fn end_kernels(&self) {
        let _ = timeout(SHUTDOWN_LIMIT, self.kernels.shut_down()).await;
    }

    /// Takes the tree down, and lets go of the session.
    pub async fn close(&self) {
        self.end_hooks().await;
        self.end_kernels().await;
        let mcp = self.state.lock().mcp.clone();
        mcp.wait_for_cancellations().await;
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        self.top.shut_down(deadline).await;
        let (top, local_model, mcp) = {
            let mut state = self.state.lock();
            (state.top_supervisor.take(), state.local_model.take(), std::mem::take(&mut state.mcp))
        };
        if let Some(top) = top {
            top.stop(None);
        }
        if let Some(lease) = local_model {
            let _ = timeout_at(deadline, lease.release()).await;
        }
        let _ = timeout_at(deadline, mcp.wait_for_exit()).await;
        self.release().await;
    }
}
