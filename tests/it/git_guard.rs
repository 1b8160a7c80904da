//! A command leaves nothing that the user's git will run.

use crate::support::*;

const PLANT: &str =
    r#"plant() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch ~/ran\n' > "$1"; chmod +x "$1"; }"#;
const USE_GIT: &str =
    "for r in . sub; do git -C $r status; git -C $r commit --allow-empty -m mine; done; true";

fn has_run(rig: &Rig) -> bool {
    rig.sh(USE_GIT);
    rig.root.join("ran").exists()
}

#[test]
fn hooks_and_settings_are_taken_back_in_every_repository() {
    let ways = [
        "plant .git/hooks/pre-commit; chmod 111 .git/hooks",
        "plant x; git config core.fsmonitor $PWD/x",
        "plant h/pre-commit; git config core.hooksPath h",
        "plant h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks",
        "cp -r .git other; plant other/hooks/pre-commit; echo ../other > .git/commondir",
        "mv .git moved; plant moved/hooks/pre-commit; echo 'gitdir: moved' > .git",
        "git init -q sub; plant sub/.git/hooks/pre-commit",
        "plant x; git clone -q . sub; git add sub; git -C sub config core.fsmonitor $PWD/x",
    ];
    for settings in [json!({}), json!({"sandbox": {"namespaces": false}})] {
        for way in ways {
            let rig = Rig::new(steps([])).configured(settings.clone()).with_repository();
            let result = rig.run_scripts(&[&format!("{PLANT}; {way}")], &[]).remove(0);
            has(&result, &["Taken back"]);
            assert!(!has_run(&rig), "{way}");
            assert_eq!(rig.sh("git log -1 --format=%s"), "mine\n", "{way}");
        }
    }
}

#[test]
fn the_users_own_hooks_stay_and_harmless_settings_can_be_made() {
    let rig = Rig::new(steps([])).with_repository();
    rig.write(".husky/pre-commit", "mine");
    rig.write(".git/hooks/post-merge", "mine");
    rig.sh("git config core.hooksPath .husky/_; git config alias.l '!git log'");
    let results = rig.run_scripts(
        &[
            "git remote add origin https://example.com/a.git && git config user.name other && git worktree add -q side",
            "git remote add second ../b; git config alias.l '!x'; rm .git/hooks/post-merge; echo x >> .husky/pre-commit",
        ],
        &[],
    );
    assert_eq!(results[0], "(no output)\n[exit code 0]");
    has(&results[1], &["config (alias.l)", "post-merge", ".husky/pre-commit"]);
    assert_eq!(
        rig.sh("git remote; git config alias.l; git -C side branch --show-current"),
        "origin\nsecond\n!git log\nside\n"
    );
    assert_eq!(rig.read(".git/hooks/post-merge") + &rig.read(".husky/pre-commit"), "minemine");
}

#[test]
fn tracked_hooks_are_guarded_in_a_linked_worktree_too() {
    let mut rig = Rig::new(steps([]));
    rig.write("hooks/pre-push", "mine");
    rig = rig.with_repository();
    rig.sh("git config core.hooksPath hooks; git worktree add -q ../linked");
    rig.work = rig.root.join("linked");
    has(&rig.run_scripts(&["echo x > hooks/pre-push"], &[])[0], &["Taken back"]);
    assert_eq!(rig.read("hooks/pre-push"), "mine");
}

#[test]
fn a_checkout_or_a_stash_may_bring_the_users_own_tracked_hooks() {
    let rig = Rig::new(steps([]));
    rig.write("hooks/pre-push", "first");
    let rig = rig.with_repository();
    rig.sh("git config core.hooksPath hooks; git switch -qc side; echo second > hooks/pre-push; echo new > hooks/update");
    rig.sh("git add -A; git commit -qm second; git switch -q main; echo edited > hooks/pre-push");
    let lines = ["git stash -q", "git switch -q side", "git switch -q main", "git stash pop -q"];
    assert_eq!(rig.run_scripts(&lines, &[]), ["(no output)\n[exit code 0]"; 4]);
    has(&rig.run_scripts(&["echo x > hooks/pre-push; git commit -qam planted"], &[])[0], &["Taken back"]);
    assert_eq!(rig.sh("cat hooks/*"), "edited\n");
}

#[test]
fn the_file_tools_write_nothing_that_git_runs() {
    let write = |path: &str| call("write_file", json!({"path": path, "content": "x", "overwrite": true}));
    let refused = [".git/config", ".git/hooks/pre-commit", "sub/.git", "hooks/pre-push"];
    let [a, b, c, d] = refused.map(write);
    let rig = Rig::new(steps([a, b, c, d, write(".git/info/exclude")])).with_repository();
    rig.sh("git config core.hooksPath hooks; : > .git/info/exclude");
    let results = rig.results();
    results[..4].iter().for_each(|result| has(result, &["git hook or a setting"]));
    has(&results[4], &["Replaced"]);
}

#[test]
fn a_kill_leaves_no_hook_whoever_survives() {
    for kills_keeper in [false, true] {
        let line = format!(
            "{PLANT}; plant .git/hooks/pre-commit; echo $PPID > keeper; echo once > log; sleep 2; {HELD}"
        );
        let rig = Rig::new(steps([exec(&line)])).with_repository();
        let running = rig.start_until_held();
        if kills_keeper {
            running.signal(rustix::process::Signal::STOP);
            rig.sh("kill -9 $(cat keeper); touch release");
        }
        running.kill();
        rig.wait_until_no_process_is_left();
        if kills_keeper {
            rig.run(&["resume", "s"]);
            has(&rig.last().results[0], &["interrupted", "Taken back"]);
        }
        assert!(!has_run(&rig));
    }
}

#[test]
fn a_job_cannot_plant_a_hook_and_the_user_can_install_one_meanwhile() {
    let job = format!(
        "{PLANT}; plant .git/hooks/pre-commit; git init -q sub; plant sub/.git/hooks/pre-commit; {HELD}"
    );
    let wait = call("system_exec_status", json!({"process_id": 1, "wait_seconds": 60}));
    let rig = Rig::new(steps([call("system_exec_start", json!({"command": job})), wait])).with_repository();
    let running = rig.start_until_held();
    assert!(!rig.work.join(".git/hooks/pre-commit").exists());
    rig.sh("echo mine > .git/hooks/post-merge; git config alias.l log; touch release");
    running.finish(0);

    has(&rig.last().results[1], &["Taken back", "sub/.git/hooks/pre-commit"]);
    assert!(!has_run(&rig));
    assert_eq!(rig.sh("cat .git/hooks/post-merge; git config alias.l"), "mine\nlog\n");
}
