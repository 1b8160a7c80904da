//! `hakase service`, with stand-ins for systemd's programs.

use crate::support::*;

const UNIT: &str = ".config/systemd/user/hakase.service";

/// Returns a PATH on which they are first. They note their arguments, and exit with this code.
fn stand_ins(rig: &Rig, code: i32) -> String {
    for program in ["systemctl", "loginctl"] {
        rig.write(
            &format!("b in%/{program}"),
            format!("#!/bin/sh\necho {program} \"$@\" >> {}/calls\nexit {code}", rig.work.display()),
        );
    }
    rig.shell("chmod +x 'b in%'/*").finish(0);
    format!("{}/b in%:{}", rig.work.display(), std::env::var("PATH").unwrap())
}

#[test]
fn the_unit_is_valid_and_is_enabled_with_linger() {
    let rig = Rig::new(steps([]));
    let path = stand_ins(&rig, 0);
    has(
        &rig.run_with(&[("PATH", &path)], &["service", "install"], 0).out,
        &["enabled and started", "Linger is on"],
    );
    has(&rig.read("calls"), &["systemctl --user enable --now hakase.service", "loginctl enable-linger"]);
    let unit = rig.read(&format!("../{UNIT}"));
    has(&unit, &["/b in%%:", "\" daemon\n", "Restart=on-failure"]);
    assert!(!unit.contains(KEY));
    let verdict = rig.shell(&format!("systemd-analyze verify ~/{UNIT} 2>&1")).finish(0).out;
    assert!(!verdict.contains("hakase.service"), "{verdict}");
    has(&rig.run_with(&[("PATH", &path)], &["service", "status"], 1).out, &["not running", "is installed"]);
    rig.run_with(&[("PATH", &path)], &["service", "remove"], 0);
    assert!(!rig.root.join(UNIT).exists() && rig.read("calls").contains("disable --now"));
}

#[test]
fn a_key_that_only_the_shell_has_is_refused_and_without_systemd_the_daemon_runs_all_the_same() {
    let rig = Rig::new(steps([])).configured(json!({"api_key": ""}));
    let (_guard, path) = (DaemonGuard(&rig), stand_ins(&rig, 1));
    let variables = [("PATH", path.as_str()), ("HAKASE_API_KEY", KEY)];
    has(
        &rig.run_with(&variables, &["service", "install"], 2).err,
        &["the key is in HAKASE_API_KEY", "daemon.env"],
    );
    assert!(!rig.root.join(UNIT).exists());

    std::fs::write(rig.home.join("daemon.env"), format!("HAKASE_API_KEY={KEY}\n")).unwrap();
    has(&rig.run_with(&variables, &["service", "install"], 0).out, &["in the background instead"]);
    rig.run_with(&variables, &["service", "status"], 0);
    has(&rig.run_with(&variables, &["service", "remove"], 0).out, &["The daemon has stopped"]);
}
