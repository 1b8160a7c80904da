//! A keeper runs one command after another, and reuses its mounts and Landlock rules. These tests check that
//! a command cannot tell the difference.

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
    // Each result starts with the pid of the keeper that ran the command.
    assert!(results[0] == results[1] && results[1] != results[2], "{results:?}");
    // No command inherits descriptor 7, or any of the keeper's. Descriptor 3 is that of `ls` itself.
    for result in &results {
        has(result, &["\n0\n1\n2\n3\n[exit code 0]"]);
    }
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
            // Rules are cached only if their folders have not changed in the last few milliseconds.
            std::thread::sleep(Duration::from_millis(50));
            exec(&format!("sh try.sh {}", request.step))
        });
        assert_eq!(rig.results(), ["moved 0\n[exit code 0]", "moved 1\n[exit code 0]"], "{settings}");
    }
}
