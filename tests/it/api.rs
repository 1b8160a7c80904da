//! The HTTP API: sessions, jobs, usage, knowledge and skills.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn requests_that_race_with_one_key_start_one_session() {
    let rig = Rig::new(steps([exec("echo once >> log")]));
    let api = rig.api();
    let start = |prompt: &str| {
        api.send("POST /v1/sessions", &[("Idempotency-Key", "k")], &json!({"prompt": prompt}).to_string())
    };
    let ids: HashSet<Value> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| start("go").success()["id"].clone())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(ids.len(), 1);
    api.wait_for_status(ids.iter().next().unwrap().as_str().unwrap(), "completed");
    assert_eq!(start("something else").problem(), (422, "Idempotency-Key".to_owned()));
    assert_eq!((rig.words("log").len(), rig.listing(&["sessions", "list"]).len()), (1, 1));
}

#[test]
fn a_repeated_request_hands_over_a_session_that_a_crash_left_behind() {
    let rig = Rig::new(|_| Answer::Mute);
    let start = |api: &Api| {
        api.send("POST /v1/sessions", &[("Idempotency-Key", "k")], r#"{"id": "s", "prompt": "go"}"#).success()
    };
    let api = rig.api();
    start(&api);
    rig.wait_for_requests(1);
    api.server.kill();
    // The crash came before the hand-over, and so long ago that no daemon adopts the session.
    rig.database().execute_batch("DELETE FROM wards; UPDATE sessions SET updated = 1, created = 1").unwrap();
    rig.script(steps([]));
    let api = rig.api();
    start(&api);
    api.wait_for_status("s", "completed");
}

#[test]
fn a_message_carries_any_session_on_and_its_repeat_does_nothing() {
    let rig = Rig::new(|request| say(&format!("answer {}", request.step)));
    rig.run(&["run", "go", "--session", "s"]);
    let api = rig.api();
    for _ in 0..2 {
        api.send("POST /v1/sessions/s/messages", &[("Idempotency-Key", "m")], r#"{"text": "more"}"#)
            .success();
        api.wait_for_status("s", "completed");
    }
    assert_eq!((api.get("/v1/sessions/s")["answer"].as_str(), rig.request_count()), (Some("answer 1"), 2));
}

#[test]
fn a_session_is_stopped_resumed_and_steered() {
    let rig = Rig::new(steps([exec(HELD), Answer::Mute]));
    let api = rig.api();
    api.run_until("running");
    wait_for("the command", || rig.work.join("log").exists());
    has(&api.get("/v1/sessions/s/tree").to_string(), &["orchestrator", "\"http\""]);
    for route in ["resume", "undo", "fork"] {
        assert_eq!(api.try_post(&format!("/v1/sessions/s/{route}"), json!({})).problem().0, 409);
    }
    assert_eq!(api.post("/v1/sessions/s/stop", json!({}))["status"], "interrupted");
    assert_eq!(api.get("/v1/sessions/s/tree")["actors"], json!([]));
    assert_eq!(api.post("/v1/sessions/s/resume", json!({}))["status"], "running");
    rig.wait_for_requests(2);
    api.post("/v1/sessions/s/stop", json!({}));
    rig.script(steps([]));
    api.post("/v1/sessions/s/messages", json!({"text": "finish"}));
    api.wait_for_status("s", "completed");
    assert_eq!((rig.words("log").len(), rig.last().said), (1, vec!["finish".to_owned()]));
}

#[test]
fn a_limit_pauses_a_session_until_a_resume_raises_it() {
    let rig = Rig::new(steps([exec("echo 1"), exec("echo 2")]));
    let api = rig.api();
    api.post("/v1/sessions", json!({"id": "s", "prompt": "go", "limits": {"max_steps": 1}}));
    api.wait_for_status("s", "paused");
    api.post("/v1/sessions/s/resume", json!({"limits": {"max_steps": 9}}));
    api.wait_for_status("s", "completed");
}

#[test]
fn what_a_session_did_is_shown_undone_and_forked() {
    let rig = Rig::new(steps([call(
        "write_file",
        json!({"path": "out/ü 1.html", "content": "<script>a()</script>\n"}),
    )]));
    let api = rig.api();
    api.run_until("completed");
    assert_eq!(api.get("/v1/sessions/s/report")["files"][0]["path"], "out/ü 1.html");
    has(&api.get("/v1/sessions/s/diff")["files"][0]["diff"].to_string(), &["+<script>"]);
    let file = api.send("GET /v1/sessions/s/files/out/%C3%BC%201.html", &[], "");
    has(&file.head, &["content-disposition: attachment", "sandbox", "nosniff"]);
    assert_eq!(file.text(), "<script>a()</script>\n");
    let preview = api.post("/v1/sessions/s/undo", json!({"dry_run": true}));
    assert!(preview["turn"] == 1 && rig.work.join("out").exists());
    assert_eq!(api.post("/v1/sessions/s/undo", json!({}))["files"], preview["files"]);
    assert!(!rig.work.join("out").exists() && api.post("/v1/sessions/s/undo", json!({}))["turn"].is_null());
    assert_eq!(api.post("/v1/sessions/s/fork", json!({"id": "copy"}))["answer"], "DONE");
    assert_eq!(api.try_post("/v1/sessions/s/fork", json!({"id": "copy"})).problem(), (409, "id".to_owned()));
}

#[test]
fn pages_hold_each_session_once_even_if_one_is_deleted_meanwhile() {
    let rig = Rig::new(steps([]));
    rig.run(&["run", "about tides", "--session", "s"]);
    let api = rig.api();
    (1..=4).for_each(|number| _ = api.post("/v1/sessions/s/fork", json!({"id": format!("copy-{number}")})));
    rig.database().execute_batch("UPDATE sessions SET updated = 5").unwrap();
    let ids = |page: &Value| -> Vec<Value> {
        page["items"].as_array().unwrap().iter().map(|row| row["id"].clone()).collect()
    };
    for filter in ["status=completed", "q=tides"] {
        let first = api.get(&format!("/v1/sessions?limit=3&{filter}"));
        let second = api
            .get(&format!("/v1/sessions?limit=3&{filter}&cursor={}", first["next_cursor"].as_str().unwrap()));
        assert_eq!([ids(&first), ids(&second)].concat(), ["s", "copy-4", "copy-3", "copy-2", "copy-1"]);
        assert!(second["next_cursor"].is_null());
    }
    let cursor = api.get("/v1/sessions?limit=2")["next_cursor"].clone();
    rig.run(&["sessions", "delete", "copy-4"]);
    assert_eq!(
        ids(&api.get(&format!("/v1/sessions?limit=1&cursor={}", cursor.as_str().unwrap()))),
        ["copy-3"]
    );
    assert!(ids(&api.get("/v1/sessions?status=running")).is_empty());
}

#[test]
fn bad_input_names_its_field_and_starts_nothing() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let cases = [
        ("POST /v1/sessions", "{", 400, "body"),
        ("POST /v1/sessions", r#"["go"]"#, 400, "body"),
        ("POST /v1/sessions", "", 400, "prompt"),
        ("POST /v1/sessions", r#"{"prompt": 1}"#, 400, "prompt"),
        ("POST /v1/sessions", r#"{"prompt": " "}"#, 422, "prompt"),
        ("POST /v1/sessions", r#"{"prompt": "go", "promt": 1}"#, 400, "promt"),
        ("POST /v1/sessions", r#"{"prompt": "go", "id": "../x"}"#, 422, "id"),
        ("POST /v1/sessions", r#"{"prompt": "go", "agent": "nobody"}"#, 422, "agent"),
        ("POST /v1/sessions", r#"{"prompt": "go", "skills": ["absent"]}"#, 422, "skills"),
        ("POST /v1/sessions", r#"{"prompt": "go", "worktree": true}"#, 422, "worktree"),
        ("POST /v1/sessions", r#"{"prompt": "go", "limits": {"max_steps": 0}}"#, 400, "limits.max_steps"),
        ("POST /v1/sessions", r#"{"prompt": "go", "limits": {"usd": "much"}}"#, 400, "limits.usd"),
        ("POST /v1/jobs", r#"{"prompt": "go", "schedule": "whenever"}"#, 422, "schedule"),
        ("POST /v1/jobs", r#"{"prompt": "go", "schedule": "@daily", "timezone": "Mars"}"#, 422, "timezone"),
        ("POST /v1/inbox/1-abc", "{}", 422, "approved"),
        ("GET /v1/sessions?limit=0", "", 400, "limit"),
        ("GET /v1/sessions?status=asleep", "", 400, "status"),
        ("GET /v1/sessions?cursor=x", "", 422, "cursor"),
        ("GET /v1/sessions/absent/events", "", 404, ""),
        ("GET /v1/jobs/absent", "", 404, ""),
        ("GET /v2", "", 404, ""),
        ("PUT /v1/sessions", "", 405, ""),
    ];
    for (request, body, status, field) in cases {
        assert_eq!(api.send(request, &[], body).problem(), (status, field.to_owned()), "{request} {body}");
    }
    assert!(rig.listing(&["sessions", "list"]).is_empty() && rig.listing(&["cron", "list"]).is_empty());
    api.send("POST /v1/sessions", &[], "\u{feff}{\r\n\"prompt\": \"go\"\r\n}\r\n").success();
}

#[test]
fn a_large_body_is_refused_whether_or_not_it_is_sent() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    assert_eq!(api.send("POST /v1/sessions", &[("Content-Length", "9000000000")], "").status, 413);
    assert_eq!(
        api.try_post("/v1/sessions", json!({"prompt": "x".repeat(20 << 20)})).problem(),
        (413, "body".to_owned())
    );
}

#[test]
fn no_more_sessions_start_than_can_run() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 256) INSERT INTO wards (session, job, due, body) SELECT i, NULL, 1, '' FROM n";
    rig.database().execute_batch(fill).unwrap();
    let refusal = api.try_post("/v1/sessions", json!({"prompt": "go"}));
    has(&refusal.head, &["retry-after"]);
    assert_eq!(refusal.problem().0, 429);
}

#[test]
fn a_job_is_added_changed_run_and_counted_in_the_usage() {
    let rig = Rig::new(steps([])).configured(json!({"prices": {"m": {"input": 10, "output": 10}}}));
    let api = rig.api();
    let job = api.post("/v1/jobs", json!({"name": "job", "schedule": "0 8 * * *", "timezone": "Asia/Tokyo", "prompt": "go", "repeat": 2}));
    assert_eq!(job["next_runs"].as_array().unwrap().len(), 2);
    has(&job["next_runs"][1].to_string(), &["T08:00:00+09:00"]);
    let edited = api.send("PATCH /v1/jobs/job", &[], r#"{"prompt": "look"}"#).success();
    assert_eq!((&edited["prompt"], &edited["next_run"]), (&json!("look"), &job["next_run"]));
    assert_eq!(
        api.try_post("/v1/jobs", json!({"name": "Job", "schedule": "@daily", "prompt": "go"})).problem(),
        (422, "name".to_owned())
    );
    assert_eq!(api.post("/v1/jobs/job/pause", json!({}))["state"], "paused");
    assert_eq!(api.get("/v1/jobs")["items"], json!(rig.listing(&["cron", "list"])));
    let session = api.post("/v1/jobs/job/run", json!({}))["session"].clone();
    wait_for("the run", || api.get("/v1/jobs/job/runs")["items"][0]["status"] == "ok");
    assert_eq!(api.get(&format!("/v1/sessions/{}", session.as_str().unwrap()))["answer"], "DONE");
    api.run_until("completed");
    let usage = api.get("/v1/usage?days=2");
    let names: HashSet<_> =
        usage["by_job"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap()).collect();
    assert_eq!(names, HashSet::from(["job", ""]));
    assert!(usage["by_model"][0]["steps"] == 2 && usage["by_model"][0]["cost_usd"].as_f64() > Some(0.0));
    assert_eq!(
        usage["by_day"].as_array().unwrap().iter().map(|day| day["steps"].as_u64().unwrap()).sum::<u64>(),
        2
    );
    api.send("DELETE /v1/jobs/job", &[], "").success();
    assert!(rig.listing(&["cron", "list"]).is_empty());
}

#[test]
fn a_verification_names_its_author_and_ends_with_a_change() {
    let rig = Rig::new(steps([]));
    rig.write(".agents/skills/notes/SKILL.md", skill("notes", "", "Run !`date`"));
    let api = rig.api();
    let verified = api.post("/v1/skills/notes/verify", json!({"verified_by": "ci"}));
    assert_eq!((&verified["verified_by"], &verified["commands"]), (&json!("ci"), &json!(["date"])));
    assert_eq!(api.get("/v1/skills/notes"), verified);
    rig.write(".agents/skills/notes/SKILL.md", skill("notes", "", "Run !`id`"));
    let changed = api.get("/v1/skills/notes");
    assert!(changed["verified"] == false && changed["verified_by"].is_null());
    has(&api.get("/v1/agents").to_string(), &["web_researcher"]);
}

#[test]
fn notes_are_searched_and_read() {
    let rig = Rig::new(steps([]));
    rig.write(
        "knowledge/sea/tides.md",
        "\u{feff}---\r\ntags: [sea]\r\n---\r\n# Tides\r\nThe <b>moon</b> pulls.\r\n",
    );
    rig.write("knowledge/moon.md", "It shines. See [[Tides]].\n");
    let api = rig.api();
    assert_eq!(api.get("/v1/knowledge?q=pulls")["items"][0]["name"], "sea/tides.md");
    let note = api.get("/v1/knowledge/sea/tides.md");
    has(note["html"].as_str().unwrap(), &["&lt;b&gt;moon"]);
    assert_eq!(note["backlinks"], json!(["moon.md"]));
    assert_eq!(api.send("GET /v1/knowledge/../../config.json", &[], "").problem().0, 404);
}

#[test]
fn the_server_is_restarted_on_its_port_and_its_sessions_go_on() {
    let rig = Rig::new(steps([exec(HELD)]));
    let api = rig.api();
    api.run_until("running");
    wait_for("the command", || rig.work.join("log").exists());
    rig.run(&["restart", "s", "http", "--panic"]);
    wait_for("the restart", || rig.actor("http")["restarts"] == 1);
    rig.write("release", "");
    api.wait_for_status("s", "completed");
    has(&rig.last().results[0], &["the-end"]);
}

#[test]
fn web_starts_one_server_that_comes_back_until_it_is_stopped() {
    let rig = Rig::new(steps([]));
    let _guard = DaemonGuard(&rig);
    let address = || rig.run(&["web"]).out.split("/#code=").next().unwrap().to_owned();
    let first = address();
    wait_for("the daemon", || rig.daemon_pid().is_some());
    let pid = rig.daemon_pid();
    rig.sh(&format!("kill -9 {}", pid.unwrap()));
    wait_for("the next daemon", || rig.daemon_pid().is_some_and(|next| Some(next) != pid));
    assert_eq!(address(), first);
    has(&rig.start(&["doctor"]).finish(0).out, &[&first]);
    rig.run(&["daemon", "--stop"]);
    rig.wait_until_no_process_is_left();
}
