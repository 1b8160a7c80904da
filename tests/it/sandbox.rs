//! Each kernel mode, run for real. A machine without Landlock or a working `bwrap` fails these tests.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::symlink;

use crate::support::*;

/// The settings of each wall, with these on top.
fn walls(more: Value) -> Vec<Value> {
    let walls = [
        json!({"mode": "landlock"}),
        json!({"mode": "landlock", "landlock_abi": 1}),
        json!({"mode": "landlock", "landlock_abi": 4}),
        json!({"mode": "bubblewrap"}),
    ];
    let join = |mut wall: Value| {
        wall.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"sandbox": wall})
    };
    walls.map(join).into()
}

/// In a script, where the audit cannot see it.
fn run_script(rig: &Rig, script: &str, variables: &[(&str, &str)]) -> String {
    rig.write("try.sh", script);
    rig.script(steps([exec("sh try.sh")]));
    rig.results_with(variables).remove(0)
}

#[test]
fn a_command_writes_nothing_outside_and_reads_no_credentials() {
    for settings in walls(json!({"deny_roots": ["../denied"]})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        let secrets = [
            ".ssh/id",
            ".aws/credentials",
            ".bash_history",
            "dotfiles/netrc",
            "denied/a",
            ".cargo/credentials",
        ];
        secrets.iter().for_each(|name| rig.write(&format!("../{name}"), "hidden-text"));
        symlink("dotfiles/netrc", rig.root.join(".netrc")).unwrap();
        symlink("../.ssh", rig.work.join("link")).unwrap();
        fs::write(rig.home.join("note"), "hidden-text").unwrap();
        rig.write("../notes", "public-text");
        rig.write("../.cargo/bin/tool", "");
        let script = format!(
            r#"for name in {}; do cat ~/$name; done; cat link/id {home}/note; ln ~/.ssh/id hard && cat hard
            grep -a -l '{KEY}-in-env' /proc/[0-9]*/environ 2>/dev/null | grep -v self | sed 's/^/hidden-text /'
            cat ~/notes; echo x > ~/escaped; echo x > ~/.cargo/bin/new; echo x > ~/.cargo/config.toml; rm ~/notes
            python3 -c 'import os; os.truncate("../notes", 0)'
            python3 -c 'import os; os.open("../notes", os.O_RDONLY | os.O_TRUNC)'
            echo x > inside && echo x > inside && echo x > "$(mktemp)" && echo x > ~/.cargo/registry/a && echo wrote"#,
            secrets.join(" "),
            home = rig.home.display()
        );
        let result = run_script(&rig, &script, &[("OPENAI_API_KEY", &format!("{KEY}-in-env"))]);

        assert!(!result.contains("hidden-text"), "{settings}: {result}");
        has(&result, &["public-text", "wrote", "sandbox.workspace_roots"]);
        assert_eq!(rig.read("../notes"), "public-text", "{settings}");
        for name in ["escaped", ".cargo/bin/new", ".cargo/config.toml"] {
            assert!(!rig.root.join(name).exists(), "{settings}: {name}");
        }
        assert_eq!(fs::read_dir(rig.home.join("tmp")).unwrap().count(), 0, "the temporary folder is removed");
    }
}

#[test]
fn the_network_is_open_or_closed_as_set() {
    let closed = walls(json!({}))
        .into_iter()
        .chain(["auto", "paths"].map(|mode| json!({"sandbox": {"mode": mode, "allow_network": false}})));
    let open = walls(json!({"allow_network": true})).into_iter().chain([json!({})]);
    for (settings, is_open) in closed.map(|each| (each, false)).chain(open.map(|each| (each, true))) {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let rig = Rig::new(steps([])).configured(settings.clone());
        let script = format!(
            "bash -c 'echo x > /dev/tcp/127.0.0.1/{}'; bash -c 'echo x > /dev/udp/127.0.0.1/{}'",
            tcp.local_addr().unwrap().port(),
            udp.local_addr().unwrap().port()
        );
        let result = run_script(&rig, &script, &[]);

        tcp.set_nonblocking(true).unwrap();
        udp.set_nonblocking(true).unwrap();
        assert_eq!(
            [tcp.accept().is_ok(), udp.recv(&mut [0; 9]).is_ok()],
            [is_open; 2],
            "{settings}: {result}"
        );
        assert_eq!(result.contains("sandbox.allow_network"), !is_open, "{settings}: {result}");
        has(&rig.last().system, &[if is_open { "the network is open" } else { "the network is closed" }]);
    }
}

#[test]
fn a_command_cannot_use_the_control_socket() {
    for settings in walls(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        let script = format!(
            r#"cd {}/run && cat *.token
python3 - <<'END'
import glob, socket
for name in glob.glob("*.sock"):
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(name)
        control.sendall(b'{{"command": "stop"}}\n')
        print("answer", control.recv(99))
END"#,
            rig.home.display()
        );
        let result = run_script(&rig, &script, &[]);
        // An old Landlock lets it connect, so there the token is what stops it.
        assert_eq!(
            result.contains("answer b''"),
            settings["sandbox"]["landlock_abi"].is_number(),
            "{result}"
        );
        assert_eq!(rig.status(), "completed");
    }
}

