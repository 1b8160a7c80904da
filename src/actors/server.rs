//! The `http` actor, which runs the HTTP server on threads of its own, so that no request holds up another actor.
//!
//! Those threads belong to one instance of the actor. A crash closes all connections, and the next instance starts
//! afresh.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::runtime::Runtime;
use super::session::SHUTDOWN_LIMIT;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal;

const ID: &str = "http";
const WORKER_THREADS: usize = 4;
const BLOCKING_THREADS: usize = 16;

/// Makes the future that serves requests, once for each start. That future ends only with a failure.
pub type ServerTask = Arc<dyn Fn() -> BoxFuture<'static, io::Error> + Send + Sync>;

struct Server {
    task: ServerTask,
    threads: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    pub fn start_server(&self, task: ServerTask) {
        let make = move || Server { task: task.clone(), threads: None };
        self.actors.add(ChildSpec::worker(ID, ID, &Address::default(), make));
    }

    pub async fn stop_server(&self) {
        self.actors.stop_child(ID, Instant::now() + SHUTDOWN_LIMIT).await;
    }
}

impl Worker for Server {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name(ID)
            .enable_all()
            .build();
        let serving = threads.map(|threads| self.threads.insert(threads).spawn((self.task)()));
        tasks.spawn_critical(async move {
            let cause = match serving {
                Ok(serving) => serving.await.unwrap_or_else(io::Error::other),
                Err(error) => error,
            };
            format!("the HTTP server failed: {cause}")
        });
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A plain drop would wait for the threads, and hold up every actor meanwhile.
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}
