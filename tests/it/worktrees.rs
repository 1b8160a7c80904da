//! Sessions and jobs that work in a git worktree of their own.

use std::path::PathBuf;

use crate::support::*;

const RUN: &[&str] = &["run", "Change a\nand more", "--session", "s", "--worktree"];
const STATE: &str = "git status --short --branch; git rev-parse HEAD; git stash list; cat a.txt";

fn checkout(rig: &Rig) -> PathBuf {
    rig.listing(&["sessions", "list"])[0]["workspace"].as_str().unwrap().into()
}

fn checkouts(rig: &Rig) -> usize {
    rig.sh("git worktree list").lines().count() - 1
}

#[test]
fn each_turn_is_committed_to_the_branch_in_every_sandbox_and_the_users_folder_stays() {
    for settings in sandboxes(json!({})).into_iter().chain([json!({"sandbox": {"mode": "off"}})]) {
        let write = call("write_file", json!({"path": "new/b.txt", "content": "b"}));
        let rig = Rig::outside_tmp(steps([exec("echo ONE > a.txt; git status -s"), write]))
            .with_repository()
            .configured(settings);
        rig.write("a.txt", "not committed");
        let before = rig.sh(STATE);
        has(&rig.run(RUN).err, &["the branch hakase/s", "that you have not committed", "on hakase/s"]);
        assert_eq!(rig.sh("git show hakase/s:a.txt hakase/s:new/b.txt"), "ONE\nb");
        rig.script(
            |request| {
                if request.results.len() == 2 { exec("git status -s; rm a.txt") } else { say("Removed") }
            },
        );
        let printed = rig.run(&["run", "Remove it", "--continue", "--json"]);
        assert_eq!(events(&printed.out, "committed")[0]["commit"], rig.sh("git rev-parse hakase/s").trim());
        assert_eq!(rig.sh("git log --format=%s main..hakase/s"), "Remove it\nChange a\n");
        assert_eq!(rig.sh(STATE), before);
        has(&rig.run(&["report", "s"]).out, &["on the branch hakase/s"]);
    }
}

#[test]
fn a_worktree_that_cannot_be_made_is_explained_and_leaves_nothing() {
    let rig = Rig::new(steps([]));
    has(&rig.start(RUN).finish(2).err, &["is not in a git repository"]);
    has(
        &rig.start(&["cron", "add", "@daily", "go", "--worktree"]).finish(2).err,
        &["is not in a git repository"],
    );
    rig.sh("git init -q");
    has(&rig.start(RUN).finish(1).err, &["has no commit"]);
    rig.sh("rm -rf .git");
    let rig = rig.with_repository().configured(json!({"worktree": {"prepare": "echo broken; false"}}));
    has(&rig.start(RUN).finish(1).err, &["worktree.prepare", "broken"]);
    assert_eq!((checkouts(&rig), rig.sh("git branch --list 'hakase/*'")), (0, String::new()));
    rig.sh("git branch hakase/s");
    has(&rig.start(RUN).finish(1).err, &["hakase/s exists already"]);
    assert_eq!(rig.request_count(), 0);
    rig.results();
    has(&rig.start(RUN).finish(2).err, &["is for a new session"]);
}

#[test]
fn the_settings_trust_and_uncommitted_skills_are_those_of_the_users_folder() {
    let rig =
        Rig::outside_tmp(steps([exec("cat ready .env ../private/x; echo x > ../top"), load("mine", "")]));
    rig.write("private/x", "DENIED");
    rig.write("app/kept", "");
    rig.write(".gitignore", ".env\nready\n");
    let mut rig = rig.with_repository();
    rig.work.push("app");
    rig.write(".env", "API_KEY=sk-live-0123456789abcdefghij\n");
    rig.write(".agents/skills/mine/SKILL.md", skill("mine", "", "MY-STEPS"));
    let prepare = "cp $HAKASE_SOURCE/.env .; echo PREPARED > ready; touch $HAKASE_SOURCE/planted; true";
    let settings = json!({"worktree": {"prepare": prepare}, "sandbox": {"deny_roots": ["../private"]}});
    rig.write("config.json", settings.to_string());
    rig.run(&["trust"]);
    rig.script(steps([exec("cat ready .env; cat ../priv*/x; echo y > kept"), load("mine", "")]));
    rig.run(RUN);
    let sent = rig.last().body.to_string();
    has(&sent, &["PREPARED", "API_KEY=", "MY-STEPS"]);
    assert!(!sent.contains("sk-live") && !sent.contains("DENIED") && !rig.work.join("planted").exists());
    assert_eq!(rig.sh("git diff --name-only main hakase/s"), "app/kept\n");
}

