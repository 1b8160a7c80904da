//! `hakase approve` and `hakase deny`.

use std::process::ExitCode;

use super::{Context, Error, Result, remote, unattended};
use crate::messages::text::{clip, one_line};
use crate::messages::{Decision, Entry, SessionId};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct Choice {
    /// The session
    id: SessionId,
    /// The request, by its call's id; by default the oldest
    call: Option<String>,
    /// Answer every open request
    #[arg(long, conflicts_with = "call")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    choice: Choice,
    /// Grant the same for this project from now on; `hakase permissions` takes it back
    #[arg(long)]
    always: bool,
}

#[derive(clap::Args)]
pub struct Deny {
    #[command(flatten)]
    choice: Choice,
    /// Tell the agent why, or what to do instead
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    No,
    Once,
    Always,
}

impl Approve {
    pub async fn execute(self, context: &Context) -> Result {
        context.refuse_agents("approve")?;
        self.choice.decide(context, if self.always { Answer::Always } else { Answer::Once }, "").await
    }
}

impl Deny {
    pub async fn execute(self, context: &Context) -> Result {
        self.choice.decide(context, Answer::No, &self.reason).await
    }
}

impl Choice {
    async fn decide(self, context: &Context, answer: Answer, note: &str) -> Result {
        let (approved, always) = (answer != Answer::No, answer == Answer::Always);
        let (journal, id) = (context.journal()?, &self.id);
        let info = journal.session(id)?;
        let (note, mut open) =
            (context.secrets(&info.workspace).hide(note).into_owned(), journal.open_requests(id)?);
        if open.is_empty() {
            return Err(Error::Failed(format!(
                "session \"{id}\" waits for no approval; it is {}",
                info.status
            )));
        }
        let chosen: Vec<_> = match &self.call {
            Some(call) => open.extract_if(.., |(_, request)| request.call.as_str() == call).collect(),
            None => open.drain(..if self.all { open.len() } else { 1 }).collect(),
        };
        let rest = open.iter().map(|(agent, request)| {
            format!("\n  {} {agent}: {} {}", request.call, request.tool, one_line(&request.action, 100))
        });
        let rest: String = rest.collect();
        if chosen.is_empty() {
            let call = self.call.unwrap_or_default();
            return Err(Error::Usage(format!(
                "no request \"{}\" is open. These are:{rest}",
                clip(&call, 60)
            )));
        }

        let mut is_running = false;
        for (agent, request) in chosen {
            let decision = Decision { call: request.call.clone(), approved, always, note: note.clone() };
            let lasting: Vec<String> = request.lasting_grants(&decision).map(ToString::to_string).collect();
            is_running = remote::deliver(&journal, id, agent.clone(), Entry::Decided(decision)).await?;
            let text = format!(
                "{}: {}",
                if approved { "approved" } else { "denied" },
                ui::describe_request(&agent, &request)
            );
            ui::unless_reader_left(ui::print(&context.palette().paint(Tone::Plain, &text)))?;
            for grant in lasting {
                context.note(&format!("from now on, agents in this project may {}", one_line(&grant, 200)));
            }
        }
        if !rest.is_empty() {
            context.note(&format!("still open:{rest}"));
        }
        if !is_running {
            context.note(&format!("stored; {}", unattended::prospect(context, &journal, id)?));
        }
        Ok(ExitCode::SUCCESS)
    }
}
