//! Undo in a git repository: commits, switches, deleted history, and what git already holds.

use crate::support::*;

const UNDO: &[&str] = &["undo", "s", "--yes"];
const STATE: &str = "git fsck --no-dangling 2>&1; git status --short --branch; git for-each-ref; git stash list; git reflog; git diff HEAD";

/// On `main`, with an older branch, a stash, and work both staged and not.
fn lived_in() -> Rig {
    let rig = Rig::new(steps([])).with_repository();
    rig.sh("git branch old; echo two >> a.txt; echo b > b.txt; git add .; git commit -qm second");
    rig.sh("echo stashed >> a.txt; git stash -q; echo staged > c.txt; git add c.txt; echo more >> c.txt");
    rig
}

#[test]
fn the_repository_goes_back_to_what_it_was() {
    for script in [
        "echo x >> a.txt; git commit -qam third",
        "git switch -qc new; git add -A; git commit -qm third",
        "git switch -q old; echo note > note",
        "git branch -qD old; git stash clear; git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
        "rm -rf .git/objects/??",
        "rm -rf .git; git init -q",
        "rm -rf .git *",
    ] {
        let rig = lived_in();
        let before = rig.sh(STATE);
        has(&rig.run_scripts(&[script], &[])[0], &["[exit code 0]"]);
        // An editor does this all the time, and it rewrites the index.
        rig.sh("touch -c .git/config; git status >/dev/null 2>&1; true");
        has(&rig.run(UNDO).out, &["restore .git/"]);
        assert_eq!(rig.sh(STATE), before, "{script}");
        has(&rig.run(&["undo", "s"]).err, &["nothing to undo"]);
    }
}

#[test]
fn the_user_and_the_model_are_told_where_the_branches_go() {
    let rig = lived_in();
    rig.run_scripts(&["git switch -qc new; git commit -qam third"], &[]);
    let commit = rig.sh("git rev-parse --short=7 HEAD");
    let moves = json!(["HEAD goes back from new to main", format!("new leaves {}", commit.trim())]);
    assert_eq!(rig.listing(UNDO), [json!({"path": ".git/", "action": "restore", "moves": moves})]);
    rig.run(&["run", "again", "--session", "s"]);
    has(&rig.last().said.concat(), &["HEAD goes back from new to main"]);
}

#[test]
fn after_the_users_own_commit_no_branch_is_moved_or_mixed() {
    let rig = lived_in();
    rig.sh("git branch spare");
    rig.run_scripts(&["git switch -q old; git branch -qD spare"], &[]);
    rig.sh("git commit -qam mine");
    has(
        &rig.run(UNDO).out,
        &["keep    .git/ (the repository has been used since; spare comes back", "keep    a.txt"],
    );
    assert_eq!(
        rig.sh("git status --short --branch; git log -1 --format=%s; git log -1 --format=%s spare"),
        "## old\nmine\nsecond\n"
    );
}

#[test]
fn it_makes_no_difference_when_git_packs_its_references() {
    let rig = lived_in();
    rig.sh("git tag -am old v1; git gc -q");
    let before = rig.sh(STATE);
    rig.run_scripts(&["git commit -qam third; git branch new; git tag -am new v2; git tag -d v1"], &[]);
    rig.sh("git gc -q");
    has(&rig.run(UNDO).out, &["main goes back from", "tags/v1 comes back"]);
    assert_eq!(rig.sh(STATE), before);
}

#[test]
fn what_the_user_commits_during_the_turn_or_stages_after_it_stays() {
    let commit = |name: &str| format!("echo x > {name}; git add {name}; git commit -qm {name} {name}");
    let rig = lived_in();
    let (work, home) = (rig.work.clone(), rig.root.clone());
    rig.script(move |request| match request.step {
        0 => exec(&commit("first")),
        1 => {
            let mut git = std::process::Command::new("git");
            git.args(["commit", "-qm", "mine"]).current_dir(&work).env("HOME", &home).status().unwrap();
            exec(&commit("last"))
        }
        _ => say("DONE"),
    });
    rig.results();
    let before = rig.sh(STATE);
    has(&rig.run(UNDO).out, &["keep    .git/", "keep    first"]);
    assert_eq!(rig.sh(STATE), before);

    rig.run_scripts(&[&commit("later")], &[]);
    rig.sh("echo staged >> b.txt; git add b.txt; echo b > b.txt");
    let before = rig.sh(STATE);
    has(&rig.run(UNDO).out, &["keep    .git/"]);
    assert_eq!(rig.sh(STATE), before);
}

