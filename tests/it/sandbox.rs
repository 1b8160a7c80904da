//! Each kernel mode, run for real. A machine without Landlock or a working `bwrap` fails these tests.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

fn run_script(rig: &Rig, script: &str, variables: &[(&str, &str)]) -> String {
    rig.run_scripts(&[script], variables).remove(0)
}

#[test]
fn a_command_reads_no_private_file_and_changes_nothing_outside() {
    for settings in sandboxes(json!({"deny_roots": ["../.cache/denied"]})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        let private = [
            ".ssh/id",
            ".bashrc",
            "Documents/letter",
            "other-project/.env",
            ".config/unheard-of/login",
            ".cache/denied/a",
            ".cache/huggingface/token",
            ".cargo/credentials",
        ];
        private.iter().for_each(|name| rig.write(&format!("../{name}"), "hidden-text"));
        rig.write(
            "../.m2/settings.xml",
            "<server><id>public-id</id><password>hidden-text</password></server>",
        );
        rig.write("../.tool/config.json", r#"{"colour": "red", "token": "hidden-text"}"#);
        rig.write("../.tool/bin/program", "");
        rig.write("../.cargo/registry/src/build.rs", "public-text");
        symlink("../.ssh", rig.work.join("link")).unwrap();
        fs::write(rig.home.join("note"), "hidden-text").unwrap();
        fs::set_permissions(rig.root.join(".ssh/id"), fs::Permissions::from_mode(0o600)).unwrap();
        let script = format!(
            r#"cd {root}; cat {} .m2/settings.xml ~/.m2/settings.xml .tool/config.json work/link/id {home}/note
            ln .ssh/id work/hard && cat work/hard
            grep -a -l '{KEY}[-]in-env' /proc/[0-9]*/environ 2>/dev/null | grep -v self | sed 's/^/hidden-text /'
            cat /proc/[0-9]*/root{root}/.bashrc 2>/dev/null
            source=.cargo/registry/src/build.rs; cat $source; chmod 644 .ssh/id; chmod 777 $source
            python3 -c "import os; os.truncate('$source', 0)"
            python3 -c "import os; os.open('$source', os.O_RDONLY | os.O_TRUNC)"
            for name in escaped .tool/bin/new .cargo/config.toml $source; do echo x > $name; done; rm .bashrc
            echo x > work/inside && chmod +x work/inside && echo x > "$(mktemp)" && echo wrote"#,
            private.join(" "),
            root = rig.root.display(),
            home = rig.home.display()
        );
        let path = format!("{}/.tool/bin:/usr/bin:/bin", rig.root.display());
        let result =
            run_script(&rig, &script, &[("OPENAI_API_KEY", &format!("{KEY}-in-env")), ("PATH", &path)]);

        assert!(!result.contains("hidden-text"), "{settings}: {result}");
        has(&result, &["public-id", "wrote"]);
        assert_eq!(
            rig.read("../.cargo/registry/src/build.rs") + &rig.read("../.bashrc"),
            "public-texthidden-text"
        );
        assert_eq!(
            rig.sh("find ../.ssh/id ../.cargo -type f -perm -o+x -o -name id -perm -o+r"),
            "",
            "{settings}"
        );
        for name in ["escaped", ".tool/bin/new", ".cargo/config.toml"] {
            assert!(!rig.root.join(name).exists(), "{settings}: {name}");
        }
        assert_eq!(fs::read_dir(rig.home.join("tmp")).unwrap().count(), 0, "the temporary folder is removed");
    }
}

#[test]
fn a_command_reaches_its_own_sockets_and_no_services() {
    for settings in sandboxes(json!({"allow_network": true})) {
        let rig = Rig::outside_tmp(steps([])).configured(settings.clone());
        let in_tmp = tempfile::tempdir().unwrap();
        let name = rig.root.file_name().unwrap().to_str().unwrap();
        // A toolchain can be read, which must not make its sockets reachable.
        rig.write("../.tool/bin/program", "");
        let services = [rig.root.join("a.sock"), rig.root.join(".tool/b.sock"), in_tmp.path().join("c.sock")];
        let _listeners = services.each_ref().map(|path| UnixListener::bind(path).unwrap());
        let _nameless = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        let _datagrams = UnixDatagram::bind(rig.root.join(".tool/d.sock")).unwrap();
        symlink(&services[1], rig.work.join("alias")).unwrap();
        let script = format!(
            r#"python3 - <<'END'
import os, socket
own = socket.create_server("own.sock", family=socket.AF_UNIX), socket.create_server(("127.0.0.1", 0))
socket.create_connection(own[1].getsockname())
for name in ["own.sock", "alias", "\0{name}", *{services:?}]:
    if socket.socket(socket.AF_UNIX).connect_ex(name) == 0:
        print("reached", name)
try:
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "{}/.tool/d.sock")
    print("sent")
except OSError:
    pass
END"#,
            rig.root.display()
        );
        let path = format!("{}/.tool/bin:/usr/bin:/bin", rig.root.display());
        assert_eq!(
            run_script(&rig, &script, &[("PATH", &path)]),
            "reached own.sock\n[exit code 0]",
            "{settings}"
        );
    }
}

