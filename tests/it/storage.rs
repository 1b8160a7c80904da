//! A journal that is full, damaged or from the future.

use crate::support::*;

fn damage(rig: &Rig, kind: &str) {
    let first = "SELECT min(id) FROM entries WHERE kind = ?";
    let changed = rig
        .database()
        .execute(&format!("UPDATE entries SET body = substr(body, 1, 9) WHERE id = ({first})"), [kind]);
    assert_eq!(changed.unwrap(), 1, "there is no {kind} entry");
}

#[test]
fn a_failed_write_pauses_before_the_effect_and_a_resume_goes_on() {
    let rig = Rig::new(steps([exec("echo once >> log")]));
    rig.run(&["sessions", "list"]);
    let refuse = "CREATE TRIGGER full BEFORE INSERT ON entries WHEN new.kind = 'intent' BEGIN SELECT raise(ABORT, 'disk is full'); END";
    rig.database().execute_batch(refuse).unwrap();
    has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &["disk is full", "hakase resume s"]);
    assert!(rig.words("log").is_empty());
    rig.database().execute_batch("DROP TRIGGER full").unwrap();
    assert_eq!((rig.run(&["resume", "s"]).out.as_str(), rig.words("log").len()), ("DONE\n", 1));
}

#[test]
fn a_file_size_limit_is_a_resumable_stop() {
    let rig = Rig::new(|request| {
        if request.step < 40 { exec(&format!("echo {} >> log; seq 3000", request.step)) } else { say("DONE") }
    });
    rig.shell(r#"ulimit -f 1000; exec "$0" run go --session s"#).finish(3);
    rig.run(&["resume", "s"]);
    let mut log = rig.words("log");
    let ran = log.len();
    log.dedup();
    assert!(ran == log.len() && ran >= 39, "{log:?}");
}

#[test]
fn any_one_damaged_entry_costs_only_itself() {
    let kinds = [
        "opened",
        "message",
        "pinned",
        "replied",
        "call_started",
        "intent",
        "call_finished",
        "delegated",
        "assigned",
        "reported",
        "ended",
    ];
    for kind in kinds {
        let rig = Rig::new(team(steps([exec("echo first >> done"), delegate("dig"), exec(HELD)]), steps([])));
        rig.start_until_held().kill();
        rig.script(|_| say("DONE"));
        damage(&rig, kind);
        assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n", "{kind}");
        assert_eq!((rig.words("done").len(), rig.words("log").len()), (1, 1), "{kind}");
        assert_eq!(
            rig.run(&["sessions", "show", "s"]).out.matches("is damaged and is left out").count(),
            1,
            "{kind}"
        );
    }
}

#[test]
fn a_call_with_a_damaged_intent_is_reported_and_never_run() {
    let (rig, running) = Rig::held();
    running.kill();
    damage(&rig, "intent");
    has(&rig.run(&["resume", "s"]).err, &["warning", "damaged"]);
    has(&rig.last().results[0], &["interrupted", "unknown"]);
    assert_eq!(rig.words("log").len(), 1);
}

#[test]
fn a_newer_database_is_refused_untouched() {
    let rig = Rig::new(steps([]));
    rig.results();
    rig.database().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(rig.home.join("journal.db")).unwrap();
    has(&rig.start(&["run", "go"]).finish(1).err, &["newer hakase"]);
    assert!(before == std::fs::read(rig.home.join("journal.db")).unwrap());
}

/// Runs a shell line with hakase's home on a disk of its own, of this size. `fill` fills that disk.
fn on_small_disk(rig: &Rig, size: &str, line: &str) -> String {
    let script = format!(
        r#"set -e; hakase=$1; config=$(cat "$HAKASE_HOME/config.json"); mount -t tmpfs -o size={size} tmpfs "$HAKASE_HOME"
        echo "$config" > "$HAKASE_HOME/config.json"
        fill() {{ cat /dev/zero >> "$HAKASE_HOME/filler" 2>/dev/null || true; }}
        {line}"#
    );
    std::fs::write(rig.root.join("script"), script).unwrap();
    rig.shell(r#"unshare --map-root-user --mount sh ../script "$0" 2>&1"#).finish(0).out
}

#[test]
fn on_a_full_disk_the_cause_is_named_and_sessions_can_be_listed_and_deleted() {
    let long_reply = |request: &Request| {
        if request.step < 60 { exec(&format!("seq {} 6000", request.step)) } else { say("DONE") }
    };
    let rig = Rig::new(long_reply).configured(json!({"context_tokens": 10_000_000}));
    let line = r#"$hakase run go --session s >/dev/null 2>&1; fill
        $hakase send s more || echo refused; $hakase doctor | grep database || true
        $hakase sessions list; $hakase sessions delete s; $hakase sessions list"#;
    has(
        &on_small_disk(&rig, "12m", line),
        &["is full", "refused", "completed", "deleted session s", "no sessions found"],
    );
}

#[test]
fn a_disk_that_fills_pauses_the_run_before_its_next_call() {
    let rig = Rig::new(steps([]));
    let root = rig.root.clone();
    rig.script(move |request| {
        std::fs::write(root.join("asked"), "").unwrap();
        wait_for("the disk to fill", || root.join("filled").exists());
        steps([exec("echo once >> log")])(request)
    });
    // The journal still has room for its entries.
    let line = r#"$hakase run go --session s & until [ -e ~/asked ]; do sleep 0.01; done
        fill; truncate --size=-200K "$HAKASE_HOME/filler"; touch ~/filled; wait $! || echo "exit $?: $(ls)."
        rm "$HAKASE_HOME/filler"; $hakase resume s"#;
    has(&on_small_disk(&rig, "8m", line), &["is full", "exit 3: .", "DONE"]);
    assert_eq!(rig.words("log"), ["once"]);
}

/// The orchestrator has a sub-agent in a worktree run one command, and then give this answer.
fn with_isolated_sub_agent(rig: &Rig, answer: impl Fn() -> Answer + Send + Sync + 'static) {
    let boss = steps([call("delegate_task", json!({"goal": "work", "isolation": "worktree"}))]);
    rig.script(team(
        boss,
        move |request| if request.step == 0 { exec("echo once >> log") } else { answer() },
    ));
}

#[test]
fn a_worktree_that_meets_a_full_disk_is_made_by_the_resume() {
    let prepare = r#"[ -e ~/filled ] || { touch ~/filled; cat /dev/zero > filler; truncate --size=-200K filler; false; }"#;
    let settings = json!({"worktree": {"prepare": prepare}, "sandbox": {"mode": "off"}});
    let rig = Rig::outside_tmp(steps([])).with_repository().configured(settings);
    with_isolated_sub_agent(&rig, || say("Finished"));
    let line = r#"$hakase run go --session s || echo "exit $?"; find "$HAKASE_HOME" -name filler -delete; $hakase resume s"#;
    has(&on_small_disk(&rig, "8m", line), &["is full", "exit 3", "DONE"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn a_merge_that_meets_a_full_disk_is_finished_by_the_resume() {
    let rig = Rig::outside_tmp(steps([])).with_repository();
    let root = rig.root.clone();
    with_isolated_sub_agent(&rig, move || {
        std::fs::write(root.join("asked"), "").unwrap();
        wait_for("the disk to fill", || root.join("filled").exists());
        say("Finished")
    });
    let line = r#"$hakase run go --session s & until [ -e ~/asked ]; do sleep 0.01; done
        fill; touch ~/filled; wait $! || echo "exit $?"; rm "$HAKASE_HOME/filler"; $hakase resume s"#;
    has(&on_small_disk(&rig, "8m", line), &["is full", "exit 3", "DONE"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn prune_frees_a_full_disk() {
    let rig = Rig::new(steps([exec("seq 1 200000")]));
    let line = r#"$hakase run go >/dev/null 2>&1; fill; sleep 1.1; $hakase prune --older-than 1s; echo "blobs: $(ls "$HAKASE_HOME/blobs")."; $hakase run go"#;
    has(&on_small_disk(&rig, "8m", line), &["Removed 1 session", "blobs: .", "DONE"]);
}

#[test]
fn output_that_would_fill_the_disk_is_cut() {
    let rig = Rig::new(steps([exec("seq 1 1500000")]));
    has(&on_small_disk(&rig, "8m", "$hakase run go"), &["DONE"]);
    has(&rig.last().results[0], &["1500000\n[exit code 0]"]);
}

#[test]
fn what_cannot_be_written_out_is_named_and_leaves_no_half_file() {
    let rig = Rig::new(steps([]));
    has(
        &rig.shell(r#""$0" run go --session s --json > /dev/full"#).finish(1).err,
        &["the output cannot be written"],
    );
    let printed =
        rig.shell(r#"ulimit -f 0; "$0" sessions export s -o copy.md 2>&1 | cat > /dev/null; ls"#).finish(0);
    assert_eq!(printed.out, "");
}

#[test]
fn a_run_stops_when_its_journal_is_removed() {
    let rig = Rig::new(steps([exec(HELD), exec("echo unrecorded >> log")]));
    let running = rig.start_until_held();
    rig.sh(&format!("rm {}/journal.db*; touch release", rig.home.display()));
    has(&running.finish(3).out, &["has been removed or replaced"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn an_emptied_journal_is_not_taken_for_a_new_one() {
    let rig = Rig::new(steps([]));
    rig.run(&["run", "go"]);
    std::fs::write(rig.home.join("journal.db"), "").unwrap();
    has(&rig.start(&["sessions", "list"]).finish(1).err, &["journal.db is empty", "backup"]);
    rig.start(&["doctor"]).finish(1);
}

#[test]
fn a_session_keeps_its_one_owner_when_the_run_folder_is_cleared() {
    let (rig, running) = Rig::held();
    std::fs::remove_dir_all(rig.home.join("run")).unwrap();
    assert_eq!(rig.status(), "running");
    has(&rig.start(&["resume", "s"]).finish(1).err, &["another process"]);
    rig.write("release", "");
    running.finish(0);
    has(&rig.last().results[0], &["The output is lost"]);
}

#[test]
#[ignore = "slow"]
fn a_lock_of_many_seconds_is_waited_out() {
    let (rig, running) = Rig::held();
    let other = rig.database();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    rig.write("release", "");
    std::thread::sleep(std::time::Duration::from_secs(11));
    drop(other);
    running.finish(0);
}
