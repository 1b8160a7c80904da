//! Telling a loop from work.

use crate::support::*;

#[test]
fn the_same_calls_with_the_same_results_get_a_nudge_and_then_a_stop() {
    let scripts: [fn(&Request) -> Answer; 6] = [
        |_| call("task", json!({"action": "create", "title": "Again"})),
        |request| {
            if request.is_sub_agent() {
                say("Dug.")
            } else {
                call("delegate_task", json!({"goal": "dig", "background": true}))
            }
        },
        |request| together([say(&format!("Try {}.", request.step)), exec("false")]),
        |request| exec(["echo a", "echo b"][request.step % 2]),
        |request| {
            raw_call(
                "read_file",
                [r#"{"path":"a","limit":1}"#, r#"{"limit": 1, "path": "a"}"#][request.step % 2],
            )
        },
        |request| if request.is_sub_agent() { refusal(400, "no") } else { delegate("the impossible") },
    ];
    for script in scripts {
        let rig = Rig::new(script);
        has(&rig.start(&["run", "go"]).finish(1).err, &["in a loop"]);
        let own: Vec<Request> =
            rig.requests().into_iter().filter(|request| !request.is_sub_agent()).collect();
        assert!(own.len() <= 12 && own.last().unwrap().times_told("same result") == 1, "{}", own.len());
    }
}

#[test]
fn polling_a_job_that_moves_and_retesting_after_each_edit_are_no_loops() {
    let scripts: [fn(usize) -> Answer; 3] = [
        |_| exec("echo . >> job; wc -l < job"),
        |step| {
            if step % 2 == 0 {
                exec("false")
            } else {
                call("write_file", json!({"path": format!("{step}"), "content": "x"}))
            }
        },
        |step| exec(&format!("echo {}", step % 15)),
    ];
    for script in scripts {
        let rig = Rig::new(move |request| if request.step < 30 { script(request.step) } else { say("DONE") });
        rig.results();
        assert!(rig.last().said.is_empty());
    }
}

#[test]
fn a_reply_that_repeats_itself_is_stopped_and_tried_once_more() {
    let babble = || say(&"I will now do it. ".repeat(400));
    for wire in WIRES {
        let rig = Rig::new(in_turn([babble(), say("DONE"), babble(), babble()])).on(wire);
        assert_eq!(rig.run(&["run", "go"]).out, "DONE\n");
        has(&rig.start(&["run", "go"]).finish(1).err, &["loop_guard.repetition_limit"]);
    }
    let report: String = (0..2000).map(|n| format!("| {n} | yes |\n")).collect();
    let rig = Rig::new(move |_| say(&report));
    rig.run(&["run", "go"]);
    rig.configure(json!({"loop_guard": {"max_text_without_tool": 1000}}));
    has(&rig.start(&["run", "go"]).finish(1).err, &["past 1000 characters"]);
}

#[test]
fn a_reply_that_runs_into_the_output_limit_goes_on_and_one_of_only_thinking_gets_one_more_try() {
    let limits = |rig: &Rig| {
        rig.requests().iter().map(|request| request.body["max_tokens"].as_u64()).collect::<Vec<_>>()
    };
    let rig = Rig::new(steps([cut_off("one "), say("two")]));
    assert_eq!(rig.run(&["run", "go"]).out, "one two\n");

    let rig = Rig::new(|_| thoughtful(cut_off(""))).configured(json!({"max_output_tokens": 50}));
    has(&rig.start(&["run", "go"]).finish(1).err, &["max_output_tokens"]);
    assert_eq!(limits(&rig), [Some(50); 2]);
}
