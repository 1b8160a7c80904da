//! A workspace's secret files, and secret variables: what commands, the model and the journal get of them.

use std::os::unix::fs::symlink;

use crate::support::*;

const SECRET: &str = "madeUp7Secret4711xQ9zK2";
const PRIVATE_KEY: &str = "-----BEGIN PRIVATE KEY-----\nmadeUp7Secret4711xQ9zK2\n-----END PRIVATE KEY-----\n";

fn read(path: &str) -> Answer {
    call("read_file", json!({"path": path}))
}

fn write(path: &str, content: &str) -> Answer {
    call("write_file", json!({"path": path, "content": content, "overwrite": true}))
}

#[test]
fn commands_see_stand_ins_and_the_model_is_told() {
    for settings in sandboxes_with_mounts(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        rig.write(".env", format!("PORT=3000\nDB_PASSWORD={SECRET}\n"));
        rig.write("a/b/c/d/.env.local", format!("\u{feff}URL=postgres://app:{SECRET}@localhost/app\r\n"));
        ["tls.key", "deploy"].iter().for_each(|name| rig.write(name, PRIVATE_KEY));
        rig.write("config/values", format!("TOKEN={SECRET}"));
        symlink("config/values", rig.work.join("prod.env")).unwrap();
        rig.sh("ln .env second-name");
        let results = rig.run_scripts(
            &[
                ". ./.env; echo $PORT $DB_PASSWORD",
                "mv a z; echo X=1 >> .env",
                "tar cf - . | cat > /tmp/all; cp /tmp/all sent",
            ],
            &[],
        );
        has(&results[0], &["3000 StandIn0", "are stand-ins"]);
        has(&results[1], &["Read-only file system"]);
        let sent = rig.sh("cat sent");
        assert!(sent.contains("@localhost/app") && !sent.contains(SECRET), "{settings}");
        assert!(rig.stored_copies(SECRET).is_empty() && rig.read(".env").contains(SECRET));
    }
}

#[test]
fn a_secret_that_the_user_adds_or_saves_again_is_covered_too() {
    let rig = Rig::new(steps([]));
    rig.write(".env", format!("PASSWORD={SECRET}\n"));
    let work = rig.work.clone();
    let job = "until [ -e saved ] && grep -q StandIn .env; do sleep 0.02; done; cat .env > by-job";
    rig.script(move |request| match request.step {
        0 => call("system_exec_start", json!({"command": job})),
        1 => {
            for name in ["draft", "late.env"] {
                std::fs::write(work.join(name), format!("TOKEN={SECRET}new\n")).unwrap();
            }
            std::fs::rename(work.join("draft"), work.join(".env")).unwrap();
            exec("cat .env late.env > by-command; touch saved")
        }
        2 => call("system_exec_status", json!({"process_id": 1, "wait_seconds": 30})),
        _ => say("DONE"),
    });
    rig.results();
    assert_eq!((rig.read("by-command") + &rig.read("by-job")).matches("=StandIn0").count(), 3);
}

#[test]
fn a_tracked_file_is_shown_as_it_was_committed_so_no_commit_takes_a_stand_in() {
    let rig = Rig::new(steps([]));
    rig.write("tests/server.key", PRIVATE_KEY.replace("madeUp", "public"));
    rig.write(".env", "PASSWORD=change-me\n");
    let rig = rig.with_repository();
    rig.write(".env", format!("PASSWORD={SECRET}\n"));
    rig.sh(&format!("git remote add origin https://app:{SECRET}@example.com/a.git"));
    rig.run_scripts(
        &["cat .env tests/server.key .git/config > seen; echo two >> a.txt; git commit -qam second"],
        &[],
    );

    has(&rig.read("seen"), &["PASSWORD=change-me", "public7Secret", "https://app:StandIn0"]);
    assert!(!rig.read("seen").contains(SECRET));
    assert_eq!(rig.sh("git show --format= --name-only; git status --short .env"), "a.txt\n M .env\n");
}

