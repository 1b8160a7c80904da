//! What an earlier format stored opens whole.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// A folder for each release, with a home that it wrote and what it printed about that. None is ever changed.
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const LISTINGS: &[&str] = &[
    "sessions list",
    "sessions show rich",
    "sessions show paused",
    "sessions show crashed",
    "sessions search tides",
    "usage",
    "usage rich",
    "cron list",
    "cron history job",
    "board list",
];

/// The board and the sessions go by the workspace's path.
fn move_in(release: &Path) -> Rig {
    let rig = Rig::new(steps([]));
    rig.shell(&format!("cp -R '{}'/home/. \"$HAKASE_HOME\"", release.display())).finish(0);
    for table in ["sessions", "tasks"] {
        rig.database().execute(&format!("UPDATE {table} SET workspace = ?"), [rig.work.to_str()]).unwrap();
    }
    rig.database()
        .execute("UPDATE cron_jobs SET body = json_set(body, '$.workspace', ?)", [rig.work.to_str()])
        .unwrap();
    rig
}

fn listings(rig: &Rig) -> Value {
    let print = |words: &str| {
        let args: Vec<&str> = words.split(' ').chain(["--json"]).collect();
        serde_json::from_str::<Value>(&rig.run(&args).out.replace(rig.work.to_str().unwrap(), "WORKSPACE"))
            .unwrap()
    };
    LISTINGS.iter().map(|words| (*words, print(words))).collect()
}

/// A later release may add fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_holds(&now[key], field, &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{place}");
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| assert_holds(&now[at], item, &format!("{place}[{at}]")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn the_home_of_every_release_opens_whole_and_its_work_goes_on() {
    let releases: Vec<PathBuf> = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let rig = move_in(&release);
        let then = serde_json::from_slice(&fs::read(release.join("listings.json")).unwrap()).unwrap();
        assert_holds(&listings(&rig), &then, &release.display().to_string());
        has(&rig.run(&["doctor"]).out, &["is sound"]);

        rig.run(&["resume", "crashed"]);
        has(&rig.last().results[0], &["interrupted"]);
        rig.run(&["deny", "paused"]);
        rig.run(&["resume", "paused"]);
        rig.script(in_turn([call("remind", json!({}))]));
        rig.run(&["run", "again", "--session", "rich"]);
        has(&rig.last().body.to_string(), &["data:image/png", "about tides", "#1: Sat 31 Jan 2099"]);
        rig.run(&["cron", "run", "job"]);
        has(&rig.last().body.to_string(), &["<last_digest>\\nDONE"]);
    }
}

#[test]
#[ignore = "writes tests/releases/VERSION, once for each release"]
fn record_this_release() {
    let release = Path::new(RELEASES).join(env!("CARGO_PKG_VERSION"));
    assert!(!release.exists(), "a release's home is never written again");
    let settings =
        json!({"web": {"allow_hosts": ["127.0.0.1"]}, "sandbox": {"permissions": {"patch": "ask"}}});
    let rig = Rig::new(steps([])).configured(settings);
    let page = rig.page("/tides", "text/plain", "Spring tides come at full moon.");
    let boss = steps([
        thoughtful(call("write_file", json!({"path": "a.txt", "content": "世界"}))),
        exec("export MOON=full; seq 8000"),
        call("system_exec_start", json!({"command": "true"})),
        call("system_exec_status", json!({"process_id": 1, "wait_seconds": 30})),
        call("task", json!({"action": "create", "title": "Chart them", "status": "skipped"})),
        call("remind", json!({"text": "tea", "at": "2099-01-31 09:00"})),
        call("clarify", json!({"question": "Which sea?"})),
        call("delegate_task", json!({"goal": "read", "agent_name": "web_researcher"})),
        say(&format!("See {page}")),
    ]);
    rig.script(team(boss, in_turn([refusal(503, "down"), fetch(&page)])));
    rig.write("dot.png", crate::images::picture(2, 2, image::ImageFormat::Png));
    rig.run(&[
        "run",
        "about tides",
        "--session",
        "rich",
        "--attach",
        "dot.png",
        "--skill",
        "research",
        "--verify",
        "true",
    ]);
    rig.script(steps([call("patch", json!({"path": "a.txt", "old_string": "世", "new_string": "x"}))]));
    rig.start(&["run", "go", "--session", "paused"]).finish(3);
    rig.script(steps([]));
    rig.add_job("0 8 * * 1-5", &["--tz", "Europe/Berlin", "--command", "true", "--budget-tokens", "9k"]);
    rig.run(&["cron", "run", "job"]);
    rig.run(&["cron", "pause", "job"]);
    rig.run(&["board", "new", "Later", "--depends-on", "t1", "--tag", "sea"]);
    rig.script(steps([exec(HELD)]));
    let running = rig.start(&["run", "go", "--session", "crashed"]);
    wait_for("the command", || !rig.words("log").is_empty());
    rig.run(&["send", "crashed", "be quick"]);
    running.kill();

    rig.database().execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    fs::create_dir_all(release.join("home")).unwrap();
    rig.shell(&format!("cd \"$HAKASE_HOME\"; cp -R journal.db blobs '{}/home'", release.display())).finish(0);
    fs::write(release.join("listings.json"), format!("{}\n", listings(&move_in(&release)))).unwrap();
}

