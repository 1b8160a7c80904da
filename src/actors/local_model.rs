//! Keeps `llama-server` running for provider `local`, from one run to the next.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::stage::SessionHost;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::config::{Config, Environment, LocalModel};
use crate::journal;
use crate::messages::Outcome;
use crate::providers::{LocalQueue, LocalServer};
use crate::sandbox::KeeperPool;

pub const ID: &str = "local_model";

/// The model that the stage serves.
#[derive(Clone)]
pub struct LocalModelHandle {
    model: LocalModel,
    line: Arc<LocalQueue>,
    pub keeper_pool: KeeperPool,
    pub has_failed: bool,
}

#[derive(Clone)]
struct LocalModelHost {
    stage: Arc<SessionHost>,
    served: LocalModelHandle,
    hub_token: Option<SecretString>,
}

/// Makes the stage serve the local model of these settings, or none. Returns where calls wait for it.
pub fn serve(stage: &Arc<SessionHost>, config: &Config, env: &Environment) -> Arc<LocalQueue> {
    let (model, earlier) = (config.models.local(), stage.state().local.take());
    let served = earlier.filter(|served| Some(&served.model) == model && !served.has_failed).or_else(|| {
        stage.servers.remove(ID);
        let keeper_pool = KeeperPool::new(env, &config.secrets).passing(env, &config.terms.sandbox);
        let served =
            LocalModelHandle { model: model?.clone(), line: Arc::default(), keeper_pool, has_failed: false };
        let hub_token = env.get("HF_TOKEN").map(SecretString::from);
        let host = LocalModelHost { stage: stage.clone(), served: served.clone(), hub_token };
        stage.servers.add(ChildSpec::worker(ID, ID, &Address::default(), move || host.clone()));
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
        tasks.spawn_critical(self.clone().serve());
        Ok(())
    }
}

impl LocalModelHost {
    /// A server that dies is restarted. One that cannot start would fail the same way again.
    async fn serve(self) -> String {
        let (LocalModelHandle { model, line, keeper_pool, .. }, stage) = (&self.served, &self.stage);
        let show = |step| stage.run().inspect(|run| run.registry.progress_table.mark_waiting(ID, step));
        line.until_wanted().await;
        show("loading the model");
        match LocalServer::start(model, keeper_pool, self.hub_token.as_ref().map(ExposeSecret::expose_secret))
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
                    run.end(Outcome::Failed { reason: run.services.secrets.hide(&reason).into_owned() });
                }
                std::future::pending().await
            }
        }
    }
}
