//! `hakase stop`.

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Context, Error, Result, remote};
use crate::control::wakeup;
use crate::journal::Guard;
use crate::messages::text::count;
use crate::messages::{Command, Entry, ManagedBy, Outcome, Response, SessionId, Status, StopCause};
use crate::sandbox::JobFolder;
use crate::schedule::lifecycle::RunEnd;
use crate::schedule::reminders;

/// More than a run needs to shut down.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Stop {
    /// The session
    id: SessionId,
    /// Cancel only this sub-agent, by its id in `hakase tree`
    #[arg(long, value_name = "AGENT")]
    agent: Option<String>,
}

impl Stop {
    pub async fn execute(self, context: &Context) -> Result {
        let (journal, id) = (context.journal()?, &self.id);
        journal.session(id)?;
        let agent = remote::find_agent(&journal, id, self.agent.as_deref())?;
        if agent.is_orchestrator() && !journal.timetable(|timetable| timetable.reminders(id))?.is_empty() {
            match journal.change_schedule(|timetable| reminders::cancel_repeating_direct(timetable, id))? {
                0 => {}
                number => context.note(&format!("cancelled {}", count(number, "repeating reminder"))),
            }
        }
        if !agent.is_orchestrator() {
            remote::deliver(&journal, id, agent.clone(), cancellation()).await?;
            context.note(&format!("{agent} is cancelled; the orchestrator gets what it had found"));
        } else if let Some(response) = remote::ask(&journal, id, &Command::Stop).await? {
            if response == Response::StaysOpen {
                context.note("stopped; the session stays open in its TUI, where /resume goes on");
                return Ok(ExitCode::SUCCESS);
            }
            // Waiting makes `hakase stop s && hakase resume s` work.
            let deadline = Instant::now() + TIMEOUT;
            while journal.is_owned(id) {
                if Instant::now() > deadline {
                    return Err(Error::Failed(format!(
                        "session \"{id}\" was told to stop, but a process still holds it"
                    )));
                }
                sleep(remote::RETRY_INTERVAL).await;
            }
            context.note(&format!("stopped; `hakase resume {id}` goes on"));
        } else {
            let _ownership = journal.own(id)?;
            let (outcome, jobs) = (journal.outcome(id)?, JobFolder::stop_all(journal.home(), id).await);
            if jobs > 0 {
                context.note(&format!("ended {}", count(jobs, "background job")));
            }
            // A crashed session may be picked up again without asking. One that the user stopped may not.
            let (end, ward) = (RunEnd::of(&journal, id)?, journal.timetable(|timetable| timetable.ward(id))?);
            if end.was_cut_off() || end.is_outage || (ward.is_some() && outcome.status() != Status::Completed)
            {
                let stop = Entry::Ended(Outcome::Interrupted { cause: StopCause::User });
                journal.append(id, Guard::None, &[(agent, stop)])?;
            }
            if ward.is_some_and(|ward| !matches!(ward.charge, ManagedBy::Job(_))) {
                journal.change_schedule(|timetable| timetable.remove_ward(id))?;
                context.note(&format!(
                    "no message or reminder wakes it any more, until `hakase resume {id} --detach`"
                ));
            }
            wakeup::wake_schedulers(journal.home());
            context.note(&format!("session \"{id}\" is not running; it is {}", outcome.status()));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The end of a sub-agent that the user stops.
pub fn cancellation() -> Entry {
    Entry::Ended(Outcome::Cancelled { reason: "the user stopped it".to_owned() })
}
