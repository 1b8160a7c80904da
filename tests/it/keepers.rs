//! What a keeper saves by serving one command after another must not show.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn a_keeper_serves_the_next_command_and_one_that_was_killed_is_replaced() {
    let rig = Rig::new(|request| {
        if request.step == 2 {
            let keeper = request.results[1].lines().next().unwrap();
            kill_process(Pid::from_raw(keeper.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
            wait_for("its end", || !std::path::Path::new("/proc").join(keeper).exists());
        }
        if request.step < 3 {
            exec(&format!("echo $PPID; ls /proc/self/fd; : {}", request.step))
        } else {
            say("DONE")
        }
    });
    rig.shell("exec \"$0\" run go 7>leaked").finish(0);
    let results = rig.last().results;
    assert!(results[0] == results[1] && results[1] != results[2], "{results:?}");
    results.iter().for_each(|result| has(result, &["\n0\n1\n2\n3\n[exit code 0]"]));
    rig.wait_until_no_process_is_left();
}

#[test]
fn the_rules_follow_what_changes_between_two_commands() {
    for settings in [json!({}), json!({"namespaces": false})] {
        let rig = Rig::new(steps([])).configured(json!({"sandbox": settings}));
        rig.write("../.cache/key", "moved");
        rig.write(
            "try.sh",
            format!(
                "cd {}/.cache; cat key $([ $1 = 1 ] && echo gh/key) 2>/dev/null; echo \" $1\"",
                rig.root.display()
            ),
        );
        let cache = rig.root.join(".cache");
        rig.script(move |request| {
            match request.step {
                0 => {}
                1 => {
                    fs::create_dir(cache.join("gh")).unwrap();
                    fs::write(cache.join("gh/key"), "closed").unwrap();
                }
                _ => return say("DONE"),
            }
            // So that the rules count as settled.
            std::thread::sleep(Duration::from_millis(50));
            exec(&format!("sh try.sh {}", request.step))
        });
        assert_eq!(rig.results(), ["moved 0\n[exit code 0]", "moved 1\n[exit code 0]"], "{settings}");
    }
}

#[test]
fn a_line_that_skips_the_shell_ends_as_it_would_in_one() {
    let lines = ["no-such-program", "./plain", "printenv PWD", "./folder", "echo a  -n", "true", "uname"];
    let both = |line: &str| together([exec(line), exec(&format!("{line} # in bash"))]);
    let rig = Rig::new(steps([
        exec("chmod +x plain true bin/uname; export PATH=\"~/work/bin:.:$PATH\""),
        together(lines.map(both)),
    ]));
    rig.write("plain", "echo ${BASH_VERSION:+bash}");
    rig.write("folder/a", "");
    ["true", "bin/uname"].iter().for_each(|name| rig.write(name, "#!/bin/sh\nexit 3"));
    let results = rig.results();
    results[1..].chunks(2).for_each(|pair| assert_eq!(pair[0], pair[1]));
    has(&results[1], &["command not found\n[exit code 127]"]);
}
