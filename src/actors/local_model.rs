//! Keeps `llama-server` running for provider `local`.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::session::Session;
use super::supervision::{Address, Child, Tasks, Worker};
use crate::config::LocalModel;
use crate::journal;
use crate::messages::Outcome;
use crate::providers::LocalServer;

pub const ID: &str = "local_model";

#[derive(Clone)]
pub struct LocalModelHost {
    session: Arc<Session>,
    model: LocalModel,
    hub_token: Option<SecretString>,
}

pub fn child(session: &Arc<Session>, model: LocalModel, hub_token: Option<&str>) -> Child {
    let host =
        LocalModelHost { session: session.clone(), model, hub_token: hub_token.map(SecretString::from) };
    Child::worker(ID, ID, &Address::default(), move || host.clone())
}

impl Worker for LocalModelHost {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.session.models.local().forget_server();
        tasks.spawn_vital(self.clone().serve());
        Ok(())
    }
}

impl LocalModelHost {
    /// A server that dies is restarted. One that cannot start would fail the same way again.
    async fn serve(self) -> String {
        let Session { models, board, bench, .. } = &*self.session;
        models.local().until_wanted().await;
        board.pulses.excuse(ID, "loading the model");
        let token = self.hub_token.as_ref().map(ExposeSecret::expose_secret);
        match LocalServer::start(&self.model, &bench.keepers, token).await {
            Ok((server, remote)) => {
                board.pulses.excuse(ID, "");
                models.local().set_server(remote);
                let cause = server.ended().await;
                models.local().forget_server();
                cause
            }
            Err(reason) => {
                self.session.end(Outcome::Failed { reason: bench.secrets.hide(&reason).into_owned() });
                std::future::pending().await
            }
        }
    }
}