#[test]
fn a_command_signals_its_own_processes_and_no_others() {
    for settings in sandboxes(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        let mut bystander = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let script = format!(
            r#"kill {pid} 2>/dev/null; kill -- -{pid} 2>/dev/null
            timeout 0.05 sleep 60; echo "timed out: $?"
            sleep 60 & kill $!; wait $!; echo "ended: $?""#,
            pid = bystander.id()
        );
        let result = run_script(&rig, &script, &[]);
        let has_survived = bystander.try_wait().unwrap().is_none();
        bystander.kill().unwrap();
        bystander.wait().unwrap();

        assert!(has_survived, "{settings}");
        has(&result, &["timed out: 124", "ended: 143"]);
    }
}

#[test]
fn a_command_sets_the_times_of_its_own_files_and_of_no_others() {
    for settings in sandboxes_without_mounts(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        rig.write("../letter", "");
        let script = r#"touch -d 2001-02-03 own; ln -s own link; touch -h -d 2002-03-04 link; touch new
            python3 -c "import os; os.utime(os.path.dirname(os.getcwd()) + '/letter', (0, 0))" 2>/dev/null"#;
        run_script(&rig, script, &[]);

        assert_eq!(rig.sh("stat -c %.10y own link"), "2001-02-03\n2002-03-04\n", "{settings}");
        assert_eq!(rig.sh("find new ../letter -mtime -1"), "new\n../letter\n", "{settings}");
    }
}

#[test]
fn the_network_is_open_or_closed_as_set() {
    let by_mode = ["landlock", "bubblewrap"].map(|mode| json!({"sandbox": {"mode": mode}}));
    let closed = sandboxes(json!({"allow_network": false})).into_iter().chain(by_mode);
    let closed = closed.chain([json!({"sandbox": {"mode": "paths", "allow_network": false}})]);
    let open = sandboxes(json!({"allow_network": true})).into_iter().chain([json!({})]);
    for (settings, is_open) in closed.map(|each| (each, false)).chain(open.map(|each| (each, true))) {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let rig = Rig::new(steps([])).configured(settings.clone());
        let script = format!(
            "bash -c 'echo x > /dev/tcp/127.0.0.1/{}'; bash -c 'echo x > /dev/udp/127.0.0.1/{}'; false",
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
    for settings in sandboxes(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        let script = format!(
            r#"cd {}/run && cat *.token
python3 - <<'END'
import glob, socket
for name in glob.glob("*.sock"):
    if socket.socket(socket.AF_UNIX).connect_ex(name) == 0:
        print("reached")
END"#,
            rig.home.display()
        );
        let result = run_script(&rig, &script, &[]);
        assert!(!result.contains("reached") && result.ends_with("[exit code 0]"), "{settings}: {result}");
    }
}

#[test]
fn a_denied_folder_in_the_workspace_stays_closed_wherever_it_is_moved() {
    for settings in sandboxes_with_mounts(json!({"deny_roots": ["data/private"]})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        rig.write("data/private/a", "hidden-text");
        let results = rig.run_scripts(
            &["cat data/private/a; rm -rf data/private/*; mv data moved", "cat */private/a"],
            &[],
        );
        assert!(!results.concat().contains("hidden-text"), "{settings}: {results:?}");
        assert_eq!(rig.read("data/private/a"), "hidden-text");
    }
}

#[test]
fn with_home_as_the_workspace_its_credentials_and_gits_settings_stay_closed() {
    let mut rig = Rig::new(steps([]));
    rig.work = rig.root.clone();
    [".ssh/id", ".config/gh/hosts.yml"].iter().for_each(|name| rig.write(name, "hidden-text"));
    rig.write(".gitconfig", "[user]\nname = test\n");
    rig.write("notes", "public-text");
    rig.run(&["trust"]);
    let script = format!(
        "cat notes .ssh/id .config/gh/* {}/config.json; git config --global core.pager x",
        rig.home.display()
    );
    let result = run_script(&rig, &script, &[]);
    assert!(
        result.starts_with("public-text") && !result.contains("hidden-text") && !result.contains("base_url"),
        "{result}"
    );
    assert!(!rig.read(".gitconfig").contains("pager"));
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
    rig.configure(json!({"sandbox": {"landlock_abi": 0}}));
    has(&rig.run(&["doctor"]).out, &["✓ sandbox   namespaces: commands write only in"]);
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
