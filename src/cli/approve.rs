//! `hakase approve` and `hakase deny`: answer the tool calls that wait for approval.

use std::process::ExitCode;

use super::{Context, Error, Result, send};
use crate::messages::text::{clip, one_line};
use crate::messages::{AgentId, Decision, SessionId};
use crate::service::{Delivery, Replica};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct RequestSelection {
    /// The session
    pub(super) id: SessionId,
    /// The request, by its call's id; by default the oldest
    call: Option<String>,
    /// Answer every open request
    #[arg(long, conflicts_with = "call")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    pub(super) selection: RequestSelection,
    /// Grant the same for this project from now on; `hakase permissions` takes it back
    #[arg(long)]
    always: bool,
}

#[derive(clap::Args)]
pub struct Deny {
    #[command(flatten)]
    pub(super) selection: RequestSelection,
    /// Tell the agent why, or what to do instead
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Deny,
    Once,
    Always,
}

impl Approve {
    /// With a replica, the session is a fleet's, and `context` reads that replica.
    pub async fn execute(self, context: &Context, replica: Option<&Replica>) -> Result {
        context.require_user("approve")?;
        self.selection
            .decide(context, replica, if self.always { Answer::Always } else { Answer::Once }, "")
            .await
    }
}

impl Deny {
    pub async fn execute(self, context: &Context, replica: Option<&Replica>) -> Result {
        self.selection.decide(context, replica, Answer::Deny, &self.reason).await
    }
}

impl RequestSelection {
    /// Gives the answer to the selected requests, and lists those that are still open. `note` goes to the
    /// agent.
    async fn decide(
        self,
        context: &Context,
        replica: Option<&Replica>,
        answer: Answer,
        note: &str,
    ) -> Result {
        let approved = answer != Answer::Deny;
        let always = answer == Answer::Always;
        let id = &self.id;
        let info = context.session(id)?;
        let mut pending = context.pending_approvals(id)?;
        if pending.is_empty() {
            return Err(Error::Failed(format!(
                "session \"{id}\" waits for no approval; it is {}",
                info.status
            )));
        }
        let chosen: Vec<_> = match &self.call {
            Some(call) => pending.extract_if(.., |(_, request)| request.call.as_str() == call).collect(),
            None => pending.drain(..if self.all { pending.len() } else { 1 }).collect(),
        };
        let remaining = pending.iter().map(|(agent, request)| {
            format!("\n  {} {agent}: {} {}", request.call, request.tool, one_line(&request.action, 100))
        });
        let remaining: String = remaining.collect();
        if chosen.is_empty() {
            let call = self.call.clone().unwrap_or_default();
            return Err(Error::Usage(format!(
                "no request \"{}\" is open. These are:{remaining}",
                clip(&call, 60)
            )));
        }

        let mut next_step = None;
        for (agent, request) in chosen {
            let decision =
                Decision { call: request.call.clone(), approved, always, note: note.to_owned(), by: None };
            let grants: Vec<String> = request.lasting_grants(&decision).map(ToString::to_string).collect();
            next_step = self.store(context, replica, &agent, decision).await?;
            let text = format!(
                "{}: {}",
                if approved { "approved" } else { "denied" },
                ui::describe_request(&agent, &request)
            );
            ui::ignore_broken_pipe(ui::print(&context.palette().paint(Tone::Plain, &text)))?;
            for grant in grants {
                context.note(&format!("from now on, agents in this project may {}", one_line(&grant, 200)));
            }
        }
        if !remaining.is_empty() {
            context.note(&format!("still open:{remaining}"));
        }
        if let Some(next_step) = next_step {
            context.note(&next_step);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Stores a decision. Returns what happens next, unless the session is running and hears it at once.
    async fn store(
        &self,
        context: &Context,
        replica: Option<&Replica>,
        agent: &AgentId,
        decision: Decision,
    ) -> Result<Option<String>> {
        if let Some(replica) = replica {
            replica.decide(&self.id, agent.clone(), decision)?;
            return Ok(Some("stored; a worker carries the session on".to_owned()));
        }
        let delivery = context.decide(&self.id, agent.clone(), decision).await?;
        Ok((delivery != Delivery::Running).then(|| send::describe_delivery(&self.id, agent, delivery)))
    }
}
