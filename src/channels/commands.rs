//! The commands that an owner can type in a chat. Each starts with `/` or, where the service takes that itself, with `!`.

use super::requests::literal;
use crate::messages::text::count;
use crate::messages::{SessionId, Status};
use crate::service::{Result, Service, SessionQuery};
use crate::ui::session_report;

pub const HELP: &str = "Write a task, and I do it. Write again to steer it or to go on, and reply to a digest to go on from that. \
                        You can send files and photos too.\n\n\
                        - `!new` starts a new session here, optionally with a task\n\
                        - `!status` says what is going on\n\
                        - `!stop` and `!resume` stop the session, and carry it on\n\
                        - `!report` says what it has really done";
const NO_SESSION: &str = "There is no session here. Write a task to start one, or reply to a message of the session that you mean.";
const MAX_LISTED: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Help,
    New,
    Status,
    Stop,
    Resume,
    Report,
}

/// Returns the command that a text starts with, and the words after it. Only `new` takes any.
pub fn parse(text: &str) -> Option<(Command, &str)> {
    let text = text.trim().strip_prefix(['/', '!'])?;
    let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    // Telegram adds the bot's name to a command that is picked from its menu.
    let command = match name.split('@').next()?.to_lowercase().as_str() {
        "help" | "start" => Command::Help,
        "new" | "clear" => Command::New,
        "status" => Command::Status,
        "stop" | "cancel" => Command::Stop,
        "resume" => Command::Resume,
        "report" => Command::Report,
        _ => return None,
    };
    Some((command, rest.trim()))
}

/// Carries a command out on the chat's session, and returns the reply.
pub async fn run(service: &Service, command: Command, session: Option<SessionId>) -> Result<String> {
    let session = session.map(|id| service.find_session(&id)).transpose()?.flatten();
    Ok(match (command, session) {
        (Command::Help, _) => HELP.to_owned(),
        (Command::New, _) => "Your next message starts a new session.".to_owned(),
        (Command::Status, None) => overview(service).await?,
        (_, None) => NO_SESSION.to_owned(),
        (Command::Status, Some(session)) => {
            let outcome =
                (session.status != Status::Running).then(|| service.outcome(&session.id)).transpose()?;
            let has_request = service.inbox().await?.iter().any(|item| item.session == session.id);
            let reason = has_request
                .then_some("it waits for your answer to its request")
                .or(outcome.as_ref().and_then(|outcome| outcome.reason()))
                .map(|reason| format!(": {}", literal(reason)));
            let steps = service
                .tree(&session.id)
                .await
                .unwrap_or_default()
                .into_iter()
                .filter(|actor| !actor.step.is_empty());
            let steps: String = steps
                .take(MAX_LISTED)
                .map(|actor| format!("\n- {}", literal(&format!("{}: {}", actor.id, actor.step))))
                .collect();
            let spent = service
                .spent_in_session(&session.id)?
                .summary()
                .map(|summary| format!("\n\nSo far, {summary}."));
            let title = literal(&session.title);
            format!(
                "**{title}** (`{}`) is {}{}\n{steps}{}",
                session.id,
                session.status,
                reason.unwrap_or_default(),
                spent.unwrap_or_default()
            )
        }
        (Command::Resume, Some(session)) if session.status == Status::Completed => {
            "The session is complete. Write what it should do next.".to_owned()
        }
        (Command::Stop, Some(session)) => {
            service.stop(&session.id).await?;
            if session.status == Status::Completed {
                return Ok("The session is complete, so nothing was running.".to_owned());
            }
            "Stopped. `!resume` carries it on, and a message gives it a new task.".to_owned()
        }
        (Command::Resume, Some(session)) if session.status == Status::Running => "It is running.".to_owned(),
        (Command::Resume, Some(session)) => {
            service.resume_detached(&session.id, Default::default()).await?;
            "It goes on.".to_owned()
        }
        (Command::Report, Some(session)) => session_report::as_markdown(&service.report(&session.id).await?),
    })
}

async fn overview(service: &Service) -> Result<String> {
    let running = service
        .page_of_sessions(SessionQuery { after: None, status: Some(Status::Running), limit: MAX_LISTED })
        .await?;
    let titles: String = running.iter().map(|session| format!("\n- {}", literal(&session.title))).collect();
    let running =
        if titles.is_empty() { "Nothing is running.".to_owned() } else { format!("Running:\n{titles}") };
    let waiting = match service.schedule_status()?.waiting.len() {
        0 => String::new(),
        number => format!("\n\nAsleep until a command succeeds: {}.", count(number, "session")),
    };
    Ok(format!(
        "{running}{waiting}\n\nThe inbox has {}. Today's cost is {}.",
        count(service.inbox().await?.len(), "request"),
        service.spent_today()?.cost()
    ))
}
