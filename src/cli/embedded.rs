//! `run` and `resume` for a program that embeds them. They touch neither its terminal nor its signals.

use std::path::PathBuf;
use std::sync::mpsc::SyncSender;

use super::{Context, Error, Result, attachments, block_on, launch, resume};
use crate::actors::{self, StopSource};
use crate::config::{Environment, Flags};
use crate::messages::{Event, EventKind, Limits, Outcome, SessionId};
use crate::ui::EventSink;

#[derive(Clone, Debug, Default)]
pub struct Order {
    /// `None` resumes.
    pub prompt: Option<String>,
    pub workspace: Option<PathBuf>,
    pub home: Option<PathBuf>,
    pub flags: Flags,
    pub limits: Limits,
}

impl Order {
    /// Blocks until the run has ended. The error is a sentence for the user.
    pub fn carry_out(
        self,
        id: &SessionId,
        events: SyncSender<Event>,
        stops: StopSource,
    ) -> std::result::Result<Outcome, String> {
        block_on(self.run(id, events, stops)).map_err(|error| error.to_string())
    }

    async fn run(self, id: &SessionId, events: SyncSender<Event>, stops: StopSource) -> Result<Outcome> {
        let Self { prompt, workspace, home, flags, mut limits } = self;
        if prompt.iter().chain(&limits.verify).any(|text| text.trim().is_empty()) {
            return Err(Error::Usage("the prompt or the command to verify is empty".to_owned()));
        }
        let (env, warnings, session) =
            (Environment::of_this_process().with_home(home), events.clone(), id.clone());
        let context = &Context::new(&env, flags)?.with_notices(move |_, text| {
            let _ =
                warnings.try_send(Event::now(&session, None, EventKind::Warning { text: text.to_owned() }));
        });
        let (journal, screen) = (context.journal()?, EventSink::embedded(events));
        let ownership = journal.own(id)?;
        let workspace = match &prompt {
            Some(_) if journal.find_session(id)?.is_none() => context.folder(workspace.as_deref())?,
            _ => journal.session(id)?.workspace,
        };
        if prompt.is_none()
            && let Some(outcome) = resume::completion(&journal, id).await?
        {
            return launch::conclude(screen, id, outcome);
        }
        let mut config = launch::settings(context, &workspace)?;
        limits.verify.iter_mut().for_each(|command| config.secrets.hide_in(command));
        let Some(prompt) = prompt else {
            let launch =
                resume::prepare_resume(context, &journal, journal.session(id)?, config, limits).await?;
            return resume::go_on(&journal, ownership, launch, screen, stops).await;
        };
        config.terms.limits = limits.or(config.terms.limits);
        let (prompt, shown) = (attachments::attach(&prompt, &[], &config.secrets)?, journal.last_seq(id)?);
        let launch = launch::open_turn(context, &journal, (id, &workspace), config, prompt).await?;
        Ok(actors::run(&journal, ownership, launch, (screen, shown), stops).await?)
    }
}
