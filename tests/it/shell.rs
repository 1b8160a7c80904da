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
fn what_was_given_for_one_command_does_not_carry_over_and_a_sub_agent_starts_with_its_parents_shell() {
    let show = || exec("echo \"${PWD##*/} [$A$B]\"");
    let once = call("system_exec", json!({"command": "export B=2", "working_dir": "sub", "env": {"A": "1"}}));
    let rig = Rig::new(team(
        steps([once, show(), exec("cd sub; export A=hush-3 MY_TOKEN=4"), delegate("look"), show()]),
        steps([exec("echo $MY_TOKEN; cd .."), show()]),
    ));
    rig.write("sub/keep", "");
    let results = rig.results();
    has(&results[1], &["work [2]"]);
    has(&results[4], &["sub [hush-32]"]);
    let member = rig.requests().into_iter().rfind(|request| request.is_sub_agent()).unwrap();
    has(&member.goal, &["Your shell starts in sub"]);
    has(&member.results.concat(), &["4\n", "work [hush-32]"]);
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

/// The results of running a script in the foreground, and then as a background job.
fn in_foreground_and_as_job(script: &str) -> [String; 2] {
    let rig = Rig::new(steps([
        exec("bash script.sh"),
        call("system_exec_start", json!({"command": "bash script.sh"})),
        call("system_exec_status", json!({"process_id": 1, "wait_seconds": 60})),
    ]));
    rig.write("script.sh", script);
    let results = rig.results();
    [results[0].clone(), results[2].clone()]
}

#[test]
fn output_is_what_a_terminal_would_show_at_the_end() {
    let script = r"echo first; for n in $(seq 3000); do printf '\r\033[2K\033[32mfetching\033[0m %d' $n; done
        printf '\na 1\nb 1\n\033[2Aa 2\nb 2\n\033[1;31merror\033[0m: no space\n'";
    for result in in_foreground_and_as_job(script) {
        assert!(result.starts_with("first\nfetching 3000\na 2\nb 2\nerror: no space\n["), "{result:.200}");
    }
}

#[test]
fn output_that_is_not_unicode_is_named() {
    for result in in_foreground_and_as_job(r"printf 'item\ntea \2435\n'") {
        has(&result, &[r"tea \xA35", "the output is not UTF-8 (line 2 has the byte 0xA3)", "iconv"]);
    }
}

#[test]
fn long_unicode_output_is_cut_between_characters_and_not_called_malformed() {
    for result in in_foreground_and_as_job("for n in $(seq 400); do printf '世界%.0s' $(seq 100); done") {
        has(&result, &["left out"]);
        assert!(!result.contains(['\u{fffd}', '\\']) && !result.contains("UTF-8"));
    }
}

#[test]
fn a_key_with_colour_codes_inside_it_is_hidden() {
    let (start, end) = KEY.split_at(10);
    for result in in_foreground_and_as_job(&format!(r"printf '%s\033[31m%s\033[0m\n' {start} {end}")) {
        assert!(result.starts_with("[secret hidden]\n"), "{result}");
    }
}

#[test]
fn git_waits_for_no_editor_or_password_prompt_in_any_mode() {
    let other_modes = ["off", "paths"].map(|mode| json!({"sandbox": {"mode": mode}}));
    for settings in sandboxes(json!({})).into_iter().chain(other_modes) {
        let briefly = |command: &str| call("system_exec", json!({"command": command, "timeout_seconds": 20}));
        let rig = Rig::outside_tmp(steps([
            briefly("git rebase --continue && git rebase -i main"),
            briefly("git commit --allow-empty"),
            briefly(r"printf 'protocol=https\nhost=a.test\n' | git credential fill"),
        ]));
        let rig = rig.configured(settings.clone()).with_repository();
        rig.write("wait", "#!/bin/sh\nexec sleep 600\n");
        rig.sh("chmod +x wait; git switch -qc side; echo 1 > a.txt; git commit -qam mine; git switch -q main
            echo 2 > a.txt; git commit -qam theirs; git switch -q side; git rebase main; echo 3 > a.txt; git add a.txt
            for key in core.editor sequence.editor core.askPass; do git config --global $key $PWD/wait; done");
        let wait = rig.work.join("wait");
        let variables = ["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_ASKPASS", "SSH_ASKPASS"];
        let results = rig.results_with(&variables.map(|name| (name, wait.to_str().unwrap())));
        assert_eq!(rig.sh("git log --format=%s"), "mine\ntheirs\nfirst\n", "{settings}: {results:?}");
        has(&results[0], &["exit code 0"]);
        has(&results[1], &["empty commit message", "exit code 1"]);
        has(&results[2], &["terminal prompts disabled"]);
    }
}

#[test]
fn the_users_pagers_and_editors_are_replaced_but_not_a_chosen_askpass() {
    let rig = Rig::new(steps([exec("echo $PAGER $MANPAGER $KUBE_EDITOR $SSH_ASKPASS $GIT_ASKPASS")]));
    rig.configure(json!({"sandbox": {"pass_env": ["GIT_ASKPASS"]}}));
    let variables =
        ["PAGER", "MANPAGER", "KUBE_EDITOR", "SSH_ASKPASS", "GIT_ASKPASS"].map(|name| (name, "mine"));
    has(&rig.results_with(&variables)[0], &["cat cat false false mine\n"]);
}
