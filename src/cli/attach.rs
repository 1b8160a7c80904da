//! `hakase attach`: follows a session that another process runs, in the TUI or line by line.

use std::io::{self, IsTerminal};

use tokio::sync::mpsc;

use super::{Context, Result, launch, tui};
use crate::messages::{EventKind, Seq, SessionId};
use crate::service::{Presence, SessionInfo};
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
    /// Have the run wait for approvals and answers, which you give with `approve`, `deny` and `send`
    #[arg(long)]
    will_answer: bool,
}

impl Attach {
    pub async fn execute(self, context: &Context) -> Result {
        let info = context.session(&self.id)?;
        if !self.json && !self.plain && Tty::is_available(&context.env) {
            return tui::attach(context, info).await;
        }
        let mut sink = EventSink::attach(&context.env, self.json);
        let can_type = io::stdin().is_terminal();
        let presence = if can_type || self.will_answer { Presence::Responder } else { Presence::Observer };
        tokio::select! {
            followed = follow(context, &info, presence, &mut sink) => followed?,
            Err(error) = send_typed_lines(context, &self.id), if can_type => return Err(error),
        }
        launch::show_outcome(sink, &self.id, &context.outcome(&self.id)?)
    }
}

/// Shows events for as long as the session runs.
async fn follow(
    context: &Context,
    session: &SessionInfo,
    presence: Presence,
    sink: &mut EventSink,
) -> Result<()> {
    let mut subscription = context.subscribe(&session.id, &session.workspace, Seq::START, presence)?;
    while let Some(events) = subscription.next().await? {
        // A TUI holds its session after the run has finished.
        let is_over = events.iter().any(|event| matches!(event.kind, EventKind::Finished { .. }));
        for event in events {
            sink.show(event)?;
        }
        if is_over {
            break;
        }
    }
    Ok(())
}

/// Sends each line that is typed at the terminal, which steers the session or answers its question.
async fn send_typed_lines(context: &Context, session: &SessionId) -> Result<()> {
    if !context.is_held(session) {
        return Ok(());
    }
    context.require_user("attach")?;
    context.note("type a line to steer or to answer; Ctrl-C leaves the session running");
    let mut lines = typed_lines();
    while let Some(line) = lines.recv().await {
        context.answer_line(session, &line).await?;
    }
    Ok(())
}

/// Returns the lines of standard input that are not empty.
pub fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let typed = io::stdin().lines().map_while(io::Result::ok);
        typed.filter(|line| !line.trim().is_empty()).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}
