//! The actors `channel:telegram`, `channel:slack` and `channel:matrix`. Each runs the task of one chat channel.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::runtime::{CHANNEL_ROLE, Runtime};
use super::session::SHUTDOWN_LIMIT;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal;
use crate::messages::ChannelKind;

/// Makes the future that serves the channel, once for each start. That future ends only with the cause of a failure.
type MakeTask = Arc<dyn Fn() -> BoxFuture<'static, String> + Send + Sync>;

struct Channel(MakeTask);

impl Runtime {
    pub fn start_channel(
        &self,
        kind: ChannelKind,
        task: impl Fn() -> BoxFuture<'static, String> + Send + Sync + 'static,
    ) {
        let task: MakeTask = Arc::new(task);
        self.actors.add(ChildSpec::worker(&id(kind), CHANNEL_ROLE, &Address::default(), move || {
            Channel(task.clone())
        }));
    }

    pub async fn stop_channel(&self, kind: ChannelKind) {
        self.actors.stop_child(&id(kind), Instant::now() + SHUTDOWN_LIMIT).await;
    }
}

impl Worker for Channel {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        tasks.spawn_critical((self.0)());
        Ok(())
    }
}

fn id(kind: ChannelKind) -> String {
    format!("{CHANNEL_ROLE}:{kind}")
}
