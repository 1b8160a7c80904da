//! Simulates a year on a fake clock, with two schedulers that go down, crash in mid-run, and see the clock jump.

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

/// Says whether a job is planned for this minute, with no help from the code under test. The last argument is the
/// milliseconds since the start.
type Oracle = fn(Zone, Timestamp, i64) -> bool;

/// Returns whether the local time has just reached or jumped past this time, for the first time today.
fn reaches(zone: Zone, at: Timestamp, hour: u32, minute: u32) -> bool {
    let local_time = |ago: i64| zone.at(Timestamp(at.0 - ago * MINUTE)).naive_local();
    let goal = local_time(0).date().and_hms_opt(hour, minute, 0).unwrap();
    local_time(0) >= goal && (1..=61).all(|ago| local_time(ago) < goal)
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
    /// Does one pass of a scheduler: ends the runs whose time is up, and starts, resumes or concludes the others.
    fn round(&mut self, now: Timestamp, rng: &mut Rng) {
        let journal = &self.journal;
        for (session, _) in self.running.extract_if(|_, end| *end <= now) {
            let outcome =
                Outcome::Completed { text: "news".into(), caveats: Vec::new(), audit: Default::default() };
            journal.change_schedule(|tx| tx.append(&session, vec![Entry::Ended(outcome)])).unwrap();
        }
        for (_, managed) in journal.read_schedule(|tx| tx.managed_sessions_by_due_time()).unwrap() {
            let session = &managed.session;
            if self.running.contains_key(session) {
                continue;
            }
            match lifecycle::next_action(journal, &managed, now).unwrap() {
                Some(NextAction::Start) => {
                    let config = r#"{"toolsets": [], "roots": {"write": [], "read": [], "deny": []}, "instruction": "",
                        "max_parallel_agents": 1, "delegate_timeout_seconds": 1, "clarify_expiry_seconds": 1,
                        "limits": {}, "sandbox": {}, "rules": {}}"#;
                    let prompt = Prompt {
                        request_key: None,
                        tasks: Vec::new(),
                        text: "go".into(),
                        attachments: Vec::new(),
                        images: Vec::new(),
                        notice: None,
                    };
                    journal
                        .open_turn(
                            session,
                            Path::new("/"),
                            &serde_json::from_str::<TurnConfig>(config).unwrap(),
                            prompt,
                        )
                        .unwrap();
                    *self.openings.entry(session.clone()).or_default() += 1;
                }
                Some(_) => self.resumes += 1,
                None => {
                    let end = RunEnd::of(journal, session).unwrap();
                    let summary = RunSummary::of(journal, session, &end.outcome).unwrap();
                    let context = ConcludeContext {
                        short_report: String::new(),
                        files: Default::default(),
                        workspace: "/".into(),
                        failed_sources: Vec::new(),
                        earlier_answers: Vec::new(),
                        base_delay: Duration::ZERO,
                        now,
                    };
                    journal
                        .change_schedule(|tx| {
                            lifecycle::conclude(tx, session, &end, Some((&summary, None)), &context)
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
    let scratch = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(7);
    let open = || Journal::open(&Home::at(scratch.path())).unwrap();
    let mut world = World { journal: open(), running: HashMap::new(), openings: HashMap::new(), resumes: 0 };
    let second_journal = open();
    let start = instant("2027-01-01T00:00Z", Zone::stored("UTC"), Timestamp(0)).unwrap();
    let jobs = JOBS.map(|(schedule, zone, _)| {
        let change =
            Change { schedule: Some(schedule.into()), prompt: Some("go".into()), ..Change::default() };
        let blank = jobs::blank(Path::new("/"), &ConfigOverrides::default(), Zone::stored(zone), start);
        second_journal.change_schedule(|tx| jobs::save(tx, blank, change, start)).unwrap()
    });

    let mut now = start;
    let mut latest = start;
    let end = Timestamp(start.0 + 365 * 24 * HOUR);
    while now < end {
        now.0 += match rng.u16(..1000) {
            0..5 => rng.i64(12..100) * HOUR,
            5..15 => -rng.i64(1..5) * HOUR,
            _ => rng.i64(1..150) * MINUTE,
        };
        // The first gap is so long that the missed times no longer get a record each.
        now.0 += if latest == start { 40 * 24 * HOUR } else { 0 };
        latest = latest.max(now);
        for journal in [&world.journal, &second_journal] {
            claim_due(journal, now).unwrap();
        }
        if rng.u8(..20) == 0 {
            world.journal = open();
            world.running = HashMap::new();
        } else {
            world.round(now, &mut rng);
        }
    }
    while !world.journal.read_schedule(|tx| tx.managed_sessions_by_due_time()).unwrap().is_empty() {
        now.0 += 30 * HOUR;
        world.round(now, &mut rng);
    }

    let mut seen: HashMap<&str, u64> = HashMap::new();
    for (job, (_, zone, is_planned)) in jobs.iter().zip(JOBS) {
        let half_hours = (start.0 + 30 * MINUTE..=latest.0).step_by(30 * MINUTE as usize).map(Timestamp);
        let mut planned = half_hours.filter(|at| is_planned(Zone::stored(zone), *at, at.0 - start.0));
        for run in second_journal.read_schedule(|tx| tx.runs(&job.id, u32::MAX)).unwrap() {
            let stands_for: Vec<Timestamp> = planned.by_ref().take(run.count as usize).collect();
            assert_eq!(
                (stands_for.first(), stands_for.len() as u64),
                (Some(&run.planned), run.count),
                "{}",
                job.schedule
            );
            let opened = run.session.map(|session| world.openings[&session]);
            assert_eq!(opened, (run.status == RunStatus::Ok).then_some(1));
            *seen.entry(if run.count > 1 { "series" } else { run.status.name() }).or_default() += 1;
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
