//! `hakase run`: what it prints, what it sends, and how it ends.

use crate::support::*;

#[test]
fn standard_output_holds_the_answer_alone() {
    let rig = Rig::new(steps([together([say("Looking."), exec("true")]), say("Grüße, 世界")]));
    let printed = rig.run(&["run", "go"]);
    assert_eq!(printed.out, "Grüße, 世界\n");
    has(&printed.err, &["Looking.", "Running true"]);
    assert!(!printed.err.contains("Grüße") && !printed.err.contains('\x1b'));
    assert_eq!(rig.last().key(), Some(KEY));
}

#[test]
fn json_events_keep_thinking_apart_and_end_with_finished() {
    let rig = Rig::new(steps([exec("echo hi"), thoughtful(say("yes"))]));
    let out = rig.run(&["run", "go", "--json", "--session", "s"]).out;
    assert_eq!(events(&out, "thinking")[0]["text"], "Let me see. 世界");
    assert_eq!(events(&out, "tool_finished")[0]["agent"], "orchestrator");
    assert_eq!(events(&out, "usage").len(), 2);
    let last: Value = serde_json::from_str(out.lines().last().unwrap()).unwrap();
    let expected =
        json!({"type": "finished", "session": "s", "status": "completed", "text": "yes", "citations": []});
    assert!(expected.as_object().unwrap().iter().all(|(key, value)| last[key] == *value), "{last}");
}

#[test]
fn piped_input_is_the_prompt_only_when_asked_for() {
    let rig = Rig::new(steps([]));
    rig.shell(r#"printf '\357\273\277one\r\ntwo' | "$0" run"#).finish(0);
    assert_eq!(rig.last().goal, "one\ntwo");
    assert_eq!(
        rig.shell(r#"echo unread | { "$0" run go --no-stdin && cat; }"#).finish(0).out,
        "DONE\nunread\n"
    );
    has(&rig.start(&["run"]).finish(2).err, &["no text"]);
    has(&rig.shell(r#"yes | "$0" run -"#).finish(2).err, &["at most 4 MiB"]);
}

#[test]
fn bad_calls_go_back_to_the_model_and_never_run() {
    let rig = Rig::new(steps([together([
        raw_call("system_exec", r#"{"command": "touch repaired",}"#),
        raw_call("system_exec", r#"{"command": "touch cut"#),
        call("system_exec", json!({"command": "touch elsewhere", "workdir": "x"})),
        call("readfile", json!({})),
    ])]));
    let results = rig.results();
    has(&results[1], &["cut off"]);
    has(&results[2], &["did you mean \"working_dir\"?", "system_exec(command: string"]);
    has(&results[3], &["did you mean \"read_file\"?"]);
    assert_eq!(
        std::fs::read_dir(&rig.work).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["repaired"]
    );
}

#[test]
fn an_outage_pauses_and_a_refusal_fails() {
    let rig = Rig::new(|_| http(503, "busy"));
    let out = rig.start(&["run", "go", "--session", "s", "--json"]).finish(3).out;
    assert_eq!((events(&out, "retrying").len(), rig.status()), (5, json!("paused")));
    rig.script(|_| http(401, format!("bad key {KEY}")));
    let printed = rig.start(&["resume", "s"]).finish(1);
    has(&printed.err, &["401", "api_key"]);
    assert!(printed.out.is_empty() && !printed.err.contains(KEY));
    rig.script(steps([]));
    assert_eq!(rig.run(&["resume"]).out, "DONE\n");
}

#[test]
fn an_answer_that_stays_cut_off_is_no_success() {
    let rig = Rig::new(|_| cut_off("and"));
    has(&rig.start(&["run", "go"]).finish(1).err, &["output limit"]);
    assert_eq!(rig.request_count(), 4);
    rig.script(|_| say(" so on"));
    assert_eq!(rig.run(&["resume"]).out, "andandandand so on\n");
}

#[test]
fn text_from_the_model_cannot_drive_the_terminal() {
    let rig =
        Rig::new(steps([together([say("\x1b[2J"), exec("false \x1b]0;x\x07")]), say("a\x1b[31m\u{9b}b")]));
    for args in [
        &["run", "go\x1b[1m", "--session", "s"][..],
        &["sessions", "show", "s"],
        &["sessions", "list"],
        &["attach", "s", "--json"],
    ] {
        let printed = rig.run(args);
        assert!(!(printed.out + &printed.err).contains(['\x1b', '\x07', '\u{9b}']), "{args:?}");
    }
}

#[test]
fn the_key_is_stored_nowhere_and_reaches_no_child() {
    let rig = Rig::new(steps([
        exec("env > env.txt; cat key.txt; seq 20000; cat key.txt"),
        call("read_file", json!({"path": "key.txt"})),
        call("write_file", json!({"path": "key.txt", "content": "[secret hidden]", "overwrite": true})),
    ]));
    rig.write("key.txt", KEY);
    let mut command = rig.command(&["run", &format!("my key is {KEY}"), "--debug", "--session", "s"]);
    Running::start(command.env("AWS_REGION", "x").env("GITHUB_TOKEN", "x").env("COPY", KEY).env("KEPT", "1"))
        .finish(0);
    rig.run(&["send", "s", KEY]);
    let env = rig.read("env.txt");
    assert!(
        env.contains("KEPT=1") && !["HAKASE_", "AWS_", "GITHUB_", KEY].iter().any(|name| env.contains(name)),
        "{env}"
    );
    assert!(rig.stored_copies(KEY).is_empty() && !rig.last().body.to_string().contains(KEY));
    assert_eq!((rig.stored_copies("\"level\":\"DEBUG\"").len(), rig.read("key.txt").as_str()), (1, KEY));
}

#[test]
fn a_small_window_gets_a_small_request() {
    let rig = Rig::new(steps([])).configured(json!({"context_tokens": 8192, "instruction": "Be brief."}));
    rig.results();
    let request = rig.last();
    assert!(request.size < 5000 && !request.tools.contains(&"delegate_task".to_owned()), "{request:?}");
    has(&request.system, &["Be brief.", "Today is"]);
}
