//! Jobs that an agent works with: their first output, terminals, kept servers, and commands that become jobs.

use rustix::process::Signal;

use crate::support::*;

const SERVER: &str = "python3 -m http.server 0 --bind 127.0.0.1";

fn start(command: &str, more: Value) -> Answer {
    let mut arguments = more;
    arguments["command"] = command.into();
    call("system_exec_start", arguments)
}

fn type_in(text: &str) -> Answer {
    call("system_exec_input", json!({"process_id": 1, "text": text, "wait_seconds": 30}))
}

fn wait() -> Answer {
    call("system_exec_status", json!({"process_id": 1, "wait_seconds": 60}))
}

#[test]
fn a_start_shows_the_port_or_the_crash() {
    let patient = || json!({"wait_seconds": 30});
    let kill = call("system_exec_kill", json!({"process_id": 1}));
    let rig = Rig::new(steps([start(SERVER, patient()), start("echo taken; exit 3", patient()), kill]));
    let results = rig.results();
    has(&results[0], &["process_id 1", "listening on port "]);
    has(&results[1], &["taken\n[exit code 3]"]);
    assert_eq!(rig.requests()[2].times_told("job 2 (`echo taken; exit 3`) has ended"), 1);
}

#[test]
fn a_program_at_a_terminal_is_typed_to_in_every_sandbox() {
    let asks = r#"read -p 'name? ' name < /dev/tty; trap 'echo caught; exit 0' INT; printf 'hello %s> ' $name; read more"#;
    for settings in sandboxes(json!({})).into_iter().chain([json!({"sandbox": {"mode": "off"}})]) {
        let launch = start(asks, json!({"terminal": true, "wait_seconds": 30}));
        let rig = Rig::new(steps([launch, type_in("world\n"), type_in("\u{3}"), type_in("late")]))
            .configured(settings.clone());
        let results = rig.results();
        for (result, expected) in
            results.iter().zip(["name?", "name? world\nhello world>", "caught", "has ended"])
        {
            assert!(result.contains(expected), "{settings}: {result}");
        }
    }
}

#[test]
fn a_full_screen_program_shows_its_screen_and_is_ended_with_the_run() {
    let draws = r"printf '\033[?1049h\033[3;5Hmenu\033[1;1H'; cat key; read line";
    let rig = Rig::new(steps([start(draws, json!({"terminal": true, "wait_seconds": 30}))]));
    rig.write("key", KEY);
    let printed = rig.run(&["run", "go"]);
    has(&rig.last().results[0], &["[secret hidden]\n\n    menu\n[that is the whole screen"]);
    has(&printed.err, &["is waiting for input, and is ended with the run"]);
    assert_eq!(rig.request_count(), 2);
    rig.wait_until_no_process_is_left();
}