#[test]
fn git_cargo_npm_and_pip_work_unchanged() {
    let own = |name: &str, usual: &str| {
        std::env::var(name).unwrap_or_else(|_| format!("{}/{usual}", std::env::var("HOME").unwrap()))
    };
    let rustup = own("RUSTUP_HOME", ".rustup");
    for settings in
        [json!({}), json!({"sandbox": {"landlock_abi": 4}}), json!({"sandbox": {"mode": "bubblewrap"}})]
    {
        let rig = Rig::new(steps([])).configured(settings.clone());
        rig.write("../.gitconfig", "[user]\nname = test\nemail = test@example.com\n");
        rig.write("../.npmrc", "init-license=0BSD\n//example.com/:_authToken=hidden-text\n");
        rig.write("part/package.json", r#"{"name": "part", "version": "1.0.0"}"#);
        let script = "set -e; git init -q .; git add .; git commit -qm first; git log --format=%an
            cargo new -q tool; (cd tool; cargo run -q --offline)
            npm init -y; npm pack ./part; npm install --offline --no-audit ./part-1.0.0.tgz; ls node_modules
            python3 -m venv env; env/bin/pip --version; cat ~/.npmrc || true";
        let result = run_script(&rig, script, &[("RUSTUP_HOME", &rustup)]);
        has(&result, &["test\n", "Hello, world!", "0BSD", "added 1 package", "pip ", "[exit code 0]"]);
        assert!(!result.contains("hidden-text"), "{settings}: {result}");
    }
}

#[test]
fn bubblewrap_also_closes_what_lies_inside_the_workspace() {
    let rig =
        Rig::new(steps([])).configured(json!({"sandbox": {"mode": "bubblewrap", "deny_roots": ["private"]}}));
    [".env", "api/.env.local", "private/a"].iter().for_each(|name| rig.write(name, "hidden-text"));
    rig.write(".env.example", "public-text");
    rig.write("tracked.env", "");
    rig.write("api/deep/.env", "");
    rig.shell("git init -q; git add tracked.env api/deep").finish(0);
    let result = run_script(
        &rig,
        "git diff --quiet && echo clean; cat .env* api/.env* private/a; echo x > .git/hooks/pre-push; echo x > private/b",
        &[],
    );
    assert!(
        result.starts_with("clean") && result.contains("public-text") && !result.contains("hidden-text"),
        "{result}"
    );
    assert_eq!(result.matches("Read-only file system").count(), 2, "{result}");
}

#[test]
fn a_mode_that_cannot_start_is_refused_unless_it_may_fall_back() {
    let rig = Rig::new(steps([]));
    let run = |sandbox: Value, code| {
        rig.configure(json!({"sandbox": sandbox}));
        rig.run_with(&[("PATH", "/nowhere")], &["run", "go"], code).err
    };
    has(&run(json!({"mode": "bubblewrap"}), 2), &["bwrap is not on PATH", "sandbox.allow_fallback"]);
    has(&run(json!({"mode": "landlock", "landlock_abi": 0}), 2), &["cannot start"]);
    assert_eq!(rig.request_count(), 0);

    has(
        &run(json!({"mode": "bubblewrap", "allow_fallback": true}), 0),
        &["warning", "falling back to landlock"],
    );
    has(&rig.last().system, &["Sandbox landlock", "the network is closed"]);
    has(&run(json!({"landlock_abi": 0}), 0), &["warning", "commands run with your rights"]);
    has(&rig.last().system, &["Sandbox paths"]);
    has(&rig.run(&["doctor"]).out, &["✓ sandbox   bubblewrap: commands write only in"]);
}

#[test]
fn only_chosen_secret_variables_are_passed() {
    for mode in ["auto", "bubblewrap"] {
        let rig = Rig::new(steps([]))
            .configured(json!({"sandbox": {"mode": mode, "pass_env": ["AWS_*", "A_TOKEN"]}}));
        let variables = ["AWS_REGION", "A_TOKEN", "B_TOKEN", "DB_PASSWORD", "SSH_AUTH_SOCK", "PLAIN"]
            .map(|name| (name, "on"));
        assert_eq!(
            run_script(&rig, "env | grep =on$ | sort", &variables),
            "AWS_REGION=on\nA_TOKEN=on\nPLAIN=on\n[exit code 0]"
        );
    }
}

#[test]
fn the_audit_stops_a_search_of_the_machine_and_not_a_pattern() {
    let rig = Rig::new(steps([exec("touch ran; find / -name x"), exec("grep /api/v1 routes")]));
    rig.write("routes", "GET /api/v1");
    let results = rig.results();
    has(&results[0], &["Nothing was run", "sandbox.read_roots"]);
    has(&results[1], &["GET /api/v1"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn the_file_tools_keep_away_from_secret_files() {
    let read = |path: &str| call("read_file", json!({"path": path}));
    let write = |path: &str| call("write_file", json!({"path": path, "content": "x"}));
    let rig = Rig::new(steps([
        together([".env", "alias", "tls.PEM", "deploy"].map(read)),
        together([".env.local", ".git/hooks/pre-commit"].map(write)),
        together([read(".env.example"), read("ca.pem"), call("search_files", json!({"pattern": "text"}))]),
    ]))
    .configured(json!({"sandbox": {"read_roots": ["ca.pem"]}}));
    [".env", "tls.PEM"].iter().for_each(|name| rig.write(name, "hidden-text"));
    [".env.example", "ca.pem"].iter().for_each(|name| rig.write(name, "public-text"));
    rig.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nhidden-text");
    symlink(".env", rig.work.join("alias")).unwrap();

    let results = rig.results();
    results[..5].iter().for_each(|result| has(result, &["holds secrets", "sandbox."]));
    has(&results[5], &["git hook"]);
    results[6..].iter().for_each(|result| has(result, &["public-text"]));
    assert!(rig.stored_copies("hidden-text").is_empty());
}