#[test]
fn a_session_in_format_1_is_counted_shown_and_resumed() {
    let rig = Rig::new(steps([]));
    let terms = json!({"toolsets": ["exec"], "roots": {"write": [rig.work], "read": [], "deny": []}, "instruction": "",
        "context_tokens": null, "max_parallel_agents": 8, "delegate_timeout_seconds": 300, "clarify_expiry_seconds": 120});
    let call = json!({"id": "abcdefghi", "provider_id": "call_0", "name": "system_exec", "arguments": "{\"command\":\"echo old\"}"});
    let usage = json!({"input_tokens": 700, "cached_tokens": 0, "output_tokens": 10});
    let entries = [
        json!({"opened": terms}),
        json!({"message": {"kind": "prompt", "text": "go"}}),
        json!({"pinned": {"system": "The old prompt.", "tools": []}}),
        json!({"replied": {"heard": 3, "reply": {"calls": [call], "finish": "done", "usage": usage, "model": "m"}}}),
        json!({"call_finished": {"call": "abcdefghi", "tool": "system_exec", "result": {"text": "old", "ok": true}}}),
        json!({"retrying": {"attempt": 2, "max_attempts": 2, "delay_ms": 5, "cause": "503"}}),
        json!({"ended": {"paused": {"reason": "503"}}}),
    ];
    let database = rig.database();
    database.execute_batch(include_str!("../../src/journal/schema_1.sql")).unwrap();
    database.execute_batch("PRAGMA user_version = 1").unwrap();
    database
        .execute("INSERT INTO sessions VALUES ('s', ?, 'go', 'paused', 1, 1, 0)", [rig.work.to_str()])
        .unwrap();
    for (entry, seq) in entries.iter().zip(1..) {
        let ((kind, fields), body) = (entry.as_object().unwrap().iter().next().unwrap(), entry.to_string());
        let row =
            rusqlite::params![seq, kind, fields["call"].as_str(), crc32fast::hash(body.as_bytes()), body];
        database
            .execute("INSERT INTO entries VALUES (?1, 's', ?1, 'orchestrator', 1, ?2, ?3, ?4, ?5)", row)
            .unwrap();
    }
    drop(database);

    assert_eq!(rig.listing(&["usage"])[0]["input_tokens"], 700);
    assert!(!rig.run(&["sessions", "show", "s"]).out.contains("damaged"));
    rig.start(&["resume", "s", "--budget-tokens", "700"]).finish(3);
    rig.run(&["resume", "s", "--budget-tokens", "1k"]);
    let last = rig.last();
    assert_eq!(
        (last.system.as_str(), &last.results[..], &last.history()[3]["tool_call_id"]),
        ("The old prompt.", &["old".to_owned()][..], &json!("call_0"))
    );
}
