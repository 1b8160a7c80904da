//! A thread that only writes to a front end's output.
//!
//! A terminal or a pipe that is not read blocks its writer, so the actors' thread cannot write. Nor can the pool's
//! threads, since slow searches may take them all, and the screen would freeze.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use tokio::sync::oneshot;

type Work = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped and its work is done.
pub struct OutputThread(mpsc::Sender<Work>);

impl OutputThread {
    pub fn start() -> io::Result<Self> {
        let (sender, queue) = mpsc::channel::<Work>();
        std::thread::Builder::new().name("output".to_owned()).spawn(move || {
            for work in queue {
                work();
            }
        })?;
        Ok(Self(sender))
    }

    /// Runs the work after all that was given earlier. A panic in it is passed on to the caller.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        let work = move || {
            // The caller may have stopped waiting.
            let _ = done.send(catch_unwind(AssertUnwindSafe(work)));
        };
        self.0.send(Box::new(work)).map_err(|_| io::Error::other("the output's thread has ended"))?;
        result.await.map_err(io::Error::other)?.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
