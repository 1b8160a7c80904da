//! `hakase resume`: continues a session's unfinished turn.

use super::limits::LimitFlags;
use super::{Context, Error, Result, exit_code, launch};
use crate::messages::{Limits, SessionId};
use crate::service::Resumed;
use crate::ui::EventSink;

#[derive(clap::Args)]
pub struct Resume {
    /// The session; by default the latest unfinished one, preferring this folder's
    id: Option<SessionId>,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
    /// Hand it to the daemon, which is started if need be, and return
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Resume {
    pub async fn execute(mut self, context: &Context) -> Result {
        let id = match self.id.take() {
            Some(id) => id,
            None => latest_unfinished(context)?,
        };
        let json = self.json;
        self.resume(context, &id).await.inspect_err(|error| launch::report_failure(json, &id, error))
    }

    async fn resume(self, context: &Context, id: &SessionId) -> Result {
        let limits = Limits::from(self.limits);
        if self.detach {
            let detached = launch::with_workspace_confirmation(context, async || {
                context.resume_detached(id, limits.clone()).await
            })
            .await??;
            return launch::report_detached(context, &detached, self.json);
        }
        match launch::with_workspace_confirmation(context, async || context.resume(id, limits.clone()).await)
            .await??
        {
            Resumed::Ready(turn) => Ok(exit_code(&launch::run(context, *turn, self.json).await?)),
            Resumed::Ended(outcome) => {
                launch::show_outcome(EventSink::run(&context.env, self.json), id, &outcome)
            }
        }
    }
}

fn latest_unfinished(context: &Context) -> Result<SessionId> {
    match context.latest_unfinished(context.current_folder().ok().as_deref())? {
        Some(session) => Ok(session.id),
        None => Err(Error::Usage(
            "no session is waiting to be resumed; `hakase sessions list` shows all".to_owned(),
        )),
    }
}