#[test]
fn a_switch_from_a_sub_folder_is_whole_and_so_is_its_undo() {
    let mut rig = lived_in();
    rig.sh("mkdir sub");
    rig.work.push("sub");
    let before = rig.sh(STATE);
    rig.script(steps([exec("git stash -q && git switch -q old && git status --short")]));
    assert_eq!(rig.results(), ["(no output)\n[exit code 0]"]);
    rig.run(UNDO);
    assert_eq!(rig.sh(STATE), before);
}

#[test]
fn what_others_do_in_the_repository_during_a_command_is_not_undone() {
    let mut rig = lived_in();
    rig.sh("mkdir sub; git worktree add -q ../linked -b side");
    rig.work.push("sub");
    rig.script(steps([exec(HELD)]));
    let running = rig.start_until_held();
    rig.sh("echo theirs > ../b.txt; git -C ../../linked commit -q --allow-empty -m theirs; touch release");
    running.finish(0);
    rig.run(UNDO);
    assert_eq!(rig.sh("cat ../b.txt; git log -1 --format=%s side"), "theirs\ntheirs\n");
}

#[test]
fn looking_at_a_repository_is_no_change_and_one_that_the_turn_made_goes() {
    let rig = lived_in();
    rig.run_scripts(&["touch a.txt; git status; git log"], &[]);
    assert!(rig.listing(UNDO).is_empty());
    rig.run_scripts(&["git clone -q . copy"], &[]);
    rig.run(UNDO);
    assert!(!rig.work.join("copy").exists());
}

#[test]
fn a_commit_from_a_sub_folder_or_a_linked_worktree_is_undone() {
    for folder in ["work/sub", "linked"] {
        let mut rig = lived_in();
        rig.sh("mkdir sub; git worktree add -q ../linked -b side");
        rig.work = rig.root.join(folder);
        let before = rig.sh(STATE);
        rig.run_scripts(&["echo x > new; git add new; git commit -qm third"], &[]);
        rig.run(UNDO);
        assert_eq!(rig.sh(STATE), before, "{folder}");
    }
}

#[test]
fn tracked_files_are_followed_from_turn_to_turn_among_many() {
    let rig = Rig::new(steps([]));
    (0..600).for_each(|number| rig.write(&format!("{}/{number}", number % 3), number.to_string()));
    rig.sh("sleep 0.05");
    let rig = rig.with_repository();
    rig.run_scripts(&["rm 0/0; echo x >> 1/301"], &[]);
    rig.sh("git commit -qam mine; rm 2/5; echo mine > 1/1");
    rig.run_scripts(&["echo x > 0/0; echo x > 2/5; rm -r 1 2/599"], &[]);
    rig.run(UNDO);
    assert_eq!(rig.sh("git status --short; cat 1/1"), " M 1/1\n D 2/5\nmine\n");
}

#[test]
fn objects_that_are_too_many_to_link_at_once_are_safe_meanwhile() {
    // Git's maintenance would go on writing in the background while the folder is removed.
    let commit = exec("git -c maintenance.auto=false commit -q --allow-empty -m second && sh remove.sh");
    let rig = Rig::new(steps([exec("mv .git/objects/17 moved"), commit])).with_repository();
    rig.write("remove.sh", "rm -rf .git");
    // Only this folder is counted, so it stands for a repository with thousands of loose objects.
    (0..40).for_each(|number| rig.write(&format!(".git/objects/17/{number:038}"), "object"));
    (0..=255).for_each(|number| {
        std::fs::create_dir_all(rig.work.join(format!(".git/objects/{number:02x}"))).unwrap()
    });
    let results = rig.results();
    has(&results[0], &["Read-only file system"]);
    has(&results[1], &["[exit code 0]"]);
    rig.run(UNDO);
    assert_eq!(rig.sh("git log --format=%s; ls .git/objects/17 | grep -c ^000"), "first\n40\n");
}

#[test]
fn what_git_holds_is_not_copied_and_comes_back_as_it_was_checked_out() {
    let rig = Rig::new(steps([]));
    let mut random = fastrand::Rng::with_seed(1);
    let large: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
    rig.write("large", &large);
    rig.write(".gitattributes", "*.bat text eol=crlf\n*.up filter=lower\n");
    rig.write("run.bat", "a\r\nb\r\n");
    rig.write("name.up", "LOUD");
    rig.sh("git init -qb main; git config filter.lower.clean 'tr A-Z a-z'; sleep 0.05");
    let rig = rig.with_repository();
    rig.run_scripts(&["rm large run.bat name.up"], &[]);

    assert_eq!(rig.sh("find \"$HAKASE_HOME/undo\" -size +1M -links 1"), "");
    rig.run(UNDO);
    assert!(std::fs::read(rig.work.join("large")).unwrap() == large);
    assert_eq!(rig.read("run.bat") + &rig.read("name.up"), "a\r\nb\r\nLOUD");
}
