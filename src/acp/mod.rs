//! The front end for editors, which speak version 1 of the Agent Client Protocol.
//!
//! `agent` takes each request, and passes those about an open session to that session's task in `session`. The task
//! holds an [`InteractiveSession`](crate::service::InteractiveSession), as the TUI does, and follows its events.
//!
//! - `input` turns a prompt and the editor's MCP servers into what the service takes.
//! - `updates` and `tool_calls` turn events into the protocol's updates. History and live events take the same path.
//! - `requests` puts the session's inbox to the editor.
//! - `options` has the modes, the models and the slash commands.
//!
//! A turn does not depend on the request that began it. If the editor goes away, the run ends as in a shutdown, and
//! loading the session resumes it from the journal.

mod agent;
mod editor;
mod input;
mod options;
mod prompts;
mod requests;
mod session;
mod tool_calls;
mod updates;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{CancelNotification, ClientRequest};
use agent_client_protocol::{Agent, Lines, on_receive_notification, on_receive_request};
use futures_util::{FutureExt, sink, stream};
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::agent::EditorAgent;
use crate::service::{Service, StopSource};

/// The time that the editor has to read the last updates, once its sessions are closed.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves one editor until it closes the connection or a signal comes, and then closes its sessions.
pub async fn serve(
    service: Service,
    mut incoming: Receiver<String>,
    outgoing: Sender<String>,
    mut stops: StopSource,
) -> Result<(), String> {
    let incoming = stream::poll_fn(move |context| incoming.poll_recv(context).map(|line| line.map(Ok)));
    let outgoing = sink::unfold(outgoing, async |outgoing, line| match outgoing.send(line).await {
        Ok(()) => Ok(outgoing),
        Err(_) => Err(io::Error::from(io::ErrorKind::BrokenPipe)),
    });
    let agent = Arc::new(EditorAgent::new(service));
    let for_requests = agent.clone();
    let for_notifications = agent.clone();
    let closed = CancellationToken::new();
    let connection = Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder, connection| {
                for_requests.handle(request, responder, connection);
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _connection| {
                for_notifications.cancel(&cancel.session_id);
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_with(Lines::new(outgoing, incoming), async |connection| {
            tokio::select! {
                () = connection.incoming_closed() => {}
                _ = stops.next() => {}
            }
            agent.shut_down().await;
            closed.cancel();
            Ok(())
        });
    let served = tokio::select! {
        served = connection => served,
        () = closed.cancelled().then(|()| sleep(FLUSH_TIMEOUT)) => Ok(()),
    };
    // A connection that has failed has not closed the sessions.
    agent.shut_down().await;
    served.map_err(|error| format!("the connection to the editor has failed: {error}"))
}