#[test]
fn a_projects_hook_runs_in_the_worktree_and_its_guard_cannot_be_changed_there() {
    let rig = Rig::new(steps([exec("echo 'exit 0' > guard.sh"), exec("touch forbidden")]));
    rig.write("guard.sh", "! grep -q forbidden || exit 2");
    let hooks = json!({"PreToolUse": [{"hooks": [{"command": "sh guard.sh"}]}], "Stop": [{"hooks": [{"command": "touch stopped"}]}]});
    rig.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
    let rig = rig.with_repository();
    rig.run(&["trust"]);
    rig.run(RUN);
    assert_eq!(rig.sh("git status -s; git diff --name-only main hakase/s"), "guard.sh\nstopped\n");
}

#[test]
fn work_is_on_the_branch_after_a_pause_or_a_switch_and_an_undo_is_committed_too() {
    let script = "git switch -qc hakase/other; echo ONE > a.txt; git -c user.name=a -c user.email=a@b commit -qam mine; echo two > b";
    let rig = Rig::new(steps([exec(script), exec("true")])).with_repository();
    rig.start(&[RUN, &["--max-steps", "1"]].concat()).finish(3);
    assert_eq!(
        rig.sh("git log --format=%s main..hakase/s; git log -1 --format=%s hakase/other"),
        "Unfinished: Change a\nmine\nmine\n"
    );

    let rig = Rig::new(steps([exec("echo ONE > a.txt; echo two > b")])).with_repository();
    rig.run(RUN);
    has(&rig.run(&["diff", "s"]).out, &["+ONE", "+two"]);
    rig.run(&["undo", "s", "--yes"]);
    assert_eq!(rig.sh("git rev-list main..hakase/s"), "");
    assert_eq!(rig.sh(&format!("cd '{}'; git status -s; ls", checkout(&rig).display())), "a.txt\n");

    let rig = Rig::new(steps([exec("echo 1 > first"), exec("echo 2 > second")])).with_repository();
    rig.run(RUN);
    rig.run(&["rewind", "s", "--step", "2", "--yes"]);
    assert_eq!(rig.sh("git diff --name-only main hakase/s"), "first\n");
}

#[test]
fn deleting_a_session_removes_its_checkout_only_if_all_work_is_on_a_branch() {
    for (work, remark) in [
        ("mkdir node_modules; touch node_modules/x", None),
        ("echo mine > a.txt", Some("not committed")),
        ("echo result > x.log", Some("x.log")),
        (
            "git switch -q --detach; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x",
            Some("no branch"),
        ),
    ] {
        let rig = Rig::new(steps([exec("echo ONE > a.txt")]));
        rig.write(".gitignore", "*.log\nnode_modules\n");
        let rig = rig.with_repository();
        rig.run(RUN);
        let folder = checkout(&rig);
        rig.sh(&format!("cd '{}'; {work}", folder.display()));
        rig.run(&["sessions", "fork", "s", "copy"]);
        rig.run(&["sessions", "delete", "s"]);
        assert!(folder.exists(), "the fork still works there");
        has(&rig.run(&["sessions", "delete", "copy"]).err, &Vec::from_iter(remark));
        assert_eq!(
            (folder.exists(), checkouts(&rig)),
            (remark.is_some(), usize::from(remark.is_some())),
            "{work}"
        );
        assert_eq!(rig.sh("git show hakase/s:a.txt"), "ONE\n");
        assert_eq!(
            rig.start(&["doctor"]).finish(0).out.contains("has outlasted its session"),
            remark.is_some()
        );
    }
}

#[test]
fn a_jobs_run_leaves_its_branch_and_no_checkout_and_can_be_followed_up() {
    let rig = Rig::new(steps([exec("echo ONE > a.txt")])).with_repository();
    rig.run(&["cron", "add", "@daily", "go", "--name", "j", "--worktree"]);
    rig.run(&["cron", "run", "j"]);
    let id = rig.listing(&["sessions", "list"])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!((rig.sh(&format!("git show hakase/{id}:a.txt")), checkouts(&rig)), ("ONE\n".to_owned(), 0));
    assert_eq!(rig.sh("git status -s"), "?? outputs/\n");

    rig.script(steps([]));
    rig.run(&["cron", "run", "j"]);
    assert_eq!(
        rig.sh("git branch --list 'hakase/*'").lines().count(),
        1,
        "a run that changes nothing leaves no branch"
    );

    has(&rig.run(&["diff", &id]).out, &["+ONE"]);
    rig.script(|request| if request.results.len() == 1 { exec("echo two >> a.txt") } else { say("Added") });
    rig.run(&["run", "more", "--session", &id]);
    assert_eq!(rig.sh(&format!("git show hakase/{id}:a.txt")), "ONE\ntwo\n");
}

