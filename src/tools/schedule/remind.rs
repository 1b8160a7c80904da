//! `remind`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::commit;
use crate::control::bell;
use crate::journal::{self, Error, Timetable};
use crate::messages::text::{clip, one_line};
use crate::messages::{Reminder, Timestamp, Toolset};
use crate::schedule::{self, Zone, reminders};
use crate::tools::{Answer, Call, Lane, Problem, Tool};

const MAX_REMINDERS: usize = 100;
const MAX_CHARS: usize = 4_000;

/// Wake yourself later, in this session. With no arguments, list your reminders.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Remind {
    text: String,
    /// Like 1h30m
    r#in: String,
    /// Like tomorrow 09:00
    at: String,
    /// To repeat.
    every: String,
    /// Its number.
    cancel: Option<i64>,
}

impl Tool for Remind {
    const NAME: &str = "remind";
    const LANE: Lane = Lane::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule];

    fn tidy(arguments: &mut Map<String, Value>) {
        arguments.retain(|name, value| value != "" && (name != "cancel" || value != 0));
        for other in ["message", "prompt", "note"] {
            if let Some(text) = arguments.remove(other) {
                arguments.entry("text").or_insert(text);
            }
        }
    }

    fn summary(&self) -> String {
        let parts = [("in", &self.r#in), ("at", &self.at), ("every", &self.every), ("", &self.text)];
        let parts = parts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(word, value)| format!("{word} {value} "));
        parts.chain(self.cancel.map(|number| format!("cancel #{number}"))).collect()
    }

    async fn run(self, call: Call) -> Result<Answer, Problem> {
        commit(&call, Self::NAME, |timetable| self.act(timetable, &call))
    }
}

impl Remind {
    fn act(&self, timetable: &Timetable, call: &Call) -> journal::Result<String> {
        let (log, now) = (&call.bench.log, Timestamp::now());
        let set = timetable.reminders(log.session())?;
        if let Some(number) = self.cancel {
            return match timetable.remove_reminder(log.session(), number)? {
                true => Ok(format!("Reminder #{number} is cancelled.")),
                false => Err(Error::Refused(format!("there is no reminder #{number}. {}", listing(&set)))),
            };
        } else if [&self.text, &self.r#in, &self.at, &self.every].iter().all(|given| given.is_empty()) {
            return Ok(listing(&set));
        } else if set.len() >= MAX_REMINDERS {
            return Err(Error::Refused(format!(
                "a session has at most {MAX_REMINDERS} reminders; cancel one"
            )));
        }
        let zone = Zone::chosen(None, &call.bench.library.env).unwrap_or(Zone::UTC);
        let reminder = self.reminder(zone, now).map_err(Error::Refused)?;
        let number = timetable.put_reminder(log.session(), None, &reminder)?;
        reminders::entrust(timetable, log.session(), &call.bench.library.setup, now)?;
        let again = match self.every.is_empty() {
            true => ", once".to_owned(),
            false => {
                format!(", and then every {} until you cancel it (for once only, use \"in\")", self.every)
            }
        };
        let caveat = match bell::has_daemon(&bell::schedulers(log.journal().home())) {
            true => "",
            false => {
                " No daemon is running: if this process ends first, it comes late, once the user runs `hakase daemon`."
            }
        };
        Ok(format!(
            "Reminder #{number} is set for {}{again}. To wait for it, just answer.{caveat}",
            zone.words(reminder.next)
        ))
    }

    fn reminder(&self, zone: Zone, now: Timestamp) -> Result<Reminder, String> {
        if self.text.trim().is_empty() || self.text.chars().count() > MAX_CHARS {
            return Err(format!("a reminder needs a text, of at most {MAX_CHARS} characters"));
        }
        let span =
            |text: &str| Some(text).filter(|text| !text.is_empty()).map(schedule::interval).transpose();
        let (delay, every_ms) =
            (span(self.r#in.trim_start_matches("in "))?, span(self.every.trim_start_matches("every "))?);
        let next = match (delay, self.at.as_str()) {
            (delay, "") => Timestamp(now.0 + delay.or(every_ms).ok_or("say when, with in, at or every")?),
            (None, at) => schedule::instant(at, zone, now).filter(|time| *time > now).ok_or_else(|| {
                format!(
                    "\"{}\" is no time to come, such as 17:30 or tomorrow 09:00. It is {}",
                    clip(at, 60),
                    zone.words(now)
                )
            })?,
            (Some(_), _) => return Err("give in or at, not both".to_owned()),
        };
        Ok(Reminder {
            text: self.text.trim().to_owned(),
            set: now,
            next,
            every_ms,
            zone: zone.name().to_owned(),
        })
    }
}

fn listing(reminders: &[(i64, Reminder)]) -> String {
    let line = |(number, reminder): &(i64, Reminder)| {
        let every = reminder.every_ms.map(|ms| format!(", every {} s", ms / 1000)).unwrap_or_default();
        format!(
            "#{number}: {}{every}: {}",
            Zone::stored(&reminder.zone).words(reminder.next),
            one_line(&reminder.text, 200)
        )
    };
    if reminders.is_empty() {
        "You have no reminders.".to_owned()
    } else {
        reminders.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
