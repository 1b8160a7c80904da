//! Serves a command such as `hakase fleet run`.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::bucket::Bucket;
use crate::protocol::{FleetSettings, Request, Response};
use crate::socket::Socket;
use crate::temporal::Temporal;

/// How long a person waits for a service.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(settings: FleetSettings, closing: CancellationToken) -> Result<()> {
    let bucket = Bucket::new(&settings.bucket, PATIENCE)?;
    // Reading a session needs only the bucket.
    let connection = OnceCell::new();
    let temporal = || connection.get_or_try_init(|| Temporal::connect(&settings.temporal));
    let answer = async |request, bytes| match request {
        Request::Ring { log, pool } => {
            temporal().await?.ring(&log, &pool, settings.lease_seconds).await?;
            Ok((Response::Done, Vec::new()))
        }
        Request::Describe { log, pool } => {
            Ok((Response::Obstacle(temporal().await?.obstacle(&log, &pool).await?), Vec::new()))
        }
        request => bucket.answer(request, bytes).await,
    };
    let socket = Socket::bind()?;
    let parent = rustix::process::Pid::as_raw(rustix::process::getppid());
    println!("{}", socket.path.display());
    closing.run_until_cancelled(socket.serve(parent, &answer)).await.transpose().map(drop)
}
