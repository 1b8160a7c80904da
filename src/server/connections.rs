//! Accepts connections, and serves each on a task of its own.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::state::MAX_STREAMS;

/// Streams can take only half of the connections, so that other requests always get through.
const MAX_CONNECTIONS: usize = 2 * MAX_STREAMS;
/// A connection that sends no whole request head for this long is closed.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// This bounds a request's head, and what is queued for a client that does not read.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// The wait after a connection could not be accepted, as when the process has too many open files.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn serve(listener: std::net::TcpListener, router: Router) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut protocol = http1::Builder::new();
    protocol.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    loop {
        let place = places.clone().acquire_owned().await.map_err(io::Error::other)?;
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        // An event is small, and must not wait for the next.
        let _ = stream.set_nodelay(true);
        let connection =
            protocol.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // A client's failure concerns only that client.
            let _ = connection.await;
            drop(place);
        });
    }
}
