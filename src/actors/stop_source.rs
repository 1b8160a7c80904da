//! Turns the process's signals, or a request from a program that embeds a run, into the cause of a stop.

use std::io;

use tokio::signal::unix::{Signal as UnixSignal, SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::messages::StopCause;
use crate::sandbox::is_hang_up_ignored;

/// A source of requests to stop.
pub enum StopSource {
    Signals {
        interrupt: UnixSignal,
        quit: UnixSignal,
        terminate: UnixSignal,
        /// This is `None` under `nohup`.
        hang_up: Option<UnixSignal>,
    },
    Channel(UnboundedReceiver<StopCause>),
}

impl StopSource {
    /// Installs the signal handlers.
    pub fn listen() -> io::Result<Self> {
        Ok(Self::Signals {
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: (!is_hang_up_ignored()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for the next request to stop. It never resolves once the channel is closed.
    pub async fn next(&mut self) -> StopCause {
        match self {
            Self::Signals { interrupt, quit, terminate, hang_up } => tokio::select! {
                _ = interrupt.recv() => StopCause::User,
                _ = quit.recv() => StopCause::User,
                _ = terminate.recv() => StopCause::Shutdown,
                Some(()) = async { hang_up.as_mut()?.recv().await } => StopCause::Shutdown,
            },
            Self::Channel(causes) => match causes.recv().await {
                Some(cause) => cause,
                None => std::future::pending().await,
            },
        }
    }
}
