//! `hakase service`, with stand-ins for the programs of systemd and launchd.

use crate::support::*;

const SYSTEMD: &[&str] = &["systemctl", "loginctl"];
const UNIT: &str = ".config/systemd/user/hakase.service";

/// Returns a PATH on which they are first. They note their arguments, and exit with this code.
fn stand_ins(rig: &Rig, programs: &[&str], code: i32) -> String {
    for program in programs {
        rig.write(
            &format!("b in%/{program}"),
            format!("#!/bin/sh\necho {program} \"$@\" >> {}/calls\nexit {code}", rig.work.display()),
        );
    }
    rig.shell("chmod +x 'b in%'/*").finish(0);
    format!("{}/b in%:{}", rig.work.display(), std::env::var("PATH").unwrap())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs systemd")]
fn the_unit_is_valid_and_is_enabled_with_linger() {
    let rig = Rig::new(steps([]));
    let path = stand_ins(&rig, SYSTEMD, 0);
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
#[cfg_attr(not(target_os = "linux"), ignore = "needs systemd")]
fn a_key_that_only_the_shell_has_is_refused_and_without_systemd_the_daemon_runs_all_the_same() {
    let rig = Rig::new(steps([])).configured(json!({"api_key": ""}));
    let (_guard, path) = (DaemonGuard(&rig), stand_ins(&rig, SYSTEMD, 1));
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

#[test]
fn with_launchd_the_service_is_a_launch_agent_whose_words_stay_text() {
    let rig = Rig::new(steps([]));
    let path = stand_ins(&rig, &["launchctl"], 0);
    let service = |arguments: &[&str], code| {
        rig.run_with(&[("PATH", &path)], &[&["service"], arguments].concat(), code).out
    };
    has(&service(&["install", "--model", "a<b&c"], 0), &["loaded and started"]);
    let file = rig.root.join("Library/LaunchAgents/hakase.plist");
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    has(&rig.read("calls"), &[&format!("launchctl bootstrap {domain} {}", file.display())]);

    let to_json =
        "python3 -c 'import json, plistlib, sys; print(json.dumps(plistlib.loads(sys.stdin.buffer.read())))'";
    let agent: Value = serde_json::from_str(&rig.sh(&format!("{to_json} < '{}'", file.display()))).unwrap();
    assert_eq!(agent["ProgramArguments"].as_array().unwrap()[1..], ["daemon", "--model", "a<b&c"]);
    assert_eq!(agent["EnvironmentVariables"]["PATH"], path);
    assert_eq!(agent["KeepAlive"], json!({"SuccessfulExit": false}));
    assert!(!agent.to_string().contains(KEY));

    has(&service(&["status"], 1), &["launchd has loaded it"]);
    service(&["remove"], 0);
    assert!(!file.exists() && rig.read("calls").contains(&format!("bootout {domain}/hakase")));
}
