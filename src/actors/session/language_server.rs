//! The actor of a language server. It is a child of the run, and its process ends with it.

use std::sync::Arc;

use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal;
use crate::lsp::LanguageServer;

const ROLE: &str = "language_server";

struct LanguageServerActor(Arc<LanguageServer>);

pub fn child(server: Arc<LanguageServer>) -> ChildSpec {
    ChildSpec::worker(&id(&server), ROLE, &Address::default(), move || LanguageServerActor(server.clone()))
}

pub fn id(server: &LanguageServer) -> String {
    format!("lsp:{}", server.config.name)
}

impl Worker for LanguageServerActor {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let server = self.0.clone();
        tasks.spawn_critical(async move { server.serve().await });
        Ok(())
    }
}
