//! `hakase acp`: serves an editor, which starts this command and speaks to it on standard input and output.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use super::json_rpc::{self, UnknownId};
use super::{Context, Error, Result, debug_log, launch, setup};
use crate::acp;
use crate::messages::FrontEnd;
use crate::service::StopSource;

#[derive(clap::Args)]
pub struct Acp {
    /// Choose a provider and exit, as `hakase setup` does. An editor's button to sign in runs this
    #[arg(long)]
    setup: bool,
}

impl Acp {
    pub async fn execute(self, context: &Context) -> Result {
        context.require_user("acp")?;
        if self.setup {
            return setup::Setup::default().execute(context).await;
        }
        if io::stdin().is_terminal() {
            context.note(
                "this waits for an editor's messages; name `hakase acp` in your editor's settings for agents",
            );
        }
        debug_log::start_for_server(context);
        launch::install_panic_hook(|| true);
        let stops = StopSource::listen()?;
        let service = context.for_front_end(FrontEnd::Editor);
        let served = json_rpc::serve(UnknownId::Null, async |incoming, outgoing| {
            acp::serve(service, incoming, outgoing, stops).await
        });
        served.await?.map_err(Error::Failed)?;
        Ok(ExitCode::SUCCESS)
    }
}
