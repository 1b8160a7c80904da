//! `hakase attach`.

use std::io::{self, IsTerminal};

use tokio::sync::mpsc;

use super::{Context, Result, exit_code, launch, remote, tui};
use crate::journal::{Journal, SessionInfo};
use crate::messages::{EventKind, Seq, SessionId};
use crate::ui::EventSink;
use crate::ui::tui::Tty;

#[derive(clap::Args)]
pub struct Attach {
    /// The session
    id: SessionId,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
    /// Print lines even at a terminal, where the TUI would open
    #[arg(long)]
    plain: bool,
}

impl Attach {
    pub async fn execute(self, context: &Context) -> Result {
        let journal = context.journal()?;
        let info = journal.session(&self.id)?;
        if !self.json && !self.plain && Tty::is_there(&context.env) {
            return tui::attach(context, journal, info).await;
        }
        let mut screen = EventSink::attach(&context.env, self.json);
        tokio::select! {
            followed = follow(&journal, &info, &mut screen) => followed?,
            Err(error) = send_typed_lines(context, &journal, &info) => return Err(error),
        }
        Ok(exit_code(&launch::conclude(screen, &self.id, journal.outcome(&self.id)?)?))
    }
}

/// Shows events for as long as the session runs.
async fn follow(journal: &Journal, session: &SessionInfo, screen: &mut EventSink) -> Result<()> {
    let mut follower = remote::Follower::new(journal, &session.id, &session.workspace, Seq::START);
    while let Some(events) = follower.next().await? {
        // A TUI holds its session after the run has finished.
        let is_over = events.iter().any(|event| matches!(event.kind, EventKind::Finished { .. }));
        events.into_iter().try_for_each(|event| screen.show(event))?;
        if is_over {
            break;
        }
    }
    Ok(())
}

/// A line typed at a terminal steers the session, or answers its question.
async fn send_typed_lines(context: &Context, journal: &Journal, session: &SessionInfo) -> Result<()> {
    if !io::stdin().is_terminal() || !journal.is_owned(&session.id) {
        return Ok(());
    }
    context.refuse_agents("attach")?;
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
