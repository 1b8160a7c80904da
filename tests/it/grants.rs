//! What asks first, and what one answer opens: for a call, or for the project.

use crate::support::*;

const RUN: &[&str] = &["run", "go", "--session", "s"];

fn needing(command: &str, needs: &[&str]) -> Answer {
    call("system_exec", json!({"command": command, "needs": needs}))
}

/// The reason of the request at which a new session pauses.
#[track_caller]
fn request(rig: &Rig) -> String {
    let printed = rig.start(&["run", "go", "--json"]).finish(3).out;
    events(&printed, "approval_requested")[0]["reason"].as_str().unwrap().to_owned()
}

#[test]
fn one_answer_opens_just_what_was_asked_for_and_only_once() {
    for settings in sandboxes_with_mounts(json!({})) {
        let show = "h=~; cat $h/.aws/credentials $h/.ssh/id .env > seen; echo $A_TOKEN $B_TOKEN >> seen; date > $h/out/a; echo > .env";
        let needs = ["~/.aws", ".env", "$A_TOKEN", "write:~/out"];
        let rig = Rig::new(steps([needing(show, &needs), exec(&show.replace("seen", "later"))]))
            .configured(settings.clone());
        rig.write("../.aws/credentials", "aws ");
        rig.write("../.ssh/id", "ssh ");
        rig.write("../out/keep", "");
        rig.write(".env", "KEY=real ");
        let variables = [("A_TOKEN", "first"), ("B_TOKEN", "second")];
        has(
            &rig.run_with(&variables, RUN, 3).err,
            &["needs to read", "/.aws", "get the variable A_TOKEN", "--always"],
        );
        rig.run(&["approve", "s"]);
        rig.run_with(&variables, &["resume", "s"], 0);

        assert_eq!(
            [rig.read("seen"), rig.read("later")],
            ["aws KEY=real first\n", "KEY=StandIn0 \n"],
            "{settings}"
        );
        assert_eq!(rig.read(".env"), "KEY=real ", "it was opened for reading");
        assert!(rig.root.join("out/a").exists() && rig.listing(&["permissions"]).is_empty());
    }
}

#[test]
fn a_linked_store_a_socket_and_a_new_file_are_found_under_their_usual_names() {
    for settings in sandboxes(json!({})) {
        let connect = "python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).connect(os.environ[\"SSH_AUTH_SOCK\"])'";
        let line = format!("{connect} && cat ~/.aws/credentials > ~/reports/new.txt");
        let rig = Rig::new(steps([needing(&line, &["~/.aws", "$SSH_AUTH_SOCK", "write:~/reports/new.txt"])]))
            .configured(settings.clone());
        rig.write("../dotfiles/aws/credentials", "opened");
        rig.sh("ln -s dotfiles/aws ../.aws");
        let socket = rig.root.join("agent.sock");
        let _agent = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let variables = [("SSH_AUTH_SOCK", socket.to_str().unwrap())];
        rig.run_with(&variables, RUN, 3);
        assert!(!rig.root.join("reports").exists());
        rig.run(&["approve", "s"]);
        rig.run_with(&variables, &["resume", "s"], 0);
        assert_eq!(rig.last().results, ["(no output)\n[exit code 0]"], "{settings}");
        assert_eq!(rig.read("../reports/new.txt"), "opened");
    }
}

#[test]
fn always_holds_for_this_project_until_it_is_revoked() {
    let read = call("read_file", json!({"path": "../data/a"}));
    let mut rig = Rig::new(steps([needing("cat ../data/a", &["../data"]), read]));
    rig.write("../data/a", "opened");
    rig.start(RUN).finish(3);
    has(&rig.run(&["approve", "s", "--always"]).err, &["from now on"]);
    let grants = rig.listing(&["permissions", "list"]);
    assert_eq!((&grants[0]["kind"], &grants[0]["subject"]), (&json!("read"), &json!(rig.root.join("data"))));
    rig.run(&["run", "another session"]);
    rig.last().results.iter().for_each(|result| has(result, &["opened"]));
    has(&rig.run(&["doctor"]).out, &["1 grant for this project"]);

    let project = std::mem::replace(&mut rig.work, rig.root.join("second"));
    rig.write("a", "");
    has(&request(&rig), &["needs to read"]);
    rig.work = project;
    has(&rig.start(&["permissions", "revoke", "unknown"]).finish(2).err, &["no grant \"unknown\""]);
    rig.run(&["permissions", "revoke", grants[0]["id"].as_str().unwrap()]);
    has(&request(&rig), &["needs to read"]);
}

