//! Time zones, and the way between a wall clock and an instant.

use chrono::{DateTime, LocalResult, NaiveDateTime, SecondsFormat, TimeDelta, TimeZone, Timelike};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::config::Environment;
use crate::messages::Timestamp;
use crate::messages::text::{clip, suggest};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zone(pub(super) Tz);

impl Zone {
    /// By its IANA name, in any letter case.
    pub fn named(name: &str) -> Result<Self, String> {
        let plain = name.trim().replace(' ', "_");
        let found = plain
            .parse()
            .ok()
            .or_else(|| TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(&plain)));
        found.map(Self).ok_or_else(|| {
            let hint = suggest(2, &plain, TZ_VARIANTS.iter().map(|zone| zone.name()));
            let hint = if hint.is_empty() { "; give a name such as Europe/Berlin" } else { &hint };
            format!("there is no time zone \"{}\"{hint}", clip(name, 60))
        })
    }

    /// For a name that we stored.
    pub fn stored(name: &str) -> Self {
        Self::named(name).unwrap_or(Self(Tz::UTC))
    }

    /// The one that is named, or else the user's: `$TZ`, or the system's.
    pub fn chosen(name: Option<&str>, env: &Environment) -> Result<Self, String> {
        match (
            name.filter(|name| !name.trim().is_empty()),
            env.get("TZ").map(|name| name.trim_start_matches(':')),
        ) {
            (Some(name), _) => Self::named(name),
            (None, Some("UTC0" | "GMT0")) => Ok(Self(Tz::UTC)),
            (None, Some(name)) if name != "/etc/localtime" => {
                Self::named(name.rsplit("zoneinfo/").next().unwrap_or(name))
                    .map_err(|problem| format!("TZ: {problem}"))
            }
            _ => Ok(iana_time_zone::get_timezone().map_or(Self(Tz::UTC), |name| Self::stored(&name))),
        }
    }

    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub(super) fn at(self, instant: Timestamp) -> DateTime<Tz> {
        DateTime::from_timestamp_millis(instant.0).unwrap_or_default().with_timezone(&self.0)
    }

    /// None in a gap, and two in a repeated hour.
    pub(super) fn instants(self, wall: NaiveDateTime) -> Vec<Timestamp> {
        let times = match self.0.from_local_datetime(&wall) {
            LocalResult::None => vec![],
            LocalResult::Single(only) => vec![only],
            LocalResult::Ambiguous(first, second) => vec![first, second],
        };
        times.iter().map(|time| Timestamp(time.timestamp_millis())).collect()
    }

    /// The first of two, or the end of the gap.
    pub(super) fn instant(self, wall: NaiveDateTime) -> Option<Timestamp> {
        (0..=25 * 60).find_map(|minutes| {
            self.instants(wall.checked_add_signed(TimeDelta::minutes(minutes))?).first().copied()
        })
    }

    /// "Mon 26 Oct 2026 09:00 CET", with the seconds if there are any.
    pub fn words(self, instant: Timestamp) -> String {
        let time = self.at(instant);
        time.format(if time.second() == 0 { "%a %-d %b %Y %H:%M %Z" } else { "%a %-d %b %Y %H:%M:%S %Z" })
            .to_string()
    }

    pub fn rfc3339(self, instant: Timestamp) -> String {
        self.at(instant).to_rfc3339_opts(SecondsFormat::Secs, true)
    }
}
