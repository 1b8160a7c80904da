//! Keeps `llama-server` running for provider `local`, from one run to the next.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::stage::Stage;
use super::supervision::{Address, Child, Tasks, Worker};
use crate::config::{Config, Environment, LocalModel};
use crate::journal;
use crate::messages::Outcome;
use crate::providers::{LocalLine, LocalServer};
use crate::sandbox::Keepers;

pub const ID: &str = "local_model";

/// The model that the stage serves.
#[derive(Clone)]
pub struct Served {
    model: LocalModel,
    line: Arc<LocalLine>,
    pub keepers: Keepers,
    pub has_failed: bool,
}

#[derive(Clone)]
struct LocalModelHost {
    stage: Arc<Stage>,
    served: Served,
    hub_token: Option<SecretString>,
}

/// Makes the stage serve the local model of these settings, or none. Returns where calls wait for it.
pub fn serve(stage: &Arc<Stage>, config: &Config, env: &Environment) -> Arc<LocalLine> {
    let (model, earlier) = (config.models.local(), stage.state().local.take());
    let served = earlier.filter(|served| Some(&served.model) == model && !served.has_failed).or_else(|| {
        stage.servers.remove(ID);
        let keepers = Keepers::new(env, &config.secrets).passing(env, &config.terms.sandbox);
        let served = Served { model: model?.clone(), line: Arc::default(), keepers, has_failed: false };
        let hub_token = env.get("HF_TOKEN").map(SecretString::from);
        let host = LocalModelHost { stage: stage.clone(), served: served.clone(), hub_token };
        stage.servers.add(Child::worker(ID, ID, &Address::default(), move || host.clone()));
        Some(served)
    });
    let line = served.as_ref().map(|served| served.line.clone()).unwrap_or_default();
    stage.state().local = served;
    line
}

impl Worker for LocalModelHost {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.served.line.forget_server();
        tasks.spawn_vital(self.clone().serve());
        Ok(())
    }
}

impl LocalModelHost {
    /// A server that dies is restarted. One that cannot start would fail the same way again.
    async fn serve(self) -> String {
        let (Served { model, line, keepers, .. }, stage) = (&self.served, &self.stage);
        let show = |step| stage.run().inspect(|run| run.board.pulses.excuse(ID, step));
        line.until_wanted().await;
        show("loading the model");
        match LocalServer::start(model, keepers, self.hub_token.as_ref().map(ExposeSecret::expose_secret))
            .await
        {
            Ok((server, remote)) => {
                show("");
                line.set_server(remote);
                let cause = server.ended().await;
                line.forget_server();
                cause
            }
            Err(reason) => {
                stage.state().local.iter_mut().for_each(|served| served.has_failed = true);
                if let Some(run) = stage.run() {
                    run.end(Outcome::Failed { reason: run.bench.secrets.hide(&reason).into_owned() });
                }
                std::future::pending().await
            }
        }
    }
}
