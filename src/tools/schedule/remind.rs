//! The `remind` tool, which sets, lists and cancels a session's reminders.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::commit;
use crate::control::wakeup;
use crate::journal::{self, Error, ScheduleTx};
use crate::messages::text::{clip, one_line};
use crate::messages::{Reminder, Timestamp, Timing, Toolset};
use crate::schedule::{self, Calendar, Zone, reminders};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_REMINDERS: usize = 100;
const MAX_CHARS: usize = 4_000;

/// Remind the user (say), or wake yourself (text) later. When woken, your answer is sent to the user unless it is
/// [SILENT]. With no arguments, list your reminders.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Remind {
    text: String,
    /// Sent to the user as it is, without waking you.
    say: String,
    /// Like 1h30m
    r#in: String,
    /// Like tomorrow 09:00
    at: String,
    /// Like 2h or weekday at 9
    every: String,
    /// Its number.
    cancel: Option<i64>,
}

impl Tool for Remind {
    const NAME: &str = "remind";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.retain(|name, value| value != "" && (name != "cancel" || value != 0));
        for other in ["message", "prompt", "note"] {
            if let Some(text) = arguments.remove(other) {
                arguments.entry("text").or_insert(text);
            }
        }
        // Some models give `say` as a boolean, and put the message in `text`.
        if let Some(is_on) = arguments.get("say").and_then(Value::as_bool) {
            arguments.remove("say");
            if is_on && let Some(text) = arguments.get("text").cloned() {
                arguments.insert("say".to_owned(), text);
            }
        }
    }

    fn summary(&self) -> String {
        let parts = [("in", &self.r#in), ("at", &self.at), ("every", &self.every), ("", self.message())];
        let parts = parts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(word, value)| format!("{word} {value} "));
        parts.chain(self.cancel.map(|number| format!("cancel #{number}"))).collect()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let is_new = self.cancel.is_none() && !self.message().is_empty();
        commit(&context, Self::NAME, is_new.then_some("a reminder"), |transaction| {
            self.apply(transaction, &context)
        })
    }
}

impl Remind {
    /// Returns the reminder's text, which is `say` if that is given and `text` otherwise.
    fn message(&self) -> &String {
        if self.say.trim().is_empty() { &self.text } else { &self.say }
    }

    /// Cancels, lists or sets a reminder in the transaction, and returns the text for the model.
    fn apply(&self, transaction: &ScheduleTx, context: &ToolContext) -> journal::Result<String> {
        let log = &context.services.log;
        let now = Timestamp::now();
        let existing = transaction.reminders(log.session())?;
        if let Some(number) = self.cancel {
            return match transaction.remove_reminder(log.session(), number)? {
                true => Ok(format!("Reminder #{number} is cancelled.")),
                false => {
                    Err(Error::Refused(format!("there is no reminder #{number}. {}", listing(&existing))))
                }
            };
        } else if [self.message(), &self.r#in, &self.at, &self.every].iter().all(|given| given.is_empty()) {
            return Ok(listing(&existing));
        } else if existing.len() >= MAX_REMINDERS {
            return Err(Error::Refused(format!(
                "a session has at most {MAX_REMINDERS} reminders; cancel one"
            )));
        }
        let zone = Zone::chosen(None, &context.services.library.env).unwrap_or(Zone::UTC);
        let setup = &context.services.library.overrides;
        let direct = (!self.say.trim().is_empty()).then(|| setup.clone());
        let reminder = Reminder { direct, ..self.reminder(zone, now).map_err(Error::Refused)? };
        let number = transaction.put_reminder(log.session(), None, &reminder)?;
        if reminder.direct.is_none() {
            reminders::ensure_managed(transaction, log.session(), setup, now)?;
        }
        let again = match self.every.is_empty() {
            true => ", once".to_owned(),
            false => {
                format!(", and then every {} until you cancel it (for once only, use \"in\")", self.every)
            }
        };
        let caveat = match wakeup::has_daemon(&wakeup::schedulers(log.journal().home())) {
            true => "",
            false => {
                " No daemon is running: if this process ends first, it comes late, once the user runs `hakase daemon`."
            }
        };
        let advice = if reminder.direct.is_some() {
            "It needs nothing more from you."
        } else {
            "To wait for it, just answer."
        };
        Ok(format!("Reminder #{number} is set for {}{again}. {advice}{caveat}", zone.format(reminder.next)))
    }

    /// Reads `every` as days and a time, which may also stand in `at`.
    fn cron(&self, zone: Zone, now: Timestamp) -> Option<String> {
        let every = self.every.trim_start_matches("every ");
        let phrase = if self.at.is_empty() { every.to_owned() } else { format!("{every} at {}", self.at) };
        [format!("every {phrase}"), phrase].iter().find_map(|text| match schedule::parse(text, zone, now) {
            Ok(Timing::Cron(fields)) => Some(fields),
            _ => None,
        })
    }

    /// Builds the reminder from the arguments. The error is a message for the model.
    fn reminder(&self, zone: Zone, now: Timestamp) -> Result<Reminder, String> {
        if self.message().trim().is_empty() || self.message().chars().count() > MAX_CHARS {
            return Err(format!("a reminder needs a text, of at most {MAX_CHARS} characters"));
        }
        let span =
            |text: &str| Some(text).filter(|text| !text.is_empty()).map(schedule::interval).transpose();
        let delay = span(self.r#in.trim_start_matches("in "))?;
        let (every_ms, cron) = match span(self.every.trim_start_matches("every ")) {
            Ok(every_ms) => (every_ms, None),
            Err(problem) => (
                None,
                Some(
                    self.cron(zone, now)
                        .ok_or(format!("{problem}; or give days and a time, as in \"weekday at 9\""))?,
                ),
            ),
        };
        let next = match (delay, self.at.as_str()) {
            _ if let Some(fields) = &cron => {
                Calendar::new(&Timing::Cron(fields.clone()), zone).next(now).ok_or("there is no such day")?
            }
            (delay, "") => Timestamp(now.0 + delay.or(every_ms).ok_or("say when, with in, at or every")?),
            (None, at) => schedule::instant(at, zone, now).filter(|time| *time > now).ok_or_else(|| {
                format!(
                    "\"{}\" is no time to come, such as 17:30 or tomorrow 09:00. It is {}",
                    clip(at, 60),
                    zone.format(now)
                )
            })?,
            (Some(_), _) => return Err("give in or at, not both".to_owned()),
        };
        Ok(Reminder {
            text: self.message().trim().to_owned(),
            set: now,
            next,
            every_ms,
            cron,
            zone: zone.name().to_owned(),
            direct: None,
            last: None,
        })
    }
}

fn listing(reminders: &[(i64, Reminder)]) -> String {
    let line = |(number, reminder): &(i64, Reminder)| {
        let every = reminder.every_ms.map(|ms| format!(", every {} s", ms / 1000));
        let every = every
            .or(reminder.cron.as_ref().map(|fields| format!(", by the schedule {fields}")))
            .unwrap_or_default();
        format!(
            "#{number}: {}{every}: {}",
            Zone::stored(&reminder.zone).format(reminder.next),
            one_line(&reminder.text, 200)
        )
    };
    if reminders.is_empty() {
        "You have no reminders.".to_owned()
    } else {
        reminders.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
