//! A year on a fake clock, with two schedulers that go down, crash in mid-run, and see the clock jump.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use chrono::{Datelike, Timelike};
use fastrand::Rng;

use super::digest::RunSummary;
use super::jobs::{self, Change};
use super::lifecycle::{self, ConcludeContext, NextAction, RunEnd};
use super::{Zone, claim_due, instant};
use crate::config::Home;
use crate::journal::{Journal, Prompt};
use crate::messages::{ConfigOverrides, Entry, Outcome, RunStatus, SessionId, Timestamp, TurnConfig};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// Whether a job is planned for this minute, worked out with no help from the code under test.
type Oracle = fn(Zone, Timestamp, i64) -> bool;

/// The wall clock has just reached or jumped past this time, for the first time today.
fn reaches(zone: Zone, at: Timestamp, hour: u32, minute: u32) -> bool {
    let backend = |ago: i64| zone.at(Timestamp(at.0 - ago * MINUTE)).naive_local();
    let goal = backend(0).date().and_hms_opt(hour, minute, 0).unwrap();
    backend(0) >= goal && (1..=61).all(|ago| backend(ago) < goal)
}

const JOBS: [(&str, &str, Oracle); 5] = [
    ("30 2 * * *", "Europe/Berlin", |zone, at, _| reaches(zone, at, 2, 30)),
    ("30 1 * * 0", "America/New_York", |zone, at, _| {
        zone.at(at).weekday().num_days_from_sunday() == 0 && reaches(zone, at, 1, 30)
    }),
    ("0 */8 * * *", "Australia/Lord_Howe", |zone, at, _| {
        zone.at(at).minute() == 0 && zone.at(at).hour() % 8 == 0
    }),
    ("every 7h", "Europe/Berlin", |_, _, since| since % (7 * HOUR) == 0),
    ("in 200d", "UTC", |_, _, since| since == 200 * 24 * HOUR),
];

struct World {
    journal: Journal,
    /// The runs under way, with when each ends.
    running: HashMap<SessionId, Timestamp>,
    openings: HashMap<SessionId, usize>,
    resumes: usize,
}

impl World {
    fn round(&mut self, now: Timestamp, rng: &mut Rng) {
        let journal = &self.journal;
        for (session, _) in self.running.extract_if(|_, end| *end <= now) {
            let outcome =
                Outcome::Completed { text: "news".into(), caveats: Vec::new(), audit: Default::default() };
            journal
                .change_schedule(|timetable| timetable.append(&session, vec![Entry::Ended(outcome)]))
                .unwrap();
        }
        for (_, ward) in journal.timetable(|timetable| timetable.wards_due()).unwrap() {
            let session = &ward.session;
            if self.running.contains_key(session) {
                continue;
            }
            match lifecycle::need(journal, &ward, now).unwrap() {
                Some(NextAction::Opening) => {
                    let terms = r#"{"toolsets": [], "roots": {"write": [], "read": [], "deny": []}, "instruction": "",
                        "max_parallel_agents": 1, "delegate_timeout_seconds": 1, "clarify_expiry_seconds": 1}"#;
                    let prompt = Prompt {
                        text: "go".into(),
                        attachments: Vec::new(),
                        images: Vec::new(),
                        notice: None,
                    };
                    journal
                        .open_turn(
                            session,
                            Path::new("/"),
                            &serde_json::from_str::<TurnConfig>(terms).unwrap(),
                            prompt,
                        )
                        .unwrap();
                    *self.openings.entry(session.clone()).or_default() += 1;
                }
                Some(_) => self.resumes += 1,
                None => {
                    let end = RunEnd::of(journal, session).unwrap();
                    let verdict = RunSummary::of(journal, session, &end.outcome).unwrap();
                    let circumstances = ConcludeContext {
                        workspace: "/".into(),
                        failed_sources: Vec::new(),
                        earlier_answers: Vec::new(),
                        base_delay: Duration::ZERO,
                        now,
                    };
                    journal
                        .change_schedule(|timetable| {
                            lifecycle::conclude(
                                timetable,
                                session,
                                &end,
                                Some((&verdict, None)),
                                &circumstances,
                            )
                        })
                        .unwrap();
                    continue;
                }
            }
            let length = if rng.u8(..20) == 0 { rng.i64(8..30) * HOUR } else { 10 * MINUTE };
            self.running.insert(session.clone(), Timestamp(now.0 + length));
        }
    }
}

#[test]
fn every_planned_instant_of_a_year_is_accounted_for_exactly_once() {
    let (scratch, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(7));
    let open = || Journal::open(&Home::at(scratch.path())).unwrap();
    let (mut world, rival) =
        (World { journal: open(), running: HashMap::new(), openings: HashMap::new(), resumes: 0 }, open());
    let start = instant("2027-01-01T00:00Z", Zone::stored("UTC"), Timestamp(0)).unwrap();
    let jobs = JOBS.map(|(schedule, zone, _)| {
        let change =
            Change { schedule: Some(schedule.into()), prompt: Some("go".into()), ..Change::default() };
        let blank = jobs::blank(Path::new("/"), &ConfigOverrides::default(), Zone::stored(zone), start);
        rival.change_schedule(|timetable| jobs::save(timetable, blank, change, start)).unwrap()
    });

    let (mut now, mut latest, end) = (start, start, Timestamp(start.0 + 365 * 24 * HOUR));
    while now < end {
        now.0 += match rng.u16(..1000) {
            0..5 => rng.i64(12..100) * HOUR,
            5..15 => -rng.i64(1..5) * HOUR,
            _ => rng.i64(1..150) * MINUTE,
        };
        // Once, for so long that the missed times no longer get a record each.
        now.0 += if latest == start { 40 * 24 * HOUR } else { 0 };
        latest = latest.max(now);
        [&world.journal, &rival].into_iter().for_each(|journal| claim_due(journal, now).unwrap());
        if rng.u8(..20) == 0 {
            (world.journal, world.running) = (open(), HashMap::new());
        } else {
            world.round(now, &mut rng);
        }
    }
    while !world.journal.timetable(|timetable| timetable.wards_due()).unwrap().is_empty() {
        now.0 += 30 * HOUR;
        world.round(now, &mut rng);
    }

    let mut seen: HashMap<&str, u64> = HashMap::new();
    for (job, (_, zone, is_planned)) in jobs.iter().zip(JOBS) {
        let half_hours = (start.0 + 30 * MINUTE..=latest.0).step_by(30 * MINUTE as usize).map(Timestamp);
        let mut planned = half_hours.filter(|at| is_planned(Zone::stored(zone), *at, at.0 - start.0));
        for firing in rival.timetable(|timetable| timetable.firings(&job.id, u32::MAX)).unwrap() {
            let stands_for: Vec<Timestamp> = planned.by_ref().take(firing.count as usize).collect();
            assert_eq!(
                (stands_for.first(), stands_for.len() as u64),
                (Some(&firing.planned), firing.count),
                "{}",
                job.schedule
            );
            let opened = firing.session.map(|session| world.openings[&session]);
            assert_eq!(opened, (firing.status == RunStatus::Ok).then_some(1));
            *seen.entry(if firing.count > 1 { "series" } else { firing.status.name() }).or_default() += 1;
        }
        assert_eq!(planned.next(), None, "{}", job.schedule);
    }
    assert!(
        seen["ok"] > 1000
            && seen["missed"] > 50
            && seen["skipped"] > 20
            && seen["series"] > 0
            && world.resumes > 20,
        "{seen:?}"
    );
}