#[test]
fn eight_sessions_at_once_all_finish_and_each_undoes_only_its_own() {
    let rig = Rig::new(|request| match request.step {
        0 => exec(&format!("echo {} > a.txt; git worktree prune; git add -A; sleep 0.3", request.goal)),
        1 => exec("git -c user.name=a -c user.email=a@b commit -qm mine; sleep 0.3"),
        _ => say("DONE"),
    })
    .with_repository();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for run in names.map(|name| rig.start(&["run", name, "--session", name, "--worktree"])) {
        run.finish(0);
    }
    let results: Vec<String> = rig.requests().into_iter().flat_map(|request| request.results).collect();
    assert!(results.iter().all(|result| result.contains("[exit code 0")), "{results:?}");
    rig.run(&["undo", "a", "--yes"]);
    assert_eq!(rig.sh("git diff main hakase/a; git fsck --no-dangling 2>&1; git status -s"), "");
    for name in &names[1..] {
        assert_eq!(rig.sh(&format!("git show hakase/{name}:a.txt")).trim(), *name);
    }
    assert_eq!(checkouts(&rig), 8);
}

#[test]
fn a_command_cannot_change_the_users_branch_index_stash_or_folder() {
    let script = "echo x > n; git add n; git update-ref refs/heads/main $(git commit-tree -m x HEAD^{tree}); git stash pop; \
                  cd $(git rev-parse --git-common-dir)/..; echo x > n || echo REFUSED; git add -A; git commit -am x; git switch --detach";
    for settings in sandboxes_with_mounts(json!({})) {
        let rig = Rig::outside_tmp(steps([exec(script)])).with_repository().configured(settings);
        rig.sh("git config user.name a; git config user.email a@b; echo two > a.txt; git stash -q; git pack-refs --all");
        let before = rig.sh(STATE);
        rig.run(RUN);
        has(&rig.last().results[0], &["REFUSED"]);
        assert_eq!(rig.sh(STATE), before);
        assert_eq!(rig.sh("git show hakase/s:n"), "x\n");
    }
}

#[test]
fn what_no_commit_can_hold_is_reported_and_kept() {
    let identity = "git -c user.name=a -c user.email=a@b";
    for (script, warning) in [
        ("git init -q app; echo x > app/main.c".to_owned(), "the work in app"),
        ("echo x > lib/new.c".to_owned(), "the work in lib"),
        (
            format!("echo x > a.txt; {identity} commit -qam x; {identity} rebase other"),
            "nothing was committed",
        ),
    ] {
        let rig = Rig::new(steps([exec(&script)])).with_repository();
        rig.sh(&format!(
            "mkdir lib; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; {identity} commit -qm lib; \
             git switch -qc other; echo y > a.txt; {identity} commit -qam y; git switch -q main"
        ));
        has(&rig.run(RUN).err, &[warning]);
        assert!(!rig.sh("git show hakase/s:a.txt").contains("<<<"));
        has(&rig.run(&["sessions", "delete", "s"]).err, &["is kept"]);
    }
}

#[test]
fn hook_scripts_that_are_not_committed_run_in_the_checkout_and_preparations_stay_off_the_branch() {
    let rig = Rig::new(steps([exec("git log --oneline; echo mine >> edited")])).with_repository();
    rig.write(".claude/hooks/stop.sh", "cd $CLAUDE_PROJECT_DIR; touch stopped");
    let hooks = json!({"Stop": [{"hooks": [{"command": "sh $CLAUDE_PROJECT_DIR/.claude/hooks/stop.sh"}]}]});
    rig.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
    rig.configure(json!({"worktree": {"prepare": "echo p | tee -a a.txt lock edited"}}));
    rig.run(&["trust"]);
    rig.run(RUN);
    assert_eq!(rig.sh("git status -s; git diff --name-only main hakase/s"), "?? .claude/\nedited\nstopped\n");
    rig.run(&["sessions", "delete", "s"]);
    assert_eq!(checkouts(&rig), 0);

    rig.script(steps([exec("git log --oneline")]));
    rig.run(&["run", "look", "--worktree", "--plan"]);
    has(&rig.last().results[0], &["first"]);
    has(
        &rig.start(&["run", "go", "--worktree", "--session", "a/b"]).finish(1).err,
        &["cannot name a worktree"],
    );
}

#[test]
fn a_turn_that_sleeps_is_committed_only_once_it_has_its_answer() {
    let wait = call("wait_for", json!({"command": "test -e ready", "every": "1s"}));
    let rig = Rig::new(steps([exec("echo ONE > a.txt"), wait])).with_repository();
    let _daemon = rig.daemon();
    rig.run(&[RUN, &["--detach"]].concat());
    wait_for("sleep", || rig.status() == "paused");
    std::fs::write(checkout(&rig).join("ready"), "").unwrap();
    wait_for("the end", || rig.status() == "completed");
    assert_eq!(rig.sh("git log --format=%s main..hakase/s"), "Change a\n");
}