#[test]
fn typed_text_obeys_the_rules_for_commands_and_is_never_typed_twice() {
    let launch = start(
        "while read -p '> ' line; do echo $line >> log; done",
        json!({"terminal": true, "keep": true, "wait_seconds": 30}),
    );
    let rig = Rig::new(steps([launch, type_in("rm a\n"), type_in("once\n")]));
    let rig = rig.configured(json!({"sandbox": {"deny_patterns": ["^rm "]}}));
    has(&rig.results()[1], &["deny_patterns"]);
    let cut = "DELETE FROM entries WHERE seq > (SELECT max(seq) FROM entries WHERE kind = 'intent');
               UPDATE sessions SET status = 'running'";
    rig.database().execute_batch(cut).unwrap();
    rig.run(&["resume", "s"]);
    has(&rig.last().results[2], &["may or may not have been typed"]);
    rig.run(&["stop", "s"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn a_kept_server_outlives_its_runs_until_it_is_stopped() {
    let kept = start(SERVER, json!({"keep": true, "wait_seconds": 30}));
    let rig = Rig::new(steps([together([kept, start("echo hello; sleep 600", json!({"keep": true}))])]));
    has(&rig.run(&["run", "go", "--session", "s"]).err, &["2 background jobs left running", "hakase stop s"]);
    rig.run(&["resume", "s"]);
    assert_eq!(rig.run(&["ps", "s", "--job", "2"]).out, "hello\n");
    has(&rig.run(&["doctor"]).out, &["2 background jobs"]);
    rig.run(&["stop", "s", "--job", "2"]);
    rig.run(&["run", "more", "--session", "s"]);
    assert_eq!(rig.last().times_told("Job 2 (`echo hello; sleep 600`) has ended"), 1);

    let jobs = rig.listing(&["ps"]);
    assert_eq!((jobs.len(), &jobs[0]["command"], &jobs[0]["keep"]), (1, &json!(SERVER), &json!(true)));
    std::net::TcpStream::connect(("127.0.0.1", jobs[0]["ports"][0].as_u64().unwrap() as u16)).unwrap();
    rig.run(&["stop", "s"]);
    assert!(rig.listing(&["ps"]).is_empty());
    rig.wait_until_no_process_is_left();
}

#[test]
fn an_answer_that_names_its_server_is_printed_once_and_cites_nothing() {
    for keep in [true, false] {
        let launch = start(SERVER, json!({"keep": keep, "wait_seconds": 30}));
        let rig = Rig::new(steps([launch, say("It is at http://localhost:8000.")]));
        let printed = rig.run(&["run", "go", "--session", "s"]);
        assert_eq!(printed.out, "It is at http://localhost:8000.\n");
        assert!(!printed.err.contains("localhost:8000"), "{}", printed.err);
        rig.run(&["stop", "s"]);
    }
}

#[test]
fn an_interruption_ends_no_job_and_says_who_stopped_the_command() {
    let rig = Rig::new(steps([
        start("sleep 600", json!({"keep": false, "wait_seconds": 0})),
        exec(HELD),
        call("system_exec_kill", json!({"process_id": 1})),
    ]));
    let running = rig.start_until_held();
    running.signal(Signal::INT);
    has(&running.finish(130).out, &["1 background job left running"]);
    assert_eq!(rig.listing(&["ps"]).len(), 1);
    rig.run(&["resume", "s"]);
    has(&rig.last().results[1], &["the user stopped the turn"]);
}

fn impatient(rig: Rig) -> Rig {
    rig.configured(json!({"command_wait_seconds": 1}))
}

#[test]
fn the_commands_behind_one_that_is_still_running_wait_for_the_model() {
    let calls = together([exec("export A=1; sleep 600"), exec("touch ran")]);
    let rig = impatient(Rig::new(steps([calls, call("system_exec_kill", json!({"process_id": 1}))])));
    let results = rig.results();
    has(&results[0], &["carries on", "do not carry over"]);
    has(&results[1], &["Not run, since a command before it in this reply is still running"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn input_waits_through_a_silence_for_the_next_prompt() {
    let launch = start("printf '> '; read a; sleep 1.5; printf 'late> '; read b", json!({"terminal": true}));
    let input = call("system_exec_input", json!({"process_id": 1, "text": "\n"}));
    let rig = Rig::new(steps([launch, input, call("system_exec_kill", json!({"process_id": 1}))]));
    has(&rig.results()[1], &["late>"]);
}

#[test]
fn a_slow_command_carries_on_as_a_job_unless_it_set_a_time_out() {
    let check = |command: &str| {
        call("system_exec", json!({"command": command, "purpose": "validation", "merge_output": false}))
    };
    let slow = format!("test -e fixed && {{ {HELD}; echo on-stderr >&2; }}");
    let rig = impatient(Rig::new(steps([
        check(&slow),
        together([
            call("write_file", json!({"path": "fixed", "content": ""})),
            call("write_file", json!({"path": "log", "content": ""})),
        ]),
        check(&slow),
        call("system_exec", json!({"command": "sleep 600", "timeout_seconds": 0.2})),
        together([call("system_exec", json!({"command": "touch release", "purpose": "validation"})), wait()]),
    ])));
    let printed = rig.run(&["run", "go", "--json"]).out;
    let results = rig.last().results;
    has(&results[3], &["so-far", "carries on as a background job, with process_id 1"]);
    has(&results[4], &["timed out after 0.2 s and was ended"]);
    has(&results[6], &["the-end", "on-stderr", "exit code 0"]);
    let finished = &events(&printed, "finished")[0];
    assert_eq!((rig.request_count(), rig.words("log").len(), &finished["caveats"]), (6, 1, &Value::Null));
    assert!(
        finished["work"]["checks"].as_array().unwrap().iter().all(|check| check["ok"] == true),
        "{finished}"
    );
}

#[test]
fn a_command_that_became_a_job_survives_a_kill_and_plants_no_hook() {
    let plants = call(
        "system_exec",
        json!({"command": "sh -c \"$SCRIPT\"", "env": {"SCRIPT": format!("{HELD}; echo x > .git/hooks/pre-push")}}),
    );
    let rig = impatient(Rig::new(steps([plants, wait()]))).with_repository();
    let running = rig.start_until_held();
    rig.wait_for_requests(2);
    running.kill();
    assert_eq!(rig.listing(&["ps"]).len(), 1);
    rig.write("release", "");
    rig.wait_until_no_process_is_left();
    assert!(!rig.work.join(".git/hooks/pre-push").exists());
    rig.run(&["resume", "s"]);
    has(&rig.last().text(), &["the-end", "Taken back"]);
    assert_eq!(rig.words("log"), ["once"]);
}
