//! Checks that whatever a release stored still opens whole, and that formats which were never released are refused.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// This holds a folder for each release, with a home that the release wrote and what it printed about that home.
/// These folders are never changed.
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
/// The commands whose JSON output is recorded for each release.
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

/// Returns a rig with a copy of the release's home. Sessions, tasks and jobs are found by the path of their
/// workspace, so that path is changed to the rig's.
fn rig_with_home_of(release: &Path) -> Rig {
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

/// Returns the output of each command in [`LISTINGS`].
fn listings(rig: &Rig) -> Value {
    let print = |words: &str| {
        let args: Vec<&str> = words.split(' ').chain(["--json"]).collect();
        serde_json::from_str::<Value>(&rig.run(&args).out.replace(rig.work.to_str().unwrap(), "WORKSPACE"))
            .unwrap()
    };
    LISTINGS.iter().map(|words| (*words, print(words))).collect()
}

/// Asserts that `actual` has everything that `recorded` has. A later release may add fields.
#[track_caller]
fn assert_includes(actual: &Value, recorded: &Value, place: &str) {
    match recorded {
        Value::Object(fields) => {
            for (key, field) in fields {
                assert_includes(&actual[key], field, &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{place}");
            for (index, item) in items.iter().enumerate() {
                assert_includes(&actual[index], item, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(actual, recorded, "{place}"),
    }
}

#[test]
fn the_home_of_every_release_opens_whole_and_its_work_goes_on() {
    let releases: Vec<PathBuf> = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let rig = rig_with_home_of(&release);
        let recorded = serde_json::from_slice(&fs::read(release.join("listings.json")).unwrap()).unwrap();
        assert_includes(&listings(&rig), &recorded, &release.display().to_string());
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
fn a_delegation_of_format_4_goes_on_with_its_built_in_agent() {
    let rig = rig_with_home_of(&Path::new(RELEASES).join("0.1.0"));
    let format =
        || rig.database().pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(format(), 4);
    // This cuts the session off where its sub-agent has just been given its goal.
    let cut = "DELETE FROM entries WHERE session = 'rich' AND seq > (SELECT min(seq) FROM entries WHERE agent = 'web_researcher-1');
               UPDATE sessions SET status = 'running' WHERE id = 'rich'";
    rig.database().execute_batch(cut).unwrap();
    rig.run(&["resume", "rich"]);
    let researcher = rig.requests().into_iter().find(Request::is_sub_agent).unwrap();
    assert!(
        researcher.tools.contains(&"fetch_url".to_owned())
            && !researcher.tools.contains(&"system_exec".to_owned())
    );
    assert_eq!(format(), 6);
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
    let orchestrator = steps([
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
    rig.script(team(orchestrator, in_turn([refusal(503, "down"), fetch(&page)])));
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
    fs::write(release.join("listings.json"), format!("{}\n", listings(&rig_with_home_of(&release)))).unwrap();
}

#[test]
fn a_journal_in_an_unreleased_format_is_refused_untouched() {
    let rig = Rig::new(steps([]));
    rig.results();
    let file = rig.home.join("journal.db");
    for format in 1..=3 {
        rig.database().pragma_update(None, "user_version", format).unwrap();
        let before = fs::read(&file).unwrap();
        let refusal = rig.start(&["run", "go"]).finish(1).err;
        has(&refusal, &["journal.db", &format!("has format {format}"), "Move it aside"]);
        assert!(before == fs::read(&file).unwrap());
    }

    fs::rename(&file, rig.home.join("old.db")).unwrap();
    rig.run(&["run", "go"]);
}

#[test]
fn an_undo_store_in_the_unreleased_format_is_refused_until_it_is_removed() {
    let rig = Rig::new(steps([exec("echo new > first")]));
    rig.results();
    let mut files = fs::read_dir(rig.home.join("undo")).unwrap().map(|entry| entry.unwrap().path());
    let store = files.find(|file| file.extension().is_some_and(|extension| extension == "db")).unwrap();
    rusqlite::Connection::open(&store).unwrap().pragma_update(None, "user_version", 2).unwrap();

    let refusal = rig.start(&["undo", "s", "--yes"]).finish(1).err;
    has(&refusal, &[store.to_str().unwrap(), "undo format 2", "remove it"]);
    assert_eq!(rig.read("first"), "new\n");

    fs::remove_file(&store).unwrap();
    rig.script(steps([exec("echo new > second")]));
    rig.run(&["run", "again", "--session", "later"]);
    assert!(rig.work.join("second").exists());
    rig.run(&["undo", "later", "--yes"]);
    assert!(!rig.work.join("second").exists());
}
