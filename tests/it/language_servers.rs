//! Language servers: real ones, and ones that hang or die.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn patch(path: &str, old: &str, new: &str) -> Answer {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

fn navigate(action: &str, symbol: &str) -> Answer {
    call("code_navigation", json!({"action": action, "path": "a.py", "symbol": symbol, "new_name": "hello"}))
}

pub fn with_server(command: &str) -> Value {
    json!({"lsp": {"python": {"command": "sh", "args": ["-c", command], "extensionToLanguage": {".py": "python"}}}})
}

/// Installs a server from PyPI, and returns a `PATH` that begins with it.
pub fn path_with(package: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lsp-{}", package.replace(' ', "-")));
    let line = format!(
        "exec 9>\"$0.lock\"; flock 9; python3 -m venv \"$0\" && \"$0\"/bin/pip install --quiet --disable-pip-version-check {package}"
    );
    run_to_success(Command::new("sh").args(["-c", &line]).arg(&folder));
    format!("{}/bin:/usr/bin:/bin", folder.display())
}

/// Uses the server that is found on this `PATH`, with no setting.
fn try_server(path: &str) {
    let rig = Rig::new(steps([
        patch("a.py", "x = 1", "y = 2\nx = nowhere"),
        patch("a.py", "y = 2", "y = 3\nz = 4"),
        navigate("definition", "greet"),
        navigate("references", "greet"),
        navigate("symbols", ""),
        navigate("rename", "greet"),
    ]))
    .configured(json!({"lsp": {}}));
    rig.write("a.py", "from b import greet\nprint(wrong_before)\nx = 1\nprint('é', greet())\n");
    rig.write("b.py", "def greet():\r\n    return 1\r\n");
    let results = rig.results_with(&[("PATH", path)]);
    has(&results[0], &["introduced 1 error", "a.py:4:", "nowhere"]);
    assert!(!results[1].contains("introduced"), "{}", results[1]);
    has(&results[2], &["b.py:1: def greet():"]);
    has(&results[3], &["a.py:6: print"]);
    has(&results[4], &["a.py:3: y = 3"]);
    has(&rig.read("a.py"), &["print('é', hello())"]);
    rig.run(&["undo", "s", "--yes"]);
    assert_eq!(rig.read("b.py"), "def greet():\r\n    return 1\r\n");
    rig.wait_until_no_process_is_left();
}

#[test]
#[ignore = "installs ty"]
fn a_real_server_that_is_asked_for_diagnostics_works() {
    try_server(&path_with("ty"));
}

#[test]
#[ignore = "installs python-lsp-server"]
fn a_real_server_that_sends_diagnostics_by_itself_works() {
    try_server(&path_with("python-lsp-server pyflakes"));
}

#[test]
#[ignore = "installs ty"]
fn a_rename_changes_nothing_where_a_guard_must_see_each_edit() {
    let hooks = json!({"PreToolUse": [{"matcher": "Edit", "hooks": [{"command": "exit 2"}]}]});
    let rig = Rig::new(steps([navigate("rename", "greet")])).configured(json!({"hooks": hooks, "lsp": {}}));
    rig.write("a.py", "greet = 1\n");
    has(
        &rig.results_with(&[("PATH", &path_with("ty==0.*"))])[0],
        &["Nothing was renamed", "a.py:1: greet = 1"],
    );
    assert_eq!(rig.read("a.py"), "greet = 1\n");
}

#[test]
fn a_server_that_hangs_or_dies_costs_only_its_answers_and_cannot_write() {
    for command in ["touch planted; sleep 600", "touch planted; echo BROKEN >&2; exit 3", "yes"] {
        let mut calls = vec![patch("a.py", "1", "2"), patch("a.py", "2", "3")];
        calls.extend(command.contains("BROKEN").then(|| navigate("definition", "x")));
        let rig = Rig::outside_tmp(steps([together(calls)])).configured(with_server(command));
        rig.write("a.py", "x = 1\n");
        let results = rig.results();
        results.iter().skip(2).for_each(|result| has(result, &["exit code 3", "BROKEN", "Use search_files"]));
        assert_eq!(rig.read("a.py"), "x = 3\n");
        assert!(!rig.work.join("planted").exists());
        rig.wait_until_no_process_is_left();
    }
}
