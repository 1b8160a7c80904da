//! Turns the process's signals into the cause of a stop.

use std::io;

use tokio::signal::unix::{Signal as UnixSignal, SignalKind, signal};

use crate::messages::StopCause;
use crate::sandbox::is_hang_up_ignored;

pub struct Stops {
    interrupt: UnixSignal,
    quit: UnixSignal,
    terminate: UnixSignal,
    /// Absent under `nohup`.
    hang_up: Option<UnixSignal>,
}

impl Stops {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: (!is_hang_up_ignored()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn next(&mut self) -> StopCause {
        let hang_up = async { self.hang_up.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => StopCause::User,
            _ = self.quit.recv() => StopCause::User,
            _ = self.terminate.recv() => StopCause::Shutdown,
            Some(()) = hang_up => StopCause::Shutdown,
        }
    }
}