#[test]
fn always_for_a_command_outside_the_sandbox_covers_that_line_alone() {
    let outside = |line: &str| call("system_exec", json!({"command": line, "outside_sandbox": true}));
    let rig = Rig::new(steps([outside("echo x >> ../pushed")]));
    rig.start(RUN).finish(3);
    rig.run(&["approve", "s", "--always"]);
    rig.run(&["resume", "s"]);
    rig.run(&["run", "again"]);
    assert_eq!(rig.words("../pushed").len(), 2);
    rig.script(steps([outside("echo x >> ../pushed; true")]));
    has(&request(&rig), &["outside the sandbox"]);
}

#[test]
fn the_tui_grants_for_the_project_and_lists_it() {
    let rig = Rig::new(steps([needing("cat ../data/a", &["../data"])]));
    rig.write("../data/a", "opened");
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("Always, in this project");
    terminal.send("3");
    terminal.see("DONE");
    terminal.send("/permissions");
    terminal.see(&format!("read {}/data", rig.root.display()));
}

#[test]
fn no_agent_can_make_a_grant_or_ask_for_hakases_home() {
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "paths"}}));
    let approve = format!("{} approve s --always", env!("CARGO_BIN_EXE_hakase"));
    has(&rig.run_scripts(&[&approve], &[])[0], &["an agent cannot run it"]);

    rig.configure(json!({"approval": {"mode": "allow"}, "sandbox": {"deny_roots": ["private"]}}));
    let home = format!("write:{}/trust", rig.home.display());
    rig.script(steps([
        needing("true", &[&home]),
        needing("true", &["private"]),
        needing("true", &["write:a", "/usr"]),
    ]));
    rig.run(&["run", "go"]);
    has(&rig.last().results.concat(), &["hakase's own home", "sandbox.deny_roots", "[exit code 0]"]);
    rig.script(steps([needing("true", &["~"])]));
    has(&request(&rig), &["needs to read"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Landlock")]
fn what_cannot_be_enforced_is_asked_about_once_before_anything_runs() {
    let without_sandbox = (json!({"namespaces": false, "landlock_abi": 0}), "with all your rights");
    for (sandbox, reason) in [without_sandbox, (json!({"namespaces": false}), "could read .env")] {
        let rig = Rig::new(steps([exec("cat .env >> log; cat .env"), exec("echo two >> log")]))
            .configured(json!({"sandbox": sandbox, "approval": {"mode": "allow"}}));
        rig.write(".env", "PASSWORD=hidden-text-1\n");
        has(&rig.run(&["doctor"]).out, &["The first command asks", reason]);
        has(&rig.start(RUN).finish(3).err, &[reason]);
        assert!(rig.words("log").is_empty());
        rig.run(&["approve", "s"]);
        rig.run(&["resume", "s"]);
        rig.run(&["run", "another session"]);
        assert_eq!(rig.words("log").len(), 4);
        assert!(
            rig.stored_copies("hidden-text-1").is_empty(),
            "the model and the journal still go without it"
        );
    }
}

#[test]
fn a_line_that_discards_the_users_work_asks_first() {
    let rig = Rig::new(steps([])).with_repository();
    rig.sh("git switch -qc side; git commit -q --allow-empty -m side; git switch -q main; echo x >> a.txt; git stash -q");
    rig.sh("git commit -q --allow-empty -m second; echo mine >> a.txt; echo mine > notes");
    for (line, loss) in [
        ("git reset --hard", "uncommitted changes to a.txt"),
        ("cd . && git checkout -- .", "uncommitted changes to a.txt"),
        ("git clean -fdq", "the untracked notes"),
        ("git stash clear", "stashed work"),
        ("git branch -D side", "commits that no other branch has"),
        ("git checkout -B main HEAD~1", "commits that no other branch has"),
        ("rm -rf .git", "the history in .git"),
    ] {
        rig.script(steps([exec(line)]));
        has(&request(&rig), &[loss]);
    }
    rig.sh("git stash clear");
    rig.script(steps([exec("git stash && git stash drop")]));
    has(&request(&rig), &["uncommitted changes to a.txt"]);
    rig.script(steps([exec("git stash"), exec("git stash drop")]));
    has(&request(&rig), &["stashed work"]);
    rig.script(steps([exec("git reset --hard HEAD~1")]));
    has(&request(&rig), &["commits that no other branch has"]);
}

#[test]
fn discarding_only_the_agents_own_work_asks_nothing() {
    let rig = Rig::new(steps([
        call("patch", json!({"path": "a.txt", "old_string": "one", "new_string": "two"})),
        exec("mkdir made; touch made/a; git branch copy; git clone -q . clone"),
        exec("git checkout a.txt && rm -rf clone && git clean -fdxq && git reset -q --hard && git branch -qD copy"),
        exec("echo x >> a.txt; git commit -qam own; echo y >> a.txt; git stash -q"),
        exec("git stash drop -q; git reset -q --hard HEAD~1"),
    ]))
    .with_repository();
    rig.write("node_modules/a", "");
    assert_eq!(rig.results()[2], "Updated 1 path from the index\n[exit code 0]");
}
