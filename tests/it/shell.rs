//! The folder and the variables that carry over between an agent's commands.

use crate::support::*;

#[test]
fn the_folder_and_exports_carry_over_a_restart_and_secrets_are_not_stored() {
    let show = || exec("echo \"${PWD##*/} $MODE ${LANG-gone} $API_TOKEN $DATABASE\"");
    let rig = Rig::new(steps([
        exec("cd sub && export MODE='a b' && unset LANG && set -a && . ../vars; false"),
        show(),
        exec(&format!("(cd ..; {HELD})")),
        show(),
        show(),
    ]));
    rig.write("sub/keep", "");
    rig.write("vars", "API_TOKEN=hush-1\nDATABASE=pg://me:hush-2@host\n");
    let running = Running::start(rig.command(&["run", "go", "--session", "s"]).env("LANG", "C"));
    wait_for("the command to start", || !rig.words("log").is_empty());
    running.kill();
    rig.run_with(&[("LANG", "C")], &["resume", "s"], 0);

    let results = rig.last().results;
    assert_eq!(results[0], "(no output)\n[exit code 1]\n[your shell is in sub]");
    has(&results[1], &["sub a b gone hush-1 pg://me:hush-2@host"]);
    has(&results[3], &["sub a b gone  \n", "set these again: API_TOKEN, DATABASE"]);
    assert!(!results[4].contains("again"));
    // The one copy is the output of the command that printed it.
    assert_eq!(rig.run(&["sessions", "export", "s", "--format", "jsonl"]).out.matches("hush-").count(), 2);
}

#[test]
fn what_was_given_for_one_command_or_by_another_agent_does_not_carry_over() {
    let show = || exec("echo \"${PWD##*/} [$A$B]\"");
    let once = call("system_exec", json!({"command": "export B=2", "working_dir": "sub", "env": {"A": "1"}}));
    let rig = Rig::new(team(steps([once, show(), exec("cd sub"), delegate("look")]), steps([show()])));
    rig.write("sub/keep", "");
    has(&rig.results()[1], &["work [2]"]);
    has(&rig.requests().iter().rfind(|request| request.is_sub_agent()).unwrap().results[0], &["work []"]);
}

#[test]
fn a_folder_that_is_gone_or_outside_leads_back_to_the_workspace() {
    let rig = Rig::new(steps([
        exec("mkdir a; cd a"),
        exec("rmdir ../a"),
        exec("pwd"),
        exec("cd /usr"),
        exec("pwd"),
    ]));
    let results = rig.results();
    has(&results[2], &["Nothing was run", "now in the workspace"]);
    has(&results[3], &["back in the workspace"]);
    has(&results[4], &["/work\n"]);
}

#[test]
fn a_kill_leaves_no_copy_of_a_shells_environment() {
    let rig = Rig::new(steps([exec("export API_TOKEN=$(cat token)"), exec(&format!("cd .; {HELD}"))]));
    rig.write(".gitignore", "token");
    rig.write("token", "hush-1");
    rig.start_until_held().kill();
    rig.wait_until_no_process_is_left();
    assert_eq!(rig.stored_copies("hush-1"), Vec::<std::path::PathBuf>::new());
}
