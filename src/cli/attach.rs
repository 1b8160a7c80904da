//! `hakase attach`.

use std::io::{self, IsTerminal};

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Context, Result, launch, remote};
use crate::control::Connection;
use crate::journal::{Feed, Journal, SessionInfo};
use crate::messages::{Command, Response, Seq, SessionId};
use crate::ui::Screen;

#[derive(clap::Args)]
pub struct Attach {
    /// The session
    id: SessionId,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
}

impl Attach {
    pub async fn execute(self, context: &Context) -> Result {
        let journal = context.journal()?;
        let info = journal.session(&self.id)?;
        let mut screen = Screen::attach(&context.env, self.json);
        let upto = tokio::select! {
            upto = follow(&journal, &self.id, &mut screen) => upto?,
            Err(error) = send_typed_lines(context, &journal, &info) => return Err(error),
        };
        let mut feed = Feed::new(&journal, &info, upto);
        while let Some(events) = feed.advance(Seq::END)? {
            events.into_iter().try_for_each(|event| screen.show(event))?;
        }
        launch::conclude(screen, &self.id, &journal.outcome(&self.id)?)
    }
}

/// Shows events for as long as the session runs, and returns the last entry that was shown.
async fn follow(journal: &Journal, session: &SessionId, screen: &mut Screen) -> Result<Seq> {
    let mut shown = Seq::START;
    while journal.is_owned(session) {
        if let Ok(mut connection) =
            Connection::open(journal.home(), session, &Command::Attach { after: shown }).await
        {
            while let Ok(Response::Events { events, upto }) = connection.response().await {
                events.into_iter().try_for_each(|event| screen.show(event))?;
                shown = upto;
            }
        }
        sleep(remote::RETRY_INTERVAL).await;
    }
    Ok(shown)
}

/// A line typed at a terminal steers the session, or answers its question.
async fn send_typed_lines(context: &Context, journal: &Journal, session: &SessionInfo) -> Result<()> {
    if !io::stdin().is_terminal() || !journal.is_owned(&session.id) {
        return Ok(());
    }
    context.note("type a line to steer or to answer; Ctrl-C leaves the session running");
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    let secrets = context.secrets(&session.workspace);
    while let Some(line) = lines.recv().await {
        if !line.trim().is_empty() {
            let (agent, entry) = journal.typed_answer(&session.id, secrets.hide(&line).into_owned())?;
            remote::deliver(journal, &session.id, agent, entry).await?;
        }
    }
    Ok(())
}
