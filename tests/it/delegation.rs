//! Sub-agents: side by side, reported once, deduplicated, and in the background.

use std::sync::Barrier;

use crate::support::*;

fn in_background(goal: &str) -> Answer {
    call("delegate_task", json!({"goal": goal, "background": true, "task_id": "job"}))
}

#[test]
fn sub_agents_run_side_by_side_up_to_the_limit_and_report_in_call_order() {
    let pair = Barrier::new(2);
    let boss = steps([together(["a", "b", "c", "d"].map(delegate))]);
    let rig = Rig::new(team(boss, move |request| {
        pair.wait();
        say(&format!("about {}", request.goal))
    }));
    rig.configure(json!({"max_parallel_agents": 2}));
    let out = rig.run(&["run", "private words", "--json"]).out;
    let endings: Vec<char> = rig.last().results.iter().map(|result| result.chars().last().unwrap()).collect();
    assert_eq!(endings, ['a', 'b', 'c', 'd']);
    let child = &rig.requests()[1];
    assert!(
        !child.body.to_string().contains("private words")
            && !child.tools.contains(&"delegate_task".to_owned())
    );
    let lines: Vec<&str> = out.lines().collect();
    let third_asks = lines
        .iter()
        .position(|line| line.contains(r#""type":"status""#) && line.contains("general_purpose-3"));
    assert!(third_asks > lines.iter().position(|line| line.contains("delegation_finished")));
}

#[test]
fn a_report_holds_facts_from_the_journal() {
    let write = call("write_file", json!({"path": "outputs/a.md", "content": "x"}));
    let order = json!({"goal": "write", "context": "be quick", "agent_name": "code_interpreter"});
    let rig = Rig::new(team(
        steps([call("delegate_task", order)]),
        steps([write, exec("touch no"), say("I wrote ten files")]),
    ));
    has(
        &rig.results()[0],
        &["code_interpreter-1: completed; 2 tool calls; files written: outputs/a.md]", "ten files"],
    );
    has(&rig.requests()[1].goal, &["write", "be quick"]);
    assert!(!rig.work.join("no").exists());
}

#[test]
fn a_success_is_reused_until_something_is_changed_and_a_failure_never() {
    let boss = steps([
        together([delegate("Count rows"), delegate("count  ROWS")]),
        delegate("count rows"),
        exec("true"),
        delegate("count rows"),
        delegate("fail"),
        delegate("fail"),
    ]);
    let rig = Rig::new(team(boss, |request| if request.goal == "fail" { http(400, "no") } else { say("7") }));
    let results = rig.results();
    let expected =
        ["-1: completed", "shared", "reused", "exit code", "-2: completed", "-3: failed", "-4: failed"];
    results.iter().zip(expected).for_each(|(result, words)| has(result, &[words]));
    assert_eq!(rig.requests().iter().filter(|request| request.is_sub_agent()).count(), 4);
}

#[test]
fn the_run_stays_open_for_background_work_which_the_model_can_steer() {
    let steer = || call("steer_agent", json!({"agent": "job", "message": "count twice"}));
    let boss = steps([in_background("dig"), steer(), say("waiting"), steer()]);
    let rig = Rig::new(team(boss, steps([exec(HELD), say("FOUND")])));
    let running = rig.start_until_held();
    wait_for("the orchestrator to wait", || rig.actor("orchestrator")["step"] == "waiting for 1 sub-agent");
    rig.write("release", "");
    assert_eq!(events(&running.finish(0).out, "finished")[0]["text"], "DONE");
    assert_eq!(rig.last().times_told("FOUND"), 1);
    has(&rig.last().results[2], &["already finished"]);
    assert_eq!(rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap().times_told("count twice"), 1);
}

#[test]
fn the_model_can_cancel_background_work() {
    let wait = exec("while [ ! -e log ]; do sleep 0.01; done");
    let cancel = call("steer_agent", json!({"agent": "general_purpose-1", "cancel": true}));
    let rig = Rig::new(team(steps([in_background("dig"), wait, cancel]), steps([exec(HELD)])));
    rig.results();
    assert_eq!(rig.last().times_told("cancelled"), 1);
    rig.wait_until_no_process_is_left();
}

#[test]
fn a_stall_costs_one_restart_and_then_the_task_but_slowness_costs_nothing() {
    let boss = steps([together(["mute", "command", "stream"].map(delegate))]);
    let rig = Rig::new(team(boss, |request| match (request.goal.as_str(), request.step) {
        ("mute", 0) => together([say("FACT-1"), exec("echo FACT-2")]),
        ("mute", _) => Answer::Mute,
        ("command", 0) => exec("sleep 4.5"),
        ("stream", _) => Answer::Drip(45),
        _ => say("slow but sure"),
    }));
    rig.configure(json!({"delegate_timeout_seconds": 2}));
    let out = rig.run(&["run", "go", "--json"]).out;
    let results = rig.last().results;
    has(&results[0], &["timed_out", "FACT-1", "FACT-2"]);
    results[1..].iter().for_each(|result| has(result, &["completed"]));
    assert_eq!((events(&out, "actor_restarted").len(), events(&out, "delegation_finished").len()), (1, 3));
}

#[test]
fn retrying_a_silent_stream_is_no_sign_of_life() {
    let rig = Rig::new(team(steps([delegate("dig")]), |_| Answer::Mute));
    rig.configure(json!({"delegate_timeout_seconds": 1, "retry": {"idle_seconds": 1, "base_delay_ms": 1}}));
    has(&rig.results()[0], &["timed_out"]);
}

#[test]
fn a_request_that_always_fails_costs_only_its_sub_agent() {
    let boss = steps([together(["poison", "healthy"].map(delegate))]);
    let rig =
        Rig::new(team(boss, |request| if request.goal == "poison" { http(500, "bug") } else { say("fine") }));
    let results = rig.results();
    has(&results[0], &["failed", "500"]);
    has(&results[1], &["fine"]);
}

#[test]
fn an_outage_or_a_bad_key_costs_a_sub_agent_nothing() {
    for (status, code) in [(503, 3), (401, 1)] {
        let rig = Rig::new(team(steps([delegate("dig")]), move |request| match request.step {
            0 => exec("echo once >> log"),
            _ => http(status, "no"),
        }));
        rig.start(&["run", "go", "--session", "s"]).finish(code);
        rig.script(|_| say("DONE"));
        rig.run(&["resume", "s"]);
        has(&rig.last().results[0], &["general_purpose-1: completed; 1 tool call"]);
    }
}

#[test]
fn a_result_from_while_a_command_ran_is_not_reused() {
    let boss = steps([together([delegate("look"), exec("sleep 0.3")]), delegate("look")]);
    has(&Rig::new(team(boss, steps([]))).results()[2], &["general_purpose-2"]);
}

#[test]
fn many_sub_agents_do_not_run_out_of_open_files() {
    let boss = steps([together((0..20).map(|n| delegate(&n.to_string())))]);
    let rig = Rig::new(team(boss, steps([exec(HELD)]))).configured(json!({"max_parallel_agents": 20}));
    let running = rig.shell(r#"ulimit -Sn 50; exec "$0" run go"#);
    wait_for("twenty commands at once", || rig.words("log").len() == 20);
    rig.write("release", "");
    running.finish(0);
}

#[test]
fn steering_a_finished_sub_agent_for_ever_gets_a_nudge_and_then_a_stop() {
    let steer = call("steer_agent", json!({"agent": "general_purpose-1", "message": "status?"}));
    let rig = Rig::new(team(
        move |request| if request.step == 0 { delegate("dig") } else { steer.clone() },
        steps([]),
    ));
    has(&rig.start(&["run", "go", "--session", "s"]).finish(1).err, &["in a loop", "such as steer_agent"]);
    assert_eq!((rig.request_count(), rig.last().times_told("the same result")), (12, 1));
    rig.script(|_| say("DONE"));
    assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
}

#[test]
fn a_report_is_not_reused_once_the_user_has_written_or_a_file_that_it_read_has_changed() {
    let member = |request: &Request| match request.results.first() {
        Some(text) => say(text),
        None => call("read_file", json!({"path": "a"})),
    };
    let rig = Rig::new(steps([]));
    let file = rig.work.join("a");
    let boss = move |request: &Request| {
        if request.step == 2 {
            std::fs::write(&file, "edited").unwrap();
        }
        if request.step == 3 || request.step == 5 { say("DONE") } else { delegate("report") }
    };
    rig.script(team(boss, member));
    rig.write("a", "first");
    rig.results();
    let results = rig.results();
    let are_reused: Vec<bool> = results.iter().map(|result| result.contains("reused")).collect();
    assert_eq!(are_reused, [false, true, false, false]);
    has(&results[2], &["edited"]);
}
