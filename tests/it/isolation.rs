//! Sub-agents that work in a worktree, and the merges of their work.

use crate::support::*;

const LEFTOVERS: &str = "git worktree list | tail -n +2; git branch --list 'hakase/*'";

/// The sub-agent runs its goal as a command.
fn isolated(command: &str) -> Answer {
    call("delegate_task", json!({"goal": command, "isolation": "worktree"}))
}

fn rig_with(boss: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Rig {
    let rig =
        Rig::outside_tmp(team(
            boss,
            |request| if request.step == 0 { exec(&request.goal) } else { say("Finished") },
        ));
    rig.write("list", (0..30).map(|number| format!("line{number}\n")).collect::<String>());
    rig.write(".gitignore", "*.log\n__pycache__\n");
    rig.with_repository()
}

#[test]
fn a_sub_agent_starts_from_the_present_files_and_every_kind_of_change_is_merged_and_undone() {
    const STATE: &str =
        "find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; cat list a.txt; git status -s";
    let work = "cat new a.txt > seen; sed -i 's/^line2$/two/' list; chmod +x list; rm -r folder a.txt; echo f > folder; \
                mkdir a.txt; printf '\\0\\1' > 'a.txt/ü x'; ln -s list link; echo r > run.log; mkdir __pycache__; touch __pycache__/x";
    for settings in sandboxes(json!({})) {
        let rig = rig_with(steps([isolated(work)])).configured(settings);
        rig.sh("echo new > new; echo staged > a.txt; git add a.txt; mkdir folder; touch folder/x");
        let before = rig.sh(STATE);
        has(&rig.results()[0], &["is merged", "run.log", "Finished"]);
        assert_eq!(
            rig.sh("cat seen folder run.log a.txt/*; readlink link; test -x list; sed -n 3p list"),
            "new\nstaged\nf\nr\n\0\u{1}list\ntwo\n"
        );
        assert_eq!(
            rig.sh(&format!("git diff --cached --name-only; git log --oneline | wc -l; {LEFTOVERS}")),
            "a.txt\n1\n"
        );
        assert!(!rig.work.join("__pycache__").exists());
        has(&rig.run(&["report", "s"]).out, &["list  edited +1"]);
        rig.run(&["undo", "s", "--yes"]);
        assert_eq!(rig.sh(STATE), before);
    }
}

#[test]
fn a_conflict_changes_nothing_and_the_result_says_how_to_take_the_work() {
    let edit = |word: &str| isolated(&format!("sed -i 's/^line2$/{word}/' list; echo {word} > {word}"));
    let both = together([edit("first"), edit("second")]);
    let rig = rig_with(move |request| match request.step {
        0 => both.clone(),
        _ => say("DONE"),
    });
    let results = rig.results();
    let conflict = results.iter().find(|result| result.contains("conflict in list")).unwrap();
    has(conflict, &["Nothing was merged", "files written: none"]);
    let (merged, other) =
        if rig.work.join("first").exists() { ("first", "second") } else { ("second", "first") };
    assert_eq!(rig.sh("git status -s; sed -n 3p list"), format!(" M list\n?? {merged}\n{merged}\n"));
    assert!(!rig.run(&["report", "s", "--json"]).out.contains(&format!("\"path\": \"{other}\"")));
    assert_eq!(rig.sh(&format!("git show $(git branch --list 'hakase/*'):{other}")).trim(), other);
    has(&rig.run(&["report", "s"]).out, &["was not merged"]);
    rig.sh("git config diff.noprefix true");
    rig.sh(conflict.split('`').nth(1).unwrap());
    has(&rig.read("list"), &["<<<<<<<", "first", "second"]);
    assert_eq!(rig.words(other), [other]);
}

#[test]
fn a_merge_overwrites_no_file_that_git_ignores_and_takes_no_secret() {
    let rig = rig_with(steps([
        isolated("ls -a; echo theirs > mine.log; echo ONE > a.txt"),
        isolated("echo theirs > mine.log; git add -f mine.log; echo two > a.txt"),
        isolated("echo A=1 > .env"),
    ]));
    rig.write("mine.log", "mine");
    rig.write(".env", "API_KEY=sk-live-0123456789abcdefghij\n");
    let results = rig.results();
    has(&results[0], &["is merged", "is kept", "mine.log"]);
    has(&results[1], &["Nothing was merged", "mine.log"]);
    has(&results[2], &["Nothing was merged", ".env"]);
    assert_eq!(rig.sh("cat mine.log a.txt; cut -c-12 .env"), "mineONE\nAPI_KEY=sk-l\n");
    assert!(!rig.sh("git cat-file --batch-all-objects --batch | strings").contains("API_KEY"));
}

#[test]
fn an_agent_file_asks_for_isolation_and_unfinished_work_waits_on_a_branch_for_a_follow_up() {
    let boss = steps([
        call("delegate_task", json!({"goal": "go", "agent_name": "short"})),
        exec("cat a.txt"),
        call("delegate_task", json!({"goal": "finish", "agent_name": "short-1"})),
    ]);
    let rig =
        Rig::new(team(
            boss,
            |request| if request.step == 0 { exec("echo ONE > a.txt") } else { say("Finished") },
        ));
    rig.write(
        ".agents/agents/short.md",
        "---\nname: short\ndescription: d\nisolation: Worktree\nmaxTurns: 1\n---\nYou are a sub-agent of hakase.",
    );
    has(&rig.results()[0], &["not in a git repository"]);

    let rig = rig.with_repository();
    rig.run(&["run", "go", "--session", "t"]);
    let results = rig.last().results;
    has(&results[0], &["Nothing was merged", "on the branch hakase/short-1"]);
    assert!(!results[1].contains("ONE"));
    has(&results[2], &["is merged"]);
    assert_eq!(rig.sh(&format!("cat a.txt; {LEFTOVERS}")), "ONE\n");
}

#[test]
fn a_sub_agent_of_a_worktree_session_merges_into_that_sessions_branch() {
    let rig = rig_with(steps([exec("echo boss > b"), isolated("cat b >> a.txt")]));
    rig.run(&["run", "go", "--session", "s", "--worktree"]);
    assert!(rig.sh("git show hakase/s:a.txt").ends_with("boss\n"));
    assert_eq!(
        rig.sh("git status -s; git branch --list --format='%(refname:short)' 'hakase/*'"),
        "hakase/s\n"
    );
}

#[test]
fn a_merge_that_a_kill_has_cut_off_is_finished_and_keeps_later_edits() {
    let rig = rig_with(steps([isolated("for n in $(seq 300); do echo $n > f$n; done; echo added >> list")]));
    let run = rig.start(&["run", "go", "--session", "s"]);
    wait_for("the first file", || rig.work.join("f1").exists());
    run.kill();
    assert!(!rig.read("list").contains("added"), "the kill came too late");
    rig.sh("echo mine > other; sed -i 's/^line2$/mine/' list");
    rig.run(&["resume", "s"]);
    has(&rig.last().results[0], &["has changed 301 files"]);
    assert_eq!(
        rig.sh(&format!("cat f1 other; grep -v line list; git status -s | wc -l; {LEFTOVERS}")),
        "1\nmine\nmine\nadded\n302\n"
    );
}

#[test]
fn a_merge_keeps_what_git_overlooks_or_would_convert() {
    let work = "echo child | tee -a a.txt list >> dos.txt; git rm -q --cached .gitattributes; echo .gitattributes >> .gitignore; \
                mkdir dist; echo r > dist/report.log; mkdir -p build; (cd build; for n in $(seq 30); do touch $n.log; done)";
    let rig = rig_with(steps([isolated(work)]));
    rig.sh("echo '* text=auto' > .gitattributes; printf 'a\\r\\n' > dos.txt; git add . 2>&1; git -c user.name=a -c user.email=a@b commit -qm x");
    rig.sh("git update-index --skip-worktree a.txt; git update-index --assume-unchanged list; echo local | tee a.txt > list");
    has(&rig.results()[0], &["is merged"]);
    assert_eq!(
        rig.sh("cat a.txt list dos.txt .gitattributes dist/*"),
        "local\nchild\nlocal\nchild\na\r\nchild\r\n* text=auto\nr\n"
    );
    assert!(!rig.work.join("build").exists());
}