#[test]
fn git_passes_an_untracked_secret_file_by_and_a_copy_of_one_is_named() {
    let rig = Rig::new(steps([])).with_repository();
    rig.write(".env", format!("PASSWORD={SECRET}\n"));
    let results = rig.run_scripts(
        &[
            "touch b; git stash -qu && git stash pop >/dev/null && git add -A && git commit -qm all",
            "cp .env .env.bak",
        ],
        &[],
    );
    assert_eq!((&*results[0], &*rig.sh("git ls-files")), ("(no output)\n[exit code 0]", "a.txt\nb\n"));
    has(&results[1], &[".env.bak now holds stand-ins"]);
}

#[test]
fn a_secret_file_keeps_its_encoding() {
    let rig = Rig::new(steps([]));
    let wide: Vec<u8> =
        format!("NAME=café\r\nPASSWORD={SECRET}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    rig.write("marked.env", [&[0xff, 0xfe], wide.as_slice()].concat());
    rig.write("unmarked.env", &wide);
    rig.run_scripts(
        &["iconv -f utf-16 -t utf-8 marked.env > seen; tr -d '\\0\\351' < unmarked.env >> seen"],
        &[],
    );
    assert!(
        rig.read("seen").starts_with("NAME=café\r\nPASSWORD=StandIn0") && !rig.read("seen").contains(SECRET)
    );
}

#[test]
fn what_the_agent_writes_itself_stays_open_to_it_in_later_turns() {
    let rig = Rig::new(steps([
        write(".env.test", "TOKEN=for-tests\n"),
        exec("cp .env.example .env; cp key.txt made.key"),
    ]));
    rig.write(".env.example", "PASSWORD=change-me\n");
    rig.write("key.txt", "made-by-the-agent");
    rig.results();
    has(
        &rig.run_scripts(&["echo A=b >> .env && cat .env .env.test made.key"], &[])[0],
        &["change-me\nA=b\nTOKEN=for-tests\nmade-by"],
    );
    rig.write(".env", format!("PASSWORD={SECRET}\n"));
    has(&rig.run_scripts(&["cat .env"], &[])[0], &["PASSWORD=StandIn0"]);
}

#[test]
fn the_file_tools_keep_away_from_secret_files_and_not_from_their_public_kin() {
    let rig = Rig::new(steps([
        together([".env", "alias", "tls.PEM", "deploy"].map(read)),
        write(".env", "x"),
        together([".env.example", "cert.pem", "named.key", "notes"].map(read)),
        call("search_files", json!({"pattern": "text|Secret"})),
    ]))
    .configured(json!({"sandbox": {"read_roots": ["named.key"]}}));
    rig.write(".env", format!("PASSWORD={SECRET}"));
    ["tls.PEM", "deploy"].iter().for_each(|name| rig.write(name, PRIVATE_KEY));
    [".env.example", "named.key"].iter().for_each(|name| rig.write(name, "public-text"));
    rig.write("cert.pem", "-----BEGIN CERTIFICATE-----\npublic-text");
    rig.write("notes", format!("public-text {SECRET}"));
    symlink(".env", rig.work.join("alias")).unwrap();

    let results = rig.results();
    results[..5].iter().for_each(|result| has(result, &["holds secrets", "needs:"]));
    results[5..].iter().for_each(|result| has(result, &["public-text"]));
    assert!(rig.stored_copies(SECRET).is_empty());
}

#[test]
fn variables_are_judged_by_name_and_by_value_and_only_chosen_ones_are_passed() {
    for mode in ["auto", "bubblewrap"] {
        let rig = Rig::new(steps([]))
            .configured(json!({"sandbox": {"mode": mode, "pass_env": ["AWS_*", "A_TOKEN"]}}));
        let named = [
            "AWS_REGION",
            "A_TOKEN",
            "B_TOKEN",
            "STRIPE_KEY",
            "GH_PAT",
            "PASSWORD",
            "SSH_AUTH_SOCK",
            "PLAIN",
        ];
        let by_value =
            [("DATABASE_URL", "postgres://app:pw@db/set"), ("OTHER", "ghp_0123456789abcdefghij_set")];
        let variables = [named.map(|name| (name, "set")).as_slice(), &by_value].concat();
        assert_eq!(
            rig.run_scripts(&["env | grep 'set$' | sort"], &variables),
            ["AWS_REGION=set\nA_TOKEN=set\nPLAIN=set\n[exit code 0]"]
        );
    }
}
