//! `hakase inbox`: lists and answers what waits for the user, in all sessions and jobs.

use std::process::ExitCode;

use super::{Context, Result, prompt};
use crate::messages::text::one_line;
use crate::messages::{InboxItem, InboxKind};
use crate::service::InboxAnswer;
use crate::ui::{self, Palette, Tone};

pub const NOTHING_WAITS: &str = "nothing waits for you";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Inbox {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let a call run, and carry its session on
    Approve {
        /// The request
        id: String,
        /// Grant the same for this project from now on; `hakase permissions` takes it back
        #[arg(long)]
        always: bool,
    },
    /// Refuse a call, and carry its session on
    Deny {
        /// The request
        id: String,
        /// Tell the agent why, or what to do instead
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Answer a question, and carry its session on
    Answer {
        /// The question
        id: String,
        /// The answer, or the number of a choice; `-` reads it from standard input
        text: String,
    },
}

impl Inbox {
    pub async fn execute(self, context: &Context) -> Result {
        let (id, answer, verb) = match self.action {
            None => return list(context, self.json).await,
            Some(Action::Approve { id, always }) => {
                (id, InboxAnswer::Approve { always, note: String::new() }, "approved")
            }
            Some(Action::Deny { id, reason }) => {
                (id, InboxAnswer::Deny { note: reason.unwrap_or_default() }, "denied")
            }
            Some(Action::Answer { id, text }) => {
                let text = prompt::read(Some(text), "hakase inbox answer ID \"your answer\"")?;
                (id, InboxAnswer::Text(text), "answered")
            }
        };
        let InboxItem { session, text, .. } = context.answer(id.trim(), answer).await?;
        ui::ignore_broken_pipe(ui::print(&ui::sanitize(&format!("{verb}: {}", one_line(&text, 200)))))?;
        context.note(&format!("session {session} goes on; `hakase attach {session}` follows it"));
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(context: &Context, json: bool) -> Result {
    let items = context.inbox().await?;
    if json {
        ui::print_json(&items)?;
    } else if items.is_empty() {
        context.note(NOTHING_WAITS);
    } else {
        let blocks: Vec<String> = items.iter().map(|item| describe(item, context.palette())).collect();
        ui::print(&blocks.join("\n\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the whole request, and the commands that answer it.
fn describe(item: &InboxItem, palette: Palette) -> String {
    let InboxItem { id, session, title, agent, text, kind, .. } = item;
    let (asks, choices, commands) = match kind {
        InboxKind::Approval { tool, reason, .. } => (
            format!("{agent} asks for {tool}, since {reason}:"),
            &[][..],
            format!("`hakase inbox approve {id}` or `hakase inbox deny {id}`"),
        ),
        InboxKind::Question { choices, .. } => {
            (format!("{agent} asks:"), &choices[..], format!("`hakase inbox answer {id} \"…\"`"))
        }
    };
    let choices =
        choices.iter().zip(1..).map(|(choice, number)| format!("{number}. {}", one_line(choice, usize::MAX)));
    let body = text.trim().lines().map(str::to_owned).chain(choices);
    let mut lines = vec![
        palette.paint(Tone::Name, &format!("{id}  {}  {session}: {title}", kind.name())),
        palette.paint(Tone::Plain, &format!("  {asks}")),
    ];
    lines.extend(body.map(|line| palette.paint(Tone::Strong, &format!("    {line}"))));
    lines.push(palette.paint(Tone::Quiet, &format!("  Answer with {commands}")));
    lines.join("\n")
}
