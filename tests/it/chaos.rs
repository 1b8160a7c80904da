//! Seeded crashes at every point: in the journal, and in the life of the real process.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::support::*;

#[test]
#[ignore = "slow"]
fn a_journal_cut_anywhere_recovers_and_repeats_no_effect() {
    cut_everywhere(1);
}

#[test]
fn random_kills_lose_nothing_and_repeat_nothing() {
    kill_at_random(30);
}

#[test]
fn random_kills_of_the_server_repeat_no_request_and_lose_no_event() {
    kill_the_server(15);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_kills_of_the_server() {
    kill_the_server(500);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_journal_cuts() {
    let cuts: usize = (1..=20).map(cut_everywhere).sum();
    println!("{cuts} cuts in 20 journals");
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_random_kills() {
    kill_at_random(1000);
}

/// Each sub-agent takes `length` steps: it creates a file, and then commands and patches alternate.
/// Neither of those can be repeated without leaving a trace.
fn scenario(seed: u64, length: usize) -> (Rig, usize) {
    let mut chance = fastrand::Rng::with_seed(seed);
    let agents = chance.usize(2..=4);
    let order = |n| call("delegate_task", json!({"goal": format!("a{n}"), "background": chance.bool()}));
    let boss = steps([together((0..agents).map(order).chain([exec("echo boss >> log")]))]);
    let rig = Rig::new(team(boss, move |Request { goal, step, .. }| match step {
        0 => call("write_file", json!({"path": goal, "content": "x"})),
        _ if *step >= length => say(&format!("answer of {goal}.")),
        _ if step % 2 == 0 => call("patch", json!({"path": goal, "old_string": "x", "new_string": "x+"})),
        _ if step % 8 == 7 => exec(&format!("echo {goal}.{step} >> log; setsid sleep 600 &")),
        _ => exec(&format!("echo {goal}.{step} >> log; sleep 0.01")),
    }));
    (rig.configured(json!({"max_parallel_agents": 3})), agents)
}

/// Checks a finished [`scenario`], and returns the number of commands that ran.
fn verify(rig: &Rig, agents: usize, length: usize) -> usize {
    let log = rig.words("log");
    assert_eq!(log.len(), log.iter().collect::<HashSet<_>>().len(), "a command ran twice: {log:?}");
    let requests = rig.requests();
    let boss = rig.last();
    for goal in (0..agents).map(|n| format!("a{n}")) {
        assert_eq!(
            rig.read(&goal),
            format!("x{}", "+".repeat((length - 1) / 2)),
            "a patch was lost or repeated"
        );
        assert_eq!(
            boss.body.to_string().matches(&format!("answer of {goal}.")).count(),
            1,
            "reports of {goal}"
        );
        let last = requests.iter().rfind(|request| request.goal == goal).unwrap();
        for (step, result) in last.results.iter().enumerate() {
            let is_true = match step % 2 {
                0 => result.starts_with("Created") || result.starts_with("Patched"),
                _ => result.contains("interrupted") || log.contains(&format!("{goal}.{step}")),
            };
            assert!(is_true, "step {step} of {goal}: {result}");
        }
    }
    log.len()
}

/// Resumes from every prefix of a finished journal that a commit could leave. Returns their number.
fn cut_everywhere(seed: u64) -> usize {
    const LENGTH: usize = 3;
    let (rig, agents) = scenario(seed, LENGTH);
    rig.results();
    let export = rig.run(&["sessions", "export", "s", "--json"]).out;
    let entries: Vec<Value> =
        export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].take()).collect();
    let whole = std::fs::read(rig.home.join("journal.db")).unwrap();

    let mut chance = fastrand::Rng::with_seed(seed);
    let cuts: Vec<usize> = (1..entries.len()).filter(|&kept| ends_a_commit(&entries, kept)).collect();
    for &kept in &cuts {
        let _ = std::fs::remove_file(rig.home.join("journal.db-wal"));
        std::fs::write(rig.home.join("journal.db"), &whole).unwrap();
        let cut = format!("DELETE FROM entries WHERE seq > {kept}; UPDATE sessions SET status = 'running'");
        rig.database().execute_batch(&cut).unwrap();
        rebuild_workspace(&rig, &entries[..kept], &mut chance);
        let recover = || {
            assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
            verify(&rig, agents, LENGTH);
        };
        assert!(catch_unwind(AssertUnwindSafe(recover)).is_ok(), "seed {seed}, cut after entry {kept}");
    }
    cuts.len()
}

/// A prompt is stored with what opens it, and a report with the entry that carries it.
fn ends_a_commit(entries: &[Value], kept: usize) -> bool {
    let (last, next) = (&entries[kept - 1], &entries[kept]);
    next["message"]["kind"] != "prompt" && last.get("reported").is_none() && last.get("assigned").is_none()
}

/// The workspace as it was at the cut. An effect with an intent and no result has happened or not, by chance.
fn rebuild_workspace(rig: &Rig, entries: &[Value], chance: &mut fastrand::Rng) {
    std::fs::remove_dir_all(&rig.work).unwrap();
    rig.write("log", "");
    for intent in entries.iter().filter_map(|entry| entry.get("intent")) {
        let of_call = |kind| {
            entries.iter().map(|entry| &entry[kind]).find(|entry: &&Value| entry["call"] == intent["call"])
        };
        if of_call("call_finished").is_none() && chance.bool() {
            continue;
        }
        let started = of_call("call_started").unwrap();
        let summary = started["summary"].as_str().unwrap();
        match started["tool"].as_str().unwrap() {
            "write_file" => rig.write(summary, "x"),
            "patch" => rig.write(summary, rig.read(summary) + "+"),
            _ => rig.write("log", format!("{} {}\n", rig.read("log"), summary.split(' ').nth(1).unwrap())),
        }
    }
}

/// Returns hooks that each note a checksum of their input, which differs for each event and each call.
fn noting_hooks() -> Value {
    let noting =
        |matcher| json!([{"matcher": matcher, "hooks": [{"command": "md5sum | cut -c-32 >> ../hooked"}]}]);
    json!({"hooks": {
        "SessionStart": noting(""), "PreToolUse": noting("Bash"), "PostToolUse": noting(""), "SubagentStop": noting(""),
    }})
}

/// Kills runs at random moments, and sends them messages meanwhile, until `target` kills have landed.
fn kill_at_random(target: usize) {
    const LENGTH: usize = 24;
    let (mut kills, mut sessions, mut commands, mut messages) = (0, 0, 0, 0);
    while kills < target {
        sessions += 1;
        let ((rig, agents), mut chance) = (scenario(sessions, LENGTH), fastrand::Rng::with_seed(sessions));
        if sessions % 2 == 1 {
            rig.write("../.claude/settings.json", noting_hooks().to_string());
        }
        let mut running = rig.start(&["run", "go", "--session", "s"]);
        rig.wait_for_requests(1);
        let mut sent = Vec::new();
        loop {
            if chance.u8(0..4) == 0 {
                sent.push(format!("note {}.", sent.len()));
                rig.run(&["send", "s", &sent[sent.len() - 1]]);
            }
            std::thread::sleep(Duration::from_micros(chance.u64(0..80_000)));
            match running.exit_code() {
                None => kills += usize::from(running.kill()),
                Some(0) if rig.status() == "completed" => break,
                // A late message is the next turn, and three kills before any progress are a pause.
                Some(code) => assert!(
                    code == 0 || (code == 3 && running.printed().err.contains("no progress")),
                    "{}",
                    running.printed().err
                ),
            }
            let seen = rig.request_count();
            running = rig.start(&["resume", "s"]);
            // Half of the kills fall in start-up and recovery, and half in the work.
            if chance.bool() {
                wait_for("progress", || rig.request_count() > seen || running.exit_code().is_some());
            }
        }
        commands += verify(&rig, agents, LENGTH);
        let hooked = rig.words("../hooked");
        assert_eq!(hooked.len(), hooked.iter().collect::<HashSet<_>>().len(), "a hook ran twice: {hooked:?}");
        assert_eq!(hooked.is_empty(), sessions % 2 == 0);
        messages += sent.len();
        assert!(sent.iter().all(|note| rig.last().times_told(note) == 1), "a message was lost or repeated");
        rig.wait_until_no_process_is_left();
    }
    println!(
        "{kills} kills in {sessions} sessions; {commands} commands ran, none twice; {messages} messages arrived once"
    );
}

#[test]
fn random_kills_merge_and_commit_each_change_once() {
    kill_among_worktrees(20);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_random_kills_among_worktrees() {
    kill_among_worktrees(500);
}

/// Kills a session in a worktree, whose three sub-agents each patch one file in a worktree of their own.
fn kill_among_worktrees(target: usize) {
    let names = ["a", "b", "c"];
    let (mut kills, mut sessions) = (0, 0);
    while kills < target {
        sessions += 1;
        let mut chance = fastrand::Rng::with_seed(sessions);
        let order = |name| call("delegate_task", json!({"goal": name, "isolation": "worktree"}));
        let rig = Rig::new(team(
            steps([together(names.map(order))]),
            |Request { goal, step, .. }| match step {
                0 => call(
                    "patch",
                    json!({"path": "list", "old_string": format!("[{goal}]"), "new_string": format!("[{goal}]+")}),
                ),
                1 => call("write_file", json!({"path": format!("new/{goal}"), "content": goal})),
                _ => say("Finished"),
            },
        ));
        let list = |mark: &str| names.map(|name| format!("[{name}]{mark}\n1\n2\n3\n4\n")).concat();
        rig.write("list", list(""));
        let rig = rig.with_repository();
        loop {
            let is_stored = !rig.listing(&["sessions", "list"]).is_empty();
            let mut running = rig.start(if is_stored {
                &["resume", "s"]
            } else {
                &["run", "go", "--session", "s", "--worktree"]
            });
            std::thread::sleep(Duration::from_millis(chance.u64(0..900)));
            match running.exit_code() {
                None => kills += usize::from(running.kill()),
                Some(0) => break,
                Some(_) => has(&running.printed().err, &["no progress"]),
            }
            rig.wait_until_no_process_is_left();
        }
        let results = rig.last().results;
        assert!(
            results.iter().all(|result| result.contains("has changed 2 files")),
            "seed {sessions}: {results:?}"
        );
        assert_eq!(rig.sh("git show hakase/s:list"), list("+"));
        assert_eq!(
            rig.sh("git status -s; git diff --name-only main hakase/s"),
            "list\nnew/a\nnew/b\nnew/c\n"
        );
        assert_eq!(
            rig.sh("git branch | wc -l; git worktree list | wc -l; git rev-list --count main..hakase/s"),
            "2\n2\n1\n"
        );
    }
    println!("{kills} kills in {sessions} sessions; each merge was made once");
}

/// A client that starts a session, approves its request and reads its events, and repeats whatever gets no answer.
#[derive(Default)]
struct Client {
    session: Option<String>,
    events: Vec<(i64, Value)>,
}

impl Client {
    /// Returns `None` if the server has died before the session's answer.
    fn work(&mut self, api: &Api, key: &str) -> Option<()> {
        let start = api
            .try_send("POST /v1/sessions", &[("Idempotency-Key", key)], r#"{"prompt": "go"}"#)
            .ok()?
            .whole()?;
        let session = start["id"].as_str().unwrap();
        assert_eq!(self.session.get_or_insert(session.to_owned()), session);
        let approve = || {
            for item in api.try_send("GET /v1/inbox", &[], "").ok()?.whole()?["items"].as_array().unwrap() {
                api.try_send(
                    &format!("POST /v1/inbox/{}", item["id"].as_str().unwrap()),
                    &[],
                    r#"{"approved": true}"#,
                )
                .ok()?;
            }
            Some(())
        };
        approve()?;
        let cursor = self.events.last().map_or(0, |(cursor, _)| *cursor);
        let mut stream =
            api.try_send(&format!("GET /v1/sessions/{session}/events?after={cursor}"), &[], "").ok()?;
        loop {
            let (cursor, event) = stream.next_event()?;
            self.events.extend(cursor.map(|cursor| (cursor, event.clone())));
            match (event["type"].as_str(), event["status"].as_str()) {
                (Some("approval_requested"), _) => approve()?,
                (Some("finished"), Some("completed")) => return Some(()),
                // The kills have made the session pause, since its resumes got nowhere.
                (Some("finished"), _) if event["reason"].to_string().contains("no progress") => {
                    api.try_send(&format!("POST /v1/sessions/{session}/resume"), &[], "").ok()?;
                }
                _ => {}
            }
        }
    }
}

fn kill_the_server(target: usize) {
    let rig = Rig::new(steps([
        exec("echo once >> log"),
        call("patch", json!({"path": "marks", "old_string": "x", "new_string": "x+"})),
    ]))
    .configured(json!({"sandbox": {"permissions": {"patch": "ask"}}}));
    rig.write("marks", "x");
    rig.write("log", "");
    let mut chance = fastrand::Rng::with_seed(1);
    let (mut kills, mut sessions) = (0, 0);
    while kills < target {
        sessions += 1;
        let mut client = Client::default();
        // The time allowed grows, so that a slow machine gets to the end too.
        for allowed in (300..).step_by(50) {
            let api = rig.api();
            let delay = Duration::from_millis(chance.u64(0..allowed));
            let is_done = std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(delay);
                    api.server.signal(rustix::process::Signal::KILL);
                });
                client.work(&api, &sessions.to_string()).is_some()
            });
            api.server.kill();
            rig.wait_until_no_process_is_left();
            if is_done {
                break;
            }
            kills += 1;
        }
        let api = rig.api();
        let stored =
            api.send(&format!("GET /v1/sessions/{}/events", client.session.unwrap()), &[], "").turn();
        let cursors = |events: &[(i64, Value)]| events.iter().map(|(cursor, _)| *cursor).collect::<Vec<_>>();
        assert_eq!(cursors(&client.events), cursors(&stored), "session {sessions}");
        assert_eq!(rig.listing(&["sessions", "list"]).len(), sessions);
        assert_eq!(rig.read("marks"), format!("x{}", "+".repeat(sessions)));
        assert!(rig.words("log").len() <= sessions);
    }
    println!(
        "{kills} kills in {sessions} sessions; each was started and approved once, and each event came once"
    );
}
