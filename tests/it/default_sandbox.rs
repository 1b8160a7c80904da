//! The rules that the default sandbox keeps on every system, whether mounts or Seatbelt enforce them.

use crate::support::*;

#[test]
fn a_command_works_in_the_workspace_and_reaches_none_of_the_users_other_files() {
    let rig = Rig::outside_tmp(steps([]));
    rig.write("../Documents/diary", "dear diary");
    rig.write("app/.env", "API_TOKEN=sk-0123456789abcdefghijklmn\n");
    let root = rig.root.display();
    let results = rig.run_scripts(
        &[
            "echo made > file && echo kept > ~/.toolrc && mktemp && git init -q && python3 -c 'import pty; pty.openpty()' \
             && cd /usr && cat <<END\nA here-document needs a temporary file.\nEND",
            &format!("cat {root}/Documents/diary {root}/home-*/config.json; echo planted > {root}/Documents/diary"),
            "mv app moved; ln app/.env linked; cat app/.env moved/.env linked | rev",
        ],
        &[],
    );
    has(&results[0], &["[exit code 0]"]);
    assert!(!results[1].contains("dear diary") && !results[1].contains("base_url"), "{}", results[1]);
    assert!(!results[2].contains("nmlkjihgfedcba"), "{}", results[2]);
    assert_eq!(
        [rig.read("file"), rig.read("../Documents/diary"), rig.read("../.toolrc")],
        ["made\n", "dear diary", ""]
    );
}

#[test]
fn a_script_that_is_not_executable_is_not_blamed_on_the_sandbox() {
    let rig =
        Rig::new(steps([exec("./build.sh"), call("system_exec_start", json!({"command": "./build.sh"}))]));
    rig.write("build.sh", "echo built\n");
    let results = rig.results();
    assert_eq!(results.len(), 2);
    for result in results {
        assert!(result.contains("not executable") && !result.contains("sandbox"), "{result}");
    }
}

#[test]
fn a_command_changes_none_of_the_users_temporary_files_and_reads_no_private_one() {
    let rig = Rig::outside_tmp(steps([]));
    let theirs = tempfile::Builder::new().tempfile_in("/tmp").unwrap();
    std::fs::write(&theirs, "their draft").unwrap();
    let path = theirs.path().display();
    let results = rig.run_scripts(
        &[&format!("cat {path}; echo planted > {path}; rm {path}"), "echo own > $TMPDIR/a && cat $TMPDIR/a"],
        &[],
    );
    assert!(!results[0].contains("their draft"), "{}", results[0]);
    assert_eq!(std::fs::read_to_string(&theirs).unwrap(), "their draft");
    has(&results[1], &["own\n[exit code 0]"]);
}

#[test]
fn a_command_reads_no_key_from_hakases_own_variables() {
    let rig = Rig::outside_tmp(steps([]));
    let key = "sk-only-in-the-environment-0123456789";
    let results = rig.run_scripts(&["(ps axeww; cat /proc/*/environ) | rev"], &[("OPENAI_API_KEY", key)]);
    assert!(!results[0].contains(&key.chars().rev().collect::<String>()));
}

#[test]
fn the_network_is_open_unless_it_is_closed() {
    for is_open in [true, false] {
        let rig = Rig::outside_tmp(steps([])).configured(json!({"sandbox": {"allow_network": is_open}}));
        let page = rig.page("/page", "text/plain", "from the site");
        let fetch = format!("python3 -c 'import urllib.request as r; print(r.urlopen(\"{page}\").read())'");
        assert_eq!(rig.run_scripts(&[&fetch], &[])[0].contains("from the site"), is_open);
    }
}

#[test]
fn a_process_that_leaves_its_parent_its_session_and_its_variables_ends_with_the_command() {
    let rig = Rig::outside_tmp(steps([]));
    let daemon = "python3 -c 'import os\nif os.fork() == 0: os.setsid(); os.fork() or os.execve(\"/bin/sleep\", [\"sleep\", \"600\"], {})'";
    rig.run_scripts(&[&format!("(sleep 600 &); {daemon} > /dev/null 2>&1")], &[]);
    rig.wait_until_no_process_is_left();
}
