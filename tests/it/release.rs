//! The packages of a release, and the GitHub Action that installs one.

use crate::support::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns the start of a shell line that stands in for a runner. Its `gh` notes its arguments, and serves `../release`.
fn runner(rig: &Rig) -> String {
    rig.write("../bin/gh", "#!/bin/sh\necho \"$@\" >> ~/calls\n[ $1 != release ] || cp ~/release/* .\n");
    rig.sh("chmod +x ~/bin/gh; mkdir -p ~/temp");
    format!(
        "export PATH=~/bin:$(dirname \"$0\"):$PATH RUNNER_TEMP=~/temp GITHUB_PATH=~/path GITHUB_OUTPUT=~/outputs \
         GITHUB_STEP_SUMMARY=~/summary GITHUB_REPOSITORY=owner/project; action='{PROJECT}/scripts/action';"
    )
}

#[test]
fn the_action_posts_the_answer_as_text_with_the_report() {
    let rig =
        Rig::new(steps([exec("echo made > file"), say("::error::@everyone\r![x](http://127.0.0.1/x)")]));
    rig.write("../prompt", "--help `touch planted` \"$(touch planted)\"");
    let task = "TASK_PROMPT=$(cat ~/prompt) TASK_ARGUMENTS='--verify=test -e file' \"$action\" run";
    let log = rig.sh(&format!("{} {task}", runner(&rig)));
    assert!(log.starts_with("::stop-commands::") && !rig.work.join("planted").exists());
    assert_eq!(rig.last().goal.lines().next(), Some(&*rig.read("../prompt")));
    has(&rig.read("../summary"), &["    ::error::@everyone", "file", "test -e file"]);
    assert!(rig.read("../summary").lines().all(|line| !line.starts_with("![")));
    has(&rig.read("../outputs"), &["exit-code=0\n", "report-file=/"]);

    rig.sh(&format!("{} ISSUE_NUMBER=7 REPORT_FILE=report.md \"$action\" post", runner(&rig)));
    has(&rig.read("../calls"), &["repos/owner/project/issues/7/comments --field body=@report.md"]);
}

#[test]
fn the_action_fails_with_a_task_that_pauses_and_still_reports() {
    let rig = Rig::new(|_| exec("true"));
    rig.shell(&format!("{} TASK_PROMPT=go TASK_ARGUMENTS=--max-steps=1 \"$action\" run", runner(&rig)))
        .finish(3);
    has(&rig.read("../summary"), &["paused"]);
}

#[test]
#[ignore = "compresses the binary"]
fn the_debian_package_and_the_archive_each_run_a_task_and_serve_the_dashboard() {
    let rig = Rig::new(steps([exec("echo made >> file")]));
    rig.sh("strip -o ~/stripped \"$0\"");
    let packed = std::process::Command::new(format!("{PROJECT}/scripts/package.py"))
        .args(["--binary", "stripped", "--into", "release"])
        .current_dir(&rig.root)
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none")
        .output()
        .unwrap();
    assert!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    has(
        &rig.sh("dpkg-deb --contents ~/release/*.deb"),
        &["root/root", "completions/hakase", "THIRD-PARTY-LICENSES"],
    );
    rig.sh("dpkg-deb --extract ~/release/*.deb ~/system");
    let install =
        format!("{} RELEASE_TAG=latest RELEASE_REPOSITORY=owner/hakase \"$action\" install", runner(&rig));
    rig.sh(&install);

    for folder in [rig.root.join("system/usr/bin").to_str().unwrap(), rig.read("../path").trim()] {
        let hakase = format!("{folder}/hakase");
        Running::start(&mut rig.program(&hakase, &["run", "go"])).finish(0);
        let server = Running::start(&mut rig.program(&hakase, &["serve", "--listen", "0"]));
        wait_for("the server's address", || server.printed().out.contains('\n'));
        let address = server.printed().out.trim().trim_start_matches("http://").to_owned();
        has(&Api { address, token: String::new(), server }.send("GET /", &[], "").text(), &["<title>hakase"]);
    }
    assert_eq!(rig.words("file").len(), 2);

    rig.sh("echo damaged | tee -a ~/release/*.tar.gz");
    has(&rig.shell(&install).finish(1).out, &["FAILED"]);
}
