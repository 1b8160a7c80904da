//! `system_exec`, and the processes that it starts.

use rustix::process::Signal;

use crate::support::*;

const STUBBORN: &str = "trap '' TERM HUP; echo $$ >> pids; exec sleep 600\n";

#[test]
fn a_command_gets_its_arguments_folder_and_variables_and_no_input() {
    let rig = Rig::new(steps([together([
        call("system_exec", json!({"command": "printf %s", "args": ["$HOME; *"]})),
        call(
            "system_exec",
            json!({"command": "basename $PWD; echo $A; cat; exit 47", "working_dir": "d", "env": {"A": "b"}}),
        ),
        call("system_exec", json!({"command": "echo oops >&2", "merge_output": false})),
    ])]));
    rig.write("d/x", "");
    assert_eq!(
        rig.results(),
        ["$HOME; *\n[exit code 0]", "d\nb\n[exit code 47]", "\n[stderr]\noops\n[exit code 0]"]
    );
}

#[test]
fn writes_and_commands_run_in_call_order() {
    let write = call("write_file", json!({"path": "a", "content": "1\n"}));
    let rig = Rig::new(steps([together([
        write,
        exec("sleep 0.1; echo 2 >> a"),
        call("read_file", json!({"path": "a"})),
    ])]));
    assert_eq!(rig.results()[2], "1\t1\n2\t2\n");
}

#[test]
fn long_output_keeps_head_and_tail_and_the_rest_can_be_paged() {
    let rig = Rig::new(|request| match request.step {
        0 => exec("seq 100000"),
        1 => {
            let handle = request.results[0].split('"').nth(1).unwrap();
            call("read_output", json!({"handle": handle, "offset": 288_888}))
        }
        _ => say("DONE"),
    });
    let results = rig.results();
    assert!(
        results[0].starts_with("1\n2\n")
            && results[0].ends_with("100000\n[exit code 0]")
            && results[0].len() <= 32_000
    );
    assert!(
        results[1].starts_with("50000\n50001\n") && results[1].contains("go on with offset="),
        "{:.40}",
        results[1]
    );
}

#[test]
fn a_time_out_and_a_child_that_holds_the_pipe_do_not_hang_the_step() {
    let rig = Rig::new(steps([
        call("system_exec", json!({"command": "sh stubborn.sh", "timeout_seconds": 0.3})),
        exec("setsid sh stubborn.sh & echo left"),
    ]));
    rig.write("stubborn.sh", STUBBORN);
    let results = rig.results();
    has(&results[0], &["timed out"]);
    has(&results[1], &["left\n[exit code 0; ended"]);
    rig.wait_until_no_process_is_left();
}

#[test]
fn no_descendant_outlives_the_agent_however_it_ends() {
    for signal in [Signal::KILL, Signal::TERM, Signal::HUP, Signal::INT] {
        let rig = Rig::new(steps([exec("setsid sh stubborn.sh & (sh stubborn.sh &); sh stubborn.sh")]));
        rig.write("stubborn.sh", STUBBORN);
        let running = rig.start(&["run", "go"]);
        wait_for("three descendants", || rig.words("pids").len() == 3);
        running.signal(signal);
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn polling_that_shows_progress_is_no_loop() {
    let rig =
        Rig::new(|request| if request.step < 15 { exec("echo >> log; wc -l log") } else { say("DONE") });
    assert_eq!((rig.results().len(), rig.last().said.len()), (15, 0));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_command_is_ended_before_hakase_when_memory_runs_out() {
    let rig = Rig::new(steps([exec("until grep 300 /proc/$$/oom_score_adj; do sleep 0.01; done")]));
    has(&rig.results()[0], &["300\n[exit code 0]"]);
}

#[test]
fn text_that_carriage_returns_overwrite_is_pointed_out_unless_it_is_progress() {
    let results = Rig::new(steps([exec(r"printf 'a,1\rb,2\r'"), exec(r"printf '1%%\r100%%\n'")])).results();
    has(&results[0], &["b,2", "cat -v"]);
    assert_eq!(results[1], "100%\n[exit code 0]");
}
