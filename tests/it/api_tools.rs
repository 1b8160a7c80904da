//! The API under a fuzzer, and the dashboard in a browser.

use std::process::Command;

use crate::support::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
#[ignore = "installs schemathesis"]
fn schemathesis_finds_nothing() {
    let folder = install("schemathesis", "python3 -m venv . && bin/pip install --quiet schemathesis==4.32.5");
    let rig = Rig::new(steps([
        call("write_file", json!({"path": "file", "content": "x"})),
        call("clarify", json!({"question": "Which?"})),
    ]));
    rig.write("note.txt", "text");
    rig.write("knowledge/note.md", "# Note\n");
    let api = rig.api();
    api.run_until("paused");
    rig.script(steps([]));
    run_to_success(
        Command::new(folder.join("bin/schemathesis"))
            .args(["--config-file", &format!("{PROJECT}/tests/conformance/schemathesis.toml")])
            .args(["run", &format!("http://{}/openapi.json", api.address), "--checks", "all"])
            .args(["--header", &format!("Authorization: Bearer {}", api.token)])
            .current_dir(&rig.root)
            .env("OPEN_REQUEST", api.get("/v1/inbox")["items"][0]["id"].as_str().unwrap())
            .env("NO_PROXY", "127.0.0.1"),
    );
}

#[test]
#[ignore = "installs playwright-core and axe-core, and needs Chromium"]
fn the_dashboards_journeys_work_in_chromium() {
    run_to_success(
        Command::new("sh")
            .args(["-c", "npm install --silent --no-audit --no-fund && npm test"])
            .current_dir(format!("{PROJECT}/tests/dashboard"))
            .env("HAKASE_BIN", env!("CARGO_BIN_EXE_hakase")),
    );
}
