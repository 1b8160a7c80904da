//! Drops the requests of a server that sends them faster than it reads the answers. Each answer would
//! otherwise wait in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rmcp::RoleClient;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;

const MAX_UNANSWERED: usize = 100;

/// A transport that limits how many of the server's requests can be unanswered at once.
pub struct RequestLimit<T> {
    transport: T,
    unanswered: Arc<AtomicUsize>,
}

impl<T> RequestLimit<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, unanswered: Arc::default() }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for RequestLimit<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_answer = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let sending = self.transport.send(message);
        let unanswered = self.unanswered.clone();
        async move {
            sending.await?;
            if is_answer {
                let _ = unanswered
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            let message = self.transport.receive().await?;
            if !matches!(message, JsonRpcMessage::Request(_)) {
                return Some(message);
            } else if self.unanswered.load(Ordering::Relaxed) < MAX_UNANSWERED {
                self.unanswered.fetch_add(1, Ordering::Relaxed);
                return Some(message);
            }
            // The other actors share this thread.
            tokio::task::yield_now().await;
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}
